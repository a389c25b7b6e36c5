"""The parts of the groups `hosts` and `slurm` that run inside the namespaces of the cluster tests."""
