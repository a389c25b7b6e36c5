"""Runs tasks on this machine. No other part of the supervisor knows of pids or task directories."""
