"""The states of a task and the queue, as plain logic that does no I/O and reads no clock."""
