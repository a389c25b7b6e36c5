"""Drives one real worker, with the test in the supervisor's place."""

import json
import os
import subprocess
import sys

from harness import DEADLINE, SUPPORT

from sup.protocol import codec, wire
from sup.protocol.home import TOKEN_VARIABLE, Home
from sup.protocol.jobspec import JobSpec
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import LogReader, StoredLog
from sup.protocol.messages import orders
from sup.protocol.messages.reports import SpareReady, StateChanged


class Driver:
    """Sends orders to a worker that takes one task after another, and reads what it sends back."""

    def __init__(self, sup):
        self.work = sup.work
        self.home = Home(str(sup.home))
        self.home.create()
        self.socket = wire.router()
        self.socket.bind(wire.endpoint(self.home.socket))
        self.process = subprocess.Popen(
            [sys.executable, SUPPORT / "reused_worker.py", self.home.path], stdin=-1, stdout=-1, cwd="/"
        )
        self.tasks = 0

    def close(self):
        with self.process:
            self.process.kill()
        self.socket.close()

    def send(self, message):
        self.socket.send_multipart([self.peer, wire.encode(message)])

    def receive(self, kind, is_wanted=lambda message: True):
        while True:
            assert self.socket.poll(DEADLINE * 1000), f"no {kind.__name__} came"
            self.peer, frame = self.socket.recv_multipart()
            envelope = codec.decode(wire.Envelope, wire.decode(frame))
            if envelope.op == kind.op and is_wanted(message := codec.decode(kind, envelope.args)):
                return message

    def state_when_spare(self):
        self.receive(SpareReady)
        return json.loads(self.process.stdout.readline())

    def order(self, command, **options):
        self.tasks += 1
        token = wire.new_id()
        return orders.Start(
            directory=self.home.task_directory(self.tasks),
            attempt=1,
            token=token,
            spec=JobSpec(command=command, cwd=str(self.work), **options),
            environment=os.environ
            | dict.fromkeys(("SUP_HOME", "SUP_TOKEN_HOME"), self.home.path)
            | {"SUP_TASK": "task_1", TOKEN_VARIABLE: token},
            dropped_bytes=0,
            started_by="the test",
            starts_afresh=True,
            awaited_children=[],
        )

    def ending(self):
        """Waits for the final report, and checks that the attempt has left nothing in the process."""
        report = self.receive(StateChanged, lambda message: message.report.final).report
        self.send(orders.Goodbye())
        assert self.state_when_spare() == self.first_state
        return report.ending

    def run(self, order):
        self.send(order)
        return self.ending()

    def plant_fault(self, method):
        os.write(self.process.stdin.fileno(), f"{method}\n".encode())
        assert self.process.stdout.readline() == b"planted\n"


def stdout_of(order):
    return b"".join(
        frame.data for frame in LogReader(StoredLog(order.directory)).read([Stream.STDOUT])
    ).decode()
