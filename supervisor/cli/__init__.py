"""The `sup` command: parse, call the client, show."""
