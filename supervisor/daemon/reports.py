"""Turns what a worker reports, by message or by exit record, into changes of its row."""

from sup.protocol.errors import Code, SupError
from sup.protocol.lifecycle import Event, Reason, Status, ending_event
from sup.protocol.shapes import Json
from sup.protocol.task import timestamp
from sup.supervisor.daemon.row import Row
from sup.supervisor.daemon.table import Table


def apply_report(table: Table, row: Row, report: Json) -> None:
    """Reports hold the worker's whole state, so one that is repeated or missed does no harm."""
    task = row.task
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
    row.survivors = report.get("survivors", [])
    if task.live and "ending" in report:
        task.leftovers = report["leftovers"]
        end_task(table, row, report["ending"])
    else:
        set_leftovers(table, row, report.get("leftovers", task.leftovers))
    table.changed(row)


def set_leftovers(table: Table, row: Row, count: int) -> None:
    if count != row.task.leftovers:
        row.task.leftovers = count
        table.changed(row, "leftovers", leftovers=count)


def end_task(table: Table, row: Row, ending: Json) -> None:
    task = row.task
    task.reason, task.detail = ending["reason"], ending["detail"]
    task.exit_code, task.signal = ending.get("exit_code"), ending.get("signal")
    task.cpu_seconds, task.peak_memory = ending.get("cpu_seconds"), ending.get("peak_memory")
    task.ended_at = ending.get("ended_at") or timestamp()
    task.seen = False
    table.advance(row, ending_event(ending["reason"], task.exit_code), "ended")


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
