"""Takes a checkout to a host, and brings a task's files and commits back."""
