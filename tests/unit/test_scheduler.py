"""The queue's hard cases, with no process and with a clock that the test moves."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_rows import FAILURE, NOW, SUCCESS, Queue, agent, agent_report, report

from sup.protocol.jobspec import Setup
from sup.protocol.messages.reports import Ending
from sup.protocol.task import Reason
from sup.protocol.units import Moment
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.state import StopPlan


def slots(queue):
    return sorted(row.state.phase.slot.number for row in queue.running)


def test_tasks_leave_the_queue_by_priority_then_by_age_into_the_lowest_free_slot():
    queue = Queue(gpu=2)
    first, second, late, urgent, _ = (queue.submit(group="gpu", priority=each) for each in (0, 0, 0, 5, -1))
    assert (queue.running, late.task.detail) == ([first, second], "waiting for a slot in gpu")
    queue.finish(first)
    assert urgent.state.phase.slot.number == 0
    while queue.running:
        queue.finish(queue.running[-1])
    assert queue.launched == [1, 2, 4, 3, 5]


def test_max_running_holds_across_groups():
    queue = Queue(a=5, b=5)
    first, second = queue.submit(group="a", max_running=1), queue.submit(group="b", max_running=1)
    assert second.task.detail == "waiting: max_running tasks are running"
    queue.finish(first)
    assert queue.running == [second]


def test_a_paused_group_starts_nothing_until_it_is_resumed():
    queue = Queue(gpu=1)
    group = queue.scheduler.groups.by_name["gpu"]
    group.is_paused = True
    row = queue.submit(group="gpu")
    assert row.task.detail == "waiting: group gpu is paused"
    group.is_paused = False
    queue.scheduler.review_group(group)
    queue.settle()
    assert queue.running == [row]


def test_a_task_started_past_the_limit_shares_the_least_used_slot_and_counts():
    queue = Queue(gpu=2)
    rows = [queue.submit(group="gpu") for _ in range(5)]
    queue.scheduler.start(rows[2])
    queue.scheduler.start(rows[3])
    assert slots(queue) == [0, 0, 1, 1]
    queue.finish(rows[0])
    queue.finish(rows[1])
    assert rows[4].status == "queued"


def test_a_task_waits_for_all_of_its_dependencies():
    queue = Queue()
    first, second = queue.submit(), queue.submit()
    row = queue.submit(after=[first, second])
    queue.finish(second)
    assert row.task.detail == "waiting for task_1"
    queue.finish(first)
    assert queue.running == [row]


def test_a_failure_ends_a_long_chain_without_recursion():
    queue = Queue()
    chain = [queue.submit()]
    for _ in range(2000):
        chain.append(queue.submit(after=chain[-1:]))
    queue.finish(chain[0], FAILURE)
    assert (queue.active, queue.launched) == ({}, [1])
    assert (chain[-1].task.reason, chain[-1].task.detail) == (
        "dependency",
        "not started: task_2000 ended as failed",
    )


def test_a_dependency_that_completes_and_is_removed_in_one_turn_still_counts():
    queue = Queue()
    first = queue.submit()
    row = queue.submit(after=[first])
    queue.finish(first, settle=False)
    del queue.rows[first.number]
    queue.settle()
    assert queue.running == [row]


def test_a_dependency_that_fails_and_is_resumed_in_one_turn_is_waited_for_again():
    queue = Queue()
    first = queue.submit(agent=agent())
    row = queue.submit(after=[first])
    queue.finish(first, FAILURE, settle=False)
    queue.apply(first, facts.Resumed(2000))
    queue.settle()
    assert queue.running == [first]
    queue.finish(first)
    assert queue.running == [row]


def test_a_dependent_sees_no_end_between_attempts_and_a_killed_one_stays_killed():
    queue = Queue()
    first = queue.submit(restart="on-failure")
    kept, killed = queue.submit(after=[first]), queue.submit(after=[first])
    queue.finish(first, FAILURE)
    queue.apply(killed, facts.StopAsked("s", "the user", 0))
    queue.pass_time(0.5)
    queue.finish(first)
    assert (queue.running, killed.status) == ([kept], "killed")


def test_a_back_off_frees_the_slot_and_ends_on_time():
    queue = Queue(gpu=1)
    flaky, other = queue.submit(group="gpu", restart="always"), queue.submit(group="gpu")
    queue.finish(flaky)
    assert (queue.running, queue.scheduler.seconds_until_due()) == ([other], 0.5)
    queue.finish(other)
    queue.pass_time(0.25)
    assert queue.running == []
    queue.pass_time(0.25)
    assert (queue.running, queue.scheduler.seconds_until_due()) == ([flaky], None)


def test_a_wall_clock_that_jumps_neither_shortens_nor_lengthens_a_back_off():
    queue = Queue()
    row = queue.submit(restart="always")
    queue.finish(row)
    queue.wall += 3600
    queue.settle()
    assert row.status == "queued"
    queue.wall -= 7200
    queue.restart_supervisor()
    assert queue.scheduler.seconds_until_due() == 0.5


def test_a_reboot_holds_the_queue_until_its_group_is_resumed():
    queue = Queue(gpu=1)
    running, queued = queue.submit(group="gpu"), queue.submit(group="gpu")
    queue.boot = "later"
    queue.restart_supervisor()
    queue.apply(running, facts.Gone())
    group = queue.scheduler.groups.by_name["gpu"]
    queue.scheduler.review_group(group)
    queue.settle()
    assert queued.task.detail.startswith("held since the machine restarted")
    assert queue.scheduler.queued_in("gpu") == [queued]
    queue.scheduler.lift_hold(queued)
    queue.settle()
    assert queue.running == [queued]


def test_a_waiter_lends_its_slot_to_one_task_at_a_time_and_not_to_strangers():
    queue = Queue(gpu=1)
    waiter, stranger = queue.submit(group="gpu"), queue.submit(group="gpu")
    first, second = queue.submit(group="gpu"), queue.submit(group="gpu")
    queue.scheduler.note_wait([waiter], [first, second])
    queue.settle()
    assert (queue.running, slots(queue)) == ([waiter, first], [0, 0])
    queue.finish(first)
    assert queue.running == [waiter, second]
    queue.finish(second)
    assert (queue.running, stranger.status) == ([waiter], "queued")


def test_a_waiter_lends_its_slot_to_what_the_awaited_task_comes_after():
    queue = Queue(gpu=1)
    waiter, needed = queue.submit(group="gpu"), queue.submit(group="gpu")
    queue.scheduler.note_wait([waiter], [queue.submit(after=[needed])])
    queue.settle()
    assert queue.running == [waiter, needed]


def test_a_borrower_takes_the_place_of_a_lender_that_restarts():
    queue = Queue(gpu=1)
    lender, borrower = queue.submit(group="gpu", restart="always"), queue.submit(group="gpu")
    queue.scheduler.note_wait([lender], [borrower])
    queue.settle()
    queue.finish(lender)
    queue.restart_supervisor()
    queue.pass_time(1)
    assert (queue.running, borrower.state.phase.slot.lender) == ([borrower], None)


def test_a_one_shot_agent_lends_its_slot_down_the_family_without_being_asked():
    queue = Queue(gpu=1)
    top = queue.submit(group="gpu", agent=agent())
    child = queue.submit(group="gpu", agent=agent(), parent=top)
    grandchild = queue.submit(group="gpu", agent=agent(), parent=child)
    assert queue.running == [top, child, grandchild]


def test_an_idle_kept_agent_does_not_keep_a_borrowed_slot_from_the_next():
    queue = Queue(gpu=1)
    waiter = queue.submit(group="gpu")
    kept, other = queue.submit(group="gpu", agent=agent(keep=True)), queue.submit(group="gpu")
    queue.scheduler.note_wait([waiter], [kept, other])
    queue.settle()
    assert other.status == "queued"
    queue.apply(kept, facts.Reported(report(agent=agent_report())))
    queue.settle()
    assert other.status == "running"


def test_a_start_looks_at_no_more_rows_in_a_long_queue_than_in_a_short_one():
    def looks_for_a_start(length):
        queue = Queue(gpu=1)
        first, *_ = (queue.submit(group="gpu") for _ in range(length))
        queue.looks = 0
        queue.finish(first)
        return queue.looks

    assert looks_for_a_start(1000) == looks_for_a_start(3)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["submit", "submit", "after", "finish", "fail", "kill", "crash"]),
            st.integers(0, 9),
        ),
        min_size=10,
    )
)
def test_any_history_keeps_the_limit_wastes_no_slot_and_runs_nothing_twice(history):
    queue = Queue(gpu=2)
    for action, choice in history:
        running, queued = queue.running, [row for row in queue.active.values() if row.status == "queued"]
        if action in ("submit", "after"):
            after = list(queue.rows.values())[choice : choice + 2] if action == "after" else []
            queue.submit(group="gpu", priority=choice % 3, after=after)
        elif action == "crash":
            queue.restart_supervisor()
        elif action == "kill" and queued:
            queue.apply(queued[choice % len(queued)], facts.StopAsked("s", "the user", 0))
        elif running:
            queue.finish(running[choice % len(running)], *([FAILURE] if action == "fail" else []))
        queue.settle()
        is_ready = [not row.state.phase.awaits for row in queue.active.values() if row.status == "queued"]
        assert slots(queue) in ([[0, 1]] if any(is_ready) else [[], [0], [1], [0, 1]])
        for row in queue.running:
            assert all(
                queue.rows[int(id.removeprefix("task_"))].status == "completed" for id in row.spec.after
            )
    assert len(queue.launched) == len(set(queue.launched))


def test_a_change_of_priority_moves_a_queued_task_either_way():
    queue = Queue(gpu=1)
    _, second, _, fourth = (queue.submit(group="gpu") for _ in range(4))
    for row, priority in ((fourth, 5), (second, 9), (second, -1)):
        queue.apply(row, facts.Changed(priority=priority))
        queue.scheduler.reorder(row)
    while queue.running:
        queue.finish(queue.running[0])
    assert queue.launched == [1, 4, 3, 2]


IN_WORKTREE = {"group": "gpu", "worktree_path": "/w", "setup": Setup(command=["true"], line="true")}


def test_a_setup_runs_when_its_tasks_turn_comes_and_hands_the_slot_back():
    queue = Queue(gpu=1)
    ahead, first, second = queue.submit(group="gpu"), queue.submit(**IN_WORKTREE), queue.submit(**IN_WORKTREE)
    assert len(queue.rows) == 3
    queue.finish(ahead)
    (setup,) = queue.running
    urgent = queue.submit(group="gpu", priority=9)
    queue.restart_supervisor()
    while queue.running:
        queue.finish(queue.running[0])
    assert queue.launched == [row.number for row in (ahead, setup, first, urgent, second)]


def test_a_failed_setup_fails_its_waiters_but_a_kill_of_its_task_does_not():
    queue = Queue(gpu=3)
    first, second, third = (queue.submit(**IN_WORKTREE) for _ in range(3))
    (setup,) = queue.running
    queue.apply(first, facts.StopAsked("a", "the user", 0))
    queue.finish(setup, Ending(Reason.REQUESTED, "killed"))
    (again,) = queue.running
    assert again.state.parent == second.number
    queue.finish(again, FAILURE)
    assert second.task.detail == third.task.detail and "setup of its worktree" in third.task.detail
    assert (third.status, queue.running) == ("failed", [])


def test_a_task_starts_only_while_the_one_that_it_comes_after_is_ready():
    queue = Queue(one=1)
    ahead, server = queue.submit(group="one"), queue.submit(ready="up")
    free, behind = queue.submit(after=[server]), queue.submit(after=[server], group="one")
    queue.apply(server, facts.Reported(report(is_ready=True)))
    queue.settle()
    assert (free.status, behind.task.detail) == ("running", "waiting for a slot in one")
    queue.apply(server, facts.StopPlanned(StopPlan(by="the user", grace=0, after=(), is_restart=True)))
    queue.finish(ahead)
    queue.finish(server, Ending(Reason.REQUESTED, "killed"))
    assert (server.task.attempt, server.task.ready, behind.task.detail) == (2, False, "waiting for task_2")
    queue.finish(server, FAILURE)
    assert behind.task.reason == "dependency"


def test_a_timed_task_goes_by_the_wall_clock_even_across_a_suspend():
    queue = Queue()
    row = queue.submit(at=Moment(NOW + 7200, "noon"))
    assert (row.task.detail, queue.scheduler.seconds_until_due()) == ("waiting until noon", 30)
    queue.wall += 7160
    queue.pass_time(30)
    assert (row.status, queue.scheduler.seconds_until_due()) == ("queued", 10)
    queue.pass_time(10)
    assert (row.status, queue.scheduler.seconds_until_due()) == ("running", None)


def test_a_batch_after_another_costs_the_sum_of_their_sizes_and_not_the_product():
    def looks(count):
        queue = Queue(first=1, second=1)
        early = [queue.submit(group="first") for _ in range(count)]
        for _ in range(count):
            queue.submit(group="second", after=early)
        while queue.running:
            queue.finish(queue.running[0])
        assert queue.launched == list(range(1, 2 * count + 1))
        return queue.looks

    assert looks(200) < 4.5 * looks(50)


@given(st.permutations(range(9)), st.integers(0, 9), st.integers(0, 9))
@pytest.mark.slow
def test_a_long_list_of_dependencies_holds_until_the_last_or_a_failure(order, failing, crash):
    queue = Queue()
    early = [queue.submit() for _ in order]
    late = [queue.submit(after=early) for _ in range(40)]
    for turn, index in enumerate(order):
        assert {row.status for row in late} == {"queued"}
        named = late[0].task.why.tasks
        assert named in ((), tuple(row.id for row in early if row.is_live))
        if turn == crash:
            queue.restart_supervisor()
        queue.finish(early[index], FAILURE if turn == failing else SUCCESS)
        if turn == failing:
            assert {row.task.detail for row in late} == {f"not started: {early[index].id} ended as failed"}
            assert {row.state.phase.awaits for row in late} == {tuple(sorted(n + 1 for n in order[turn:]))}
            return
    assert queue.running == late


def test_a_new_task_waits_for_a_dependency_that_has_completed_for_others_and_runs_again():
    queue = Queue()
    early = [queue.submit() for _ in range(9)]
    first = queue.submit(after=early)
    queue.finish(early[0])
    queue.apply(early[0], facts.Restarted((), 2000))
    second = queue.submit(after=early)
    for row in early[1:]:
        queue.finish(row)
    assert (first.status, second.task.detail) == ("running", "waiting for task_1")


def test_many_tasks_that_are_released_at_once_start_by_priority():
    queue = Queue(one=1)
    gate = queue.submit()
    rows = [queue.submit(group="one", after=[gate], priority=number % 3) for number in range(100)]
    queue.finish(gate)
    while queue.running:
        queue.finish(queue.running[0])
    assert queue.launched[1:] == [row.number for row in sorted(rows, key=lambda row: -row.priority)]


def test_a_failure_reaches_a_whole_batch_though_a_replacement_comes_before_the_last_is_looked_at():
    queue = Queue()
    first = queue.submit()
    rows = [queue.submit(after=[first]) for _ in range(100)]
    queue.finish(first, FAILURE, settle=False)
    queue.carry_out_effects()
    queue.apply(first, facts.Replaced(102))
    queue.submit()
    assert {row.status for row in rows} == {"failed"}
