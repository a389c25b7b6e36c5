"""Reads sup's settings from git's config."""

from sup.supervisor.worktrees.git import run_git


def setup_line(directory: str) -> str | None:
    return _setting(directory, "sup.worktreeSetup")


def worktree_folder(directory: str) -> str | None:
    """Gives the folder as it was set, but with its `~` expanded."""
    return _setting(directory, "sup.worktreeDir", "--type=path")


def _setting(directory: str, name: str, *options: str) -> str | None:
    # An included file may be a tracked one, whose text comes from whoever can push.
    value = run_git(directory, "config", "--no-includes", "--default=", *options, "--get", name)
    return value if value.strip() else None
