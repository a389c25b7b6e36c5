"""Makes a task of a request to run or rerun one."""

import resource
import signal
from copy import deepcopy

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Reason, Status
from sup.protocol.spec import Spec
from sup.protocol.task import Task, task_id
from sup.protocol.units import parse_duration
from sup.supervisor.daemon.child_updates import is_telling
from sup.supervisor.daemon.handlers.admission import admit
from sup.supervisor.daemon.handlers.call import Call, unknown_task
from sup.supervisor.daemon.handlers.new_agent import check_not_wider, make_agent
from sup.supervisor.daemon.model.restarts import DEFAULT_RESTARTS_ON_FAILURE, POLICIES
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.server import Waiting, check_arguments
from sup.supervisor.daemon.settings import check_output_cap

_LONGEST_DESCRIPTION = 4096
_LARGEST_COMMAND = 2 * 1024 * 1024
_LEAST_MEMORY = 1024 * 1024
_SIGNALS = signal.valid_signals()
_KEPT_BY_RERUN = (
    "type",
    "name",
    "description",
    "group",
    "priority",
    "worktree",
    "worktree_path",
    "agent",
    "permissions",
)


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
    group: str | None,
    priority: int | None,
    after: list[str] | None,
    restart: str | None,
    max_restarts: int | None,
    memory: int | None,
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
            memory=memory,
            grace=settings.grace if grace is None else parse_duration(grace),
            max_output=settings.max_output if max_output is None else check_output_cap(max_output),
        )
        task = Task(type="shell", name=name, description=description, group=group, priority=priority or 0)
        task.worktree, task.worktree_path = worktree, worktree_path
        if agent is not None:
            environment |= make_agent(call, task, spec, **check_arguments("run", make_agent, agent, skip=3))
        environment |= overrides or {}
        _check_spec(spec, environment)
        if len(description or "") > _LONGEST_DESCRIPTION:
            raise SupError(Code.INVALID, f"a description may have at most {_LONGEST_DESCRIPTION} characters")
        row = Row(0, task, spec, is_foreground=bool(foreground))
        row.awaits = list(dict.fromkeys(call.row(reference).number for reference in after or []))
        task.after = [task_id(number) for number in row.awaits]
        row.restart, row.max_restarts = _restart_policy(restart, max_restarts)
        number = admit(call, row, environment, None if no_parent else call.caller)
    return (yield from until_started(call, number))


def rerun(call: Call, id: str) -> Waiting[Json]:
    """A new task like an earlier one, which waits for nothing that the earlier one did."""
    if (number := call.table.history.recall(call.id)) is None:
        old = call.target(id)
        task = Task(**{key: getattr(old.task, key) for key in _KEPT_BY_RERUN}, after=[])
        if task.name and (holder := call.table.find(task.name)) and holder.task.live:
            task.name = None
        if "agent" in old.spec:
            check_not_wider(call, old.spec["agent"]["permissions"])
        row = Row(0, task, deepcopy(old.spec), restart=old.restart, max_restarts=old.max_restarts)
        number = admit(call, row, call.table.environment_of(old), call.caller)
    return (yield from until_started(call, number))


def until_started(call: Call, number: int) -> Waiting[Json]:
    """Or until it is known to be waiting for something."""
    row = call.table.get(number)
    if row is None:
        raise unknown_task(str(number))
    # A one-shot parent must know of its sub-agent before its turn can end.
    if row.task.live:
        call.supervisor.kinship.tell_parent(row)
    call.scheduler.run()
    while row.task.status == Status.RUNNING and row.main is None:
        yield [row]
    while (parent := call.table.get(row.parent_number)) and is_telling(parent, row):
        yield [parent]
    if row.task.reason == Reason.START_FAILED and row.main is None:
        raise SupError(Code.START_FAILED, f"{row.task.id} failed to start: {row.task.detail}", row.task)
    return row.task.to_dict()


def _restart_policy(restart: str | None, most: int | None) -> tuple[str | None, int | None]:
    policy = restart.lower() if restart else None
    if policy not in (None, *POLICIES):
        raise SupError(Code.INVALID, f"a task restarts {' or '.join(POLICIES)}, and not {restart!r}")
    if most is not None and (most < 0 or not policy):
        raise SupError(Code.INVALID, "--max-restarts takes a number from 0 up, and needs --restart")
    return policy, DEFAULT_RESTARTS_ON_FAILURE if most is None and policy == "on-failure" else most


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
    if spec["memory"] is not None and spec["memory"] < _LEAST_MEMORY:
        raise SupError(
            Code.INVALID, f"a memory limit of {spec['memory']} bytes is too small; write it like 500M or 4G"
        )
    if spec["stop_signal"] not in _SIGNALS:
        raise SupError(Code.INVALID, f"{spec['stop_signal']} is not a signal")
    if spec["pty"] is not None and (
        len(spec["pty"]) != 2 or not all(0 < size < 65536 for size in spec["pty"])
    ):
        raise SupError(Code.INVALID, "a terminal's size is its columns and rows")
