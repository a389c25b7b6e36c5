"""Copies the ignored files that `.worktreeinclude` names, and remembers what each copy held."""

import contextlib
import json
import os
import stat
from collections.abc import Iterator, Sequence

from sup.protocol.files import replace_file
from sup.protocol.text import counted
from sup.supervisor.git.folders import DEFAULT_FOLDER
from sup.supervisor.git.git import Git, folders_above, is_within

_LIST = ".worktreeinclude"
# This file lies beside the marker, and has the fingerprint of each copy by its name.
_RECORD = "sup-copies"
_BLOCK_SIZE = 1 << 20


def checkouts_around(git: Git) -> list[str]:
    """Lists the caller's checkout and then the main one. A bare repository has neither."""
    return list(dict.fromkeys(filter(None, (git.top(), Git(git.worktrees()[0]["worktree"]).top()))))


def copy_included(sources: Sequence[str], path: str) -> list[str]:
    """Copies from each checkout what the worktree still lacks, and returns notices of what was left out."""
    notices: list[str] = []
    copies: dict[str, str] = {}
    left_out: dict[str, list[str]] = {}
    for source in sources:
        if not os.path.isfile(os.path.join(source, _LIST)):
            continue
        if faults := faults_in_list(source):
            notices += faults
            continue
        for name in _included(source):
            if os.path.lexists(os.path.join(path, name)):
                continue
            if obstacle := _copy(source, path, name):
                left_out.setdefault(obstacle, []).append(name)
            else:
                copies[name] = _fingerprint(os.path.join(path, name))
    if copies:
        # The worktree's branch may ignore less than the checkout does, and a merge would commit the secret.
        for name in Git(path).names("ls-files", "--others", "--exclude-standard"):
            if copies.pop(name, None):
                os.unlink(os.path.join(path, name))
                left_out.setdefault("git would not ignore that on the worktree's branch", []).append(name)
        replace_file(
            os.path.join(Git(path).own_directory(), _RECORD), json.dumps(read_copies(path) | copies).encode()
        )
    return notices + [
        f"did not copy {sample(names, 'file')} that {_LIST} names: {why}" for why, names in left_out.items()
    ]


def faults_in_list(source: str) -> list[str]:
    """Gives a notice if the checkout's list is saved so that git would see none of its patterns, and say nothing."""
    if not os.path.isfile(listing := os.path.join(source, _LIST)):
        return []
    with open(listing, "rb") as file:
        text = file.read().rstrip()
    if b"\0" in text:
        return [f"{listing} is UTF-16 or UTF-32 text, so nothing is copied; save it as UTF-8"]
    if b"\r" in text and b"\n" not in text:
        return [f"{listing} ends its lines with CR alone, so nothing is copied; save it with LF or CRLF"]
    return []


def sample(found: Sequence[str], noun: str) -> str:
    shown = found if len(found) <= 3 else [*found[:3], "…"]
    return f"{counted(len(found), noun)} ({', '.join(shown)})"


def read_copies(path: str) -> dict[str, str]:
    try:
        with open(os.path.join(Git(path).own_directory(), _RECORD), "rb") as file:
            copies = json.load(file)
    except (OSError, ValueError):
        return {}
    return copies if isinstance(copies, dict) else {}


def without_copies(path: str, names: list[str]) -> list[str]:
    """Takes the unchanged copies out of a list of files, and of directories, whose names end with a slash."""
    if not names or not (copies := read_copies(path)):
        return names
    folders = {f"{parent}/" for name in copies for parent in folders_above(name)}

    def others(name: str) -> Iterator[str]:
        if name in folders:
            for entry in sorted(os.scandir(os.path.join(path, name)), key=lambda entry: entry.name):
                yield from others(name + entry.name + ("/" if entry.is_dir(follow_symlinks=False) else ""))
        elif name not in copies or copies[name] != _fingerprint(os.path.join(path, name)):
            yield name

    return [other for name in names for other in others(name)]


def _included(source: str) -> list[str]:
    """Lists the files that are both named and ignored. Git lists a repository, with a slash, but not its files."""
    listing = ("ls-files", "--others", "--ignored")
    if not (named := Git(source).names(*listing, f"--exclude-from={os.path.join(source, _LIST)}")):
        return []
    ignored = set(Git(source).names(*listing, "--exclude-standard"))
    worktrees = {f"{os.path.relpath(entry['worktree'], source)}/" for entry in Git(source).worktrees()}
    return [
        name
        for name in named
        if name in ignored and name not in worktrees and not is_within(name, DEFAULT_FOLDER)
    ]


def _copy(source: str, path: str, name: str) -> str | None:
    """Copies one file or link, or says what is in the way."""
    if name.endswith("/"):
        return "a repository is not copied"
    original, copy = os.path.join(source, name), os.path.join(path, name)
    try:
        for parent in folders_above(name):
            with contextlib.suppress(FileExistsError):
                mode = stat.S_IMODE(os.stat(os.path.join(source, parent)).st_mode)
                os.mkdir(os.path.join(path, parent), mode | stat.S_IRWXU)
            if not stat.S_ISDIR(os.lstat(os.path.join(path, parent)).st_mode):
                return f"{parent} is a link or a file in the worktree"
        if os.path.islink(original):
            os.symlink(_link_target(source, original), copy)
            return None
        # Nobody else may read a secret in the moment before it has the original's mode.
        with open(original, "rb") as reader, open(copy, "xb", opener=_open_private) as writer:
            while block := reader.read(_BLOCK_SIZE):
                writer.write(block)
            writer.flush()
            facts = os.fstat(reader.fileno())
            os.fchmod(writer.fileno(), stat.S_IMODE(facts.st_mode) & 0o777)
            os.utime(writer.fileno(), ns=(facts.st_atime_ns, facts.st_mtime_ns))
    except (PermissionError, FileNotFoundError) as error:
        return error.strerror
    return None


def _open_private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)


def _link_target(source: str, link: str) -> str:
    """Keeps a link as it is, unless it climbs out of the checkout, and so would lead elsewhere from the worktree."""
    target = os.readlink(link)
    from_top = os.path.normpath(os.path.join(os.path.relpath(os.path.dirname(link), source), target))
    return os.path.normpath(os.path.join(source, from_top)) if is_within(from_top, os.pardir) else target


def _fingerprint(name: str) -> str:
    import hashlib  # Few commands need it, and it is slow to import.

    mode = os.lstat(name).st_mode
    if stat.S_ISLNK(mode):
        return f"link to {os.readlink(name)}"
    if not stat.S_ISREG(mode):
        return "no file"
    with open(name, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
