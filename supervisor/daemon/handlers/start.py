"""Admits a new task, or says why not."""

import resource
import shutil
import signal

from sup.protocol.errors import Code, SupError
from sup.protocol.home import DAEMON_VARIABLE, TOKEN_VARIABLE
from sup.protocol.lifecycle import Reason, Status
from sup.protocol.shapes import Json
from sup.protocol.spec import Spec
from sup.protocol.task import Task, task_id, task_number, timestamp
from sup.protocol.text import one_line
from sup.protocol.units import format_size, parse_duration
from sup.protocol.wire import new_id
from sup.supervisor.daemon.handlers.call import Call, unknown_task
from sup.supervisor.daemon.handlers.newagent import check_family_size, make_agent
from sup.supervisor.daemon.kinship import is_telling
from sup.supervisor.daemon.row import Row
from sup.supervisor.daemon.settings import check_output_cap
from sup.supervisor.daemon.switchboard import Waiting, check_arguments

_LONGEST_NAME = 100
_LONGEST_DESCRIPTION = 4096
_LARGEST_COMMAND = 2 * 1024 * 1024
_LEAST_FREE_SPACE = 128 * 1024
_OURS = (DAEMON_VARIABLE, TOKEN_VARIABLE, "SUP_TASK")


def run(
    call: Call,
    command: list[str],
    cwd: str,
    environment: dict[str, str],
    umask: int,
    limits: dict[str, int],
    name: str | None,
    description: str | None,
    no_parent: bool | None,
    stdin: bool | None,
    pty: list[int] | None,
    stop_signal: int | None,
    time_limit: float | None,
    grace: float | None,
    max_output: int | None,
    overrides: dict[str, str] | None,
    agent: Json | None,
    worktree: str | None,
    worktree_path: str | None,
    inherit: bool | None,
    foreground: bool | None,
) -> Waiting[Json]:
    if (number := call.table.history.recall(call.id)) is None:
        settings = call.settings
        if no_parent:
            call.forbid_agents("start a task outside its own family")
        if inherit and call.agent:
            environment = call.table.environment_of(call.agent) | {"PWD": cwd}
            umask, limits = call.agent.spec["umask"], call.agent.spec["limits"]
        spec = Spec(
            command=command,
            cwd=cwd,
            umask=umask & 0o777,
            limits={
                key: soft
                for key, soft in limits.items()
                if key.startswith("RLIMIT_") and hasattr(resource, key)
            },
            stdin=bool(stdin),
            pty=pty,
            stop_signal=stop_signal or signal.SIGTERM,
            time_limit=time_limit,
            grace=settings.grace if grace is None else parse_duration(grace),
            max_output=settings.max_output if max_output is None else check_output_cap(max_output),
        )
        task = Task(
            type="shell", name=name, description=description, worktree=worktree, worktree_path=worktree_path
        )
        if agent is not None:
            environment |= make_agent(call, task, spec, **check_arguments("run", make_agent, agent, skip=3))
        environment |= overrides or {}
        _check_spec(spec, environment)
        number = admit(
            call, task, spec, environment, None if no_parent else call.caller, bool(foreground)
        ).number
    return (yield from until_started(call, number))


def admit(
    call: Call,
    task: Task,
    spec: Spec,
    environment: dict[str, str],
    parent: Row | None,
    foreground: bool = False,
) -> Row:
    check_name(call, task.name)
    if len(task.description or "") > _LONGEST_DESCRIPTION:
        raise SupError(Code.INVALID, f"a description may have at most {_LONGEST_DESCRIPTION} characters")
    depth = parent.depth + 1 if parent else 1
    check_room(call, parent, depth)
    if task.type == "agent" and parent:
        check_family_size(call, parent)
    number = call.table.next_number()
    task.id, task.status, task.created_at = task_id(number), Status.QUEUED, timestamp()
    task.command, task.cwd, task.parent = spec["command"], spec["cwd"], parent.task.id if parent else None
    task.attempt, task.leftovers, task.dropped_bytes, task.seen = 1, 0, 0, True
    row = Row(number, task, spec, token=f"{number}-{new_id()}", environment="", depth=depth)
    row.config, row.started_by, row.is_foreground = call.envelope.config, call.asker, foreground
    call.table.add(row, {key: value for key, value in environment.items() if key not in _OURS}, call.id)
    call.supervisor.kinship.tell_parent(row)
    call.crew.launch(row)
    return row


def until_started(call: Call, number: int) -> Waiting[Json]:
    row = call.table.get(number)
    if row is None:
        raise unknown_task(str(number))
    while row.task.live and row.main is None:
        yield [row]
    # A one-shot parent must know of its sub-agent before its turn can end.
    while (parent := call.table.get(row.parent_number)) and is_telling(parent, row):
        yield [parent]
    if row.task.reason == Reason.START_FAILED:
        raise SupError(Code.START_FAILED, f"{row.task.id} failed to start: {row.task.detail}", row.task)
    return row.task.to_dict()


def check_name(call: Call, name: str | None) -> None:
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


def _check_spec(spec: Spec, environment: dict[str, str]) -> None:
    command = spec["command"]
    if not command or not command[0]:
        raise SupError(Code.INVALID, "the command is empty; give one, as in `sup run make test`")
    if sum(len(word) + 1 for word in command) > _LARGEST_COMMAND:
        raise SupError(Code.TOO_LARGE, "a command may have at most 2 MiB; put it in a script")
    if any("\0" in text for text in (*command, spec["cwd"], *environment, *environment.values())):
        raise SupError(Code.INVALID, "a command, a directory and an environment cannot hold a NUL character")
    if any(not key or "=" in key for key in environment):
        raise SupError(Code.INVALID, "the name of a variable cannot be empty or hold '='")
    if not spec["cwd"].startswith("/"):
        raise SupError(Code.INVALID, "the directory must be an absolute path")
    if spec["time_limit"] is not None and parse_duration(spec["time_limit"]) == 0:
        raise SupError(Code.INVALID, "a time limit of 0 would end the task at once; leave it out for none")
    if spec["stop_signal"] not in signal.valid_signals():
        raise SupError(Code.INVALID, f"{spec['stop_signal']} is not a signal")
    if spec["pty"] is not None and (
        len(spec["pty"]) != 2 or not all(0 < size < 65536 for size in spec["pty"])
    ):
        raise SupError(Code.INVALID, "a terminal's size is its columns and rows")


def check_room(call: Call, parent: Row | None, depth: int) -> None:
    settings, where = call.settings, call.envelope.config
    if parent and parent.stop:
        raise SupError(Code.WRONG_STATE, f"{parent.task.id} is being killed, and may start no more tasks")
    if depth > settings.max_depth:
        raise SupError(
            Code.LIMIT,
            f"tasks may be nested {settings.max_depth} deep, and this one would be deeper; "
            f"do the work without a new task, or raise max_depth in {where}",
        )
    attended = call.crew.attended
    if (
        len(attended) >= settings.max_running
        and sum(row.task.live for row in attended) >= settings.max_running
    ):
        raise SupError(
            Code.LIMIT,
            f"{settings.max_running} tasks are running, which is the limit; "
            f"wait for one, or raise max_running in {where}",
        )
    home = call.supervisor.home.path
    if (free := shutil.disk_usage(home).free) < _LEAST_FREE_SPACE:
        raise SupError(
            Code.STORAGE,
            f"no space left on the disk of {home} ({format_size(free)} free); free some, as with `sup clean`",
        )
