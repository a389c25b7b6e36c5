"""Runs tasks on other machines, each of which has a supervisor of its own that alone decides them."""
