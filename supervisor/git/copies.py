"""Copies the ignored files that `.worktreeinclude` names, and those of the hooks, and remembers what each copy held."""

import contextlib
import os
import stat
from collections.abc import Sequence

from sup.protocol.text import sample
from sup.supervisor.git.folders import DEFAULT_FOLDER
from sup.supervisor.git.generated import Record, Source
from sup.supervisor.git.git import Git, folders_above, is_within

_LIST = ".worktreeinclude"
_BLOCK_SIZE = 1 << 20


def checkouts_around(git: Git) -> list[str]:
    """Lists the caller's checkout and then the main one. A bare repository has neither."""
    if (top := git.top()) and Git(top).common_directory() == os.path.join(top, ".git"):
        return [top]
    return list(dict.fromkeys(filter(None, (top, Git(git.worktrees()[0]["worktree"]).top()))))


def copy_included(sources: Sequence[str], path: str) -> list[str]:
    """Copies from each checkout what the worktree still lacks, and returns notices of what was left out."""
    notices: list[str] = []
    copies: set[str] = set()
    left_out: dict[str, list[str]] = {}
    for source in sources:
        notices += (faults := faults_in_list(source))
        for name in [*([] if faults else _included(source)), *_ignored_hooks(source)]:
            if os.path.lexists(os.path.join(path, name)):
                continue
            if obstacle := _copy(source, path, name):
                left_out.setdefault(obstacle, []).append(name)
            else:
                copies.add(name)
    if copies:
        # The worktree's branch may ignore less than the checkout does, and the task could commit the secret.
        for name in copies.intersection(Git(path).names("ls-files", "--others", "--exclude-standard")):
            copies.remove(name)
            os.unlink(os.path.join(path, name))
            left_out.setdefault("git would not ignore that on the worktree's branch", []).append(name)
        Record(Git(path), Source.COPY).add(dict.fromkeys(copies, False))
    notices += [f"did not copy {sample(names, 'ignored file')}: {why}" for why, names in left_out.items()]
    return notices + _still_shared(path, sorted(copies))


def _still_shared(path: str, copies: list[str]) -> list[str]:
    """Gives notices of the copies through which a task would work on the originals."""
    venvs = [os.path.dirname(name) for name in copies if os.path.basename(name) == "pyvenv.cfg"]
    links = [
        name
        for name in copies
        if not is_within(os.path.realpath(os.path.join(path, name)), path)
        and not any(is_within(name, venv) for venv in venvs)
    ]
    notices = (
        [f"what a task writes through {sample(links, 'copied link')} changes the original"] if links else []
    )
    remedy = f"take it out of {_LIST}, and make one in sup.worktreeSetup"
    return notices + [
        f"the scripts of the copied {venv} still use and change the original; {remedy}" for venv in venvs
    ]


def _ignored_hooks(source: str) -> list[str]:
    """Lists the hooks that a worktree would lack, as husky's, so that the task's own commits would skip them."""
    folder = os.path.normpath(Git(source).ask("config", "--type=path", "core.hooksPath") or os.pardir)
    if os.path.isabs(folder) or is_within(folder, os.pardir) or folder == os.curdir:
        return []
    return Git(source).names(
        "ls-files", "--others", "--ignored", "--exclude-standard", "--", f":(literal){folder}"
    )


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


def _included(source: str) -> list[str]:
    """Lists the files that are both named and ignored. Git lists a repository, with a slash, but not its files."""
    listing = ("ls-files", "--others", "--ignored")
    patterns = os.path.join(source, _LIST)
    if not (
        os.path.isfile(patterns) and (named := Git(source).names(*listing, f"--exclude-from={patterns}"))
    ):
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
