"""Starts the `sup` executable. It has a command server run a short command, and runs any other itself."""

import os
import sys

from sup.supervisor.cli.server.choice import may_be_served


def main() -> None:
    try:
        code = _run()
    except KeyboardInterrupt:
        code = 130
    os._exit(code)  # The interpreter's own shutdown would take a tenth of the command's time.


def _run() -> int:
    """Imports each part only once it is needed, since imports are most of a command's time."""
    lacks_server = False
    if may_be_served(sys.argv[1:]):
        from sup.supervisor.cli.server.caller import NoServer, hand_over

        try:
            if (code := hand_over()) is not None:
                return code
        except NoServer:
            lacks_server = True
    from sup.supervisor.cli.program import run_command

    code = run_command()
    if lacks_server:
        from sup.supervisor.cli.server.start import start_if_missing

        start_if_missing()
    return code
