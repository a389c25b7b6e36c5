"""Watches a task's output for the text that `--ready` names."""

import codecs
import re

from sup.protocol.text import ESCAPE

# An escape sequence that is cut off by the end of a read is kept back, unless it is longer than this.
_UNFINISHED_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*|[]PX^_][^\x07\x1b\n]*\x1b?|[ -/]*)\Z"
_LONGEST_ESCAPE = 4096


class TextWatch:
    """Finds a text in one stream, however the stream is cut and whatever colours lie within the text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._tail = ""
        self._unfinished = ""

    def finds(self, data: bytes | memoryview) -> bool:
        fresh = self._unfinished + self._decoder.decode(data)
        cut = re.compile(_UNFINISHED_ESCAPE).search(fresh, max(len(fresh) - _LONGEST_ESCAPE, 0))
        end = cut.start() if cut else len(fresh)
        shown, self._unfinished = self._tail + re.sub(ESCAPE, "", fresh[:end]), fresh[end:]
        self._tail = shown[-len(self._text) :]
        return self._text in shown
