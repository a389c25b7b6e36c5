"""Runs the user's `notify` command for each notification. Nothing waits for it."""

import contextlib
import json
import shlex
from collections import deque
from typing import NamedTuple

from sup.protocol.errors import SupError
from sup.protocol.events import Event
from sup.protocol.sandbox import path_outside, sandboxed_worktree
from sup.protocol.text import one_line, shortened
from sup.protocol.units import signal_name
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.program import Finished, Invocation, Run
from sup.supervisor.daemon.settings import load_settings
from sup.supervisor.daemon.store.side_tables import ReplayStep
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.loop import Loop, Timer, explain_shortage, warn

_MOST_AT_ONCE = 32
_MOST_WAITING = 10_000
_TIME_LIMIT = 30.0
_LONGEST_SUMMARY = 1000
# The shell finds the command on the task's PATH, and enters its directory if that is still there.
_LAUNCHER = ["/bin/sh", "-c", 'cd "$0" 2>/dev/null; exec "$@"']
_SHELL_EXIT_CODES = {126: "is not executable", 127: "was not found"}


class _Setting(NamedTuple):
    """Holds the command that a settings file named."""

    config: str | None
    command: tuple[str, ...]

    @property
    def is_shell_line(self) -> bool:
        return self.command[:2] == ("/bin/sh", "-c") and len(self.command) == 3


class _Notification(NamedTuple):
    setting: _Setting
    cwd: str
    environment: dict[str, str]
    event: Event


class Notifier:
    """Runs a bounded number of commands at once, kills one that takes too long, and remembers a failure.

    A notification that waits for its turn is noted in the database, so that the next supervisor gives it.
    """

    def __init__(self, loop: Loop, table: Table, log_path: str) -> None:
        self._loop = loop
        self._next_turn = Timer(loop)
        self._table = table
        self._log_path = log_path
        self._due: deque[_Notification] = deque()
        self._taken: list[_Notification] = []
        self._running: set[Run] = set()
        self._failures: dict[_Setting, str] = {}

    def hear(self, row: Row, event: Event) -> None:
        if "notification" in event and (setting := _setting_in(row.origin.config)):
            # A far task's directory and own variables mean nothing here, and its host may have chosen them.
            environment = self._table.environment_of(row, with_own=not row.spec.host)
            cwd = environment.get("HOME", "/") if row.spec.host else row.spec.cwd
            if (
                not row.spec.host
                and (row.state.is_sandboxed or row.spec.worktree_path)
                and sandboxed_worktree(cwd)
            ):
                # Nothing that was written in a sandbox may run outside it.
                origin = row.spec.submitted_from
                cwd = origin if origin and not sandboxed_worktree(origin) else "/"
                environment |= path_outside(environment)
            notification = _Notification(setting, cwd, environment, event)
            if len(self._due) >= _MOST_WAITING:
                self._fail(notification, f"was left out, since {_MOST_WAITING} others were waiting")
                return
            self._due.append(notification)
            self._table.replays.remember(str(event["seq"]), ReplayStep.NOTIFYING, [row.number])

    def recover(self) -> None:
        with contextlib.suppress(SupError):  # The next request that needs a damaged table names the damage.
            notes = self._table.replays.all_of(ReplayStep.NOTIFYING)
            for seq in sorted(notes, key=int):
                self._table.replays.forget(seq, ReplayStep.NOTIFYING)
                if (row := self._table.get(notes[seq][0])) and (event := self._table.events.get(int(seq))):
                    self.hear(row, event)

    def take_due(self) -> None:
        """Precedes the commit, so that no notification is given twice."""
        while self._due and len(self._running) + len(self._taken) < _MOST_AT_ONCE:
            self._taken.append(notification := self._due.popleft())
            self._table.replays.forget(str(notification.event["seq"]), ReplayStep.NOTIFYING)

    def run_taken(self) -> None:
        taken, self._taken = self._taken, []
        for notification in taken:
            try:
                self._run(notification)
            except OSError as error:
                self._fail(notification, explain_shortage(error, "could not be started"))
            except ValueError as error:
                self._fail(notification, f"could not be started: {error}")
        if self._due and len(self._running) < _MOST_AT_ONCE:
            self._next_turn.set_within(0)

    def warnings(self) -> list[str]:
        """Tells of each command whose last run failed, until it works or the settings name another."""
        for setting in list(self._failures):
            if _setting_in(setting.config) != setting:
                del self._failures[setting]
        return list(self._failures.values())

    def _run(self, notification: _Notification) -> None:
        def done(finished: Finished) -> None:
            self._running.remove(run)
            if finished.exit_code == 0:
                self._failures.pop(notification.setting, None)
            else:
                self._fail(notification, _explain_exit(finished.exit_code))

        setting, event = notification.setting, notification.event
        label, summary = (
            event.get("label", ""),
            one_line(shortened(event.get("summary", ""), _LONGEST_SUMMARY)),
        )
        # A program that is named by an array would take further arguments for its own.
        arguments = ["sup", label, summary] if setting.is_shell_line else []
        invocation = Invocation(
            [*_LAUNCHER, notification.cwd, *setting.command, *arguments],
            notification.environment | {"SUP_LABEL": label, "SUP_SUMMARY": summary},
            json.dumps(event).encode() + b"\n",
        )
        self._running.add(run := Run(self._loop, invocation, _TIME_LIMIT, done, is_logged=True))

    def _fail(self, notification: _Notification, cause: str) -> None:
        setting = notification.setting
        shown = shortened(setting.command[2] if setting.is_shell_line else shlex.join(setting.command), 80)
        problem = f"the notify command `{shown}` for {notification.event['id']} {cause}"
        warn(problem)
        self._failures[setting] = one_line(f"{problem}; see {self._log_path}, and check {setting.config}")


def _setting_in(config: str | None) -> _Setting | None:
    try:
        command = load_settings(config).notify
    except SupError:
        return None  # `sup tasks` reports faulty settings.
    return _Setting(config, tuple(command)) if command else None


def _explain_exit(returncode: int | None) -> str:
    if returncode is None:
        return f"was killed because it took over {_TIME_LIMIT:g} seconds"
    if returncode < 0:
        return f"was ended by {signal_name(-returncode)}"
    return _SHELL_EXIT_CODES.get(returncode, f"exited with {returncode}")
