"""Asks git and the file system about a directory."""

import itertools
import os
from collections.abc import Iterator

from sup.protocol.errors import SupError
from sup.supervisor.git.git import Git

_MOST_FILES = 50_000


def _git(directory: str, *arguments: str) -> str:
    """Gives git's output, or nothing outside a repository and where there is no git."""
    try:
        return Git(directory).run(*arguments)
    except SupError:
        return ""


def project_roots(directory: str) -> list[str]:
    """Lists the main checkout and then its worktrees, or only the directory if it is in no repository."""
    lines = _git(directory, "worktree", "list", "--porcelain").splitlines()
    return [line.removeprefix("worktree ") for line in lines if line.startswith("worktree ")] or [directory]


def branch_of(directory: str) -> str:
    return _git(directory, "branch", "--show-current")


def files_in(directory: str) -> list[str]:
    listed = _git(directory, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return list(
        itertools.islice(filter(None, listed.split("\0")) if listed else _walk(directory), _MOST_FILES)
    )


def _walk(directory: str) -> Iterator[str]:
    for parent, folders, names in os.walk(directory):
        folders[:] = sorted(folder for folder in folders if not folder.startswith("."))
        yield from (os.path.relpath(os.path.join(parent, name), directory) for name in sorted(names))


def abbreviated(path: str) -> str:
    home = os.path.expanduser("~")
    return "~" + path.removeprefix(home) if (path + "/").startswith(home + "/") else path


def short_path(path: str) -> str:
    relative = os.path.relpath(path)
    return abbreviated(path) if relative.startswith("..") else relative
