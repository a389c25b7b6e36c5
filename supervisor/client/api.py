"""Defines `Client`, which has every operation of sup. Those not in docs/api.md serve the front ends only."""

import base64
import contextlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self, Unpack

from sup.protocol import replies, requests
from sup.protocol.codec import INTEGER_BOUND
from sup.protocol.errors import Code, SupError, check_started
from sup.protocol.home import Home
from sup.protocol.jobspec import INPUT_LIMIT, RunOptions, TerminalSize, Word
from sup.protocol.launch import supervisor_command
from sup.protocol.reports import PermissionAnswer
from sup.protocol.task import Ref, Task, reference, references, task_number
from sup.protocol.units import format_size, parse_duration, parse_signal
from sup.supervisor.client.connection import Connection, StartPolicy
from sup.supervisor.client.lines import as_typed
from sup.supervisor.client.log.output import Chunk, Output
from sup.supervisor.client.paths import absolute, as_sent, names_program
from sup.supervisor.client.prompts import as_prompt, attach
from sup.supervisor.client.results import KillResult, Listing, PresetStatus, Removal
from sup.supervisor.client.submit import Command, job_spec, submit
from sup.supervisor.client.table_feed import TableFeed
from sup.supervisor.client.tool_session import ToolSession
from sup.supervisor.client.worktrees import remove_if_spare

if TYPE_CHECKING:
    from sup.supervisor.client.log.task_log import TaskLog

Duration = str | float


def _refs(tasks: Iterable[Ref] | None) -> list[str] | None:
    return None if tasks is None else references(tasks)


def _seconds(duration: Duration | None) -> float | None:
    return None if duration is None else parse_duration(duration)


def _deadline(timeout: Duration | None) -> float | None:
    return None if timeout is None else time.monotonic() + parse_duration(timeout)


def _check_range(name: str, value: int | None) -> None:
    if isinstance(value, int) and abs(value) >= INTEGER_BOUND:
        raise SupError(Code.INVALID, f"{name} is out of range; give a number of at most 18 digits")


def _finish_removal(reply: replies.Removed) -> Removal:
    """Removes the worktrees that the deleted tasks had, where nothing needs them any more."""
    worktrees = {
        path: f"{user} uses it" if user else remove_if_spare(path)
        for path, user in reply.worktrees.items()
        if os.path.exists(path)
    }
    return Removal(reply.removed, [fault.as_error() for fault in reply.errors], reply.kept, worktrees)


@contextlib.contextmanager
def _timing_out(waited_for: str) -> Iterator[None]:
    """Makes a timeout say what was waited for."""
    try:
        yield
    except SupError as error:
        if error.code != Code.TIMEOUT:
            raise
        raise SupError(Code.TIMEOUT, f"timed out waiting for {waited_for}; nothing was stopped") from None


class Client:
    """Runs, watches and stops the tasks of one home. Threads may share it."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._home = Home(home)
        self._connection = Connection(self._home)
        self._call = self._connection.call

    @property
    def home(self) -> str:
        return self._home.path

    def close(self) -> None:
        """Ends this client's waits, in any thread. No task is affected."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, command: Command = None, **options: Unpack[RunOptions]) -> Task:
        """Starts a shell line (a string), an argv (a list) or an agent on a prompt, and returns once it runs."""
        return self.start(command, options)

    def start(
        self, command: Command, options: RunOptions, *, inherit: bool = False, foreground: bool = False
    ) -> Task:
        """Does what `run` does, and can also set the two fields of `JobSpec` that are for sup's tools."""
        return submit(
            self._connection, replace(job_spec(command, options), inherit=inherit, foreground=foreground)
        )

    def rerun(self, id: Ref) -> Task:
        """Runs a task again, as a new one."""
        return check_started(self._call(requests.Rerun(reference(id))))

    def groups(self) -> list[replies.GroupStatus]:
        return self._call(requests.ListGroups())

    def group(
        self, name: str, *, parallel: int | None = None, paused: bool | None = None
    ) -> replies.GroupStatus:
        """Returns the group, after any change. A limit, or 0 for none, makes it."""
        _check_range("parallel", parallel)
        return self._call(requests.ChangeGroup(name, parallel, paused))

    def remove_group(self, name: str) -> None:
        self._call(requests.RemoveGroup(name))

    def get(self, id: Ref) -> Task:
        return self._call(requests.Get(reference(id)))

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
        """Lists the live tasks, oldest first, and then the ended ones, latest first."""
        return self.listing(
            limit, 0 if live else limit, status=status, type=type, under=under, search=search, group=group
        ).tasks

    def listing(
        self,
        limit: int | None,
        ended_limit: int | None,
        *,
        status: str | Sequence[str] | None = None,
        type: str | None = None,
        under: Word | None = None,
        search: str | None = None,
        group: str | None = None,
    ) -> Listing:
        """Does what `tasks` does, with a separate limit for ended tasks, and counts what the limits left out."""
        _check_range("limit", limit)
        if limit is not None and limit < 0:
            raise SupError(Code.INVALID, "a limit cannot be negative")
        if isinstance(status, str):
            status = [status]
        query = requests.ListTasks(
            status=None if status is None else list(status),
            type=type,
            under=None if under is None else as_sent(absolute(under)),
            search=search,
            group=group,
        )
        page = first = self._call(replace(query, ended_limit=ended_limit))
        ended = page.ended
        while page.next and (ended_limit is None or len(ended) < ended_limit):
            page = self._call(replace(query, before=page.next))
            ended += page.ended
        tasks = (first.live + ended[:ended_limit])[:limit]
        return Listing(tasks, max(first.total - len(tasks), 0), first.warning)

    def select_all(self, group: str | None) -> list[str]:
        """Gives the ids of the live tasks that `--all` or `--group` means."""
        return self._call(requests.SelectAll(group))

    def details(self, id: Ref) -> replies.TaskDetails:
        """Gives a task's slot, limits and restart policy."""
        return self._call(requests.GetDetails(reference(id)))

    def processes(self, id: Ref | None = None) -> dict[str, list[replies.ProcessInfo]]:
        """Lists the processes of one task with their whole commands, or of every task with their names."""
        if id is not None:
            return self._call(requests.ListProcesses(reference(id), commands=True))
        if not self._home.is_locked():
            return {}  # A watch must not undo a `sup daemon stop`.
        return self._call(requests.ListProcesses(None, commands=False))

    def mark_seen(self, id: Ref) -> None:
        if self._home.is_locked():  # The end of a follow must not undo a `sup daemon stop`.
            self._call(requests.MarkSeen(reference(id)))

    def wait(self, id: Ref, timeout: Duration | None = None) -> Task:
        """Returns the record once the task has ended. A timeout raises, and leaves the task running."""
        return self.wait_all([id], timeout)[0]

    def wait_all(
        self, ids: Iterable[Ref] | None = None, timeout: Duration | None = None, *, group: str | None = None
    ) -> list[Task]:
        """Waits for all of the tasks. No ids means every live task but the caller and its ancestors."""
        return self._wait(_refs(ids), False, timeout, group)

    def wait_any(
        self, ids: Iterable[Ref] | None = None, timeout: Duration | None = None, *, group: str | None = None
    ) -> Task | None:
        """Returns the first task to end, or None if there is none to wait for."""
        return next(iter(self._wait(_refs(ids), True, timeout, group)), None)

    def _wait(
        self, ids: list[str] | None, first: bool, timeout: Duration | None, group: str | None
    ) -> list[Task]:
        if ids is not None and group is not None:
            raise SupError(Code.INVALID, "give either ids or a group")
        with _timing_out("tasks" if ids is None else ", ".join(ids)):
            tasks = self._call(requests.Wait(ids, first, group), StartPolicy.AT_FIRST, _deadline(timeout))
        return [self.note_read(task) for task in tasks]

    def wait_match(self, id: Ref, pattern: str, timeout: Duration | None = None) -> str:
        """Returns the first line of output that matches, whenever it was printed.

        Raises if the task ends without one.
        """
        from sup.supervisor.client.log.matching import await_line, compile_pattern

        compiled, log = compile_pattern(pattern), self.log(id)
        log.deadline = _deadline(timeout)
        with _timing_out(f"{log.task.id} to print {pattern[:80]!r}"):
            return await_line(log, compiled)

    def note_read(self, task: Task) -> Task:
        """Notes that the calling agent has read how its child ended, so that it is not told again."""
        if not task.live and task.parent and task.parent == os.environ.get("SUP_TASK"):
            self._call(requests.NoteRead(task.id), StartPolicy.AFTER_CRASH)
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
        """Returns the text printed so far: what follows `cursor`, the last `tail` lines, at most `limit` bytes."""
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
        """Yields the raw output in order. With `follow`, it goes on until the task has ended."""
        return self.log(id).chunks(stream, cursor, tail, tail_bytes, follow)

    def result(self, id: Ref) -> str:
        """Returns an agent's last answer."""
        return self.log(id).answer()

    def log(self, id: Ref, attempt: int | None = None) -> "TaskLog":
        """Opens a task's log, or the part of it that one attempt wrote."""
        # The record is read first: if the task has ended by now, the log read after it is whole.
        return self.log_of(self.get(id), attempt)

    def log_of(self, task: Task, attempt: int | None = None) -> "TaskLog":
        """Opens the log without asking the supervisor, for a viewer that keeps its own records up to date."""
        # Most commands read no log, and the readers take a tenth of a command's time to import.
        from sup.supervisor.client.log.task_log import TaskLog

        return TaskLog(self._connection, task, attempt)

    def table_feed(self) -> TableFeed:
        return TableFeed(self._connection)

    def tool_session(self) -> ToolSession:
        return ToolSession(self._connection)

    def kill(self, id: Ref, *, grace: Duration | None = None) -> Task:
        """Ends the task's whole tree and its child tasks, and returns when they are gone."""
        result = self.kill_many([id], grace)
        if result.errors:
            raise result.errors[0]
        return result.stopped[0].task

    def kill_all(self, *, grace: Duration | None = None, group: str | None = None) -> list[Task]:
        """Ends every live task and every leftover, but not the caller and its ancestors."""
        result = self.kill_many(None, grace, group)
        if result.errors:
            raise result.errors[0]
        return [stopped.task for stopped in result.stopped]

    def kill_many(
        self, ids: Iterable[Ref] | None, grace: Duration | None = None, group: str | None = None
    ) -> KillResult:
        """Kills what it can, and returns the errors instead of raising them. No ids means what `kill_all` ends."""
        reply = self._call(requests.Kill(_refs(ids), _seconds(grace), group))
        errors = [fault.as_error() for fault in reply.errors]
        for killed in reply.stopped:
            if killed.survivors:
                message = f"{killed.task.id}: could not kill {', '.join(killed.survivors)}"
                errors.append(SupError(Code.SURVIVORS, message, killed.task))
        return KillResult(reply.stopped, errors)

    def signal(self, id: Ref, signal: str | int) -> Task:
        """Sends one signal to the main process, and nothing more."""
        return self._call(requests.Signal(reference(id), parse_signal(signal))).task

    def interrupt(self, id: Ref) -> Task:
        return self._call(requests.Interrupt(reference(id))).task

    def pause(self, id: Ref) -> Task:
        return self._call(requests.Pause(reference(id))).task

    def resume(self, id: Ref) -> Task:
        return self._call(requests.Resume(reference(id))).task

    def send(
        self,
        id: Ref,
        text: str | bytes | None = None,
        *,
        eof: bool = False,
        files: Sequence[Word] = (),
        interrupt: bool = False,
    ) -> Task:
        """Queues a prompt for an agent, or writes to a shell task's stdin: a string as a line, bytes as they are."""
        task = self.get(id)
        if task.type == "agent" and not eof:
            return self._prompt(task, text, files, interrupt).task
        if task.type == "agent":
            raise SupError(
                Code.UNSUPPORTED, f"{task.id} is an agent, and has no end of input; `sup kill` ends it"
            )
        if files or interrupt:
            raise SupError(
                Code.UNSUPPORTED, f"{task.id} is a shell task; only an agent takes files or an interrupt"
            )
        data = self._as_line(task, os.fsencode(text)) if isinstance(text, str) else text or b""
        if len(data) > INPUT_LIMIT:
            raise SupError(
                Code.TOO_LARGE, f"at most {format_size(INPUT_LIMIT)} can be sent at once; send it in parts"
            )
        return self._call(requests.WriteInput(task.id, base64.b64encode(data).decode(), eof)).task

    def _as_line(self, task: Task, text: bytes) -> bytes:
        """Ends a line of input. On a terminal, each line ends with what the Enter key sends."""
        return as_typed(text) + b"\r" if self.details(task).has_terminal else text + b"\n"

    def type_keys(self, id: Ref, data: bytes = b"", size: Sequence[int] | None = None) -> None:
        """Passes keys, and a new size in columns and rows, to a task's terminal."""
        new_size = TerminalSize(*size) if size else None
        self._call(requests.TypeKeys(reference(id), base64.b64encode(data).decode(), new_size))

    def _prompt(
        self, id: Ref, text: str | bytes | None, files: Sequence[Word], interrupt: bool
    ) -> replies.PromptQueued:
        prompt = as_prompt(text.decode("utf-8-sig", "replace") if isinstance(text, bytes) else text or "")
        attachments = attach(files, INPUT_LIMIT - len(prompt))
        if not prompt.strip() and not attachments:
            raise SupError(Code.INVALID, "the prompt is empty; give some text or a file")
        return self._call(requests.SendPrompt(reference(id), prompt, attachments, interrupt))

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
        reply = self._call(requests.WaitForTurn(sent.task.id, sent.prompt), StartPolicy.AFTER_CRASH, deadline)
        task, turn = reply.task, reply.turn
        if turn is None:
            raise SupError(
                Code.AGENT, f"{task.id} ended before it answered: {task.detail or task.status}", task
            )
        if turn.error:
            raise SupError(Code.AGENT, f"{task.id}: {turn.error}", task)
        if turn.stop_reason == "cancelled":
            raise SupError(Code.INTERRUPTED, f"{task.id} was interrupted before it had answered", task)
        return self.log(task).answer(sent.prompt)

    def wait_idle(self, id: Ref, timeout: Duration | None = None) -> Task:
        """Returns the record once the agent is idle, needs input or has ended."""
        with _timing_out(reference(id)):
            return self._call(requests.WaitUntilIdle(reference(id)), StartPolicy.AT_FIRST, _deadline(timeout))

    def approve(
        self, id: Ref, *, request: str | None = None, option: int | None = None, always: bool = False
    ) -> PermissionAnswer:
        """Allows the agent's oldest permission request, or the one named, and returns what was answered."""
        _check_range("option", option)
        return self._call(
            requests.AnswerPermission(
                reference(id), allow=True, permission_id=request, option=option, always=always
            )
        )

    def deny(self, id: Ref, *, request: str | None = None, option: int | None = None) -> PermissionAnswer:
        """Refuses the agent's oldest permission request, or the one named, and returns what was answered."""
        _check_range("option", option)
        return self._call(
            requests.AnswerPermission(reference(id), allow=False, permission_id=request, option=option)
        )

    def set_permissions(self, id: Ref, permissions: str) -> Task:
        return self._call(requests.SetPermissions(reference(id), permissions)).task

    def pending_permissions(self, ids: Iterable[Ref] | None) -> Iterator[Task]:
        """Yields each agent that holds these tasks up, whenever it has a new permission request."""
        request = requests.WaitForPermissionRequest(_refs(ids), known=[])
        while True:
            tasks = self._call(request, StartPolicy.AFTER_CRASH)
            pending = {f"{task.id} {task.request}": task for task in tasks}
            yield from (task for key, task in pending.items() if key not in request.known)
            request.known = list(pending)

    def presets(self) -> list[PresetStatus]:
        """Lists the agents that can be named, and says whether each is installed."""
        return [
            PresetStatus(
                name=preset.name,
                command=preset.command,
                install=preset.install,
                source=preset.source,
                default=preset.default,
                installed=names_program(preset.command[0], None, preset.path),
            )
            for preset in self._call(requests.ListPresets())
        ]

    def remove(self, id: Ref, *, force: bool = False) -> None:
        """Deletes the row and its output. `force` kills a live task first."""
        if errors := self.remove_many([id], force).errors:
            raise errors[0]

    def remove_many(self, ids: Iterable[Ref], force: bool) -> Removal:
        """Deletes what it can, and returns the errors instead of raising them."""
        wanted = references(ids)
        if force:
            # Names become ids first, because a name may mean another task once this one has ended.
            wanted = [self._id_if_known(name) for name in wanted]
            self.kill_many(wanted)
        return _finish_removal(self._call(requests.Remove(wanted)))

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
        """Does what `clean` does, and also says what it kept and why."""
        return _finish_removal(self._call(requests.Clean(all, _seconds(older_than))))

    def events(self, since: int | None = None, *, follow: bool = True) -> Iterator[replies.Event]:
        """Yields every change after sequence number `since`, or from this call on."""
        _check_range("since", since)
        batch = self._call(requests.ReadEvents(since, wait=False))
        return self._events_from(batch, follow)

    def _events_from(self, batch: replies.EventBatch, follow: bool) -> Iterator[replies.Event]:
        while follow or batch.events:
            yield from batch.events
            batch = self._call(requests.ReadEvents(batch.seq, wait=follow), StartPolicy.AFTER_CRASH)

    def daemon_status(self, start: bool = False) -> replies.DaemonStatus:
        return self._call(requests.GetDaemonStatus(), StartPolicy.ALWAYS if start else StartPolicy.NEVER)

    def stop_daemon(self) -> replies.DaemonStatus | None:
        """Stops the supervisor, and returns its last status, or None if there was none. Tasks run on."""
        return self._connection.stop_supervisor()

    def become_daemon(self) -> None:
        """Replaces this process with the home's supervisor."""
        self._home.create()
        command, environment = supervisor_command(self._home, "foreground", "0")
        os.execve(command[0], command, environment)
