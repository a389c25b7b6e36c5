"""Implements `sup host` and its subcommands."""

import os
from typing import Annotated

import typer

from sup.protocol.hosts import Route
from sup.protocol.messages.hosts import HostStatus
from sup.protocol.text import counted, sample
from sup.supervisor.cli import offers
from sup.supervisor.cli.app import SupCommand, new_app
from sup.supervisor.cli.parameters import JsonOption
from sup.supervisor.cli.terminal.streams import complain, print_columns, print_json, say
from sup.supervisor.client import hosts, queries
from sup.supervisor.client.connection import Connection
from sup.supervisor.display.wording import age_of

app = new_app(
    help="List other machines, or add or remove one.\n\n"
    "\b\nExample:\n  sup host add box\n  sup run --on box make"
)
NameArgument = Annotated[str, typer.Argument(metavar="NAME", autocompletion=offers.hosts)]


@app.callback(invoke_without_command=True, no_args_is_help=False)
def host(context: typer.Context, json: JsonOption = False) -> None:
    if context.invoked_subcommand:
        return
    found = hosts.hosts(Connection())
    if json:
        print_json(found)
    elif found:
        print_columns([["HOST", "DESTINATION", "STATE", "LIVE", ""], *map(_cells, found)])
    else:
        say("There are no hosts. `sup host add NAME` adds one that ssh can reach.")


def _cells(entry: HostStatus) -> list[str]:
    since, state = entry["unreachable_since"], entry["state"].replace("_", " ")
    remedy = f"run `sup host login {entry['name']}`" if state == "needs login" else None
    heard = since and f"last heard {age_of(since)} ago"
    notes = "; ".join(filter(None, [heard, entry["detail"], remedy]))
    destination = entry["destination"] + (" (Slurm)" if entry["slurm"] else "")
    return [entry["name"], destination, state, str(entry["live_tasks"]), notes]


@app.command(cls=SupCommand)
def add(
    name: NameArgument,
    destination: Annotated[
        str | None,
        typer.Argument(metavar="[DESTINATION]", help="What ssh takes; NAME by default.", show_default=False),
    ] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PROGRAM", help="The host's Python, of version 3.11 or later.")
    ] = None,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="It is a login node: run its tasks as Slurm jobs.")
    ] = False,
) -> None:
    """Install sup on a host, and connect to it.

    \b
    Example:
      sup host add box me@gpu7 --python python3.12
      sup host add cluster login1.example.org --slurm
    """
    added = hosts.install_host(Connection(), name, destination, python, slurm, tell=say, may_ask=os.isatty(0))
    how = "submits a command to its Slurm" if added["slurm"] else "runs a command there"
    say(f"{name} is connected. `sup run --on {name} CMD` {how}.")


@app.command(cls=SupCommand)
def login(name: NameArgument) -> None:
    """Open a connection that needs a password or a second factor.

    \b
    Example:
      sup host login box
    """
    is_added = hosts.log_in(Connection(), name)
    say(f"{name} is connected." if is_added else f"Logged in. `sup host add {name}` adds it.")


@app.command(cls=SupCommand)
def remove(
    name: NameArgument,
    force: Annotated[bool, typer.Option("--force", "-f", help="Give up its live tasks.")] = False,
) -> None:
    """Forget a host. Its ended tasks stay in the table.

    \b
    Example:
      sup host remove box
    """
    connection = Connection()
    entries = [entry for entry in hosts.hosts(connection) if entry["name"] == name]
    tasks = queries.tasks(connection, on=name) if entries else []
    with_files = [task.id for task in tasks if task.snapshot or task.worktree_path]
    lost = hosts.remove_host(connection, name, force=force)
    say(f"{name} removed.")
    if with_files:
        say(f"sup's supervisor and files there stay, with the results of {sample(with_files, 'task')}.")
        say(
            "To delete them, add the host again, fetch or merge the results, `sup rm` the tasks, and remove it."
        )
    elif entries:
        [entry] = entries
        route = Route.to(name, entry["destination"], entry["home"])
        say("sup's supervisor and files there stay. These two commands end its tasks, and delete all of it:")
        say(f"  {route.advice(['sup', 'daemon', 'stop', '--kill'])}")
        say(f"  {route.advice(['rm', '-rf', os.path.dirname(entry['home'])])}")
    if lost:
        complain(f"{counted(len(lost), 'task')} now count as lost, and may still run on {name}")
