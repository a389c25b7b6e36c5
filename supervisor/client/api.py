"""`Client`: every operation of sup. Methods that docs/api.md does not list serve the front ends only."""

import binascii
import contextlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, Unpack

from sup.protocol.errors import Code, SupError
from sup.protocol.home import Home
from sup.protocol.jsonvalues import Json
from sup.protocol.launch import supervisor_command
from sup.protocol.spec import INPUT_LIMIT
from sup.protocol.task import Task, task_number
from sup.protocol.units import format_size, parse_duration, parse_signal
from sup.supervisor.client.connection import Connection, StartPolicy
from sup.supervisor.client.log.matching import compile_pattern, first_matching_line, searched_chunks
from sup.supervisor.client.log.output import Chunk, Output
from sup.supervisor.client.prompts import attach
from sup.supervisor.client.results import KillResult, Listing, Removal, Stopped, errors_in, removal_in
from sup.supervisor.client.submit import (
    Ref,
    RunOptions,
    Word,
    absolute,
    as_prompt,
    as_sent,
    check_range,
    names_program,
    reference,
    references,
    run_request,
)

if TYPE_CHECKING:
    from sup.supervisor.client.log.task_log import TaskLog

Duration = str | float


def _refs(tasks: Iterable[Ref] | None) -> list[str] | None:
    return None if tasks is None else references(tasks)


def _seconds(duration: Duration | None) -> float | None:
    return None if duration is None else parse_duration(duration)


def _deadline(timeout: Duration | None) -> float | None:
    return None if timeout is None else time.monotonic() + parse_duration(timeout)


@contextlib.contextmanager
def _timing_out(waited_for: str) -> Iterator[None]:
    try:
        yield
    except SupError as error:
        if error.code != Code.TIMEOUT:
            raise
        raise SupError(Code.TIMEOUT, f"timed out waiting for {waited_for}; nothing was stopped") from None


class Client:
    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._home = Home(home)
        self.connection = Connection(self._home)
        self._call = self.connection.call

    @property
    def home(self) -> str:
        return self._home.path

    def close(self) -> None:
        """Ends this client's waits, in any thread. No task is affected."""
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, command: str | Sequence[Word] | None = None, **options: Unpack[RunOptions]) -> Task:
        """Starts a shell line (a string), an argv (a list) or an agent on a prompt, and returns once it runs."""
        return self.start(command, options)

    def start(self, command: str | Sequence[Word] | None, options: RunOptions, **private: object) -> Task:
        request = run_request(command, options) | private
        if (name := options.get("worktree")) is None:
            return Task(**self._call("run", **request))
        from sup.supervisor.client.worktrees import open_worktree, remove_if_spare

        worktree = None
        try:
            with open_worktree(absolute(options.get("cwd")), name) as worktree:
                request = run_request(command, options | {"cwd": worktree.cwd}) | private
                path = as_sent(worktree.path)
                return Task(**self._call("run", worktree=name, worktree_path=path, **request))
        except SupError as error:
            if worktree and worktree.is_new and not error.task and error.code != Code.UNAVAILABLE:
                remove_if_spare(worktree.path)
            raise

    def rerun(self, id: Ref) -> Task:
        """Runs a task again, as a new one."""
        return Task(**self._call("rerun", id=reference(id)))

    def groups(self) -> list[Json]:
        return list(self._call("groups"))

    def group(self, name: str, *, parallel: int | None = None, paused: bool | None = None) -> Json:
        """Returns the group, after any change. A limit, or 0 for none, makes it."""
        check_range(parallel=parallel)
        return dict(self._call("group", name=name, parallel=parallel, paused=paused))

    def remove_group(self, name: str) -> None:
        self._call("group.remove", name=name)

    def get(self, id: Ref) -> Task:
        return Task(**self._call("get", id=reference(id)))

    def tasks(
        self,
        *,
        live: bool = False,
        status: str | Sequence[str] | None = None,
        type: str | None = None,
        under: Word | None = None,
        search: str | None = None,
        group: str | None = None,
        limit: int | None = None,
    ) -> list[Task]:
        """The live tasks, oldest first, then the ended ones, latest first."""
        return self.listing(
            limit, 0 if live else limit, status=status, type=type, under=under, search=search, group=group
        ).tasks

    def listing(self, limit: int | None, ended_limit: int | None, **filters: Any) -> Listing:
        check_range(limit=limit)
        if limit is not None and limit < 0:
            raise SupError(Code.INVALID, "a limit cannot be negative")
        if isinstance(filters.get("status"), str):
            filters["status"] = [filters["status"]]
        if filters.get("under") is not None:
            filters["under"] = as_sent(absolute(filters["under"]))
        page = first = self._call("tasks", ended_limit=ended_limit, **filters)
        ended = page["ended"]
        while page["next"] and (ended_limit is None or len(ended) < ended_limit):
            page = self._call("tasks", before=page["next"], **filters)
            ended += page["ended"]
        records = (first["live"] + ended[:ended_limit])[:limit]
        return Listing(
            [Task(**record) for record in records], max(first["total"] - len(records), 0), first["warning"]
        )

    def select_all(self, group: str | None) -> list[str]:
        """The live tasks that `--all` means."""
        return list(self._call("others", group=group))

    def processes(self, id: Ref | None = None) -> dict[str, list[Json]]:
        if id is None and not self._home.is_locked():
            return {}  # a watch must not undo a `sup daemon stop`
        return dict(
            self._call("processes", id=None if id is None else reference(id), commands=id is not None)
        )

    def mark_seen(self, id: Ref) -> None:
        if self._home.is_locked():  # the end of a follow must not undo a `sup daemon stop`
            self._call("seen", id=reference(id))

    def wait(self, id: Ref, timeout: Duration | None = None) -> Task:
        """The record once the task has ended. A timeout raises, and leaves the task running."""
        return self.wait_all([id], timeout)[0]

    def wait_all(
        self, ids: Iterable[Ref] | None = None, timeout: Duration | None = None, *, group: str | None = None
    ) -> list[Task]:
        """Without ids: every live task but the caller and its ancestors."""
        return self._wait(_refs(ids), False, timeout, group)

    def wait_any(
        self, ids: Iterable[Ref] | None = None, timeout: Duration | None = None, *, group: str | None = None
    ) -> Task | None:
        """The first to end; None if there is none to wait for."""
        return next(iter(self._wait(_refs(ids), True, timeout, group)), None)

    def _wait(
        self, ids: list[str] | None, first: bool, timeout: Duration | None, group: str | None
    ) -> list[Task]:
        if ids is not None and group is not None:
            raise SupError(Code.INVALID, "give either ids or a group")
        with _timing_out("tasks" if ids is None else ", ".join(ids)):
            records = self._call(
                "wait", StartPolicy.AT_FIRST, _deadline(timeout), ids=ids, any=first, group=group
            )
        return [self.note_read(Task(**record)) for record in records]

    def wait_match(self, id: Ref, pattern: str, timeout: Duration | None = None) -> str:
        """The first line of output that matches, whenever it was printed. Raises if the task ends without one."""
        compiled, log = compile_pattern(pattern), self.log(id)
        log.deadline = _deadline(timeout)
        with _timing_out(f"{log.task.id} to print {pattern[:80]!r}"):
            line = first_matching_line(compiled, searched_chunks(log))
        if line is None:
            task = log.task
            message = f"{task.id} ended ({task.status}) without printing {pattern[:80]!r}"
            raise SupError(Code.WRONG_STATE, f"{message}: {task.detail}" if task.detail else message, task)
        return line

    def note_read(self, task: Task) -> Task:
        """An agent that has read how its child ended is not told again."""
        if not task.live and task.parent and task.parent == os.environ.get("SUP_TASK"):
            self._call("tool.read", StartPolicy.AFTER_CRASH, id=task.id)
        return task

    def output(
        self,
        id: Ref,
        *,
        stream: str | None = None,
        cursor: str | None = None,
        tail: int | None = None,
        limit: int | None = None,
        attempt: int | None = None,
    ) -> Output:
        """The text printed so far: since `cursor`, the last `tail` lines, at most `limit` bytes."""
        return self.log(id, attempt).text(stream, cursor, tail, limit)

    def stream(
        self,
        id: Ref,
        *,
        stream: str | None = None,
        cursor: str | None = None,
        tail: int | None = None,
        tail_bytes: int | None = None,
        follow: bool = False,
    ) -> Iterator[Chunk]:
        """The raw output in order; with `follow`, until the task has ended."""
        return self.log(id).chunks(stream, cursor, tail, tail_bytes, follow)

    def result(self, id: Ref) -> str:
        """An agent's last answer."""
        return self.log(id).answer()

    def log(self, id: Ref, attempt: int | None = None) -> "TaskLog":
        from sup.supervisor.client.log.task_log import TaskLog  # most commands read no log

        # The record first: if the task has ended by now, the log read after it is whole.
        return TaskLog(self.connection, self.get(id), attempt)

    def kill(self, id: Ref, *, grace: Duration | None = None) -> Task:
        """Ends the task's whole tree and its child tasks, and returns when they are gone."""
        result = self.kill_many([id], grace)
        for error in result.errors:
            raise error
        return result.stopped[0].task

    def kill_all(self, *, grace: Duration | None = None, group: str | None = None) -> list[Task]:
        """Ends every live task and every leftover, but not the caller and its ancestors."""
        result = self.kill_many(None, grace, group)
        for error in result.errors:
            raise error
        return [stopped.task for stopped in result.stopped]

    def kill_many(
        self, ids: Iterable[Ref] | None, grace: Duration | None = None, group: str | None = None
    ) -> KillResult:
        reply = self._call("kill", ids=_refs(ids), grace=_seconds(grace), group=group)
        stopped = [Stopped(**entry | {"task": Task(**entry["task"])}) for entry in reply["stopped"]]
        survived = [
            SupError(Code.SURVIVORS, f"{task.id}: could not kill {', '.join(survivors)}", task)
            for task, _, _, survivors in stopped
            if survivors
        ]
        return KillResult(stopped, errors_in(reply) + survived)

    def _act(self, op: str, id: Ref, **arguments: object) -> Task:
        return Task(**self._call(op, id=reference(id), **arguments)["task"])

    def signal(self, id: Ref, signal: str | int) -> Task:
        """Sends one signal to the main process, and nothing more."""
        return self._act("signal", id, signal=parse_signal(signal))

    def interrupt(self, id: Ref) -> Task:
        return self._act("interrupt", id)

    def pause(self, id: Ref) -> Task:
        return self._act("pause", id)

    def resume(self, id: Ref) -> Task:
        return self._act("resume", id)

    def send(
        self,
        id: Ref,
        text: str | bytes | None = None,
        *,
        eof: bool = False,
        files: Sequence[Word] = (),
        interrupt: bool = False,
    ) -> Task:
        """Queues a prompt for an agent. To a shell task's stdin goes a string as a line, or bytes as they are."""
        task = self.get(id)
        if task.type == "agent" and not eof:
            return Task(**self._prompt(task, text, files, interrupt)["task"])
        if task.type == "agent":
            raise SupError(
                Code.UNSUPPORTED, f"{task.id} is an agent, and has no end of input; `sup kill` ends it"
            )
        if files or interrupt:
            raise SupError(
                Code.UNSUPPORTED, f"{task.id} is a shell task; only an agent takes files or an interrupt"
            )
        data = os.fsencode(text) + b"\n" if isinstance(text, str) else text or b""
        if len(data) > INPUT_LIMIT:
            raise SupError(
                Code.TOO_LARGE, f"at most {format_size(INPUT_LIMIT)} can be sent at once; send it in parts"
            )
        return self._act("input", task, data=binascii.b2a_base64(data, newline=False).decode(), eof=eof)

    def type_keys(self, id: Ref, data: bytes = b"", size: Sequence[int] | None = None) -> None:
        encoded = binascii.b2a_base64(data, newline=False).decode()
        self._call("keys", id=reference(id), data=encoded, size=size and list(size))

    def _prompt(self, id: Ref, text: str | bytes | None, files: Sequence[Word], interrupt: bool) -> Json:
        prompt = as_prompt(text.decode("utf-8-sig", "replace") if isinstance(text, bytes) else text or "")
        attachments = attach(files, INPUT_LIMIT - len(prompt))
        if not prompt.strip() and not attachments:
            raise SupError(Code.INVALID, "the prompt is empty; give some text or a file")
        return dict(
            self._call("prompt", id=reference(id), text=prompt, attachments=attachments, interrupt=interrupt)
        )

    def ask(
        self,
        id: Ref,
        text: str | bytes | None,
        *,
        files: Sequence[Word] = (),
        interrupt: bool = False,
        timeout: Duration | None = None,
    ) -> str:
        """Sends an agent a prompt, and returns its answer to that one. Raises if the turn did not end well."""
        deadline = _deadline(timeout)
        sent = self._prompt(id, text, files, interrupt)
        reply = self._call(
            "turn", StartPolicy.AFTER_CRASH, deadline, id=sent["task"]["id"], prompt=sent["prompt"]
        )
        task, turn = Task(**reply["task"]), reply["turn"]
        if turn is None:
            raise SupError(
                Code.AGENT, f"{task.id} ended before it answered: {task.detail or task.status}", task
            )
        if turn["error"]:
            raise SupError(Code.AGENT, f"{task.id}: {turn['error']}", task)
        if turn["stop_reason"] == "cancelled":
            raise SupError(Code.INTERRUPTED, f"{task.id} was interrupted before it had answered", task)
        return self.log(task).answer(sent["prompt"])

    def wait_idle(self, id: Ref, timeout: Duration | None = None) -> Task:
        """The record once the agent is idle, needs input or has ended."""
        with _timing_out(reference(id)):
            return Task(**self._call("idle", StartPolicy.AT_FIRST, _deadline(timeout), id=reference(id)))

    def approve(
        self, id: Ref, *, request: str | None = None, option: int | None = None, always: bool = False
    ) -> Json:
        """Allows the agent's oldest permission request, or the one named, and returns what was answered."""
        return self._answer(id, option, allow=True, request=request, always=always)

    def deny(self, id: Ref, *, request: str | None = None, option: int | None = None) -> Json:
        return self._answer(id, option, allow=False, request=request, always=False)

    def _answer(self, id: Ref, option: int | None, **arguments: object) -> Json:
        check_range(option=option)
        return dict(self._call("answer", id=reference(id), option=option, **arguments))

    def set_permissions(self, id: Ref, permissions: str) -> Task:
        return self._act("permissions", id, permissions=permissions)

    def pending_permissions(self, ids: Iterable[Ref] | None) -> Iterator[Task]:
        """Each agent at or below these tasks, whenever it has a new permission request."""
        wanted, known = _refs(ids), list[str]()
        while True:
            tasks = [
                Task(**record)
                for record in self._call("asking", StartPolicy.AFTER_CRASH, ids=wanted, known=known)
            ]
            yield from (task for task in tasks if f"{task.id} {task.request}" not in known)
            known = [f"{task.id} {task.request}" for task in tasks]

    def presets(self) -> list[Json]:
        """The agents that can be named, and whether each is installed."""
        found: list[Json] = self._call("presets")
        for preset in found:
            preset["installed"] = names_program(preset["command"][0], None, preset.pop("path"))
        return found

    def remove(self, id: Ref, *, force: bool = False) -> None:
        """Deletes the row and its output. `force` kills a live task first."""
        for error in self.remove_many([id], force).errors:
            raise error

    def remove_many(self, ids: Iterable[Ref], force: bool) -> Removal:
        wanted = references(ids)
        if force:
            # By id from here on: a name may mean another task once this one has ended.
            wanted = [self._id_if_known(name) for name in wanted]
            self.kill_many(wanted)
        return removal_in(self._call("remove", ids=wanted))

    def _id_if_known(self, name: str) -> str:
        try:
            return name if task_number(name) else self.get(name).id
        except SupError as error:
            if error.code != Code.NOT_FOUND:
                raise
            return name

    def clean(self, *, all: bool = False, older_than: Duration | None = None) -> list[str]:
        """Deletes ended tasks, and returns their ids. Unseen failures and agents stay unless `all`."""
        return self.clean_up(all, older_than).removed

    def clean_up(self, all: bool, older_than: Duration | None) -> Removal:
        return removal_in(self._call("clean", all=all, older_than=_seconds(older_than)))

    def events(self, since: int | None = None, *, follow: bool = True) -> Iterator[Json]:
        """Every change after sequence number `since`, or from this call on."""
        check_range(since=since)
        batch = self._call("events", since=since, wait=False)
        return self._events_from(batch, follow)

    def _events_from(self, batch: Json, follow: bool) -> Iterator[Json]:
        while follow or batch["events"]:
            yield from batch["events"]
            batch = self._call("events", StartPolicy.AFTER_CRASH, since=batch["seq"], wait=follow)

    def daemon_status(self, start: bool = False) -> Json:
        return dict(self._call("daemon.status", StartPolicy.ALWAYS if start else StartPolicy.NEVER))

    def stop_daemon(self) -> Json | None:
        status: Json | None = self.connection.stop_supervisor()
        return status

    def become_daemon(self) -> None:
        """Replaces this process with the home's supervisor."""
        self._home.create()
        command, environment = supervisor_command(self._home, "foreground", "0")
        os.execve(command[0], command, environment)
