"""Merges a worktree into its base. It knows nothing of the supervisor."""
