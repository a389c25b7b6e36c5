"""Third-party agents run only under `scripts/test --real`: with no network, an empty HOME and dummy keys."""

import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

import pinned
import psutil
import pytest
from cued_model import CuedModel
from recipes import RECIPES

collect_ignore_glob = [] if os.environ.get("SUP_TEST_REAL") else ["*"]
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@pytest.fixture(scope="session")
def only_loopback():
    if any(state.isup for name, state in psutil.net_if_stats().items() if name != "lo"):
        pytest.exit("real agents must have no network; run them with scripts/test --real", 1)
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


@pytest.fixture
def model(only_loopback):
    server = CuedModel()
    yield server
    server.close()


class RealAgent:
    def __init__(self, name, sup, model, home):
        self.name = name
        self.recipe = RECIPES[name]
        self._sup, self._model, self._home = sup, model, home

    def run(self, prompt=None, logged_in=True, **options):
        return self._sup.client.run(prompt, agent=self.name, env=self.variables(logged_in), **options)

    def variables(self, logged_in=True):
        """Writes the agent's settings, and gives the variables that it needs."""
        variables = {}
        for key, value in (self.recipe.quiet | (self.recipe.logged_in if logged_in else {})).items():
            value = value.replace("<url>", self._model.url)
            if key.startswith("~/"):
                (self._home / key[2:]).parent.mkdir(exist_ok=True)
                (self._home / key[2:]).write_text(value)
            else:
                variables[key] = value
        return variables


@pytest.fixture(params=pinned.chosen())
def agent(request, model, sup, monkeypatch):
    home, temporary = sup.work.parent / "user", sup.work.parent / "tmp"
    home.mkdir()
    temporary.mkdir()
    for name in set(os.environ) - {"SUP_CONFIG", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    path = (pinned.folder(request.param) / "path").read_text()
    for name, value in {
        "PATH": f"{Path(sys.executable).parent}:{path}:{os.defpath}",
        "HOME": home,
        "TMPDIR": temporary,
        "CLAUDE_CODE_TMPDIR": temporary,
        "LANG": "C.UTF-8",
        "SHELL": "/bin/bash",
        "DO_NOT_TRACK": "1",
    }.items():
        monkeypatch.setenv(name, str(value))
    yield RealAgent(request.param, sup, model, home)
    for task in sup.client.tasks():  # pytest shows this for a failure
        output = sup.client.output(task)
        print(task.id, task.status, task.detail, output.stdout, output.stderr[-2000:], sep="\n")
