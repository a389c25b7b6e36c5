"""Holds what the commands that wait for a task share: notices, detaching, and exit codes."""

import contextlib
import os
import select
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

from sup.protocol.errors import Code, SupError
from sup.protocol.labels import Labels
from sup.protocol.task import Ref, Status, Task, exit_status, is_question
from sup.protocol.text import one_line
from sup.protocol.why import Cause
from sup.supervisor.cli.terminal.streams import complain, report
from sup.supervisor.client import waiting
from sup.supervisor.client.connection import Connection
from sup.supervisor.display.wording import ending_of

# A wait that ends sooner than this never asks about permission requests.
_QUICK_WAIT = 0.2
FAILURES_LISTED = 20
_WIDEST_LABEL = 60

_announced: set[tuple[str, str]] = set()
_announcing = threading.Lock()


def announce_permission_request(task: Task) -> None:
    """Says that the task needs permission or an answer, if it does, and only once for each request."""
    with _announcing:  # Two threads may come with the same permission request.
        if not task.request or (task.id, task.request) in _announced:
            return
        _announced.add((task.id, task.request))
        need, remedy = "permission", f"`sup approve {task.id}` or `sup deny {task.id}`"
        if is_question(task.request):
            need, remedy = "an answer", f"`sup show {task.id}` has the choices for `sup answer`"
        name = task.name or task.worktree or Labels([task]).of(task, _WIDEST_LABEL)
        label = f"{one_line(name)}: " if name else ""
        complain(f"{label}{task.id} needs {need}, and {one_line(task.detail or '')}; {remedy}")


def announce_requests_meanwhile(
    connection: Connection,
    ids: Iterable[Ref] | None,
    announce: Callable[[Task], None] = announce_permission_request,
) -> None:
    """Tells of the tasks' permission requests and questions as they come, from a thread."""

    def listen() -> None:
        with contextlib.suppress(SupError):  # The wait itself reports it.
            for task in waiting.pending_permissions(connection, ids):
                announce(task)

    announcer = threading.Timer(_QUICK_WAIT, listen)
    announcer.daemon = True
    with contextlib.suppress(RuntimeError):  # A wait that is out of threads can do without these notices.
        announcer.start()


@contextlib.contextmanager
def detachable(connection: Connection, ids: list[str] | None, group: str | None = None) -> Iterator[None]:
    """Surrounds a wait, to say when a permission request holds it up, and that Ctrl-C stopped nothing."""
    announce_requests_meanwhile(connection, ids)
    try:
        yield
    except KeyboardInterrupt:
        print(file=sys.stderr)
        complain(detached_words(ids, group))
        sys.exit(130)


def detached_words(ids: list[str] | None, group: str | None = None) -> str:
    which = shlex.join(ids or (["--group", group] if group else ["--all"]))
    return f"detached; nothing was stopped. `sup kill {which}` would do that"


@contextlib.contextmanager
def parting_with(sentence: str, is_live: Callable[[], bool]) -> Iterator[None]:
    """Says that the work which this command has started goes on, if a signal or a closed pipe ends the command."""

    def leave(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        # The signal may have come in the middle of a write, and a reader that is stuck must not delay the end.
        with contextlib.suppress(OSError):
            if select.select([], [2], [], 0)[1]:
                os.write(2, f"sup: {sentence}\n".encode(errors="replace"))
        signal.raise_signal(number)

    ending = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    for number in ending:
        signal.signal(number, leave)
    try:
        yield
    except BrokenPipeError:
        with contextlib.suppress(SupError):
            if is_live():
                complain(sentence)
        raise
    finally:
        for number in ending:
            signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def speaking_for(connection: Connection, ids: list[str] | None, group: str | None = None) -> Iterator[None]:
    """Keeps the command's own failures apart from the exit codes of tasks."""
    try:
        with detachable(connection, ids, group):
            yield
    except SupError as error:
        if error.code == Code.INVALID:
            raise
        give_up(error)


def give_up(error: SupError) -> NoReturn:
    """Exits with a code that stands for sup's own failure, and not for a task's."""
    report(error)
    sys.exit(124 if error.code == Code.TIMEOUT else 125)


def exit_as(tasks: list[Task]) -> NoReturn:
    """Exits as the first of the ended tasks that did not complete, and says how each of those ended."""
    failures = [task for task in tasks if not task.live and task.status != Status.COMPLETED]
    # A task that another of these killed by its failure must not hide that one's exit code.
    failed = {task.id for task in failures if task.status == Status.FAILED}
    failures.sort(
        key=lambda task: bool(
            task.why and task.why.cause == Cause.KILLED and failed.intersection(task.why.tasks)
        )
    )
    tell_unfinished(failures, tasks)
    sys.exit(exit_status(failures[0]) if failures else 0)


def tell_unfinished(unfinished: list[Task], among: list[Task]) -> None:
    """Says how the first few of the tasks that have not completed stand, and counts the rest."""
    sys.stdout.flush()
    labels, rest = Labels(among), unfinished[FAILURES_LISTED:]
    for task in unfinished[:FAILURES_LISTED]:
        label = "" if task.name else labels.of(task, _WIDEST_LABEL)
        words = f"{task.id} is still {task.status}" if task.live else ending_of(task)
        complain(f"{words} ({label})" if label else words)
    if rest:
        live = "".join(f",{status}" for status in sorted({task.status for task in rest if task.live}))
        complain(f"and {len(rest)} more, which `sup tasks --status failed,killed{live}` lists")
