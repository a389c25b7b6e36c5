"""Decides when a queued task starts.

A task is looked at only when something that it waits for has changed, so the cost of a start does not grow
with the queue. Nothing here is stored: a new scheduler rebuilds it all from the rows.
"""

import contextlib
import itertools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

from sup.protocol.jobspec import GpuWish
from sup.protocol.task import LIVE, Activity, Role, Status, task_number
from sup.protocol.why import Cause, Why
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.delays import Clock, Delays
from sup.supervisor.daemon.model.gpus import GpuPool, Offer, PoolFor
from sup.supervisor.daemon.model.groups import Group, Groups
from sup.supervisor.daemon.model.precedence import Precedence, Rows
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Queued, Running, Slot, Starting
from sup.supervisor.daemon.model.waits import why_waiting

_REVIEWS_PER_TURN = 32


class Scheduler:
    """Starts tasks as their dependencies, back-offs and groups allow.

    Its owner passes it each `Enqueue` and `Withdraw` effect, and calls `run` once no effect is left.
    """

    def __init__(
        self,
        rows: Rows,
        groups: Groups,
        boot: str,
        clock: Clock,
        add_setup: Callable[[Row], Row],
        pool_for: PoolFor = lambda row: None,
    ) -> None:
        self.groups = groups
        self._rows = rows
        self._boot = boot
        self._to_review: deque[Row] = deque()
        self._backlog: OrderedDict[Row, None] = OrderedDict()  # These are looked at a few in each turn.
        self._set_aside: list[set[Row]] = []
        self.precedence = Precedence(rows)
        self._dependents = self.precedence.dependents
        self._delays = Delays(clock)
        # Each running task that waits for others of its group has them here, since they may borrow its slot.
        self._waits_for: dict[Row, dict[Row, None]] = {}
        # These wait for nothing here, and go to their hosts as soon as a link is open.
        self._leaving: dict[str | None, dict[Row, None]] = defaultdict(dict)
        self._add_setup = add_setup
        # Only these may have a startable or running task. Each batch leaves a group behind, which must cost nothing.
        self._busy_groups: dict[Group, None] = {}
        # These are the live setups, by the path of their worktree.
        self._setups = {
            row.spec.worktree_path: row for row in rows.active.values() if row.is_setup and row.is_live
        }
        # A live check runs in its parent's slot, and so does not count against `max_running`.
        self._checks = {
            row for row in rows.active.values() if row.spec.role == Role.CHECK and row.is_live and not row.far
        }
        # These agents wait for a rate limit, which the queued ones that are like them would meet too.
        self._rate_limited = {row: None for row in rows.active.values() if _is_at_rate_limit(row)}
        # A batch's agent that the user has continued stays for more prompts, and must not hold up the next batch.
        self._continued = {row for row in rows.active.values() if _is_continued(row) and row.holds_slot}
        self.gpus = GpuPool(lambda: rows.active, clock.steady, pool_for)
        self._told_of_gpus: set[Row] = set()  # These were first in line, and were told more than the others.
        for row in rows.active.values():
            if isinstance(phase := row.state.phase, Starting | Running):
                self._busy_group_of(row).enter(row, phase.slot)
            else:
                self.enqueue(row)

    @property
    def running(self) -> int:
        return sum(len(group.running) for group in self._busy_groups) - len(self._checks)

    @property
    def running_rows(self) -> list[Row]:
        numbers = (number for group in self._busy_groups for number in group.running)
        return list(filter(None, map(self._rows.active.get, numbers)))

    @property
    def has_news(self) -> bool:
        """Says whether there are tasks that `run` has yet to look at."""
        return bool(self._to_review)

    def is_in_backlog(self, row: Row) -> bool:
        return row in self._backlog

    def take_from_backlog(self) -> None:
        """Gives the next `run` its share of the tasks that are too many to look at in one turn."""
        for _ in range(min(len(self._backlog), _REVIEWS_PER_TURN)):
            self._to_review.append(self._backlog.popitem(last=False)[0])

    def _review_soon(self, rows: Iterable[Row]) -> None:
        """Takes the tasks in the order in which they would start, so that none overtakes one of the backlog."""
        ranked = sorted(rows, key=_rank)
        self._to_review += ranked[:_REVIEWS_PER_TURN]
        self._backlog.update(dict.fromkeys(ranked[_REVIEWS_PER_TURN:]))

    @contextlib.contextmanager
    def setting_aside(self, rows: Iterable[Row]) -> Iterator[None]:
        """Neither starts nor fails these tasks while a request changes them, which may take many turns."""
        self._set_aside.append(members := set(rows))
        try:
            yield
        finally:
            self._set_aside = [other for other in self._set_aside if other is not members]
            queued = [row for row in members if isinstance(row.state.phase, Queued)]
            for row in itertools.filterfalse(self._dependents.has, queued):
                self._dependents.watch(row)
            self._review_soon(queued)

    def has_set_aside(self, group: str | None) -> bool:
        return any(group in (None, row.group) for members in self._set_aside for row in members)

    def is_set_aside(self, row: Row) -> bool:
        return bool(self._set_aside) and any(row in members for members in self._set_aside)

    def seconds_until_due(self) -> float | None:
        """Says how soon `run` must be called even if nothing else happens."""
        return 0 if self._backlog else self._delays.seconds_until_due()

    def enqueue(self, row: Row) -> None:
        # What it comes after may have completed only so far, and be restarted by a later slice.
        if not self.is_set_aside(row):
            self._dependents.watch(row)
            self._to_review.append(row)

    def withdraw(self, row: Row, status: Status) -> None:
        """Takes a task out of its queue or slot. If it has ended, its dependents are looked at again."""
        slot = self.groups.of(row).running.get(row.number)
        self._vacate(row)
        if row in self._rate_limited:
            self.note_rate_limit(row)
        if status in LIVE:
            return
        self._checks.discard(row)
        if not row.is_live:
            self.precedence.note_completed(row)  # A restart would wait for all that the row still names.
            self._dependents.forget(row)
        if row.is_setup:
            self._finish_setup(row, status, slot)
        for awaited in self._waits_for.values():
            awaited.pop(row, None)
        # `status` counts, because the task may have been removed or resumed since.
        self._tell_dependents(row, has_completed=status == Status.COMPLETED and not row.was_never_ready)

    def wake_dependents(self, row: Row) -> None:
        self.precedence.forget_replacements()
        self._tell_dependents(row, has_completed=False)

    def _tell_dependents(self, row: Row, has_completed: bool) -> None:
        if concerned := self.precedence.hear(row, has_completed):
            self._review_soon(concerned)

    def note_rate_limit(self, agent: Row) -> None:
        if _is_at_rate_limit(agent):
            self._rate_limited[agent] = None
        else:
            self._rate_limited.pop(agent, None)
        queued = (row for row in self._rows.active.values() if isinstance(row.state.phase, Queued))
        self._review_soon(row for row in queued if _shares_limits(row, agent))

    def reorder(self, row: Row) -> None:
        """Moves a task in its group's queue, after its priority has changed."""
        if row in (group := self.groups.of(row)).startable:
            group.add_startable(row)

    def review_group(self, group: Group) -> None:
        """Looks at a group's queue again, after its settings have changed."""
        self._review_soon(group.startable)

    def queued_in(self, group: str) -> list[Row]:
        """Gives the tasks that wait here for a group of this name, in the order in which they would start."""
        rows = (row for row in self._rows.active.values() if isinstance(row.state.phase, Queued))
        return sorted((row for row in rows if row.group == group), key=_rank)

    def _is_held(self, row: Row) -> bool:
        return isinstance(queued := row.state.phase, Queued) and (
            queued.is_moved or queued.boot != self._boot
        )

    def lift_hold(self, row: Row) -> None:
        if self._is_held(row):
            self._rows.apply(row, facts.HoldLifted())
            self._to_review.append(row)

    def with_blockers(self, rows: Iterable[Row]) -> list[Row]:
        """Gives the rows, and the tasks that the queued ones among them wait for or wait behind."""
        found = self.precedence.with_dependencies(rows)
        groups = {row.group: self.groups.of(row) for row in found if isinstance(row.state.phase, Queued)}
        ahead = (number for group in groups.values() if not group.has_room for number in group.running)
        holders = self.gpus.holders if any(row.waits_for(Cause.GPUS) for row in found) else []
        return list(dict.fromkeys([*found, *filter(None, map(self._rows.active.get, ahead)), *holders]))

    def note_wait(self, waiters: list[Row], rows: Iterable[Row]) -> None:
        """Notes that the waiters wait for the rows.

        A waiter may hold the very slot that one of those needs, now or for a later attempt. It then lends
        that slot, to one of them at a time.
        """
        awaited = self.precedence.with_dependencies(row for row in rows if row.is_live) if waiters else []
        awaited.sort(key=_rank)
        for waiter in waiters:
            if waiter.number in (group := self.groups.of(waiter)).running:
                of_its_group = dict.fromkeys(row for row in awaited if self.groups.of(row) is group)
                self._waits_for.setdefault(waiter, {}).update(of_its_group)

    def run(self) -> None:
        """Starts every task that may start, and tells the ones that it has looked at why they wait."""
        if due := self._delays.take_due():
            self._review_soon(filter(None, map(self._rows.active.get, due)))
        reviewed, self._to_review = self._to_review, deque()
        for row in reviewed:
            self._review(row)
        self.gpus.begin_run()
        refused = self._give_out_gpus()
        # A task that only waits for `nvidia-smi` would lose every free slot of its group to those behind it.
        checked = {
            self.groups.of(row): row for row, why in reversed(refused.items()) if why.cause == Cause.GPU_CHECK
        }
        for group in list(self._busy_groups):
            if not (group.startable or group.running):
                del self._busy_groups[group]
            self._fill_slots(group, before=checked.get(group))
        for waiter, awaited in list(self._waits_for.items()):
            refused |= self._lend_slot(waiter, awaited)
        for agent in [row for row in self._continued if row.is_idle and row.status == Status.RUNNING]:
            if (
                first := self.groups.of(agent).first_startable(None)
            ) and self.running < first.state.max_running:
                self._lend_slot(agent, [first])
        self.gpus.end_run()
        for row in (*reviewed, *self._told_of_gpus, *refused):
            if row not in (group := self.groups.of(row)).startable or not isinstance(
                queued := row.state.phase, Queued
            ):
                continue
            # Even a fact that changes nothing wakes those who wait for the row, which leads to another run.
            if (why := refused.get(row) or why_waiting(row, group)) != queued.why:
                self._rows.apply(row, facts.KeptWaiting(why))
        self._told_of_gpus = set(refused)

    def _first_to_start(self, group: Group, wish: GpuWish | None) -> Row | None:
        first = group.first_startable(wish)
        is_open = first and not group.is_paused and group.has_room and self.running < first.state.max_running
        return first if first and is_open and not self.is_set_aside(first) else None

    def _fill_slots(self, group: Group, before: Row | None = None) -> None:
        """Starts the group's tasks that need no GPU, or those of them that come before a task which does."""
        while (first := self._first_to_start(group, None)) and (not before or _rank(first) < _rank(before)):
            if self._may_still_start(first):
                self.start(first)

    def _give_out_gpus(self) -> dict[Row, Why]:
        """Goes through the first tasks of all groups' heaps in one order, and gives those that must wait."""
        refused: dict[Row, Why] = {}
        while True:
            heaps = ((group, wish) for group in self._busy_groups for wish in group.gpu_wishes)
            firsts = [row for heap in heaps if (row := self._first_to_start(*heap)) and row not in refused]
            if not firsts:
                return refused
            self._fill_slots(group := self.groups.of(first := min(firsts, key=_rank)), before=first)
            is_next = self._first_to_start(group, first.spec.gpu_wish) and self._may_still_start(first)
            if is_next and (why := self.start(first)):
                refused[first] = why

    def start(self, row: Row, slot: Slot | None = None, overrides: bool = False) -> Why | None:
        """Starts a queued task now, or else the setup that must come first. Only a lack of GPUs holds it back."""
        offer = self.gpus.offer(row, overrides) if row.spec.gpu_wish and not row.needs_setup else Offer()
        if offer.why:
            return offer.why
        self._vacate(row)
        self._dependents.forget(row)
        if row.spec.host:
            self._stop_waiting(row)
        elif row.needs_setup:
            self._await_setup(row, slot)
        else:
            group = self._busy_group_of(row)
            group.enter(row, slot := slot or group.free_slot())
            self._rows.apply(row, facts.Scheduled(slot, offer.gpus))
            if _is_continued(row):
                self._continued.add(row)
            if offer.gpus:
                self.gpus.hold(row)
        return None

    def _stop_waiting(self, row: Row) -> None:
        self._rows.apply(row, facts.HoldLifted())
        self.precedence.note_completed(row, row.awaits)
        self._to_review.append(row)

    def is_leaving(self, row: Row) -> bool:
        return row in self._leaving.get(row.spec.host, ())

    def hand_over(self, host: str, home_id: str, most: int) -> None:
        """Gives the host the next of its tasks. It enforces their group, and their order among themselves."""
        for row in list(itertools.islice(self._leaving[host], most)):
            self._vacate(row)
            if isinstance(row.state.phase, Queued) and self._may_still_start(row):
                self._dependents.forget(row)
                self._rows.apply(row, facts.HandedOver(home_id, row.number))

    def start_in_slot_of(self, parent: Row, check: Row) -> None:
        slot = self.groups.of(parent).running.get(parent.number)
        if not self.start(check, slot and Slot(slot.number, lender=parent.number)):
            self._checks.add(check)

    def _await_setup(self, row: Row, slot: Slot | None) -> None:
        """Runs the setup in the slot that the task would have had, unless one runs in that worktree already."""
        if not (setup := self._setups.get(row.spec.worktree_path)):
            setup = self._setups[row.spec.worktree_path] = self._add_setup(row)
            self.start(setup, slot)
        self._rows.apply(row, facts.SetupBegun(setup.number))
        self._dependents.watch(row)

    def _finish_setup(self, setup: Row, status: Status, slot: Slot | None) -> None:
        """Lets the worktree's tasks go on, and hands the slot back to the one whose turn it was."""
        path, owner = setup.spec.worktree_path, self._rows.get(setup.state.parent)
        self._setups.pop(path, None)
        if status == Status.COMPLETED:
            for row in list(self._rows.active.values()):
                if row.needs_setup and row.spec.worktree_path == path:
                    self._rows.apply(row, facts.SetUp())
            if owner and owner.awaits == (setup.number,) and slot and not self.groups.of(owner).is_paused:
                self.start(owner, slot)
        elif owner and owner.state.stop:
            # The kill was aimed at one task, so the next that needs the setup runs it again.
            for row in self._dependents.of(setup.number):
                if row.needs_setup and setup.number in row.awaits:
                    self.precedence.note_completed(row, [setup.number])

    def _busy_group_of(self, row: Row) -> Group:
        group = self.groups.of(row)
        self._busy_groups[group] = None
        return group

    def _vacate(self, row: Row) -> None:
        group = self.groups.of(row)
        for borrower in map(self._rows.active.get, group.borrowers_of(row.number)):
            # The borrower takes the task's place, so it still counts if the task comes back to another slot.
            if borrower and isinstance(borrower.state.phase, Starting | Running):
                group.enter(borrower, slot := group.running[row.number])
                self._rows.apply(borrower, facts.SlotInherited(slot))
        group.leave(row)
        self._waits_for.pop(row, None)
        self._continued.discard(row)
        self._delays.forget(row)
        if row.spec.host:
            self._leaving[row.spec.host].pop(row, None)

    def _seat(self, row: Row) -> None:
        """Gives a slot to a task that was found running, whether or not its group has room."""
        if row.number not in (group := self._busy_group_of(row)).running:
            self._vacate(row)
            group.enter(row, slot := group.free_slot())
            self._rows.apply(row, facts.SlotInherited(slot))
            self.gpus.hold(row)

    def _review(self, row: Row) -> None:
        if isinstance(row.state.phase, Starting | Running):
            self._dependents.forget(row)
            self._seat(row)
        if not isinstance(queued := row.state.phase, Queued):
            return
        if row.is_awaited and (parent := self._rows.get(row.state.parent)) and parent.is_one_shot:
            self.note_wait([parent, *self._rows.ancestors(parent)], [row])
        if row.spec.lenders:
            self.note_wait(list(filter(None, map(self._rows.get, map(task_number, row.spec.lenders)))), [row])
        if not self._may_still_start(row) or self.precedence.is_replacing(row, queued):
            return
        group = self.groups.of(row)
        if row.spec.at and not row.spec.host and self._delays.is_early(row, queued):
            group.leave(row)
            self._rows.apply(row, facts.KeptWaiting(Why(Cause.TIME, quote=row.spec.at.words)))
        elif self._is_held(row):
            cause = Cause.REBOOT if queued.boot != self._boot else Cause.MOVED_HOME
            self._rows.apply(
                row, facts.KeptWaiting(Why(cause, quote=row.group if row.spec.host else group.name))
            )
        elif row.spec.host:
            self._leaving[row.spec.host][row] = None
            if queued.why:
                self._rows.apply(row, facts.KeptWaiting(Why(Cause.HOST)))
        elif not (self._is_backing_off(row, queued) or self._is_rate_limited(row) or row in group.startable):
            self._busy_group_of(row).add_startable(row)

    def _is_backing_off(self, row: Row, queued: Queued) -> bool:
        if queued.restart_at is None:
            return False
        if row.state.back_off and not (queued.why or self._delays.has_begun_back_off(row)):
            self._rows.apply(row, facts.KeptWaiting(Why(Cause.RESTART)))
        return self._delays.is_backing_off(row, queued.restart_at)

    def _is_rate_limited(self, row: Row) -> bool:
        """Holds an agent back while one like it waits. One that somebody has resumed tries at once."""
        if not (self._rate_limited and row.state.conversation) or row.state.conversation.is_resumed:
            return False
        for other in self._rate_limited:
            if _shares_limits(row, other) and _is_at_rate_limit(other):
                self.groups.of(row).leave(row)
                self._rows.apply(row, facts.KeptWaiting(Why(Cause.OTHERS_RATE_LIMIT, (other.id,))))
                return True
        return False

    def _may_still_start(self, row: Row) -> bool:
        """Checks the dependencies, since one that was ready when the task joined its queue may be no longer."""
        if not (is_allowed := not self.is_set_aside(row) and self.precedence.allow(row)):
            self.groups.of(row).leave(row)
        return is_allowed

    def _lend_slot(self, waiter: Row, awaited: Iterable[Row]) -> dict[Row, Why]:
        """Gives the borrower if that must wait for GPUs."""
        group = self.groups.of(waiter)
        if not group.startable or group.is_paused or not group.parallel:
            return {}
        borrowers = map(self._rows.get, group.borrowers_of(waiter.number))
        if any(borrower and not _is_resting(borrower) for borrower in borrowers):
            return {}
        borrower = next(
            (row for row in awaited if row in group.startable and self._may_still_start(row)), None
        )
        why = borrower and self.start(
            borrower, Slot(group.running[waiter.number].number, lender=waiter.number)
        )
        return {borrower: why} if borrower and why else {}


def _is_at_rate_limit(row: Row) -> bool:
    """A paused agent would never find out that its limit is over. A far one holds back only its host's queue."""
    doing = row.activity if row.status == Status.RUNNING and not row.far else None
    return doing is not None and doing.is_rate_limited


def _shares_limits(row: Row, other: Row) -> bool:
    one, two = row.spec, other.spec
    if not (one.agent and two.agent) or (one.host, one.is_for_slurm) != (two.host, two.is_for_slurm):
        return False
    return (one.agent.name, one.agent.model) == (two.agent.name, two.agent.model)


def _is_continued(row: Row) -> bool:
    conversation = row.state.conversation
    return bool(conversation and conversation.is_resumed and row.spec.batch and row.spec.needs_fresh_worktree)


def _is_resting(row: Row) -> bool:
    """Says whether this is an agent that only waits for its next prompt, and so would never give a slot back."""
    doing = row.activity
    return doing is not None and doing.activity == Activity.IDLE and not row.is_one_shot


def _rank(row: Row) -> tuple[int, int]:
    return -row.priority, row.number
