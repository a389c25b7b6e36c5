"""Implements `sup ui`."""

import contextlib
import gc
import importlib.util
import io
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from sup.protocol.errors import Code, SupError
from sup.supervisor.cli import offers
from sup.supervisor.cli.terminal.streams import fault_error, is_terminal
from sup.supervisor.client import daemon
from sup.supervisor.client.connection import Connection

_TEXTUAL = "textual>=8.2,<9"


def ui(
    id: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="The task whose tab to open.", autocompletion=offers.tasks),
    ] = None,
) -> None:
    """Watch and steer every task in one window. Quitting it stops nothing.

    \b
    Example:
      sup ui last
    """
    if not importlib.util.find_spec("textual"):
        raise SupError(
            Code.UNSUPPORTED,
            f"`sup ui` needs Textual; run `{shlex.join(_install_command())}`. `sup tasks --watch` works without it",
        )
    if not (is_terminal() and os.isatty(0)):
        raise SupError(
            Code.UNSUPPORTED, "`sup ui` needs a terminal; in a script, use `sup tasks` or `sup events`"
        )
    try:
        os.getcwd()
    except FileNotFoundError:
        raise SupError(Code.UNSUPPORTED, "the current directory was deleted; cd to another") from None
    from rich.console import Console

    from sup.supervisor.cli.agent_options import AgentOptions
    from sup.supervisor.ui.actions.tasks import find_task
    from sup.supervisor.ui.app import SupApp

    with Connection() as connection:
        connection.is_patient = True
        # A home that cannot be used is reported in plain text, before the window opens.
        daemon.daemon_status(connection, start=True)
        first = find_task(connection, id).id if id else None
    app = SupApp(connection.home.path, first, AgentOptions())
    # Textual prints the traceback of an exception that ends it on this console.
    app.error_console = Console(file=(details := io.StringIO()), markup=False)
    gc.freeze()  # Otherwise each full collection would walk all of Textual, and hold up a key.
    with _stderr_on_terminal():
        fault = app.run()
    if fault:
        raise fault
    if app.return_code and details.getvalue():
        raise fault_error("the window failed, and no task was stopped", details.getvalue())
    raise typer.Exit(app.return_code or 0)


@contextlib.contextmanager
def _stderr_on_terminal() -> Iterator[None]:
    """Textual draws on stderr, which the user may have sent to a file."""
    users = os.dup(2)
    os.dup2(1, 2)
    try:
        yield
    finally:
        os.dup2(users, 2)
        os.close(users)


def _install_command() -> list[str]:
    """Gives the command that adds Textual to this installation. Those made by pipx and uv have no pip."""
    prefix = Path(sys.prefix)
    if (prefix / "pipx_metadata.json").exists():
        return ["pipx", "inject", prefix.name, _TEXTUAL]
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", _TEXTUAL]
    if shutil.which("uv"):
        return ["uv", "pip", "install", "--python", sys.executable, _TEXTUAL]
    return ["pip", "--python", sys.executable, "install", _TEXTUAL]
