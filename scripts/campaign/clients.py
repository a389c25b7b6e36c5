"""A job's client, in a process of its own: starts the task, then waits, follows, feeds, pauses or kills it.

It notes each call before it makes it, and what sup answered.
"""

import contextlib
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

# These are loaded before any fork, as in a program that has run for a while, since the package may be away later.
import sup.supervisor.client.gpus
import sup.supervisor.client.log.conversation
import sup.supervisor.client.log.matching
import sup.supervisor.client.places
import sup.supervisor.client.template  # noqa: F401
from campaign import ledger, sandbox
from campaign.jobs import BATCH_SLOTS, OUTPUT_CAP, RESTARTS, SUBAGENTS, TIME_LIMIT, Job
from campaign.ledger import note, numbered_lines
from campaign.printout import printout
from campaign.processes import find
from sup.supervisor import Chunk, Client, SupError, Task
from sup.supervisor.client.log.task_log import open_log

P = ParamSpec("P")
T = TypeVar("T")

_GRACE = 0.2
_OPTIONS: dict[str, dict[str, Any]] = {
    "flood": {"max_output": OUTPUT_CAP},
    "flaky": {"restart": "on-failure", "max_restarts": RESTARTS},
    "overtime": {"time_limit": TIME_LIMIT},
    "echo": {"stdin": True},
    "agent": {"agent": "actor", "permissions": "allow"},
}


def outcome_of(task: Task) -> str:
    return f"{task.status} {task.reason} {task.exit_code} {task.signal}"


def output_of(client: Client, task: Task, follow: bool) -> Iterator[Chunk]:
    """What the task printed or, of an agent, what it said."""
    if task.type != "agent":
        return client.stream(task, follow=follow, attempt="all")
    log = open_log(client._connection, task)
    reader = log.read()
    return _said(told for _ in (log.changes() if follow else [None]) for told in reader.events())


def _said(narration: Iterator[tuple[dict[str, Any], str]]) -> Iterator[Chunk]:
    for event, _ in narration:
        if "dropped_bytes" in event:
            yield Chunk("gap", None, b"", event["dropped_bytes"])
        elif event["type"] == "update":
            yield Chunk("stdout", None, event["update"]["content"]["text"].encode())


def _argv(job: Job) -> list[str]:
    return [
        *sandbox.program("actor"),
        *map(str, (job.key, job.kind, job.bursts, job.lines, job.pause, job.code)),
    ]


def _command(job: Job) -> str | list[str]:
    if job.kind == "agent":
        return f"{job.key} {job.bursts} {job.lines} {job.pause} {0 if job.has_check else SUBAGENTS}"
    if job.kind == "missing":
        return ["./no-such-program"]
    return "exec " + shlex.join(_argv(job)) if job.bursts % 2 else _argv(job)


class _User:
    def __init__(self, job: Job, client: Client) -> None:
        self._job = job
        self._client = client

    def serve(self) -> None:
        if self._job.client == "cli":
            return self._use_commands()
        if self._job.kind == "batch":
            return self._serve_batch()
        task = self._run()
        # A task whose host is away is queued, and has no process to act on yet.
        while self._job.host and self._job.client in ("send", "pause", "restart") and task.status == "queued":
            time.sleep(0.05)
            task = self._call("get", self._client.get, task)
        time.sleep(self._job.delay if self._job.client in ("kill", "pause", "restart", "replace") else 0)
        match self._job.client:
            case "leave":
                return None
            case "kill":
                return self._kill(task)
            case "replace":
                self._replace(task)
            case "follow":
                chunks = self._call("open", output_of, self._client, task, True)
                note(self._job.key, "followed", *self._call("follow", printout, self._job.key, chunks))
                self._look_for_main()
            case "send":
                self._feed(task)
            case "pause":
                self._call("pause", self._client.pause, task)
                time.sleep(self._job.pause)
                self._call("resume", self._client.resume, task)
            case "restart":
                note(self._job.key, "restarted", self._call("restart", self._client.restart, task).attempt)
        return self._wait(task)

    def _replace(self, old: Task) -> None:
        successor, starts = self._job.members[1], ledger.read(self._job.key, "start")
        note(self._job.key, "kill", "late" if starts and not starts[-1].writer_is_alive() else "in-time")
        user = _User(successor, self._client)
        with _noting_errors(successor):
            user._wait(user._run(name=self._job.key, replace=True))
            return
        self._kill(old)

    def _wait(self, task: Task) -> None:
        ended = self._call("wait", self._client.wait, task)
        note(self._job.key, "answer", outcome_of(ended))
        self._look_at_copy(ended)
        self._look_for_main()
        return self._kill(task) if ended.leftovers else None

    def _look_at_copy(self, ended: Task) -> None:
        """The output of a far task must be here as soon as its end is."""
        if self._job.host:
            chunks = self._call("open", output_of, self._client, ended, False)
            note(self._job.key, "copied", *self._call("read", printout, self._job.key, chunks))

    def _serve_batch(self) -> None:
        job, keys = self._job, [member.key for member in self._job.members]
        for key in keys[1:]:
            note(key, "calling", "run")
        command, run_each = _command(job._replace(key="{}")), self._client.run_each
        # The line is put in as one quoted word.
        command = command.replace("'{}'", "{}") if isinstance(command, str) else command
        options: dict[str, Any] = {"parallel": BATCH_SLOTS, "name": "{}", "grace": _GRACE, "on": job.host}
        options["fail_fast"] = job.client == "fail-fast"
        tasks = self._call("run", run_each, keys, command, **options)
        for key, task in zip(keys, tasks, strict=True):
            note(key, "id", task.id)
        for index, (member, task) in enumerate(zip(job.members, tasks, strict=True)):
            user = _User(member, self._client)
            with _noting_errors(member):
                if job.client == "kill" and index % 2:
                    user._kill(task)
                elif job.client == "late" and index % 2:
                    user._signal_worker_late(task)
                elif job.client != "leave":
                    user._wait(task)

    def _signal_worker_late(self, task: Task) -> None:
        """As a script does that has read the worker's pid. Whatever task that worker had next would die of it."""
        while (task := self._call("get", self._client.get, task)).live and not task.worker_pid:
            time.sleep(0.02)
        worker = find(task.worker_pid) if task.worker_pid else None
        is_its_worker = worker and worker.task() == task.id
        self._wait(task)
        if worker and is_its_worker:
            time.sleep(self._job.pause)
            worker.send(signal.SIGTERM)

    def _call(self, name: str, function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> T:
        note(self._job.key, "calling", name)
        return function(*arguments, **options)

    def _run(self, **more: Any) -> Task:
        job = self._job
        # The task that it was to wait for may have been refused, or not be known yet.
        after = [entry.text for entry in ledger.read(job.after, "id")] if job.after else []
        if after:
            note(job.key, "after", job.after)
        options = {
            "description": job.key,
            "grace": _GRACE,
            "group": job.queue,
            "after": after,
            "on": job.host,
            "gpus": job.gpus,
            "name": job.key if job.client == "replace" else None,
        } | more
        if job.has_check:
            options |= {"check": "exec " + shlex.join(_argv(job.family[1])), "max_checks": 1}
        task = self._call("run", self._client.run, _command(job), **options | _OPTIONS.get(job.kind, {}))
        note(job.key, "id", task.id)
        return task

    def _feed(self, task: Task) -> None:
        job = self._job
        for burst in range(job.bursts):
            lines = numbered_lines(job.key, 0, burst * job.lines, job.lines)
            self._call("send", self._client.send, task, lines, eof=burst == job.bursts - 1)
            note(job.key, "sent", (burst + 1) * len(lines))
            time.sleep(job.pause)

    def _kill(self, task: Task) -> None:
        key = self._job.key
        starts = ledger.read(key, "start")
        note(key, "kill", "late" if starts and not starts[-1].writer_is_alive() else "in-time")
        try:
            ended = self._call("kill", self._client.kill, task)
        except SupError as error:
            if "not confirmed" not in error.message:
                raise
            note(key, "stored")
            ended = self._call("wait", self._client.wait, task)
        note(key, "answer", outcome_of(ended))
        self._look_at_copy(ended)
        if ledger.read(key, "stored") and ended.status != "killed":
            return  # It ended by itself, and the kill may still be on its way to the leftovers.
        for member in self._job.family:
            for process in ledger.read(member.key, "start", "child"):
                if process.writer_is_alive():
                    note(member.key, "survivor", process.pid, process.text)

    def _look_for_main(self) -> None:
        for start in ledger.read(self._job.key, "start"):
            if start.writer_is_alive():
                note(self._job.key, "early", start.pid)

    def _use_commands(self) -> None:
        key, command = self._job.key, _command(self._job)
        words = [command] if isinstance(command, str) else command
        place = ["--on", self._job.host] if self._job.host else []
        started = self._call("run", _sup, "run", *place, "--description", key, "--", *words)
        if started.returncode:
            raise SupError("command", started.stderr)
        note(key, "id", started.stdout)
        waited = self._call("sup-wait", _sup, "wait", started.stdout.strip())
        if waited.returncode == 125 or "Traceback" in waited.stderr:
            raise SupError("command", waited.stderr)
        note(key, "status", waited.returncode)
        self._look_for_main()


def _sup(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*sandbox.SUP, *arguments], capture_output=True, text=True)


def serve(job: Job) -> None:
    with _noting_errors(job):
        _User(job, Client()).serve()


@contextlib.contextmanager
def _noting_errors(job: Job) -> Iterator[None]:
    try:
        yield
    except SupError as error:
        if error.code == "start_failed" and error.task:
            note(job.key, "id", error.task.id)
        note(job.key, "error", error.code, error.message)
        time.sleep(0.1)  # as anyone would, before the next try
