"""Makes hosts for the stand-in `ssh`. A host is a folder, and the processes whose HOME is in it."""

import ast
import contextlib
import getpass
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import psutil
from harness import DEADLINE, SUPPORT, is_alive, until

from sup.protocol.hosts import Destination
from sup.supervisor.hosts.install import install
from sup.supervisor.hosts.ssh import ssh_argv

HOME_ID = "0123abcd"
_NEW_BOOT = """
import os
if "SUP_DAEMON" in os.environ:
    from sup.worker.system.processes import system
    type(system).boot_id = lambda self: "{}"
"""


def write_program(path, text):
    """Writes an executable, which is a shell script unless it names its interpreter."""
    path.unlink(missing_ok=True)
    path.write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


class FarHost:
    """One host. `home` is its user's home directory, and `bin` comes first on its PATH."""

    def __init__(self, folder, template):
        self.name = folder.name
        self.home = folder / "home"
        self.bin = folder / "bin"
        self.control_path = str(folder / "master")
        self._folder = folder
        self._earlier = set(psutil.pids())
        self.home.mkdir(parents=True)
        self.bin.mkdir()
        (self.bin / "python3").symlink_to(Path(sys.executable).resolve())
        write_program(self.bin / "loginctl", "echo KillUserProcesses=no")
        self.environment = {
            "HOME": str(self.home),
            "USER": getpass.getuser(),
            "LOGNAME": getpass.getuser(),
            "SHELL": shutil.which("bash"),
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "SSH_CLIENT": "127.0.0.1 50000 22",
            "SSH_CONNECTION": "127.0.0.1 50000 127.0.0.1 22",
        }
        self.set_environment()
        if template:
            (folder / "template").write_text(str(template))

    def set_environment(self, **variables):
        """Adds to what later logins get."""
        self.environment |= variables
        self._write("environment", "".join(f"{name}={value}\n" for name, value in self.environment.items()))

    def _write(self, name, text):
        (self._folder / "new").write_text(text)
        (self._folder / "new").replace(self._folder / name)

    def run(self, *argv, code=0, **options):
        """Runs a command there, with no connection, so also while the host is cut."""
        options = {"capture_output": True, "text": True, "timeout": DEADLINE, "input": ""} | options
        done = subprocess.run(argv, env=self.environment, cwd=self.home, **options)
        assert code is None or done.returncode == code, (
            f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        )
        return done

    def ssh(self, *remote):
        """The argv with which sup would run this there."""
        return ssh_argv(self.name, self.control_path, list(remote))

    def install(self, tell=lambda sentence: None, python=None, home_id=HOME_ID):
        return install(Destination(address=self.name, python=python), home_id, self.control_path, tell)

    def sup(self, *arguments, **options):
        """Runs the far side's own `sup`, on the one home that was installed there."""
        [root] = self.home.glob(".sup-far/*")
        program = max(root.glob("builds/*/commands/sup"), key=os.path.getmtime)
        return self.run("env", f"SUP_HOME={root / 'home'}", program, *arguments, **options)

    def connections(self):
        """The arguments of each `ssh` that has tried to reach the host."""
        log = self._folder / "connections"
        return [ast.literal_eval(line) for line in log.read_text().splitlines()] if log.exists() else []

    def cut(self, refuse=False, timeout=None):
        """Open connections fall silent. New ones are refused, or time out after `timeout` or ssh's own time."""
        self._write("cut", "refuse" if refuse else str(timeout or ""))

    def mend(self):
        (self._folder / "cut").unlink(missing_ok=True)

    def drop(self):
        """Closes the open connections and the masters. During a cut, the near side learns of it at the mend."""
        for note in self._masters():
            Path(note.name.replace("%", "/")).unlink(missing_ok=True)
            note.unlink()
        _kill([process for process in self.processes() if "--serve" in process.info["cmdline"]])

    def deaden_masters(self):
        """Whatever goes through a master that is open now will hang, while `-O check` finds it running."""
        for note in self._masters():
            note.write_text("dead")

    def _masters(self):
        notes = (self._folder.parent / ".masters").iterdir()
        return [note for note in notes if note.read_text() == str(self._folder)]

    def ask_for_password(self, password="secret"):
        self._write("password", password)

    def set_bashrc(self, text):
        (self.home / ".bashrc").write_text(text + "\n")

    def replace_program(self, script, when=""):
        """Runs the script in place of each later command that has `when` in it. None puts the commands back."""
        if script is None:
            (self._folder / "program").unlink()
        else:
            self._write("replaces", when)
            write_program(self._folder / "program", script)

    def processes(self):
        """Those that have this host's HOME, which nothing else has, and their descendants."""
        found, others = {}, []
        for pid in set(psutil.pids()) - self._earlier:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                process.info = process.as_dict(["environ", "cmdline", "name", "ppid", "status"], ad_value=())
                if process.info["status"] == psutil.STATUS_ZOMBIE:
                    continue
                if dict(process.info["environ"]).get("HOME") == str(self.home):
                    found[pid] = process
                else:
                    others.append(process)
        while children := {
            each.pid: each for each in others if each.info["ppid"] in found and each.pid not in found
        }:
            found |= children
        return list(found.values())

    def crash(self):
        """Ends every process at one moment: all are frozen first, so that none sees another die."""
        frozen = set()
        while running := set(self.processes()) - frozen:
            for process in running:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
            frozen |= running
        _kill(frozen)
        self.drop()

    def reboot(self):
        """Crashes, and gives later supervisors another boot id. That takes a PYTHONPATH, which tasks then see."""
        self.crash()
        patch = Path(tempfile.mkdtemp(dir=self._folder))
        (patch / "sitecustomize.py").write_text(_NEW_BOOT.format(uuid.uuid4()))
        self.set_environment(PYTHONPATH=str(patch))


def _kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not any(is_alive(process.pid) for process in processes))


class FarHosts:
    """The hosts that one stand-in knows. Put `bin` on PATH to use it."""

    def __init__(self, root, template=None):
        """`template` gives the directory of a build, which hosts then have without the cost of unpacking it."""
        self.bin = root / ".bin"
        self._root = root
        self._template = template
        self._hosts = []
        self.bin.mkdir(parents=True)
        (root / ".masters").mkdir()
        argv = [str(Path(sys.executable).resolve()), "-I", "-S", str(SUPPORT / "stand_in_ssh.py"), str(root)]
        write_program(self.bin / "ssh", f'exec {shlex.join(argv)} "$@"')

    def host(self, name="box", bare=False):
        """Makes a host, which `ssh NAME` and `ssh USER@NAME` reach. On a bare one, an installation is a real one."""
        template = None if bare or not self._template else self._template()
        self._hosts.append(FarHost(self._root / name, template))
        return self._hosts[-1]

    def close(self):
        for host in self._hosts:
            host.cut(refuse=True)
            host.crash()
            host.mend()
            shutil.rmtree(self._root / host.name)


def state_of(sup, name="box"):
    return next(host["state"] for host in sup.client.hosts() if host["name"] == name)


def go_away(sup, host):
    """Breaks the link, and refuses new ones until `come_back`."""
    host.drop()
    host.cut(refuse=True)
    sup.connection.stop_supervisor()
    until(lambda: state_of(sup, host.name) == "unreachable")


def come_back(sup, host):
    """Mends the network, and cuts the pause before the next link short."""
    host.mend()
    sup.connection.stop_supervisor()
    until(lambda: state_of(sup, host.name) == "connected")
