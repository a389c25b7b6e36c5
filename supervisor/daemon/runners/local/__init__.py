"""Runs tasks on this machine. No other part of the supervisor signals their processes."""
