"""Gets a request to the home's supervisor and its reply back, through any number of restarts."""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Self, TypeVar

from sup.protocol import VERSION, codec, wire
from sup.protocol.errors import Code, SupError, Unanswered, as_still_possible, tell_user
from sup.protocol.home import TOKEN_VARIABLE, Home, Owner, config_path, pid_namespace
from sup.protocol.hosts import Progress
from sup.protocol.launch import PATIENCE, launch_supervisor
from sup.protocol.messages import Request
from sup.protocol.messages.daemon import DaemonStatus, StopDaemon
from sup.protocol.sandbox import check_outside_sandbox
from sup.protocol.units import Duration, parse_duration
from sup.supervisor.client import obstacles
from sup.supervisor.client.link import SharedSocket
from sup.supervisor.client.obstacles import check_outside_job
from sup.supervisor.client.paths import own_directory

# A request that waits pings the supervisor this often, and takes so many silent intervals for a fault.
_PING_INTERVAL = 4.0
_SILENT_INTERVALS = 3
_FOREIGN_PATIENCE = 1.0
_LAUNCH_TRIES = 3
_ANSWER_TIME = 2.0
# A supervisor that held a request for so long had started well, so its death begins a new spell of trouble.
_HEALTHY_TIME = 1.0
_FASTEST_RETRY = 0.005
_SLOWEST_RETRY = 0.5

_Reply = TypeVar("_Reply")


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


@dataclass
class _Delivery:
    """Holds how one request has fared so far."""

    id: str
    envelope: wire.Envelope
    data: bytes
    policy: StartPolicy
    deadline: float | None
    outlasts_silence: bool
    may_have_arrived: bool = False
    failed_launches: int = 0
    pause: float = _FASTEST_RETRY
    trouble_since: float = field(default_factory=time.monotonic)

    @property
    def seconds_in_trouble(self) -> float:
        return time.monotonic() - self.trouble_since

    def encoded(self) -> bytes:
        if self.deadline is None:
            return self.data
        # The supervisor keeps the time, so that even a timeout of 0 gets a true answer.
        return wire.encode(replace(self.envelope, timeout=max(self.deadline - time.monotonic(), 0)))


class Connection:
    """Sends requests to one home. Threads may share it, and a forked child makes links of its own."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        check_outside_sandbox()
        self.home = Home(home)
        self.token = os.environ.get(TOKEN_VARIABLE)
        self.is_patient = False  # With this, every request outlasts a silent supervisor, as a wait does.
        self.progress: Progress = lambda total: contextlib.nullcontext(int)
        self._is_closed = False
        self._links: list[SharedSocket] = []
        self._connecting = threading.RLock()
        _CONNECTIONS.add(self)
        weakref.finalize(self, _close_all, self._links)

    def close(self) -> None:
        """Closes the sockets, ends the requests that other threads are waiting for, and refuses new ones."""
        self._is_closed = True
        _close_all(self._links)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def check_open(self) -> None:
        if self._is_closed:
            raise SupError(Code.UNAVAILABLE, "the client was closed")

    def leave_links_to_parent(self) -> None:
        """Runs in a forked child, where the parent's sockets are of no use and its locks may be held."""
        self._links.clear()
        self._connecting = threading.RLock()

    def call(
        self,
        request: Request[_Reply],
        policy: StartPolicy = StartPolicy.ALWAYS,
        deadline: float | None = None,
        id: str | None = None,
    ) -> _Reply:
        """Returns the request's reply, or raises its error. The deadline is on the monotonic clock."""
        id = id or wire.new_id()
        envelope = wire.Envelope(
            op=request.op,
            args=request,
            id=id,
            caller=self.token,
            config=config_path(),
            directory=own_directory(),
        )
        is_wait = policy is not StartPolicy.NEVER and (self.is_patient or policy is not StartPolicy.ALWAYS)
        delivery = _Delivery(id, envelope, wire.encode_request(envelope), policy, deadline, is_wait)
        try:
            with _reading_reply():
                answer = codec.decode(wire.ReplyEnvelope, self._deliver(delivery))
                for notice in answer.notices or ():
                    tell_user(notice)
                if answer.error:
                    # A supervisor that refuses a request knows what it has done. One that fails does not.
                    delivery.may_have_arrived = answer.error.code in (Code.INTERNAL, Code.TIMEOUT)
                    raise answer.error.as_error()
                reply: _Reply = codec.decode(request.reply_type, answer.result)
        except SupError as error:
            if not request.reads_only:
                _add_consequence(error, delivery.may_have_arrived)
            raise
        return reply

    def _deliver(self, delivery: _Delivery) -> dict[str, Any]:
        """Sends the request again and again, with the same id, until some supervisor replies."""
        while True:
            self.check_open()
            try:
                link = self._send(delivery) or self._connect_and_send(delivery)
            except SupervisorStopped:
                self._pause(_SLOWEST_RETRY, None)
                raise
            if link:
                sent_at = time.monotonic()
                try:
                    reply = self._await_reply(link, delivery)
                finally:
                    link.finish(delivery.id)
                    delivery.may_have_arrived |= not link.was_refused
                if reply is not None:
                    obstacles.note_answer(self.home)
                    return reply
                if time.monotonic() - sent_at > _HEALTHY_TIME:
                    delivery.trouble_since, delivery.pause = time.monotonic(), _FASTEST_RETRY
                if delivery.policy is StartPolicy.AT_FIRST:
                    delivery.policy = StartPolicy.AFTER_CRASH
            self._pause(delivery.pause, delivery.deadline)
            delivery.pause = min(delivery.pause * 2, _SLOWEST_RETRY)

    def _send(self, delivery: _Delivery) -> SharedSocket | None:
        """Sends the request on a link that is up and has room, if there is one."""
        for link in self._links.copy():
            if link.is_shared == _shares_links() and _try_to_send(link, delivery):
                return link
        return None

    def _connect_and_send(self, delivery: _Delivery) -> SharedSocket | None:
        """Makes a new link. Threads take turns, or a crash would cost a link and a launch for each."""
        connecting = self._connecting
        if not connecting.acquire(timeout=_SLOWEST_RETRY):
            return None
        try:
            if link := self._send(delivery):
                return link
            if not self._has_supervisor(delivery):
                return None
            link = SharedSocket(self.home, _shares_links(), is_wait=delivery.outlasts_silence)
            self._links[:] = [*(other for other in self._links if not other.is_down), link]
            # A `close` from here on finds the link, and one before here is found now.
            if self._is_closed:
                link.close()
            return link if _try_to_send(link, delivery) else None
        finally:
            connecting.release()

    def _await_reply(self, link: SharedSocket, delivery: _Delivery) -> dict[str, Any] | None:
        """Waits for the reply for as long as the supervisor shows signs of life. Gives None if the link broke."""
        looked_at, silent_intervals = time.monotonic(), 0
        reply_by = None if delivery.deadline is None else max(delivery.deadline, looked_at) + _ANSWER_TIME
        while True:
            until = looked_at + _PING_INTERVAL
            reply = link.reply_to(delivery.id, until if reply_by is None else min(until, reply_by))
            if delivery.outlasts_silence and (warning := link.warning_about(delivery.id)):
                obstacles.tell_of_worker(warning)
            if reply is not None or link.is_down:
                return reply
            if reply_by is not None and time.monotonic() >= reply_by:
                raise Unanswered(Code.TIMEOUT, obstacles.unanswered(self.home).message)
            # Intervals are counted, and not seconds, because this process may have been suspended itself.
            silent_intervals = 0 if link.heard_at > looked_at else silent_intervals + 1
            looked_at = time.monotonic()
            if not silent_intervals:
                obstacles.note_answer(self.home)
            elif silent_intervals % _SILENT_INTERVALS == 0:
                self._meet_silence(delivery)
            link.ping()

    def _meet_silence(self, delivery: _Delivery) -> None:
        """Ends a command with the cause. A wait only tells of it."""
        error = obstacles.unanswered(self.home)
        is_worth_waiting = delivery.policy is not StartPolicy.NEVER and obstacles.is_at_work(self.home)
        if not delivery.outlasts_silence and not is_worth_waiting:
            raise error
        obstacles.tell_once(self.home, error)
        delivery.trouble_since = time.monotonic()

    def _has_supervisor(self, delivery: _Delivery) -> bool:
        """Does what `_find_supervisor` does, but raises only once a failure has gone on for long enough."""
        try:
            return self._find_supervisor(delivery)
        except Unanswered:
            self._meet_silence(delivery)
        except SupError as error:
            # A supervisor may be killed as it starts, or be in the middle of a reinstall. Only a
            # command that cannot have had an effect yet gives up soon.
            delivery.failed_launches += 1
            gives_up = delivery.policy is StartPolicy.NEVER or (
                delivery.policy is StartPolicy.ALWAYS
                and not delivery.may_have_arrived
                and delivery.failed_launches >= _LAUNCH_TRIES
            )
            if gives_up or error.code != Code.UNAVAILABLE or delivery.seconds_in_trouble > PATIENCE:
                raise
        return False

    def _find_supervisor(self, delivery: _Delivery) -> bool:
        """Starts a supervisor if the policy allows. Returns whether there is one to connect to."""
        owner, policy = self.home.owner(), delivery.policy
        if not owner or owner.host != os.uname().nodename:
            check_outside_job(self.home)
        if self.home.is_locked():
            return self._check_owner(owner or Owner(), delivery)
        if policy is StartPolicy.NEVER:
            raise SupError(Code.UNAVAILABLE, f"no supervisor is running for {self.home.path}")
        if policy in _WAITING and owner is None:
            if not os.path.exists(self.home.database):
                raise self.home.deleted_error()
            if not self.home.has_lost_only_its_lock():
                return False
        elif policy in _WAITING and owner:
            if owner.stopped and policy is StartPolicy.FOLLOWING:
                raise SupervisorStopped
            if owner.stopped:
                delivery.trouble_since = time.monotonic()
                return False
        if delivery.seconds_in_trouble > PATIENCE:
            raise SupError(Code.UNAVAILABLE, f"the supervisor keeps dying; {self.home.log} may say why")
        self.check_open()
        check_outside_job(self.home)
        launch_supervisor(self.home, after_crash=policy in _WAITING)
        return True

    def _check_owner(self, owner: Owner, delivery: _Delivery) -> bool:
        """Says whether the lock's holder can be used, and replaces it if it is out of date."""
        # A supervisor that has just taken the lock may not have replaced its predecessor's note yet.
        if owner.pid and owner.pid_namespace != pid_namespace():
            until = time.monotonic() + _FOREIGN_PATIENCE
            while self.home.owner() == owner and self.home.is_locked():
                if time.monotonic() > until:
                    raise self.home.foreign_error(owner, is_held=True)
                self._pause(0.05, None)
            return False
        is_elsewhere = owner.pid and owner.host != os.uname().nodename and not owner.is_starting
        if is_elsewhere and delivery.seconds_in_trouble > _FOREIGN_PATIENCE:
            raise self.home.foreign_error(owner, is_held=True)
        if delivery.seconds_in_trouble > PATIENCE:
            raise obstacles.unanswered(self.home)
        if (
            owner.pid
            and delivery.policy in (StartPolicy.ALWAYS, StartPolicy.AT_FIRST)
            and _is_outdated(owner)
        ):
            check_outside_job(self.home)
            self.stop_supervisor()
            launch_supervisor(self.home)
        return True

    def usable_supervisor(self) -> int | None:
        """Gives the pid of the supervisor, unless a request would first have to start one or replace it."""
        owner = self.home.owner()
        if not owner or owner.host != os.uname().nodename or _is_outdated(owner):
            return None
        return owner.pid if owner.pid > 0 and self.home.lock_holder() == owner.pid else None

    def stop_supervisor(self) -> DaemonStatus | None:
        """Stops the supervisor, and returns its last status, or None if there was none."""
        try:
            status = self.call(StopDaemon(), StartPolicy.NEVER)
        except SupError as error:
            if error.code == Code.UNAVAILABLE and not self._is_closed and not self.home.is_locked():
                return None
            raise
        until = time.monotonic() + PATIENCE
        while self.home.is_locked() and (self.home.owner() or Owner()).pid == status["pid"]:
            if time.monotonic() > until:
                raise obstacles.unanswered(self.home)
            self._pause(0.002, None)
        return status

    def _pause(self, seconds: float, deadline: float | None) -> None:
        self.check_open()
        if deadline is not None and time.monotonic() >= deadline:
            raise SupError(Code.TIMEOUT, "the wait timed out")
        time.sleep(seconds)


_CONNECTIONS = weakref.WeakSet[Connection]()


def _after_fork() -> None:
    for connection in _CONNECTIONS:
        connection.leave_links_to_parent()


os.register_at_fork(after_in_child=_after_fork)


def _add_consequence(error: SupError, may_have_arrived: bool) -> None:
    """Completes the error. `may_have_arrived` says that a supervisor may have acted without saying so."""
    if may_have_arrived:
        as_still_possible(error)
    elif error.code == Code.UNAVAILABLE and not error.may_take_effect:
        error.add("The request was not carried out")


def _shares_links() -> bool:
    """Keeps the main thread apart. A signal handler may hold it up at any point, or make a request itself."""
    return threading.current_thread() is not threading.main_thread()


def _try_to_send(link: SharedSocket, delivery: _Delivery) -> bool:
    is_sent = False
    try:
        is_sent = link.send(delivery.id, delivery.encoded())
    finally:
        if not is_sent:
            link.finish(delivery.id)
    return is_sent


@contextlib.contextmanager
def _reading_reply() -> Iterator[None]:
    try:
        yield
    except codec.ShapeError as error:
        raise SupError(
            Code.VERSION, f"this sup cannot read the supervisor's reply, in which {error}; upgrade sup"
        ) from error


def _is_outdated(owner: Owner) -> bool:
    """Says whether the supervisor is of an older release, or has lost the Python that it needs."""
    if owner.python and not os.path.exists(owner.python):
        return True
    return _release_number(owner.version) < _release_number(VERSION)


def _release_number(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]


def _close_all(links: list[SharedSocket]) -> None:
    for link in links.copy():
        link.close()


def deadline_after(timeout: Duration | None) -> float | None:
    return None if timeout is None else time.monotonic() + parse_duration(timeout)
