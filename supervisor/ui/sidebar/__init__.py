"""Holds the sidebar, which lists the tasks."""
