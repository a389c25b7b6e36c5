"""Holds the event loop and the handling of processes, which the worker shares with the supervisor."""
