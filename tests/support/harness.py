"""One private home for a test, with the ways to drive it and the check that it leaves nothing behind."""

import contextlib
import fcntl
import json
import os
import select
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import psutil

from sup.supervisor import Client, SupError
from sup.supervisor.cli.server.choice import is_short
from sup.supervisor.client.control import kill_many
from sup.supervisor.client.daemon import daemon_status

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
SUP = str(Path(sys.executable).parent / "sup")
DEADLINE = 40
_SAME_WHEN_WARM = {"cwd", "errors", "input", "timeout"}


def until(condition, timeout=DEADLINE):
    """The condition's first true value."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(pause := min(1.3 * pause, 0.1))
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def bad_child(*steps):
    """The argv of tests/support/bad_child.py doing these steps."""
    return [sys.executable, "-S", str(SUPPORT / "bad_child.py"), *map(str, steps)]


class Sup:
    def __init__(self, home, work, config, interpreters=None, is_served=False):
        self.home = Path(home)
        self.work = work
        self.config = config
        self.client = Client(home)
        self.interpreters = interpreters
        self.is_served = is_served
        self._spawned = []
        self._earlier = set(psutil.pids())

    @property
    def connection(self):
        return self.client._connection

    def cli(self, *arguments, code=0, text=True, env=None, **options):
        """Runs `sup ARGUMENTS`, and checks its exit code unless `code` is None."""
        command, environment = [SUP, *arguments], self.environment(env)
        if not self._has_server_for(arguments) and self.interpreters and options.keys() <= _SAME_WHEN_WARM:
            command = self.interpreters.sup_command(command, environment)
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options = {"capture_output": True, "timeout": DEADLINE} | options
        done = subprocess.run(command, env=environment, text=text, **options)
        assert code is None or done.returncode == code, (
            f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        )
        assert "Traceback" not in str(done.stderr), done.stderr
        assert "unexpected fault" not in str(done.stderr), done.stderr
        return done

    def json(self, command, *arguments, **options):
        return json.loads(self.cli(command, "--json", *arguments, **options).stdout)

    def spawn(self, *arguments, env=None, **options):
        """`sup ARGUMENTS` in the background, killed when the test ends."""
        self._has_server_for(arguments)
        options = {"stdin": subprocess.DEVNULL, "stdout": -1, "stderr": -1, "text": True} | options
        self._spawned.append(subprocess.Popen([SUP, *arguments], env=self.environment(env), **options))
        return self._spawned[-1]

    def environment(self, extra=None):
        return os.environ | {"SUP_HOME": str(self.home)} | (extra or {})

    def servers(self):
        """The home's command servers that have finished starting, without their forks."""
        found = {each.pid: each for each in self.processes() if each.info["name"] == "sup-commands"}
        found = [each for each in found.values() if each.info["ppid"] not in found]
        return [] if self.is_server_starting() else found

    def start_server(self, env=None, command=(SUP,)):
        """Calls a short command until the running supervisor has one more command server, and gives that."""
        until(lambda: not self.is_server_starting())
        earlier = set(self.servers())

        def started():
            if not (new := set(self.servers()) - earlier) and not self.is_server_starting():
                options = {"env": self.environment(env), "stdin": subprocess.DEVNULL, "capture_output": True}
                subprocess.run([*command, "group", "--help"], check=True, **options)
            return new

        return until(started).pop()

    def is_server_starting(self):
        return any(note.read_bytes() == b"starting\n" for note in self.home.glob("servers/" + "?" * 16))

    def _has_server_for(self, arguments):
        """Sees to it that a test which is to use a command server has one, whenever a user could."""
        if not self.is_served or not is_short([*map(os.fsdecode, arguments)]) or os.getenv("SUP_PORTABLE"):
            return False
        with contextlib.suppress(SupError):
            if self.connection.usable_supervisor():
                until(lambda: not self.is_server_starting())
                return bool(self.servers() or self.start_server())
        return False

    def printed(self, task, text):
        """Waits until the task has printed the text, and returns its stdout."""
        return until(lambda: text in (stdout := self.client.output(task).stdout) and stdout)

    def supervisor_pid(self):
        return daemon_status(self.connection, start=True)["pid"]

    def kill_supervisor(self):
        pid = self.supervisor_pid()
        os.kill(pid, signal.SIGKILL)
        until(lambda: not is_alive(pid))
        return pid

    def processes(self):
        """Whatever lives and belongs to this home: sup's own, and tasks' even with no environment."""
        found = []
        for pid in sorted(set(psutil.pids()) - self._earlier):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                process.info = process.as_dict(["environ", "cwd"])
                homes = map((process.info["environ"] or {}).get, ("SUP_HOME", "SUP_DAEMON"))
                if str(self.home) in homes or process.info["cwd"] == str(self.work):
                    process.info |= process.as_dict(["name", "ppid", "cmdline"])
                    found.append(process)
        return found

    def close(self):
        for process in self._spawned:
            process.kill()
            with process:
                pass
        try:
            if self.home.exists() and self.processes():
                kill_many(self.connection, None, grace=0)
                self.connection.stop_supervisor()
            until(lambda: not self.processes(), timeout=10)
        finally:
            self.client.close()
            for process in self.processes():
                print("left behind:", process)
                with contextlib.suppress(psutil.Error):
                    process.kill()
        log = self.home / "supervisor.log"
        complaints = log.read_text() if log.exists() else ""
        assert "Traceback" not in complaints and "Error in sitecustomize" not in complaints, complaints


def _take_terminal():
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Terminal:
    """`sup ARGUMENTS` on an 80-column terminal of its own."""

    def __init__(self, sup, *arguments, **env):
        self._ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (24, 80))
        self._received = b""
        self.first_settings = self.settings()
        self.process = sup.spawn(
            *arguments,
            env={"TERM": "xterm"} | env,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=_take_terminal,
        )
        os.close(theirs)

    def text(self):
        while select.select([self._ours], [], [], 0)[0]:
            try:
                data = os.read(self._ours, 65536)
            except OSError:
                break
            if not data:
                break
            self._received += data
        return self._received.decode(errors="replace").replace("\r\n", "\n")

    def shows(self, text):
        until(lambda: text in self.text())

    def finish(self, code=0):
        until(lambda: (self.text(), self.process.poll())[1] is not None)
        text = self.text()
        assert self.settings() == self.first_settings
        self.hang_up()
        assert self.process.returncode == code and "Traceback" not in text, text
        return text

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def resize(self, columns, rows):
        termios.tcsetwinsize(self._ours, (rows, columns))

    def settings(self):
        return termios.tcgetattr(self._ours)

    def hang_up(self):
        os.close(self._ours)

    def interrupt(self):
        self.type("\x03")
        return self.finish(130)


def finished(sup, command, **options):
    return sup.client.wait(sup.client.run(command, **options), 30).id


def unreported(sup, command="true", **options):
    """Runs a task to its end, which no wait reports."""
    task = sup.client.run(command, **options)
    return until(lambda: not (now := sup.client.get(task)).live and not now.worker_pid and now)
