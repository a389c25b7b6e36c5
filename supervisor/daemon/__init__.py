"""The supervisor process: the table, scheduling, recovery, events and the fork server."""
