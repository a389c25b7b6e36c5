"""Implements the `sup` command: its start, its parser, and what its commands share."""
