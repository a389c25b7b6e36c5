"""Holds the table of tasks. Every change to a task goes through `Table.apply`, which stores it."""

import json
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from sup.protocol import events
from sup.protocol.errors import Code, SupError
from sup.protocol.events import Event
from sup.protocol.home import without_ours
from sup.protocol.messages.queries import Near
from sup.protocol.task import DEFAULT_GROUP, Task, task_number
from sup.protocol.text import visible
from sup.protocol.wire import new_id
from sup.supervisor.daemon.model import effects, facts
from sup.supervisor.daemon.model.row import MOST_DEPENDENCIES, Reach, Row
from sup.supervisor.daemon.model.transitions import advance
from sup.supervisor.daemon.store import rows
from sup.supervisor.daemon.store.database import Database
from sup.supervisor.daemon.store.rows import Environment, NewRows, digest_of
from sup.supervisor.daemon.store.side_tables import (
    Events,
    KeptWorktrees,
    RemovedSteps,
    Replays,
    ReplayStep,
    Results,
    StoredGroups,
    StoredHosts,
)
from sup.worker.system.loop import Loop, Timer, warn

# A waiting request names its topics. A topic is an object that changes, such as a row, or one of these.
NEW_EVENTS = "events"
NEW_PERMISSION_REQUEST = "permission requests"
NEW_UNMET_NEED = "unmet needs"
NEW_FAILURE = "failures"
SETS_AT_REST = "sets at rest"

_SYNC_DELAY = 0.1
_RETRY_DELAY = 2.0
_ENDED_ROWS_KEPT = 32


def new_token(number: int) -> str:
    """Makes the value by which a task's processes are known. `Table.holder_of` finds the row by its number."""
    return f"{number}-{new_id()}"


class Consequences(NamedTuple):
    """Holds what one change of a row leaves for the rest of the supervisor to do."""

    row: Row
    effects: list[effects.Effect]
    events: list[Event]


class Table:
    """Keeps the active rows in memory and loads the others on demand. Changes are committed once a turn."""

    def __init__(self, loop: Loop, database: Database, boot: str) -> None:
        self.boot = boot
        self.events = Events(database)
        self.replays = Replays(database)
        self.results = Results(database)
        self.groups = StoredGroups(database)
        self.worktrees = KeptWorktrees(database)
        self.hosts = StoredHosts(database)
        self.removed_steps = RemovedSteps(database)
        self.failures = 0  # This counts the tasks that have failed or been killed under this supervisor.
        self.reach: dict[str, Reach] = defaultdict(Reach)
        self.last_reserved = 0  # A batch that is being prepared has the numbers up to this.
        self.consequences: deque[Consequences] = deque()
        self.changed_topics: set[Hashable] = set()
        self._database = database
        self._loaded: WeakValueDictionary[int, Row] = WeakValueDictionary()
        self._unsaved: dict[int, Row] = {}
        self._relabelled: set[Row] = set()
        # Tasks that follow each other tend to share their variables, so the last ones are kept, with their digest.
        self._last_read: tuple[str | None, dict[str, str]] = None, {}
        # Those who follow events ask for a task just after its end, so the latest rows stay loaded for them.
        self._just_ended: deque[Row] = deque(maxlen=_ENDED_ROWS_KEPT)
        # The tasks of a batch all come after the same others, which would be loaded anew for each.
        self._steps: deque[Row] = deque(maxlen=MOST_DEPENDENCIES)
        self._must_sync = False
        # The last supervisor may have died between a removal and its erasure.
        self._must_erase = True
        self._late_sync = Timer(loop, database.sync)
        self._retry = Timer(loop, self.commit)
        latest = database.read("SELECT coalesce(max(end_order), 0) FROM tasks")[0][0]
        # A wait remembers ends whose tasks were removed or restarted since, and would take a new end for one of those.
        given = self.replays.all_of(ReplayStep.GIVEN_ENDS).values()
        self._last_end_order: int = max([latest, *(order or 0 for ends in given for order in ends)])
        stored = self.select("active ORDER BY number")
        self.active: dict[int, Row] = {row.number: row for row in stored if row.is_active}
        # A damaged row reads as ended, and its columns must say the same.
        self._unsaved = {row.number: row for row in stored if not row.is_active}
        # These were active, so a recovery may still find their tasks running.
        self.damaged = set(self._unsaved.values())
        self.needy = {row for row in self.active.values() if row.unmet_need}

    # Reading

    def read(self, query: str, *parameters: object) -> list[Any]:
        self._save_rows()
        return self._database.read(query, *parameters)

    def select(self, condition: str, *parameters: object) -> list[Row]:
        return list(filter(None, map(self.get, self.numbers(condition, *parameters))))

    def numbers(self, condition: str, *parameters: object) -> list[int]:
        return [number for (number,) in self.read(f"SELECT number FROM tasks WHERE {condition}", *parameters)]

    def ended_record(self, number: int) -> Task | None:
        """Gives the record of a task that is not active, if possible without loading its row."""
        stored = None if number in self._loaded else self._database.read(rows.SELECT_RECORD, number)
        if record := stored and rows.read_record(stored[0][0]):
            return record
        return row.task if (row := self.get(number)) else None

    def get(self, number: int | None) -> Row | None:
        if number is None:
            return None
        row = self._loaded.get(number)
        if row is None and (found := self._database.read(rows.SELECT_ROW, number)):
            row = self._load(rows.read_row(*found[0]))
        return row

    def _load(self, row: Row) -> Row:
        self._loaded[row.number] = row
        row.reach = self.reach[row.spec.host] if row.spec.host else None
        return row

    def exists(self, row: Row) -> bool:
        return self._loaded.get(row.number) is row

    def find(self, reference: str, near: Near | None = None) -> Row | None:
        """Finds a task by its id, as `last`, by its name or as `GROUP/NAME`. It raises for an ambiguous name.

        A name is looked for `near` first. Then a live task comes before the latest that has ended.
        """
        if (number := task_number(reference)) is not None:
            return self.get(number)
        if reference.lower() == "last":
            return next(iter(self.select("NOT auxiliary ORDER BY number DESC LIMIT 1")), None)
        group, slash, name = reference.partition("/")
        if near and (row := self._in_directory(reference, near) or self.named(reference, near.group)):
            return row
        # A name may have a slash of its own.
        qualified = self.named(name, group) if slash else None
        live = self.select(
            "name = ? AND NOT replaced AND ended_at IS NULL ORDER BY number", visible(reference)
        )
        by_group = {row.group: row for row in live}
        if qualified and (qualified.is_live or not live):
            return qualified
        if len(by_group) > 1:
            choices = " or ".join(f"{row.group}/{row.name} ({row.id})" for row in by_group.values())
            raise SupError(
                Code.INVALID, f"{reference} could mean {len(by_group)} live tasks; write {choices}"
            )
        return live[-1] if live else self.named(reference, None)

    def _in_directory(self, name: str, near: Near) -> Row | None:
        """Tells projects apart in the default group, which they all share."""
        if near.group != DEFAULT_GROUP:
            return None
        condition = "name = ? AND queue = ? AND NOT replaced AND ? IN (cwd, submitted_from)"
        found = self.select(
            f"{condition} ORDER BY number DESC", visible(name), near.group, visible(near.directory)
        )
        return next((row for row in found if not row.state.replaced_by), None)

    def named(self, name: str, group: str | None) -> Row | None:
        """Finds the task that a name stands for in a group, or in any."""
        order = "ORDER BY ended_at NOT NULL, replaced, number DESC LIMIT 1"
        found = self.select(
            f"name = ? AND queue = coalesce(?, queue) {order}", visible(name), group and visible(group)
        )
        if not found:
            return None
        # A task whose worktree holds work is not left out, but its name has passed on all the same.
        latest = self.get(self.latest(found[0].number))
        return latest if latest and latest.name == name else found[0]

    def live_named(self, name: str, group: str) -> list[Row]:
        """Gives the live tasks of a name in a group. There are two only while one replaces the other."""
        condition = "name = ? AND queue = ? AND NOT replaced AND ended_at IS NULL ORDER BY number"
        return self.select(condition, visible(name), visible(group))

    def latest(self, number: int) -> int:
        """Follows a task's replacements to the last, also through those that have been removed."""
        known = set()
        while number not in known:
            known.add(number)
            if not (row := self._loaded.get(number)) and (row := self.get(number)):
                self._steps.append(row)
            number = (row.state if row else self.removed_steps.get(number)).replaced_by or number
        return number

    def earlier(self, row: Row) -> list[Row]:
        """Gives the tasks that the row comes after now.

        A replacement stands for the task that it replaced, and a removed task's own predecessors stand for it.
        """
        return [other for other in self._direct_predecessors(row) if self._may_precede(other, row)]

    def stand_in(self, row: Row, number: int) -> int:
        """Gives the task that the row waits for in the place of this one, which is itself unless it was replaced."""
        latest = self.latest(number)
        other = self.get(latest) if latest != number else None
        return latest if other and self._may_precede(other, row) else number

    def _may_precede(self, other: Row, row: Row) -> bool:
        """A replacement may itself come after the row, and the two would then wait for each other."""
        reached, known = [other], {other}
        for each in reached if other.number > row.number else ():
            fresh = [earlier for earlier in self._direct_predecessors(each) if earlier not in known]
            known.update(fresh)
            reached += fresh
        return row not in known

    def _direct_predecessors(self, row: Row) -> list[Row]:
        found, known, numbers = [], {row.number}, list(row.after)
        for number in map(self.latest, numbers):
            if number not in known:
                known.add(number)
                if other := self.get(number):
                    found.append(other)
                else:
                    numbers += self.removed_steps.get(number).earlier
        return found

    def holder_of(self, token: str) -> Row | None:
        row = self.get(task_number(token.partition("-")[0]))
        return row if row and row.origin.token == token else None

    def ancestors(self, row: Row) -> Iterator[Row]:
        current: Row | None = row
        while current and (current := self.get(current.state.parent)):
            yield current

    def children(self, row: Row) -> list[Row]:
        return self.select("parent = ? ORDER BY number", row.number)

    def with_descendants(self, roots: Iterable[Row]) -> list[Row]:
        """Gives the rows and all below them, also below those that have ended."""
        found = level = dict.fromkeys(roots)
        while level:
            parents = json.dumps([row.number for row in level])
            children = self.select(
                "parent IN (SELECT value FROM json_each(?)) ORDER BY parent, number", parents
            )
            level = {child: None for child in children if child not in found}
            found |= level
        return list(found)

    def environment_of(self, row: Row, with_own: bool = True) -> dict[str, str]:
        if self._last_read[0] != row.origin.environment:
            self._last_read = row.origin.environment, self._read_environment(row)
        # The tasks of a batch share what is stored, though each may have variables of its own.
        return self._last_read[1] | without_ours(row.spec.env if with_own else {})

    def _read_environment(self, row: Row) -> dict[str, str]:
        query = "SELECT CAST(variables AS BLOB) FROM environments WHERE digest = ?"
        stored = self.read(query, row.origin.environment)
        if not stored or digest_of(stored[0][0]) != row.origin.environment:
            cause = f"the environment of {row.id} in {self._database.path} is damaged"
            raise SupError(Code.STORAGE, f"{cause}; run its command anew")
        return dict(json.loads(stored[0][0]))

    @property
    def last_end_order(self) -> int:
        self._save_rows()
        return self._last_end_order

    def next_number(self) -> int:
        stored = self.read("SELECT coalesce(max(seq), 0) FROM sqlite_sequence")[0][0]
        return max(int(stored), self.last_reserved) + 1

    # Changing

    def apply(self, row: Row, fact: facts.Fact) -> None:
        """Changes the row as the fact demands. Its effects are left in `consequences`."""
        step = advance(row, fact, time.time(), self.boot)
        self.changed_topics.add(row)
        if step.state != row.state:
            if step.row.has_failed and row.is_live:
                self.failures += 1
                self.changed_topics.add(NEW_FAILURE)
            if rows.labels_of(step.state) != rows.labels_of(row.state):
                self._relabelled.add(row)
            row.state = step.state
            self._unsaved[row.number] = row
            if row.is_agent:
                self._note_need(row)
            if row.is_active:
                self.active[row.number] = row
            elif self.active.pop(row.number, None):
                self._just_ended.append(row)
        for order_id, result in step.results:
            self.results.add(row.number, order_id, result)
        stored = [self.events.add(*event) for event in step.events]
        if any(isinstance(event.change, events.NeedsInput) for event in step.events):
            self.changed_topics.add(NEW_PERMISSION_REQUEST)
        # A command is about to run on the strength of this commit, so it must outlast a power cut.
        self._must_sync |= effects.Launch() in step.effects
        # After a power cut, an agent that has had a prompt must not pass for one that was idle.
        self._must_sync |= isinstance(fact, facts.Ordered) and row.is_kept and row.has_prompt_coming
        if step.effects or stored:
            self.consequences.append(Consequences(row, step.effects, stored))

    def _note_need(self, row: Row) -> None:
        if row.unmet_need:
            self.needy.add(row)
            self.changed_topics.add(NEW_UNMET_NEED)
        else:
            self.needy.discard(row)

    def add(self, new: NewRows, commit_with: Callable[[], None] | None = None) -> None:
        """Adds rows, which the caller then gives to the scheduler. They are committed with the turn's other changes.

        With `commit_with` they are committed at once, with what that writes, or else this raises and leaves no trace.
        """
        # What was pending is committed first, so that a failure discards nothing but these rows.
        if commit_with and not self.commit():
            raise self._not_stored(new)
        for environment in new.environments:
            self._write_environment(environment)
        first = new.rows[0].number
        self._database.write_many(("specs", first), rows.INSERT_SPEC, new.specs)
        self._database.write_many(("tasks", first), rows.SAVE_TASK, new.tasks)
        if commit_with:
            commit_with()
        self.events.add_drafts(new.events)
        if commit_with and not self.commit():
            self._database.discard()
            self.events.mark_discarded()
            raise self._not_stored(new)
        # The commit that ends this turn precedes the reply, so one sync serves both that and the launch.
        self._must_sync |= commit_with is not None
        for row in new.rows:
            self.active[row.number] = self._load(row)

    def _not_stored(self, new: NewRows) -> SupError:
        return SupError(Code.STORAGE, f"cannot store the task{'s' * (len(new.rows) > 1)}: {self.failure}")

    def enqueue(self, row: Row) -> None:
        """Has the scheduler look at a new row."""
        self.consequences.append(Consequences(row, [effects.TakeName(), effects.Enqueue()], []))

    def note_reported(self, number: int, attempt: int) -> None:
        """Notes that somebody has been told how this attempt ended, if it is the task's end and that is news."""
        self._save_rows()
        self._database.write(
            ("told", number, attempt), rows.NOTE_REPORTED, self.last_reserved, number, attempt
        )

    def sync_with_turn(self) -> None:
        """Has the commit that ends this turn outlast a power cut."""
        self._must_sync = True

    def _write_environment(self, environment: Environment) -> None:
        statement = (
            "INSERT INTO environments VALUES (?, ?) ON CONFLICT (digest) "
            "DO UPDATE SET variables = excluded.variables WHERE variables != excluded.variables"
        )
        self._database.write(environment.digest, statement, environment.digest, environment.text)

    def replace_environment(self, row: Row, environment: Environment) -> None:
        """Gives the task's later attempts other variables. The old ones may hold secrets, and are erased."""
        old, row.origin = row.origin.environment, replace(row.origin, environment=environment.digest)
        self._write_environment(environment)
        number, origin, _ = rows.spec_columns(row)
        write = self._database.write
        write(("origin", number), "UPDATE specs SET origin = ? WHERE number = ?", origin, number)
        write(
            ("variables", number),
            "UPDATE tasks SET environment = ? WHERE number = ?",
            environment.digest,
            number,
        )
        self._drop_if_unused(old)
        self._must_erase = True

    def _drop_if_unused(self, digest: str) -> None:
        self._database.write(
            ("unused", digest),
            "DELETE FROM environments WHERE digest = ? AND NOT EXISTS "
            "(SELECT 1 FROM tasks WHERE environment = digest)",
            digest,
        )

    def remove(self, row: Row) -> None:
        """Deletes a row that is not active. Its children pass to its parent, whose kill still reaches them."""
        for child in (children := self.children(row)):
            self.apply(child, facts.Reparented(row.state.parent))
        # Their ends were this task's business, and must not turn up in the user's next wait.
        for child in children:
            statement = "UPDATE tasks SET reported = 0 WHERE number = ? AND ended_at NOT NULL"
            self._database.write(("reported", child.number), statement, child.number)
        self.events.add(events.Plain("removed"), row.task)
        self.events.erase_texts(row.id)
        self.removed_steps.add(row)
        self.changed_topics.add(row)
        self._unsaved.pop(row.number, None)
        del self._loaded[row.number]
        self.results.remove_all_of(row.number)
        write = self._database.write
        write(row.number, "DELETE FROM tasks WHERE number = ?", row.number)
        write(("spec", row.number), "DELETE FROM specs WHERE number = ?", row.number)
        self._drop_if_unused(row.origin.environment)

    @property
    def failure(self) -> str | None:
        """Says why the last commit failed, and what to do, if it did."""
        return self._database.failure

    def erase_removed(self) -> None:
        """Sees to it that the next commit leaves no trace of removed rows in the database's files."""
        self._must_erase = True

    def commit(self) -> bool:
        """Commits what has changed. If the disk is full, it returns False and tries again later."""
        self._save_rows()
        if not (self._database.has_changes or self._must_sync or self._must_erase):
            return True
        failed_before = self._database.failure
        if not self._database.commit():
            if not failed_before:
                warn(f"cannot store changes, and keeps them in memory: {self._database.failure}")
            self._retry.set_within(_RETRY_DELAY)
            if self._must_sync:
                # A new row was committed earlier, and its id is about to be sent.
                self._database.sync()
            return False
        if self._must_sync:
            self._must_sync = False
            self._database.sync()
        else:
            self._late_sync.set_within(_SYNC_DELAY)
        if self._must_erase:
            self._must_erase = not self._database.empty_journal()
        self.events.mark_committed()
        self.changed_topics.add(NEW_EVENTS)
        return True

    def _save_rows(self) -> None:
        if not self._unsaved:
            return
        unsaved, self._unsaved = self._unsaved, {}
        relabelled, self._relabelled = self._relabelled, set()
        for row in unsaved.values():
            # A request that was parked may still change a row that has been removed meanwhile.
            if self.exists(row):
                self._last_end_order += not row.is_live
                write = self._database.write
                write(row.number, rows.SAVE_STATE, *rows.state_columns(row, self._last_end_order))
                if row in relabelled:
                    write(
                        ("labels", row.number), rows.SAVE_TASK, *rows.task_columns(row, self._last_end_order)
                    )
