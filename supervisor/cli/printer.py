"""Writes a task's output to stdout: untouched in a pipe, and made harmless on a terminal."""

import codecs
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterable

from sup.protocol.text import ESCAPE
from sup.protocol.units import format_size
from sup.supervisor import Chunk
from sup.supervisor.cli.terminal import complain, is_terminal, wants_colour

_COLOUR = r"\x1b\[[0-9;:]*m"
# Erasing within a line, and moving up or along, are how progress bars redraw.
_REDRAW = r"\x1b\[[0-9]*[ABCDGK]"
# A full-screen program draws by moving, erasing (but not the scrollback), scrolling, and with line characters.
_DRAWING = r"\x1b\[(?!3J)[0-9;]*[@A-MPSTXZ`abdfr]|\x1b[78DEM]|\x1b\([0B]"
_UNFINISHED_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*|[]PX^_][^\x07\x1b\n]*\x1b?|[ -/]*)\Z"
_LONGEST_ESCAPE = 4096


class TerminalFilter:
    """Keeps colours and progress lines. Drops what would retitle, query or reconfigure the terminal."""

    def __init__(self, colour: bool, full_screen: bool = False) -> None:
        kept = _DRAWING if full_screen else _REDRAW
        if colour:
            kept += f"|{_COLOUR}"
        self._pattern = re.compile(rf"({kept})|{ESCAPE}|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]")
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""

    def feed(self, data: bytes) -> str:
        text = self._held + self._decoder.decode(data)
        unfinished = re.compile(_UNFINISHED_ESCAPE).search(text, max(len(text) - _LONGEST_ESCAPE, 0))
        text, self._held = (text[: unfinished.start()], unfinished[0]) if unfinished else (text, "")
        return self._pattern.sub(r"\1", text)


class Printer:
    """Writes chunks to stdout, with timestamps if asked, and leaves a terminal on a fresh line."""

    def __init__(self, timestamps: bool) -> None:
        self._timestamps = timestamps
        self._filters = defaultdict[str, TerminalFilter](lambda: TerminalFilter(wants_colour()))
        self._on_terminal = is_terminal()
        self._at_line_start = True

    def print(self, chunks: Iterable[Chunk], promptly: bool) -> None:
        try:
            for chunk in chunks:
                self._write(chunk)
                if promptly:
                    sys.stdout.flush()
        finally:
            if self._on_terminal:
                sys.stdout.write(
                    ("\x1b[0m" if wants_colour() else "") + ("" if self._at_line_start else "\n")
                )
            sys.stdout.flush()

    def _write(self, chunk: Chunk) -> None:
        if chunk.dropped:
            sys.stdout.flush()
            complain(f"{format_size(chunk.dropped)} of output ({chunk.dropped} bytes) were dropped here")
            return
        data = chunk.data
        if self._on_terminal:
            data = self._filters[chunk.stream].feed(data).encode(sys.stdout.encoding, "replace")
        if not data:
            return
        if self._timestamps and chunk.time is not None:
            stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(chunk.time)).encode()
            stamp += b".%03dZ " % (chunk.time % 1 * 1000)
            data = data[:-1].replace(b"\n", b"\n" + stamp) + data[-1:]
            if self._at_line_start:
                data = stamp + data
        self._at_line_start = data.endswith(b"\n")
        sys.stdout.buffer.write(data)
