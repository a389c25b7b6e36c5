"""The crash campaign of scripts/chaos. docs/reliability.md has the method."""
