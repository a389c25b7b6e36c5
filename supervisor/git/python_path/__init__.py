"""Is put on the `PYTHONPATH` of agents and checks, so it must hold no module but `sitecustomize`."""
