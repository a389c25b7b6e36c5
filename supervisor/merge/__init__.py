"""Holds the program that a merge task runs."""
