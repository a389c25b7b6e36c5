"""Ways to start, find and end the processes of a test's home, and to alter what it has stored."""

import contextlib
import json
import os
import re
import signal
import sqlite3
import subprocess
from pathlib import Path

import psutil
import pytest
from harness import Sup, bad_child, is_alive, until

from sup.protocol import USES_LINUX
from sup.supervisor import SupError
from sup.supervisor.client.daemon import daemon_status


def start(sup, script, count=1, **options):
    """Runs a bad child, and returns its task and the pids of the `count` processes that say `ready`."""
    task = sup.client.run(bad_child(*script.split()), **options)
    return task, ready_pids(sup, task, count)


def ready_pids(sup, task, count):
    def found():
        return [int(pid) for pid in re.findall(r"pid (\d+)", sup.client.output(task, attempt="all").stdout)]

    until(lambda: len(found()) >= count)
    return found()


def alive(pids):
    return [pid for pid in pids if is_alive(pid)]


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def outcome(task):
    return task.status, task.reason, task.exit_code, task.signal


def kill_together(*pids):
    """Frozen first, so that none can react to the death of another."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, number)
    until(lambda: not alive(pids))


def kill_both_daemons(sup):
    status = daemon_status(sup.connection)
    kill_together(status["pid"], status["fork_server_pid"])


def running_supervisor(sup):
    """Its pid, or None. Starts nothing."""
    try:
        return daemon_status(sup.connection)["pid"]
    except SupError:
        return None


def refusal(call, *arguments, **options):
    """The error that this call must raise."""
    with pytest.raises(SupError) as caught:
        call(*arguments, **options)
    return caught.value


def task_file(sup, task, name):
    return sup.home / "tasks" / task.id.removeprefix("task_") / name


@contextlib.contextmanager
def database(sup):
    """For when no supervisor runs."""
    with contextlib.closing(sqlite3.connect(sup.home / "tasks.db")) as connection, connection:
        yield connection


def alter_row(sup, task, **state):
    number = task.id.removeprefix("task_")
    with database(sup) as connection:
        query = "UPDATE tasks SET state = json_patch(state, ?) WHERE number = ?"
        assert connection.execute(query, (json.dumps(state), number)).rowcount == 1


@contextlib.contextmanager
def bystander(**options):
    """A process of no task, which must still be running freely when the block ends."""
    with subprocess.Popen(["sleep", "900"], start_new_session=True, **options) as process:
        try:
            yield process
            assert process.poll() is None and not is_stopped(process.pid)
        finally:
            process.kill()


@contextlib.contextmanager
def another_home(sup, name="other"):
    other = Sup(sup.home.parent / name, sup.home.parent / "other-work", sup.config, sup.interpreters)
    other.work.mkdir()
    try:
        yield other
    finally:
        other.close()


def require(*command):
    """Skips the test unless the command works here."""
    try:
        subprocess.run(command, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs to be able to run `{' '.join(map(str, command))}`")


needs_proc = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="needs /proc")
needs_linux = pytest.mark.skipif(not USES_LINUX, reason="needs what only Linux has")
