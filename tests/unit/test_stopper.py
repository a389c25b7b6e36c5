"""When a stop walks the process table and when it gives up, on a clock that the test moves."""

import math
import signal
from types import SimpleNamespace

import pytest

from sup.worker.system import linux, loop, stopper

GROUP = 7


class Stop:
    """Stands for the loop and the tree of one stop, whose grace period is 4 s."""

    def __init__(self, exits_at, group, walk_time, dies):
        self.exits_at, self.group, self.walk_time, self.dies = exits_at, group, walk_time, dies
        self.now, self.due, self.walks, self.survivors = 0, None, [], None

    def schedule(self, deadline, callback):
        self.due = (deadline, callback)
        return 0

    def unschedule(self, ticket):
        self.due = None

    def members(self):
        self.walks.append(self.now)
        self.now += self.walk_time
        return [SimpleNamespace(process_group=GROUP)]

    def is_proved_empty(self):
        return self.now >= self.exits_at

    def signal_group(self, *signals):
        if signal.SIGKILL in signals and self.dies:
            self.exits_at = self.now
        return self.group

    def done(self, survivors):
        self.survivors = survivors


@pytest.fixture
def stop(monkeypatch):
    def run(
        is_overloaded=False, exits_at=math.inf, group=GROUP, walk_time=0, dies=True, lists_children=False
    ):
        made = Stop(exits_at, group, walk_time, dies)
        for module in (stopper, loop):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: made.now))
        monkeypatch.setattr(stopper, "LISTS_CHILDREN", lists_children)
        monkeypatch.setattr(linux, "is_overloaded", lambda: is_overloaded)
        monkeypatch.setattr(stopper, "identity_of", lambda _: SimpleNamespace(send=lambda *signals: True))
        stopper.Stopper(made, made, signal.SIGTERM, 4, made.done)
        while made.due:
            (made.now, callback), made.due = made.due, None
            callback()
        return made

    return run


def test_the_process_group_has_a_short_head_start(stop):
    assert stop().walks[0] == pytest.approx(0.1)


def test_a_task_that_only_waited_for_a_processor_costs_no_walk(stop):
    assert stop(is_overloaded=True, exits_at=1.5).walks == []


def test_under_overload_all_are_asked_halfway_and_forced_on_time(stop):
    assert stop(is_overloaded=True).walks == pytest.approx([2, 4, 4])


def test_a_walk_of_the_descendants_alone_is_never_put_off(stop):
    assert stop(is_overloaded=True, lists_children=True).walks[0] == pytest.approx(0.1)


def test_a_walk_that_brings_the_first_signal_is_never_put_off(stop):
    assert stop(is_overloaded=True, group=None).walks[0] == 0


def test_a_slow_walk_does_not_make_a_survivor(stop):
    assert stop(walk_time=2 * stopper.KILL_PATIENCE).survivors == []


def test_a_process_that_outlasts_sigkill_is_a_survivor(stop):
    stuck = stop(dies=False)
    assert len(stuck.survivors) == 1 and stuck.now > 4 + stopper.KILL_PATIENCE
