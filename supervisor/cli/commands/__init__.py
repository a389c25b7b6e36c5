"""Holds a module for each command or set of related commands. Only the one that is called is imported."""
