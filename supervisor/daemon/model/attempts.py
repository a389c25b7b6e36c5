"""Decides what an attempt begins with, and what follows its end: the end of the task, or another attempt."""

from dataclasses import replace

from sup.protocol import events
from sup.protocol.agent.toolcall import summarize_tools
from sup.protocol.checks import check_command_for
from sup.protocol.errors import Code, Fault
from sup.protocol.jobspec import JobSpec
from sup.protocol.messages import orders, reports
from sup.protocol.messages.reports import Answer, Ending
from sup.protocol.task import Reason, Status, ended_status, timestamp
from sup.protocol.text import counted
from sup.protocol.why import Cause, Why, detail_of, with_remark
from sup.supervisor.daemon.model import effects
from sup.supervisor.daemon.model.effects import Transition, add_order, settle
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import (
    Conversation,
    Draining,
    Ended,
    Queued,
    Running,
    Slot,
    Starting,
    State,
    StopPlan,
    StopWish,
)

_FIRST_BACK_OFF = 0.5
_LONGEST_BACK_OFF = 60.0
# This is the wait after the third short attempt in a row.
_BACK_OFF_OF_A_LOOP = 2.0
# A task that gives up within so many restarts tells of its crashes soon enough by that.
_FEW_RESTARTS = 10


def current_spec(row: Row) -> JobSpec:
    """Gives the spec with what has changed since the start, such as the name and the permissions."""
    state = row.state
    spec = replace(row.spec, script=state.script) if state.script else row.spec
    agent = spec.agent
    if agent and state.conversation:
        agent = replace(agent, permissions=state.conversation.permissions)
    if agent and state.check is not None:
        agent = replace(agent, check=check_command_for(state.check) if state.check else None)
    now = (row.name, row.priority, state.description, state.terminal_size, agent)
    if now == (spec.name, spec.priority, spec.description, spec.pty, spec.agent):
        return spec
    return replace(
        spec,
        name=row.name,
        priority=row.priority,
        description=state.description,
        pty=state.terminal_size,
        agent=agent,
    )


def spec_for_attempt(row: Row) -> JobSpec:
    """Gives the spec for a worker. A resumed agent is kept, and goes on where it was."""
    spec, conversation = current_spec(row), row.state.conversation
    if not (spec.agent and conversation and conversation.is_resumed):
        return spec
    agent = replace(
        spec.agent,
        keep=True,
        # An agent that never ran has yet to get its prompt.
        prompt=spec.agent.prompt if conversation.turns is None else None,
        # The log has the session's id too, unless a power cut took that.
        session=conversation.session_id if conversation.turns else spec.agent.session,
    )
    return replace(spec, agent=agent)


def starts_afresh(row: Row) -> bool:
    """Says whether the attempt begins a new conversation, as one does whose agent cannot load the old one."""
    conversation = row.state.conversation
    return not (conversation and (conversation.is_resumed or conversation.can_resume))


def state_in_attempt(row: Row, attempt: int, boot: str) -> State:
    """Gives the state in which an attempt was launched that the row has missed. Its files then tell the rest."""
    state, conversation = row.state, row.state.conversation
    if agent := row.spec.agent:
        conversation = conversation or Conversation(permissions=agent.permissions or "ask")
        may_have_restarted = row.spec.restart and row.is_live and not state.stop
        if attempt > state.attempt and not may_have_restarted:
            conversation = replace(conversation, is_resumed=True)
        # Its orders have been carried out, and a resumption has undone any kill.
        state = replace(state, stop=None, orders=())
    elif not state.stop:
        state = replace(state, orders=())
    # The scheduler finds a slot for a task that had none.
    slot = state.phase.slot if isinstance(state.phase, Starting | Running) else Slot(0)
    return replace(
        state,
        phase=Starting(boot=boot, slot=slot),
        attempt=attempt,
        plan=None,
        job=None,
        restarts=0 if conversation and conversation.is_resumed else attempt - 1,
        conversation=conversation,
        seen=True,
        leftovers=0,
        survivors=(),
    )


def wants_restart(row: Row, ending: Ending) -> bool:
    policy = row.spec.restart
    if not policy or row.state.stop or ending.reason in (Reason.REQUESTED, Reason.BUDGET, Reason.RATE_LIMIT):
        return False
    if ending.reason == Reason.START_FAILED and row.state.attempt == 1:
        # This is most likely a typing error, which `sup run` is waiting to report.
        return False
    if policy == "on-limit":
        return ending.reason in (Reason.TIME_LIMIT, Reason.PREEMPTED)
    return policy == "always" or ended_status(ending.reason, ending.exit_code) == Status.FAILED


def is_requeue(ending: Ending) -> bool:
    return isinstance(ending.detail, Why) and ending.detail.cause == Cause.REQUEUED


def has_restarts_left(row: Row) -> bool:
    limit = row.spec.restart_limit
    return limit is None or row.state.restarts < limit


def next_back_off(last: float, lasted: float) -> float:
    """Doubles the wait with each restart, and starts over after an attempt that lasted."""
    if lasted >= _LONGEST_BACK_OFF:
        return _FIRST_BACK_OFF
    return min(max(2 * last, _FIRST_BACK_OFF), _LONGEST_BACK_OFF)


def is_looping(back_off: float) -> bool:
    return back_off >= _BACK_OFF_OF_A_LOOP


def is_worth_telling(row: Row, ending: Ending) -> bool:
    """Says whether this end shows a crash loop that the user has not been told of, and would not be soon."""
    limit, state = row.spec.restart_limit, row.state
    has_failed = ended_status(ending.reason, ending.exit_code) == Status.FAILED and not is_requeue(ending)
    is_long = limit is None or limit > _FEW_RESTARTS
    return has_failed and is_long and is_looping(state.back_off) and not state.is_crash_loop_told


def ending_by_shutdown(row: Row, lost: Ending) -> Ending:
    """Says how to continue an agent that a shutdown has ended. One that was at rest has lost no work."""
    conversation, doing = row.state.conversation, row.activity
    if not (conversation and doing):
        return lost
    remedy = "; `sup send` continues it" if conversation.can_resume else ""
    if doing.is_at_rest and not (row.has_prompt_coming or row.state.stop or row.state.plan):
        return replace(lost, reason=Reason.EXIT, detail=f"was idle at a shutdown{remedy}")
    return replace(lost, detail=f"{detail_of(lost.detail)}{remedy}")


def end_attempt(step: Transition, ending: Ending, lasted: float = 0.0, may_restart: bool = True) -> None:
    """Ends the task, or queues it for another attempt if its restart policy says so."""
    phase, row = step.state.phase, step.row
    main, started_at = (phase.main, phase.started_at) if isinstance(phase, Running) else (None, None)
    # A reboot ends a task for good, whatever its policy. It does not reach a Slurm job.
    escaped_reboot = isinstance(phase, Starting | Running) and (
        phase.boot == step.boot or row.spec.is_for_slurm
    )
    if plan := step.state.plan:
        # An attempt that ends before its turn to be stopped has only saved the trouble.
        stop = None if plan.is_restart else StopWish(plan.by, plan.grace)
        step.state.plan = None
        step.state.stop = stop
        if plan.is_restart and may_restart and escaped_reboot:
            _restart_as_planned(step, plan, ending)
            return
    if is_requeue(ending) and not step.state.stop:
        _await_restart(step, ending, lasted)
        return
    if may_restart and escaped_reboot and wants_restart(row, ending):
        if has_restarts_left(row):
            _await_restart(step, ending, lasted)
            return
        gave_up = f"gave up after {counted(step.state.restarts, 'restart')}"
        ending = replace(ending, detail=with_remark(ending.detail, f"; {gave_up}"))
    if not ending.ended_at:
        ending = replace(ending, ended_at=timestamp(step.now))
    if is_merged := ending.reason == Reason.REQUESTED and row.is_ended_by_merge:
        ending = replace(ending, reason=Reason.EXIT, detail=None, exit_code=None, signal=None)
    step.state.seen = row.is_auxiliary or is_merged
    ended = Ended(ending=ending, pid=main.pid if main else None, started_at=started_at)
    if row.spec.has_ready_test and not (isinstance(phase, Running) and phase.is_ready):
        ended = replace(ended, was_never_ready=True)
    if isinstance(phase, Queued):
        ended = replace(ended, awaits=phase.awaits, is_attempt_unused=phase.restart_at is None)
    _leave_for(step, ended)
    tools = step.state.conversation.tools_used if step.state.conversation else None
    # Whoever killed a task, or waits for it in the foreground, needs no telling.
    is_quiet = row.status == Status.KILLED or is_merged or step.state.is_foreground or row.is_auxiliary
    fault = detail_of(ending.detail) if row.status == Status.FAILED else None
    notification = None if is_quiet else notification_of(fault, ending.reason == Reason.REFUSAL, tools)
    if notification and not fault and row.task.has_no_changes:
        notification = events.Notification("done", "ended without changes; read its answer")
    step.announce(events.TaskEnded(tools), notification)
    step.effects.append(effects.TellParent())


def _await_restart(step: Transition, ending: Ending, lasted: float) -> None:
    state = step.state
    back_off = next_back_off(state.back_off, lasted)
    # A job that has asked for its next attempt uses up none of its restarts.
    step.state.restarts = state.restarts + (not is_requeue(ending))
    step.state.back_off = back_off
    last = detail_of(ending.detail) or "completed"
    why = Why(Cause.BACK_OFF, quote=last, numbers=(back_off, state.attempt + 1))
    _leave_for(step, Queued(boot=step.boot, restart_at=step.now + back_off, why=why))
    is_news = is_worth_telling(step.row, ending)
    is_told = is_looping(back_off) and (is_news or state.is_crash_loop_told)
    step.state.is_crash_loop_told = is_told
    notification = events.Notification("failed", f"keeps crashing; last time: {last}") if is_news else None
    step.announce(_restarting(ending), notification)


def forget_crashes(state: State) -> None:
    """Gives a task all its restarts back, since somebody has asked for another attempt."""
    state.restarts, state.back_off, state.is_crash_loop_told = 0, 0.0, False


def _restart_as_planned(step: Transition, plan: StopPlan, ending: Ending) -> None:
    forget_crashes(step.state)
    _leave_for(step, Queued(boot=step.boot, awaits=plan.awaits, restart_at=step.now, why=Why(Cause.RESTART)))
    step.announce(_restarting(ending))


def _restarting(ending: Ending) -> events.Restarting:
    return events.Restarting(
        events.AttemptOutcome(reason=ending.reason, exit_code=ending.exit_code, signal=ending.signal)
    )


def _leave_for(step: Transition, then: Queued | Ended) -> None:
    """Gives up the slot or the place in the queue. A task that has a worker drains first."""
    phase = step.state.phase
    if isinstance(phase, Running):
        step.enter(Draining(boot=phase.boot, worker=phase.worker, main=phase.main, then=then))
    else:
        step.enter(then)
    step.effects.append(effects.Withdraw(step.row.status))


def release(step: Transition) -> None:
    """Notes that the task has no process any more, so that no order can be carried out."""
    step.enter(phase := step.row.shown_phase)
    for order in step.state.orders:
        settle(step, order.id, Answer(error=Fault(Code.WRONG_STATE, "it has ended")))
    if isinstance(phase, Queued) and step.state.stop:
        kill_queued(step, phase, step.state.stop.by)
    elif isinstance(phase, Queued):
        step.effects.append(effects.Enqueue())
    elif step.state.replaced_by:
        step.effects.append(effects.WakeDependents())


def clear_way_for_restart(step: Transition, report: reports.Report) -> None:
    if step.row.status == Status.QUEUED and not report.final:
        end_leftovers(step)


def end_leftovers(step: Transition) -> None:
    if not any(isinstance(order, orders.Stop) for order in step.state.orders):
        add_order(step, orders.Stop("leftovers", "sup", step.row.spec.grace_period))


def kill_queued(step: Transition, queued: Queued, by: str) -> None:
    when = "before it started" if queued.restart_at is None else "while it waited to restart"
    end_attempt(step, Ending(Reason.REQUESTED, Why(Cause.KILLED, (by,), f" {when}")))
    release(step)


def notification_of(fault: str | None, is_refusal: bool, tools: dict[str, int] | None) -> events.Notification:
    if fault:
        return events.Notification("refused" if is_refusal else "failed", fault)
    return events.Notification("done", f"done; used {summarize_tools(tools)}" if tools else "done")
