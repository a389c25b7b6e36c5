"""Keeps the agents of one worktree agreed on how the work there stands."""

from dataclasses import replace

from sup.protocol.checks import Tally
from sup.protocol.task import CheckOutcome
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.queries import agents_of_worktree
from sup.supervisor.daemon.store.table import Table

_VERDICTS = (CheckOutcome.PASSED, CheckOutcome.FAILED)


def _tally_of(row: Row) -> Tally | None:
    return row.state.conversation.tally if row.state.conversation else None


def _worktree_around(table: Table, row: Row) -> str | None:
    """A sub-agent or a command that an agent has started works in that agent's worktree."""
    paths = filter(None, (each.spec.worktree_path for each in (row, *table.ancestors(row))))
    return next((path for path in paths if f"{row.spec.cwd}/".startswith(f"{path}/")), None)


def note_new_check(table: Table, path: str, line: str, told: Row | None) -> None:
    """Withdraws the verdicts of the worktree's old check. The worker of `told` does that for itself."""
    outcome = CheckOutcome.UNCHECKED if line else CheckOutcome.NONE
    for agent in agents_of_worktree(table, path):
        if agent is not told and (tally := _tally_of(agent)):
            table.apply(agent, facts.Counted(replace(tally, check=outcome)))


def share_tally(table: Table, row: Row) -> None:
    """Passes on what the task has counted. If it has no count, it may have changed files, so the others' are old."""
    if row.spec.role or row.spec.host or not (path := _worktree_around(table, row)):
        return
    others = {other: _tally_of(other) for other in agents_of_worktree(table, path) if other is not row}
    if not ((tally := _tally_of(row)) and tally.changes):
        for other, its in others.items():
            if its:
                table.apply(other, facts.Counted(replace(its, is_old=True)))
        return
    if tally.check == CheckOutcome.UNCHECKED and tally.fingerprint:
        # An agent that has only read the work runs no check, and the last verdict on these files still holds.
        same = (its.check for its in others.values() if its and its.fingerprint == tally.fingerprint)
        tally = replace(tally, check=next((check for check in same if check in _VERDICTS), tally.check))
    # An agent that is in the middle of a turn may have written since the count, and will count for itself.
    writing = {other for other, its in others.items() if other.activity and not (its and its.changes)}
    # Processes and tasks that the agent has left at work may write at any time.
    below = (each for each in table.with_descendants([row]) if each is not row and not each.is_auxiliary)
    at_work = [
        each for each in below if each.is_live and not each.is_idle and _worktree_around(table, each) == path
    ]
    is_old = tally.is_old or bool(writing or at_work or row.state.leftovers)
    for agent in (row, *(other for other in others if other not in writing)):
        table.apply(agent, facts.Counted(replace(tally, is_old=is_old)))
