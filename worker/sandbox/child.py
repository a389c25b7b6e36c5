"""Has bubblewrap start a task's command, and gives the worker that command as if it were its own child."""

import contextlib
import os
import select
import signal
import socket
import struct
import subprocess
from collections.abc import Callable
from dataclasses import replace

from sup.protocol.errors import Code, SupError
from sup.protocol.launching import SANDBOX_PROGRAM, own_program
from sup.protocol.messages.orders import Start
from sup.protocol.sandbox import explain_no_sandbox
from sup.worker.child import Child, Usage
from sup.worker.sandbox import init
from sup.worker.spawn import Stdio, explain_failed_spawn, spawn
from sup.worker.system.identity import Identity
from sup.worker.system.loop import Callback, Loop
from sup.worker.system.processes import Process, system
from sup.worker.system.tree import Tree

_CREDENTIALS = struct.Struct("iII")
_LONGEST_MESSAGE = 8192
# The worker answers no ping while it waits. An exchange that is cut short is made up for by the next.
_PATIENCE = 5.0
_START_PATIENCE = 30.0


class SandboxLink:
    """Holds the link to one run of bubblewrap, from the spawn of the program that prepares it."""

    def __init__(self, loop: Loop, order: Start, worktree: str, stdio: Stdio, launcher: list[str]) -> None:
        self._loop, self._order, self._worktree = loop, order, worktree
        self._complaint = b""
        self._main: int | None = None
        self._has_started = self.is_gone = False
        spec = order.spec
        agent, terminal = (
            spec.agent.name if spec.agent else None,
            os.ttyname(stdio.stdout) if spec.pty else "",
        )
        entry = [*own_program(SANDBOX_PROGRAM), "task", worktree, agent or "", terminal, init.__file__]
        self._link, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with contextlib.ExitStack() as undoing, theirs, open(os.devnull, "r+b", buffering=0) as null:
            undoing.callback(self._link.close)
            self._link.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
            # Only the command may hold these, or nobody would see it close them.
            socket.send_fds(self._link, [init.TERMINAL if spec.pty else init.PIPES], stdio)
            outer = Stdio(null.fileno(), null.fileno(), theirs.fileno())
            launcher = [*entry, *launcher[:1], *launcher]
            # This process leads the Unix session of bubblewrap and of the sandbox's first process.
            self.pid = spawn(replace(spec, pty=None), order.environment, outer, launcher)
            undoing.pop_all()

    def when_ready(self, then: Callback) -> None:
        """Calls back once `start` will not have to wait."""

        def listen() -> None:
            self.receive()
            if self._main and not self.is_gone:
                self._loop.forget(self._link.fileno())
            if self._main or self.is_gone:
                then()

        self._loop.on_readable(self._link.fileno(), listen)

    def start(self, tree: Tree, usage: Usage, is_subreaper: bool, on_exit: Callback) -> Child:
        """Lets the command run. `on_exit` stands for the SIGCHLD that the sandbox's processes do not cause."""
        try:
            main = self._spawn_command()
        except SupError:
            self.close()  # An earlier `Child` of the attempt would reap the process before it could be signalled.
            raise
        self._has_started, tree.outer_session = True, self.pid
        child = _SandboxedChild(self, main, tree, usage, is_subreaper)

        def listen() -> None:
            child.reap()
            on_exit()

        self._loop.on_readable(self._link.fileno(), listen)
        return child

    def _spawn_command(self) -> int:
        words: list[bytes] | None = []
        while not self._main and words is not None:
            words = self.receive(_START_PATIENCE)
        if self._main:
            self.go_on()
        while words is not None and words[:1] != [init.SPAWNED]:
            words = self.receive(_START_PATIENCE)
        if not (words and self._main):
            complaint = self._complaint.decode(errors="replace") if self.is_gone else "it takes too long"
            raise SupError(Code.START_FAILED, explain_no_sandbox(complaint))
        if code := int(words[1]):
            error = OSError(code, os.strerror(code))
            cause = explain_failed_spawn(error, self._order.spec, self._order.environment).message
            raise SupError(Code.START_FAILED, f"in the sandbox, {cause}")
        return self._main

    def receive(self, patience: float = 0) -> list[bytes] | None:
        """Gives the words of the next message, or None if none comes in time."""
        if self.is_gone:
            return None
        waiting = select.poll()
        waiting.register(self._link, select.POLLIN)
        if not waiting.poll(1000 * patience):
            return None
        try:
            data, extras, _, _ = self._link.recvmsg(_LONGEST_MESSAGE, socket.CMSG_SPACE(_CREDENTIALS.size))
        except ConnectionResetError:
            return []  # The other side has left something unread. Its own words are still to come.
        if not (data or extras):
            self._hang_up()
            return None
        if data == init.READY:
            self._main = _CREDENTIALS.unpack(extras[0][2])[0]
        elif not data.startswith(b"\0"):
            self._complaint = (self._complaint + data)[-_LONGEST_MESSAGE:]
            return []
        return data.split()

    def go_on(self) -> None:
        with contextlib.suppress(OSError):
            self._link.send(init.GO_ON)

    def exchange_commits(self) -> None:
        """Gives the user's repository the commits that were made inside, and the sandbox those made outside."""
        with (
            contextlib.suppress(OSError),
            subprocess.Popen(
                [*own_program(SANDBOX_PROGRAM), "exchange", self._worktree],
                cwd="/",
                env=self._order.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            ) as process,
        ):
            try:
                process.wait(_PATIENCE)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGTERM)

    def _hang_up(self) -> None:
        if not self.is_gone:
            self.is_gone = True
            self._loop.forget(self._link.fileno())
            self._link.close()

    def close(self) -> None:
        """Lets go of the sandbox. One whose command has not started ends for want of an answer."""
        self._hang_up()
        if not self._has_started:
            self._has_started = True
            os.killpg(
                self.pid, signal.SIGTERM
            )  # No `Child` has reaped since the spawn, so the id is still ours.
            os.waitpid(self.pid, 0)


class _SandboxedChild(Child):
    """Learns from the sandbox's first process what `wait4` would say outside."""

    def __init__(self, sandbox: SandboxLink, pid: int, tree: Tree, usage: Usage, is_subreaper: bool) -> None:
        super().__init__(pid, tree, usage, is_subreaper)
        self._sandbox = sandbox
        self._identity = Identity.of(pid)
        self.helpers[sandbox.pid] = lambda *_: None  # Its usage is that of all the others again.

    def reap(self) -> bool:
        self._listen(lambda: self.returncode is None and not self._identity.is_alive())
        if self._sandbox.is_gone and self.returncode is None:
            self.returncode = -signal.SIGKILL  # The kernel does that when the first process is killed.
        return super().reap()

    def _listen(self, expects_more: Callable[[], bool]) -> None:
        while (words := self._sandbox.receive(_PATIENCE if expects_more() else 0)) is not None:
            match words:
                case [init.EXITED]:
                    self._tree.session_held_at = system.clock()
                    self._sandbox.go_on()
                case [init.REAPED, is_main, status, cpu_seconds, maxrss]:
                    self._usage.add(float(cpu_seconds), int(maxrss))
                    if int(is_main):
                        self.returncode = os.waitstatus_to_exitcode(int(status))

    def members(self) -> list[Process]:
        # Only the end of the sandbox proves that a walk has missed nothing.
        self._listen(lambda: not Child.members(self))
        return super().members()
