"""A command loads its own subject and little else, since imports are most of the time that it takes."""

import re

import pytest
from harness import finished

pytestmark = pytest.mark.cold

NEVER = ("rich", "textual", "psutil", "asyncio", "sqlite3", "sup.worker", "sup.protocol.agent")
NEVER += tuple(f"sup.supervisor.{name}" for name in ("daemon", "git", "hosts", "tools", "ui", "client.api"))
LOGS = ("sup.protocol.log", "sup.protocol.screen", "sup.supervisor.client.log")
# These small modules come before any command, and decide whether a command server is asked.
ENTRY = {f"sup.supervisor.cli.{name}" for name in ("main", "names", "server", "server.choice")}
ENTRY |= {"sup.protocol.environment"}
# Each command has the most modules of sup that it may load, and what else it must do without.
BUDGETS = {
    "--version": (16, ("zmq", "typer", "sup.supervisor.client", *LOGS)),
    "run true": (50, ("typer", *LOGS)),
    "run --grace 1 true": (56, LOGS),
    "tasks": (49, LOGS),
    "kill 1": (54, LOGS),
    "wait 1": (50, LOGS),
    "show 1": (62, ()),
    "output 1": (67, ()),
}


def modules_loaded_by(sup, command):
    printed = sup.cli(*command.split(), env={"PYTHONVERBOSE": "1", "SUP_NO_SERVER": "1"}).stderr
    return set(re.findall(r"^import '([\w.]+)'", printed, re.M))


def test_each_command_keeps_to_its_budget_of_modules(sup):
    finished(sup, "true")
    for command, (most, unneeded) in BUDGETS.items():
        loaded = modules_loaded_by(sup, command)
        own = sorted(name for name in loaded - ENTRY if name.startswith("sup."))
        assert not loaded & {*NEVER, *unneeded}, command
        assert "sup.supervisor.cli.program" in own and len(own) <= most, (command, own)
        assert sum(".cli.commands." in name for name in own) <= 1, command
