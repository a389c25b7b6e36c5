"""Is the host's side of one transfer, which `ssh` starts."""

import contextlib
import sys

from sup.protocol.errors import SupError
from sup.protocol.files import hold_build
from sup.supervisor.sync.channel import GREETING, Channel


def _serve(operation: str, channel: Channel) -> None:
    """Loads only the part that is asked for, since the other side waits meanwhile."""
    if operation == "store":
        from sup.supervisor.sync.snapshots import store_snapshot

        store_snapshot(channel)
    elif operation == "files":
        from sup.supervisor.sync.files import serve_files

        serve_files(channel)
    else:
        from sup.supervisor.sync.work import serve_work

        serve_work(channel)


def main() -> None:
    hold_build()
    sys.stdout.buffer.write(GREETING)
    sys.stdout.buffer.flush()
    channel = Channel(sys.stdin.buffer, sys.stdout.buffer)
    with contextlib.suppress(EOFError, BrokenPipeError):
        try:
            _serve(sys.argv[1], channel)
            channel.flush()
        except (SupError, OSError) as error:
            channel.refuse(f"on the host, {error}")
            # The other side reads the cause only when it has sent all.
            while sys.stdin.buffer.read(1 << 20):
                pass


if __name__ == "__main__":
    main()
