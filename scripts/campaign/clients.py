"""A job's client, in a process of its own: starts the task, then waits, follows, feeds, pauses or kills it.

It notes each call before it makes it, and what sup answered.
"""

import shlex
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

# This is loaded before any fork, as in a program that has run for a while, since the package may be away later.
import sup.supervisor.client.log.matching  # noqa: F401
from campaign import ledger, sandbox
from campaign.jobs import OUTPUT_CAP, RESTARTS, SUBAGENTS, TIME_LIMIT, Job
from campaign.ledger import note, numbered_lines
from campaign.printout import printout
from sup.supervisor import Chunk, Client, SupError, Task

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
        return client.stream(task, follow=follow)
    return _said(client.log(task).narration(None, None, follow))


def _said(narration: Iterator[tuple[dict[str, Any], str]]) -> Iterator[Chunk]:
    for event, _ in narration:
        if "dropped_bytes" in event:
            yield Chunk("gap", None, b"", event["dropped_bytes"])
        elif event["type"] == "update":
            yield Chunk("stdout", None, event["update"]["content"]["text"].encode())


def _command(job: Job) -> str | list[str]:
    printing = [str(job.bursts), str(job.lines), str(job.pause)]
    if job.kind == "agent":
        return " ".join([job.key, *printing, str(SUBAGENTS)])
    if job.kind == "missing":
        return ["./no-such-program"]
    argv = [*sandbox.program("actor"), job.key, job.kind, *printing, str(job.code)]
    return "exec " + shlex.join(argv) if job.bursts % 2 else argv


class _User:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._client = Client()

    def serve(self) -> None:
        if self._job.client == "cli":
            return self._use_commands()
        task = self._run()
        time.sleep(self._job.delay if self._job.client in ("kill", "pause") else 0)
        match self._job.client:
            case "leave":
                return None
            case "kill":
                return self._kill(task)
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
        ended = self._call("wait", self._client.wait, task)
        note(self._job.key, "answer", outcome_of(ended))
        self._look_for_main()
        return self._kill(task) if ended.leftovers else None

    def _call(self, name: str, function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        note(self._job.key, "calling", name)
        return function(*arguments, **options)

    def _run(self) -> Task:
        job = self._job
        # The task that it was to wait for may have been refused, or not be known yet.
        after = [entry.text for entry in ledger.read(job.after, "id")] if job.after else []
        if after:
            note(job.key, "after", job.after)
        options = {"description": job.key, "grace": _GRACE, "group": job.queue, "after": after}
        task = self._call("run", self._client.start, _command(job), options | _OPTIONS.get(job.kind, {}))  # type: ignore[arg-type]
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
        note(key, "answer", outcome_of(self._call("kill", self._client.kill, task)))
        for member in self._job.family:
            for process in ledger.read(member, "start", "child"):
                if process.writer_is_alive():
                    note(member, "survivor", process.pid, process.text)

    def _look_for_main(self) -> None:
        for start in ledger.read(self._job.key, "start"):
            if start.writer_is_alive():
                note(self._job.key, "early", start.pid)

    def _use_commands(self) -> None:
        key, command = self._job.key, _command(self._job)
        words = [command] if isinstance(command, str) else command
        started = self._call("run", _sup, "run", "--description", key, "--", *words)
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
    try:
        _User(job).serve()
    except SupError as error:
        if error.code == "start_failed" and error.task:
            note(job.key, "id", error.task.id)
        note(job.key, "error", error.code, error.message)
        time.sleep(0.1)  # as anyone would, before the next try
