"""Lists, makes and changes groups."""

import re
from collections import Counter

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Status
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.model.groups import Group
from sup.supervisor.daemon.model.row import DEFAULT_GROUP

_MOST_GROUPS = 1000
_MOST_PARALLEL = 100_000


def groups(call: Call) -> list[Json]:
    known = call.scheduler.groups
    queued = Counter(known.of(row) for row in call.table.active.values() if row.task.status == Status.QUEUED)
    return [
        _describe(group) | {"running": len(group.running), "queued": queued[group]}
        for _, group in sorted(known.by_name.items())
    ]


def _describe(group: Group) -> Json:
    return {"name": group.name, "parallel": group.parallel or None, "paused": group.is_paused}


def group(call: Call, name: str, parallel: int | None, paused: bool | None) -> Json:
    """Only a limit makes a group, so that a slip in the name of one to pause is an error."""
    known = call.scheduler.groups
    chosen = known.named(name) if parallel is None or name in known.by_name else _new_group(call, name)
    if parallel is not None or paused is not None:
        call.forbid_agents("change a group")
        if parallel is not None and not 0 <= parallel <= _MOST_PARALLEL:
            raise SupError(Code.INVALID, f"parallel is 1 to {_MOST_PARALLEL}, or 0 for no limit")
        chosen.parallel = chosen.parallel if parallel is None else parallel
        chosen.is_paused = chosen.is_paused if paused is None else paused
        known.save(chosen)
        call.table.history.add_event("group", {"id": None, "group": _describe(chosen)})
        call.scheduler.review_group(chosen, release_held=paused is False)
        call.scheduler.run()
    return next(entry for entry in groups(call) if entry["name"] == name)


def _new_group(call: Call, name: str) -> Group:
    if not re.fullmatch(r"\w[\w.-]{0,59}", name):
        raise SupError(
            Code.INVALID, "a group's name has up to 60 letters, digits, dots, dashes and underscores"
        )
    if len(call.scheduler.groups.by_name) >= _MOST_GROUPS:
        raise SupError(
            Code.LIMIT, f"there are {_MOST_GROUPS} groups; remove some with `sup group NAME --remove`"
        )
    return Group(name)


def remove_group(call: Call, name: str) -> None:
    call.forbid_agents("change a group")
    if call.table.history.recall(call.id):
        return
    chosen = call.scheduler.groups.named(name)
    if name == DEFAULT_GROUP:
        raise SupError(Code.INVALID, "the default group cannot be removed; --parallel 0 lifts its limit")
    if any(row.group == name and row.task.live for row in call.table.active.values()):
        raise SupError(
            Code.WRONG_STATE, f"{name} has live tasks; wait for them, or `sup kill --group {name}`"
        )
    call.scheduler.groups.remove(chosen)
    call.table.history.remember(call.id, True)
    call.table.history.add_event("group_removed", {"id": None, "group": _describe(chosen)})
