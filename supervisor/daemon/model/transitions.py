"""Decides every change to a task's state: a row and a fact give a new state, events and effects.

Nothing here does I/O or changes the row that it is given. The table stores the result, and the supervisor
carries out the effects afterwards.
"""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

from sup.protocol import events, orders, reports
from sup.protocol.agent.toolcall import summarize_tools
from sup.protocol.errors import Code, Fault
from sup.protocol.jobspec import JobSpec
from sup.protocol.lifecycle import Reason, Status
from sup.protocol.reports import Answer, Ending, ProcessId
from sup.protocol.task import Task, task_id, task_number, timestamp
from sup.protocol.text import shortened
from sup.protocol.units import counted
from sup.supervisor.daemon.model import effects, facts, restarts
from sup.supervisor.daemon.model.attempts import state_in_attempt
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import (
    AgentActivity,
    Conversation,
    Draining,
    Ended,
    Phase,
    Queued,
    Running,
    Starting,
    State,
    StopWish,
)

_LONGEST_DESCRIPTION = 1000

# A result is kept under the id of the order that led to it, for the request that waits for it.
Result = Answer | reports.TurnEnded | reports.ToolDecided | reports.OptionsSet


class TaskEvent(NamedTuple):
    """Holds an event that has no number yet, with the record as it was at that point of the change."""

    change: events.Change
    task: Task
    notification: events.Notification | None


class ImpossibleFact(Exception):
    """Is raised for a fact that cannot happen in the task's phase, which is a fault in sup."""


class Transition:
    """Collects what one fact leads to. `row` is a draft, whose state the table takes over at the end."""

    def __init__(self, row: Row, now: float, boot: str) -> None:
        self.row = copy(row)
        self.now = now
        self.boot = boot
        self.events: list[TaskEvent] = []
        self.results: list[tuple[str, Result]] = []
        self.effects: list[effects.Effect] = []

    @property
    def state(self) -> State:
        return self.row.state

    @state.setter
    def state(self, state: State) -> None:
        self.row.state = state

    def enter(self, phase: Phase) -> None:
        self.state = replace(self.state, phase=phase)

    def announce(self, change: events.Change, notification: events.Notification | None = None) -> None:
        self.events.append(TaskEvent(change, self.row.task, notification))


def first_state(spec: JobSpec, parent: int | None, max_running: int, boot: str) -> State:
    """Gives the state of a new task. Every task begins in the queue, if only for an instant."""
    description, conversation = spec.description, None
    if agent := spec.agent:
        description = description or _description_from(agent.prompt)
        conversation = Conversation(permissions=agent.permissions or "ask", session_id=agent.session)
    awaits = tuple(number for number in map(task_number, spec.after) if number is not None)
    return State(
        phase=Queued(boot=boot, awaits=awaits),
        parent=parent,
        max_running=max_running,
        conversation=conversation,
        description=description,
        is_foreground=spec.foreground,
        terminal_size=spec.pty,
    )


def advance(row: Row, fact: facts.Fact, now: float, boot: str) -> Transition:
    """Works out what the fact leads to at the wall-clock time `now`, in the boot with this name."""
    step, state = Transition(row, now, boot), row.state
    match state.phase, fact:
        case Queued() as queued, facts.Scheduled(slot):
            if queued.restart_at is not None:
                step.state = replace(state, attempt=state.attempt + 1, seen=True)
            step.enter(Starting(boot=boot, slot=slot))
            step.effects.append(effects.Launch())
        case Queued() as queued, facts.KeptWaiting(detail):
            if detail != queued.detail:
                step.enter(replace(queued, detail=detail))
                step.announce(events.Plain("queued"))
        case Queued() as queued, facts.DependencyCompleted(number):
            step.enter(replace(queued, awaits=tuple(other for other in queued.awaits if other != number)))
        case Queued(), facts.DependencyFailed(number, fate):
            _end(step, Ending(Reason.DEPENDENCY, f"not started: {task_id(number)} {fate}"))
        case Queued() as queued, facts.SetupBegun(number):
            step.enter(replace(queued, awaits=(number,)))
            step.effects.append(effects.Enqueue())
        case _, facts.SetUp():
            step.state = replace(state, is_set_up=True)
        case Queued() as queued, facts.HoldLifted():
            step.enter(replace(queued, boot=boot, is_moved=False))
        case Queued() as queued, facts.HomeMoved():
            step.enter(replace(queued, is_moved=True))
        case Draining(then=Queued() as queued) as phase, facts.HomeMoved():
            step.enter(replace(phase, then=replace(queued, is_moved=True)))
        case (Starting() | Running()) as phase, facts.SlotInherited(slot):
            step.enter(replace(phase, slot=slot))
        case (Starting() | Running()) as phase, facts.Claimed(worker, main, started_at):
            _note_processes(step, phase, worker, main, started_at)
        case (Starting() | Running()) as phase, facts.Reported(report):
            _take_report(
                step, _note_processes(step, phase, report.worker, report.main, report.started_at), report
            )
        case Draining(), facts.Reported(report):
            _take_totals(step, report)
            _set_leftovers(step, report.leftovers)
            _clear_way_for_restart(step, report)
        case Draining(), facts.Claimed():
            pass
        case Starting(), facts.NeverStarted(ending):
            _end(step, ending)
            _release(step)
        case (Starting() | Running()) as phase, facts.Gone() as gone:
            step.state = replace(state, leftovers=gone.leftovers, survivors=gone.survivors)
            cause = "its worker died" if phase.boot == boot else "the machine or container restarted"
            ending = Ending(Reason.LOST, gone.cause or f"lost when {cause}")
            _end(step, ending, gone.lasted, may_restart=gone.cause is None)
            _release(step)
        case Draining(), facts.Gone(leftovers, survivors):
            step.state = replace(state, survivors=survivors)
            _set_leftovers(step, leftovers)
            _release(step)
        case ((Queued() | Starting() | Running() | Draining()), facts.Ordered(order)):
            _add_order(step, order)
        case Draining(), facts.LeftoversUnwanted():
            _end_leftovers(step)
        case Ended(), facts.Resumed(max_running) if state.conversation:
            _resume(step, state.conversation, max_running)
        case _, facts.Overtaken(attempt, its_boot):
            step.state = state_in_attempt(row, attempt, its_boot)
            step.effects.append(effects.Enqueue())
        case _, facts.Answered(order_id, answer):
            _settle(step, order_id, answer)
        case _, facts.StopAsked() as asked:
            _ask_to_stop(step, asked)
        case _, facts.Interrupted(by) if state.conversation:
            conversation = replace(state.conversation, interrupts=state.conversation.interrupts + 1)
            step.state = replace(state, conversation=conversation)
            step.announce(events.Asked("interrupted", by))
            step.effects.append(effects.StopForeground())
        case _, facts.Described(prompt):
            if state.description is None and prompt:
                step.state = replace(state, description=_description_from(prompt))
                step.announce(events.Plain("described"))
        case _, facts.Changed() as changed:
            _change(step, changed)
        case _, facts.Seen():
            if not state.seen:
                step.state = replace(state, seen=True)
                step.announce(events.Plain("seen"))
        case _, facts.Resized(size):
            step.state = replace(state, terminal_size=size)
        case _, facts.Backgrounded():
            step.state = replace(state, is_foreground=False)
        case _, facts.Reparented(parent):
            step.state = replace(state, parent=parent)
        case _:
            raise ImpossibleFact(f"{row.id} is {type(state.phase).__name__}, and got {type(fact).__name__}")
    return step


def _description_from(prompt: str | None) -> str | None:
    return shortened(prompt, _LONGEST_DESCRIPTION) if prompt else None


# What a worker reports


def _note_processes(
    step: Transition,
    phase: Starting | Running,
    worker: ProcessId,
    main: ProcessId | None,
    started_at: str | None,
) -> Running:
    """Notes the worker and the main process. An agent that was started again has a new main process."""
    before = phase if isinstance(phase, Running) else Running(boot=phase.boot, slot=phase.slot, worker=worker)
    running = replace(before, worker=worker, main=main, started_at=started_at) if main else before
    step.enter(running)
    if main and not before.main:
        step.announce(events.Plain("started"))
    return running


def _take_report(step: Transition, running: Running, report: reports.Report) -> None:
    _take_totals(step, report)
    # A kill thaws the tree in order to end it, and that is not shown as a resumption.
    if report.paused != running.is_paused and (report.paused or not step.state.stop):
        step.enter(running := replace(running, is_paused=report.paused))
        step.announce(events.Plain("paused" if report.paused else "resumed"))
    if report.agent and step.state.conversation:
        _take_agent_report(step, running, step.state.conversation, report.agent)
    if report.ending:
        step.state = replace(step.state, leftovers=report.leftovers)
        _end(step, report.ending, report.session_held_at - report.main.start if report.main else 0.0)
        _clear_way_for_restart(step, report)
    else:
        _set_leftovers(step, report.leftovers)


def _take_totals(step: Transition, report: reports.Report) -> None:
    for order_id, answer in report.answers.items():
        _settle(step, order_id, answer)
    dropped_bytes = max(step.state.dropped_bytes, report.dropped_bytes)
    step.state = replace(step.state, dropped_bytes=dropped_bytes, survivors=tuple(report.survivors))
    if report.log_end is not None:
        step.state = replace(step.state, log_end=max(step.state.log_end or 0, report.log_end))


def _set_leftovers(step: Transition, count: int) -> None:
    if count != step.state.leftovers:
        step.state = replace(step.state, leftovers=count)
        step.announce(events.LeftoversChanged(count))


def _take_agent_report(
    step: Transition, running: Running, known: Conversation, report: reports.AgentReport
) -> None:
    before = running.agent or AgentActivity()
    fresh = [each for each in report.announcements if each.number > before.acknowledged]
    doing = AgentActivity(
        activity=report.activity,
        detail=report.detail,
        permission_id=report.permission_id,
        turn=report.turn,
        is_connected=report.is_connected,
        acknowledged=fresh[-1].number if fresh else before.acknowledged,
    )
    conversation = replace(
        known,
        permissions=report.permissions,
        session_id=report.session_id or known.session_id,
        has_left_asking_mode=report.has_left_asking_mode,
    )
    # An attempt that has not connected knows less of the conversation than an earlier one did.
    if report.is_connected or known.turns is None:
        conversation = replace(
            conversation, can_resume=report.can_resume, turns=report.turns, tools_used=report.tools_used
        )
    step.state = replace(step.state, phase=replace(running, agent=doing), conversation=conversation)
    for announcement in fresh:
        _take_announcement(step, announcement)
    shown_before = (before.activity, before.permission_id, before.detail, known.permissions)
    if (doing.activity, doing.permission_id, doing.detail, report.permissions) != shown_before:
        step.announce(events.ActivityChanged(doing.permission_id, report.permissions))


def _take_announcement(step: Transition, announcement: reports.Announcement) -> None:
    match announcement:
        case reports.NeedsInput(permission_id=permission_id, title=title):
            step.announce(
                events.NeedsInput(permission_id), events.Notification("needs_input", f"asks: {title}")
            )
        case reports.ToolDecided() | reports.OptionsSet():
            step.results.append((announcement.id, announcement))
        case reports.CheckWanted(check_id=check_id):
            step.effects.append(effects.StartCheck(check_id))
        case reports.WentQuiet():
            step.state = replace(step.state, seen=False)
            step.announce(
                events.Plain("went_quiet"), events.Notification("done", "done with work of its own")
            )
        case reports.TurnEnded(stop_reason=stop_reason, error=error, tools=tools):
            step.results.append((announcement.id, announcement))
            step.state = replace(step.state, seen=False)
            # The end of a one-shot agent's last turn is notified once, as the end of the task.
            is_quiet = announcement.is_last or (stop_reason == "cancelled" and not error)
            notification = None if is_quiet else _notification(error, stop_reason == "refusal", tools)
            step.announce(events.TurnEnded(stop_reason, error, tools), notification)
            if stop_reason == "cancelled":
                # A command may have been on its way when the interrupt stopped the others.
                step.effects.append(effects.StopForeground())


def _notification(fault: str | None, is_refusal: bool, tools: dict[str, int] | None) -> events.Notification:
    if fault:
        return events.Notification("refused" if is_refusal else "failed", fault)
    return events.Notification("done", f"done; used {summarize_tools(tools)}" if tools else "done")


# The end of an attempt


def _end(step: Transition, ending: Ending, lasted: float = 0.0, may_restart: bool = True) -> None:
    """Ends the task, or queues it for another attempt if its restart policy says so."""
    phase, row = step.state.phase, step.row
    main, started_at = (phase.main, phase.started_at) if isinstance(phase, Running) else (None, None)
    # A reboot ends a task for good, whatever its policy.
    ran_in_this_boot = isinstance(phase, Starting | Running) and phase.boot == step.boot
    if may_restart and ran_in_this_boot and restarts.wants_restart(row, ending):
        if restarts.has_restarts_left(row):
            _await_restart(step, ending, lasted)
            return
        gave_up = f"gave up after {counted(step.state.restarts, 'restart')}"
        ending = replace(ending, detail=f"{ending.detail or 'completed'}; {gave_up}")
    ending = replace(ending, ended_at=ending.ended_at or timestamp(step.now))
    step.state = replace(step.state, seen=row.is_auxiliary)
    _leave_for(step, Ended(ending=ending, pid=main.pid if main else None, started_at=started_at))
    tools = step.state.conversation.tools_used if step.state.conversation else None
    # Whoever killed a task, or waits for it in the foreground, needs no telling.
    is_quiet = row.status == Status.KILLED or step.state.is_foreground or row.is_auxiliary
    fault = ending.detail if row.status == Status.FAILED else None
    notification = None if is_quiet else _notification(fault, ending.reason == Reason.REFUSAL, tools)
    step.announce(events.Ended(tools), notification)
    step.effects.append(effects.TellParent())


def _await_restart(step: Transition, ending: Ending, lasted: float) -> None:
    state = step.state
    back_off = restarts.next_back_off(state.back_off, lasted)
    step.state = replace(state, restarts=state.restarts + 1, back_off=back_off)
    last = ending.detail or "completed"
    detail = f"waiting {back_off:g} s before attempt {state.attempt + 1}; last time: {last}"
    _leave_for(step, Queued(boot=step.boot, restart_at=step.now + back_off, detail=detail))
    outcome = events.AttemptOutcome(reason=ending.reason, exit_code=ending.exit_code, signal=ending.signal)
    step.announce(events.Restarting(outcome))


def _leave_for(step: Transition, then: Queued | Ended) -> None:
    """Gives up the slot or the place in the queue. A task that has a worker drains first."""
    phase = step.state.phase
    if isinstance(phase, Running):
        step.enter(Draining(boot=phase.boot, worker=phase.worker, main=phase.main, then=then))
    else:
        step.enter(then)
    step.effects.append(effects.Withdraw(step.row.status))


def _release(step: Transition) -> None:
    """Notes that the task has no process any more, so that no order can be carried out."""
    step.enter(phase := step.row.shown_phase)
    for order in step.state.orders:
        _settle(step, order.id, Answer(error=Fault(Code.WRONG_STATE, "it has ended")))
    if isinstance(phase, Queued) and step.state.stop:
        _kill_queued(step, phase, step.state.stop.by)
    elif isinstance(phase, Queued):
        step.effects.append(effects.Enqueue())


def _clear_way_for_restart(step: Transition, report: reports.Report) -> None:
    if step.row.status == Status.QUEUED and not report.final:
        _end_leftovers(step)


def _end_leftovers(step: Transition) -> None:
    if not any(isinstance(order, orders.Stop) for order in step.state.orders):
        _add_order(step, orders.Stop("leftovers", "sup", step.row.spec.grace_period))


# What requests ask


def _ask_to_stop(step: Transition, asked: facts.StopAsked) -> None:
    """Keeps the wish even for an ended task, where it bars a request for a child that is on its way."""
    if not step.state.stop:
        step.state = replace(step.state, stop=StopWish(asked.by, asked.grace))
        if step.row.is_active:
            step.announce(events.Asked("stopping", asked.by))
    if isinstance(step.state.phase, Queued):
        _kill_queued(step, step.state.phase, asked.by)
    elif step.row.has_processes:
        _add_order(step, orders.Stop(asked.order_id, asked.by, asked.grace))
        step.effects.append(effects.Stop(asked.grace))


def _kill_queued(step: Transition, queued: Queued, by: str) -> None:
    when = "before it started" if queued.restart_at is None else "while it waited to restart"
    _end(step, Ending(Reason.REQUESTED, f"killed by {by} {when}"))
    _release(step)


def _resume(step: Transition, conversation: Conversation, max_running: int) -> None:
    step.state = replace(
        step.state,
        phase=Queued(boot=step.boot),
        attempt=step.state.attempt + 1,
        max_running=max_running,
        stop=None,
        seen=True,
        restarts=0,
        conversation=replace(conversation, is_resumed=True),
    )
    step.announce(events.Plain("resumed"))
    step.effects.append(effects.Enqueue())


def _change(step: Transition, changed: facts.Changed) -> None:
    before = state = step.state
    if changed.name is not None:
        state = replace(state, name=changed.name)
    if changed.priority is not None:
        state = replace(state, priority=changed.priority)
    if changed.permissions and state.conversation:
        state = replace(state, conversation=replace(state.conversation, permissions=changed.permissions))
    step.state = state
    if state != before:
        step.announce(events.Plain("changed"))


def _add_order(step: Transition, order: orders.Order) -> None:
    if all(pending.id != order.id for pending in step.state.orders):
        step.state = replace(step.state, orders=(*step.state.orders, order))
        step.effects.append(effects.Deliver())


def _settle(step: Transition, order_id: str, answer: Answer) -> None:
    order = next((order for order in step.state.orders if order.id == order_id), None)
    if order is None:
        return
    step.state = replace(step.state, orders=tuple(other for other in step.state.orders if other is not order))
    # Whoever asked for a stop waits for the end, and nobody waits for the answer to a child's news.
    if not isinstance(order, orders.Stop | orders.ChildUpdate | orders.CheckEnded):
        step.results.append((order_id, answer))
    if answer.result and "prompts" in answer.result:
        # Whoever waits for the answer to a prompt that was taken back would otherwise wait for ever.
        for taken in answer.result["prompts"]:
            step.results.append(
                (taken["id"], reports.TurnEnded(0, taken["id"], "cancelled", None, {}, False))
            )
