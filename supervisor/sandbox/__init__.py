"""Keeps what runs for a sandboxed worktree from changing anything else. `worker/sandbox/` follows a task there."""
