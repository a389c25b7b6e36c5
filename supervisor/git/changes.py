"""Says in a few lines what a worktree holds beyond its base."""

import os

from sup.protocol.errors import SupError
from sup.supervisor.git.git import Git
from sup.supervisor.git.marker import Marker, read_marker


def describe_changes(path: str) -> list[str]:
    """Lists the worktree's own commits that its base lacks, and then what is not committed."""
    if not os.path.isdir(path):
        return ["the worktree has been removed"]
    try:
        marker = read_marker(path)
        status = ("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none")
        files = Git(path, ("--no-optional-locks",)).lines(*status)
        return (_own_commits(path, marker) if marker else []) + files
    except SupError as error:
        return [error.message]


def _own_commits(path: str, marker: Marker) -> list[str]:
    base = Git(path).tip(marker.base_branch) if marker.base_branch else None
    # Where the base is not known, only the first parents tell the worktree's commits from those merged in.
    bounds = [f"^{base}"] if base else ["--first-parent", f"^{marker.first_commit}"]
    bounds += [f"^{marker.merged}"] if marker.merged else []
    return Git(path).lines(
        "log", "--ignore-missing", "--no-merges", "--format=commit %h %s", "HEAD", *bounds, "--"
    )
