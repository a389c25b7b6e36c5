"""When a stop walks the process table and when it gives up, on a clock that the test moves."""

import math
import signal
from types import SimpleNamespace

import pytest

from sup.worker.system import linux, loop, stopper
from sup.worker.system.identity import Identity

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
        return [SimpleNamespace(pid=GROUP, process_group=GROUP)]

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
    def run(is_overloaded=False, exits_at=math.inf, group=GROUP, walk_time=0, dies=True, is_walk_cheap=False):
        made = Stop(exits_at, group, walk_time, dies)
        for module in (stopper, loop):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: made.now))
        made.is_walk_cheap = is_walk_cheap
        monkeypatch.setattr(linux, "is_overloaded", lambda: is_overloaded)
        monkeypatch.setattr(stopper, "identity_of", lambda process: Identity(process.pid, 0))
        monkeypatch.setattr(Identity, "send", lambda *_: True)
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
    assert stop(is_overloaded=True, is_walk_cheap=True).walks[:2] == pytest.approx([0, 0.1])


def test_a_walk_that_brings_the_first_signal_is_never_put_off(stop):
    assert stop(is_overloaded=True, group=None).walks[0] == 0


def test_a_slow_walk_does_not_make_a_survivor(stop):
    assert stop(walk_time=2 * stopper.KILL_PATIENCE).survivors == []


def test_a_process_that_outlasts_sigkill_is_a_survivor(stop):
    stuck = stop(dies=False)
    assert len(stuck.survivors) == 1 and stuck.now > 4 + stopper.KILL_PATIENCE


def test_a_member_that_a_later_walk_misses_is_asked_and_a_cleanup_is_not(monkeypatch):
    def member(pid, parent, process_group):
        return SimpleNamespace(pid=pid, parent=parent, process_group=process_group)

    main, missed, server = member(GROUP, 1, GROUP), member(8, GROUP, 8), member(9, GROUP, 9)
    cleanup, servers_child = [member(10, GROUP, 10), member(11, 10, 10)], member(12, 9, 9)
    walks, asked = [[main, missed, server], [main, server, *cleanup, servers_child]], []
    monkeypatch.setattr(stopper, "identity_of", lambda process: Identity(process.pid, 0))
    monkeypatch.setattr(Identity, "send", lambda identity, *signals: asked.append(identity.pid))
    stop = Stop(math.inf, GROUP, 0, True)
    stop.is_walk_cheap, stop.members = True, lambda: walks.pop(0)
    stopper.Stopper(stop, stop, signal.SIGTERM, 3600, stop.done)
    stop.due[1]()
    assert asked == [missed.pid, server.pid, servers_child.pid]
