"""Keeps the check of a worktree, which guards every merge of it."""

from sup.supervisor.git.git import Git, refusal
from sup.supervisor.git.notes import Note


def _note(path: str) -> Note[str]:
    # It lies apart from the marker, since a worktree that the user made has a check too.
    return Note(Git(path).own_directory(), "sup-check", str)


def own_check(path: str) -> str | None:
    """Gives the line that was set for this worktree. It is empty if the check was removed."""
    return _note(path).read()


def check_of(path: str, given: str | None = None) -> str | None:
    """Gives the worktree's check. `given` is a task's `--check`, which release 0.2 did not store in the worktree."""
    if (own := own_check(path)) is not None:
        return own or None
    return given or Git(path).setting("sup.check")


def set_check(path: str, line: str | None) -> None:
    """An empty line removes the check, even a default one, and None goes back to the default."""
    if line is None:
        _note(path).clear()
    else:
        _note(path).write(line)


def adopt_check(path: str, line: str, is_agents: bool) -> list[str]:
    """Makes a new task's `--check` the worktree's, and gives a notice if that replaces another."""
    before = check_of(path)
    if is_agents and before not in (None, line):
        raise refusal(f"an agent may not change a worktree's check, which is `{before}`; leave the check out")
    is_replaced = own_check(path) not in (None, "", line)
    set_check(path, line)
    return [f"this check replaces the worktree's, which was `{before}`"] if is_replaced else []
