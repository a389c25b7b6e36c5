"""Implements the Python API, through which alone a front end reaches the supervisor."""
