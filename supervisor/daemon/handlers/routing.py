"""Takes a request to its handler, or to the host that has its task, since that host alone decides."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from sup.protocol.errors import TASK, Code, SupError
from sup.protocol.messages import Request, Sending, TaskRequest
from sup.protocol.messages.agents import AnswerPermission, AnswerQuestion, SendPrompt
from sup.protocol.messages.control import Resume, Set
from sup.protocol.messages.submit import Rerun
from sup.protocol.messages.waiting import WaitUntilIdle
from sup.protocol.messages.worktrees import Errand
from sup.protocol.task import Status
from sup.protocol.wire import Envelope
from sup.supervisor.daemon.handlers.admission import check_name_is_free
from sup.supervisor.daemon.handlers.call import Call, wrong_state
from sup.supervisor.daemon.handlers.host_settings import settings_of_host
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.runners.far.host import FarHost
from sup.supervisor.daemon.server import OTHER_CODE_REMEDY, read_arguments
from sup.supervisor.daemon.slices import Waiting
from sup.supervisor.daemon.store.side_tables import ReplayStep

_Reply = TypeVar("_Reply")
_Function = Callable[[Call, Any], _Reply | Waiting[_Reply]]
_MOST_SENDS = 3
# A command that can do without a host's answer waits this many seconds for it.
_GLANCE = 3.0
# A run or a kill is stored, so its command stops waiting for a slow host after this many seconds.
STORED_PATIENCE = 30.0


class Handler(NamedTuple):
    kind: type[Request[Any]]
    function: Callable[[Call, Any], object]


HANDLERS: dict[str, Handler] = {}


def handles(kind: type[Request[_Reply]]) -> Callable[[_Function[_Reply]], _Function[_Reply]]:
    """Registers a function for a request. mypy checks that it gives the reply which the request declares."""

    def register(function: _Function[_Reply]) -> _Function[_Reply]:
        HANDLERS[kind.op] = Handler(kind, function)
        return function

    return register


def dispatch(call: Call, envelope: Envelope) -> object:
    handler = HANDLERS.get(envelope.op)
    if handler is None:
        raise SupError(Code.BAD_MESSAGE, f"unknown operation {envelope.op[:40]!r}; {OTHER_CODE_REMEDY}")
    request = read_arguments(handler.kind, envelope, strict=True)
    if isinstance(request, TaskRequest) and must_forward(call, request):
        return forward(call, request)
    return handler.function(call, request)


def must_forward(call: Call, request: TaskRequest[Any]) -> bool:
    """Says whether a host has the task. Raises for what can be done neither there nor here."""
    row = call.table.find(request.id)
    if not (row and row.spec.host) or (isinstance(request, Rerun) and request.synced):
        return False
    if call.far_hosts.holder_of(row):
        # What has ended needs no host in order to say so.
        return row.is_live or not isinstance(request, WaitUntilIdle)
    if row.far and isinstance(request, Resume | SendPrompt | Errand):
        raise no_longer_there(call, row)
    if row.is_live and isinstance(request, SendPrompt | Errand):
        raise wrong_state(row, f"try again once {row.spec.host} has it")
    return False


def no_longer_there(call: Call, row: Row) -> SupError:
    if row.spec.host not in call.far_hosts.by_name:
        return wrong_state(row, f"its host was removed, and `sup host add {row.spec.host}` brings that back")
    return wrong_state(row, f"{row.spec.host} no longer has it, and `sup rerun {row.id}` starts it anew")


def forward(call: Call, request: TaskRequest[Any]) -> Waiting[Any]:
    is_wait = request.sending is Sending.WAIT
    row = call.row(request.id) if request.reads_only else call.target(request.id)
    host = call.far_hosts.named(row.spec.host or "")
    # The request must not overtake the task itself.
    while row.far and not row.far.record and row.is_live:
        if not is_wait and not (host.is_connected or host.is_worth_waiting_for):
            raise host.unreachable()
        yield [row, host]
    if not row.far:
        raise wrong_state(row)
    if isinstance(request, Errand) and not request.reads_only:
        yield from _only_once(call, row)
    pinned = replace(_pinned(call, row, request), id=row.far.id)
    return (yield from ask(call, host, pinned, [row], sending=request.sending))


def _only_once(call: Call, row: Row) -> Waiting[None]:
    """Refuses a request that its client has sent again after a crash, since a relay would not know it for the same."""
    if call.has_taken(ReplayStep.FORWARDED):
        cause = f"the supervisor was replaced while {row.spec.host} had the request; `sup tasks` shows what came of it"
        raise SupError(Code.UNAVAILABLE, cause, row.task, may_take_effect=True)
    call.note_taken(ReplayStep.FORWARDED)
    yield []


def _pinned(call: Call, row: Row, request: TaskRequest[Any]) -> TaskRequest[Any]:
    """Checks what only this side knows. An answer names the request that its giver can have seen."""
    shown = row.task.request
    match request:
        case AnswerPermission(permission_id=None) | AnswerQuestion(question_id=None) if not shown:
            raise SupError(
                Code.WRONG_STATE, f"{TASK}: no request is pending; `sup show` says what is", row.task
            )
        case AnswerPermission(permission_id=None):
            return replace(request, permission_id=shown)
        case AnswerQuestion(question_id=None):
            return replace(request, question_id=shown)
        case Rerun():
            return replace(request, host_settings=settings_of_host(call, row.spec.host or ""))
        case Set():
            for key, name in request.values.items():
                if key.lower() == "name" and name and name != row.name:
                    check_name_is_free(call, name, row.group)
        case Resume() | SendPrompt() if row.name and not row.is_live:
            check_name_is_free(call, row.name, row.group)
    return request


def ask(
    call: Call,
    host: FarHost,
    request: Request[_Reply],
    about: Iterable[Row] = (),
    *,
    step: str = "",
    sending: Sending = Sending.AGAIN,
) -> Waiting[_Reply]:
    """Gives the host's reply, with local records in it. `step` tells the requests of one call apart.

    If the link breaks, the request is sent again on the next. Only a wait sits out a host that stays away.
    """
    rows, sends, is_wait = list(about), 0, sending is Sending.WAIT
    host.try_now()
    with host.deadline(_GLANCE if sending is Sending.GLANCE else None) as deadline:
        while call.far_hosts.named(host.name) is host and not deadline.has_passed:
            if not host.is_connected:
                if not (is_wait or host.is_worth_waiting_for):
                    break
                yield [host, deadline, *rows[:1]]
                continue
            exchange = host.send(call.id + step, request, [row.far.number for row in rows if row.far])
            sends += 1
            while not (exchange.is_over or deadline.has_passed):
                yield [exchange, deadline]
            if exchange.reply:
                call.notices += exchange.reply.notices
                if exchange.reply.error:
                    raise exchange.reply.error.as_error()
                result: _Reply = exchange.reply.result
                return result
            if not is_wait:
                if sending is Sending.ONCE or sends == _MOST_SENDS:
                    break
                host.try_now()
    raise host.unreachable(may_take_effect=sends > 0 and not request.reads_only)


def by_host(call: Call, rows: Iterable[Row]) -> dict[FarHost, list[Row]]:
    """Groups the rows by the host that has them, and leaves out those that no host has."""
    found: dict[FarHost, list[Row]] = {}
    for row in rows:
        if row.far and (host := call.far_hosts.holder_of(row)):
            found.setdefault(host, []).append(row)
    return found


def far_ids(rows: Iterable[Row]) -> list[str]:
    return [row.far.id for row in rows if row.far]


def until_handed_over(call: Call, row: Row) -> Waiting[bool]:
    """Waits until the task's host says that it runs or why it waits. Gives False if that host is away or slow."""

    def is_on_its_way() -> bool:
        if not (row.far and row.far.record):
            return row.far is not None or call.scheduler.is_leaving(row)
        task = row.far.record
        return not (task.why if task.status == Status.QUEUED else task.started_at or not task.live)

    if not (is_on_its_way() and (host := call.far_hosts.by_name.get(row.spec.host or ""))):
        return True
    with host.deadline(STORED_PATIENCE) as deadline:
        while is_on_its_way():
            if deadline.has_passed or not (host.is_connected or host.is_worth_waiting_for):
                return False
            yield [row, host, deadline]
    return True
