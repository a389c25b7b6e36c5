"""Defines `Client`, whose members docs/api.md lists. Each is a function of its subject's module."""

import functools
import os
from collections.abc import Callable
from typing import Concatenate, ParamSpec, Self, TypeVar

from sup.supervisor.client import (
    agents,
    batches,
    control,
    following,
    queries,
    removal,
    submit,
    sync,
    waiting,
    worktrees,
)
from sup.supervisor.client import groups as group_functions
from sup.supervisor.client import hosts as host_functions
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log import matching, task_log

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _method(
    function: Callable[Concatenate[Connection, _Arguments], _Result],
) -> Callable[Concatenate["Client", _Arguments], _Result]:
    @functools.wraps(function)
    def method(client: "Client", /, *args: _Arguments.args, **more: _Arguments.kwargs) -> _Result:
        return function(client._connection, *args, **more)

    return method


class Client:
    """Runs, watches and stops the tasks of one home. Threads may share it, and it survives a fork."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._connection = Connection(home)

    @property
    def home(self) -> str:
        return self._connection.home.path

    def close(self) -> None:
        """Ends this client's waits, in any thread, and refuses further calls. No task is affected."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    run = _method(submit.run)
    rerun = _method(submit.rerun)
    run_each = _method(batches.run_each)
    restart = _method(control.restart)
    restart_all = _method(control.restart_all)
    kill = _method(control.kill)
    kill_all = _method(control.kill_all)
    signal = _method(control.signal)
    interrupt = _method(control.interrupt)
    pause = _method(control.pause)
    resume = _method(control.resume)
    pause_all = _method(control.pause_all)
    resume_all = _method(control.resume_all)
    set = _method(control.set_values)
    set_permissions = _method(control.set_permissions)
    get = _method(queries.get)
    tasks = _method(queries.tasks)
    select = _method(queries.select)
    events = _method(following.events)
    wait = _method(waiting.wait)
    wait_all = _method(waiting.wait_all)
    wait_any = _method(waiting.wait_any)
    wait_ready = _method(waiting.wait_ready)
    wait_idle = _method(waiting.wait_idle)
    wait_match = _method(matching.wait_match)
    output = _method(task_log.output)
    stream = _method(task_log.stream)
    result = _method(task_log.result)
    send = _method(agents.send)
    ask = _method(agents.ask)
    take_back = _method(agents.take_back)
    approve = _method(agents.approve)
    deny = _method(agents.deny)
    answer = _method(agents.answer)
    options = _method(agents.options)
    presets = _method(agents.presets)
    diff = _method(worktrees.diff)
    fetch = _method(sync.fetch)
    merge = _method(worktrees.merge)
    push = _method(worktrees.push)
    remove = _method(removal.remove)
    clean = _method(removal.clean)
    groups = _method(group_functions.groups)
    group = _method(group_functions.group)
    remove_group = _method(group_functions.remove_group)
    hosts = _method(host_functions.hosts)
    add_host = _method(host_functions.add_host)
    remove_host = _method(host_functions.remove_host)
