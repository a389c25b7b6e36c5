"""Writes the output of several tasks to stdout in whole lines, each after its task's name."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from sup.protocol.lifecycle import Status
from sup.protocol.task import Task, task_number
from sup.protocol.text import one_line
from sup.supervisor.cli.printer import TerminalFilter, gap_note, stamp_of
from sup.supervisor.cli.redraws import last_state
from sup.supervisor.cli.terminal import complain, is_terminal, wants_colour
from sup.supervisor.client.log.output import Chunk
from sup.supervisor.display.wording import cell_width

# A line that grows past this is printed in parts, since each task's unfinished line waits in memory.
_LONGEST_LINE = 1024 * 1024
_WIDEST_PADDING = 24
_COLOURS = (36, 33, 32, 35, 34)


@dataclass
class _Unfinished:
    """Holds the start of a line of one stream."""

    data: bytearray = field(default_factory=bytearray)
    time: float | None = None


def label_of(task: Task) -> str:
    return one_line(task.name or task.id)


class PrefixPrinter:
    """Holds each stream's line back until it is whole, so that no two are ever mixed."""

    def __init__(self, tasks: Iterable[Task], timestamps: bool) -> None:
        self._timestamps = timestamps
        self._on_terminal, self._colour = is_terminal(), wants_colour()
        self._width = max((cell_width(label_of(task)) for task in tasks), default=0)
        self._unfinished: dict[str, tuple[Task, defaultdict[str, _Unfinished]]] = {}

    def print(self, task: Task, chunks: Iterable[Chunk], more_follows: bool) -> None:
        """Prints the chunks. An unfinished line waits only if more follows from this very attempt."""
        _, streams = self._unfinished.setdefault(task.id, (task, defaultdict(_Unfinished)))
        prefix = self._prefix(task)
        for chunk in chunks:
            if chunk.dropped:
                self._end_lines(prefix, streams.values())
                sys.stdout.flush()
                complain(f"{label_of(task)}: {gap_note(chunk.dropped)}")
            else:
                self._add(prefix, streams[chunk.stream], chunk)
        if not (more_follows and task.status in (Status.RUNNING, Status.PAUSED)):
            self._end_lines(prefix, self._unfinished.pop(task.id)[1].values())
        if more_follows:
            sys.stdout.flush()

    def finish(self) -> None:
        for task, _ in list(self._unfinished.values()):
            self.print(task, (), more_follows=False)
        sys.stdout.flush()

    def _prefix(self, task: Task) -> bytes:
        label = label_of(task)
        if self._on_terminal:
            self._width = max(self._width, cell_width(label))
            label += " " * (min(self._width, _WIDEST_PADDING) - cell_width(label))
        prefix = f"{label} | "
        if self._colour:
            prefix = f"\x1b[{_COLOURS[(task_number(task.id) or 0) % len(_COLOURS)]}m{prefix}\x1b[0m"
        return prefix.encode(sys.stdout.encoding, "replace")

    def _add(self, prefix: bytes, line: _Unfinished, chunk: Chunk) -> None:
        first, newline, rest = chunk.data.partition(b"\n")
        line.time = line.time if line.data else chunk.time
        line.data += first
        if newline:
            *whole, last = rest.split(b"\n")
            self._write(prefix, [bytes(line.data)], line.time)
            self._write(prefix, whole, chunk.time)
            line.data, line.time = bytearray(last), chunk.time
        if len(line.data) > _LONGEST_LINE:
            self._end_lines(prefix, [line])

    def _end_lines(self, prefix: bytes, lines: Iterable[_Unfinished]) -> None:
        for line in lines:
            if line.data:
                self._write(prefix, [bytes(line.data)], line.time)
                line.data.clear()

    def _write(self, prefix: bytes, lines: list[bytes], time: float | None) -> None:
        if self._timestamps and time is not None:
            prefix += stamp_of(time)
        if self._on_terminal:
            lines = list(map(self._for_terminal, lines))
        sys.stdout.buffer.write(b"".join([prefix + line + b"\n" for line in lines]))

    def _for_terminal(self, line: bytes) -> bytes:
        """Leaves nothing that could draw over the prefix, or colour another task's line."""
        text = last_state(TerminalFilter(self._colour).feed(line + b"\n").removesuffix("\n"))
        return (text + "\x1b[0m" * ("\x1b" in text)).encode(sys.stdout.encoding, "replace")
