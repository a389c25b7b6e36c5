"""Decides when a queued task starts.

A task is looked at only when something that it waits for has changed, so the cost of a start does not grow
with the queue. Nothing here is stored: a new scheduler rebuilds it all from the rows.
"""

import contextlib
import functools
import heapq
import itertools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

from sup.protocol.jobspec import GpuWish
from sup.protocol.task import LIVE, Activity, Role, Status, task_number
from sup.protocol.why import Cause, Why
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.dependents import Dependents, holds_up
from sup.supervisor.daemon.model.gpus import GpuPool, Offer, PoolFor
from sup.supervisor.daemon.model.groups import Group, Groups
from sup.supervisor.daemon.model.row import Row, task_numbers
from sup.supervisor.daemon.model.state import Ended, Queued, Running, Slot, Starting
from sup.supervisor.daemon.model.waits import failure_of, naming, waiting_for, why_waiting

# The steady clock stands still while the machine sleeps, so a wait for the wall clock looks at that this often.
_WALL_CLOCK_INTERVAL = 30.0
_REVIEWS_PER_TURN = 32


class Clock(NamedTuple):
    """Reads the time. A stored time must be on the wall clock, and a wait must be on one that never jumps."""

    wall: Callable[[], float]
    steady: Callable[[], float]


class Rows(Protocol):
    """Is what the scheduler needs of the table."""

    @property
    def active(self) -> Mapping[int, Row]: ...

    def get(self, number: int | None) -> Row | None: ...

    def ancestors(self, row: Row) -> Iterable[Row]: ...

    def latest(self, number: int) -> int: ...

    def stand_in(self, row: Row, number: int) -> int: ...

    def apply(self, row: Row, fact: facts.Fact) -> None: ...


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
        self._clock = clock
        self._to_review: deque[Row] = deque()
        self._backlog: OrderedDict[Row, None] = OrderedDict()  # These are looked at a few in each turn.
        self._set_aside: list[set[Row]] = []
        self._dependents = Dependents(rows.get, rows.active.__contains__)
        self._replacers: dict[int, set[Row]] = defaultdict(set)
        self._replaced_among = functools.lru_cache(maxsize=16)(self._find_replaced)
        self._back_off_ends: dict[Row, float] = {}
        self._next_looks: dict[Row, float] = {}
        self._alarms: list[tuple[float, int]] = []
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
        if self._backlog:
            return 0
        return self._alarms[0][0] - self._clock.steady() if self._alarms else None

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
            self._note_completed(row)  # A restart would wait for all that the row still names.
            self._dependents.forget(row)
        if row.is_setup:
            self._finish_setup(row, status, slot)
        for awaited in self._waits_for.values():
            awaited.pop(row, None)
        # `status` counts, because the task may have been removed or resumed since.
        self._tell_dependents(row, has_completed=status == Status.COMPLETED and not row.was_never_ready)

    def wake_dependents(self, row: Row) -> None:
        self._replaced_among.cache_clear()
        self._tell_dependents(row, has_completed=False)

    def _tell_dependents(self, row: Row, has_completed: bool) -> None:
        if concerned := [*self._dependents.hear(row, has_completed), *self._replacers.get(row.number, ())]:
            self._review_soon(concerned)

    def unaware_of(self, number: int) -> list[Row]:
        """Gives the tasks whose rows do not say yet that this one has completed. They must, before it is removed."""
        return self._dependents.unaware_of(number)

    def catch_up(self, row: Row) -> None:
        if self._dependents.has(row):
            self._note_completed(row)
            self._dependents.forget(row)
            self._dependents.watch(row)

    def _note_completed(self, row: Row, numbers: Iterable[int] = ()) -> None:
        completed = self._dependents.completed_for(row).union(numbers)
        if completed and isinstance(row.state.phase, Queued | Ended):
            self._rows.apply(row, facts.DependenciesCompleted(completed))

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

    def with_dependencies(self, rows: Iterable[Row]) -> list[Row]:
        """Gives the rows, and the live ones that they come after, directly or not."""
        found = list(rows)
        known, followed = set(found), set[tuple[int, ...]]()
        for row in found:
            # All tasks of a batch come after the same others.
            if row.awaits not in followed:
                followed.add(row.awaits)
                fresh = {
                    other for other in map(self._rows.get, row.awaits) if other and other.is_live
                } - known
                known |= fresh
                found += fresh
        return found

    def with_blockers(self, rows: Iterable[Row]) -> list[Row]:
        """Gives the rows, and the tasks that the queued ones among them wait for or wait behind."""
        found = self.with_dependencies(rows)
        groups = {row.group: self.groups.of(row) for row in found if isinstance(row.state.phase, Queued)}
        ahead = (number for group in groups.values() if not group.has_room for number in group.running)
        holders = self.gpus.holders if any(row.waits_for(Cause.GPUS) for row in found) else []
        return list(dict.fromkeys([*found, *filter(None, map(self._rows.active.get, ahead)), *holders]))

    def note_wait(self, waiters: list[Row], rows: Iterable[Row]) -> None:
        """Notes that the waiters wait for the rows.

        A waiter may hold the very slot that one of those needs, now or for a later attempt. It then lends
        that slot, to one of them at a time.
        """
        awaited = self.with_dependencies(row for row in rows if row.is_live) if waiters else []
        awaited.sort(key=_rank)
        for waiter in waiters:
            if waiter.number in (group := self.groups.of(waiter)).running:
                of_its_group = dict.fromkeys(row for row in awaited if self.groups.of(row) is group)
                self._waits_for.setdefault(waiter, {}).update(of_its_group)

    def run(self) -> None:
        """Starts every task that may start, and tells the ones that it has looked at why they wait."""
        due = []
        while self._alarms and self._alarms[0][0] <= self._clock.steady():
            due.append(heapq.heappop(self._alarms)[1])
        if due:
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
        self._note_completed(row, row.awaits)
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
                    self._note_completed(row, [setup.number])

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
        self._back_off_ends.pop(row, None)
        self._next_looks.pop(row, None)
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
        if not self._may_still_start(row) or self._is_replacing(row, queued):
            return
        if not row.spec.host and self._is_early(row, queued):
            return
        group = self.groups.of(row)
        if self._is_held(row):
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

    def _is_replacing(self, row: Row, queued: Queued) -> bool:
        """Says whether a task that this one replaces still has processes, which may hold its port or its files."""
        in_the_way = [number for number in queued.replaces if number in self._rows.active]
        for number in queued.replaces:
            if number in in_the_way:
                self._replacers[number].add(row)
            else:
                self._replacers.pop(number, None)
        if in_the_way:
            self._rows.apply(row, facts.KeptWaiting(naming(in_the_way, Cause.REPLACING)))
        return bool(in_the_way)

    def _is_early(self, row: Row, queued: Queued) -> bool:
        if not (queued.is_timed and row.spec.at) or (left := row.spec.at.seconds - self._clock.wall()) <= 0:
            return False
        now = self._clock.steady()
        if self._next_looks.get(row, now) <= now:
            self._next_looks[row] = now + min(left, _WALL_CLOCK_INTERVAL)
            heapq.heappush(self._alarms, (self._next_looks[row], row.number))
        self.groups.of(row).leave(row)
        self._rows.apply(row, facts.KeptWaiting(Why(Cause.TIME, quote=row.spec.at.words)))
        return True

    def _may_still_start(self, row: Row) -> bool:
        """Checks the dependencies, since one that was ready when the task joined its queue may be no longer."""
        if not (is_allowed := not self.is_set_aside(row) and self._dependencies_allow(row)):
            self.groups.of(row).leave(row)
        return is_allowed

    def _is_backing_off(self, row: Row, queued: Queued) -> bool:
        if queued.restart_at is None:
            return False
        now = self._clock.steady()
        if row not in self._back_off_ends:
            if not queued.why and row.state.back_off:
                self._rows.apply(row, facts.KeptWaiting(Why(Cause.RESTART)))
            # The wait is never longer than the back-off, because the wall clock may have been set back.
            self._back_off_ends[row] = now + min(queued.restart_at - self._clock.wall(), row.state.back_off)
            heapq.heappush(self._alarms, (self._back_off_ends[row], row.number))
        return now < self._back_off_ends[row]

    def _dependencies_allow(self, row: Row) -> bool:
        if not (row.awaits or row.spec.after):
            self._dependents.forget(row)
            return True
        if self._dependents.is_far_off(row):
            self._rows.apply(row, facts.KeptWaiting(waiting_for(row, row.awaits)))
            return False
        self._note_completed(row)
        if not self._sort_out_dependencies(row):
            return False
        # A task may have ended and been resumed or restarted since the last review.
        self._dependents.watch(row)
        others = [
            other for other in map(self._rows.get, row.awaits) if other and holds_up(other, row.spec.host)
        ]
        if not others:
            return not self._takes_up_replacements(row) or self._dependencies_allow(row)
        numbers = [other.number for other in others]
        why = naming(numbers, Cause.SETUP) if others[0].is_setup else waiting_for(row, numbers)
        self._rows.apply(row, facts.KeptWaiting(why))
        return False

    def _sort_out_dependencies(self, row: Row) -> bool:
        """Leaves the task waiting for live ones alone, or else fails it, and says which."""
        for number in row.awaits:
            other = self._rows.get(number)
            is_settled = other and (other.lets_others_start or self._dependents.has_failed_for(row, other))
            if not is_settled and (by := self._rows.stand_in(row, number)) != number:
                self._rows.apply(row, facts.DependencyReplaced(number, by))
                number, other = by, self._rows.get(by)
            if other and other.lets_others_start:
                self._rows.apply(row, facts.DependenciesCompleted(frozenset({number})))
            elif failure := failure_of(number, other):
                self._rows.apply(row, failure)
                return False
        return True

    def _takes_up_replacements(self, row: Row) -> bool:
        """Has a task that has yet to start wait anew, if one that had completed for it has been replaced since."""
        before = row.awaits
        if isinstance(queued := row.state.phase, Queued) and queued.restart_at is None:
            for number in self._replaced_among(tuple(row.spec.after)):
                by = self._rows.stand_in(row, number)
                if (
                    by not in (number, *before)
                    and (other := self._rows.get(by))
                    and not other.lets_others_start
                ):
                    self._rows.apply(row, facts.DependencyReplaced(number, by))
        if row.awaits != before:
            self._dependents.watch(row)
        return row.awaits != before

    def _find_replaced(self, ids: tuple[str, ...]) -> list[int]:
        return [number for number in task_numbers(ids) if self._rows.latest(number) != number]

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
