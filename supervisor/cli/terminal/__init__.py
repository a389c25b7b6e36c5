"""Writes to the user's terminal and reads its keys, and knows no command."""
