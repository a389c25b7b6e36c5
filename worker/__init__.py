"""One task: its process tree, its output, its limits and its exit record."""
