"""Keeps the link to one host open, and carries requests over it."""

import contextlib
import json
import signal
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sup.protocol import codec, events
from sup.protocol.errors import Code, SupError, as_still_possible
from sup.protocol.home import Home
from sup.protocol.hosts import Route
from sup.protocol.launch import python_variables
from sup.protocol.messages import Request, far
from sup.protocol.messages.groups import GroupSettings
from sup.protocol.messages.hosts import HostState
from sup.protocol.task import timestamp
from sup.protocol.text import one_line, shortened
from sup.supervisor.daemon.program import Finished, Invocation, Run
from sup.supervisor.daemon.runners.far.link import LONGEST_CAUSE, SshLink
from sup.supervisor.daemon.runners.far.mirror import Mirror
from sup.supervisor.daemon.store.side_tables import StoredHost
from sup.supervisor.daemon.store.table import Table
from sup.supervisor.hosts.install import InstallRequest, InstallResult, build_id
from sup.supervisor.hosts.ssh import Failure, cannot_run_ssh, control_path, ssh_argv
from sup.worker.system.loop import Loop, Timer

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
# A link that lasted this long was sound, so the next is tried at once.
_SOUND_LINK = 10.0
# A command waits at most this long for a link that is being opened.
_PATIENCE = 4.0
_MOST_GROUPS = 25_000


@dataclass(eq=False)
class Exchange:
    """Stands for one request on its way. It ends with a reply, or when its link does. It is a topic too."""

    request: Request[Any]
    done: Callable[[], None] | None
    is_over: bool = False
    reply: far.RelayReply | None = None


@dataclass(eq=False)
class Deadline:
    """Ends a command's wait for a host that keeps its link alive, but does not answer. It is a topic."""

    has_passed: bool = False


class FarHost:
    """Has at most one link, or one installer, at a time. It is a topic, which changes with its state."""

    def __init__(self, loop: Loop, home: Home, table: Table, stored: StoredHost) -> None:
        self.stored = stored
        self.name = stored.name
        self.mirror = Mirror(home, table, stored)
        self.state = HostState.CONNECTING
        self.cause: str | None = None
        self.links_opened = 0
        self._loop, self._home, self._table = loop, home, table
        self._link: SshLink | None = None
        self._installer: Run | None = None
        self._exchanges: dict[str, Exchange] = {}
        self._pause = _FIRST_PAUSE
        self._began_at = self._heard_at = 0.0
        self._is_just_installed = False
        self._retry = Timer(loop, self._connect)
        self._patience = Timer(loop, lambda: table.changed_topics.add(self))
        # Its rows are as old as the last supervisor's last news of them.
        table.reach[self.name].unreachable_since = stored.heard_at
        self._retry.set(0)

    @property
    def route(self) -> Route:
        return Route.to(self.name, self.stored.destination.address, self.stored.installation.home)

    @property
    def is_connected(self) -> bool:
        return self.state is HostState.CONNECTED

    @property
    def is_trying(self) -> bool:
        return not self.is_connected and (self._link is not None or self._installer is not None)

    @property
    def is_worth_waiting_for(self) -> bool:
        return self.is_trying and self._patience.deadline is not None

    @contextlib.contextmanager
    def deadline(self, seconds: float | None) -> Iterator[Deadline]:
        def pass_deadline() -> None:
            deadline.has_passed = True
            self._table.changed_topics.add(deadline)

        deadline, timer = Deadline(), Timer(self._loop, pass_deadline)
        if seconds is not None:
            timer.set(seconds)
        try:
            yield deadline
        finally:
            timer.cancel()

    def group(self, name: str) -> GroupSettings | None:
        return next((group for group in self.stored.groups if group["name"] == name), None)

    def trouble(self) -> str:
        """Says why the host cannot be asked now, and what to do."""
        if self.is_connected:
            return f"{self.name} is slow to answer"
        if self.state is HostState.NEEDS_LOGIN:
            return f"{self.name} needs a login ({self.cause}); run `sup host login {self.name}`"
        if self.state is HostState.CONNECTING:
            return f"sup is still connecting to {self.name}"
        if self.state is HostState.INSTALLING:
            return f"sup is being installed on {self.name}; `sup host` says when that is done"
        return f"{self.name} is unreachable" + (f" ({self.cause})" if self.cause else "")

    def note_use(self, environment: dict[str, str]) -> None:
        """Tries the host for a caller who needs it, with that caller's ssh agent, which is new after each login."""
        stored, socket = self.stored, environment.get("SSH_AUTH_SOCK")
        has_new_agent = socket is not None and socket != stored.environment.get("SSH_AUTH_SOCK")
        if socket and has_new_agent:
            stored.environment["SSH_AUTH_SOCK"] = socket
            self._table.hosts.save(stored)
        self.try_now(after_login=has_new_agent)

    def try_now(self, after_login: bool = False) -> None:
        """Cuts a pause short, or checks on a link. Only a login is a reason to try again after a refused one."""
        if self.is_connected and self._link:
            self._link.check_now()
        elif after_login or not (self.is_trying or self.state is HostState.NEEDS_LOGIN):
            self._connect()

    def close(self) -> None:
        self._retry.cancel()
        self._patience.cancel()
        if self._link:
            self._link.close()
        if self._installer:
            # It has an ssh in another Unix session, which it must be given the time to end.
            self._installer.cancel(signal.SIGTERM)
        self._link = self._installer = None
        exchanges, self._exchanges = self._exchanges, {}
        if self.is_connected:
            self.stored.heard_at = self._table.reach[self.name].unreachable_since = timestamp(self._heard_at)
            self._table.hosts.save_progress(self.stored)
            self.state = HostState.UNREACHABLE
        for exchange in exchanges.values():
            self._finish(exchange)
        self._table.changed_topics.add(self)

    def _finish(self, exchange: Exchange) -> None:
        exchange.is_over = True
        self._table.changed_topics.add(exchange)
        if exchange.done:
            exchange.done()

    def send(
        self, id: str, request: Request[Any], about: list[int], done: Callable[[], None] | None = None
    ) -> Exchange:
        """Sends a request on the open link. The host acts once on all requests with this id."""
        assert self._link and self.is_connected
        if exchange := self._exchanges.get(id):
            return exchange  # A client has sent its request again.
        self._exchanges[id] = Exchange(request, done)
        self._link.send(far.RelayRequest(id, request.op, codec.as_dict(request), about))
        self._link.check_now()
        return self._exchanges[id]

    # Opening a link

    def _connect(self) -> None:
        self.close()
        stored, path = self.stored, control_path(self._home, self.name)
        self._began_at = time.monotonic()
        self._patience.set(_PATIENCE)
        try:
            if stored.installation.build != build_id() and not self._is_just_installed:
                self._install()
                return
            relay = [stored.installation.python, "-P", "-X", "utf8", "-m", "sup.supervisor.relay"]
            # The relay learns from the login shell which variables sshd gave, before any start-up file was read.
            argv = ssh_argv(
                stored.destination.address, path, [*relay, stored.installation.home], keeps_shell=True
            )
            timeout = stored.installation.connect_timeout
            self._link = SshLink(
                self._loop, argv, stored.environment, timeout, self._greet, self._hear, self._went_down
            )
        except OSError as error:
            self._went_down(Failure(cannot_run_ssh(error).message))
        except (ValueError, SupError) as error:
            self._went_down(Failure(f"cannot run ssh: {error}"))

    def _install(self) -> None:
        """Installs this build of sup on the host, in a process of its own, which bounds its own time."""

        def done(finished: Finished) -> None:
            self._installer, result = None, InstallResult()
            with contextlib.suppress(ValueError):
                result = codec.decode(InstallResult, json.loads(finished.output))
            if not result.installation:
                last_words = finished.errors.decode(errors="replace").strip().rpartition("\n")[2]
                self._went_down(result.failure or Failure(f"the installer failed: {last_words}"))
            else:
                self.stored.installation, self._is_just_installed = result.installation, True
                self._table.hosts.save(self.stored)
                self._set_state(HostState.CONNECTING, None)
                self._connect()

        far_home = self._table.hosts.far_home_name(self.name)
        request = InstallRequest(self.stored.destination, far_home, control_path(self._home, self.name))
        # The installer sends the sup that it imports, which must be this supervisor's.
        stored = {name: value for name, value in self.stored.environment.items() if name != "PYTHONPATH"}
        argv = [sys.executable, "-P", "-m", InstallRequest.__module__]
        invocation = Invocation(argv, stored | python_variables(), codec.encode(request).encode())
        self._installer = Run(self._loop, invocation, None, done)
        if self.state is not HostState.UNREACHABLE:
            self._set_state(HostState.INSTALLING, None)

    def _greet(self) -> None:
        assert self._link
        active = [row.far.number for row in self.mirror.active_rows() if row.far and row.far.record]
        self._link.send(far.RelayHello(self.stored.home_id, self.stored.cursor, active, self.route))

    def _welcome(self, welcome: far.RelayWelcome) -> None:
        stored, mirror = self.stored, self.mirror
        if self.is_connected or not (welcome.home_id.isalnum() and len(welcome.home_id) <= 64):
            raise ValueError("it greeted out of turn")
        stored.home_id, stored.cursor, stored.heard_at = welcome.home_id, welcome.cursor, timestamp()
        missing = set(welcome.missing)
        for row in mirror.active_rows():
            # Sending such a task again could run it a second time.
            if row.far and (not mirror.holds(row) or row.far.number in missing):
                mirror.lose(row, f"lost, since {self.name} no longer knows it; it may still run there")
        # A table that was restored here has forgotten numbers that the host still has.
        if welcome.highest < self._table.next_number() + 1_000_000:
            self._table.last_reserved = max(self._table.last_reserved, welcome.highest)
        self.links_opened += 1
        self._table.reach[self.name].unreachable_since = None
        self._set_state(HostState.CONNECTED, None)

    def _went_down(self, failure: Failure) -> None:
        was_sound = self.is_connected and time.monotonic() - self._began_at > _SOUND_LINK
        was_connected, self._link = self.is_connected, None
        self.close()
        if failure.is_missing and not self._is_just_installed:
            self._install()
            return
        self._is_just_installed = False
        self._set_state(
            HostState.NEEDS_LOGIN if failure.needs_login else HostState.UNREACHABLE,
            failure.message,
            was_connected,
        )
        # Trying a refused login again and again could lock the account.
        if not failure.needs_login:
            self._pause = _FIRST_PAUSE if was_sound else min(2 * self._pause, _LONGEST_PAUSE)
            self._retry.set(self._pause)

    def _set_state(self, state: HostState, cause: str | None, is_news: bool = False) -> None:
        self.cause = cause and one_line(shortened(cause, LONGEST_CAUSE))
        self._table.changed_topics.add(self)
        if is_news or state is not self.state:
            self.state, self._table.reach[self.name].needs_login = state, state is HostState.NEEDS_LOGIN
            self._table.hosts.save(self.stored)
            self._table.events.add(events.HostChanged(self.name, state))

    # Hearing the relay

    def _hear(self, message: far.FromRelay, data: bytes) -> None:
        self._heard_at = time.time()
        match message:
            case far.RelayPong() | far.Remark():
                pass
            case far.RelayWelcome():
                self._welcome(message)
            case _ if not self.is_connected:
                raise ValueError("it spoke before it had greeted")
            case far.RelayReply():
                self._take_reply(message)
            case far.AskSizes():
                assert self._link
                self._link.send(far.Sizes(message.number, self.mirror.sizes(message.number)))
            case far.HostGroups():
                self.stored.groups = message.groups[:_MOST_GROUPS]
                self._table.hosts.save(self.stored)
            case far.EventCursor():
                self.stored.cursor, self.stored.heard_at = message.seq, timestamp()
                self._table.hosts.save_progress(self.stored)
            case _:
                self.mirror.take(message, data)

    def _take_reply(self, reply: far.RelayReply) -> None:
        if not (exchange := self._exchanges.get(reply.id)):
            return
        if not reply.error:
            reply.result = codec.decode(exchange.request.reply_type, reply.result)
        exchange.reply = self.mirror.local_reply(reply)
        self._finish(self._exchanges.pop(reply.id))

    def unreachable(self, may_take_effect: bool = False) -> SupError:
        error = SupError(Code.UNAVAILABLE, self.trouble())
        return as_still_possible(error) if may_take_effect else error
