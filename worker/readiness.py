"""Watches a task's output for the text that `--ready` names."""

from sup.protocol.screen import EscapeFilter


class TextWatch:
    """Finds a text in one stream, however the stream is cut and whatever colours lie within the text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._filter = EscapeFilter(errors="surrogateescape")
        self._tail = ""

    def finds(self, data: bytes | memoryview) -> bool:
        shown = self._tail + self._filter.feed(data)
        self._tail = shown[-len(self._text) :]
        return self._text in shown
