"""Maps a row to its columns and back.

Every key of the supervisor's own types is written out here, so that renaming an attribute cannot change the
format. The types of `protocol/` are a released format already, and go through the codec.
"""

import json
import sys
from collections.abc import Callable
from typing import Any, TypeVar, assert_never

from sup.protocol import codec
from sup.protocol.jobspec import JobSpec, TerminalSize
from sup.protocol.lifecycle import Activity, Reason
from sup.protocol.messages.orders import Order
from sup.protocol.messages.queries import TaskDetails
from sup.protocol.messages.reports import Ending, ProcessId
from sup.protocol.task import SLURM, Task, timestamp
from sup.protocol.text import shortened, visible
from sup.supervisor.daemon.model.row import Origin, Row
from sup.supervisor.daemon.model.state import (
    AgentActivity,
    Conversation,
    Draining,
    Ended,
    Far,
    Phase,
    Queued,
    Running,
    Slot,
    SlurmJob,
    Starting,
    State,
    StopPlan,
    StopWish,
)

# The texts come as bytes, because SQLite would refuse the whole row for one that is no longer UTF-8.
SELECT_ROW = """
SELECT number, CAST(origin AS BLOB), CAST(spec AS BLOB), CAST(state AS BLOB)
FROM tasks LEFT JOIN specs USING (number) WHERE number = ?
"""
INSERT_SPEC = "INSERT INTO specs VALUES (?, ?, ?)"
SAVE_TASK = """
INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (number) DO UPDATE SET
    name = excluded.name, search = excluded.search, parent = excluded.parent,
    status = excluded.status, active = excluded.active, far_key = excluded.far_key,
    end_order = CASE WHEN ended_at IS excluded.ended_at THEN end_order ELSE excluded.end_order END,
    ended_at = excluded.ended_at, state = excluded.state
"""
_LONGEST_SEARCH = 16384

_Stored = dict[str, Any]
_Part = TypeVar("_Part")


def spec_columns(row: Row) -> tuple[object, ...]:
    """Gives the values for INSERT_SPEC."""
    origin = row.origin
    stored = {
        "token": origin.token,
        "created_at": origin.created_at,
        "environment": origin.environment,
        "depth": origin.depth,
        "config": origin.config,
        "started_by": origin.started_by,
    }
    return row.number, codec.encode(stored), codec.encode(row.spec)


def task_columns(row: Row, end_order: int) -> tuple[object, ...]:
    """Gives the values for SAVE_TASK. `end_order` is stored only if the task has ended since the last save."""
    spec, phase = row.spec, row.shown_phase
    ended_at = phase.ending.ended_at if isinstance(phase, Ended) else None
    if isinstance(phase, Far) and phase.record:
        ended_at = phase.record.ended_at
    words = [row.id, row.name, row.state.description, spec.agent.name if spec.agent else None, spec.worktree]
    words += spec.command[:_LONGEST_SEARCH]
    return (
        row.number,
        row.name,
        "agent" if spec.agent else "shell",
        row.group,
        visible(row.spec.cwd),
        visible(shortened(" ".join(filter(None, words)), _LONGEST_SEARCH)).casefold(),
        row.origin.environment,
        row.state.parent,
        row.status,
        row.is_active,
        ended_at,
        end_order if ended_at else None,
        row.is_auxiliary,
        SLURM if spec.is_for_slurm else spec.host,
        row.far.key if row.far else None,
        codec.encode(_write_state(row.state)),
    )


def read_row(number: int, origin: bytes | None, spec: bytes | None, state: bytes | None) -> Row:
    """Gives the row. One that is damaged comes as a lost task, so that it can be listed, read and removed."""
    known_origin = _read_or_none(origin, _read_origin)
    known_spec = _read_or_none(spec, codec.reader(JobSpec))
    known_state = _read_or_none(state, _read_state)
    if known_origin and known_spec and known_state:
        return Row(number, known_spec, known_origin, known_state)
    known_origin = known_origin or Origin(
        token="", created_at=timestamp(), environment="", depth=1, config=None, started_by=""
    )
    ending = Ending(Reason.LOST, "lost, because its row in tasks.db is damaged", known_origin.created_at)
    known_spec = known_spec or JobSpec(command=[], cwd="/")
    # The task may turn out to be running, and then goes on with this state.
    lost = State(
        phase=Ended(ending=ending),
        parent=None,
        max_running=sys.maxsize,
        description=known_spec.description,
        terminal_size=known_spec.pty,
    )
    return Row(number, known_spec, known_origin, lost)


def _read_or_none(stored: bytes | None, read: Callable[[_Stored], _Part]) -> _Part | None:
    try:
        return read(json.loads(stored or b""))
    except (ValueError, LookupError, TypeError):
        return None


def _read_origin(stored: _Stored) -> Origin:
    return Origin(
        token=stored["token"],
        created_at=stored["created_at"],
        environment=stored["environment"],
        depth=stored["depth"],
        config=stored["config"],
        started_by=stored["started_by"],
    )


def _write_state(state: State) -> _Stored:
    return {
        "phase": _write_phase(state.phase),
        "parent": state.parent,
        "max_running": state.max_running,
        "attempt": state.attempt,
        "stop": state.stop and {"by": state.stop.by, "grace": state.stop.grace},
        "plan": state.plan and _write_plan(state.plan),
        "orders": state.orders,
        "seen": state.seen,
        "dropped_bytes": state.dropped_bytes,
        "log_end": state.log_end,
        "leftovers": state.leftovers,
        "survivors": state.survivors,
        "restarts": state.restarts,
        "back_off": state.back_off,
        "is_crash_loop_told": state.is_crash_loop_told,
        "conversation": state.conversation and _write_conversation(state.conversation),
        "job": state.job and _write_job(state.job),
        "is_set_up": state.is_set_up,
        "description": state.description,
        "is_foreground": state.is_foreground,
        "terminal_size": state.terminal_size,
        "name": state.name,
        "priority": state.priority,
    }


def _read_state(stored: _Stored) -> State:
    return State(
        phase=_read_phase(stored["phase"]),
        parent=stored["parent"],
        max_running=stored["max_running"],
        attempt=stored["attempt"],
        stop=stored["stop"] and StopWish(stored["stop"]["by"], stored["stop"]["grace"]),
        plan=stored["plan"] and _read_plan(stored["plan"]),
        orders=tuple(codec.decode(Order, order) for order in stored["orders"]),
        seen=stored["seen"],
        dropped_bytes=stored["dropped_bytes"],
        log_end=stored["log_end"],
        leftovers=stored["leftovers"],
        survivors=tuple(stored["survivors"]),
        restarts=stored["restarts"],
        back_off=stored["back_off"],
        is_crash_loop_told=stored["is_crash_loop_told"],
        conversation=stored["conversation"] and _read_conversation(stored["conversation"]),
        job=_read_job(stored["job"]) if stored.get("job") else None,
        is_set_up=stored["is_set_up"],
        description=stored["description"],
        is_foreground=stored["is_foreground"],
        terminal_size=stored["terminal_size"] and TerminalSize(*stored["terminal_size"]),
        name=stored["name"],
        priority=stored["priority"],
    )


def _write_phase(phase: Phase) -> _Stored:
    match phase:
        case Queued():
            return {
                "kind": "queued",
                "boot": phase.boot,
                "is_moved": phase.is_moved,
                "awaits": phase.awaits,
                "restart_at": phase.restart_at,
                "is_timed": phase.is_timed,
                "detail": phase.detail,
            }
        case Starting():
            return {"kind": "starting", "boot": phase.boot, "slot": [phase.slot.index, phase.slot.lender]}
        case Running():
            return {
                "kind": "running",
                "boot": phase.boot,
                "slot": [phase.slot.index, phase.slot.lender],
                "worker": phase.worker,
                "main": phase.main,
                "started_at": phase.started_at,
                "is_paused": phase.is_paused,
                "is_ready": phase.is_ready,
                "agent": phase.agent and _write_activity(phase.agent),
            }
        case Draining():
            return {
                "kind": "draining",
                "boot": phase.boot,
                "worker": phase.worker,
                "main": phase.main,
                "then": _write_phase(phase.then),
            }
        case Ended():
            return {
                "kind": "ended",
                "ending": phase.ending,
                "pid": phase.pid,
                "started_at": phase.started_at,
                "awaits": phase.awaits,
                "is_attempt_unused": phase.is_attempt_unused,
            }
        case Far():
            return {
                "kind": "far",
                "home_id": phase.home_id,
                "number": phase.number,
                "record": phase.record,
                "details": phase.details,
                "seq": phase.seq,
            }
        case _:
            assert_never(phase)


def _read_phase(stored: _Stored) -> Phase:
    match stored["kind"]:
        case "starting":
            return Starting(boot=stored["boot"], slot=Slot(*stored["slot"]))
        case "running":
            return Running(
                boot=stored["boot"],
                slot=Slot(*stored["slot"]),
                worker=ProcessId(*stored["worker"]),
                main=stored["main"] and ProcessId(*stored["main"]),
                started_at=stored["started_at"],
                is_paused=stored["is_paused"],
                is_ready=stored["is_ready"],
                agent=stored["agent"] and _read_activity(stored["agent"]),
            )
        case "far":
            return Far(
                home_id=stored["home_id"],
                number=stored["number"],
                record=stored["record"] and codec.decode(Task, stored["record"]),
                details=stored["details"] and codec.decode(TaskDetails, stored["details"]),
                seq=stored["seq"],
            )
        case "draining":
            return Draining(
                boot=stored["boot"],
                worker=ProcessId(*stored["worker"]),
                main=stored["main"] and ProcessId(*stored["main"]),
                then=_read_phase_without_processes(stored["then"]),
            )
        case _:
            return _read_phase_without_processes(stored)


def _read_phase_without_processes(stored: _Stored) -> Queued | Ended:
    if stored["kind"] == "queued":
        return Queued(
            boot=stored["boot"],
            is_moved=stored["is_moved"],
            awaits=tuple(stored["awaits"]),
            restart_at=stored["restart_at"],
            is_timed=stored["is_timed"],
            detail=stored["detail"],
        )
    return Ended(
        ending=codec.decode(Ending, stored["ending"]),
        pid=stored["pid"],
        started_at=stored["started_at"],
        awaits=tuple(stored["awaits"]),
        is_attempt_unused=stored["is_attempt_unused"],
    )


def _write_plan(plan: StopPlan) -> _Stored:
    return {
        "by": plan.by,
        "grace": plan.grace,
        "after": plan.after,
        "is_restart": plan.is_restart,
        "awaits": plan.awaits,
    }


def _read_plan(stored: _Stored) -> StopPlan:
    return StopPlan(
        by=stored["by"],
        grace=stored["grace"],
        after=tuple(stored["after"]),
        is_restart=stored["is_restart"],
        awaits=tuple(stored["awaits"]),
    )


def _write_job(job: SlurmJob) -> _Stored:
    return {"python": job.python, "id": job.id, "node": job.node, "detail": job.detail}


def _read_job(stored: _Stored) -> SlurmJob:
    return SlurmJob(python=stored["python"], id=stored["id"], node=stored["node"], detail=stored["detail"])


def _write_activity(doing: AgentActivity) -> _Stored:
    return {
        "activity": doing.activity,
        "detail": doing.detail,
        "permission_id": doing.permission_id,
        "turn": doing.turn,
        "is_connected": doing.is_connected,
        "acknowledged": doing.acknowledged,
    }


def _read_activity(stored: _Stored) -> AgentActivity:
    return AgentActivity(
        activity=Activity(stored["activity"]),
        detail=stored["detail"],
        permission_id=stored["permission_id"],
        turn=stored["turn"],
        is_connected=stored["is_connected"],
        acknowledged=stored["acknowledged"],
    )


def _write_conversation(conversation: Conversation) -> _Stored:
    return {
        "permissions": conversation.permissions,
        "session_id": conversation.session_id,
        "can_resume": conversation.can_resume,
        "turns": conversation.turns,
        "tools_used": conversation.tools_used,
        "interrupts": conversation.interrupts,
        "is_resumed": conversation.is_resumed,
        "has_left_asking_mode": conversation.has_left_asking_mode,
    }


def _read_conversation(stored: _Stored) -> Conversation:
    return Conversation(
        permissions=stored["permissions"],
        session_id=stored["session_id"],
        can_resume=stored["can_resume"],
        turns=stored["turns"],
        tools_used=stored["tools_used"],
        interrupts=stored["interrupts"],
        is_resumed=stored["is_resumed"],
        has_left_asking_mode=stored["has_left_asking_mode"],
    )
