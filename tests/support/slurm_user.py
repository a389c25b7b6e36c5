"""Drives sup as a user of Slurm does, on the login node or from a laptop."""

import contextlib
import json
import sys
import time

import psutil
from harness import SUPPORT

# sup may ask Slurm only once a minute.
PATIENCE = 100
# These leave the process group and the session, lose their parents, and have no environment.
ORPHANS = "(setsid env -i sleep 7001 &); (sleep 7002 &); setsid sleep 7003 &"


def eventually(condition, timeout=PATIENCE):
    """The condition's first true value. It is asked seldom, since that may start a program."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.5)
    return value


def gate(name):
    """A shell line that waits for this file."""
    return f"until [ -e {name} ]; do sleep 0.2; done"


def noting(name, rest="true"):
    """A shell line that first notes its job's id in a file, from which `User.runs` tells how often it ran."""
    return f"echo $SLURM_JOB_ID >> {name}.runs; {rest}"


def outcome(task):
    return task["status"], task["reason"], task["exit_code"]


def supervisors(host):
    found = []
    for process in host.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.name() == "sup-supervisor":
                found.append(process)
    return found


class User:
    """Types commands on `host`, where `--on ON` means Slurm. Jobs run in `home`."""

    def __init__(self, slurm, host, on):
        self.slurm = slurm
        self.host = host
        self.on = on
        self.home = slurm.home

    def cli(self, *arguments, timeout=PATIENCE, **options):
        return self.host.cli(*arguments, timeout=timeout, **options)

    def run(self, *arguments, **options):
        return self.cli("run", "--on", self.on, *arguments, **options)

    def submit(self, name, *options, then="true", **settings):
        """Runs a task of this name that notes each of its runs, and gives its record."""
        return json.loads(self.run("--json", "-n", name, *options, noting(name, then), **settings).stdout)

    def runs(self, name):
        """The ids of the jobs in which the task has begun to run, by its own account."""
        path = self.home / f"{name}.runs"
        return path.read_text().split() if path.exists() else []

    def show(self, task):
        return self.host.json("show", task)

    def tasks(self, *options):
        return self.host.json("tasks", *options)

    def wait(self, task, timeout=PATIENCE):
        return self.host.json("wait", task, code=None, timeout=timeout)

    def shown(self, task, **fields):
        """Waits until the record has these values."""
        return self._record(task, lambda record: fields.items() <= record.items())

    def detailed(self, task, words):
        """Waits until the record's detail has these words."""
        return self._record(task, lambda record: words in (record["detail"] or ""))

    def _record(self, task, is_awaited):
        deadline = time.monotonic() + PATIENCE
        while not is_awaited(record := self.show(task)):
            assert time.monotonic() < deadline, record
            time.sleep(1)
        return record

    def started(self, task):
        """Waits until a task of `submit` runs, by its own account and by sup's."""
        eventually(lambda: self.runs(task))
        return self.shown(task, status="running")

    def open_gate(self, name):
        (self.home / name).touch()

    def kill_supervisor(self):
        """Kills the one that talks to Slurm."""
        [supervisor] = supervisors(self.slurm.login)
        supervisor.kill()

    def define_agent(self):
        """Makes scripted_agent.py the cluster's agent `scripted`, which keeps what it is sent in `agent/`."""
        command = [sys.executable, f"{SUPPORT}/scripted_agent.py", "--state", f"{self.home}/agent", "--trace"]
        (self.home / ".config/sup").mkdir(parents=True)
        (self.home / ".config/sup/config.toml").write_text(
            f"agents.scripted.command = {json.dumps(command)}\n"
        )
