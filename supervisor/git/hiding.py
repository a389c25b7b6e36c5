"""Hides a worktree from the repository that it lies in, where `git add -A` would take it for a submodule.

Each worktree has its own line in `info/exclude`. That hides nothing else, and `git clean` cannot delete it.
"""

import contextlib
import json
import os
import re

from sup.protocol.errors import SupError
from sup.protocol.files import replace_file
from sup.supervisor.git.git import Git, folder_lock

_HEADING = b"# A worktree of sup: "
_ENTRY = re.escape(_HEADING) + rb'("[^\n]*")\r?\n[^\n]*\n'


def hide(path: str) -> list[str]:
    """Hides the worktree if it lies in a checkout, and returns a notice if git sees it all the same."""
    if (top := Git(os.path.dirname(path)).top()) is None:
        return []
    relative = os.path.relpath(path, top)
    pattern = "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", relative) + "/"
    with contextlib.suppress(SupError, OSError):  # Another rule may hide it, and otherwise the user is told.
        _update(top, _HEADING + os.fsencode(f"{json.dumps(path)}\n{pattern}\n"))
    if Git(top).without_hooks().attempt("check-ignore", "--quiet", "--no-index", f"./{relative}").code:
        return [f"git sees the worktree as a part of {top}; add {pattern} to the end of its .gitignore"]
    return []


def unhide(path: str) -> None:
    """Drops the line of a worktree that is gone, so that it cannot hide a later directory of the user's."""
    with contextlib.suppress(SupError, OSError):
        if top := Git(os.path.dirname(path)).top():
            _update(top, b"")


def _update(top: str, entry: bytes) -> None:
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
