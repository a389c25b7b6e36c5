"""Runs one task: looks after its process tree, captures its output, enforces its limits and records its end."""
