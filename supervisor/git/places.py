"""Chooses the directory of a new worktree."""

import contextlib
import copy
import os
import zlib
from collections.abc import Container

from sup.protocol.errors import Code, SupError
from sup.supervisor.git.git import Git, find_checkout, is_within
from sup.supervisor.git.settings import worktree_folder

DEFAULT_FOLDER = os.path.join(".sup", "worktrees")


def main_checkout(cwd: str, listed: str) -> str:
    return find_checkout(listed, cwd) or listed


def tag_of(common: str) -> str:
    """Tells a repository from the others that share a folder."""
    return f"{zlib.crc32(os.fsencode(common)):08x}"


class Places:
    """Knows where the worktree of one name belongs."""

    def __init__(self, cwd: str, main: str, name: str) -> None:
        self._name = name
        self._default = os.path.realpath(os.path.join(main, DEFAULT_FOLDER))
        self._folders = [self._default]
        if setting := worktree_folder(cwd):
            folder, common = os.path.realpath(os.path.join(main, setting)), Git(cwd).common_directory()
            if "\n" in folder or folder == main or (is_within(folder, common) and common != main):
                remedy = "name a folder outside .git, other than the checkout itself, and with no line break"
                raise SupError(Code.WORKTREE, f"sup.worktreeDir cannot be {setting!r}; {remedy}")
            # Several repositories may share the folder, and want the same name in it.
            own = f"{os.path.basename(main)}-{tag_of(common)}"
            self._folders = [folder, os.path.join(folder, own)]

    def includes(self, path: str) -> bool:
        """Says whether sup may have put the worktree there, now or before the folder was set."""
        return self.among([path]) is not None

    def among(self, paths: Container[str]) -> str | None:
        """Finds one of the paths at which sup may have put the worktree."""
        # A folder that is missing may be on an absent disk, and then nothing is known of it.
        folders = (*filter(os.path.isdir, self._folders), self._default)
        return next((path for path in map(self._path_in, folders) if path in paths), None)

    def named(self, name: str) -> "Places":
        """Gives the places of another name, without asking git again."""
        other = copy.copy(self)
        other._name = name
        return other

    def foresee(self) -> str:
        """Gives a directory to claim later. It is in the folder where no other repository can take it meanwhile."""
        path = self._path_in(folder := self._folders[-1])
        is_free = not os.path.lexists(path) or (os.path.isdir(path) and not os.listdir(path))
        if not (is_free and self._is_open(path, folder)):
            raise _in_the_way(path)
        return path

    def claim(self, planned: str | None = None) -> str:
        """Makes an empty directory for the worktree. Making it is what settles a race with another repository."""
        for folder in [planned.removesuffix(f"/{self._name}")] if planned else self._folders:
            path = self._path_in(folder)
            if not self._is_open(path, folder):
                continue
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if folder == self._default:
                with contextlib.suppress(FileExistsError), open(f"{folder}/.gitignore", "x") as file:
                    file.write("*\n")
            if folder == self._folders[-1]:  # No other repository uses this one.
                with contextlib.suppress(OSError):
                    os.rmdir(path)
            with contextlib.suppress(FileExistsError):
                os.mkdir(path)
                return path
        raise _in_the_way(path)

    def _path_in(self, folder: str) -> str:
        return os.path.join(folder, self._name)

    @staticmethod
    def _is_open(path: str, folder: str) -> bool:
        """Says whether a name with slashes leads through no link, file or other worktree."""
        while (path := os.path.dirname(path)) != folder:
            if os.path.islink(path) or os.path.isfile(path) or os.path.lexists(os.path.join(path, ".git")):
                return False
        return os.path.realpath(folder) == folder


def _in_the_way(path: str) -> SupError:
    return SupError(
        Code.WORKTREE, f"{path}, or something in its way, already exists; move that, or choose another name"
    )
