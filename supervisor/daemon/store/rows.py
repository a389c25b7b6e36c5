"""Maps a row to its columns and back."""

import json
import sys
from collections.abc import Mapping
from hashlib import blake2b
from typing import TypeVar

from sup.protocol import codec
from sup.protocol.events import Plain, make_event
from sup.protocol.jobspec import JobSpec
from sup.protocol.labels import values_label
from sup.protocol.messages.reports import Ending
from sup.protocol.task import SLURM, Reason, Task, need_of, timestamp
from sup.protocol.text import shortened, visible
from sup.supervisor.daemon.model.row import Origin, Row
from sup.supervisor.daemon.model.state import Ended, Far, State

# The texts come as bytes, because SQLite would refuse the whole row for one that is no longer UTF-8.
SELECT_ROW = """
SELECT number, CAST(origin AS BLOB), CAST(spec AS BLOB), CAST(state AS BLOB)
FROM tasks LEFT JOIN specs USING (number) WHERE number = ?
"""
# A row whose state is damaged reads as lost, whatever its record says.
RECORD = "CASE WHEN json_valid(record) AND json_valid(state) THEN CAST(record AS BLOB) END"
SELECT_RECORD = f"SELECT {RECORD} FROM tasks WHERE number = ?"
NOTE_REPORTED = """
UPDATE tasks SET reported = max(?, (SELECT max(seq) FROM sqlite_sequence))
WHERE number = ? AND reported IS NULL AND ended_at NOT NULL
    AND ifnull(CASE WHEN json_valid(state) THEN json_extract(state, '$.attempt') END, 1) = ?
"""
INSERT_SPEC = "INSERT INTO specs VALUES (?, ?, ?)"
SAVE_TASK = """
INSERT INTO tasks (
    status, active, ended_at, end_order, replaced, needs_user, record, state, number,
    name, type, queue, cwd, search, environment, parent, auxiliary, host, far_key, service, submitted_from, priority
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (number) DO UPDATE SET
    name = excluded.name, search = excluded.search, parent = excluded.parent, far_key = excluded.far_key,
    priority = excluded.priority
"""
SAVE_STATE = """
UPDATE tasks SET status = ?1, active = ?2, ended_at = ?3,
    end_order = CASE WHEN ended_at IS ?3 THEN end_order ELSE ?4 END,
    reported = CASE WHEN ended_at IS ?3 THEN reported END,
    replaced = ?5, needs_user = ?6, record = ?7, state = ?8
WHERE number = ?9
"""
_LONGEST_SEARCH = 16384

_Part = TypeVar("_Part")


def spec_columns(row: Row) -> tuple[object, ...]:
    """Gives the values for INSERT_SPEC."""
    return row.number, codec.encode(row.origin), codec.encode(row.spec)


def state_columns(row: Row, end_order: int) -> tuple[object, ...]:
    """Gives the values for SAVE_STATE. `end_order` is stored only if the task has ended since the last save."""
    phase, is_active = row.shown_phase, row.is_active
    ended_at = phase.ending.ended_at if isinstance(phase, Ended) else None
    if isinstance(phase, Far) and phase.record:
        ended_at = phase.record.ended_at
    return (
        row.status,
        is_active,
        ended_at,
        end_order if ended_at else None,
        row.state.replaced_by is not None and not (row.state.holds_work or row.is_live),
        bool(ended_at and (need_of(row.task) if row.is_agent else row.has_failed and row.delivered_task)),
        None if is_active else codec.encode(row.task),
        codec.encode(row.state),
        row.number,
    )


def task_columns(row: Row, end_order: int) -> tuple[object, ...]:
    """Gives the values for SAVE_TASK, which adds a row, or else writes what `labels_of` covers."""
    spec = row.spec
    words = [row.id, row.name, row.state.description, spec.agent.name if spec.agent else None, spec.worktree]
    words += [*spec.command[:_LONGEST_SEARCH], values_label(spec.values)]
    return (
        *state_columns(row, end_order),
        row.name,
        "agent" if spec.agent else "shell",
        row.group,
        visible(row.spec.cwd),
        visible(shortened(" ".join(filter(None, words)), _LONGEST_SEARCH)).casefold(),
        row.origin.environment,
        row.state.parent,
        row.is_auxiliary,
        SLURM if spec.is_for_slurm else spec.host,
        row.far.key if row.far else None,
        spec.is_service,
        spec.submitted_from and visible(spec.submitted_from),
        row.priority,
    )


def labels_of(state: State) -> tuple[object, ...]:
    """Gives the parts of a state that seldom change, and that have columns beyond those of SAVE_STATE."""
    far_key = state.phase.key if isinstance(state.phase, Far) else None
    return state.name, state.description, state.parent, state.priority, far_key


def read_row(number: int, origin: bytes | None, spec: bytes | None, state: bytes | None) -> Row:
    """Gives the row. One that is damaged comes as a lost task, so that it can be listed, read and removed."""
    known_origin = _read_or_none(origin, Origin)
    known_spec = _read_or_none(spec, JobSpec)
    known_state = _read_or_none(state, State)
    if known_origin and known_spec and known_state:
        return Row(number, known_spec, known_origin, known_state)
    known_origin = known_origin or Origin(
        token="", created_at=timestamp(), environment="", depth=1, config=None, started_by=""
    )
    ending = Ending(Reason.LOST, "lost, because its row in tasks.db is damaged", known_origin.created_at)
    known_spec = known_spec or JobSpec(command=[], cwd="/")
    # The task may turn out to be running, and then goes on with this state.
    lost = State(
        phase=Ended(ending=ending),
        parent=None,
        max_running=sys.maxsize,
        description=known_spec.description,
        terminal_size=known_spec.pty,
    )
    return Row(number, known_spec, known_origin, lost)


def read_record(stored: bytes | None) -> Task | None:
    return _read_or_none(stored, Task)


def _read_or_none(stored: bytes | None, kind: type[_Part]) -> _Part | None:
    try:
        return codec.decode(kind, json.loads(stored or b""))
    except ValueError:
        return None


def draft_of(event: Mapping[str, object]) -> str:
    """Writes what follows an event's number, which is its first key."""
    return codec.encode(event).partition(",")[2]


class Environment:
    """Holds a task's variables as they are stored. Tasks with the same variables share one copy."""

    def __init__(self, variables: dict[str, str]) -> None:
        self.text = json.dumps(variables, sort_keys=True)
        self.digest = digest_of(self.text.encode())


def digest_of(text: bytes) -> str:
    return blake2b(text, digest_size=16).hexdigest()


class NewRows:
    """Lays new rows out ahead of their commit, so that storing thousands at once holds the loop up only briefly.

    The environments are those of theirs that may not be stored yet.
    """

    def __init__(self, environments: list[Environment], *rows: Row) -> None:
        self.environments = environments
        self.rows: list[Row] = []
        self.specs: list[tuple[object, ...]] = []
        self.tasks: list[tuple[object, ...]] = []
        self.events: list[str] = []
        for row in rows:
            self.add(row)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self.specs.append(spec_columns(row))
        self.tasks.append(task_columns(row, 0))
        self.events.append(draft_of(make_event(0, row.origin.created_at, Plain("created"), row.task, None)))
