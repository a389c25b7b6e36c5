"""Takes what a worker reports into its task's state."""

from dataclasses import replace

from sup.protocol import events
from sup.protocol.budget import Spending
from sup.protocol.messages import reports
from sup.protocol.messages.reports import Ending, ProcessId
from sup.protocol.task import Activity, Reason
from sup.protocol.why import Cause, Why
from sup.supervisor.daemon.model import effects, facts
from sup.supervisor.daemon.model.attempts import (
    clear_way_for_restart,
    end_attempt,
    ending_by_shutdown,
    notification_of,
)
from sup.supervisor.daemon.model.effects import Transition, settle
from sup.supervisor.daemon.model.old_workers import true_ending
from sup.supervisor.daemon.model.state import CONNECTING, AgentActivity, Conversation, Running, Starting


def note_processes(
    step: Transition,
    phase: Starting | Running,
    worker: ProcessId,
    main: ProcessId | None,
    started_at: str | None,
) -> Running:
    """Notes the worker and the main process. An agent that was started again has a new main process."""
    if isinstance(phase, Starting):
        running = Running(
            boot=phase.boot, slot=phase.slot, worker=worker, main=main, started_at=main and started_at
        )
    else:
        running = replace(phase, worker=worker, main=main, started_at=started_at) if main else phase
    step.enter(running)
    if main and not (isinstance(phase, Running) and phase.main):
        step.announce(events.Plain("started"))
    return running


def take_report(step: Transition, running: Running, report: reports.Report) -> None:
    take_totals(step, report)
    step.state.is_sandboxed = report.is_sandboxed
    # A kill thaws the tree in order to end it, and that is not shown as a resumption.
    # A worker of another release has not heard of a thaw by the supervisor.
    is_stale = running.old is not None and report.ending is not None
    if report.paused != running.is_paused and (report.paused or not step.state.stop) and not is_stale:
        old = running.old and replace(running.old, thawed_at=None if report.paused else step.now)
        step.enter(running := replace(running, is_paused=report.paused, old=old))
        step.announce(events.Plain("paused" if report.paused else "resumed"))
        if running.agent and running.agent.is_rate_limited:
            step.effects.append(effects.NoteRateLimit())
    if report.is_ready and not running.is_ready:
        step.enter(running := replace(running, is_ready=True))
        if step.row.is_ready and not report.ending:
            step.announce(events.Plain("ready"))
            step.effects.append(effects.WakeDependents())
    if report.agent and step.state.conversation:
        _take_agent_report(step, running, step.state.conversation, report.agent)
    if report.ending:
        ending = true_ending(step.row, running.old, report.ending) if running.old else report.ending
        _take_ending(step, ending, report.session_held_at - report.main.start if report.main else 0.0)
        clear_way_for_restart(step, report)
        if report.leftovers and step.state.conversation and step.row.spec.worktree_path:
            step.effects.append(effects.ShareTally())
    else:
        set_leftovers(step, report.leftovers)


def _take_ending(step: Transition, ending: Ending, lasted: float) -> None:
    """Ends the attempt. Only the supervisor knows whether a kill was behind a SIGTERM to the worker."""
    why = ending.detail
    if not (isinstance(why, Why) and why.cause == Cause.TERMINATED):
        end_attempt(step, ending, lasted)
    elif stop := step.state.stop:
        killed = Why(Cause.KILLED, (stop.by,), why.quote)
        end_attempt(step, replace(ending, reason=Reason.REQUESTED, detail=killed), lasted)
    else:
        # As after a power cut, it has no status and no restart, which the shutdown would only end again.
        ending = ending_by_shutdown(step.row, replace(ending, exit_code=None, signal=None))
        end_attempt(step, ending, may_restart=False)


def take_totals(step: Transition, report: reports.Report) -> None:
    for order_id, answer in report.answers.items():
        settle(step, order_id, answer)
    state = step.state
    state.dropped_bytes = max(state.dropped_bytes, report.dropped_bytes)
    state.survivors = tuple(report.survivors)
    if report.log_end is not None:
        state.log_end = max(state.log_end or 0, report.log_end)
    # The leftovers of an attempt that is just ending are told of with its end.
    if report.ending and isinstance(state.phase, Running):
        state.leftovers = report.leftovers


def set_leftovers(step: Transition, count: int) -> None:
    if count != step.state.leftovers:
        step.state.leftovers = count
        step.announce(events.LeftoversChanged(count))


def _take_agent_report(
    step: Transition, running: Running, known: Conversation, report: reports.AgentReport
) -> None:
    before = running.agent or CONNECTING
    fresh = [each for each in report.announcements if each.number > before.acknowledged]
    doing = AgentActivity(
        activity=report.activity,
        why=report.why,
        permission_id=report.permission_id,
        turn=report.turn,
        is_connected=report.is_connected,
        is_at_rest=report.is_at_rest,
        acknowledged=fresh[-1].number if fresh else before.acknowledged,
        tally=report.tally if report.is_connected else before.tally,
    )
    conversation = replace(
        known,
        permissions=report.permissions,
        session_id=report.session_id or known.session_id,
        has_left_asking_mode=report.has_left_asking_mode,
        cost=report.cost or known.cost,
        last_words=known.last_words if report.last_words is None else report.last_words or None,
    )
    # A short turn may lie between two reports, and leave the tally as it was.
    if is_counted := doing.tally != before.tally or report.turns > (known.turns or 0):
        conversation = replace(conversation, tally=doing.tally)
        step.effects += [effects.ShareTally()] if step.row.spec.worktree_path or step.state.parent else []
    # An attempt that has not connected knows less of the conversation than an earlier one did.
    if report.is_connected or known.turns is None:
        conversation = replace(
            conversation, can_resume=report.can_resume, turns=report.turns, tools_used=report.tools_used
        )
    if report.spending and report.spending != known.spending:
        conversation = replace(conversation, spending=report.spending)
        step.effects.append(_charge_for(known.spending or Spending(), report.spending))
    step.state.phase = replace(running, agent=doing)
    step.state.conversation = conversation
    if report.turn or report.turns > (known.turns or 0):
        step.state.delivery = None
    if doing.is_rate_limited != before.is_rate_limited:
        step.effects.append(effects.NoteRateLimit())
    for announcement in fresh:
        if not (running.old and isinstance(announcement, reports.NeedsInput | reports.CheckWanted)):
            _take_announcement(step, announcement)
    shown_before = (before.activity, before.permission_id, before.why, known.permissions)
    if (doing.activity, doing.permission_id, doing.why, report.permissions) != shown_before:
        step.announce(
            events.ActivityChanged(None if running.old else doing.permission_id, report.permissions)
        )
    elif is_counted and doing.activity == Activity.IDLE and not step.events:
        step.announce(events.Plain("changed"))


def _charge_for(before: Spending, now: Spending) -> effects.Charge:
    is_renewal = now.renewals > before.renewals
    spent = facts.Charged(now.total.since(now.at_renewal if is_renewal else before.total), is_renewal)
    return effects.Charge(spent)


def _take_announcement(step: Transition, announcement: reports.Announcement) -> None:
    match announcement:
        case reports.NeedsInput(permission_id=permission_id, title=title):
            step.announce(
                events.NeedsInput(permission_id), events.Notification("needs_input", f"asks: {title}")
            )
        case reports.ToolDecided() | reports.OptionsSet():
            step.results.append((announcement.id, announcement))
        case reports.CheckWanted(check_id=check_id, line=line):
            step.effects.append(effects.StartCheck(check_id, line))
        case reports.CheckUnwanted():
            step.effects.append(effects.StopCheck())
        case reports.RateLimited(until=until):
            summary = f"has met a rate limit, and waits until {until}"
            step.announce(events.Plain("rate_limited"), events.Notification("rate_limit", summary))
        case reports.WentQuiet(error=error):
            step.state.seen = False
            step.state.delivery = None
            done = events.Notification("done", "done with work of its own")
            step.announce(events.Plain("went_quiet"), events.Notification("failed", error) if error else done)
        case reports.TurnEnded(stop_reason=stop_reason, error=error, tools=tools):
            step.results.append((announcement.id, announcement))
            step.state.seen = False
            # The end of a one-shot agent's last turn is notified once, as the end of the task.
            is_quiet = announcement.is_last or (stop_reason == "cancelled" and not error)
            notification = None if is_quiet else notification_of(error, stop_reason == "refusal", tools)
            step.announce(events.TurnEnded(stop_reason, error, tools), notification)
            if stop_reason == "cancelled":
                # A command may have been on its way when the interrupt stopped the others.
                step.effects.append(effects.StopForeground())
