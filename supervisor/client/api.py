"""Defines `Client`, which has every operation of sup. Those not in docs/api.md serve the front ends only."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Unpack

from sup.protocol import replies, requests
from sup.protocol.errors import Code, SupError, check_started
from sup.protocol.hosts import far_host
from sup.protocol.job_checks import check_range
from sup.protocol.jobspec import RunOptions, Word
from sup.protocol.launch import check_files, supervisor_command
from sup.protocol.lifecycle import Role, Status
from sup.protocol.notices import tell_user
from sup.protocol.task import Ref, Task, reference
from sup.supervisor.client.base import as_list
from sup.supervisor.client.batch import Batches
from sup.supervisor.client.changes import Changes
from sup.supervisor.client.compute_node import check_outside_job
from sup.supervisor.client.connection import StartPolicy
from sup.supervisor.client.control import Control
from sup.supervisor.client.hosts import Hosts
from sup.supervisor.client.log.output import Chunk, Output
from sup.supervisor.client.merging import Merging
from sup.supervisor.client.messaging import Messaging
from sup.supervisor.client.paths import absolute, as_sent, names_program
from sup.supervisor.client.results import Listing, PresetStatus, count_tasks
from sup.supervisor.client.review import Review
from sup.supervisor.client.silence import kill_supervisor
from sup.supervisor.client.submit import Command, job_spec, submit
from sup.supervisor.client.table_feed import TableFeed
from sup.supervisor.client.tool_session import ToolSession
from sup.supervisor.client.waiting import Waiting

_SEEN_AT_ONCE = 500  # More would keep the supervisor from other requests for too long.


class Client(Batches, Changes, Control, Hosts, Merging, Messaging, Review, Waiting):
    """Runs, watches and stops the tasks of one home. Threads may share it, and it survives a fork."""

    def run(self, command: Command = None, **options: Unpack[RunOptions]) -> Task:
        """Starts a shell line (a string), an argv (a list) or an agent on a prompt, and returns once it runs."""
        return self.start(command, options)

    def start(
        self,
        command: Command,
        options: RunOptions,
        *,
        inherit: bool = False,
        foreground: bool = False,
        role: str | None = None,
    ) -> Task:
        """Does what `run` does, and can also set the fields of `JobSpec` that are for sup's own parts."""
        self._connection.check_open()
        spec = job_spec(command, options)
        after = [self.id_of(task) for task in spec.after]
        spec = replace(
            spec, after=after, inherit=inherit, foreground=foreground, role=Role(role) if role else None
        )
        return submit(self._connection, spec)

    def start_check(self, id: Ref) -> Task:
        """Runs an agent's check as a child of the calling merge task."""
        return self._call(requests.StartCheck(self.id_of(id)))

    def rerun(self, id: Ref) -> Task:
        """Runs a task again, as a new one."""
        old = self.get(id)
        task = check_started(self._call(requests.Rerun(old.id)))
        if old.live:
            instead = (
                "`sup resume` would have started it"
                if old.status == Status.QUEUED
                else "`sup restart` would have replaced it"
            )
            tell_user(f"{old.id} is still {old.status}, so there are two now; {instead}")
        return task

    def groups(self) -> list[replies.GroupStatus]:
        return self._call(requests.ListGroups())

    def group(
        self, name: str, *, parallel: int | None = None, paused: bool | None = None, on: str | None = None
    ) -> replies.GroupStatus:
        """Returns the group, after any change. A limit, or 0 for none, makes it."""
        check_range("parallel", parallel)
        return self._call(requests.ChangeGroup(name, parallel, paused, far_host(on)))

    def remove_group(self, name: str, *, on: str | None = None) -> None:
        self._call(requests.RemoveGroup(name, far_host(on)))

    def tasks(
        self,
        *,
        live: bool = False,
        status: str | Sequence[str] | None = None,
        type: str | None = None,
        under: Word | None = None,
        search: str | None = None,
        group: str | None = None,
        on: str | None = None,
        limit: int | None = None,
    ) -> list[Task]:
        """Lists the live tasks, oldest first, and then the ended ones, latest first."""
        return self.listing(
            limit,
            0 if live else limit,
            status=status,
            type=type,
            under=under,
            search=search,
            group=group,
            on=on,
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
        on: str | None = None,
        queued_limit: int | None = None,
        with_counts: bool = False,
    ) -> Listing:
        """Does what `tasks` does, with separate limits for ended and queued tasks, and counts what they left out."""
        check_range("limit", limit)
        if limit is not None and limit < 0:
            raise SupError(Code.INVALID, "a limit cannot be negative")
        query = requests.ListTasks(
            status=as_list(status),
            type=type,
            under=None if under is None else as_sent(absolute(under)),
            search=search,
            group=group,
            host=on,
        )
        page = first = self._call(
            replace(query, ended_limit=ended_limit, queued_limit=queued_limit, with_counts=with_counts)
        )
        ended = page.ended
        while page.next and (ended_limit is None or len(ended) < ended_limit):
            page = self._call(replace(query, before=page.next))
            ended += page.ended
        tasks = (first.live + ended[:ended_limit])[:limit]
        more = max(first.total - first.folded - count_tasks(tasks), 0)
        return Listing(tasks, more, first.warning, first.folded, first.counts)

    def processes(self, id: Ref | None = None) -> dict[str, list[replies.ProcessInfo]]:
        """Lists the processes of one task with their whole commands, or of every task with their names."""
        if id is not None:
            return self._call(requests.ListProcesses(reference(id), commands=True))
        if not self._home.is_locked():
            return {}  # A watch must not undo a `sup daemon stop`.
        return self._call(requests.ListProcesses(None, commands=False))

    def mark_seen(self, id: Ref) -> None:
        if self._home.is_locked():  # The end of a follow must not undo a `sup daemon stop`.
            self._call(requests.MarkSeen(self.id_of(id)))

    def mark_all_seen(self, tasks: Sequence[Task]) -> None:
        unseen = [task.id for task in tasks if not task.seen] if self._home.is_locked() else []
        for at in range(0, len(unseen), _SEEN_AT_ONCE):
            self._call(requests.MarkSeen(unseen[at], unseen[at + 1 : at + _SEEN_AT_ONCE]))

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
        task = self._call(requests.Get(reference(id)), StartPolicy.AT_FIRST if follow else StartPolicy.ALWAYS)
        return self.log_of(task).chunks(stream, cursor, tail, tail_bytes, follow)

    def result(self, id: Ref) -> str:
        """Returns an agent's last answer."""
        return self.log(id).answer()

    def table_feed(self) -> TableFeed:
        return TableFeed(self._connection)

    def tool_session(self) -> ToolSession:
        return ToolSession(self._connection)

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

    def daemon_status(self, start: bool = False) -> replies.DaemonStatus:
        return self._call(requests.GetDaemonStatus(), StartPolicy.ALWAYS if start else StartPolicy.NEVER)

    def stop_daemon(self) -> replies.DaemonStatus | None:
        """Stops the supervisor, and returns its last status, or None if there was none. Tasks run on."""
        return self._connection.stop_supervisor()

    def kill_daemon(self) -> int | None:
        """Kills a supervisor that does not answer, and returns its pid, or None if it is gone. Tasks run on."""
        self._connection.check_open()
        return kill_supervisor(self._home)

    def become_daemon(self) -> None:
        """Replaces this process with the home's supervisor."""
        self._connection.check_open()
        self._home.create()
        check_files(self._home)
        check_outside_job(self._home)
        command, environment = supervisor_command(self._home, "foreground", "0")
        os.execve(command[0], command, environment)
