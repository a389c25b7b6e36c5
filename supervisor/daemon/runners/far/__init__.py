"""Mirrors the tasks of other hosts, each of which has a supervisor of its own that alone decides them."""
