"""Runs a git command to its end, whatever its hooks and filters do."""

import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.protocol.notices import tell_user
from sup.protocol.units import format_exact_duration

# These are seconds. A big checkout prints its progress or uses the processor, and so is never idle for long.
TELL_AFTER = 5.0
IDLE_LIMIT = 60.0
TIME_LIMIT = 3600.0
_GRACE = 2.0
_TICK = 0.1
_LEAST_CPU_TIME = 0.02
_PIPE_SIZE = 1 << 20
_MOST_COMPLAINT = 1 << 16
# The command names its own process group to the guard, since the caller could be killed before it did so.
_NAMED_TO_GUARD = ("/bin/sh", "-c", 'echo $$ >&0 && exec "$@" </dev/null', "sh")


class Outcome(NamedTuple):
    code: int
    stdout: bytes
    stderr: bytes  # Only its end is kept.


def tell_of_wait(cause: str) -> None:
    tell_user(f"{cause}; still waiting")


def run_watched(
    command: Sequence[str], environment: Mapping[str, str], title: str, *, dies_with_caller: bool = False
) -> Outcome:
    """Runs the command, and stops it with its hooks if it is stuck or the caller is interrupted."""
    with (
        _tied_to_caller() if dies_with_caller else contextlib.nullcontext(subprocess.DEVNULL) as stdin,
        subprocess.Popen(
            [*_NAMED_TO_GUARD, *command] if dies_with_caller else command,
            env=environment,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # A hook that asks on the terminal then fails, where it would wait.
        ) as process,
    ):
        try:
            return _collect(process, _Watchdog(process.pid, title))
        except BaseException:
            _stop(process)
            raise


class _Watchdog:
    """Tells the user of a slow command, and gives up on one that does nothing."""

    def __init__(self, pid: int, title: str) -> None:
        self._pid = pid
        self._title = title
        self._began = self._last_active = self._last_sampled = time.monotonic()
        self._cpu_time = 0.0
        self._has_told = False

    def note_output(self) -> None:
        self._last_active = time.monotonic()

    def check(self) -> None:
        now = time.monotonic()
        if now - self._began > TELL_AFTER and not self._has_told:
            self._has_told = True
            tell_of_wait(f"{self._title}, or a hook or filter that it runs, is taking a while")
        if now - self._last_sampled > IDLE_LIMIT / 20:
            self._last_sampled, cpu_time = now, _cpu_time(self._pid)
            if abs(cpu_time - self._cpu_time) > _LEAST_CPU_TIME:
                self._last_active, self._cpu_time = now, cpu_time
        if now - self._last_active > IDLE_LIMIT:
            raise self._given_up(f"did nothing for {format_exact_duration(IDLE_LIMIT)}")
        if now - self._began > TIME_LIMIT:
            raise self._given_up(f"did not end within {format_exact_duration(TIME_LIMIT)}")

    def _given_up(self, cause: str) -> SupError:
        remedy = "look for a hook or filter of the repository that hangs"
        return SupError(Code.WORKTREE, f"{self._title} {cause}, and was stopped; {remedy}")


def _cpu_time(pid: int) -> float:
    import psutil  # Few commands need it, and it is slow to import.

    total = 0.0
    with contextlib.suppress(psutil.Error):
        for process in (root := psutil.Process(pid), *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                times = process.cpu_times()
                total += times.user + times.system + times.children_user + times.children_system
    return total


def _collect(process: subprocess.Popen[bytes], watchdog: _Watchdog) -> Outcome:
    """Reads until the command has ended, and not until its pipes close, since a hook's daemon may hold them."""
    assert process.stdout and process.stderr
    stdout, stderr = bytearray(), bytearray()
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, stdout)
        selector.register(process.stderr, selectors.EVENT_READ, stderr)
        while True:
            if not selector.get_map():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_TICK)
            code = process.poll()
            # One read empties a pipe, so the read after the end gets all that the command wrote.
            for key, _ in selector.select(_TICK if code is None else 0):
                if data := os.read(key.fd, _PIPE_SIZE):
                    key.data.extend(data)
                    watchdog.note_output()
                else:
                    selector.unregister(key.fileobj)
            del stderr[:-_MOST_COMPLAINT]
            if code is not None:
                return Outcome(code, bytes(stdout), bytes(stderr))
            watchdog.check()


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Ends the command's process group. Git gets a moment to delete its lock files."""
    if process.returncode is not None:
        return
    # macOS refuses to signal a process group that has only zombies.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
        # Git is not reaped meanwhile, so the id of its process group cannot pass to a stranger.
        deadline = time.monotonic() + _GRACE
        while _is_running(process.pid) and time.monotonic() < deadline:
            time.sleep(_TICK / 10)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _is_running(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


@contextlib.contextmanager
def _tied_to_caller() -> Iterator[int]:
    """Gives a pipe to a guard, which ends the process group that is named on it if this process dies.

    The guard is a shell, and sees that death as the end of its input.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r group || exit; read -r _; kill -s TERM -- "-$group"'],
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as guard:
        assert guard.stdin
        try:
            yield guard.stdin.fileno()
        finally:
            guard.kill()
