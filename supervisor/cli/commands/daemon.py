"""Implements `sup daemon`."""

import os
import sys
from typing import Annotated

import typer

from sup.protocol.errors import Code, Fault, Unanswered
from sup.protocol.messages.control import Killed
from sup.protocol.messages.daemon import DaemonStatus
from sup.protocol.messages.queries import SelectAll
from sup.protocol.text import counted
from sup.supervisor.cli.app import SupCommand, new_app
from sup.supervisor.cli.parameters import JsonOption
from sup.supervisor.cli.server.start import await_departure
from sup.supervisor.cli.terminal.streams import fail_on, print_json, say
from sup.supervisor.client import control, daemon, hosts
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.obstacles import kill_supervisor

_UNIT = """\
# Save as ~/.config/systemd/user/sup.service, then:
#   systemctl --user enable --now sup && loginctl enable-linger
[Unit]
Description=sup supervisor

[Service]
Environment={home}
ExecStartPre=-{sup} daemon stop
ExecStart={sup} daemon start --foreground
# Tasks outlive a stop or a restart of the supervisor, and one that runs out of memory takes no other along.
KillMode=process
OOMPolicy=continue
Restart=on-failure
TasksMax=infinity

[Install]
WantedBy=default.target"""

_KILL_ROUNDS = 5

app = new_app(
    help="Start, stop or inspect the supervisor. Never required.\n\n\b\nExample:\n  sup daemon status"
)


@app.command(cls=SupCommand)
def start(
    foreground: Annotated[
        bool, typer.Option("--foreground", help="Stay attached, for a service manager.")
    ] = False,
) -> None:
    """Start the supervisor, as any command would.

    \b
    Example:
      sup daemon start
    """
    if foreground:
        daemon.become_daemon(Connection())
    say(f"The supervisor is running (pid {daemon.daemon_status(Connection(), start=True)['pid']}).")


@app.command(cls=SupCommand)
def stop(kill: Annotated[bool, typer.Option("--kill", help="End every task first.")] = False) -> None:
    """Stop the supervisor. Tasks run on.

    \b
    Example:
      sup daemon stop --kill
    """
    connection = Connection()
    if kill:
        errors = _kill_and_stop(connection)
    else:
        errors = []
        _stop(connection)
    await_departure(connection.home.path)
    fail_on(errors)


def _stop(connection: Connection) -> DaemonStatus | None:
    try:
        last = connection.stop_supervisor()
    except Unanswered:
        _kill_supervisor(connection)
        return None
    _say_stopped(last)
    return last


def _kill_and_stop(connection: Connection) -> list[Fault]:
    """Goes round again for a task that is submitted during the kill, or between the kill and the stop."""
    for _ in range(_KILL_ROUNDS):
        result = _kill_every_task(connection)
        say(f"Killed {counted(len(result.stopped), 'task')}.")
        # If nothing is left to kill after this count, it is of far tasks and of the caller's own.
        spared = daemon.daemon_status(connection, start=True)["live_tasks"]
        if result.errors or not connection.call(SelectAll(None, True, True)):
            _tell_of_far_tasks(connection)
            last = _stop(connection)
            if result.errors or not last or last["live_tasks"] <= spared:
                return result.errors
    return [Fault(Code.WRONG_STATE, "new tasks keep coming; stop what submits them, and try again")]


def _kill_every_task(connection: Connection) -> Killed:
    try:
        return control.kill_many(connection, None, is_local=True)
    except Unanswered:
        _kill_supervisor(connection)
        return control.kill_many(connection, None, is_local=True)


def _tell_of_far_tasks(connection: Connection) -> None:
    for host in hosts.hosts(connection):
        if live := host["live_tasks"]:
            say(
                f"That leaves out {counted(live, 'task')} on {host['name']}; `sup kill --all` ends those too."
            )


def _kill_supervisor(connection: Connection) -> None:
    pid = kill_supervisor(connection.home)
    say(
        f"The supervisor (pid {pid}) did not answer, so it was killed. That ended no task."
        if pid
        else "The supervisor stopped."
    )
    sys.stdout.flush()


def _say_stopped(last: DaemonStatus | None) -> None:
    if last is None:
        say("No supervisor is running.")
    elif live := last["live_tasks"]:
        say(f"The supervisor stopped, leaving {counted(live, 'task')} running or queued.")
    else:
        say("The supervisor stopped.")


@app.command(cls=SupCommand)
def status(json: JsonOption = False) -> None:
    """Show the supervisor, and what tasks inherit from it. Exits 1 if there is none.

    \b
    Example:
      sup daemon status --json
    """
    facts = daemon.daemon_status(Connection())
    if json:
        print_json(facts)
        return
    warnings = [("warning", warning) for warning in facts.pop("warnings", [])]
    for name, value in [*facts.items(), *warnings]:
        if isinstance(value, dict):
            value = [f"{key}={'unlimited' if item is None else item}" for key, item in value.items()]
        if isinstance(value, list):
            value = " ".join(map(str, value))
        say(f"{name.replace('_', ' '):<17}{value}".rstrip())


@app.command(cls=SupCommand)
def unit() -> None:
    """Print a systemd user unit, under which tasks outlive a logout.

    \b
    Example:
      sup daemon unit > ~/.config/systemd/user/sup.service
    """
    is_module = os.path.basename(sys.argv[0]) == "__main__.py"
    sup = f"{_quoted(sys.executable)} -P -m sup" if is_module else _quoted(os.path.abspath(sys.argv[0]))
    print(_UNIT.format(home=_quoted(f"SUP_HOME={Connection().home.path}"), sup=sup))


def _quoted(text: str) -> str:
    escaped = "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\x{byte:02x}"
        for byte in os.fsencode(text)
    )
    return '"' + escaped.replace("%", "%%") + '"'
