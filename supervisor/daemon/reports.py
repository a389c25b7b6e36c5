"""Turns what a worker reports, by message or by exit record, into changes of its row."""

import time

from sup.protocol.agent.toolcall import summarize_tools
from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Event, Reason, Status, ending_event
from sup.protocol.task import timestamp
from sup.protocol.units import counted
from sup.supervisor.daemon.model import restarts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.table import REQUESTS, Table


def apply_report(table: Table, row: Row, report: Json) -> None:
    """Reports hold the worker's whole state, so one that is repeated or missed does no harm."""
    task = row.task
    is_under_way = task.live and row.restart_at is None
    for request_id, answer in report.get("answers", {}).items():
        settle_request(table, row, request_id, answer)
    task.dropped_bytes = max(task.dropped_bytes, report.get("dropped_bytes", 0))
    if "worker" in report:
        row.worker, task.worker_pid = report["worker"], report["worker"][0]
    if "main" in report and report["main"] != row.main:
        is_first = row.main is None
        row.main, task.pid, task.started_at = report["main"], report["main"][0], report["started_at"]
        table.changed(row, "started" if is_first else None)
    if task.status == Status.RUNNING and report.get("paused"):
        table.advance(row, Event.PAUSE, "paused")
    elif task.status == Status.PAUSED and report.get("paused") is False and not row.stop:
        table.advance(row, Event.THAW, "resumed")
    if is_under_way and "agent" in report:
        _apply_agent(table, row, report["agent"])
    row.survivors = report.get("survivors", [])
    if is_under_way and "ending" in report:
        task.leftovers = report["leftovers"]
        end_task(table, row, report["ending"])
    else:
        set_leftovers(table, row, report.get("leftovers", task.leftovers))
    table.changed(row)


def _apply_agent(table: Table, row: Row, facts: Json) -> None:
    task = row.task
    before = (task.activity, task.request, task.permissions, task.detail)
    task.activity, task.detail, task.request = facts["activity"], facts["detail"], facts["request"]
    task.session_id, task.permissions = facts["session_id"] or task.session_id, facts["permissions"]
    row.spec["agent"]["permissions"] = facts["permissions"]
    if facts["is_connected"] or not row.agent:
        row.agent = {key: facts[key] for key in ("can_resume", "turns", "tools_used")}
    row.agent |= {"turn": facts["turn"], "is_connected": facts["is_connected"]}
    for happening in facts["happenings"]:
        if happening["number"] > row.happenings_heard:
            row.happenings_heard = happening["number"]
            _apply_happening(table, row, happening)
    if (task.activity, task.request, task.permissions, task.detail) != before:
        table.changed(row, "activity", request=task.request, permissions=task.permissions)


def _apply_happening(table: Table, row: Row, happening: Json) -> None:
    if happening["kind"] == "needs_input":
        summary = f"asks: {happening['title']}"
        table.changed(
            row, "needs_input", request=happening["request"], notification="needs_input", summary=summary
        )
        table.changed_topics.add(REQUESTS)
        return
    table.history.remember(happening["id"] + " outcome", happening)
    if happening["kind"] == "turn_ended":
        row.task.seen = False
        facts = {key: happening[key] for key in ("stop_reason", "error", "tools")}
        # The end of a one-shot agent's last turn is announced once, as the end of the task.
        if not happening["is_last"] and (happening["error"] or happening["stop_reason"] != "cancelled"):
            facts |= _notification(
                happening["error"], happening["stop_reason"] == "refusal", happening["tools"]
            )
        table.changed(row, "turn_ended", **facts)


def _notification(fault: str | None, refused: bool, tools: dict[str, int]) -> Json:
    if fault:
        return {"notification": "refused" if refused else "failed", "summary": fault}
    return {"notification": "done", "summary": f"done; used {summarize_tools(tools)}" if tools else "done"}


def set_leftovers(table: Table, row: Row, count: int) -> None:
    if count != row.task.leftovers:
        row.task.leftovers = count
        table.changed(row, "leftovers", leftovers=count)


def end_task(table: Table, row: Row, ending: Json) -> None:
    task = row.task
    task.reason, task.detail = ending["reason"], ending["detail"]
    if restarts.wants_restart(row, ending):
        if restarts.has_restarts_left(row):
            _await_restart(table, row, ending)
            return
        task.detail = f"{task.detail or 'completed'}; gave up after {counted(row.restarts, 'restart')}"
    row.restart_at = None
    task.exit_code, task.signal = ending.get("exit_code"), ending.get("signal")
    task.cpu_seconds, task.peak_memory = ending.get("cpu_seconds"), ending.get("peak_memory")
    task.ended_at = ending.get("ended_at") or timestamp()
    task.seen = False
    task.activity = task.request = None
    event = ending_event(ending["reason"], task.exit_code)
    facts: Json = {"tools": row.agent.get("tools_used", {})} if task.type == "agent" else {}
    # Whoever killed a task, or waits for it in the foreground, needs no telling.
    if event != Event.KILL and not row.is_foreground:
        fault = task.detail if event == Event.FAIL else None
        facts |= _notification(fault, task.reason == Reason.REFUSAL, facts.get("tools", {}))
    table.advance(row, event, "ended", **facts)


def _await_restart(table: Table, row: Row, ending: Json) -> None:
    task = row.task
    row.restarts, row.back_off = row.restarts + 1, restarts.next_wait(row)
    row.restart_at = time.time() + row.back_off
    last = task.detail or "completed"
    task.detail = f"waiting {row.back_off:g} s before attempt {task.attempt + 1}; last time: {last}"
    task.reason = task.activity = task.request = task.pid = task.started_at = None
    outcome = {key: ending.get(key) for key in ("reason", "exit_code", "signal")}
    table.advance(row, Event.RETRY, "restarting", outcome=outcome)


def begin_attempt(row: Row) -> None:
    """Clears what the last attempt left in the record."""
    task = row.task
    task.attempt += 1
    task.reason = task.detail = task.exit_code = task.signal = None
    task.pid = task.started_at = task.ended_at = None
    task.cpu_seconds = task.peak_memory = row.stop = row.main = row.worker = row.restart_at = None
    task.seen, row.happenings_heard, row.awaits = True, 0, []
    row.agent |= {"turn": None, "is_connected": False}


def end_unstarted(table: Table, row: Row, reason: Reason, detail: str) -> None:
    end_task(table, row, {"reason": reason, "detail": detail})


def settle_request(table: Table, row: Row, request_id: str, answer: Json) -> None:
    for request in row.requests:
        if request["id"] == request_id:
            row.requests.remove(request)
            if request["op"] != "stop":  # whoever asked for that waits for the end, not for the answer
                table.history.remember(request_id, answer)
            table.changed(row)
            return


def refuse_requests(table: Table, row: Row, code: Code, message: str) -> None:
    for request in list(row.requests):
        settle_request(table, row, request["id"], {"error": SupError(code, message).to_dict()})
