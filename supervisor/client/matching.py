"""Looks for a pattern in output as it arrives. It runs in the caller, whom alone a slow pattern delays."""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterable

from sup.protocol.errors import Code, SupError
from sup.protocol.text import ESCAPE
from sup.supervisor.client.output import Chunk

_LONGEST_LINE = 64 * 1024


def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise SupError(Code.INVALID, f"{pattern[:80]!r} is not a regular expression: {error}") from error


def first_matching_line(pattern: re.Pattern[str], chunks: Iterable[Chunk]) -> str | None:
    """A line counts before its newline comes, since a prompt has none. Colours are ignored."""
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
        text = re.sub(ESCAPE, "", raw).replace("\r\n", "\n").replace("\r", "\n")
        if text and (match := pattern.search(text.removesuffix("\n"))):
            return text[text.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0]
    return None
