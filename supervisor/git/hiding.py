"""Hides a worktree from the repository that it lies in, where `git add -A` would take it for a submodule.

Each worktree has its own line in `info/exclude`. That hides nothing else, and `git clean` cannot delete it.
"""

import contextlib
import fcntl
import json
import os
import re

from sup.protocol.errors import SupError
from sup.supervisor.git.git import NO_HOOKS, common_directory, run_git

_HEADING = b"# A worktree of sup: "
_ENTRY = re.escape(_HEADING) + rb'("[^\n]*")\r?\n[^\n]*\n'


def hide(path: str) -> list[str]:
    """Hides the worktree if it lies in a checkout, and returns a notice if git sees it all the same."""
    if (top := _checkout_around(path)) is None:
        return []
    relative = os.path.relpath(path, top)
    pattern = "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", relative) + "/"
    with contextlib.suppress(OSError):  # Another rule may hide it, and otherwise the user is told.
        _update(top, _HEADING + os.fsencode(f"{json.dumps(path)}\n{pattern}\n"))
    try:
        run_git(top, *NO_HOOKS, "check-ignore", "--quiet", "--no-index", f"./{relative}")
    except SupError:
        return [f"git sees the worktree as a part of {top}; add {pattern} to the end of its .gitignore"]
    return []


def unhide(path: str) -> None:
    """Drops the line of a worktree that is gone, so that it cannot hide a later directory of the user's."""
    with contextlib.suppress(SupError, OSError):
        if top := _checkout_around(path):
            _update(top, b"")


def _checkout_around(path: str) -> str | None:
    try:
        return run_git(os.path.dirname(path), "rev-parse", "--show-toplevel")
    except SupError:
        return None


def _update(top: str, entry: bytes) -> None:
    """Adds the entry if it is missing, and drops those of worktrees that are gone."""
    name = os.path.realpath(os.path.join(common_directory(top), "info", "exclude"))
    os.makedirs(os.path.dirname(name), exist_ok=True)
    # The checkout may be another repository's, whose lock the caller does not hold.
    descriptor = os.open(os.path.dirname(name), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        with open(name, "ab+") as file:
            file.seek(0)
            old = file.read()
        new = re.sub(_ENTRY, _unless_gone, old)
        if entry not in new:
            new += (b"\n" if new and not new.endswith(b"\n") else b"") + entry
        if new != old:
            with open(draft := f"{name}.sup", "wb") as file:
                os.fchmod(file.fileno(), os.stat(name).st_mode)
                file.write(new)
            os.replace(draft, name)
    finally:
        os.close(descriptor)


def _unless_gone(entry: re.Match[bytes]) -> bytes:
    with contextlib.suppress(ValueError):
        if not os.path.lexists(json.loads(entry[1])):
            return b""
    return entry[0]
