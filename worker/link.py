"""A worker's connection to the supervisor. Sending never waits, and may fail."""

from collections.abc import Callable

import zmq

from sup.protocol import wire
from sup.protocol.jsonvalues import Json
from sup.worker.system.loop import Loop, Timer


class Link:
    def __init__(self, loop: Loop, socket_path: str, on_message: Callable[[Json], None]) -> None:
        self._loop = loop
        self._endpoint = wire.endpoint(socket_path)
        self.on_message = on_message
        self._check = Timer(loop, self._receive)
        self._connect()

    def reconnect(self) -> None:
        self._disconnect()
        self._connect()

    def send(self, op: str, **arguments: object) -> bool:
        try:
            self._socket.send(wire.encode({"op": op, "args": arguments}), zmq.DONTWAIT)
        except zmq.Again:
            return False
        finally:
            # The descriptor signals edges only, and a send can swallow one.
            self._check.set_within(0)
        return True

    def _connect(self) -> None:
        self._socket = wire.dealer()
        self._socket.connect(self._endpoint)
        self._loop.on_readable(self._socket.fileno(), self._receive)

    def _disconnect(self) -> None:
        self._loop.forget(self._socket.fileno())
        self._socket.close()

    def _receive(self) -> None:
        while wire.has_message(self._socket):
            self._check.set_within(0)  # should the handler raise, the rest is still read
            message = wire.decode(self._socket.recv())
            if message.get("v") == wire.WIRE_VERSION and "op" in message:
                self.on_message(message)
