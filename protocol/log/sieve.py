"""Passes over the lines that a pattern cannot match, as grep does: by the plain text that each match must hold.

That text is looked for in a whole block of bytes. A doubt only ever leaves the lines to the pattern itself.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sup.protocol.screen import ESCAPES, STRING_START

_TOKEN = r"""(?xs)
      (?P<repeat>(?:[*+?]|\{[0-9,]*\})[+?]?)
    | (?P<group>\((?!\?)|\(\?(?::|>|P<\w+>))
    | (?P<look>\(\?<?[=!])
    | (?P<end>\))
    | (?P<bar>\|)
    | (?P<other>[.^$]|\\[AbBZdDsSwWafnrtv]|\[\^?+\]?+(?:\\.|[^]\\])*+\]|\A\(\?[aimsu]+\)|[\ud800-\udfff\ufffd])
    | (?P<plain>\\[ -/:-@\[-`{-~]|[^[(\\])
    | (?P<unknown>.)"""
_LONGEST_TEXT = 32
_MOST_GROUPS = 50
_SHORTEST_BLOCK = 1024


class _Text(NamedTuple):
    """Holds plain text of a pattern, and what finds it even with escape sequences between its characters."""

    data: bytes
    among_escapes: re.Pattern[bytes]


# A match holds all parts of one of the branches.
_Branches = list[list["_Text | _Branches"]]


class Sieve:
    """Cuts out of a stream's bytes the whole lines that lack a pattern's plain text."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._ignores_case = bool(pattern.flags & re.IGNORECASE)
        tokens = list(re.finditer(_TOKEN, pattern.pattern))
        is_understood = not (
            pattern.flags & re.VERBOSE
            or pattern.pattern.count("(") > _MOST_GROUPS
            or any(token.lastgroup == "unknown" for token in tokens)
        )
        self._branches = self._parse(iter(tokens)) if is_understood else [[]]

    def thinned(self, data: bytes, follows_escape: bool) -> bytes:
        """Keeps the first and the last line, which may be parts. `follows_escape` says that one is unfinished."""
        data = self._cut(data, b"\n")
        # Unlike a newline, a carriage return can lie inside a title or a link.
        if b"\r" in data and not (follows_escape or (b"\x1b" in data and re.search(STRING_START, data))):
            data = self._cut(data, b"\r")
        return data

    def _cut(self, data: bytes, line_break: bytes) -> bytes:
        start, end = data.find(line_break), data.rfind(line_break)
        if end - start < _SHORTEST_BLOCK:
            return data
        has_escapes = b"\x1b" in data
        if self._ignores_case and (has_escapes or not data.isascii()):
            return data  # Case matters in an escape sequence, and bytes know it only for ASCII.
        if _holds(data.lower() if self._ignores_case else data, self._branches, has_escapes):
            return data
        return data[:start] + data[end:]

    def _parse(self, tokens: Iterator[re.Match[str]]) -> _Branches:
        """Reads up to the end of the present group."""
        branches: list[list[str | _Branches]] = [[]]
        for token in tokens:
            parts, kind = branches[-1], token.lastgroup
            if kind == "end":
                break
            if kind == "bar":
                branches.append([])
            elif kind == "plain" and (token[0].isascii() or not self._ignores_case):
                parts.append(token[0][-1].lower() if self._ignores_case else token[0][-1])
            elif kind == "group":
                parts.append(self._parse(tokens))
            else:
                if kind == "look":
                    self._parse(tokens)
                elif kind == "repeat" and token[0][0] != "+":
                    del parts[-1:]
                parts.append([[]])  # This holds anywhere, and keeps the texts around it apart.
        return list(map(_joined, branches))


def _joined(parts: list[str | _Branches]) -> list[_Text | _Branches]:
    """Joins neighbouring characters. The longest text comes first, as the likeliest to be missing."""
    texts = [""]
    for part in parts:
        if isinstance(part, str):
            texts[-1] += part
        else:
            texts.append("")
    groups = [part for part in parts if not isinstance(part, str)]
    return [*(_text(text[:_LONGEST_TEXT]) for text in sorted(texts, key=len, reverse=True) if text), *groups]


def _text(text: str) -> _Text:
    first, *rest = (re.escape(character.encode()) for character in text)
    among_escapes = first + b"".join(b"(?:%s|%s%s)" % (each, ESCAPES, each) for each in rest)
    return _Text(text.encode(), re.compile(among_escapes))


def _holds(data: bytes, need: _Text | _Branches, has_escapes: bool) -> bool:
    if isinstance(need, _Text):
        return need.among_escapes.search(data) is not None if has_escapes else need.data in data
    return any(all(_holds(data, part, has_escapes) for part in branch) for branch in need)
