"""Serves one link on stdin and stdout, for the far home that is its argument, until the link ends or falls silent."""

import os
import select
import sys

from sup.protocol import codec
from sup.protocol.errors import SupError
from sup.protocol.files import replace_file
from sup.protocol.home import Home
from sup.protocol.hosts import RELAY
from sup.protocol.messages import far
from sup.protocol.messages.relayed import DescribeHome
from sup.supervisor.client import daemon
from sup.supervisor.client.connection import Connection
from sup.supervisor.relay.calls import Calls
from sup.supervisor.relay.feed import Feed
from sup.supervisor.relay.outlet import Outlet
from sup.supervisor.relay.surroundings import enter, link_commands, prune_builds, take_over

# The other end pings every few seconds. sshd would never notice that it is gone.
_SILENCE = 60.0


class Relay:
    """Reads the link. Whatever may take time runs in a thread of its own, so that a kill waits behind nothing."""

    def __init__(self, home: Home, outlet: Outlet) -> None:
        self._home = home
        self._outlet = outlet
        self._connection = Connection(home.path)
        self._connection.token = RELAY
        self._feed = Feed(self._connection, home, outlet)
        self._calls = Calls(self._connection, self._feed, outlet)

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
            case far.Hello():
                self._outlet.start(self._begin, message)
            case far.Ping():
                self._outlet.send(far.Pong())
            case far.Call():
                self._outlet.start(self._calls.answer, message)
            case far.Sizes():
                self._feed.take_sizes(message)

    def _begin(self, hello: far.Hello) -> None:
        if hello.route != self._home.route():
            replace_file(self._home.mirror_mark, codec.encode(hello.route).encode())
        daemon.daemon_status(self._connection, start=True)
        owner = self._home.owner()
        if owner and owner.python not in ("", sys.executable):
            # That one is of another build. Its tasks run on, and the next request starts one of this build.
            self._connection.stop_supervisor()
        self._outlet.start(self._prune)
        self._feed.run(hello)

    def _prune(self) -> None:
        # A Slurm job holds no lock while it is pending, and the lock of a running one may not reach this node.
        if not (
            os.path.exists(self._home.slurm_mark) and self._connection.call(DescribeHome()).with_processes
        ):
            prune_builds(self._home)


def main() -> None:
    outlet = Outlet()
    try:
        home = Home(sys.argv[1])
        enter(home)
        take_over(home)
        link_commands(home)
        Relay(home, outlet).serve()
    except (SupError, OSError, ValueError) as error:
        outlet.give_up(error)
    os._exit(0)  # Other threads may be in the middle of a wait.


if __name__ == "__main__":
    main()
