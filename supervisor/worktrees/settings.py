"""Reads sup's settings from a repository's git config."""

from sup.supervisor.worktrees.git import run_git


def setup_line(directory: str) -> str | None:
    line = run_git(directory, "config", "--default=", "--get", "sup.worktreeSetup")
    return line if line.strip() else None
