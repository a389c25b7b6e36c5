"""Implements `sup ui`."""

import gc
import importlib.util
import os
import shlex
import sys
from typing import Annotated

import typer

from sup.protocol.errors import Code, SupError
from sup.supervisor import Client
from sup.supervisor.cli.parameters import complete_task
from sup.supervisor.cli.terminal import is_terminal


def ui(
    id: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="The task whose tab to open.", autocompletion=complete_task),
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
            "`sup ui` needs Textual. In a clone of sup, run `scripts/install` or `pip install '.[ui]'`; or run "
            f"`{shlex.quote(sys.executable)} -m pip install 'textual>=8.2,<9'`. "
            "`sup tasks --watch` works without it",
        )
    if not (is_terminal() and os.isatty(0)):
        raise SupError(
            Code.UNSUPPORTED, "`sup ui` needs a terminal; in a script, use `sup tasks` or `sup events`"
        )
    try:
        os.getcwd()
    except FileNotFoundError:
        raise SupError(Code.UNSUPPORTED, "the current directory was deleted; cd to another") from None
    with Client() as client:
        # A home that cannot be used is reported in plain text, before the window opens.
        client.daemon_status(start=True)
        first = client.get(id).id if id else None
    from sup.supervisor.ui.app import SupApp

    app = SupApp(client.home, first)
    gc.freeze()  # Otherwise each full collection would walk all of Textual, and hold up a key.
    if fault := app.run():
        raise fault
    raise typer.Exit(app.return_code or 0)
