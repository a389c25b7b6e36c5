"""Says which worktrees are sandboxed, and how a process knows that it is in a sandbox."""

import contextlib
import os
import re
from collections.abc import Mapping

from sup.protocol.errors import Code, SupError
from sup.protocol.git import own_directory_of

# This is set inside a sandbox, to the path of the repository's main checkout.
SANDBOX_VARIABLE = "SUP_SANDBOX"
# A worktree is sandboxed for as long as git's own directory for it has this folder.
SANDBOX_FOLDER = "sup-sandbox"
SANDBOXED_BRANCHES = "sup-sandboxed"
_CANNOT_START = "the sandbox cannot start: "
_REMEDIES = {
    r"number of arguments": "each entry of your home folder takes a mount, so move some thousands into a folder",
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


def path_outside(variables: Mapping[str, str]) -> dict[str, str]:
    """Gives a PATH without the folders that a sandboxed task may have written, such as its `.venv/bin`."""
    folders = (
        each for each in os.get_exec_path(variables) if os.path.isabs(each) and not sandboxed_worktree(each)
    )
    return {"PATH": os.pathsep.join(folders)}


def mark_sandboxed(worktree: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(os.path.join(own_directory_of(worktree), SANDBOX_FOLDER), 0o700)


def sandboxed_branch_mark(common: str, branch: str) -> str:
    """Names the file which says that a sandbox has worked on the branch. It outlasts the worktree."""
    import hashlib  # Few commands need it, and each would pay for the import.

    return os.path.join(common, SANDBOXED_BRANCHES, hashlib.sha256(os.fsencode(branch)).hexdigest()[:32])


def note_sandboxed_branch(common: str, branch: str) -> None:
    os.makedirs(os.path.join(common, SANDBOXED_BRANCHES), exist_ok=True)
    open(sandboxed_branch_mark(common, branch), "ab").close()


def check_outside_sandbox() -> None:
    if SANDBOX_VARIABLE in os.environ:
        raise SupError(
            Code.FORBIDDEN,
            "sup does not work inside a sandbox, which cannot reach other tasks; run the command directly",
        )


def explain_no_sandbox(complaint: str) -> str:
    """Adds the remedy to what bubblewrap has said when it could not start."""
    cause = complaint.strip().rpartition("\n")[2] or "it ended without a word"
    if cause.startswith(_CANNOT_START):
        return cause
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if re.search(sign, cause)), None)
    return _CANNOT_START + cause + (f"; {remedy}" if remedy else "")


def check_started(code: int, complaint: str) -> None:
    """Raises if a command has failed because bubblewrap could not start it."""
    if code == 1 and complaint.startswith("bwrap: "):
        raise SupError(Code.UNSUPPORTED, explain_no_sandbox(complaint))
