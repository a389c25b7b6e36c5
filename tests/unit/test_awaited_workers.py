"""When the supervisor checks on the workers that clients wait for, on a clock that the test moves."""

from types import SimpleNamespace
from unittest import mock

import pytest

from sup.supervisor.daemon import awaited_workers
from sup.supervisor.daemon.model.row import Row
from sup.worker.system import loop


class Bed:
    """Stands for the loop, and notes the time of each wake-up and of each probe of the clients."""

    def __init__(self):
        self.now, self.due, self.wake_ups, self.probes = 0, None, [], []
        self.server = SimpleNamespace(
            awaited_topics=[], drop_abandoned_requests=lambda: self.probes.append(self.now)
        )
        scheduler = SimpleNamespace(with_blockers=lambda rows: [])
        self.checks = awaited_workers.AwaitedWorkers(self, self.server, None, scheduler, mock.Mock())

    def schedule(self, deadline, callback):
        self.due = (deadline, callback)
        return 0

    def unschedule(self, ticket):
        self.due = None

    def spend(self, seconds, waiting):
        self.server.awaited_topics = [mock.Mock(Row)] if waiting else []
        self.checks.arm()
        end = self.now + seconds
        while self.due and self.due[0] <= end:
            (self.now, callback), self.due = self.due, None
            self.wake_ups.append(self.now)
            callback()
            self.checks.arm()
        self.now = end


@pytest.fixture
def bed(monkeypatch):
    made = Bed()
    for module in (awaited_workers, loop):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: made.now))
    return made


def test_a_wait_that_has_ended_leaves_no_wake_up(bed):
    bed.spend(1, waiting=True)
    bed.spend(60, waiting=False)
    assert bed.wake_ups == []


def test_a_loop_of_short_waits_is_checked_as_one_long_wait(bed):
    for _ in range(10):
        bed.spend(1, waiting=True)
        bed.spend(0, waiting=False)
    assert bed.wake_ups == [3, 6, 9]


def test_probes_get_rarer_and_begin_anew_after_a_rest(bed):
    bed.spend(25, waiting=True)
    bed.spend(75, waiting=False)
    bed.spend(7, waiting=True)
    assert bed.probes == [3, 6, 12, 24, 103, 106]
