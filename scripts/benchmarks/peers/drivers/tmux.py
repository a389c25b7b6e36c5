"""tmux, with a session a task, through its command and in control mode."""

import shlex
import subprocess
from collections.abc import Sequence

from benchmarks.peers.driver import Driver, Outcome, Refused, Use, new_name, run, start_daemon

_SOCKET = "tmux.sock"
_END_OF_REPLY = "end-of-reply"


class Cli(Driver):
    def _command(self, *words: str) -> list[str]:
        return [self.program("tmux"), "-S", str(self.root / _SOCKET), *words]

    def _tmux(self, *words: str) -> str:
        return run(*self._command(*words))

    def start(self) -> None:
        (self.root / "tmux.conf").write_text("set -g remain-on-exit on\nset -g automatic-rename off\n")
        self.pid = start_daemon(*self._command("-f", "tmux.conf", "-D"), socket_path=_SOCKET)

    def submit(self, argv: Sequence[str]) -> str:
        task = new_name()
        words = ["new-session", "-d", "-s", task, *argv]
        words += [";", "set-hook", "-t", f"={task}:", "pane-died", f"wait-for -S {task}"]
        if self.use is Use.OUTPUT:
            words += [";", "pipe-pane", "-t", f"={task}:", f"exec cat > {shlex.quote(str(self.log(task)))}"]
        self._tmux(*words)
        return task

    def wait(self, task: str) -> None:
        self._tmux("wait-for", task)

    def wait_all(self, tasks: Sequence[str]) -> None:
        self._tmux(*[word for task in tasks for word in ("wait-for", task, ";")][:-1])

    def kill(self, task: str) -> None:
        self._tmux("kill-session", "-t", f"={task}")

    def outcome(self, task: str) -> Outcome | None:
        fields = "#{session_name},#{pane_dead},#{pane_dead_status},#{pane_dead_signal}"
        for line in self._tmux("list-panes", "-a", "-F", fields).splitlines():
            name, is_dead, code, signal = line.split(",")
            if name == task:
                state = "dead" if is_dead == "1" else "running"
                return Outcome(f"{state}, signal {signal}" if signal else state, int(code) if code else None)
        return None


class Api(Cli):
    def start(self) -> None:
        super().start()
        # A control client must be attached to a session.
        command = self._command("-C", "new-session", "-s", "control", "sleep", "infinity")
        client = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        assert client.stdin and client.stdout
        self.client_pid, self._requests, self._replies = client.pid, client.stdin, client.stdout
        self._tmux("has-session")

    def _tmux(self, *words: str) -> str:
        # A reply's own end is written before `wait-for` is over; the next command's is not.
        line = " ".join(word if word == ";" else shlex.quote(word) for word in words)
        self._requests.write(f"{line}\ndisplay-message -p {_END_OF_REPLY}\n")
        lines = []
        while (reply := self._replies.readline()) != _END_OF_REPLY + "\n":
            if not reply:
                raise Refused("the control client has ended")
            lines.append(reply)
        text = "".join(line for line in lines if not line.startswith("%"))
        if any(line.startswith("%error") for line in lines):
            raise Refused(text)
        return text
