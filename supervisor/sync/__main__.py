"""Is the host's side of one transfer, which `ssh` starts."""

import contextlib
import sys

from sup.protocol.errors import SupError
from sup.protocol.files import hold_build
from sup.supervisor.sync.channel import GREETING, Channel
from sup.supervisor.sync.files import serve_files
from sup.supervisor.sync.snapshots import store_snapshot
from sup.supervisor.sync.work import serve_work


def main() -> None:
    hold_build()
    sys.stdout.buffer.write(GREETING)
    sys.stdout.buffer.flush()
    channel = Channel(sys.stdin.buffer, sys.stdout.buffer)
    with contextlib.suppress(EOFError, BrokenPipeError):
        try:
            {"store": store_snapshot, "files": serve_files, "work": serve_work}[sys.argv[1]](channel)
            channel.flush()
        except (SupError, OSError) as error:
            channel.refuse(f"on the host, {error}")
            # The other side reads the cause only when it has sent all.
            while sys.stdin.buffer.read(1 << 20):
                pass


if __name__ == "__main__":
    main()
