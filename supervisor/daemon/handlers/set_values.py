"""Handles `sup set`, which changes a task's name, priority, check, permissions or options."""

from dataclasses import dataclass, field

from sup.protocol.agent.options import MAIN_KEYS, PREFIX
from sup.protocol.errors import TASK, Code, SupError
from sup.protocol.job_checks import (
    check_check,
    check_name,
    check_permissions,
)
from sup.protocol.messages import orders
from sup.protocol.messages.control import (
    Set,
)
from sup.protocol.messages.reports import OptionsSet
from sup.protocol.task import Status, Task
from sup.protocol.text import shortened, suggestion
from sup.supervisor.daemon.handlers.admission import check_name_is_free
from sup.supervisor.daemon.handlers.agents import as_agent
from sup.supervisor.daemon.handlers.call import Call, wrong_state
from sup.supervisor.daemon.handlers.routing import handles
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.slices import Waiting
from sup.supervisor.daemon.tallies import note_new_check

_KEYS = ("name", "priority", "check", "permissions", "always", *MAIN_KEYS)


@dataclass
class _Wishes:
    """Holds the checked values of one request."""

    name: str | None = None
    priority: int | None = None
    permissions: str | None = None
    check: str | None = None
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
            case "check":
                wishes.check = value and check_check([value])[0]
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
    if wishes.check is not None:
        call.forbid_agents("change a check")
    row = as_agent(call.target(request.id)) if is_for_agent else call.target(request.id)
    _check_name(call, row, wishes.name)
    check = _check_to_keep(row, wishes)
    if wishes.options:
        yield from _set_options(call, row, wishes.options)
    if wishes.revokes_rules:
        order = orders.RevokeRules(call.id + "-rules", call.asker)
        yield from call.send_order(row, order, if_ended=f"`sup resume {TASK}` first, which starts no turn")
    held_by_worker = row.status in (Status.RUNNING, Status.PAUSED)
    if wishes.permissions and held_by_worker:
        yield from call.send_order(row, orders.SetPermissions(call.id, wishes.permissions))
    # A worktree's check must be changed even if one of its agents has a worker of another release.
    is_told = row.activity is not None and not (row.spec.worktree and row.has_old_worker)
    if wishes.check is not None and is_told:
        yield from call.send_order(row, orders.SetCheck(call.id + "-check", wishes.check))
    # Another task may have taken the name while the worker was awaited.
    _check_name(call, row, wishes.name)
    call.table.apply(row, facts.Changed(wishes.name, wishes.priority, wishes.permissions, check))
    if wishes.check is not None and row.spec.worktree_path:
        note_new_check(call.table, row.spec.worktree_path, wishes.check, row if is_told else None)
    call.scheduler.reorder(row)
    return row.task


def _check_to_keep(row: Row, wishes: _Wishes) -> str | None:
    """Gives the line that the task itself is to keep. The client writes a worktree's check to the worktree."""
    if wishes.check is None:
        return None
    if row.spec.worktree:
        return wishes.check if row.spec.agent and row.spec.agent.brings_check else None
    if not row.state.conversation:
        cause = f"{TASK} is a shell task without a worktree, so nothing would run its check"
        raise SupError(Code.UNSUPPORTED, f"{cause}; write `CMD && CHECK`", row.task)
    if wishes.check and (wishes.permissions or row.state.conversation.permissions) == "deny":
        raise SupError(
            Code.INVALID, "a check runs the agent's code unasked, so it cannot go with permissions=deny"
        )
    return wishes.check


def _check_name(call: Call, row: Row, name: str | None) -> None:
    if name and name != row.name:
        check_name_is_free(call, name, row.group)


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
