"""Chooses the directory of a worktree, hides it from the checkout around it, and deletes it."""

import contextlib
import json
import os
import re
import shutil
import stat
import zlib
from collections.abc import Container

from sup.protocol.errors import SupError
from sup.protocol.files import replace_file
from sup.supervisor.git.git import Git, folder_lock, is_within, refusal

DEFAULT_FOLDER = os.path.join(".sup", "worktrees")
_HEADING = b"# A worktree of sup: "
_ENTRY = re.escape(_HEADING) + rb'("[^\n]*")\r?\n[^\n]*\n'
_CONTENT = "worktree"


def _tag_of(common: str) -> str:
    """Tells a repository from the others that share a folder."""
    return f"{zlib.crc32(os.fsencode(common)):08x}"


class Folders:
    """Knows where the worktrees of one repository belong."""

    def __init__(self, git: Git, main: str, common: str) -> None:
        self._default = os.path.realpath(os.path.join(main, DEFAULT_FOLDER))
        self._all = [self._default]
        if setting := git.setting("sup.worktreeDir", "--type=path"):
            folder = os.path.realpath(os.path.join(main, setting))
            if "\n" in folder or folder == main or (is_within(folder, common) and common != main):
                remedy = "name a folder outside .git, other than the checkout itself, and with no line break"
                raise refusal(f"sup.worktreeDir cannot be {setting!r}; {remedy}")
            # Several repositories may share the folder, and want the same name in it.
            self._all = [folder, os.path.join(folder, f"{os.path.basename(main)}-{_tag_of(common)}")]
        self.own = self._all[-1]  # No other repository uses this one.

    def among(self, name: str, paths: Container[str]) -> str | None:
        """Finds one of the paths at which sup may have put the worktree, now or before the folder was set."""
        # A folder that is missing may be on an absent disk, and then nothing is known of it.
        folders = (*filter(os.path.isdir, self._all), self._default)
        return next((path for folder in folders if (path := os.path.join(folder, name)) in paths), None)

    def holding(self, name: str) -> str | None:
        """Finds a worktree of that name on the disk, whether or not git knows of it."""
        paths = (os.path.join(folder, name) for folder in (*reversed(self._all), self._default))
        return next((path for path in paths if os.path.isfile(os.path.join(path, ".git"))), None)

    def free(self, name: str, only: str | None) -> list[str]:
        """Lists the paths that a new worktree can have, the best first, or its path in that one folder."""
        paths = {os.path.join(folder, name): folder for folder in ([only] if only else self._all)}
        if free := [path for path, folder in paths.items() if self._is_free(path, folder)]:
            return free
        raise _in_the_way(list(paths)[-1])

    def _is_free(self, path: str, folder: str) -> bool:
        is_own_and_empty = folder == self.own and os.path.isdir(path) and not os.listdir(path)
        if os.path.lexists(path) and not is_own_and_empty:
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


# A checkout's `git add -A` would take a worktree inside it for a submodule. So each worktree has its own line in
# `info/exclude`. That hides nothing else, and `git clean` cannot delete it.


def hide(path: str) -> list[str]:
    """Hides the worktree if it lies in a checkout, and returns a notice if git sees it all the same."""
    if (top := Git(os.path.dirname(path)).top()) is None:
        return []
    relative = os.path.relpath(path, top)
    pattern = "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", relative) + "/"
    with contextlib.suppress(SupError, OSError):  # Another rule may hide it, and otherwise the user is told.
        _update_exclusions(top, _HEADING + os.fsencode(f"{json.dumps(path)}\n{pattern}\n"))
    if Git(top).without_hooks().attempt("check-ignore", "--quiet", "--no-index", f"./{relative}").code:
        return [f"git sees the worktree as a part of {top}; add {pattern} to the end of its .gitignore"]
    return []


def unhide(path: str) -> None:
    """Drops the line of a worktree that is gone, so that it cannot hide a later directory of the user's."""
    with contextlib.suppress(SupError, OSError):
        if top := Git(os.path.dirname(path)).top():
            _update_exclusions(top, b"")


def _update_exclusions(top: str, entry: bytes) -> None:
    """Adds the entry if it is missing, and drops those of worktrees that are gone."""
    name = os.path.realpath(os.path.join(Git(top).common_directory(), "info", "exclude"))
    os.makedirs(os.path.dirname(name), exist_ok=True)
    # The checkout may be another repository's, whose lock the caller does not hold.
    with folder_lock(os.path.dirname(name)):
        with open(name, "ab+") as file:
            file.seek(0)
            old = file.read()
        new = re.sub(_ENTRY, _unless_gone, old)
        if entry not in new:
            new += (b"\n" if new and not new.endswith(b"\n") else b"") + entry
        if new != old:
            mode = os.stat(name).st_mode
            replace_file(name, new)
            os.chmod(name, mode)


def _unless_gone(entry: re.Match[bytes]) -> bytes:
    with contextlib.suppress(ValueError):
        if not os.path.lexists(json.loads(entry[1])):
            return b""
    return entry[0]


class Trash:
    """Holds a repository's removed worktrees, beside their old place, until they are deleted.

    So a deletion that is interrupted leaves no half of a worktree.
    """

    def __init__(self, common: str, path: str, name: str) -> None:
        self._path = path
        self._folder = folder_of(path, name)
        self._prefix = f".sup-trash-{_tag_of(common)}-"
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
    # A deletion stops at a read-only directory, such as one of Go's modules.
    with contextlib.suppress(PermissionError):
        shutil.rmtree(path)
        return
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
