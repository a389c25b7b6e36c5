"""Holds the worker that is the batch script of a Slurm job."""
