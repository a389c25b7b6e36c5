"""Starts a task's command in its sandbox, and follows it there. `supervisor/sandbox/` says what is in a sandbox."""
