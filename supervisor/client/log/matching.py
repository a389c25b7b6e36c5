"""Looks for a pattern in output as it arrives. It runs in the caller, whom alone a slow pattern delays."""

import codecs
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from sup.protocol.errors import Code, SupError
from sup.protocol.text import ESCAPE
from sup.supervisor.client.log.output import Chunk
from sup.supervisor.client.log.task_log import TaskLog

_LONGEST_LINE = 64 * 1024
_CATCHING_UP = 1.0
# This also matches an escape sequence whose end is yet to come.
_HIDDEN = r"\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*)?\Z|" + ESCAPE


def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise SupError(Code.INVALID, f"{pattern[:80]!r} is not a regular expression: {error}") from error


def first_matching_line(pattern: re.Pattern[str], chunks: Iterable[Chunk]) -> str | None:
    """Finds the first line that matches, ignoring colours.

    A line counts before its newline comes, since a program's prompt has none.
    """
    decoders = defaultdict[str, codecs.IncrementalDecoder](
        lambda: codecs.getincrementaldecoder("utf-8")("replace")
    )
    unfinished: dict[str, str] = {}
    for chunk in chunks:
        if chunk.dropped:
            unfinished.clear()
            continue
        raw = unfinished.get(chunk.stream, "") + decoders[chunk.stream].decode(chunk.data)
        unfinished[chunk.stream] = raw[max(raw.rfind("\n"), raw.rfind("\r")) + 1 :][-_LONGEST_LINE:]
        *lines, last = re.sub(_HIDDEN, "", raw).replace("\r\n", "\n").replace("\r", "\n").split("\n")
        for line in [*lines, last] if last else lines:
            if pattern.search(line):
                return line
    return None


def searched_chunks(log: TaskLog) -> Iterator[Chunk]:
    """Follows the log, leaving out an agent's prompts, which tend to name the very words that are waited for."""
    if log.task.type == "agent":
        told = log.narration(None, None, follow=True)
        chunks: Iterator[Chunk] = (
            Chunk("stdout", None, b"\n" if event["type"] == "prompt" else text.encode())
            for event, text in told
        )
    else:
        chunks = log.chunks(None, None, None, None, follow=True)
    for chunk in chunks:
        yield chunk
        # A reader that cannot keep up with the task never waits, and so never times out by itself.
        if log.deadline is not None and time.monotonic() > log.deadline + _CATCHING_UP:
            raise SupError(Code.TIMEOUT, "the wait timed out")
