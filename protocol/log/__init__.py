"""The format of a task's log, and how to read it."""
