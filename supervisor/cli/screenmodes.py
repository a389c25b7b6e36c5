"""Keeps track of the modes that a program has put its terminal in, to set and to undo them."""

import re

_PRIVATE_MODE = re.compile(rb"\x1b\[\?([0-9;]{1,60})([hl])")
# Line wrap and the visible cursor are on in a fresh terminal.
_ON_AT_FIRST = (b"7", b"25")
# This resets the rest: colours, character set, keypad, cursor shape, key encodings, scroll region.
_REST = b"\x1b[0m\x1b(B\x1b>\x1b[0 q\x1b[>4;0m\x1b[<99u\x1b7\x1b[r\x1b8"
_BLANKINGS = (b"\x1b[2J", b"\x1b[H\x1b[J", b"\x1b[?1049h")


def last_picture(output: bytes) -> bytes:
    """Gives what was drawn since the screen was last blank, or nothing if that was before this output."""
    start = max(map(output.rfind, _BLANKINGS))
    return b"" if start < 0 else b"\x1b[H" + output[start:]


class ScreenModes:
    """Notes the modes that the output it is fed has changed from those of a fresh terminal."""

    def __init__(self) -> None:
        self._changed: dict[bytes, bool] = {}
        self._keypad = b""
        self._tail = b""

    def feed(self, data: bytes) -> None:
        data = self._tail + data
        self._tail = data[-64:]  # A sequence may be cut in two.
        if (position := max(data.rfind(b"\x1b="), data.rfind(b"\x1b>"))) >= 0:
            self._keypad = data[position : position + 2]
        for modes, action in _PRIVATE_MODE.findall(data):
            for mode in modes.split(b";"):
                self._changed.pop(mode, None)
                if (action == b"h") != (mode in _ON_AT_FIRST):
                    self._changed[mode] = action == b"h"

    @property
    def is_full_screen(self) -> bool:
        return any(self._changed.get(mode) for mode in (b"47", b"1047", b"1049"))

    def setting(self) -> bytes:
        changes = self._changed.items()
        return self._keypad + b"".join(b"\x1b[?%s%s" % (mode, b"h" if on else b"l") for mode, on in changes)

    def undoing(self) -> bytes:
        changes = reversed(self._changed.items())
        return _REST + b"".join(b"\x1b[?%s%s" % (mode, b"l" if on else b"h") for mode, on in changes)
