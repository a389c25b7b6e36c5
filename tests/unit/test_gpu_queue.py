"""Which waiting task gets which GPU, with no process."""

import math
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st
from model_rows import Queue

from sup.protocol.jobspec import GpuWish
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.gpus import Sighting, sharing_with

BOTH = ("0", "1")


class Machine(Queue):
    idle = frozenset("012")

    def settle(self):
        super().settle()
        if self.scheduler.gpus.asker:
            self.scheduler.gpus.hear(Sighting(self.idle))
            super().settle()

    def wanting(self, amount, choices=BOTH, **options):
        return self.submit(gpu_wish=GpuWish(amount, choices), **options)


def test_a_task_that_wants_two_is_not_starved_by_later_ones_of_any_group():
    machine = Machine(other=9)
    first, second, pair = machine.wanting(1), machine.wanting(1), machine.wanting(2)
    single, elsewhere, plain = machine.wanting(1, group="other"), machine.wanting(1, ("2",)), machine.submit()
    machine.finish(first)
    assert single.task.detail == "waiting for 1 GPU, behind task_3"
    machine.finish(second)
    assert machine.running == [pair, elsewhere, plain] and pair.state.gpus == BOTH


def test_one_that_needs_a_strangers_gpu_holds_up_nobody():
    machine = Machine()
    machine.idle = frozenset("0")
    pair, single = machine.wanting(2), machine.wanting(1)
    assert machine.running == [single]
    machine.idle = frozenset("01")
    machine.finish(single)
    assert machine.running == [pair]


def test_parts_fill_one_gpu_before_the_next():
    machine = Machine()
    thirds = [machine.wanting(1 / 3) for _ in range(4)]
    assert [row.state.gpus for row in thirds] == [("0",)] * 3 + [("1",)]


def test_tasks_without_gpus_do_not_take_every_slot_while_nvidia_smi_is_asked():
    machine = Machine(narrow=1)
    first, wanting, _ = (
        machine.submit(group="narrow"),
        machine.wanting(1, group="narrow"),
        machine.submit(group="narrow"),
    )
    machine.finish(first)
    assert machine.running == [wanting]


def test_a_child_that_was_queued_as_its_parent_ended_waits_for_that_gpu():
    machine = Machine()
    parent, earlier, other = machine.wanting(1, ("0",)), machine.submit(), machine.wanting(1, ("0",))
    child = machine.submit([earlier], parent, gpu_wish=sharing_with(parent))
    machine.finish(parent)
    machine.finish(earlier)
    assert machine.running == [other]
    machine.finish(other)
    assert child.state.gpus == ("0",)


def test_the_cost_of_a_start_does_not_grow_with_the_queue():
    machine = Machine()
    rows = [machine.wanting(1) for _ in range(500)]
    machine.looks = 0
    machine.finish(rows[0])
    assert machine.running == rows[1:3] and machine.looks < 30


@given(st.lists(st.sampled_from([0.25, 0.5, 1, 2, "finish", "crash"]), max_size=40))
def test_no_gpu_is_given_out_beyond_its_size_and_every_task_gets_its_turn(steps):
    machine = Machine()
    for step in [*steps, *["finish"] * len(steps)]:
        if step == "crash":
            machine.restart_supervisor()
        elif step != "finish":
            machine.wanting(step)
        elif machine.running:
            machine.finish(machine.running[0])
        load = Counter()
        for row in machine.running:
            assert len(row.state.gpus) == math.ceil(row.spec.gpu_wish.amount)
            load.update(dict.fromkeys(row.state.gpus, min(row.spec.gpu_wish.amount, 1)))
        assert max(load.values(), default=0) <= 1
    assert not machine.active


def test_memory_that_is_still_being_freed_does_not_cost_a_task_its_turn():
    machine = Machine()
    first, second, pair, single = (machine.wanting(amount) for amount in (1, 1, 2, 1))
    for row, idle in ((first, ""), (second, "0")):
        machine.idle = frozenset(idle)
        machine.finish(row)
        machine.scheduler.gpus.hear(Sighting(machine.idle))
        machine.settle()
    assert machine.running == [] and pair.task.detail.startswith("waiting: GPU 1 is busy")
    machine.steady += 20
    machine.settle()
    assert machine.running == [single]


def test_a_family_does_not_wait_for_a_helper_that_shares_its_gpus():
    machine = Machine()
    parent, earlier = machine.wanting(2), machine.submit()
    server = machine.submit([], parent, gpu_wish=sharing_with(parent))
    stranger = machine.wanting(1)
    client = machine.submit([earlier], parent, gpu_wish=sharing_with(parent))
    machine.idle = frozenset()
    machine.finish(parent)
    machine.finish(earlier)
    machine.apply(parent, facts.Restarted((), 2000))
    machine.settle()
    assert set(machine.running) == {parent, server, client} and stranger.task.detail == "waiting for 1 GPU"


def test_a_borrower_of_a_slot_says_that_its_gpu_is_busy():
    machine = Machine(narrow=1)
    machine.idle = frozenset()
    parent, child = machine.submit(group="narrow"), machine.wanting(1, group="narrow")
    machine.scheduler.note_wait([parent], [child])
    machine.settle()
    machine.settle()
    assert "busy outside sup" in child.task.detail and not machine.scheduler.gpus.is_urgent
