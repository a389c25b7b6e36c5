"""Words what a tool tells a model: bounded, free of escape sequences, and with the next step named."""

import subprocess
import sys
from typing import NamedTuple

from sup.protocol.codec import Json
from sup.protocol.errors import Code, SupError
from sup.protocol.screen import plain
from sup.protocol.task import Reason, Task
from sup.protocol.text import one_line, shortened
from sup.supervisor.client.log.task_log import TaskLog

_ROOM = 8000
_SCANNED_BYTES = 16 * 1024 * 1024
_FILTER_TIME = 10
_FILTER = """import re, sys
search = re.compile(sys.argv[1]).search
sys.stdout.writelines(line for line in sys.stdin if search(line))"""


class ToolReply(NamedTuple):
    """Holds a tool's result as text for the model, and as facts for a client that takes structured content."""

    text: str
    facts: Json
    is_error: bool = False


NOT_PERMITTED = ToolReply("The user did not permit this. Nothing was started.", {}, is_error=True)


def message(text: str, task: Task | None = None) -> ToolReply:
    return ToolReply(text, {"message": text} | (_facts_of(task) if task else {}))


def with_notices(reply: ToolReply, notices: list[str]) -> ToolReply:
    """Puts what sup would have told a user, as about a new worktree, before the reply."""
    if not notices:
        return reply
    said = bounded("".join(f"Note: {one_line(notice)}.\n" for notice in notices))
    return ToolReply(said + reply.text, reply.facts | {"message": f"{said}{reply.facts['message']}"})


def refusal(text: str) -> ToolReply:
    return ToolReply(bounded(plain(text)), {}, is_error=True)


def bounded(text: str) -> str:
    """Cuts the middle out of a text that is too long for a reply."""
    if len(text) <= _ROOM + 50:  # A cut must save more than its mark takes.
        return text
    half = _ROOM // 2
    return f"{text[:half]}\n[… {len(text) - _ROOM} characters left out …]\n{text[-half:]}"


def _facts_of(task: Task) -> Json:
    return {"task_id": task.id, "status": task.status, "exit_code": task.exit_code, "signal": task.signal}


def standing(task: Task) -> str:
    if task.live and task.unreachable_since:
        return f"{task.id} was {task.status} when its host {task.host} was last heard, at {task.unreachable_since}"
    if task.activity == "needs_input":
        return f"{task.id} is still running, and waits for the user: it {task.detail}"
    if task.live:
        state = task.activity if task.activity == "idle" else f"still {task.status}"
        return f"{task.id} is {state}" + (f" ({task.detail})" if task.detail else "")
    code = "" if task.exit_code is None or task.type == "agent" else f", exit code {task.exit_code}"
    detail = f": {task.detail}" if task.detail and not (code and task.reason == Reason.EXIT) else ""
    left = f"; {task.leftovers} of its processes live on, which TaskStop ends" if task.leftovers else ""
    return f"{task.id} {task.status}{code}{detail}{left}"


def outcome(log: TaskLog, cursor: str | None, pattern: str | None, note: str = "") -> ToolReply:
    """Reports a task's state, with its output or, for an agent, its answer."""
    task = log.task
    headline = f"{plain(standing(task))}. {note}".strip()
    if loss := log.unmeasured_loss():
        return message(f"{headline} But {plain(loss)}.", task)
    if task.type == "agent":
        answer = bounded(_matching(plain(log.answer()), pattern))
        facts: Json = {"message": headline, "activity": task.activity, "answer": answer}
        title = "Its answer" if not task.live or task.activity == "idle" else "Its latest text"
        return ToolReply(headline + (f"\n{title}:\n{answer}" if answer else ""), _facts_of(task) | facts)
    if pattern is None:
        output = log.excerpt(cursor, _ROOM)
    else:
        output = log.read(cursor=cursor).text(log.task, _SCANNED_BYTES)
        if log.has_more_after(output.cursor):
            headline += " There is more to search: call again with the cursor."
    if words := log.choice_words('TaskOutput with attempt "all"'):
        headline += f" Note: {words}."
    elif cursor and log.begins_again_after(cursor):
        headline += f" It has begun again since the cursor, as attempt {log.attempt}."
    # Even an excerpt is bounded again: spelling out the controls of binary output makes it four times as long.
    streams = {
        name: bounded(_matching(plain(getattr(output, name)), pattern)) for name in ("stdout", "stderr")
    }
    if output.dropped_bytes:
        headline += f" {output.dropped_bytes} bytes of output were left out."
    sections = [f"{name}:\n" + text.removesuffix("\n") for name, text in streams.items() if text]
    facts = streams | {"message": headline, "cursor": output.cursor}
    return ToolReply("\n".join([headline, *sections, f"cursor: {output.cursor}"]), _facts_of(task) | facts)


def _matching(text: str, pattern: str | None) -> str:
    """Keeps the lines that match the pattern, if there is one."""
    if pattern is None:
        return text
    # The filter gets its own process, because a slow pattern holds the interpreter's lock and stalls other calls.
    command = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _FILTER, pattern]
    try:
        done = subprocess.run(
            command, input=text, capture_output=True, encoding="utf-8", timeout=_FILTER_TIME
        )
    except subprocess.TimeoutExpired:
        raise SupError(Code.LIMIT, f"the filter took more than {_FILTER_TIME} s; use a simpler one") from None
    except (ValueError, OSError) as error:
        raise SupError(Code.INVALID, f"cannot use the filter: {error}") from error
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise SupError(Code.INVALID, f"the filter is not a regular expression: {cause}")
    return done.stdout


def table(tasks: list[Task], more: int) -> ToolReply:
    rows = [
        _facts_of(task)
        | {
            "type": task.type,
            "name": task.name,
            "parent": task.parent,
            "activity": task.activity,
            "what": (f"on {task.host}: " if task.host else "")
            + shortened(one_line((task.description or " ".join(task.command))[:200]), 80),
        }
        for task in tasks
    ]
    columns = ("task_id", "name", "type", "status", "activity", "exit_code", "parent", "what")
    lines = [" | ".join("-" if row[key] is None else str(row[key]) for key in columns) for row in rows]
    if more:
        lines.append(f"{more} more are not shown.")
    text = "\n".join([" | ".join(columns), *lines])
    return ToolReply(text if rows else "No tasks.", {"tasks": rows, "more": more})
