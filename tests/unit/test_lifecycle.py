"""The lifecycle table, against an expectation that shares nothing with it."""

import pytest

from sup.protocol.lifecycle import LIVE, Event, Reason, RefusedEvent, Status, advance, ending_event

GRID = """
status     start    pause   thaw     complete   fail    kill    retry
queued     running  -       -        -          failed  killed  -
running    -        paused  -        completed  failed  killed  queued
paused     -        -       running  completed  failed  killed  queued
completed  -        -       -        -          -       -       queued
failed     -        -       -        -          -       -       queued
killed     -        -       -        -          -       -       queued
"""
(_, *EVENTS), *ROWS = map(str.split, GRID.strip().splitlines())
EXPECTED = {
    (status, event): cell for status, *cells in ROWS for event, cell in zip(EVENTS, cells, strict=True)
}


def test_the_expectation_covers_every_status_and_event():
    assert set(EXPECTED) == {(status, event) for status in Status for event in Event}
    assert set(LIVE) == {"queued", "running", "paused"}


@pytest.mark.parametrize(("status", "event"), EXPECTED)
def test_an_event_leads_where_expected_or_is_refused(status, event):
    if EXPECTED[status, event] == "-":
        with pytest.raises(RefusedEvent, match=f"{status} task cannot {event}"):
            advance(status, Event(event))
    else:
        assert advance(status, Event(event)) == EXPECTED[status, event]


def test_only_a_request_kills_and_only_a_clean_exit_completes():
    ends = {
        (reason, code): advance("running", ending_event(reason, code)) for reason in Reason for code in (0, 3)
    }
    assert ends.pop(("exit", 0)) == "completed"
    assert ends.pop(("requested", 0)) == ends.pop(("requested", 3)) == "killed"
    assert set(ends.values()) == {"failed"}
