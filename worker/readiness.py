"""Watches a task's output for the text that `--ready` names."""

import codecs
import re

from sup.protocol.text import ESCAPE, split_unfinished_escape


class TextWatch:
    """Finds a text in one stream, however the stream is cut and whatever colours lie within the text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._tail = ""
        self._unfinished = ""

    def finds(self, data: bytes | memoryview) -> bool:
        fresh, self._unfinished = split_unfinished_escape(self._unfinished + self._decoder.decode(data))
        shown = self._tail + re.sub(ESCAPE, "", fresh)
        self._tail = shown[-len(self._text) :]
        return self._text in shown
