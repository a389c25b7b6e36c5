"""Looks for a pattern in output as it arrives. It runs in the caller, whom alone a slow pattern delays."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator

from sup.protocol.agent.events import Note, Prompted
from sup.protocol.errors import Code, SupError
from sup.protocol.messages.queries import Get
from sup.protocol.screen import EscapeFilter
from sup.protocol.task import Ref, Task, reference
from sup.protocol.units import Duration
from sup.supervisor.client.connection import Connection, StartPolicy, deadline_after
from sup.supervisor.client.log.conversation import NarratedReader
from sup.supervisor.client.log.output import Chunk
from sup.supervisor.client.log.task_log import TaskLog
from sup.supervisor.client.waiting import timing_out

_LONGEST_LINE = 64 * 1024
_SHORT_LINE = 200
# A line that keeps growing is searched for at most one part in so many of the time.
_REST_PER_SEARCH = 20
_CATCHING_UP = 1.0


def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise SupError(Code.INVALID, f"{pattern[:80]!r} is not a regular expression: {error}") from error


class _OpenLine:
    """Holds the end of one stream's output, from its last line break on."""

    def __init__(self) -> None:
        self.filter = EscapeFilter()
        self.pieces: list[str] = []
        self.length = 0
        self.searched = 0  # This was its length when it was last searched.


class LineSearch:
    """Finds the first line that matches, ignoring colours.

    A line counts before its newline comes, since a program's prompt has none. A long one is searched again
    only when it has doubled, or when the caller asks, so that a line of dots does not cost a search for each.
    """

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self._lines = defaultdict[str, _OpenLine](_OpenLine)

    def feed(self, chunk: Chunk) -> str | None:
        if chunk.dropped:
            found = self.search_the_rest()
            self._lines.clear()
            return found
        line = self._lines[chunk.stream]
        text = line.filter.feed(chunk.data)
        if not text:
            return None
        line.pieces.append(text)
        line.length += len(text)
        if "\n" in text or "\r" in text or line.length <= _SHORT_LINE or line.length >= 2 * line.searched:
            return self._search(line)
        return None

    @property
    def has_rest(self) -> bool:
        return any(line.length > line.searched for line in self._lines.values())

    def search_the_rest(self) -> str | None:
        """Searches the lines that have grown since they were last searched."""
        for line in self._lines.values():
            if line.length > line.searched and (found := self._search(line)) is not None:
                return found
        return None

    def _search(self, line: _OpenLine) -> str | None:
        raw = "".join(line.pieces)
        rest = raw[max(raw.rfind("\n"), raw.rfind("\r")) + 1 :][-_LONGEST_LINE:]
        line.pieces, line.length, line.searched = [rest], len(rest), len(rest)
        *whole, last = raw.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        return next(filter(self._pattern.search, [*whole, last] if last else whole), None)


def wait_match(connection: Connection, id: Ref, pattern: str, timeout: Duration | None = None) -> str:
    """Returns the first line of output that matches, whenever it was printed. Raises if the task ends without one."""
    compiled, deadline = compile_pattern(pattern), deadline_after(timeout)
    with timing_out(reference(id)):
        log = TaskLog(connection, connection.call(Get(reference(id)), StartPolicy.AT_FIRST, deadline))
    with timing_out(f"{log.task.id} to print {pattern[:80]!r}"):
        return _await_line(log, compiled, deadline)


def _await_line(log: TaskLog, pattern: re.Pattern[str], deadline: float | None) -> str:
    search, reader, dropped, rested_at = LineSearch(pattern), log.read(), 0, 0.0

    def wake_at() -> float | None:
        return min(filter(None, [deadline, rested_at if search.has_rest else None]), default=None)

    def check_time(leeway: float) -> None:
        if deadline is not None and time.monotonic() > deadline + leeway:
            raise SupError(Code.TIMEOUT, "the wait timed out")

    for _ in log.changes(wake_at):
        log.check_readable()
        for chunk in _without_prompts(reader) if isinstance(reader, NarratedReader) else reader.more():
            if (line := search.feed(chunk)) is not None:
                return line
            dropped += chunk.dropped
            check_time(_CATCHING_UP)  # A reader that cannot keep up with the task never comes to wait.
        began = time.monotonic()
        if search.has_rest and (began >= (wake_at() or 0) or not (rested_at and log.task.live)):
            if (line := search.search_the_rest()) is not None:
                return line
            rested_at = began + _REST_PER_SEARCH * (time.monotonic() - began)
        if log.task.live:
            check_time(0)
    raise _not_printed(log.task, pattern.pattern, dropped)


def _without_prompts(reader: NarratedReader) -> Iterator[Chunk]:
    """Leaves an agent's prompts out, since they tend to name the very words that are searched for."""
    for event, text in reader.events():
        if event["type"] == Note.type and event.get("dropped_bytes"):
            yield Chunk("gap", None, b"", event["dropped_bytes"])
        else:
            yield Chunk("stdout", None, b"\n" if event["type"] == Prompted.type else text.encode())


def _not_printed(task: Task, pattern: str, dropped: int) -> SupError:
    message = f"{task.id} ended ({task.status}) without printing {pattern[:80]!r}"
    if dropped:
        message += f", unless that was in the {dropped} bytes of its output that were dropped"
    return SupError(Code.WRONG_STATE, f"{message}: {task.detail}" if task.detail else message, task)
