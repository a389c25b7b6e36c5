"""One request as a handler sees it: who sent it, under which settings, and which rows it means."""

from collections.abc import Callable
from functools import cached_property

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.task import task_id, task_number
from sup.protocol.text import shortened
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.server import Envelope, Waiting
from sup.supervisor.daemon.settings import Settings, load_settings
from sup.supervisor.daemon.supervisor import Supervisor


def unknown_task(reference: str) -> SupError:
    number = task_number(reference)
    shown = shortened(reference, 80) if number is None else task_id(number)
    return SupError(Code.NOT_FOUND, f"no such task: {shown}; `sup tasks --all` lists them")


def describe_state(row: Row) -> str:
    return (
        f"{row.task.id} is {row.task.status}"
        if row.task.live
        else f"{row.task.id} has ended ({row.task.status})"
    )


class Call:
    def __init__(self, supervisor: Supervisor, envelope: Envelope) -> None:
        self.supervisor = supervisor
        self.table = supervisor.table
        self.crew = supervisor.crew
        self.scheduler = supervisor.scheduler
        self.envelope = envelope
        self.id = envelope.id or ""

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.envelope.config)

    @cached_property
    def caller(self) -> Row | None:
        """The task that the request comes from."""
        return self.table.holder_of(self.envelope.caller) if self.envelope.caller else None

    @cached_property
    def lineage(self) -> list[Row]:
        return [self.caller, *self.table.ancestors(self.caller)] if self.caller else []

    @cached_property
    def agent(self) -> Row | None:
        """The nearest agent that the request comes from inside of."""
        return next((row for row in self.lineage if row.task.type == "agent"), None)

    def may_change(self, row: Row) -> bool:
        return self.agent is None or self.agent in self.table.ancestors(row)

    def check_may_change(self, row: Row) -> None:
        if self.agent and not self.may_change(row):
            raise SupError(
                Code.FORBIDDEN,
                f"{self.agent.task.id} may stop or write to its own descendants only, and {row.task.id} is not one",
            )

    def forbid_agents(self, action: str) -> None:
        if self.agent:
            raise SupError(Code.FORBIDDEN, f"an agent may not {action}; ask the user to")

    @property
    def asker(self) -> str:
        return self.caller.task.id if self.caller else "the user"

    def row(self, reference: str) -> Row:
        """For a request that only reads, and so may mean another task when it is sent again."""
        row = self.table.find(reference)
        if row is None:
            raise unknown_task(reference)
        return row

    def pin(self, choose: Callable[[], list[Row | None]]) -> list[Row | None]:
        """A request that is sent again must mean the same tasks, though `last` or a name has moved on."""
        key = self.id + " rows"
        numbers = self.table.history.recall(key)
        if numbers is not None:
            return [self.table.get(number) for number in numbers]
        rows = choose()
        self.table.history.remember(key, [row and row.number for row in rows])
        return rows

    def targets(self, references: list[str]) -> list[Row | None]:
        def choose() -> list[Row | None]:
            return [self.table.find(reference) for reference in references]

        return choose() if all(task_number(reference) for reference in references) else self.pin(choose)

    def target(self, reference: str) -> Row:
        """The row that a request is to change."""
        (row,) = self.targets([reference])
        if row is None:
            raise unknown_task(reference)
        self.check_may_change(row)
        return row

    def waits_for(self, rows: list[Row]) -> None:
        self.scheduler.note_wait(self.lineage, rows)

    def everything(self, wanted: Callable[[Row], bool], group: str | None) -> list[Row]:
        """The active rows that `--all` or `--group` means: never the caller or its ancestors."""
        self.scheduler.groups.named(group)
        rows = self.pin(
            lambda: [
                row
                for _, row in sorted(self.table.active.items())
                if wanted(row) and group in (None, row.group) and row not in self.lineage
            ]
        )
        return [row for row in rows if row]

    def ask_worker(self, row: Row, op: str, request_id: str = "", /, **arguments: object) -> Waiting[Json]:
        """Stores a request for the row's worker, and waits for the answer if there is a worker yet."""
        request_id = request_id or self.id

        def is_pending() -> bool:
            return any(request["id"] == request_id for request in row.requests)

        if not is_pending() and self.table.history.recall(request_id) is None:
            if not row.task.live or not (row.is_attended or op == "prompt"):
                raise SupError(Code.WRONG_STATE, describe_state(row), row.task)
            self.crew.request(row, {"id": request_id, "op": op} | arguments)
        while is_pending():
            if not row.is_attended:
                return {}
            yield [row]
        answer = self.table.history.recall(request_id)
        if "error" in answer:
            raise SupError(answer["error"]["code"], f"{row.task.id}: {answer['error']['message']}", row.task)
        return dict(answer.get("result") or {})
