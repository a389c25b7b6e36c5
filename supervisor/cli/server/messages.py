"""Frames what a caller and a server's fork say to each other.

The fork says `READY`, the caller sends its call, and the fork answers with `DECLINED` or an exit code.
"""

import os
import socket
import sys

READY = b"r"
DECLINED = b"declined"
_NUMBER_SIZE = 4
_DESCRIPTORS = 4


class Call:
    """Holds what a fork needs in order to take a caller's place. It is no dataclass, as those are slow to import."""

    def __init__(
        self, circumstances: bytes, settings: list[bytes], argv: list[bytes], environment: list[bytes]
    ) -> None:
        self.circumstances = circumstances
        self.settings = settings  # These are the umask, and a description of each stream.
        self.argv = argv
        self.environment = environment

    def send(self, link: socket.socket, descriptors: list[int]) -> None:
        """Sends the call, with the three streams and the working directory."""
        counts = b"%d %d" % (len(self.settings), len(self.argv))
        data = b"\0".join([counts, self.circumstances, *self.settings, *self.argv, *self.environment])
        data = len(data).to_bytes(_NUMBER_SIZE) + data
        # Even an empty write fails once the fork has left, and would make a command that has run look unsent.
        if rest := data[socket.send_fds(link, [data], descriptors) :]:
            link.sendall(rest)

    @staticmethod
    def receive(link: socket.socket) -> "tuple[Call, list[int]]":
        """Raises unless the whole call has come."""
        header, descriptors, _, _ = socket.recv_fds(link, _NUMBER_SIZE, _DESCRIPTORS)
        size = int.from_bytes(header)
        with link.makefile("rb") as file:
            data = file.read(size)
        if len(data) != size or len(descriptors) != _DESCRIPTORS:
            raise EOFError
        counts, circumstances, *words = data.split(b"\0")
        first, length = map(int, counts.split())
        call = Call(circumstances, words[:first], words[first : first + length], words[first + length :])
        return call, descriptors


def peer_of(link: socket.socket) -> int:
    """Gives the pid at the other end. Raises if that is another user's, since a call carries the environment."""
    credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 3 * _NUMBER_SIZE)
    pid, user = (
        int.from_bytes(credentials[at : at + _NUMBER_SIZE], sys.byteorder) for at in (0, _NUMBER_SIZE)
    )
    if user != os.geteuid():
        raise PermissionError
    return pid
