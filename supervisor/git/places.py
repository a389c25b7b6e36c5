"""Chooses the directory of a new worktree."""

import contextlib
import os
import zlib
from collections.abc import Container

from sup.protocol.errors import SupError
from sup.supervisor.git.git import Git, is_within, refusal
from sup.supervisor.git.settings import worktree_folder

DEFAULT_FOLDER = os.path.join(".sup", "worktrees")


def tag_of(common: str) -> str:
    """Tells a repository from the others that share a folder."""
    return f"{zlib.crc32(os.fsencode(common)):08x}"


class Folders:
    """Knows where the worktrees of one repository belong."""

    def __init__(self, git: Git, main: str, common: str) -> None:
        self._default = os.path.realpath(os.path.join(main, DEFAULT_FOLDER))
        self._all = [self._default]
        if setting := worktree_folder(git.directory):
            folder = os.path.realpath(os.path.join(main, setting))
            if "\n" in folder or folder == main or (is_within(folder, common) and common != main):
                remedy = "name a folder outside .git, other than the checkout itself, and with no line break"
                raise refusal(f"sup.worktreeDir cannot be {setting!r}; {remedy}")
            # Several repositories may share the folder, and want the same name in it.
            self._all = [folder, os.path.join(folder, f"{os.path.basename(main)}-{tag_of(common)}")]
        self.own = self._all[-1]  # No other repository uses this one.

    def among(self, name: str, paths: Container[str]) -> str | None:
        """Finds one of the paths at which sup may have put the worktree, now or before the folder was set."""
        # A folder that is missing may be on an absent disk, and then nothing is known of it.
        folders = (*filter(os.path.isdir, self._all), self._default)
        return next((path for folder in folders if (path := os.path.join(folder, name)) in paths), None)

    def free(self, name: str, only: str | None) -> list[str]:
        """Lists the paths that a new worktree can have, the best first, or its path in that one folder."""
        paths = {os.path.join(folder, name): folder for folder in ([only] if only else self._all)}
        if free := [path for path, folder in paths.items() if self._is_free(path, folder)]:
            return free
        raise _in_the_way(list(paths)[-1])

    def _is_free(self, path: str, folder: str) -> bool:
        if os.path.lexists(path) and not (
            folder == self.own and os.path.isdir(path) and not os.listdir(path)
        ):
            return False
        # A name with slashes must lead through no link, file or other worktree.
        while (path := os.path.dirname(path)) != folder:
            if os.path.islink(path) or os.path.isfile(path) or os.path.lexists(os.path.join(path, ".git")):
                return False
        return os.path.realpath(folder) == folder

    def claim(self, name: str, paths: list[str]) -> str:
        """Makes an empty directory for the worktree. Making it is what settles a race with another repository."""
        for path in paths:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if path == os.path.join(self._default, name):
                with contextlib.suppress(FileExistsError), open(f"{self._default}/.gitignore", "x") as file:
                    file.write("*\n")
            if path == os.path.join(self.own, name):
                with contextlib.suppress(OSError):
                    os.rmdir(path)
            with contextlib.suppress(FileExistsError):
                os.mkdir(path)
                return path
        raise _in_the_way(paths[-1])


def _in_the_way(path: str) -> SupError:
    return refusal(f"{path}, or something in its way, already exists; move that, or choose another name")
