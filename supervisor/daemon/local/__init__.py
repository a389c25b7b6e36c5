"""Runs tasks on this machine. No other part of the supervisor signals a task's processes."""
