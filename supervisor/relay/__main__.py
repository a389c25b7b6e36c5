"""Serves one link on stdin and stdout, for the far home that is its argument, until the link ends or falls silent."""

import contextlib
import fcntl
import os
import select
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from sup.protocol import codec
from sup.protocol.errors import Code, SupError
from sup.protocol.files import BUILD_LOCK, replace_file, take_lock
from sup.protocol.home import Home, holder_of_lock, make_private
from sup.protocol.hosts import FAR_ROOT, RELAY, Route
from sup.protocol.messages import far
from sup.protocol.messages.far import DescribeHome
from sup.supervisor.client import daemon
from sup.supervisor.client.connection import Connection
from sup.supervisor.hosts.far_side import UNFINISHED, discard
from sup.supervisor.relay.calls import Calls
from sup.supervisor.relay.feed import Feed
from sup.supervisor.relay.login import Login, for_tasks
from sup.supervisor.relay.outlet import Outlet

# The other end pings every few seconds. sshd would never notice that it is gone.
_SILENCE = 60.0
_PATIENCE = 5.0
# A build stays for so long after it was asked for or replaced, since a process may be about to start from it.
_RECENT = 24 * 3600


class Relay:
    """Reads the link. Whatever may take time runs in a thread of its own, so that a kill waits behind nothing."""

    def __init__(self, home: Home, login: Login, outlet: Outlet) -> None:
        self._home = home
        self._outlet = outlet
        self._connection = Connection(home.path)
        self._connection.token = RELAY
        self._feed = Feed(self._connection, home, outlet)
        self._calls = Calls(self._connection, self._feed, login, outlet)

    def serve(self) -> None:
        frames = far.Frames(far.ToRelay)
        while select.select([0], [], [], _SILENCE)[0] and (data := os.read(0, 1 << 20)):
            frames.buffer += data
            while taken := frames.take():
                self._take(taken[0])
            # A large request takes long on a slow link, and the pings wait behind it.
            self._outlet.show_life()

    def _take(self, message: far.ToRelay) -> None:
        match message:
            case far.RelayHello():
                self._outlet.start(self._begin, message)
            case far.RelayPing():
                self._outlet.send(far.RelayPong())
            case far.RelayRequest():
                self._outlet.start(self._calls.answer, message)
            case far.Sizes():
                self._feed.take_sizes(message)

    def _begin(self, hello: far.RelayHello) -> None:
        # The stored route leads to the machine that has the home, so it changes only once this one has it.
        if (earlier := self._home.route()) is None:
            self._store(hello.route)
        try:
            daemon.daemon_status(self._connection, start=True)
        except SupError as error:
            if error.code == Code.FOREIGN_HOME and (owner := self._home.owner()) and owner.host:
                raise _in_use_on(owner.host, self._home, earlier, hello.route) from error
            raise
        if earlier not in (None, hello.route):
            self._store(hello.route)
        owner = self._home.owner()
        if owner and owner.python not in ("", sys.executable):
            # That one is of another build. Its tasks run on, and the next request starts one of this build.
            self._connection.stop_supervisor()
        self._outlet.start(self._prune)
        self._feed.run(hello)

    def _store(self, route: Route) -> None:
        replace_file(self._home.mirror_mark, codec.encode(route).encode())

    def _prune(self) -> None:
        # A Slurm job holds no lock while it is pending, and the lock of a running one may not reach this node.
        uses_slurm = os.path.exists(self._home.slurm_mark)
        if not (uses_slurm and self._connection.call(DescribeHome()).with_processes):
            _prune_builds(self._home)


def _in_use_on(node: str, home: Home, earlier: Route | None, route: Route) -> SupError:
    """Words the refusal of a home that another machine has, with steps that the user can take from afar."""
    # A destination that has led to both machines is a pool, so only the node's own name is sure to reach it.
    there = earlier if earlier and earlier.address != route.address else replace(route, address=node)
    return SupError(
        Code.FOREIGN_HOME,
        f"sup's home there is in use on {node}; go back with `sup host add {route.name} {there.address}`, or give "
        f"it up there with {there.advice(['sup', 'daemon', 'stop'])} once no task but Slurm's jobs runs there. If "
        f"{node} is gone for good, run {route.advice(['rm', home.lock])}; what ran on it then counts as lost",
    )


def _enter(home: Home) -> None:
    """Takes the link out of this process's environment, since what it starts may outlive that."""
    variables = for_tasks(dict(os.environ), home)
    os.environ.clear()
    os.environ.update(variables)
    os.chdir("/")
    _make_home(home)


def _make_home(home: Home) -> None:
    """Words its refusals itself. Those of `Home` advise setting SUP_HOME, which has no effect on a host."""
    path = home.path
    try:
        for path in (home.path, home.tasks, os.path.dirname(home.socket)):
            make_private(path)
        open(path := home.mirror_mark, "a").close()
    except (OSError, SupError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a private directory of yours"
        remedy = f"mend that on the host, or make ~/{FAR_ROOT} there a link to another directory of yours"
        raise SupError(Code.STORAGE, f"cannot use {path} there: {cause}; {remedy}") from error


def _take_over(home: Home) -> None:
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
            Code.FOREIGN_HOME,
            f"a link to another machine is using {home.path}; try again in a minute, "
            "and give `sup host add` a destination that always leads to one machine",
        )


def _is_relay_of(pid: int, home: Home) -> bool:
    import psutil  # Only a relay that follows a broken link needs it.

    try:
        *_, module, path = psutil.Process(pid).cmdline()
    except (psutil.Error, ValueError):
        return False
    # Every release has started its relay by this name.
    return module == "sup.supervisor.relay" and os.path.realpath(path) == home.path


def _link_commands(home: Home) -> None:
    """Gives the tasks this build's `sup`. Their PATH is stored, so it names this link, and never a build."""
    link, commands = Path(home.path, "commands"), Path(sys.prefix, "commands")
    if link.resolve() == commands.resolve():
        return
    if link.exists():
        os.utime(link.resolve().parent)
    # The PATH of a task that 0.2 has stored does name a build, whose own `sup` the supervisor would refuse.
    for old in Path(home.path).parent.glob("builds/0.2.*/commands/sup"):
        _point(old, link / "sup")
    _point(link, commands)


def _point(link: Path, target: Path) -> None:
    new = link.with_suffix(".new")
    new.unlink(missing_ok=True)
    new.symlink_to(target)
    new.replace(link)


def _prune_builds(home: Home) -> None:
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


def main() -> None:
    outlet = Outlet()
    try:
        home = Home(sys.argv[1])
        login = Login(home)
        _enter(home)
        _take_over(home)
        _link_commands(home)
        Relay(home, login, outlet).serve()
    except (SupError, OSError, ValueError) as error:
        outlet.give_up(error)
    os._exit(0)  # Other threads may be in the middle of a wait.


if __name__ == "__main__":
    main()
