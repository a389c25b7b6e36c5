"""Plans, makes, compares, merges and removes git worktrees. It knows nothing of the supervisor."""
