"""Decides every change to a task's state: a row and a fact give a new state, events and effects.

Nothing here does I/O or changes the row that it is given. The table stores the result, and the supervisor
carries out the effects afterwards.
"""

from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

from sup.protocol import events
from sup.protocol.checks import Tally
from sup.protocol.jobspec import JobSpec
from sup.protocol.messages import orders
from sup.protocol.messages.reports import Ending
from sup.protocol.task import ChangeCount, Reason, Status, task_id
from sup.protocol.text import shortened
from sup.protocol.why import Cause, Why
from sup.supervisor.daemon.model import effects, facts, mirroring
from sup.supervisor.daemon.model.attempts import (
    clear_way_for_restart,
    end_attempt,
    end_leftovers,
    ending_by_shutdown,
    forget_crashes,
    kill_queued,
    release,
    state_in_attempt,
)
from sup.supervisor.daemon.model.effects import Transition, add_order, settle, take_name
from sup.supervisor.daemon.model.old_workers import note_need, refuse_orders
from sup.supervisor.daemon.model.reporting import note_processes, set_leftovers, take_report, take_totals
from sup.supervisor.daemon.model.row import Row, task_numbers
from sup.supervisor.daemon.model.state import (
    Conversation,
    Delivery,
    Draining,
    Ended,
    Far,
    OldWorker,
    Phase,
    Queued,
    Running,
    Starting,
    State,
    StopPlan,
    StopWish,
)

_LONGEST_DESCRIPTION = 1000
_Phase = TypeVar("_Phase", bound=Phase)


class ImpossibleFact(Exception):
    """Is raised for a fact that cannot happen in the task's phase, which is a fault in sup."""


def first_state(spec: JobSpec, parent: int | None, max_running: int, boot: str) -> State:
    """Gives the state of a new task. Every task begins in the queue, if only for an instant."""
    description, conversation = spec.description, None
    if agent := spec.agent:
        description = description or _description_from(agent.prompt)
        conversation = Conversation(permissions=agent.permissions or "ask", session_id=agent.session)
    return State(
        phase=Queued(boot=boot, awaits=task_numbers(tuple(spec.after)), is_timed=spec.at is not None),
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
        case Queued() as queued, facts.Scheduled(slot, gpus):
            if queued.restart_at is not None:
                step.state.attempt = state.attempt + 1
                step.state.seen = True
                step.state.delivery = None
            step.state.phase = Starting(boot=boot, slot=slot)
            step.state.job = None
            step.state.gpus = gpus
            step.effects.append(effects.Launch())
        case Queued() | Ended(), facts.HandedOver(home_id, number):
            step.enter(Far(home_id=home_id, number=number))
            step.effects += [effects.Launch(), effects.WakeDependents()]
        case Queued() | Far(record=None), facts.Refused(ending):
            end_attempt(step, ending)
        case Far() as far, facts.Mirrored() as news:
            mirroring.take_news(step, far, news)
        case Far() as far, facts.GivenUp(ending):
            mirroring.give_up(step, far, ending)
        case Far(), facts.StopAsked() as wish:
            mirroring.store_kill(step, wish)
        case Far(), facts.StopConfirmed(survivors):
            step.state.stop = None
            step.state.survivors = survivors
        case Queued() as queued, facts.KeptWaiting(why):
            if why != queued.why:
                step.enter(replace(queued, why=why))
                step.announce(events.Plain("queued"))
        case (Queued() | Ended()) as phase, facts.DependenciesCompleted(numbers):
            step.enter(replace(phase, awaits=tuple(other for other in phase.awaits if other not in numbers)))
        case Queued() as queued, facts.DependencyReplaced(number, by):
            step.enter(
                replace(queued, awaits=(*(other for other in queued.awaits if other not in (number, by)), by))
            )
        case Queued() as queued, facts.DependenciesRestarted(numbers):
            step.enter(replace(queued, awaits=tuple(dict.fromkeys([*queued.awaits, *numbers]))))
            step.effects.append(effects.Enqueue())
        case (Queued() | Ended()) as phase, facts.DependencyFailed(number, fate):
            _blame(step, phase, Why(Cause.DEPENDENCY_FAILED, (task_id(number),), fate))
        case Queued() as queued, facts.SetupBegun(number):
            step.enter(replace(queued, awaits=(number,)))
            step.effects.append(effects.Enqueue())
        case _, facts.ScriptChanged(script):
            step.state.script = script
        case _, facts.SetUp():
            step.state.is_set_up = True
        case Queued() as queued, facts.HoldLifted():
            step.enter(replace(queued, boot=boot, is_moved=False))
        case phase, facts.BootEnded():
            step.enter(_in_earlier_boot(phase, boot))
        case Queued() as queued, facts.HomeMoved():
            step.enter(replace(queued, is_moved=True))
        case Draining(then=Queued() as queued) as phase, facts.HomeMoved():
            step.enter(replace(phase, then=replace(queued, is_moved=True)))
        case (Starting() | Running()) as phase, facts.SlotInherited(slot):
            step.enter(replace(phase, slot=slot))
        case (Starting() | Running()) as phase, facts.Claimed(worker, main, started_at):
            note_processes(step, phase, worker, main, started_at)
        case (Starting() | Running()) as phase, facts.Reported(report):
            take_report(
                step, note_processes(step, phase, report.worker, report.main, report.started_at), report
            )
        case Draining(), facts.Reported(report):
            take_totals(step, report)
            set_leftovers(step, report.leftovers)
            clear_way_for_restart(step, report)
        case Running() as running, facts.FoundOld():
            step.enter(replace(running, old=running.old or OldWorker()))
            refuse_orders(step)
        case Running(old=OldWorker(ending=None) as old) as running, facts.StopBegun(ending):
            step.enter(replace(running, old=replace(old, ending=ending)))
        case _, facts.Needs(need):
            note_need(step, need)
        case (Draining(), facts.Claimed() | facts.FoundOld()) | (Running() | Draining(), facts.StopBegun()):
            pass
        case Starting(), facts.NeverStarted(ending):
            end_attempt(step, ending)
            release(step)
        case (Starting() | Running()) as phase, facts.Gone() as gone:
            step.state.leftovers = gone.leftovers
            step.state.survivors = gone.survivors
            if state.conversation and state.conversation.tally:
                # A turn may have begun of which no report has come.
                lost = replace(state.conversation, tally=replace(state.conversation.tally, is_old=True))
                step.state.conversation = lost
            cause = "its worker died" if phase.boot == boot else "the machine or container restarted"
            ending = Ending(Reason.LOST, gone.cause or f"lost when {cause}")
            if phase.boot != boot and not gone.cause:
                ending = ending_by_shutdown(row, ending)
            end_attempt(step, ending, gone.lasted, may_restart=gone.cause is None)
            release(step)
        case Starting() | Running(), facts.JobChanged(job):
            step.state.job = job
            step.announce(events.Plain("queued" if step.row.is_pending else "changed"))
        case Starting() | Running(), facts.JobEnded(ending):
            end_attempt(step, ending, may_restart=False)
            release(step)
        case Draining(), facts.Gone(leftovers, survivors):
            step.state.survivors = survivors
            set_leftovers(step, leftovers)
            release(step)
        case ((Queued() | Starting() | Running() | Draining()), facts.Ordered(order)):
            add_order(step, order)
            if row.has_old_worker:
                refuse_orders(step)
        case Draining(), facts.LeftoversUnwanted():
            end_leftovers(step)
        case Ended(), facts.Resumed(max_running) if state.conversation:
            _resume(step, state.conversation, max_running)
        case Queued() | Starting() | Running() | Draining() | Ended(), facts.Overtaken(attempt, its_boot):
            step.state = step.row.state = state_in_attempt(row, attempt, its_boot)
            step.effects.append(effects.Enqueue())
        case Starting() | Running(), facts.StopPlanned(plan):
            _plan_stop(step, plan)
        case (Ended() as ended, facts.Restarted() as asked) | (
            Draining(then=Ended() as ended),
            facts.Restarted() as asked,
        ):
            _restart_ended(step, ended, asked)
        case Queued() | Draining(), facts.Restarted(awaits) if row.is_backing_off:
            _cut_back_off_short(step, awaits)
        case _, facts.Answered(order_id, answer):
            settle(step, order_id, answer)
        case _, facts.StopAsked() as wish:
            _ask_to_stop(step, wish)
        case _, facts.Interrupted(by) if state.conversation:
            conversation = replace(state.conversation, interrupts=state.conversation.interrupts + 1)
            step.state.conversation = conversation
            step.announce(events.Asked("interrupted", by))
            step.effects.append(effects.StopForeground())
        case _, facts.Charged(use, is_renewal) if state.conversation:
            used = use if is_renewal else state.conversation.used.plus(use)
            step.state.conversation = replace(state.conversation, used=used)
        case _, facts.Described(prompt):
            if state.description is None and prompt:
                step.state.description = _description_from(prompt)
                step.announce(events.Plain("described"))
        case _, facts.Changed() as changed:
            _change(step, changed)
        case _, facts.Replaced(by):
            step.state.replaced_by = by
            step.state.holds_work = row.spec.worktree is not None
            step.announce(events.Plain("changed"))
            step.effects.append(effects.WakeDependents())
        case _, facts.FoundNoWork():
            if state.holds_work:
                step.state.holds_work = False
                step.announce(events.Plain("changed"))
            if row.task.is_at_rest and row.task.may_have_work:
                _take_tally(step, Tally(changes=ChangeCount(files=0, added=0, removed=0)))
        case _, facts.Counted(tally):
            _take_tally(step, tally)
        case _, facts.Delivered(by, merged_into, pushed_to):
            known = state.delivery or Delivery(by)
            delivery = Delivery(by, merged_into or known.merged_into, pushed_to or known.pushed_to)
            if delivery != state.delivery and (merged_into or pushed_to):
                step.state.delivery = delivery
                step.announce(events.Plain("changed"))
        case _, facts.Seen():
            if not state.seen:
                step.state.seen = True
                step.announce(events.Plain("seen"))
        case _, facts.Resized(size):
            step.state.terminal_size = size
        case _, facts.Backgrounded():
            step.state.is_foreground = False
        case _, facts.Reparented(parent):
            step.state.parent = parent
        case _:
            raise ImpossibleFact(f"{row.id} is {type(state.phase).__name__}, and got {type(fact).__name__}")
    return step


def _in_earlier_boot(phase: _Phase, boot: str) -> _Phase:
    if isinstance(phase, Ended | Far):
        return phase
    changes: dict[str, Any] = {"boot": f"{boot} earlier"} if phase.boot == boot else {}
    changes |= {"then": _in_earlier_boot(phase.then, boot)} if isinstance(phase, Draining) else {}
    return replace(phase, **changes)


def _blame(step: Transition, phase: Queued | Ended, why: Why) -> None:
    """Fails the task for want of another. One that has failed so already names what stands in its way now."""
    if isinstance(phase, Queued):
        end_attempt(step, Ending(Reason.DEPENDENCY, why))
    elif why != phase.ending.detail:
        step.enter(replace(phase, ending=replace(phase.ending, detail=why)))
        step.announce(events.Plain("changed"))


def _take_tally(step: Transition, tally: Tally) -> None:
    if (conversation := step.state.conversation) and not step.row.far:
        before = step.row.task
        step.state.conversation = replace(conversation, tally=tally)
        if step.row.task != before:
            step.announce(events.Plain("changed"))


def _description_from(prompt: str | None) -> str | None:
    return shortened(prompt, _LONGEST_DESCRIPTION) if prompt else None


def _ask_to_stop(step: Transition, asked: facts.StopAsked) -> None:
    """Keeps the wish even for an ended task, where it bars a request for a child that is on its way."""
    if not step.state.stop:
        step.state.stop = StopWish(asked.by, asked.grace)
        step.state.plan = None
        if step.row.is_active:
            step.announce(events.Asked("stopping", asked.by))
    if isinstance(step.state.phase, Queued):
        kill_queued(step, step.state.phase, asked.by)
    elif step.row.has_processes:
        add_order(step, orders.Stop(asked.order_id, asked.by, asked.grace))
        step.effects.append(effects.Stop(asked.grace))


def _plan_stop(step: Transition, plan: StopPlan) -> None:
    step.state.plan = plan
    if plan.is_restart and not plan.after:
        add_order(step, orders.Stop(f"restart {step.state.attempt}", plan.by, plan.grace))


def _restart_ended(step: Transition, ended: Ended, asked: facts.Restarted) -> None:
    state = step.state
    queued = Queued(
        boot=step.boot,
        awaits=asked.awaits,
        restart_at=None if ended.is_attempt_unused else step.now,
        # A task that failed only for want of another still has its time to come.
        is_timed=bool(step.row.spec.at)
        and ended.is_attempt_unused
        and ended.ending.reason == Reason.DEPENDENCY,
    )
    step.state.phase = replace(state.phase, then=queued) if isinstance(state.phase, Draining) else queued
    step.state.max_running = asked.max_running
    step.state.stop = None
    step.state.seen = True
    forget_crashes(step.state)
    step.state.is_foreground = False
    step.state.delivery = None
    # An agent that is not resumed gets its prompt again.
    step.state.conversation = state.conversation and replace(state.conversation, is_resumed=False)
    take_name(step)
    step.announce(events.Plain("restarted"))
    if step.row.has_processes:
        end_leftovers(step)
    else:
        step.effects.append(effects.Enqueue())


def _cut_back_off_short(step: Transition, awaits: tuple[int, ...]) -> None:
    queued, phase = Queued(boot=step.boot, awaits=awaits, restart_at=step.now), step.state.phase
    step.enter(replace(phase, then=queued) if isinstance(phase, Draining) else queued)
    forget_crashes(step.state)
    step.announce(events.Plain("restarted"))
    step.effects.append(effects.Withdraw(Status.QUEUED))
    if not step.row.has_processes:
        step.effects.append(effects.Enqueue())


def _resume(step: Transition, conversation: Conversation, max_running: int) -> None:
    step.state.phase = Queued(boot=step.boot)
    step.state.attempt += 1
    step.state.max_running = max_running
    step.state.stop = None
    step.state.seen = True
    forget_crashes(step.state)
    step.state.conversation = replace(conversation, is_resumed=True)
    take_name(step)
    step.announce(events.Plain("resumed"))
    step.effects.append(effects.Enqueue())


def _change(step: Transition, changed: facts.Changed) -> None:
    state, before = step.state, copy(step.state)
    if changed.name is not None and (changed.name or None) != step.row.name:
        state.name = changed.name
        take_name(step)
    if changed.priority is not None:
        state.priority = changed.priority
    if changed.check is not None:
        state.check = changed.check
    if changed.permissions and state.conversation:
        state.conversation = replace(state.conversation, permissions=changed.permissions)
    if state != before:
        step.announce(events.Plain("changed"))
