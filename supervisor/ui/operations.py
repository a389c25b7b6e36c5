"""Makes the window's requests to the supervisor, without ever blocking the window."""

import asyncio
import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from sup.protocol.errors import Code, SupError
from sup.protocol.notices import LOGGER
from sup.protocol.task import Task
from sup.supervisor.client import agents, control, queries
from sup.supervisor.client.connection import Connection
from sup.supervisor.ui.suggestions import mentioned_files

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_MOST_CALLS = 64  # A kill or an interrupt holds its thread for the grace period.
_CLOSING_PATIENCE = 3.0


class Notices(logging.Handler):
    """Passes on what any client of this process logs for the user, as about a new worktree or a silent supervisor."""

    def __init__(self, on_notice: Callable[[str], object]) -> None:
        super().__init__()
        self._on_notice = on_notice
        logging.getLogger(LOGGER).addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._on_notice(record.getMessage().removeprefix("sup: "))

    def close(self) -> None:
        logging.getLogger(LOGGER).removeHandler(self)
        super().close()


class Operations:
    """Runs the client's calls in threads, and passes their errors to `on_error`."""

    def __init__(self, home: str, on_error: Callable[[Exception], None]) -> None:
        self.connection = Connection(home)
        self._on_error = on_error
        self._threads = ThreadPoolExecutor(_MOST_CALLS)
        self._under_way: set[asyncio.Task[object]] = set()
        self._sending = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def call(
        self,
        function: Callable[_Arguments, _Result],
        *arguments: _Arguments.args,
        **options: _Arguments.kwargs,
    ) -> _Result:
        call = functools.partial(function, *arguments, **options)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, call)
        except OSError as error:
            raise SupError(Code.UNAVAILABLE, str(error)) from error

    def begin(self, work: Coroutine[Any, Any, object]) -> None:
        """Runs the work in the background."""
        self._under_way.add(job := asyncio.create_task(work))
        job.add_done_callback(self._ended)

    def begin_call(
        self,
        function: Callable[_Arguments, object],
        *arguments: _Arguments.args,
        **options: _Arguments.kwargs,
    ) -> None:
        self.begin(self.call(function, *arguments, **options))

    def _ended(self, job: asyncio.Task[object]) -> None:
        self._under_way.discard(job)
        if not job.cancelled() and isinstance(error := job.exception(), Exception):
            self._on_error(error)

    def in_order(self, task: Task) -> asyncio.Lock:
        """Gives the lock under which a task gets its prompts and interrupts in the order in which they were typed."""
        return self._sending[task.id]

    async def send(self, task: Task, text: str) -> None:
        """Sends a line to a task. An agent that has ended is resumed first."""
        async with self.in_order(task):
            if (
                task.agent
                and not task.live
                and not (await self.call(queries.get, self.connection, task)).live
            ):
                await self.call(control.resume, self.connection, task)
            files = mentioned_files(text, task.cwd) if task.agent and not task.is_far else []
            await self.call(agents.send, self.connection, task, text, files=files)

    async def interrupt(self, task: Task) -> None:
        async with self.in_order(task):
            await self.call(control.interrupt, self.connection, task)

    async def close(self) -> None:
        """Closes the client, after a prompt that was just typed has had time to arrive."""
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=_CLOSING_PATIENCE)
        self._on_error = _ignore_refusal
        self.connection.close()
        self._threads.shutdown(wait=False)


def _ignore_refusal(error: Exception) -> None:
    if not isinstance(error, SupError):
        raise error
