"""Implements the `sup` command, with a module for each command or set of related commands."""
