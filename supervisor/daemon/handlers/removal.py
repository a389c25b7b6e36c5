"""Deletes rows and their output."""

import contextlib
import time

from sup.protocol.errors import TASK, Code, Fault, SupError
from sup.protocol.messages import Sending
from sup.protocol.messages.removal import Clean, CleanWorktrees, ForgetWorktrees, Kept, Remove, Removed
from sup.protocol.task import Status, Task, task_id, timestamp
from sup.protocol.text import counted, shortened
from sup.protocol.units import parse_duration
from sup.supervisor.daemon.auxiliaries import auxiliaries_of
from sup.supervisor.daemon.handlers.agents import until_auxiliaries_stop
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.groups import remove_if_spent
from sup.supervisor.daemon.handlers.queries import filter_for
from sup.supervisor.daemon.handlers.routing import ask, by_host, far_ids, handles
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.runners.local.directories import delete_directory
from sup.supervisor.daemon.slices import Pace, Waiting, in_slices
from sup.supervisor.daemon.store.queries import (
    groups_with_services,
    numbers_under,
    rows_ended_by,
    stored_among,
)

_LOADED_AT_ONCE = 25
_SENT_AT_ONCE = 200


class _Removal:
    """Deletes rows one by one, and keeps what the reply needs of each."""

    def __init__(self, call: Call, is_dry_run: bool = False) -> None:
        if call.parts.is_mirrored and not call.is_relay:
            # The mirror may not have a task's output or its end yet.
            raise SupError(Code.FORBIDDEN, "these tasks belong to another machine's table; remove them there")
        self._call = call
        self._far: list[Row] = []
        self._judged: dict[str, Kept | None] = {}
        self._is_dry_run = is_dry_run
        # A request that is sent again after a crash counts what it had deleted before that.
        self.deleted_earlier = call.table.replays.recall_progress(call.id)
        self.removed = list(map(task_id, sorted(self.deleted_earlier)))
        self.worktrees: set[str] = set()
        self.errors: list[Fault] = []
        self.away: list[Fault] = []
        self.in_doubt: list[Task] = []
        self._pace = Pace(fewest=1)

    def make_way(self, number: int | None) -> Waiting[None]:
        """Precedes each removal, and its checks, since the loop may get turns meanwhile."""
        yield from self._pace.give_way()
        while number and (unaware := self._call.scheduler.precedence.dependents.unaware_of(number)):
            yield from in_slices(self._call.scheduler.precedence.catch_up, unaware)

    def delete(self, row: Row) -> None:
        """Deletes a task with its checks and its setup. One that a host has waits for `delete_far`."""
        if self._call.far_hosts.holder_of(row) and not self._is_dry_run:
            self._far.append(row)
        else:
            self._delete_here(row)

    def delete_far(self, discard: bool) -> Waiting[int]:
        """Deletes tasks on their hosts first, so that nothing is left there. Says how many were out of reach."""
        unreached = 0
        for host, rows in by_host(self._call, self._far).items():
            for start in range(0, len(rows), _SENT_AT_ONCE):
                part = rows[start : start + _SENT_AT_ONCE]
                try:
                    reply = yield from ask(self._call, host, Remove(far_ids(part), discard), step=f"-{start}")
                except SupError as error:
                    self.away.append(Fault.of(error))
                    unreached += len(rows) - start
                    break
                self._take_far_reply(host.name, reply)
                kept = {fault.task.id for fault in reply.errors if fault.task}
                for row in part:
                    yield from self.make_way(row.number)
                    if row.id not in kept and self._call.table.exists(row) and not row.is_active:
                        self._delete_here(row)
        return unreached

    def discard_far_worktree(self, host: str, name: str, step: str) -> Waiting[None]:
        """Gives up a worktree that a removed task left on a host. The colon keeps the name from meaning a task."""
        self._call.forbid_agents("give up a worktree on another host")
        request = Remove([f":{name}"], discard=True)
        reply = yield from ask(self._call, self._call.far_hosts.named(host), request, step=step)
        self._take_far_reply(host, reply)
        if any(fault.code == Code.NOT_FOUND for fault in reply.errors):
            raise SupError(
                Code.NOT_FOUND, f"{host} keeps no worktree {shortened(name, 60)!r}; `sup clean` lists them"
            )

    def look_at_far_worktrees(self) -> Waiting[None]:
        for host in [host for host in self._call.far_hosts.by_name.values() if host.is_connected]:
            with contextlib.suppress(SupError):
                reply = yield from ask(self._call, host, CleanWorktrees(), sending=Sending.GLANCE)
                self._take_far_reply(host.name, reply)

    def _take_far_reply(self, host: str, reply: Removed) -> None:
        self._judged |= {f"{host}:{path}": kept for path, kept in reply.worktrees.items()}
        # A task that is gone there already may go here too.
        self.errors += [fault for fault in reply.errors if fault.code != Code.NOT_FOUND]

    def _delete_here(self, row: Row) -> None:
        table = self._call.table
        if not (self._is_dry_run or all(map(self._delete_one, [*auxiliaries_of(table, row), row]))):
            return
        self.removed.append(row.id)
        if not self._is_dry_run:
            table.replays.note_progress(self._call.id, row.number)
        if path := row.spec.worktree_path:
            self.worktrees.add(path)
            # The client looks at the worktree next. Until it has said that this is gone, `sup clean` does too.
            if not self._is_dry_run:
                table.worktrees.add(path, row)

    def _delete_one(self, row: Row) -> bool:
        # The files go first. That frees the room which the commit may need, and a crash leaves nothing unlisted.
        try:
            delete_directory(self._call.parts.home, row)
        except SupError as error:
            self.errors.append(Fault.of(error))
            return False
        self._call.table.remove(row)
        remove_if_spent(self._call, row.group)
        return True

    def reply(self, kept: dict[str, int]) -> Removed:
        if self.removed and not self._is_dry_run:
            self._call.table.erase_removed()
        return Removed(
            self.removed,
            self.errors,
            self._users_of_worktrees(),
            self._judged,
            kept,
            self.in_doubt,
        )

    def _users_of_worktrees(self) -> dict[str, str | None]:
        users: dict[str, str | None] = dict.fromkeys(sorted(self.worktrees))
        removed = set(self.removed)
        for path, numbers in numbers_under(self._call.table, self.worktrees).items():
            rows = filter(None, map(self._call.table.get, numbers))
            inside = (row for row in rows if row.id not in removed)
            users[path] = next(
                (row.id for row in inside if row.is_active or row.spec.worktree_path == path), None
            )
        return users


@handles(Remove)
def remove(call: Call, request: Remove) -> Waiting[Removed]:
    numbers, removal = (yield from call.numbers_of(request.ids)), _Removal(call)
    # A task may be named twice, go with its parent before its own turn has come, or have gone before a crash.
    known = {*stored_among(call.table, filter(None, numbers)), *removal.deleted_earlier}
    for count, (reference, number) in enumerate(zip(request.ids, numbers, strict=True), 1):
        yield from removal.make_way(number)
        row = call.table.get(number)
        try:
            host, colon, name = reference.partition(":")
            if row is None and request.discard and colon and host in call.far_hosts.by_name:
                yield from removal.discard_far_worktree(host, name, step=f"-w{count}")
            elif row is None:
                kept = _kept_worktree(call, reference) if request.discard else []
                removal.worktrees.update(kept)
                if not (kept or number in known):
                    raise call.unknown_task(reference)
            elif not row.is_live:
                yield from until_auxiliaries_stop(call, row)
            if row and call.table.exists(row):
                _check_removable(call, row)
                is_settled = request.discard or request.is_looked_at or not row.spec.snapshot
                if is_settled or not (call.far_hosts.holder_of(row) and row.task.worktree_path):
                    removal.delete(row)
                else:
                    removal.in_doubt.append(row.task)
        except SupError as error:
            removal.errors.append(Fault.of(error))
    yield from removal.delete_far(request.discard)
    removal.errors += removal.away
    return removal.reply(kept={})


def _kept_worktree(call: Call, reference: str) -> list[str]:
    reference = reference.removeprefix(":") if call.is_relay else reference
    paths = [] if call.agent else call.table.worktrees.meant_by(reference)
    if len(paths) > 1:
        raise SupError(
            Code.INVALID,
            f"{reference} may mean {' or '.join(paths)}; use `git worktree remove --force` on the one",
        )
    return paths


def _check_removable(call: Call, row: Row) -> None:
    call.check_may_change(row)
    for each in (row, *auxiliaries_of(call.table, row)):
        if each.is_active:
            state = (
                f"is {each.status}" if each.is_live else f"has {counted(each.state.leftovers, 'leftover')}"
            )
            raise SupError(
                Code.WRONG_STATE,
                f"{TASK if each is row else each.id} {state}; kill it first, or use `sup rm --force`",
                row.task,
            )


@handles(ForgetWorktrees)
def forget_worktrees(call: Call, request: ForgetWorktrees) -> None:
    for path in request.paths:
        call.table.worktrees.forget(path)


@handles(CleanWorktrees)
def clean_worktrees(call: Call, request: CleanWorktrees) -> Removed:
    removal = _Removal(call)
    removal.worktrees.update(call.table.worktrees.all())
    return removal.reply(kept={})


def _needs_a_look(row: Row) -> bool:
    """Includes what `--fail-fast` has cancelled, without which a restart of the batch would look complete."""
    return row.status == Status.FAILED or row.is_agent or (row.spec.fail_fast and row.has_failed)


@handles(Clean)
def clean(call: Call, request: Clean) -> Waiting[Removed]:
    age, last_end = parse_duration(request.older_than or 0), call.table.last_end_order
    cutoff = timestamp(max(time.time() - age, 0)) if age else None
    wanted, removal = filter_for(call, request.group, request.status), _Removal(call, request.is_dry_run)
    kept = {"unseen": 0, "leftovers": 0, "stack": 0}
    # The latest task of each name is all that describes a stack that has been stopped.
    is_bare = not (request.all or request.status) and request.group is None
    stacks = groups_with_services(call.table) if is_bare else set()
    # The parent of a live task stays, so that killing it still reaches the family.
    needed = {ancestor for row in call.table.active.values() for ancestor in call.table.ancestors(row)}
    after, spare = 0, set(request.spare)
    while rows := rows_ended_by(call.table, wanted, cutoff, last_end, after, _LOADED_AT_ONCE):
        after = rows[-1].number
        for row in rows:
            yield from removal.make_way(row.number)
            if not (call.table.exists(row) and call.may_change(row)):
                continue
            if row.is_active or row in needed:
                kept["leftovers"] += 1
            elif row.name and row.group in stacks and not row.state.replaced_by:
                kept["stack"] += 1
            elif not (request.all or row.state.seen or row.task.is_left_out) and _needs_a_look(row):
                kept["unseen"] += 1
            elif row.task.worktree_path and row.id not in spare:
                removal.in_doubt.append(row.task)
            else:
                removal.delete(row)
    if unreached := (yield from removal.delete_far(discard=False)):
        kept["away"] = unreached
    if removal.removed and not request.is_dry_run:
        call.table.removed_steps.prune()
    if not call.agent and request.group is None and not request.status:
        removal.worktrees.update(call.table.worktrees.all())
        if not request.is_dry_run:
            yield from removal.look_at_far_worktrees()
    return removal.reply(kept)
