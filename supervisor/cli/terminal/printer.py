"""Writes the output of one task or of several to stdout: untouched in a pipe, and made harmless on a terminal."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TextIO

from sup.protocol.labels import Labels
from sup.protocol.screen import Screen, ScreenLine, TerminalFilter, last_states
from sup.protocol.task import Status, Task, task_number
from sup.protocol.text import cell_width, one_line
from sup.protocol.units import format_size
from sup.supervisor.cli.terminal.streams import allows_colour, complain, is_terminal, wants_colour
from sup.supervisor.client.log.output import REMARK, Chunk

# A line that grows past this is printed in parts, since each task's unfinished line waits in memory.
_LONGEST_LINE = 1024 * 1024
_WIDEST_PADDING = 24
_WIDEST_LABEL_IN_A_PIPE = 100
_COLOURS = (36, 33, 32, 35, 34)


def stamp_of(moment: float) -> bytes:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment)).encode() + b".%03dZ " % (moment % 1 * 1000)


def gap_note(size: int) -> str:
    return f"{format_size(size)} of output ({size} bytes) were dropped here"


def _note_of(chunk: Chunk) -> str | None:
    """Gives what sup has to say in the place of a chunk that is not the task's own."""
    if chunk.stream == REMARK:
        return one_line(chunk.data.decode())
    return gap_note(chunk.dropped) if chunk.dropped else None


class _Outlet:
    """Writes to stdout or to stderr, and knows whether that is a terminal and where its line stands."""

    def __init__(self, file: TextIO, timestamps: bool) -> None:
        self.file = file
        self._timestamps = timestamps
        self.is_terminal = file.isatty()
        self._colour = self.is_terminal and allows_colour()
        self._filters = defaultdict[str, TerminalFilter](lambda: TerminalFilter(colour=self._colour))
        self.at_line_start = True

    def write(self, chunk: Chunk) -> None:
        if self.is_terminal:
            self._write_text(self._filters[chunk.stream].feed(chunk.data), chunk.time)
        else:
            self._write_bytes(chunk.data, chunk.time)

    def write_last_state(self, chunks: Iterable[Chunk], more_follows: bool) -> None:
        """Writes to a terminal, with each redrawn line only as it looks in the end."""
        screen = Screen()
        for chunk in chunks:
            if chunk.dropped:
                self._write_lines(screen.lines, last_end="")
                self.end_line()
                complain(gap_note(chunk.dropped))
                screen = Screen()
            else:
                screen.feed(self._filters[chunk.stream].feed(chunk.data), chunk.time)
                self._write_lines(screen.take_final(), last_end="\n")
        self._write_lines(screen.lines, last_end="")
        if more_follows:
            self.file.buffer.write(screen.way_to_cursor().encode())
        self.file.flush()

    def _write_lines(self, lines: list[ScreenLine], last_end: str) -> None:
        for line in lines:
            self._write_text(line.text() + (last_end if line is lines[-1] else "\n"), line.time)

    def _write_text(self, text: str, moment: float | None) -> None:
        self._write_bytes(text.encode(self.file.encoding, "replace"), moment)

    def _write_bytes(self, data: bytes, moment: float | None) -> None:
        if not data:
            return
        if self._timestamps and moment is not None:
            stamp = stamp_of(moment)
            data = data[:-1].replace(b"\n", b"\n" + stamp) + data[-1:]
            if self.at_line_start:
                data = stamp + data
        self.at_line_start = data.endswith(b"\n")
        self.file.buffer.write(data)

    def reset_colour(self) -> None:
        if self._colour:
            self.file.write("\x1b[0m")
        self.file.flush()

    def end_line(self) -> None:
        """Leaves a terminal on a fresh line. A pipe gets only the task's own bytes."""
        if self.is_terminal and not self.at_line_start:
            self.file.write("\n")
            self.at_line_start = True
        self.file.flush()


class Printer:
    """Writes chunks to stdout, with timestamps if asked, and leaves a terminal on a fresh line.

    With `keeps_streams_apart`, what the task printed on stderr goes to stderr.
    """

    def __init__(self, timestamps: bool, keeps_streams_apart: bool = False) -> None:
        self._stdout = self._stderr = _Outlet(sys.stdout, timestamps)
        if keeps_streams_apart and not _share_a_terminal():
            self._stderr = _Outlet(sys.stderr, timestamps)

    def print(self, chunks: Iterable[Chunk], promptly: bool, tail: Iterable[Chunk] | None = None) -> None:
        """Prints the chunks. A `tail` is for a terminal: it comes first, with progress lines in their last state."""
        try:
            if tail is not None:
                self._stdout.write_last_state(tail, more_follows=promptly)
            self._write(chunks, promptly)
        finally:
            for destination in {self._stdout, self._stderr}:
                destination.reset_colour()
                destination.end_line()

    def print_among_many(self, chunks: Iterable[Chunk]) -> None:
        """Prints one task of a set. What goes to a pipe is left in the buffer, for the caller to flush."""
        if self._stdout.is_terminal:
            self.print(chunks, promptly=False)
        else:
            self._write(chunks, promptly=False)

    def _write(self, chunks: Iterable[Chunk], promptly: bool) -> None:
        latest = self._stdout
        for chunk in chunks:
            if note := _note_of(chunk):
                latest.end_line()
                complain(note)
                continue
            destination = self._stderr if chunk.stream == "stderr" else self._stdout
            if destination is not latest:
                latest.file.flush()  # The two may lead to one file, where their order counts.
            latest = destination
            destination.write(chunk)
            if promptly:
                destination.file.flush()


def _share_a_terminal() -> bool:
    """Says whether stdout and stderr are one terminal, which has one current line for both."""
    return os.isatty(1) and os.isatty(2) and os.path.sameopenfile(1, 2)


@dataclass
class _Unfinished:
    """Holds the start of a line of one stream."""

    data: bytearray = field(default_factory=bytearray)
    time: float | None = None


class PrefixPrinter:
    """Holds each stream's line back until it is whole, so that no two are ever mixed."""

    def __init__(self, tasks: list[Task], timestamps: bool) -> None:
        self._timestamps = timestamps
        self._on_terminal, self._colour = is_terminal(), wants_colour()
        self._labels = Labels((task for task in tasks if not task.name), is_unique=True)
        padded = tasks if self._on_terminal else []
        self._width = max((cell_width(self._label_of(task)) for task in padded), default=0)
        self._unfinished: dict[str, tuple[Task, defaultdict[str, _Unfinished]]] = {}

    def print(self, task: Task, chunks: Iterable[Chunk], more_follows: bool) -> None:
        """Prints the chunks. An unfinished line waits only if more follows from this very attempt."""
        _, streams = self._unfinished.setdefault(task.id, (task, defaultdict(_Unfinished)))
        prefix = self._prefix(task)
        for chunk in chunks:
            if note := _note_of(chunk):
                self._end_lines(prefix, streams.values())
                sys.stdout.flush()
                label = self._label_of(task)
                complain(f"{label}: {note}" if label != task.id or chunk.dropped else note)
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

    def _label_of(self, task: Task) -> str:
        if task.name:
            return one_line(task.name)
        return (
            self._labels.of(task, _WIDEST_PADDING if self._on_terminal else _WIDEST_LABEL_IN_A_PIPE)
            or task.id
        )

    def _prefix(self, task: Task) -> bytes:
        label = self._label_of(task)
        if self._on_terminal:
            self._width = max(self._width, cell_width(label))
            label += " " * (min(self._width, _WIDEST_PADDING) - cell_width(label))
        prefix = f"{label} | "
        if self._colour:
            prefix = f"\x1b[{_COLOURS[(task_number(task.id) or 0) % len(_COLOURS)]}m{prefix}\x1b[0m"
        return prefix.encode(sys.stdout.encoding, "replace")

    def _add(self, prefix: bytes, line: _Unfinished, chunk: Chunk) -> None:
        data, start = chunk.data, 0
        if end := data.rfind(b"\n") + 1:
            if line.data:
                start = data.find(b"\n") + 1
                self._write(prefix, bytes(line.data) + data[:start], line.time)
                line.data.clear()
            if start < end:
                self._write(prefix, data[start:end], chunk.time)
        line.time = line.time if line.data else chunk.time
        line.data += data[end:]
        if len(line.data) > _LONGEST_LINE:
            self._end_lines(prefix, [line])

    def _end_lines(self, prefix: bytes, lines: Iterable[_Unfinished]) -> None:
        for line in lines:
            if line.data:
                self._write(prefix, bytes(line.data) + b"\n", line.time)
                line.data.clear()

    def _write(self, prefix: bytes, lines: bytes, time: float | None) -> None:
        """Prints one or more lines, of which each ends with its newline."""
        if self._timestamps and time is not None:
            prefix += stamp_of(time)
        if self._on_terminal:
            lines = self._for_terminal(lines)
        sys.stdout.buffer.write(prefix + memoryview(lines.replace(b"\n", b"\n" + prefix))[: -len(prefix)])

    def _for_terminal(self, lines: bytes) -> bytes:
        """Leaves nothing that could draw over the prefix, or colour another task's line."""
        text = last_states(TerminalFilter(colour=self._colour).feed(lines))
        return text.encode(sys.stdout.encoding, "replace")
