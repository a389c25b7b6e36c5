"""Looks for a pattern in output as it arrives. It runs in the caller, whom alone a slow pattern delays."""

import re
import time
from collections import defaultdict

from sup.protocol.errors import Code, SupError
from sup.protocol.log.sieve import Sieve
from sup.protocol.messages.queries import Get
from sup.protocol.screen import EscapeFilter
from sup.protocol.task import Ref, Status, Task, reference
from sup.protocol.units import Duration
from sup.supervisor.client.connection import Connection, StartPolicy, deadline_after
from sup.supervisor.client.log.attempts import ALL, present_attempt, unknown_start
from sup.supervisor.client.log.output import REMARK, Chunk
from sup.supervisor.client.log.task_log import TaskLog
from sup.supervisor.client.waiting import timing_out

_LONGEST_LINE = 64 * 1024
# A line that keeps growing is searched for at most one part in so many of the time.
_REST_PER_SEARCH = 20
_CATCHING_UP = 1.0
# Nothing announces that the mark of an attempt on another machine can be seen here.
_MARK_CHECK = 0.2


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

    A line counts before its newline comes, since a program's prompt has none. But only the caller knows that no
    more of it is on disk, and so it is searched only when the caller asks, or when it grows too long to keep.
    """

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern, self._sieve = pattern, Sieve(pattern)
        self._lines = defaultdict[str, _OpenLine](_OpenLine)

    def feed(self, chunk: Chunk) -> str | None:
        if chunk.dropped or chunk.stream == REMARK:
            found = self.search_the_rest(is_cut=bool(chunk.dropped))
            self._lines.clear()
            return found
        line = self._lines[chunk.stream]
        text = line.filter.feed(self._sieve.thinned(chunk.data, line.filter.is_in_escape))
        if not text:
            return None
        line.pieces.append(text)
        line.length += len(text)
        if "\n" in text or "\r" in text or line.length >= 2 * _LONGEST_LINE:
            return self._search(line, is_cut=True)
        return None

    @property
    def has_rest(self) -> bool:
        return any(line.length > line.searched for line in self._lines.values())

    def search_the_rest(self, is_cut: bool = False) -> str | None:
        """Searches the lines that have grown since they were last searched."""
        for line in self._lines.values():
            if (
                line.length > line.searched
                and (found := self._search(line, is_cut, is_last_look=True)) is not None
            ):
                return found
        return None

    def _search(self, line: _OpenLine, is_cut: bool, is_last_look: bool = False) -> str | None:
        """With `is_cut`, the last line may go on, and so is left for later if that is possible."""
        *whole, last = "".join(line.pieces).replace("\r\n", "\n").replace("\r", "\n").split("\n")
        rest = last[-_LONGEST_LINE:]
        line.pieces, line.length, line.searched = [rest], len(rest), 0 if is_cut else len(rest)
        if (found := next(filter(self._pattern.search, whole), None)) is not None:
            return found
        if not last or (is_cut and last == rest and not is_last_look):
            return None
        # A match that reaches the cut may be none in the whole line.
        match = self._pattern.search(last)
        return last if match and not (is_cut and match.end() == len(last)) else None


def wait_match(connection: Connection, id: Ref, pattern: str, timeout: Duration | None = None) -> str:
    """Returns the first line that matches, from the present attempt on. Raises if the task ends without one."""
    compiled, deadline = compile_pattern(pattern), deadline_after(timeout)
    with timing_out(reference(id)):
        log = TaskLog(connection, connection.call(Get(reference(id)), StartPolicy.AT_FIRST, deadline), ALL)
    with timing_out(f"{log.task.id} to print {pattern[:80]!r}"):
        if not _await_present_attempt(log, deadline):
            raise _not_printed(log.task, pattern, 0)
        return _await_line(log, compiled, deadline)


def _await_present_attempt(log: TaskLog, deadline: float | None) -> bool:
    """Has the log start with the attempt that runs or is queued now. Gives False if the task ends before that."""
    attempt = present_attempt(log.task)

    def wake_at() -> float | None:
        soon = time.monotonic() + _MARK_CHECK if log.task.status != Status.QUEUED else None
        return min(filter(None, [deadline, soon]), default=None)

    for _ in log.changes(wake_at):
        log.check_readable()
        if log.skip_to_attempt(attempt):
            return True
        if log.task.started_at and not (log.task.host and log.task.live):
            raise unknown_start(log.task, attempt)
        if log.task.live:
            _check_time(deadline)
    return False


def _check_time(deadline: float | None, leeway: float = 0) -> None:
    if deadline is not None and time.monotonic() > deadline + leeway:
        raise SupError(Code.TIMEOUT, "the wait timed out")


def _await_line(log: TaskLog, pattern: re.Pattern[str], deadline: float | None) -> str:
    search, reader, dropped, rested_at = LineSearch(pattern), log.read(), 0, 0.0

    def wake_at() -> float | None:
        return min(filter(None, [deadline, rested_at if search.has_rest else None]), default=None)

    for _ in log.changes(wake_at):
        log.check_readable()
        for chunk in log.by_attempts(reader.more_to_search):
            if (line := search.feed(chunk)) is not None:
                return line
            dropped += chunk.dropped
            # A reader that cannot keep up with the task never comes to wait.
            _check_time(deadline, _CATCHING_UP)
        began = time.monotonic()
        if search.has_rest and (began >= (wake_at() or 0) or not (rested_at and log.task.live)):
            if (line := search.search_the_rest()) is not None:
                return line
            rested_at = began + _REST_PER_SEARCH * (time.monotonic() - began)
        if log.task.live:
            _check_time(deadline)
    raise _not_printed(log.task, pattern.pattern, dropped)


def _not_printed(task: Task, pattern: str, dropped: int) -> SupError:
    message = f"{task.id} ended ({task.status}) without printing {pattern[:80]!r}"
    if task.attempt > 1:
        message += " in its last attempt"
    if dropped:
        message += f", unless that was in the {dropped} bytes of its output that were dropped"
    return SupError(Code.WRONG_STATE, f"{message}: {task.detail}" if task.detail else message, task)
