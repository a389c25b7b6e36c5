"""Defines the format of a task's log, and reads it."""
