"""Runs tasks as Slurm jobs, from a supervisor on a login node."""
