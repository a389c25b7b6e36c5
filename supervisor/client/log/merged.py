"""Reads the last lines of many logs, and merges them by time, at a cost that grows only with the lines wanted."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

from sup.protocol.errors import SupError
from sup.protocol.task import Task
from sup.protocol.units import format_size
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log.task_log import TaskLog
from sup.supervisor.display.wording import seconds_of

_BYTES_PER_LINE = 200
_FEWEST_BYTES = 4096


class Line(NamedTuple):
    """Holds a line as it was printed, with the time of its end."""

    time: float
    task: Task
    data: bytes


class Tail:
    """Holds the last lines of a task's latest attempt. A longer read ends where the first did."""

    def __init__(self, connection: Connection, task: Task) -> None:
        self.task = task
        self.is_whole = False
        self._log = TaskLog(connection, task)
        self._lines: list[Line] = []
        self._asked = 0

    def stands_for(self, task: Task) -> bool:
        """Says whether the task cannot have printed more since."""
        before = self.task
        is_same = (task.status, task.attempt, task.log_end) == (before.status, before.attempt, before.log_end)
        return is_same and not is_printing(task)

    def lines(self, count: int) -> list[Line]:
        """Gives at least the last `count` lines, unless there are fewer or they are very long."""
        if count > self._asked and not self.is_whole:
            self._asked = count
            try:
                self._read(count, max(count * _BYTES_PER_LINE, _FEWEST_BYTES))
            except SupError as error:
                note = f"… {error.message}".encode(errors="replace")
                self._lines, self.is_whole = [Line(seconds_of(self.task.ended_at), self.task, note)], True
        return self._lines

    def _read(self, count: int, size: int) -> None:
        task, lines, unfinished = self.task, list[Line](), b""
        moment = seconds_of(task.started_at or task.created_at)
        for chunk in self._log.chunks(self._log.read(tail=count, tail_bytes=size, is_timed=True)):
            gap = f"… {format_size(chunk.dropped)} of output were dropped here\n" if chunk.dropped else ""
            moment, size = max(moment, chunk.time or 0), size - len(chunk.data)
            *whole, unfinished = (unfinished + gap.encode() + chunk.data).split(b"\n")
            lines += [Line(moment, task, data) for data in whole]
        self._lines = lines + [Line(moment, task, unfinished)] * bool(unfinished)
        self.is_whole = size > 0 and len(self._lines) < count


def is_printing(task: Task) -> bool:
    return bool(task.leftovers or (task.live and task.started_at))


class MergedLog:
    """Merges the logs of a set as they were when it was given. It opens only those that have one of the last lines."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._printing: list[Task] = []
        self._ended: list[Task] = []
        self._tails: dict[str, Tail] = {}

    def take(self, printing: list[Task], ended: list[Task]) -> None:
        """Takes the tasks that may print more, and those that have ended, the latest first."""
        self._printing, self._ended = printing, ended
        self._tails = {id: tail for id, tail in self._tails.items() if not is_printing(tail.task)}

    def last(self, count: int) -> tuple[list[Line], bool]:
        """Gives up to `count` of the last lines, with none missing between them, and says whether that is all."""
        known, self._tails = self._tails, {}
        times: list[float] = []  # This is a heap of the latest.

        def read(task: Task) -> None:
            tail = known.get(task.id)
            if not (tail and (tail.task is task or tail.stands_for(task))):
                tail = Tail(self._connection, task)
            self._tails[task.id] = tail
            for line in tail.lines(count):
                (heapq.heappush if len(times) < count else heapq.heappushpop)(times, line.time)

        for task in self._printing:
            read(task)
        is_all = True
        for task in self._ended:
            if len(times) == count and seconds_of(task.ended_at) < times[0]:
                is_all = False
                break
            if task.log_end != 0:
                read(task)
        lines = _complete_part(self._tails.values(), count)
        return lines[-count:], is_all and len(lines) <= count and all(
            tail.is_whole for tail in self._tails.values()
        )


def _complete_part(tails: Iterable[Tail], count: int) -> list[Line]:
    """Leaves out the time before the start of any tail, for which that task's lines are not known."""
    read = [(tail.lines(count), tail.is_whole) for tail in tails]
    start = max((lines[0].time for lines, is_whole in read if lines and not is_whole), default=0.0)
    return sorted(
        (line for lines, _ in read for line in lines if line.time >= start), key=lambda line: line.time
    )
