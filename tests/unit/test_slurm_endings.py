"""Deciding how a Slurm job has ended, from its exit record and from what Slurm says."""

import time
from dataclasses import replace

import pytest

from sup.protocol.messages.reports import RECORDED_LINE, Ending, Report, SlurmReport
from sup.protocol.task import Reason, timestamp
from sup.protocol.why import detail_of
from sup.supervisor.daemon.model.attempts import is_requeue
from sup.supervisor.daemon.runners.slurm import endings
from sup.supervisor.daemon.runners.slurm.commands import Entry

OUR_KILL = Ending(Reason.REQUESTED, "killed by you")


def record(ending, was_ended_by_slurm=False):
    slurm = SlurmReport(job_id="1", node="n1", segments={}, was_ended_by_slurm=was_ended_by_slurm)
    return Report(token="t", count=1, worker=(1, 1), ending=ending, slurm=slurm)


def exited(code):
    return Ending(Reason.EXIT, None, ended_at="noon", exit_code=code)


def listed(state, signal=0, reason=""):
    return Entry("1", state, signal, "n1", reason) if state else None


@pytest.mark.parametrize(
    ("ending", "may_be_memory"),
    [
        (exited(0), False),
        (exited(3), False),
        (exited(137), True),
        (Ending(Reason.SIGNAL, None, signal="SIGKILL"), True),
        (Ending(Reason.SIGNAL, None, signal="SIGSEGV"), False),
        (Ending(Reason.TIME_LIMIT, "too slow", signal="SIGKILL"), False),
    ],
)
def test_a_record_stands_unless_slurm_explains_its_sigkill(ending, may_be_memory):
    assert endings.needs_slurms_word(record(ending)) == may_be_memory
    assert endings.needs_slurms_word(record(ending, was_ended_by_slurm=True))
    for state in (None, "RUNNING", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL"):
        assert endings.with_record(record(ending), listed(state), "", OUR_KILL) == ending
    explained = endings.with_record(record(ending), listed("OUT_OF_MEMORY"), "", None)
    assert explained.reason == (Reason.MEMORY if may_be_memory else ending.reason)


@pytest.mark.parametrize(
    ("state", "due_to", "reason", "words"),
    [
        ("CANCELLED", None, Reason.REQUESTED, "scancel from outside"),
        ("TIMEOUT", None, Reason.TIME_LIMIT, "time limit"),
        ("DEADLINE", None, Reason.TIME_LIMIT, "deadline"),
        ("PREEMPTED", None, Reason.PREEMPTED, "preempted"),
        ("OUT_OF_MEMORY", None, Reason.MEMORY, "memory"),
        ("NODE_FAIL", None, Reason.LOST, "its node"),
        ("COMPLETED", None, Reason.REQUESTED, "through Slurm"),
        (None, None, Reason.REQUESTED, "through Slurm"),
        (None, "TIME LIMIT", Reason.TIME_LIMIT, "time limit"),
        (None, "NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS", Reason.LOST, "its node"),
        ("COMPLETING", "PREEMPTION", Reason.PREEMPTED, "preempted"),
    ],
)
def test_a_task_that_slurm_ended_is_no_success(state, due_to, reason, words):
    output = (
        f"error: *** JOB 1 ON n1 CANCELLED AT 2027-01-01T12:00:00 DUE TO {due_to} ***\n" if due_to else ""
    )
    for code, shown in ((0, None), (3, 3)):
        ended = record(exited(code), was_ended_by_slurm=True)
        ending = endings.with_record(ended, listed(state), output, None)
        assert (ending.reason, ending.exit_code, ending.ended_at) == (reason, shown, "noon")
        assert words in ending.detail
        assert endings.with_record(ended, listed(state), output, OUR_KILL).detail == OUR_KILL.detail


@pytest.mark.parametrize(
    ("state", "signal", "reason", "words", "confirms_a_kill"),
    [
        (None, 0, Reason.LOST, "no longer knows its job; it may still be running on n1", False),
        ("COMPLETED", 0, Reason.LOST, "says COMPLETED; it may still be running on n1", False),
        ("CANCELLED", 0, Reason.LOST, "says CANCELLED; it may still be running on n1", False),
        ("NODE_FAIL", 0, Reason.LOST, "gave up n1; it may still be running", False),
        ("NODE_FAIL", 9, Reason.LOST, "gave up n1; it may still be running", False),
        (
            "PENDING",
            0,
            Reason.LOST,
            "requeued its job, as after a failure of n1; it may still be running",
            False,
        ),
        ("FAILED", 9, Reason.LOST, "its worker on n1 died", True),
        ("CANCELLED", 9, Reason.REQUESTED, "scancel from outside", True),
        ("TIMEOUT", 9, Reason.TIME_LIMIT, "time limit", True),
        ("OUT_OF_MEMORY", 125, Reason.MEMORY, "memory", True),
    ],
)
def test_without_a_record_only_the_nodes_word_proves_an_end(state, signal, reason, words, confirms_a_kill):
    ending = endings.without_record(listed(state, signal), "n1", None)
    assert (ending.reason, ending.exit_code) == (reason, None) and words in ending.detail
    killed = endings.without_record(listed(state, signal), "n1", OUR_KILL)
    assert killed == (OUR_KILL if confirms_a_kill else ending)


@pytest.mark.parametrize(
    ("state", "signal", "may_have_written"),
    [
        (None, 0, True),
        ("COMPLETED", 0, True),
        ("CANCELLED", 15, True),
        ("FAILED", 9, False),
        ("NODE_FAIL", 0, False),
    ],
)
def test_a_record_that_may_exist_is_awaited_for_longer_than_nfs_hides_it(state, signal, may_have_written):
    assert (endings.patience(listed(state, signal)) > 60) == may_have_written
    assert endings.is_given_up(listed(state, signal)) == (state == "NODE_FAIL")


@pytest.mark.parametrize(
    ("entry", "output", "reason", "words"),
    [
        (None, "", Reason.START_FAILED, "forgotten its job"),
        (listed("CANCELLED"), "", Reason.START_FAILED, "as it was starting on n1"),
        (Entry("1", "CANCELLED"), "", Reason.REQUESTED, "outside sup before it started"),
        (listed("FAILED", 53), "", Reason.START_FAILED, "could not write to /tasks/1"),
        (listed("FAILED", 0, "NonZero"), "one\nno python\n\n", Reason.START_FAILED, "started: no python"),
        (listed("PENDING", 0, "launch failed requeued held"), "", Reason.START_FAILED, "the prolog failed"),
        (listed("BOOT_FAIL", 0, "NodeDown"), "", Reason.START_FAILED, "started: NodeDown"),
        (listed("COMPLETED"), "", Reason.START_FAILED, "as COMPLETED before the task started: it gives no"),
    ],
)
def test_a_job_that_ended_before_its_task_started_says_why(entry, output, reason, words):
    ending = endings.before_start(entry, output, "/tasks/1")
    assert ending.reason == reason and words in ending.detail


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (listed("PENDING", reason="Priority"), "waiting in Slurm: Priority"),
        (listed("PENDING"), "waiting in Slurm"),
        (listed("CONFIGURING"), "starting in Slurm"),
        (listed("RUNNING"), "starting in Slurm"),
        (listed("REQUEUE_HOLD"), "REQUEUE_HOLD in Slurm"),
    ],
)
def test_a_task_that_has_not_started_says_why(entry, words):
    assert detail_of(endings.why_pending(entry)) == words


AGAIN = Entry("1", "PENDING", reason="BeginTime", restarts=1)


def test_the_record_of_a_requeued_job_is_awaited_only_if_its_worker_has_finished():
    assert endings.patience(AGAIN, "") == 5 and endings.patience(AGAIN, f"{RECORDED_LINE}\n") > 60


@pytest.mark.parametrize(
    ("entry", "output", "was_signalled", "wants_requeue", "reason", "runs_again"),
    [
        (AGAIN, "", False, False, Reason.PREEMPTED, True),
        (AGAIN, "CANCELLED AT noon DUE TO JOB REQUEUE", True, False, Reason.PREEMPTED, True),
        (None, "CANCELLED AT noon DUE TO JOB REQUEUE", True, False, Reason.PREEMPTED, True),
        (None, "sup: the job 1 was requeued", False, False, Reason.PREEMPTED, True),
        (None, "sup: the job 2 was requeued", False, False, Reason.EXIT, False),
        (Entry("1", "PENDING"), "", False, False, Reason.EXIT, False),
        (AGAIN, "CANCELLED AT noon DUE TO PREEMPTION", True, False, Reason.PREEMPTED, False),
        (AGAIN, "CANCELLED AT noon DUE TO PREEMPTION", True, True, Reason.PREEMPTED, True),
        (AGAIN, "CANCELLED AT noon DUE TO NODE FAILURE", True, True, Reason.LOST, False),
        (AGAIN, "", True, False, Reason.PREEMPTED, False),
        (AGAIN._replace(reason="job requeued in held state"), "", False, True, Reason.REQUESTED, False),
        (AGAIN._replace(reason="launch failed requeued held"), "", False, True, Reason.PREEMPTED, False),
    ],
)
def test_a_requeued_job_is_no_success(entry, output, was_signalled, wants_requeue, reason, runs_again):
    ended = record(replace(exited(0), ended_at=timestamp(time.time() + 3600)), was_signalled)
    ending = endings.with_record(ended, entry, output, None, wants_requeue)
    assert (ending.reason, is_requeue(ending)) == (reason, runs_again)
    assert not is_requeue(endings.with_record(ended, entry, output, OUR_KILL, wants_requeue))


def test_a_requeue_long_after_the_exit_may_be_a_nodes_failure_and_repeats_no_work_unasked():
    ended = record(replace(exited(0), ended_at=timestamp(0)))
    assert endings.with_record(ended, AGAIN, "", None).reason == Reason.LOST
    assert is_requeue(endings.with_record(ended, AGAIN, "", None, wants_requeue=True))
    assert is_requeue(endings.with_record(ended, AGAIN, "CANCELLED AT noon DUE TO JOB REQUEUE", None))
