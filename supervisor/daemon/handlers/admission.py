"""Takes a new task into the table, or says why not."""

from sup.protocol.errors import Code, SupError
from sup.protocol.home import DAEMON_VARIABLE, TOKEN_VARIABLE
from sup.protocol.lifecycle import Status
from sup.protocol.task import task_id, task_number, timestamp
from sup.protocol.text import one_line
from sup.protocol.units import format_size
from sup.protocol.wire import new_id
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.new_agent import check_family_size
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.database import free_space
from sup.worker.system.identity import BOOT

_LONGEST_NAME = 100
_MOST_DEPENDENCIES = 1000  # the end of each one rewrites the row, which lists them all
_LEAST_FREE_SPACE = 128 * 1024
_OURS = (DAEMON_VARIABLE, TOKEN_VARIABLE, "SUP_TASK", "SUP_SLOT")


def admit(call: Call, row: Row, environment: dict[str, str], parent: Row | None) -> int:
    """Gives the row its number and its place in the family, and stores it."""
    task = row.task
    if parent and parent.stop:
        raise SupError(Code.WRONG_STATE, f"{parent.task.id} is being killed, and may start no more tasks")
    if len(row.awaits) > _MOST_DEPENDENCIES:
        raise SupError(
            Code.LIMIT,
            f"a task may come after at most {_MOST_DEPENDENCIES} others; "
            "put those in a group, and begin its command with `sup wait --group NAME &&`",
        )
    row.depth = parent.depth + 1 if parent else 1
    task.parent = parent.task.id if parent else None
    check_room(call, row)
    row.number = call.table.next_number()
    row.token = f"{row.number}-{new_id()}"
    row.config, row.started_by, row.queued_in = call.envelope.config, call.asker, BOOT
    task.id, task.status, task.created_at = task_id(row.number), Status.QUEUED, timestamp()
    task.command, task.cwd = row.spec["command"], row.spec["cwd"]
    task.attempt, task.leftovers, task.dropped_bytes, task.seen = 1, 0, 0, True
    call.table.add(row, {key: value for key, value in environment.items() if key not in _OURS}, call.id)
    call.scheduler.submit(row)
    return row.number


def check_room(call: Call, row: Row) -> None:
    """For a new task, and for an ended one that is to be live again."""
    settings, where = call.settings, call.envelope.config
    _check_name(call, row.task.name)
    if row.depth > settings.max_depth:
        raise SupError(
            Code.LIMIT,
            f"tasks may be nested {settings.max_depth} deep, and this one would be deeper; "
            f"do the work without a new task, or raise max_depth in {where}",
        )
    if row.task.type == "agent" and (parent := call.table.get(row.parent_number)):
        check_family_size(call, parent)
    group = call.scheduler.groups.named(row.task.group)
    row.max_running = settings.max_running
    may_queue = group.parallel or group.is_paused or row.awaits
    if not may_queue and call.scheduler.running >= settings.max_running:
        raise SupError(
            Code.LIMIT,
            f"{settings.max_running} tasks are running, which is the limit; "
            f"wait for one, queue it in a group, or raise max_running in {where}",
        )
    home = call.supervisor.home.path
    if (free := free_space(home)) < _LEAST_FREE_SPACE:
        raise SupError(
            Code.STORAGE,
            f"no space left on the disk of {home} ({format_size(free)} free); free some, as with `sup clean`",
        )


def _check_name(call: Call, name: str | None) -> None:
    if name is None:
        return
    if task_number(name) is not None or name.lower() == "last":
        raise SupError(Code.INVALID, f"the name {name!r} would be taken for an id; choose another")
    if not 0 < len(name) <= _LONGEST_NAME or name != one_line(name).strip() or name.startswith("-"):
        raise SupError(
            Code.INVALID,
            f"a name has 1 to {_LONGEST_NAME} printable characters, with no dash first and no space at an end",
        )
    holder = call.table.find(name)
    if holder and holder.task.live:
        raise SupError(
            Code.NAME_TAKEN,
            f"{holder.task.id} is live under the name {name}; kill it, or choose another name",
        )
