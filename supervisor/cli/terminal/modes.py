"""Keeps track of the modes that a program has set in its terminal, so that another terminal can be given them."""

import re

_CHANGE = re.compile(
    rb"\x1b(?:(?P<keypad>[=>])"
    rb"|\[\?(?P<modes>[0-9;]{1,60})(?P<action>[hl])"
    rb"|\[(?P<stack>[<=>])(?P<number>[0-9]{0,9})(?:;(?P<how>[0-9]?))?u"
    rb"|\[>4(?:;(?P<level>[0-9]?))?m)"
)
_UNFINISHED = re.compile(rb"\x1b(?:\[[0-9;<=>?]*)?\Z")
_LONGEST_CHANGE = 64
# Line wrap and the visible cursor are on in a fresh terminal.
_ON_AT_FIRST = (b"7", b"25")
# A terminal forgets the oldest keyboard flags too.
_DEEPEST_STACK = 16
_POP_ALL = b"\x1b[<99u"
# This resets the rest: colours, character set, keypad, cursor shape, key encodings, scroll region.
_REST = b"\x1b[0m\x1b(B\x1b>\x1b[0 q\x1b[>4;0m" + _POP_ALL + b"\x1b7\x1b[r\x1b8"


class ScreenModes:
    """Notes the modes that the output it is fed has changed from those of a fresh terminal."""

    def __init__(self) -> None:
        self._changed: dict[bytes, bool] = {}
        self._keypad = self._other_keys = b""
        # In kitty's keyboard protocol, the main screen and the full screen each have a stack of flags.
        self._main_flags: list[int] = []
        self._full_screen_flags: list[int] = []
        self._unfinished = b""

    def feed(self, data: bytes) -> None:
        data = self._unfinished + data
        cut = _UNFINISHED.search(data[-_LONGEST_CHANGE:])
        self._unfinished = cut[0] if cut else b""
        for change in _CHANGE.finditer(data):
            if change["keypad"]:
                self._keypad = change[0]
            elif change["modes"]:
                for mode in change["modes"].split(b";"):
                    self._changed.pop(mode, None)
                    if (is_on := change["action"] == b"h") != (mode in _ON_AT_FIRST):
                        self._changed[mode] = is_on
            elif change["stack"]:
                self._change_flags(change["stack"], int(change["number"] or 0), change["how"])
            else:
                self._other_keys = change[0]

    def _change_flags(self, action: bytes, number: int, how: bytes | None) -> None:
        stack = self._full_screen_flags if self.is_full_screen else self._main_flags
        if action == b">":
            stack[:] = [*stack, number][-_DEEPEST_STACK:]
        elif action == b"<":
            del stack[-(number or 1) :]
        else:
            flags = stack.pop() if stack else 0
            stack.append(flags | number if how == b"2" else flags & ~number if how == b"3" else number)

    @property
    def is_full_screen(self) -> bool:
        return any(self._changed.get(mode) for mode in (b"47", b"1047", b"1049"))

    def setting(self) -> bytes:
        modes = b"".join(b"\x1b[?%s%s" % (mode, b"h" if on else b"l") for mode, on in self._changed.items())
        flags = _pushes(self._full_screen_flags) if self.is_full_screen else b""
        return self._other_keys + _pushes(self._main_flags) + self._keypad + modes + flags

    def undoing(self) -> bytes:
        changes = reversed(self._changed.items())
        modes = b"".join(b"\x1b[?%s%s" % (mode, b"l" if on else b"h") for mode, on in changes)
        return _REST + modes + (_POP_ALL if self.is_full_screen and self._main_flags else b"")


def _pushes(stack: list[int]) -> bytes:
    return b"".join(b"\x1b[>%du" % flags for flags in stack)
