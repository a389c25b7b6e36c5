"""Keeps the count of the GPUs that tasks hold, and decides which a waiting task may have."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from sup.protocol.jobspec import GpuWish
from sup.protocol.why import Cause, Why
from sup.supervisor.daemon.model.row import Row

# This gives the GPUs that a task's settings allow now, if they name any.
PoolFor = Callable[[Row], Collection[str] | None]
_WHOLE = 1000
# The driver may take this many seconds to free the memory of a task that has ended.
_FREEING_TIME = 15.0


def _share_of(wish: GpuWish) -> int:
    """Gives the thousandths that a task takes of each of its GPUs. Three thirds fit, as do ten tenths."""
    return min(math.floor(round(wish.amount * _WHOLE, 6)), _WHOLE)


def capacity_for(wish: GpuWish) -> int:
    """Says how many such tasks its GPUs can take at once."""
    return len(wish.choices) * (_WHOLE // _share_of(wish)) // math.ceil(wish.amount)


def sharing_with(row: Row) -> GpuWish | None:
    """Gives the wish of a child or a check that uses the task's GPUs as the task does."""
    if not ((wish := row.spec.gpu_wish) and row.state.gpus):
        return None
    return GpuWish(wish.amount, row.state.gpus, (row.number, *wish.lenders), is_shared=True)


class Sighting(NamedTuple):
    """Holds what `nvidia-smi` has said. With a fault nothing is known, and without a listing nothing is in use."""

    idle: frozenset[str] | None = None
    fault: str | None = None


class Offer(NamedTuple):
    """Has the GPUs that a task may take now, or else why there are none."""

    gpus: tuple[str, ...] = ()
    why: Why | None = None


class GpuPool:
    """Is rebuilt from the rows, each of which holds its GPUs for as long as it has processes.

    A task's children take theirs out of its share, which is a pool of its own, for as long as it holds them.
    """

    def __init__(
        self, active: Callable[[], Mapping[int, Row]], clock: Callable[[], float], pool_for: PoolFor
    ) -> None:
        self._active, self._clock, self._pool_for = active, clock, pool_for
        self._holders = {
            row: row.state.gpus for row in active().values() if row.state.gpus and row.has_processes
        }
        self._freed_by: dict[str, float] = {}
        self._last = Sighting()
        self._is_fresh = False
        # These are for one run of the scheduler. The tasks that were passed over keep later ones from these GPUs.
        self._reserved: dict[tuple[Row | None, str], Row] = {}
        self.asker: Row | None = None  # This task waits for a word from `nvidia-smi`.
        self.is_urgent = False  # Nothing is known that speaks against that task.

    def hold(self, row: Row) -> None:
        self._holders[row] = row.state.gpus

    @property
    def holders(self) -> list[Row]:
        for row in [row for row in self._holders if not row.has_processes]:
            self._freed_by |= dict.fromkeys(self._holders.pop(row), self._clock() + _FREEING_TIME)
        return list(self._holders)

    def hear(self, sighting: Sighting) -> None:
        """Takes a sighting that is good for the next run of the scheduler alone."""
        self._last, self._is_fresh = sighting, True

    def begin_run(self) -> None:
        self._reserved.clear()
        self.asker, self.is_urgent = None, False

    def end_run(self) -> None:
        self._is_fresh = False

    def _lender_of(self, row: Row) -> Row | None:
        wish, active = row.spec.gpu_wish, self._active()
        lenders = [
            lender
            for lender in map(active.get, wish.lenders if wish else ())
            # A lender that was restarted may have other GPUs than those that its children still use.
            if lender
            and lender.has_processes
            and (not row.has_processes or set(row.state.gpus) <= set(lender.state.gpus))
        ]
        own = (each for each in lenders if each.spec.gpu_wish and not each.spec.gpu_wish.is_shared)
        return next(own, lenders[-1] if lenders else None)

    def _taken_from(self, lender: Row | None, asker: Row) -> tuple[Counter[str], set[str]]:
        """Gives what others take of each GPU, and the GPUs of those that the asker may run beside."""
        taken, beside = Counter[str](), set[str]()
        for row in self.holders:
            if not (wish := row.spec.gpu_wish) or self._lender_of(row) is not lender:
                continue
            if not lender and _may_run_beside(row, asker):
                beside.update(row.state.gpus)
            elif not (lender and wish.is_shared):
                taken.update(dict.fromkeys(row.state.gpus, _share_of(wish)))
        return taken, beside

    def _is_idle(self, gpu: str) -> bool:
        return self._last.idle is None or gpu in self._last.idle

    def offer(self, row: Row, overrides: bool = False) -> Offer:
        """Is asked in the order of the queue. With `overrides`, only sup's own count can stand in the way."""
        wish, lender = row.spec.gpu_wish, self._lender_of(row)
        assert wish
        # A lender that was restarted may have other GPUs than it had when the wish was made.
        choices = lender.state.gpus if lender and set(wish.choices) - set(lender.state.gpus) else wish.choices
        if lender and wish.is_shared:
            return Offer(choices)
        if not lender and (pool := self._pool_for(row)) is not None:
            choices = tuple(gpu for gpu in choices if gpu in pool)
            if len(choices) < math.ceil(wish.amount):
                self.asker = self.asker or row  # Each look at the GPUs leads to one at the settings too.
                return Offer(why=Why(Cause.GPUS_RULED_OUT))
        taken, beside = self._taken_from(lender, row)
        size = _share_of(lender.spec.gpu_wish) if lender and lender.spec.gpu_wish else _WHOLE
        count, ours = math.ceil(wish.amount), set(choices) if lender else {*taken, *beside}
        # The fullest come first, which leaves whole GPUs for the tasks that need them.
        free = sorted(
            (gpu for gpu in choices if taken[gpu] + _share_of(wish) <= size),
            key=lambda gpu: (gpu not in beside, -taken[gpu], not self._is_idle(gpu)),
        )
        if overrides:
            return Offer(_in_order(free[:count])) if len(free) >= count else Offer(why=waiting_for_gpus(wish))
        open_to_it = [gpu for gpu in free if gpu in beside or self._reserved.get((lender, gpu), row) is row]
        is_known = self._is_fresh and not self._last.fault
        usable = [gpu for gpu in open_to_it if gpu in ours or (is_known and self._is_idle(gpu))]
        if len(usable) >= count:
            return Offer(_in_order(usable[:count]))
        busy = [gpu for gpu in choices if gpu not in ours and not self._is_idle(gpu)]
        # Somebody else may keep a GPU for good, and a task that needs that one must not hold up all the others.
        if len(choices) - sum(self._clock() >= self._freed_by.get(gpu, 0) for gpu in busy) >= count:
            for gpu in choices:
                self._reserved.setdefault((lender, gpu), row)
        if len(choices) - len(busy) < count:
            self.asker = self.asker or row
        if len(open_to_it) < count:
            ahead = [self._reserved[lender, gpu].id for gpu in free if gpu not in open_to_it]
            # Nobody would think of a task that has ended, or of a child that is tied to its parent's GPU.
            is_unexpected = (
                each for each in self.holders if not each.is_live or (wish.lenders and not lender)
            )
            holders = [each.id for each in is_unexpected if not set(each.state.gpus).isdisjoint(choices)]
            return Offer(why=waiting_for_gpus(wish, (ahead if len(free) >= count else holders)[:1]))
        return Offer(
            why=self._ask_for(row, [gpu for gpu in open_to_it if gpu in busy], len(open_to_it) - count)
        )

    def _ask_for(self, row: Row, busy: list[str], spare: int) -> Why:
        self.asker = self.asker or row
        if self._last.fault and (self._is_fresh or row.waits_for(Cause.GPUS_UNKNOWN)):
            return Why(Cause.GPUS_UNKNOWN, quote=self._last.fault)
        if len(busy) > spare and (self._is_fresh or row.waits_for(Cause.GPUS_BUSY)):
            return Why(Cause.GPUS_BUSY, quote=", ".join(_in_order(busy)), numbers=(len(busy),))
        self.is_urgent = True
        return Why(Cause.GPU_CHECK)


def _may_run_beside(one: Row, other: Row) -> bool:
    """Says whether the two are of one family, and one of them has only ever used the other's GPUs."""
    first, second = one.spec.gpu_wish, other.spec.gpu_wish
    if not (first and second and (first.is_shared or second.is_shared)):
        return False
    return not {one.number, *first.lenders}.isdisjoint({other.number, *second.lenders})


def _in_order(gpus: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(gpus, key=int))


def waiting_for_gpus(wish: GpuWish, behind: Iterable[str] = ()) -> Why:
    return Why(Cause.GPUS, tuple(behind), numbers=(wish.amount,))
