"""Deletes a worktree's directory in two steps, so that an interrupted deletion leaves no half of a worktree."""

import contextlib
import os
import stat

from sup.supervisor.git.places import tag_of

_CONTENT = "worktree"


class Trash:
    """Holds a repository's removed worktrees, beside their old place, until they are deleted."""

    def __init__(self, common: str, path: str, name: str) -> None:
        self._path = path
        self._folder = folder_of(path, name)
        self._prefix = f".sup-trash-{tag_of(common)}-"
        self._own = os.path.join(self._folder, self._prefix + os.urandom(4).hex())
        self._to_delete: list[str] = []

    def move_in(self) -> None:
        """Takes the worktree away in one step. The repository must be locked."""
        os.mkdir(self._own)
        with contextlib.suppress(OSError), open(os.path.join(self._own, ".gitignore"), "w") as file:
            file.write("*\n")
        # What an interrupted command left goes too.
        self._to_delete = [name for name in os.listdir(self._folder) if name.startswith(self._prefix)]
        os.rename(self._path, os.path.join(self._own, _CONTENT))

    def move_back(self) -> None:
        self._to_delete = []
        os.rename(os.path.join(self._own, _CONTENT), self._path)
        delete_tree(self._own)

    def empty(self) -> str | None:
        """Deletes the files, which may take minutes and needs no lock. It says what it could not delete."""
        failure = None
        for name in self._to_delete:
            place = os.path.join(self._folder, name)
            try:
                # The .gitignore goes last. Another command may be deleting the same files.
                for part in (os.path.join(place, _CONTENT), place):
                    with contextlib.suppress(FileNotFoundError):
                        delete_tree(part)
            except OSError as error:
                failure = (
                    f"some files of a removed worktree are left in {place}; delete them yourself ({error})"
                )
        return failure


def delete_tree(path: str) -> None:
    import shutil  # Few commands need it, and it is slow to import.

    # A deletion would stop at a read-only directory, such as one of Go's modules.
    for parent, folders, _ in os.walk(path):
        for folder in folders:
            with contextlib.suppress(OSError):
                mode = os.lstat(inner := os.path.join(parent, folder)).st_mode
                if stat.S_ISDIR(mode) and ~mode & stat.S_IRWXU:
                    os.chmod(inner, mode | stat.S_IRWXU)
    shutil.rmtree(path)


def folder_of(path: str, name: str) -> str:
    """Gives the folder in which a worktree was made, whose name may have slashes, or to which it was moved."""
    return (path.removesuffix(f"/{name}") or "/") if path.endswith(f"/{name}") else os.path.dirname(path)


def remove_empty_parents(path: str, name: str) -> None:
    """Deletes the directories that the slashes in a worktree's name called for."""
    folder = folder_of(path, name)
    with contextlib.suppress(OSError):
        while (path := os.path.dirname(path)) != folder:
            os.rmdir(path)
