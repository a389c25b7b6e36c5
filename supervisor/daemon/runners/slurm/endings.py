"""Decides how a job has ended, where its exit record is missing or needs Slurm's word. Nothing here does I/O.

Each function is given what `squeue` said of the job, or None if Slurm has forgotten it.
"""

import re
import signal
import time
from dataclasses import replace

from sup.protocol.messages.reports import RECORDED_LINE, REQUEUED_LINE, Ending, Report
from sup.protocol.task import Reason, timestamp
from sup.protocol.why import Cause, Why
from sup.supervisor.daemon.runners.slurm.commands import Entry

# NFS may hide a new file for a minute, so a record that a worker may have written is awaited for longer.
FILE_PATIENCE = 90.0
_PATIENCE_AFTER_DEATH = 5.0
_WORD_PATIENCE = 20.0
_COMPLETING_PATIENCE = 300.0
# A job's own requeue is listed at once. Slurm takes longer than this to give up a node, five minutes by default.
_PROMPT_REQUEUE = 120.0
_OWN_ENDS = (Reason.EXIT, Reason.SIGNAL)
# Slurm shows this signal for a job whose output file it could not open.
_CANNOT_OPEN_OUTPUT = 53
_NODE_FAILED = "NODE_FAIL"
_REQUEUED = "REQUEUED"
_CAUSES = {
    "CANCELLED": Ending(Reason.REQUESTED, "killed by a scancel from outside sup"),
    "DEADLINE": Ending(Reason.TIME_LIMIT, "reached its deadline in Slurm"),
    "OUT_OF_MEMORY": Ending(Reason.MEMORY, "used more memory than Slurm had given it"),
    "PREEMPTED": Ending(Reason.PREEMPTED, "was preempted by Slurm"),
    "TIMEOUT": Ending(Reason.TIME_LIMIT, "reached its time limit in Slurm"),
    _REQUEUED: Ending(Reason.PREEMPTED, "was stopped when Slurm requeued its job"),
    _NODE_FAILED: Ending(Reason.LOST, "lost when Slurm gave up its node"),
}
_HELD = Ending(Reason.REQUESTED, "stopped when its job was requeued and held in Slurm")
_REQUEUED_UNSEEN = Ending(
    Reason.LOST,
    "exited, and later its job was found requeued, by itself or for a failure of its node; "
    "`sup restart` runs it again",
)
# Slurm writes these to the job's own output, where they outlast its memory.
_STATES_IN_OUTPUT = {"TIME LIMIT": "TIMEOUT", "PREEMPTION": "PREEMPTED", "NODE FAILURE": _NODE_FAILED}
_DUE_TO = re.compile(r"CANCELLED AT \S+ DUE TO (TIME LIMIT|PREEMPTION|NODE FAILURE|JOB REQUEUE)")


def may_follow_requeue(record: Report) -> bool:
    """Says whether the task ended by itself, or after the stop signal of its time limit, which it may have handled."""
    return record.ending is not None and record.ending.reason in (*_OWN_ENDS, Reason.TIME_LIMIT)


def needs_slurms_word(record: Report) -> bool:
    """Says whether Slurm has ended the task, or may have."""
    was_ended = bool(record.slurm and record.slurm.was_ended_by_slurm)
    return was_ended or _may_be_out_of_memory(record) or _may_have_lost_its_steps(record)


def _may_be_out_of_memory(record: Report) -> bool:
    """A cgroup's memory limit shows only as a SIGKILL."""
    assert record.ending
    is_killed = record.ending.signal == "SIGKILL" or record.ending.exit_code == 128 + signal.SIGKILL
    return is_killed and record.ending.reason in _OWN_ENDS


def _may_have_lost_its_steps(record: Report) -> bool:
    """Slurm may end a job's steps first. So `srun` may return, and the task exit, before the worker has a signal."""
    assert record.ending
    is_unwarned = record.slurm and record.slurm.has_steps and not record.slurm.was_ended_by_slurm
    return bool(is_unwarned) and record.ending.reason in _OWN_ENDS


def patience_for_word(record: Report, entry: Entry | None, is_being_stopped: bool) -> float:
    """Says how long a record waits for Slurm to list its job as ended."""
    if _is_requeued(record, entry):
        return _WORD_PATIENCE if is_being_stopped else _COMPLETING_PATIENCE
    if not needs_slurms_word(record):
        return 0.0
    # This state hides whether the job was cancelled, until the last of its nodes has tidied up.
    is_completing = entry and entry.state == "COMPLETING"
    if is_completing and _may_have_lost_its_steps(record) and not is_being_stopped:
        return _COMPLETING_PATIENCE
    return _WORD_PATIENCE


def _is_requeued(record: Report, entry: Entry | None) -> bool:
    return entry is not None and record.slurm is not None and entry.restarts > record.slurm.restarts


def _cause_of_requeue(record: Report, due_to: str | None, entry: Entry | None, wants_requeue: bool) -> Ending:
    """Gives another attempt for `scontrol requeue`, and for what else it may be only if the user has asked for that."""
    assert record.slurm and record.ending
    if due_to == "NODE FAILURE":
        return _CAUSES[_NODE_FAILED]
    if entry and entry.is_held:
        # Any other hold is a person's, which no restart may undo.
        return _CAUSES[_REQUEUED] if entry.has_failed_launch else _HELD
    if due_to == "PREEMPTION" and not wants_requeue:
        return _CAUSES["PREEMPTED"]
    if record.slurm.was_ended_by_slurm and not due_to:
        return _CAUSES[_REQUEUED]
    # A node that fails just after the exit leaves the same traces, and then the work is done already.
    is_late = (record.ending.ended_at or "") < timestamp(time.time() - _PROMPT_REQUEUE)
    if is_late and not (due_to or wants_requeue or record.slurm.was_warned):
        return _REQUEUED_UNSEEN
    return Ending(Reason.PREEMPTED, Why(Cause.REQUEUED))


def with_record(
    record: Report,
    entry: Entry | None,
    slurm_output: str,
    our_kill: Ending | None,
    wants_requeue: bool = False,
    heeds_warning: bool = False,
) -> Ending:
    """Gives the ending of a task that has its record. `our_kill` is the ending for a stop that sup asked for.

    With `heeds_warning`, an end that follows the signal of `--signal` is the time limit's.
    """
    assert (ending := record.ending)
    due_to = said[1] if (said := _DUE_TO.search(slurm_output)) else None
    was_signalled = bool(record.slurm and record.slurm.was_ended_by_slurm)
    has_run_again = record.slurm and REQUEUED_LINE.format(record.slurm.job_id) in slurm_output
    if _is_requeued(record, entry) or has_run_again or due_to == "JOB REQUEUE":
        if not (was_signalled or may_follow_requeue(record)):
            return ending
        cause = our_kill or _cause_of_requeue(record, due_to, entry, wants_requeue)
    elif was_signalled:
        state = entry.state if entry and entry.is_over else _STATES_IN_OUTPUT.get(due_to or "")
        state = "TIMEOUT" if heeds_warning and state in ("COMPLETED", "FAILED") else state
        cause = our_kill or _CAUSES.get(state or "") or Ending(Reason.REQUESTED, "killed through Slurm")
    elif entry and entry.state == "OUT_OF_MEMORY":
        if not _may_be_out_of_memory(record):
            return ending
        cause = _CAUSES[entry.state]
    elif entry and entry.is_over and entry.state in _CAUSES and _may_have_lost_its_steps(record):
        cause = our_kill or _CAUSES[entry.state]
    elif heeds_warning and record.slurm and record.slurm.was_warned and ending.reason in _OWN_ENDS:
        cause = our_kill or _CAUSES["TIMEOUT"]
    else:
        return ending
    return overruled(ending, cause)


def overruled(ending: Ending, cause: Ending) -> Ending:
    """The 0 of a task that tidied up after Slurm's SIGTERM is no success."""
    return replace(ending, reason=cause.reason, detail=cause.detail, exit_code=ending.exit_code or None)


def patience(entry: Entry | None, slurm_output: str = "") -> float:
    """Says how long to wait for the record of a job that is over."""
    is_dead = entry and (entry.signal == signal.SIGKILL or entry.state == _NODE_FAILED)
    # Slurm lists a job that it has requeued from a failed node like any other, but that one's worker has not finished.
    is_stranded = entry and entry.is_waiting and RECORDED_LINE not in slurm_output
    return _PATIENCE_AFTER_DEATH if is_dead or is_stranded else FILE_PATIENCE


def is_given_up(entry: Entry | None) -> bool:
    """Says whether the job counts as lost even if its worker still shows signs of life."""
    return entry is not None and (entry.state == _NODE_FAILED or entry.is_waiting)


def without_record(entry: Entry | None, node: str | None, our_kill: Ending | None) -> Ending:
    """Gives the ending of a task that has started, and has left no record."""
    where = node or "its node"
    if entry and entry.state == _NODE_FAILED:
        return Ending(Reason.LOST, f"lost when Slurm gave up {where}; it may still be running there")
    if entry and entry.is_waiting:
        cause = f"lost when Slurm requeued its job, as after a failure of {where}"
        return Ending(Reason.LOST, f"{cause}; it may still be running there")
    if entry and entry.signal:
        # The node has reported the worker's death.
        died = Ending(Reason.LOST, f"lost when its worker on {where} died; parts of it may still be running")
        return our_kill or _CAUSES.get(entry.state, died)
    said = f"says {entry.state}" if entry else "no longer knows its job"
    return Ending(
        Reason.LOST, f"lost: it left no exit record, and Slurm {said}; it may still be running on {where}"
    )


def before_start(entry: Entry | None, slurm_output: str, directory: str) -> Ending:
    """Gives the ending of a task whose job is over, and which is certain not to have run."""
    if entry is None:
        return Ending(Reason.START_FAILED, "Slurm has forgotten its job, which never started")
    if entry.has_failed_launch:
        return Ending(Reason.START_FAILED, f"its launch or the prolog failed, and Slurm says: {entry.reason}")
    if entry.state == "CANCELLED" and entry.nodes:
        # A node that cannot launch a job cancels it, and `squeue` does not say who has done so.
        cause = "the launch or the prolog failed there, or someone ran scancel just then"
        return Ending(
            Reason.START_FAILED, f"Slurm cancelled its job as it was starting on {entry.nodes}: {cause}"
        )
    if entry.state == "CANCELLED":
        return Ending(Reason.REQUESTED, f"{_CAUSES[entry.state].detail} before it started")
    if entry.signal == _CANNOT_OPEN_OUTPUT:
        cause = f"it could not write to {directory}; sup's home must be on a disk that the nodes share"
    else:
        cause = "".join(slurm_output.strip().splitlines()[-1:]) or entry.reason or "it gives no reason"
    return Ending(
        Reason.START_FAILED, f"its Slurm job ended as {entry.state} before the task started: {cause}"
    )


def why_pending(entry: Entry) -> Why:
    """Says why a task whose job is in the queue has not started."""
    if entry.state == "PENDING":
        return Why(Cause.SLURM_QUEUE, quote=entry.reason)
    return Why(
        Cause.SLURM_STATE, quote="starting" if entry.state in ("RUNNING", "CONFIGURING") else entry.state
    )
