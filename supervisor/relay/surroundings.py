"""Prepares the relay's process, whose environment and limits the far tasks get."""

import contextlib
import fcntl
import os
import signal
import sys

from sup.protocol.errors import Code, SupError
from sup.protocol.files import take_lock
from sup.protocol.home import Home, holder_of_lock, without_ours

_PATIENCE = 5.0


def enter(home: Home) -> None:
    """Leaves the environment as a login has it, but without the link, which the tasks will outlive."""
    # With any of ssh's variables, `bash -c` would also run .bashrc again, into the task's output.
    kept = {
        name: value for name, value in without_ours(dict(os.environ)).items() if not name.startswith("SSH_")
    }
    commands = os.path.join(os.path.dirname(os.path.dirname(sys.executable)), "commands")
    os.environ.clear()
    os.environ.update(kept, PATH=os.pathsep.join([commands, kept.get("PATH", os.defpath)]))
    os.chdir("/")
    home.create()
    open(home.mirror_mark, "a").close()


def take_over(home: Home) -> None:
    """Ends the relay of an older link, which could otherwise deliver a request that has been given up."""
    lock = home.open_file(os.path.join(home.path, "relay.lock"), os.O_RDWR | os.O_CREAT)

    def end_holder() -> bool:
        # The kernel names the holder. On a shared disk that may be another machine's process, which is left alone.
        if (pid := holder_of_lock(lock)) and pid > 0 and _is_relay_of(pid, home):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        return True

    if not take_lock(lock, _PATIENCE, fcntl.lockf, go_on=end_holder):
        raise SupError(
            Code.FOREIGN_HOME, f"another machine is using {home.path}; name one that does not vary"
        )


def _is_relay_of(pid: int, home: Home) -> bool:
    import psutil  # Only a relay that follows a broken link needs it.

    try:
        *_, module, path = psutil.Process(pid).cmdline()
    except (psutil.Error, ValueError):
        return False
    return module == "sup.supervisor.relay" and os.path.realpath(path) == home.path
