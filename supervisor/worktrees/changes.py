"""Says what a worktree holds beyond its base."""

from sup.protocol.errors import SupError
from sup.supervisor.worktrees.git import git_lines, status_lines
from sup.supervisor.worktrees.marker import read_marker


def describe_changes(path: str) -> list[str]:
    """Lists the commits since the worktree was made, and then what is not committed."""
    try:
        marker = read_marker(path)
        commits = (
            git_lines(path, "log", "--format=commit %h %s", f"{marker.first_commit}..HEAD", "--")
            if marker
            else []
        )
        return commits + status_lines(path)
    except SupError as error:
        return [error.message]
