"""Runs a worker's process, which is forked and connected ahead of need, and then given tasks."""

import contextlib
import os
import signal

from sup.protocol.errors import SupError
from sup.protocol.home import Home
from sup.protocol.messages.orders import Start
from sup.protocol.messages.reports import SpareReady
from sup.worker.attempt import Attempt, WorkerProcess
from sup.worker.claim import Claim
from sup.worker.fitness import Fitness
from sup.worker.link import Incoming, SupervisorLink, UnreadableStart
from sup.worker.sigterm import TERMINATED, SigtermWatch
from sup.worker.system import linux
from sup.worker.system.identity import Identity
from sup.worker.system.loop import Callback, Loop, Timer, warn

_FIRST_PATIENCE = 1.0


class Worker:
    """Owns the link and the signal handlers, and passes on what they bring to the attempt of the moment.

    `on_busy` is called as an attempt begins. `on_done` is called when it has left nothing behind, or when a
    worker without one is told to go. A `Start` may take the place of the goodbye after a reusable attempt.
    """

    def __init__(self, loop: Loop, home: Home, on_busy: Callback, on_done: Callback) -> None:
        self._loop = loop
        self._on_busy = on_busy
        self._on_done = on_done
        self._attempt: Attempt | None = None
        self._fitness = Fitness()
        sigterm = SigtermWatch(loop, self._terminate)
        self._process = WorkerProcess(
            home.path, Identity.of(os.getpid()), linux.become_subreaper(), self._fitness, sigterm
        )
        # These get a handler, because the task would inherit SIG_IGN. Whoever sent one knows this pid as a
        # task's, and may follow it with a signal that kills. So any signal retires the worker.
        for stray in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR2):
            loop.on_signal(stray, self._fitness.retire)
        loop.on_signal(signal.SIGCHLD, self._child_changed)
        loop.on_signal(signal.SIGUSR1, self._reconnect)
        loop.on_fault = self._fail
        self._socket_path = home.socket
        self._patience = _FIRST_PATIENCE
        self._greeting = Timer(loop, self._retry_greeting)
        # ZeroMQ aborts if it cannot start its threads. Connecting first means that this costs no running task.
        self._link = SupervisorLink(loop, home.socket, self._receive)

    def ask_for_task(self) -> None:
        self._link.send(SpareReady(self._process.identity))
        self._greeting.set(self._patience)

    def _retry_greeting(self) -> None:
        """Connects a spare again if its first try failed, as it does while the socket is being made anew."""
        if self._link.has_unsent and not self._attempt:
            self._link.connect(self._socket_path)
            self._patience *= 2
            self._greeting.set(self._patience)

    def _fail(self, fault: Exception) -> None:
        self._fitness.retire()
        if self._attempt:
            self._attempt.fail(fault)
        else:
            self._on_done()  # The supervisor sees the worker go, and orders another.

    def _receive(self, message: Incoming) -> None:
        match message:
            case Start() | UnreadableStart() if self._attempt and self._attempt.is_reusable:
                self._go_on(self._attempt, message)
            case Start() | UnreadableStart() if self._attempt:
                pass  # A worker runs one attempt at a time.
            case Start():
                self._begin(message).start()
            case UnreadableStart(order, cause):
                if order:
                    self._begin(order).refuse(cause)
                else:
                    self._on_done()  # The supervisor sees the worker go, and fails the task after a few tries.
            case _:
                if self._attempt:
                    self._attempt.receive(message)

    def _go_on(self, last: Attempt, message: Start | UnreadableStart) -> None:
        """Takes another attempt, unless a signal has come since the offer, which was meant for the last one."""
        self._loop.deliver_signals()
        last.close()
        self._attempt = None
        if self._fitness.is_retired:
            self._on_done()  # The supervisor sees the worker go, and gives the task to another.
        else:
            self._receive(message)

    def _begin(self, order: Start) -> Attempt:
        self._greeting.cancel()
        self._fitness.note_first_task()
        self._on_busy()
        self._attempt = Attempt(self._loop, self._link, self._process, Claim(order), self._attempt_done)
        return self._attempt

    def _attempt_done(self) -> None:
        self._attempt = None
        self._on_done()

    def _child_changed(self) -> None:
        if self._attempt:
            self._attempt.check_child()

    def _terminate(self) -> None:
        self._fitness.retire()
        if self._attempt:
            self._attempt.stop(TERMINATED)
        else:
            self._on_done()

    def _reconnect(self) -> None:
        """Answers the signal by which a new supervisor makes itself known."""
        self._fitness.retire()
        if self._attempt and (home := self._attempt.find_home()):
            try:
                home.check_socket_directory()
            except SupError as error:
                warn(f"a worker cannot reach its supervisor: {error.message}")
                return
            self._link.connect(home.socket)
            self._attempt.report_now()


def serve(home: Home, lifeline: int) -> None:
    """Waits for a task, runs it and those that follow it at once, and exits.

    `lifeline` reaches end-of-file when the supervisor that would give this worker a task is gone.
    """
    os.setsid()
    linux.name_process("sup-worker")
    loop = Loop(watches_terminals=True)
    # A worker that waits for its goodbye leaves by itself within a second, so only a spare needs the lifeline.
    spare = contextlib.ExitStack()
    spare.callback(loop.close, lifeline)
    Worker(loop, home, on_busy=spare.close, on_done=_exit).ask_for_task()
    loop.on_readable(lifeline, _exit)
    loop.run()


def _exit() -> None:
    # This process is a fork, so it must not finalise the objects that it inherited.
    os._exit(0)
