"""Prepares the relay's process, whose environment and limits the far tasks get."""

import contextlib
import fcntl
import os
import signal
import sys
import time
from pathlib import Path

from sup.protocol.errors import Code, SupError
from sup.protocol.files import BUILD_LOCK, take_lock
from sup.protocol.home import Home, holder_of_lock, without_ours
from sup.supervisor.hosts.ssh.far_side import UNFINISHED, discard

_PATIENCE = 5.0
# A build stays for so long after it was asked for or replaced, since a process may be about to start from it.
_RECENT = 24 * 3600


def enter(home: Home) -> None:
    """Leaves the environment as a login has it, but without the link, which the tasks will outlive."""
    # With any of ssh's variables, `bash -c` would also run .bashrc again, into the task's output.
    kept = {
        name: value for name, value in without_ours(dict(os.environ)).items() if not name.startswith("SSH_")
    }
    commands = os.path.join(home.path, "commands")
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
    # Every release has started its relay by this name.
    return module == "sup.supervisor.relay" and os.path.realpath(path) == home.path


def link_commands(home: Home) -> None:
    """Gives the tasks this build's `sup`. Their PATH is stored, so it names this link, and never a build."""
    link, new, commands = (
        Path(home.path, "commands"),
        Path(home.path, "commands.new"),
        Path(sys.prefix, "commands"),
    )
    if link.resolve() == commands.resolve():
        return
    if link.exists():
        os.utime(link.resolve().parent)
    new.unlink(missing_ok=True)
    new.symlink_to(commands)
    new.replace(link)


def prune_builds(home: Home) -> None:
    """Deletes the old builds that no process holds, and what broken installations have left.

    A build whose lock cannot be tried stays. Such are those of release 0.2, which have none.
    """
    for build in Path(home.path).parent.glob("builds/*"):
        with contextlib.suppress(OSError):
            if time.time() - build.stat().st_mtime < _RECENT or build.samefile(sys.prefix):
                continue
            if build.name.startswith(UNFINISHED):
                discard(build)
                continue
            with open(build / BUILD_LOCK, "r+b") as lock:
                if take_lock(lock.fileno()):
                    discard(build)
