"""Shows a task: its output or conversation, what it asks, and its changes."""
