"""Chooses the directory of a new worktree, and clears that of an old one."""

import contextlib
import os
import stat
import zlib

from sup.protocol.errors import Code, SupError
from sup.supervisor.worktrees.git import common_directory, git_directory, is_within, run_git
from sup.supervisor.worktrees.settings import worktree_folder

DEFAULT_FOLDER = os.path.join(".sup", "worktrees")


def main_checkout(cwd: str, listed: str) -> str:
    """Finds the main checkout. For a submodule or a separate git directory, git lists that directory instead."""
    for place in (listed, cwd):
        with contextlib.suppress(SupError):
            top = run_git(place, "rev-parse", "--show-toplevel")
            if listed in (top, git_directory(top)):
                return top
    return listed


class Places:
    """Knows where the worktree of one name belongs."""

    def __init__(self, cwd: str, main: str, name: str) -> None:
        self._name = name
        self._default = os.path.realpath(os.path.join(main, DEFAULT_FOLDER))
        self._folders = [self._default]
        if setting := worktree_folder(cwd):
            folder, common = os.path.realpath(os.path.join(main, setting)), common_directory(cwd)
            if "\n" in folder or folder == main or (is_within(folder, common) and common != main):
                remedy = "name a folder outside .git, other than the checkout itself, and with no line break"
                raise SupError(Code.WORKTREE, f"sup.worktreeDir cannot be {setting!r}; {remedy}")
            # Several repositories may share the folder, and want the same name in it.
            own = f"{os.path.basename(main)}-{zlib.crc32(os.fsencode(common)):08x}"
            self._folders = [folder, os.path.join(folder, own)]

    def includes(self, path: str) -> bool:
        """Says whether sup may have put the worktree there, now or before the folder was set."""
        # A folder that is missing may be on an absent disk, and then nothing is known of it.
        folders = (*filter(os.path.isdir, self._folders), self._default)
        return any(path == self._path_in(folder) for folder in folders)

    def claim(self) -> str:
        """Makes an empty directory for the worktree. Making it is what settles a race with another repository."""
        for folder in self._folders:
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
        raise SupError(
            Code.WORKTREE,
            f"{path}, or something in its way, already exists; move that, or choose another name",
        )

    def _path_in(self, folder: str) -> str:
        return os.path.join(folder, self._name)

    @staticmethod
    def _is_open(path: str, folder: str) -> bool:
        """Says whether a name with slashes leads through no link, file or other worktree."""
        while (path := os.path.dirname(path)) != folder:
            if os.path.islink(path) or os.path.isfile(path) or os.path.lexists(os.path.join(path, ".git")):
                return False
        return os.path.realpath(folder) == folder


def make_deletable(path: str) -> None:
    """Opens up read-only directories, such as Go's modules, at which a deletion would stop half way."""
    for parent, folders, _ in os.walk(path):
        for folder in folders:
            with contextlib.suppress(OSError):
                mode = os.lstat(inner := os.path.join(parent, folder)).st_mode
                if stat.S_ISDIR(mode) and ~mode & stat.S_IRWXU:
                    os.chmod(inner, mode | stat.S_IRWXU)


def remove_empty_parents(path: str, name: str) -> None:
    """Deletes the directories that the slashes in a worktree's name called for."""
    with contextlib.suppress(OSError):
        for _ in range(name.count("/")):
            os.rmdir(path := os.path.dirname(path))
