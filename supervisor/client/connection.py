"""Gets a request to the home's supervisor and its reply back, through any number of restarts."""

import contextlib
import os
import select
import time
import weakref
from enum import Enum
from typing import Any

import zmq

from sup.protocol import VERSION, wire
from sup.protocol.errors import Code, SupError
from sup.protocol.home import TOKEN_VARIABLE, Home, Owner, config_path, pid_namespace
from sup.protocol.launch import launch_supervisor
from sup.protocol.task import Task
from sup.protocol.units import format_size

# How long a supervisor may hold the lock without being reachable, or fail to start, before we give up.
_PATIENCE = 20.0
_FOREIGN_PATIENCE = 1.0
_LAUNCH_TRIES = 3
_ANSWER_TIME = 2.0
_SLOWEST_RETRY = 0.5
_LONGEST_POLL = 3600.0


class StartPolicy(Enum):
    """Whether a request may start a supervisor. One that crashed is replaced by all but NEVER."""

    ALWAYS = "a command"
    AT_FIRST = "the start of a wait, which must not undo a later `sup daemon stop`"
    AFTER_CRASH = "the rest of a wait"
    FOLLOWING = "as AFTER_CRASH, for one who has a log to read while the supervisor is stopped"
    NEVER = "a question about the supervisor itself"


_WAITING = (StartPolicy.AFTER_CRASH, StartPolicy.FOLLOWING)


class SupervisorStopped(Exception):
    """Raised to a follower, after a pause."""


class _Broken(Exception):
    pass


class _Line:
    """One socket, and a monitor that tells when the process at its other end has gone."""

    def __init__(self, home: Home) -> None:
        home.check_socket_directory()
        self.pid = os.getpid()
        self.socket = wire.dealer()
        self.monitor = self.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED)
        self.socket.connect(wire.endpoint(home.socket))

    def close(self) -> None:
        if self.pid == os.getpid() and not self.socket.closed:
            self.socket.disable_monitor()
            self.monitor.close(linger=0)
            self.socket.close()


class Connection:
    """Safe to share between threads: each request in flight has a line of its own."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.token = os.environ.get(TOKEN_VARIABLE)
        self._idle: list[_Line] = []
        self._closed, self._closing = os.pipe()
        self._is_closed = False
        weakref.finalize(self, _release, self._idle, self._closed, self._closing)

    def close(self) -> None:
        """Also ends the requests that other threads are waiting for."""
        if not self._is_closed:
            self._is_closed = True
            os.write(self._closing, b"x")
        _release(self._idle)

    def call(
        self,
        op: str,
        policy: StartPolicy = StartPolicy.ALWAYS,
        deadline: float | None = None,
        /,
        **arguments: object,
    ) -> Any:
        request_id = wire.new_id()
        message = {
            "op": op,
            "id": request_id,
            "args": arguments,
            "caller": self.token,
            "config": config_path(),
        }
        data = wire.encode(message)
        if len(data) > wire.MESSAGE_LIMIT:
            raise SupError(
                Code.TOO_LARGE,
                f"the request is {format_size(len(data))}, over the limit of {format_size(wire.MESSAGE_LIMIT)}; "
                "send less at a time",
            )
        trouble_since, pause = time.monotonic(), 0.005
        sent_at, failed_launches = None, 0
        while True:
            line = self._take_idle_line()
            if line is None:
                try:
                    is_there = self._find_supervisor(policy, time.monotonic() - trouble_since)
                except SupError as error:
                    # A supervisor may be killed as it starts, or be in the middle of a reinstall. Only a
                    # command that cannot have had an effect yet gives up soon.
                    failed_launches += 1
                    gives_up = (
                        policy is StartPolicy.ALWAYS and sent_at is None and failed_launches >= _LAUNCH_TRIES
                    )
                    is_passing = (
                        error.code == Code.UNAVAILABLE and policy is not StartPolicy.NEVER and not gives_up
                    )
                    if not is_passing or time.monotonic() - trouble_since > _PATIENCE:
                        raise
                    is_there = False
                else:
                    trouble_since = trouble_since if is_there else time.monotonic()
                line = _Line(self.home) if is_there else None
            if line:
                sent_at = time.monotonic()
                if deadline is not None:
                    # The supervisor keeps the time, so that even a timeout of 0 gets a true answer.
                    data = wire.encode(message | {"timeout": max(deadline - sent_at, 0)})
                with contextlib.suppress(_Broken):
                    return self._exchange(
                        line, data, request_id, deadline and max(deadline, sent_at) + _ANSWER_TIME
                    )
                if time.monotonic() - sent_at > 1:
                    trouble_since, pause = time.monotonic(), 0.005
                policy = StartPolicy.AFTER_CRASH if policy is StartPolicy.AT_FIRST else policy
            self._pause(pause, deadline)
            pause = min(pause * 2, _SLOWEST_RETRY)

    def _take_idle_line(self) -> _Line | None:
        while True:
            try:
                line = self._idle.pop()
            except IndexError:
                return None
            if line.pid == os.getpid() and not wire.has_message(line.monitor):
                return line
            line.close()

    def _find_supervisor(self, policy: StartPolicy, trouble: float) -> bool:
        """True if there is one to connect to; False if the caller should wait for one."""
        owner = self.home.owner()
        if self.home.is_locked():
            return self._check_owner(owner or Owner(), policy, trouble)
        if policy is StartPolicy.NEVER:
            raise SupError(Code.UNAVAILABLE, f"no supervisor is running for {self.home.path}")
        if policy in _WAITING:
            if owner is None:
                raise SupError(Code.NOT_FOUND, f"{self.home.path} was deleted")
            if owner.stopped and policy is StartPolicy.FOLLOWING:
                self._pause(_SLOWEST_RETRY, None)
                raise SupervisorStopped
            if owner.stopped:
                return False
        if trouble > _PATIENCE:
            raise SupError(Code.UNAVAILABLE, f"the supervisor keeps dying; {self.home.log} may say why")
        launch_supervisor(self.home, after_crash=policy in _WAITING)
        return True

    def _check_owner(self, owner: Owner, policy: StartPolicy, trouble: float) -> bool:
        # A supervisor that has just taken the lock may not have replaced its predecessor's note yet.
        if owner.pid and owner.pid_namespace != pid_namespace():
            until = time.monotonic() + _FOREIGN_PATIENCE
            while self.home.owner() == owner and self.home.is_locked():
                if time.monotonic() > until:
                    raise self.home.foreign_error(owner)
                self._pause(0.05, None)
            return False
        if owner.pid and owner.host != os.uname().nodename and trouble > _FOREIGN_PATIENCE:
            raise self.home.foreign_error(owner)
        if trouble > _PATIENCE:
            raise SupError(
                Code.UNAVAILABLE,
                f"the supervisor (pid {owner.pid}) does not answer at {self.home.socket}; "
                "kill it (tasks run on), and try again",
            )
        if (
            owner.pid
            and policy in (StartPolicy.ALWAYS, StartPolicy.AT_FIRST)
            and _release_number(owner.version) < _release_number(VERSION)
        ):
            self.stop_supervisor()
            launch_supervisor(self.home)
        return True

    def stop_supervisor(self) -> Any:
        """Its last status, or None if there was none."""
        try:
            status = self.call("daemon.stop", StartPolicy.NEVER)
        except SupError as error:
            if error.code == Code.UNAVAILABLE and not self.home.is_locked():
                return None
            raise
        while self.home.is_locked() and (self.home.owner() or Owner()).pid == status["pid"]:
            self._pause(0.002, None)
        return status

    def _exchange(self, line: _Line, data: bytes, request_id: str, deadline: float | None) -> Any:
        try:
            line.socket.send(data)
            reply = self._await_reply(line, request_id, deadline)
        except BaseException:
            line.close()
            raise
        self._idle.append(line)
        if error := reply.get("error"):
            raise SupError(error["code"], error["message"], error.get("task") and Task(**error["task"]))
        return reply["result"]

    def _await_reply(self, line: _Line, request_id: str, deadline: float | None) -> dict[str, Any]:
        watched: list[tuple[Any, int]] = [(line.socket, 1), (line.monitor, 1), (self._closed, 1)]
        while True:
            left = _LONGEST_POLL if deadline is None else min(deadline - time.monotonic(), _LONGEST_POLL)
            ready = dict(zmq.zmq_poll(watched, max(int(left * 1000) + 1, 0)))
            if line.socket in ready:
                reply = wire.decode(line.socket.recv())
                if reply.get("id") == request_id:
                    return reply
            elif line.monitor in ready:
                raise _Broken
            else:
                self._check_time(deadline)

    def _pause(self, seconds: float, deadline: float | None) -> None:
        self._check_time(deadline)
        poller = select.poll()
        poller.register(self._closed, select.POLLIN)
        poller.poll(seconds * 1000)

    def _check_time(self, deadline: float | None) -> None:
        if self._is_closed:
            raise SupError(Code.UNAVAILABLE, "the client was closed")
        if deadline is not None and time.monotonic() >= deadline:
            raise SupError(Code.TIMEOUT, "the wait timed out")


def _release_number(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]


def _release(lines: list[_Line], *descriptors: int) -> None:
    with contextlib.suppress(IndexError):
        while True:
            lines.pop().close()
    for descriptor in descriptors:
        os.close(descriptor)
