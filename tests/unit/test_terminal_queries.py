"""The answers that a worker gives in a terminal's place."""

import pytest

from sup.protocol.jobspec import TerminalSize
from sup.worker.terminal import Queries


def after(*pieces):
    queries = Queries(TerminalSize(80, 24))
    for piece in pieces:
        queries.note_output(piece)
    return queries


@pytest.mark.parametrize(
    "printed, position",
    [
        ("", "1;1"),
        ("one\r\ntwo", "2;4"),
        ("\x1b]0;title\x07\x1b[1;31m日本e\u0301\x1b[0m", "1;6"),
        ("x" * 80, "1;80"),
        ("x" * 85, "2;6"),
        ("line\r\n" * 100_000 + "> ", "24;3"),
        ("\x1b7\x1b[999;999H", "24;80"),
        ("ab\x1b7\x1b[9;9H\x1b8\tc\b", "1;9"),
        ("\x1b[5;5H\x1b[2A\x1b[D\x1b[;H\x1b[3B\x1b[7G", "4;7"),
    ],
    ids=range(9),
)
def test_the_position_is_where_the_output_left_the_cursor(printed, position):
    assert after(printed.encode(), b"\x1b[6nlater").answer_all() == f"\x1b[{position}R".encode()


def test_questions_are_answered_once_and_in_order_however_they_are_cut():
    asked = b"a\x1b[6n\x1b]11;?\x07\x1b[c\x1b[>0c\x1b[5n\x1b[18t\x1b[?6n\x1b[16n"
    answers = b"\x1b[1;2R\x1b[?1;2c\x1b[>0;0;0c\x1b[0n\x1b[8;24;80t\x1b[?1;2;1R"
    for queries in (after(asked), after(*(bytes([byte]) for byte in asked)), after(answers, asked)):
        assert queries.answer_all() == answers and queries.answer_all() == b""


def test_only_the_first_answer_reaches_the_program():
    queries = after(b"\x1b[6n")
    assert queries.without_second_answers(b"a\x1b[7;7Rb\x1b[9;9Rc") == b"a\x1b[7;7Rbc"
    assert queries.answer_all() == b""
    queries.note_output(b"\x1b[6n")
    assert queries.answer_all() and queries.without_second_answers(b"\x1b[7;7R") == b""


def test_a_question_that_the_terminal_passed_over_is_not_answered_late():
    queries = after(b"\x1b[18t\x1b[c")
    assert queries.without_second_answers(b"\x1b[?62c") == b"\x1b[?62c" and not queries.has_open


def test_shift_f3_is_a_key_unless_the_position_was_just_asked_for(monkeypatch):
    assert after().without_second_answers(b"\x1b[1;2R") == b"\x1b[1;2R"
    queries = after(b"\x1b[6n")
    queries.answer_all()
    assert queries.without_second_answers(b"\x1b[1;2R") == b""
    monkeypatch.setattr("sup.worker.terminal._LATE_ANSWER", -1)
    assert queries.without_second_answers(b"\x1b[1;2R") == b"\x1b[1;2R"
