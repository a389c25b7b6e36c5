"""Says which worktrees are sandboxed, and how a process knows that it is in a sandbox."""

import contextlib
import os
import re

from sup.protocol.errors import Code, SupError
from sup.protocol.git import own_directory_of

# This is set inside a sandbox, to the path of the repository's main checkout.
SANDBOX_VARIABLE = "SUP_SANDBOX"
# A worktree is sandboxed for as long as git's own directory for it has this folder.
SANDBOX_FOLDER = "sup-sandbox"
_REMEDIES = {
    r"uid map|RTM_NEWADDR": "if AppArmor restricts user namespaces, as on Ubuntu, add a profile that grants "
    "`userns` to /usr/bin/bwrap",
    r"new namespace|mount proc": "allow user namespaces (`sysctl user.max_user_namespaces`); a container must "
    "allow them and leave /proc unmasked, or else be the sandbox itself",
}


def sandboxed_worktree(directory: str) -> str | None:
    """Finds the sandboxed worktree that a directory lies in. A task may have made a repository on the way there."""
    folder = os.path.realpath(directory)
    while folder != "/":
        if os.path.isdir(os.path.join(own_directory_of(folder), SANDBOX_FOLDER)):
            return folder
        folder = os.path.dirname(folder)
    return None


def mark_sandboxed(worktree: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(os.path.join(own_directory_of(worktree), SANDBOX_FOLDER), 0o700)


def check_outside_sandbox() -> None:
    if SANDBOX_VARIABLE in os.environ:
        raise SupError(
            Code.FORBIDDEN,
            "sup does not work inside a sandbox, which cannot reach other tasks; run the command directly",
        )


def explain_no_sandbox(complaint: str) -> str:
    """Adds the remedy to what bubblewrap has said when it could not start."""
    cause = complaint.strip().rpartition("\n")[2] or "it ended without a word"
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if re.search(sign, cause)), None)
    return f"the sandbox cannot start: {cause}" + (f"; {remedy}" if remedy else "")


def check_started(code: int, complaint: str) -> None:
    """Raises if a command has failed because bubblewrap could not start it."""
    if code == 1 and complaint.startswith("bwrap: "):
        raise SupError(Code.UNSUPPORTED, explain_no_sandbox(complaint))
