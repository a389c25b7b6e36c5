"""A home of its own for each measure, and what sup's processes in it cost."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import psutil

from sup.protocol.home import DAEMON_VARIABLE
from sup.supervisor import Client
from sup.supervisor.client.daemon import daemon_status

SUP = str(Path(sys.executable).parent / "sup")
_COMMAND_SERVER = "sup-commands"


@contextlib.contextmanager
def private_home(settings: str = "") -> Iterator[Client]:
    """A running supervisor, which commands started inside the block use too. The cwd is scratch space."""
    with tempfile.TemporaryDirectory(prefix="sup-bench-") as root, contextlib.chdir(root):
        Path("config.toml").write_text(settings)
        ours = {"SUP_HOME": f"{root}/home", "SUP_CONFIG": f"{root}/config.toml"}
        with mock.patch.dict(os.environ, ours), Client() as client:
            daemon_status(client._connection, start=True)
            try:
                yield client
            finally:
                client.kill_all(grace=0)
                client._connection.stop_supervisor()


def _daemons(home: str) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["environ", "name"])
        if (process.info["environ"] or {}).get(DAEMON_VARIABLE) == home
    ]


def own_processes(home: str) -> list[psutil.Process]:
    """The supervisor, the fork server and the workers, without the tasks' processes."""
    return [process for process in _daemons(home) if process.info["name"] != _COMMAND_SERVER]


def command_servers(home: str) -> list[psutil.Process]:
    """The command servers and their forks, which leave when idle. The group `commands` has their memory."""
    return [process for process in _daemons(home) if process.info["name"] == _COMMAND_SERVER]


def await_command_server(home: str) -> None:
    """Calls a short command until a server has a fork ready, as it has after a user's first command."""
    deadline = time.monotonic() + 30
    while len(command_servers(home)) < 2:
        if time.monotonic() > deadline:
            raise RuntimeError(f"no command server has started; see {home}/servers")
        subprocess.run(
            [SUP, "group"], env=os.environ | {"SUP_HOME": home}, check=True, stdout=subprocess.DEVNULL
        )
        time.sleep(0.2)  # The next fork is made once this command's has ended.


def own_memory(home: str) -> int:
    """Their proportional set size, in bytes."""
    return sum(process.memory_full_info().pss for process in own_processes(home))


def context_switches(client: Client) -> int:
    """Of all their threads, ZeroMQ's included."""
    return sum(
        sum(psutil.Process(thread.id).num_ctx_switches())
        for process in own_processes(client.home)
        for thread in process.threads()
    )
