"""Holds what every part of sup that runs git must agree on."""

import contextlib
import os
import re
from collections.abc import Mapping

# A hook or an alias sets these, and they would point git at another repository than the directory's.
_LOCAL_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# These would change what the names of files mean.
_PATHSPEC_VARIABLES = tuple(f"GIT_{kind}_PATHSPECS" for kind in ("LITERAL", "GLOB", "NOGLOB", "ICASE"))
_MISLEADING = frozenset(_LOCAL_VARIABLES + _PATHSPEC_VARIABLES)
_LONGEST_LINK = 8192
# An entry of HEAD's reflog that begins so names a commit which may be on no branch.
LEFT_DETACHED = re.compile(r"^checkout: moving from ([0-9a-f]{40,}) to ", re.MULTILINE)
# These settings keep git from running any hook. Since git 2.54 the config can define hooks too.
WITHOUT_HOOKS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    *(
        f"hook.{event}.enabled=false"
        for event in ("post-index-change", "reference-transaction", "post-checkout")
    ),
)


def git_environment(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in _MISLEADING}


def own_directory_of(top: str) -> str:
    """Follows a checkout's `.git` as gitrepository-layout(5) describes it. There may be nothing at the result."""
    found = os.path.join(top, ".git")
    if os.path.isfile(found):
        with contextlib.suppress(OSError), open(found, "rb") as file:
            return os.path.join(
                top, os.fsdecode(file.read(_LONGEST_LINK).removeprefix(b"gitdir: ").rstrip(b"\r\n"))
            )
    return found


def common_directory_of(own: str) -> str:
    """Follows git's own directory for a checkout to the one that all worktrees share, in the same way."""
    with contextlib.suppress(OSError), open(os.path.join(own, "commondir"), "rb") as file:
        return os.path.join(own, os.fsdecode(file.read(_LONGEST_LINK).rstrip(b"\r\n")))
    return own
