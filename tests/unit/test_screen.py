"""Output is read as a terminal would draw it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sup.protocol.screen import Screen, TerminalFilter, last_state, plain


def screen_after(*pieces):
    screen, terminal = Screen(), TerminalFilter(colour=True)
    for piece in pieces:
        screen.feed(terminal.feed(piece))
    return screen


def drawn(*pieces):
    return "\n".join(line.text() for line in screen_after(*pieces).lines)


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("Downloading 50%\rDone", "Doneloading 50%"),
        ("Downloading 50%\r\x1b[KDone", "Done"),
        ("10%\r20%\r\n", "20%\n"),
        ("wait |\b/\b-\x1b[1Ddone", "wait done"),
        ("abcd\b\b\x1b[1K", "   d"),
        ("\x1b[32mold\x1b[1G\x1b[Knew\x1b[0m", "\x1b[32mnew\x1b[0m"),
        ("\x1b[31mred\x1b[0m\rb", "b\x1b[31med\x1b[0m"),
        ("\x1b[1ma\nb\x1b[mc", "\x1b[1ma\x1b[0m\n\x1b[1mb\x1b[0mc"),
        ("kept\r\x1b[0m\n", "kept\n"),
        ("a 1\nb 1\n\x1b[2Aa 2\nb 2\n", "a 2\nb 2\n"),
        ("a\nb\n\x1b[2F\x1b[Jc", "c\n\n"),
        ("\x1b[9Atop\n" + "x\n" * 300, "top\n" + "x\n" * 300),
        ("a\x1b[9;9Hb\x1b[2J\x1b]0;title\x07c", "abc"),
        ("日本語\rxyz\ne\u0301e\u0301\n\x1b[Ax", "xyz 語\nxe\u0301\n"),
        ("all:\n\tmake\t-j\n1\r2", "all:\n\tmake\t-j\n2"),
        ("a\tb\r\tc\n1\t2\rxyz", "a\tc\nxyz     2"),
        ("\x1b[999999999Cx", " " * 255 + "x"),
    ],
    ids=range(17),
)
def test_redraws_leave_what_a_terminal_shows_however_the_output_is_split(printed, shown):
    data = printed.encode()
    assert drawn(data) == drawn(*(bytes([byte]) for byte in data)) == shown
    assert plain(printed) == re.sub(r"\x1b\[\d*m", "", shown)


PIECES = ["a", "bc", "語", "\u0301", "\t", "\n", "\r", "\b", "\x1b[31m", "\x1b[m"]
PIECES += [f"\x1b[{move}" for move in ("A", "2B", "3C", "D", "E", "F", "4G", "K", "1K", "2K", "J")]


@given(st.lists(st.sampled_from(PIECES), max_size=40))
def test_no_way_of_splitting_output_changes_the_screen_or_leaves_a_move_in_it(pieces):
    whole = drawn("".join(pieces).encode())
    assert drawn(*map(str.encode, pieces)) == whole
    assert re.sub(r"\x1b\[\d*m", "", whole) == plain("".join(pieces))
    assert not re.search("[\x1b\r\b]", plain("".join(pieces)))


def test_plain_text_keeps_its_long_lines_and_spells_other_controls():
    assert plain("x" * 10_000 + "\ry\0\x1b\x1b[m[2Jz\x1b") == "y\\x00\\x1b[2Jz\\x1b" + "x" * 9986


@pytest.mark.parametrize(
    ("printed", "way"),
    [(b"99%", ""), (b"99%\r", "\r"), (b"a\nbcd\x1b[A\b\x1b[1m", "\x1b[1A\x1b[1D\x1b[1m")],
)
def test_what_follows_a_tail_goes_on_where_the_program_left_off(printed, way):
    assert screen_after(printed).way_to_cursor() == way


def test_a_prefixed_line_cannot_move_the_cursor():
    assert last_state("a\x1b[3Bb\x1b[9A\b\b\bc") == "c  b"
