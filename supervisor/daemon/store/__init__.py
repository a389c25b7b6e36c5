"""Keeps rows, events and the outcomes of requests in SQLite."""
