"""Puts tasks into words and tables, for the command line and the window alike. It does no I/O."""
