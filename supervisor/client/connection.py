"""Gets a request to the home's supervisor and its reply back, through any number of restarts."""

import contextlib
import os
import select
import time
import weakref
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto

import zmq

from sup.protocol import VERSION, codec, wire
from sup.protocol.errors import Code, SupError
from sup.protocol.home import TOKEN_VARIABLE, Home, Owner, config_path, pid_namespace
from sup.protocol.launch import launch_supervisor
from sup.protocol.replies import DaemonStatus
from sup.protocol.requests import Reply, Request, StopDaemon
from sup.protocol.units import format_size

# A client gives up once a supervisor has held the lock without being reachable, or failed to start, for so long.
_PATIENCE = 20.0
_FOREIGN_PATIENCE = 1.0
_LAUNCH_TRIES = 3
_ANSWER_TIME = 2.0
# A supervisor that held a request for so long had started well, so its death begins a new spell of trouble.
_HEALTHY_TIME = 1.0
_FASTEST_RETRY = 0.005
_SLOWEST_RETRY = 0.5
_LONGEST_POLL = 3600.0


class StartPolicy(Enum):
    """Says whether a request may start a supervisor. One that crashed is replaced under all but NEVER."""

    # An ordinary command starts one whenever there is none.
    ALWAYS = auto()
    # A wait starts one as it begins, but must not undo a later `sup daemon stop`.
    AT_FIRST = auto()
    # The rest of a wait sits out a stop.
    AFTER_CRASH = auto()
    # A follower gets `SupervisorStopped` during a stop, because it has a log to read meanwhile.
    FOLLOWING = auto()
    # A question about the supervisor itself fails if there is none.
    NEVER = auto()


_WAITING = (StartPolicy.AFTER_CRASH, StartPolicy.FOLLOWING)


class SupervisorStopped(Exception):
    """Tells a follower that the supervisor was stopped on purpose. It is raised after a short pause."""


class _Broken(Exception):
    """Says that the supervisor went away before it replied."""


class _Link:
    """Holds one socket, and a monitor that tells when the process at its other end has gone."""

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
    """Sends requests to one home. Threads may share it, since each request in flight has a link of its own."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.token = os.environ.get(TOKEN_VARIABLE)
        self._idle: list[_Link] = []
        self._closed, self._closing = os.pipe()
        self._is_closed = False
        weakref.finalize(self, _release, self._idle, self._closed, self._closing)

    def close(self) -> None:
        """Closes the sockets, and ends the requests that other threads are waiting for."""
        if not self._is_closed:
            self._is_closed = True
            os.write(self._closing, b"x")
        _release(self._idle)

    def call(
        self, request: Request[Reply], policy: StartPolicy = StartPolicy.ALWAYS, deadline: float | None = None
    ) -> Reply:
        """Returns the request's reply, or raises its error. The deadline is on the monotonic clock."""
        envelope = wire.Envelope(
            op=request.op, args=request, id=wire.new_id(), caller=self.token, config=config_path()
        )
        answer = self._deliver(envelope, policy, deadline)
        if answer.error:
            raise answer.error.as_error()
        with _reading_reply():
            reply: Reply = codec.decode(request.reply_type, answer.result)
        return reply

    def _deliver(
        self, envelope: wire.Envelope, policy: StartPolicy, deadline: float | None
    ) -> wire.ReplyEnvelope:
        """Sends the envelope again and again, with the same id, until some supervisor replies."""
        data = _encode(envelope)
        trouble_since, pause = time.monotonic(), _FASTEST_RETRY
        was_sent, failed_launches = False, 0
        while True:
            link = self._take_idle_link()
            if link is None:
                try:
                    is_there = self._find_supervisor(policy, time.monotonic() - trouble_since)
                except SupError as error:
                    # A supervisor may be killed as it starts, or be in the middle of a reinstall. Only a
                    # command that cannot have had an effect yet gives up soon.
                    failed_launches += 1
                    gives_up = policy is StartPolicy.NEVER or (
                        policy is StartPolicy.ALWAYS and not was_sent and failed_launches >= _LAUNCH_TRIES
                    )
                    if (
                        gives_up
                        or error.code != Code.UNAVAILABLE
                        or time.monotonic() - trouble_since > _PATIENCE
                    ):
                        raise
                else:
                    if is_there:
                        link = _Link(self.home)
                    else:
                        trouble_since = time.monotonic()
            if link:
                was_sent, sent_at, reply_by = True, time.monotonic(), None
                if deadline is not None:
                    # The supervisor keeps the time, so that even a timeout of 0 gets a true answer.
                    data = wire.encode(replace(envelope, timeout=max(deadline - sent_at, 0)))
                    reply_by = max(deadline, sent_at) + _ANSWER_TIME
                with contextlib.suppress(_Broken):
                    return self._exchange(link, data, envelope.id, reply_by)
                if time.monotonic() - sent_at > _HEALTHY_TIME:
                    trouble_since, pause = time.monotonic(), _FASTEST_RETRY
                if policy is StartPolicy.AT_FIRST:
                    policy = StartPolicy.AFTER_CRASH
            self._pause(pause, deadline)
            pause = min(pause * 2, _SLOWEST_RETRY)

    def _take_idle_link(self) -> _Link | None:
        while True:
            try:
                link = self._idle.pop()
            except IndexError:
                return None
            if link.pid == os.getpid() and not wire.has_message(link.monitor):
                return link
            link.close()

    def _find_supervisor(self, policy: StartPolicy, seconds_unreachable: float) -> bool:
        """Starts a supervisor if the policy allows. Returns whether there is one to connect to."""
        owner = self.home.owner()
        if self.home.is_locked():
            return self._check_owner(owner or Owner(), policy, seconds_unreachable)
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
        if seconds_unreachable > _PATIENCE:
            raise SupError(Code.UNAVAILABLE, f"the supervisor keeps dying; {self.home.log} may say why")
        launch_supervisor(self.home, after_crash=policy in _WAITING)
        return True

    def _check_owner(self, owner: Owner, policy: StartPolicy, seconds_unreachable: float) -> bool:
        """Says whether the lock's holder can be used, and replaces it if it is of an older release."""
        # A supervisor that has just taken the lock may not have replaced its predecessor's note yet.
        if owner.pid and owner.pid_namespace != pid_namespace():
            until = time.monotonic() + _FOREIGN_PATIENCE
            while self.home.owner() == owner and self.home.is_locked():
                if time.monotonic() > until:
                    raise self.home.foreign_error(owner)
                self._pause(0.05, None)
            return False
        if owner.pid and owner.host != os.uname().nodename and seconds_unreachable > _FOREIGN_PATIENCE:
            raise self.home.foreign_error(owner)
        if seconds_unreachable > _PATIENCE and owner.is_starting:
            raise SupError(
                Code.UNAVAILABLE,
                f"the supervisor (pid {owner.pid}) is still opening {self.home.database}, as it may be for a "
                "while after an upgrade with a long history; try again soon",
            )
        if seconds_unreachable > _PATIENCE:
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

    def stop_supervisor(self) -> DaemonStatus | None:
        """Stops the supervisor, and returns its last status, or None if there was none."""
        try:
            status = self.call(StopDaemon(), StartPolicy.NEVER)
        except SupError as error:
            if error.code == Code.UNAVAILABLE and not self.home.is_locked():
                return None
            raise
        while self.home.is_locked() and (self.home.owner() or Owner()).pid == status["pid"]:
            self._pause(0.002, None)
        return status

    def _exchange(
        self, link: _Link, data: bytes, request_id: str | None, deadline: float | None
    ) -> wire.ReplyEnvelope:
        try:
            link.socket.send(data)
            reply = self._await_reply(link, request_id, deadline)
        except BaseException:
            link.close()
            raise
        self._idle.append(link)
        return reply

    def _await_reply(self, link: _Link, request_id: str | None, deadline: float | None) -> wire.ReplyEnvelope:
        poller = zmq.Poller()
        for watched in (link.socket, link.monitor, self._closed):
            poller.register(watched, zmq.POLLIN)
        while True:
            left = _LONGEST_POLL if deadline is None else min(deadline - time.monotonic(), _LONGEST_POLL)
            ready = dict(poller.poll(max(int(left * 1000) + 1, 0)))
            if link.socket in ready:
                with _reading_reply():
                    reply = codec.decode(wire.ReplyEnvelope, wire.decode(link.socket.recv()))
                if reply.id == request_id:
                    return reply
            elif link.monitor in ready:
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


def _encode(envelope: wire.Envelope) -> bytes:
    data = wire.encode(envelope)
    if len(data) > wire.MESSAGE_LIMIT:
        raise SupError(
            Code.TOO_LARGE,
            f"the request is {format_size(len(data))}, over the limit of {format_size(wire.MESSAGE_LIMIT)}; "
            "send less at a time",
        )
    return data


@contextlib.contextmanager
def _reading_reply() -> Iterator[None]:
    try:
        yield
    except codec.ShapeError as error:
        raise SupError(
            Code.VERSION, f"this sup cannot read the supervisor's reply, in which {error}; upgrade sup"
        ) from error


def _release_number(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]


def _release(links: list[_Link], *descriptors: int) -> None:
    with contextlib.suppress(IndexError):
        while True:
            links.pop().close()
    for descriptor in descriptors:
        os.close(descriptor)
