"""The parts of the group `hosts` that run inside the namespaces of the cluster tests."""
