"""Gives a handler the context of its request: who sent it, under which settings, and which rows it means."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from sup.protocol.errors import TASK, Code, Fault, SupError, as_still_possible
from sup.protocol.home import Home
from sup.protocol.hosts import RELAY
from sup.protocol.messages import orders
from sup.protocol.messages.daemon import DaemonStatus
from sup.protocol.messages.queries import Near
from sup.protocol.messages.reports import Answer
from sup.protocol.task import DEFAULT_GROUP, Status, Task, task_id, task_number
from sup.protocol.text import likely, shortened
from sup.protocol.wire import Envelope
from sup.supervisor.daemon.batches import Batches
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.old_workers import refusal_for
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.scheduler import Scheduler
from sup.supervisor.daemon.names import check_is_not_foreign
from sup.supervisor.daemon.runners import Runner
from sup.supervisor.daemon.runners.far.runner import FarHosts
from sup.supervisor.daemon.runners.local.runner import LocalRunner
from sup.supervisor.daemon.runners.slurm.runner import SlurmRunner
from sup.supervisor.daemon.settings import Settings, load_settings
from sup.supervisor.daemon.slices import Waiting, in_slices
from sup.supervisor.daemon.stopping import THE_USER
from sup.supervisor.daemon.store.queries import has_far_rows_in, recent_names
from sup.supervisor.daemon.store.side_tables import ReplayStep
from sup.supervisor.daemon.store.table import NEW_UNMET_NEED, SETS_AT_REST, Table


class Runners(NamedTuple):
    """Holds the three places in which tasks run."""

    local: LocalRunner
    slurm: SlurmRunner
    far: FarHosts

    def of(self, row: Row) -> Runner:
        return self.far if row.spec.host else self.slurm if row.spec.is_for_slurm else self.local


class Parts(NamedTuple):
    """Holds all that handlers may use of the supervisor."""

    home: Home
    table: Table
    scheduler: Scheduler
    runners: Runners
    is_mirrored: bool
    batches: Batches
    daemon_status: Callable[[], DaemonStatus]
    warnings: Callable[[], list[str]]
    stop_daemon: Callable[[], None]


def wrong_state(row: Row, remedy: str | None = None) -> SupError:
    state = f"{TASK} is {row.status}" if row.is_live else f"{TASK} has ended ({row.status})"
    return SupError(Code.WRONG_STATE, f"{state}; {remedy}" if remedy else state, row.task)


def check_takes_orders(row: Row) -> None:
    if row.has_old_worker:
        raise refusal_for(row)


class Call:
    """Stands for one request while it is being handled."""

    def __init__(self, parts: Parts, envelope: Envelope, notices: list[str]) -> None:
        self.notices = notices
        self.parts = parts
        self.table = parts.table
        self.scheduler = parts.scheduler
        self.far_hosts = parts.runners.far
        self.id = envelope.id or ""
        self.config = envelope.config
        self._token = envelope.caller
        self._directory = envelope.directory

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.config)

    # Who asks, and what they may do

    @cached_property
    def caller(self) -> Row | None:
        """Gives the task that the request comes from, if it comes from one."""
        return self.table.holder_of(self._token) if self._token else None

    @cached_property
    def lineage(self) -> list[Row]:
        """Gives the calling task and its ancestors."""
        return [self.caller, *self.table.ancestors(self.caller)] if self.caller else []

    @cached_property
    def agent(self) -> Row | None:
        """Gives the nearest agent that the request comes from inside of."""
        return next((row for row in self.lineage if row.is_agent), None)

    @property
    def is_person(self) -> bool:
        """Says whether the request is the user's or their script's, and neither an agent's nor a merge's."""
        return not any(row.is_agent or row.spec.role for row in self.lineage)

    @property
    def is_relay(self) -> bool:
        return self.parts.is_mirrored and self._token == RELAY

    @property
    def agent_permissions(self) -> str | None:
        conversation = self.agent.state.conversation if self.agent else None
        return conversation.permissions if conversation else None

    @property
    def on_option(self) -> str:
        """Gives the option with which the user names this supervisor's groups, if they sit at another machine."""
        return f" --on {route.name}" if self.parts.is_mirrored and (route := self.parts.home.route()) else ""

    @property
    def asker(self) -> str:
        return self.caller.id if self.caller else THE_USER

    def may_change(self, row: Row) -> bool:
        return self.agent is None or self.agent in self.table.ancestors(row)

    def check_may_change(self, row: Row) -> None:
        if self.agent and not self.may_change(row):
            raise SupError(
                Code.FORBIDDEN,
                f"{self.agent.id} may stop or write to its own descendants only, and {row.id} is not one",
            )

    def forbid_agents(self, action: str) -> None:
        if self.agent:
            raise SupError(Code.FORBIDDEN, f"an agent may not {action}; ask the user to")

    # Acting once, though the request may be sent again after a crash

    def has_taken(self, step: ReplayStep) -> bool:
        return self.table.replays.recall(self.id, step) is not None

    def note_taken(self, step: ReplayStep) -> None:
        """Notes a step. The note is committed together with what the step has changed."""
        self.table.replays.remember(self.id, step, [])

    def choose_once(self, choose: Callable[[], list[int | None]]) -> list[int | None]:
        """Makes the request mean the same tasks each time, though `last` or a name may have moved on."""
        if (numbers := self.table.replays.recall(self.id, ReplayStep.CHOSEN)) is None:
            self.table.replays.remember(self.id, ReplayStep.CHOSEN, numbers := choose())
        return numbers

    def send_order(self, row: Row, order: orders.Order, if_ended: str | None = None) -> Waiting[Answer]:
        """Stores an order for the row's worker, and waits for its answer.

        Only a prompt can be left for a queued task. `if_ended` is the remedy to name if it is too late.
        """

        def is_pending() -> bool:
            return any(pending.id == order.id for pending in row.state.orders)

        if not is_pending() and self.table.results.get(Answer, order.id) is None:
            if not row.is_live or not (row.has_worker or isinstance(order, orders.Prompt)):
                raise wrong_state(row, if_ended)
            if error := self.obstacle(row):
                raise error
            if not (isinstance(order, orders.Resume) and row.status == Status.PAUSED):
                check_takes_orders(row)
            self.table.apply(row, facts.Ordered(order))
        while is_pending():
            if not row.has_worker:
                return Answer()
            yield from self.await_worker(row)
        answer = self.table.results.get(Answer, order.id)
        if answer is None:
            raise self.unknown_task(row.id)
        if answer.error:
            raise SupError(answer.error.code, f"{TASK}: {answer.error.wording}", row.task)
        return answer

    def obstacle(self, row: Row) -> SupError | None:
        return self.parts.runners.of(row).obstacle(row)

    def await_worker(self, row: Row) -> Waiting[None]:
        """Waits for a change that the row's worker owes, and raises if that worker is out of reach."""
        if error := self.obstacle(row):
            raise as_still_possible(error)
        yield [row]

    # Which rows it means

    def unknown_task(self, reference: str) -> SupError:
        number = task_number(reference)
        shown = shortened(reference, 80) if number is None else task_id(number)
        guess = likely(reference, [*recent_names(self.table), "last"]) if number is None else None
        remedy = f"did you mean {guess}?" if guess else "`sup tasks --all` lists them"
        if reference in self.scheduler.groups.by_name:
            remedy = f"that is a group, and `sup tasks -g {shown} -q` lists its tasks"
        return SupError(Code.NOT_FOUND, f"no such task: {shown}; {remedy}")

    def _find(self, reference: str, near: Near | None = None) -> Row | None:
        row = self.table.find(reference, near)
        is_by_name_alone = (
            row and row.name == reference and not (near and near.group == row.group != DEFAULT_GROUP)
        )
        if row and is_by_name_alone and self._directory:
            check_is_not_foreign(self.table, row, self._directory)
        return row

    def row(self, reference: str, near: Near | None = None) -> Row:
        """Finds the row for a request that only reads, and so may mean another task when it is sent again."""
        row = self._find(reference, near)
        # With its replacement removed, an earlier task of the name says nothing of the present.
        if row is None or (near and row.state.replaced_by and task_number(reference) is None):
            raise self.unknown_task(reference)
        return row

    def targets(self, references: list[str]) -> list[Row | None]:
        return list(
            map(self.table.get, self._with_names_found(references, list(map(task_number, references))))
        )

    def _with_names_found(self, references: list[str], numbers: list[int | None]) -> list[int | None]:
        def find(reference: str, number: int | None) -> int | None:
            return number or (row.number if (row := self._find(reference)) else None)

        return numbers if all(numbers) else self.choose_once(lambda: list(map(find, references, numbers)))

    def target(self, reference: str) -> Row:
        """Finds the row that a request is to change."""
        (row,) = self.targets([reference])
        if row is None:
            raise self.unknown_task(reference)
        self.check_may_change(row)
        return row

    def numbers_of(self, references: list[str]) -> Waiting[list[int | None]]:
        """Does what `targets` does, but loads no row for an id, and so gives a number even if it has no task."""
        return self._with_names_found(references, (yield from in_slices(task_number, references)))

    def targets_or_errors(self, references: list[str]) -> Waiting[tuple[list[Row], list[Fault]]]:
        """Finds the rows that a request may change, and gives an error for each other reference."""
        rows, errors = [], []

        def take(pair: tuple[str, int | None]) -> None:
            reference, row = pair[0], self.table.get(pair[1])
            try:
                if row is None:
                    raise self.unknown_task(reference)
                self.check_may_change(row)
                rows.append(row)
            except SupError as error:
                errors.append(Fault.of(error))

        yield from in_slices(take, zip(references, (yield from self.numbers_of(references)), strict=True))
        return rows, errors

    def record_of(self, row: Row) -> Task:
        """Gives a record for a reply that may be sent turns later, when the worker could have another task."""
        self.parts.runners.local.note_shown(task := row.task)
        return task

    def records_by_number(self, numbers: Iterable[int]) -> Waiting[list[Task]]:
        """Leaves out a task that is removed meanwhile."""

        def record(number: int) -> Task | None:
            row = self.table.active.get(number)
            return self.record_of(row) if row else self.table.ended_record(number)

        return list(filter(None, (yield from in_slices(record, numbers))))

    def until_at_rest(self, group: str | None) -> Waiting[None]:
        """Waits for a kill or a restart of many tasks in the group, of which a selection would see only a part."""
        while self.scheduler.has_set_aside(group):
            yield [SETS_AT_REST]

    def check_group(self, name: str | None) -> None:
        """Raises unless this machine or some host has a group of this name, as a selection needs."""
        if name is None or name in self.scheduler.groups.by_name or self.far_hosts.with_group(name):
            return
        # A host that is away, or has been removed, may still have tasks in it here.
        if not has_far_rows_in(self.table, name):
            self.scheduler.groups.named(name, "make it with `sup group NAME --parallel N`")

    def select_all(self, wanted: Callable[[Row], bool], group: str | None) -> Waiting[list[int]]:
        """Finds the active tasks that `--all` or `--group` means, which are never the caller's own lineage.

        A live check or setup is left out, since a wait or a kill reaches it through its task.
        """
        self.check_group(group)
        yield from self.until_at_rest(group)
        numbers = self.choose_once(
            lambda: [
                number
                for number, row in self.table.active.items()
                if group in (None, row.group)
                and wanted(row)
                and row not in self.lineage
                and not (row.is_auxiliary and row.is_live)
            ]
        )
        return sorted(filter(None, numbers))

    def waits_for(self, rows: list[Row]) -> None:
        """Tells the scheduler that the caller waits for these tasks, so that it can lend them its slot."""
        self.scheduler.note_wait(self.lineage, rows)

    def await_change(self, topics: Sequence[Hashable], awaited: list[Row]) -> Waiting[None]:
        """Waits for a change to one of the topics. It raises if the `awaited` are held up by an agent's unmet need."""
        in_the_way = set(self.scheduler.precedence.with_dependencies(awaited) if self.table.needy else ())
        for row in sorted(self.table.needy, key=lambda row: row.number):
            # A one-shot agent stays for its one-shot children.
            staying = itertools.takewhile(lambda each: each.is_awaited, [row, *self.table.ancestors(row)])
            if not (in_the_way.isdisjoint([row, *staying]) or row.state.stop or row.state.plan):
                raise SupError(Code.VERSION, f"{TASK} {row.task.detail}", row.task)
        yield [*topics, NEW_UNMET_NEED]
