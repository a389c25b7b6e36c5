"""Keeps the check of a worktree, which guards every merge of it."""

import contextlib
import json
import os

from sup.protocol.files import replace_file
from sup.supervisor.git.git import Git, refusal

# It lies apart from the marker, since a worktree that the user made has a check too.
_NAME = "sup-check"


def own_check(path: str) -> str | None:
    """Gives the line that was set for this worktree. It is empty if the check was removed."""
    name = os.path.join(Git(path).own_directory(), _NAME)
    try:
        with open(name, "rb") as file:
            return str(json.load(file))
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise refusal(
            f"the check in {name} is damaged; give it again with `sup set ID check=LINE`"
        ) from error


def check_of(path: str, given: str | None = None) -> str | None:
    """Gives the worktree's check. `given` is a task's `--check`, which release 0.2 did not store in the worktree."""
    if (own := own_check(path)) is not None:
        return own or None
    return given or Git(path).setting("sup.check")


def set_check(path: str, line: str | None) -> None:
    """An empty line removes the check, even a default one, and None goes back to the default."""
    name = os.path.join(Git(path).own_directory(), _NAME)
    if line is not None:
        replace_file(name, json.dumps(line).encode())
    else:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name)
