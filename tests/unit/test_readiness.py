"""Finding the text of `--ready`, and reading the time of `--at`."""

import time
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sup.protocol.errors import SupError
from sup.protocol.units import parse_moment
from sup.worker.readiness import TextWatch

PRINTED = "noise\n\x1b]0;title\x1b\\\x1b[1;32mprêt\x1b[0m (a.b) \x1b(Bon".encode()


@given(st.sets(st.integers(0, len(PRINTED))))
def test_the_text_is_found_however_the_output_is_cut_and_coloured(cuts):
    edges = sorted(cuts | {0, len(PRINTED)})
    pieces = [PRINTED[start:end] for start, end in zip(edges, edges[1:], strict=False)]
    for text, is_there in (("prêt (a.b) on", True), ("title", False), ("32m", False), ("(a.c)", False)):
        watch = TextWatch(text)
        assert any([watch.finds(piece) for piece in pieces]) == is_there  # noqa: C419


@pytest.mark.parametrize(
    ("text", "printed", "is_there"),
    [
        ("ready", "address already in use", False),
        ("ready", "al\x1b[1m\x1b[Kready, not_ready, éready", False),
        ("ready", "already ready", True),
        ("ready", "ready", True),
        ("ready", "[\x1b[32mready", True),
        ("ready", "loading\x1b[2K\x1b[1Gready", True),
        ("is up", "is\x1b[Cu\x1b[1mp", True),
        ("Listen", "Listening", True),
        ("80", "port 1080", False),
        (":80", "host:80", True),
        ("启动", "服务已启动", True),
    ],
)
def test_the_text_does_not_begin_inside_a_word(text, printed, is_there):
    data = printed.encode()
    for size in range(1, len(data) + 1):
        watch = TextWatch(text)
        assert any(watch.finds(data[start : start + size]) for start in range(0, len(data), size)) == is_there
    noise = b"\n\x1b[2mnoise\x1b[0m\n" * 100
    assert TextWatch(text).finds(noise + data + noise) == is_there


@pytest.fixture
def now(monkeypatch):
    """Noon on the day before the clocks go forward."""
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield datetime(2027, 3, 27, 12).timestamp()
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("typed", "words", "hours"),
    [
        ("13:30", "2027-03-27 13:30 CET", 1.5),
        (" 9:00", "2027-03-28 09:00 CEST", 20),
        ("12:00", "2027-03-28 12:00 CEST", 23),
        ("02:30", "2027-03-28 03:30 CEST", 14.5),
        ("+24h", "2027-03-28 13:00 CEST", 24),
        ("2027-03-29 0:00", "2027-03-29 00:00 CEST", 35),
        ("2027-03-27 14:00:00.0+02:00", "2027-03-27 13:00 CET", 1),
        ("2027-03-27 1330", "2027-03-27 13:30 CET", 1.5),
        ("2027-03-27t12:00z", "2027-03-27 13:00 CET", 1),
        (datetime(2027, 3, 27, 14), "2027-03-27 14:00 CET", 2),
    ],
)
def test_a_time_goes_by_the_local_clock(now, typed, words, hours):
    moment = parse_moment(typed, now)
    assert (moment.words, moment.seconds - now) == (words, hours * 3600)


def test_a_timedelta_is_a_delay_and_no_time_of_day(now):
    assert parse_moment(timedelta(hours=1), now).seconds == now + 3600


@pytest.mark.parametrize("typed", ["2027-03-27 11:59", "24:00", "3h", "9", "2027-02-30 09:00", "+x", "", 5])
def test_a_past_or_unclear_time_is_refused(now, typed):
    with pytest.raises(SupError):
        parse_moment(typed, now)


@pytest.mark.parametrize("rest", [" 09.30", " 09,30", " 09:30.5", " 09-15", "+02:00", " 0930.5"])
def test_a_time_after_a_date_is_not_misread(now, rest):
    with pytest.raises(SupError, match="is not a time"):
        parse_moment("2027-04-05" + rest, now)


def test_a_delay_in_what_may_be_months_is_refused(now):
    with pytest.raises(SupError, match="1m for minutes"):
        parse_moment("+1M", now)
