"""Whatever record a host sends is either refused, or harmless to every front end."""

from dataclasses import replace

import pytest

from sup.protocol import codec
from sup.protocol.task import Task
from sup.supervisor.cli.commands import show
from sup.supervisor.daemon.runners.far.mirror import checked_record
from sup.supervisor.display import wording
from sup.supervisor.display.table import table_lines
from sup.supervisor.tools import replies

NOON = "2026-01-01T12:00:00.000000Z"
RUNNING = Task(id="task_1", type="shell", status="running", command=["a"], created_at=NOON, started_at=NOON)
ENDED = replace(RUNNING, status="failed", reason="exit", exit_code=1, ended_at=NOON)
ODD = [
    None,
    "",
    "x",
    "\x1b[2J\udcff\0",
    "\ud800",
    0,
    -1,
    10**18 - 1,
    1e308,
    -1e308,
    True,
    [],
    [""],
    ["\ud800"],
]
ODD += ["2026-01-01", "2026-01-01T12:00:00", "1970-01-01T00:00:00+23:00", "8999-01-01T00:00:00Z"]
ODD += ["2026-01-01\ud80012:00:00.000000Z", "8999-01-01T00:00:00.000000Z"]
ODD += ["killed", "completed", "queued", "paused", "signal", "lost", "needs_input", "idle", "SIGKILL"]
WORDINGS = [
    wording.duration_of,
    wording.command_line,
    wording.state_of,
    wording.state_word,
    wording.ending_of,
    wording.has_fault,
    wording.purpose_of,
    wording.title_of,
    wording.standing_of,
    replies.standing,
]


def accepted_records(sound, field):
    for value in ODD:
        try:
            record = checked_record(codec.decode(Task, vars(sound) | {field: value}))
        except ValueError:
            continue
        yield replace(record, host="box")


@pytest.mark.parametrize("field", sorted(vars(RUNNING).keys() - {"id", "type", "unreachable_since"}))
def test_a_record_that_is_accepted_can_be_shown(field):
    for sound in (RUNNING, ENDED, replace(RUNNING, type="agent", agent="a", activity="idle")):
        assert checked_record(sound) == sound
        for record in accepted_records(sound, field):
            assert (record.ended_at or "").isascii()  # SQLite refuses a lone surrogate.
            assert len(table_lines([record], 80, True, None)) == 2
            assert "task_1" in replies.table([record], 0).text
            show._print_record(record)
            for words in WORDINGS:
                words(record)
