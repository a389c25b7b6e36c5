"""Checks durations, sizes and piped prompts in the forms that people write."""

import pytest

from sup.protocol.units import format_exact_duration, parse_age, parse_duration, parse_size
from sup.supervisor import SupError
from sup.supervisor.client.prompts import decode_prompt

DURATIONS = {
    0.5: ["500ms", "500 milliseconds", ".5", "0.5 sec", "0:00:00.5"],
    30: ["30", "30s", "30sec", "30 Secs", " 30 seconds\r\n", "30."],
    300: ["5m", "5M", "5min", "5 mins", "5\u00a0minutes", "00:05:00"],
    5400: ["1h30m", "1H30M", "1.5h", "1hr 30min", "1 hour, 30 minutes", "1 hour and 30 minutes", "1:30:00"],
    129600: ["1day 12hrs", "1.5 days", "36:00:00", "1-12:00:00"],
    1209600: ["2w", "2 weeks", "2wk"],
}


def refusal(parse, value):
    with pytest.raises(SupError) as raised:
        parse(value)
    assert raised.value.code == "invalid"
    return raised.value.message


@pytest.mark.parametrize("seconds", DURATIONS)
def test_a_duration_is_read_however_it_is_spelled(seconds):
    assert {text: parse_duration(text) for text in DURATIONS[seconds]} == dict.fromkeys(
        DURATIONS[seconds], seconds
    )


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("1:30", "ambiguous; write 1h30m for hours, or 1m30s for minutes"),
        ("00:05", "0h5m for hours, or 0m5s"),
        ("1,5h", "ambiguous"),
        ("1,000", "ambiguous"),
        ("1 month", "30d"),
        ("2mo", "30d"),
        ("1y", "365d"),
        ("1h30", "every number a unit"),
        ("99999999w", "too long"),
        (float("inf"), "too long"),
        *[(value, "like 90s") for value in ("", "soon", "-5m", "1:75:00", "5 miles", "1e3", "1 5m", -1)],
        (float("nan"), "like 90s"),
    ],
)
def test_an_unclear_duration_is_refused_with_the_way_to_write_it(value, advice):
    assert advice in refusal(parse_duration, value)


def test_an_age_refuses_only_the_m_that_may_mean_months():
    assert "write 2m for minutes, or 60d for months" in refusal(parse_age, "2M")
    for text in ("1 M", "1M2D", "1M 2 days", "0.5M"):
        assert "ambiguous" in refusal(parse_age, text)
    clear = {"1m": 60, "1MIN": 60, "1Min": 60, "1H1M": 3660, "1M30S": 90, "500MS": 0.5, "1D": 86400, 7: 7}
    assert {value: parse_age(value) for value in clear} == clear


def test_a_size_is_read_however_it_is_spelled():
    for value in (
        "512M",
        "512 MB",
        "512mib",
        "512Mi",
        "0.5G",
        ".5 gigs",
        "512 megabytes",
        "536870912 bytes",
        2**29,
    ):
        assert parse_size(value) == 2**29, value
    assert [parse_size(value) for value in ("0", "0G", "2048B", 2048.5)] == [0, 0, 2048, 2048]


@pytest.mark.parametrize(
    ("value", "advice"),
    [("0.5", "less than a byte"), (0.5, "unit"), ("0.0001K", "less than a byte"), ("1,5G", "ambiguous")]
    + [(value, "like 512K") for value in ("", "G", "-1", "50%", "4 gigabits")],
)
def test_an_unclear_size_is_refused_with_the_way_to_write_it(value, advice):
    assert advice in refusal(parse_size, value)


@pytest.mark.parametrize("parse", [parse_duration, parse_age, parse_size])
def test_a_huge_value_gets_a_short_refusal(parse):
    assert len(refusal(parse, "1s" * 1_000_000 + "!")) < 200


@pytest.mark.parametrize("text", ["0s", "0.01s", "5s", "1m30.5s", "1h30s", "2d3h4m5s", "400d"])
def test_a_limit_is_written_in_full(text):
    assert format_exact_duration(parse_duration(text)) == text


def test_a_piped_prompt_is_the_same_whichever_editor_saved_it():
    text = "Fix the café page.\n\nThen test it.\n"
    assert (
        decode_prompt(text.replace("\n", "\r\n").encode("utf-8-sig")) == decode_prompt(text.encode()) == text
    )
    assert "UTF-8" in refusal(decode_prompt, text.encode("utf-16"))
