"""Handles `sup set`, which changes a task after its start."""

from dataclasses import dataclass, field

from sup.protocol.agent.options import MAIN_KEYS, PREFIX
from sup.protocol.errors import TASK, Code, SupError
from sup.protocol.job_checks import check_name, check_permissions
from sup.protocol.lifecycle import Status
from sup.protocol.messages import orders
from sup.protocol.messages.control import Set
from sup.protocol.messages.reports import OptionsSet
from sup.protocol.spelling import suggestion
from sup.protocol.task import Task
from sup.protocol.text import shortened
from sup.supervisor.daemon.handlers.admission import check_name_is_free
from sup.supervisor.daemon.handlers.agents import as_agent
from sup.supervisor.daemon.handlers.call import Call, wrong_state
from sup.supervisor.daemon.handlers.registry import handles
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.server import Waiting

_KEYS = ("name", "priority", "permissions", "always", *MAIN_KEYS)


@dataclass
class _Wishes:
    """Holds the checked values of one request."""

    name: str | None = None
    priority: int | None = None
    permissions: str | None = None
    revokes_rules: bool = False
    options: dict[str, str] = field(default_factory=dict)


def _read_wishes(values: dict[str, str]) -> _Wishes:
    wishes = _Wishes()
    for key, value in values.items():
        match key.lower():
            case "name":
                wishes.name = value and check_name(value)
            case "priority" if value.removeprefix("-").isdecimal() and len(value) <= 18:
                wishes.priority = int(value)
            case "priority":
                raise SupError(Code.INVALID, "a priority is a whole number, as in priority=10")
            case "permissions":
                wishes.permissions = check_permissions(value)
            case "always" if value.lower() == "none":
                wishes.revokes_rules = True
            case "always":
                raise SupError(
                    Code.INVALID, "always=none revokes the rules; `sup approve --always` makes one"
                )
            case main if main in MAIN_KEYS:
                wishes.options[main] = value
            case _ if key.startswith(PREFIX):
                wishes.options[key] = value
            case _:
                raise SupError(
                    Code.INVALID,
                    f"there is no key {shortened(key, 60)!r}; {suggestion(key, _KEYS)}the keys are "
                    f"{', '.join(_KEYS)} and {PREFIX}KEY",
                )
    return wishes


@handles(Set)
def set_values(call: Call, request: Set) -> Waiting[Task]:
    """Checks all that it can first, and then begins with the one step that an agent may refuse."""
    wishes = _read_wishes(request.values)
    is_for_agent = bool(wishes.permissions or wishes.revokes_rules or wishes.options)
    if is_for_agent:
        call.forbid_agents("change permissions, rules or options")
    row = as_agent(call.target(request.id)) if is_for_agent else call.target(request.id)
    _check_name(call, row, wishes.name)
    if wishes.options:
        yield from _set_options(call, row, wishes.options)
    if wishes.revokes_rules:
        order = orders.RevokeRules(call.id + "-rules", call.asker)
        yield from call.send_order(row, order, if_ended=f"`sup resume {TASK}` first, which starts no turn")
    held_by_worker = row.status in (Status.RUNNING, Status.PAUSED)
    if wishes.permissions and held_by_worker:
        yield from call.send_order(row, orders.SetPermissions(call.id, wishes.permissions))
    # Another task may have taken the name while the worker was awaited.
    _check_name(call, row, wishes.name)
    call.table.apply(row, facts.Changed(wishes.name, wishes.priority, wishes.permissions))
    call.scheduler.reorder(row)
    return row.task


def _check_name(call: Call, row: Row, name: str | None) -> None:
    if name and name != row.name:
        check_name_is_free(call, name)


def _set_options(call: Call, row: Row, values: dict[str, str]) -> Waiting[None]:
    while row.is_connecting:
        yield from call.await_worker(row)
    order = orders.SetOptions(call.id + "-options", values, call.asker)
    yield from call.send_order(row, order, if_ended="an agent takes options only while it runs")
    while (result := call.table.results.get(OptionsSet, order.id)) is None:
        if row.activity is None:
            raise wrong_state(row)
        yield from call.await_worker(row)
    if result.error:
        raise SupError(result.error.code, f"{TASK}: {result.error.wording}", row.task)
