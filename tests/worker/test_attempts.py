"""Drives one real worker, with the test in the supervisor's place."""

import json
import os
import resource
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from harness import DEADLINE, SUPPORT, until

from sup.protocol import codec, orders, wire
from sup.protocol.home import TOKEN_VARIABLE, Home
from sup.protocol.jobspec import UNLIMITED, AgentSpec, JobSpec, TerminalSize, ToolServer
from sup.protocol.lifecycle import Reason
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import LogReader
from sup.protocol.reports import OrderAnswered, SpareReady, StateChanged
from sup.protocol.taskfiles import TaskFiles

BURN_CPU = [sys.executable, "-c", "import time\nwhile time.process_time() < 0.5: pass"]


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
            | {"SUP_HOME": self.home.path, "SUP_TASK": "task_1", TOKEN_VARIABLE: token},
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


@pytest.fixture
def driver(either_sup):
    driver = Driver(either_sup)
    try:
        driver.receive(SpareReady)
        os.write(driver.process.stdin.fileno(), b"\n")
        driver.first_state = driver.state_when_spare()
        yield driver
    finally:
        driver.close()


def stdout_of(order):
    return b"".join(frame.data for frame in LogReader(order.directory).read([Stream.STDOUT])).decode()


def test_a_second_attempt_in_one_process_gets_nothing_from_the_first(driver):
    assert (driver.first_state["cwd"], driver.first_state["attempts"]) == ("/", 0)
    first = driver.run(driver.order(BURN_CPU, umask=0o027, time_limit=600, memory=2**32, stdin=True))
    order = driver.order(["pwd"], pty=TerminalSize(80, 24))
    second = driver.run(order)
    assert (first.exit_code, second.exit_code) == (0, 0)
    assert stdout_of(order) == f"{driver.work}\r\n"
    assert second.cpu_seconds < 0.25 and first.cpu_seconds >= 0.5


def test_the_peak_memory_of_one_attempt_is_not_that_of_the_next(driver):
    size = 200 * 2**20
    assert driver.run(driver.order([sys.executable, "-c", f"b'x' * {size}"])).peak_memory >= size
    assert (driver.run(driver.order(["true"])).peak_memory or 0) < size / 2


def test_an_agent_and_a_stopped_task_leave_nothing_in_the_process(driver):
    agent = AgentSpec(prompt="say hello", permissions="ask")
    command = [sys.executable, str(SUPPORT / "scripted_agent.py"), "--state", str(driver.work)]
    ending = driver.run(driver.order(command, agent=agent))
    assert (ending.reason, ending.detail) == (Reason.EXIT, None)
    driver.send(driver.order(["sleep", "600"], pty=TerminalSize(80, 24)))
    driver.send(orders.Keys("keys", "", TerminalSize(80, 24)))
    driver.send(orders.Stop("stop", "the test", 600))
    assert driver.ending().detail == "killed by the test"


def test_a_fault_of_any_kind_before_the_spawn_fails_the_start_with_its_cause(driver):
    def without_cwd(order):
        fields = wire.decode(wire.encode(order))
        del fields["spec"]["cwd"]
        return fields

    def unchanged(order):
        return order

    for order, damage, cause in [
        (driver.order(["touch", "ran"]), without_cwd, "spec.cwd must be a string"),
        (driver.order([]), unchanged, "its worker failed: IndexError"),
        (driver.order(["touch", "ran"], agent=AgentSpec()), unchanged, "its worker failed: AssertionError"),
        (driver.order(["no-such-program"], pty=TerminalSize(80, 24)), unchanged, "command not found"),
    ]:
        ending = driver.run(damage(order))
        assert ending.reason == Reason.START_FAILED and cause in ending.detail
        assert TaskFiles(order.directory, 1).read_record().ending == ending
    assert not (driver.work / "ran").exists()


def test_a_fault_just_after_the_spawn_ends_the_process_too(driver):
    spec = AgentSpec(permissions="ask", tool_server=ToolServer(name="s", command="s", args=[], env={}))
    order = driver.order(["sleep", "600"], agent=spec)
    del order.environment["SUP_TASK"]
    ending = driver.run(order)
    assert ending.reason == Reason.START_FAILED and "its worker failed: KeyError" in ending.detail
    assert TaskFiles(order.directory, 1).read_record().leftovers == 0


def test_an_attempt_that_was_claimed_already_is_not_run_again(driver):
    order = driver.order(["sh", "-c", "echo ran >> runs"])
    ending = driver.run(order)
    driver.send(replace(order, token=wire.new_id()))
    assert driver.state_when_spare() == driver.first_state
    assert (driver.work / "runs").read_text() == "ran\n"
    assert TaskFiles(order.directory, 1).read_record().ending == ending


def test_an_order_that_cannot_be_read_is_refused_and_the_task_runs_on(driver):
    driver.send(driver.order(["cat"], stdin=True))
    driver.send({"op": "levitate", "id": "new"})
    answered = driver.receive(OrderAnswered)
    assert (answered.order_id, answered.answer.error.code) == ("new", "unsupported")
    driver.send(orders.Input("input", "", eof=True))
    assert driver.ending().exit_code == 0


def test_a_new_directory_at_the_same_path_is_never_written_to(driver):
    order = driver.order(["sh", "-c", "cat; echo late"], stdin=True)
    directory, moved = Path(order.directory), driver.work / "moved"
    driver.send(order)
    until(lambda: (mark := TaskFiles(order.directory, 1).read_mark()) and mark.main)
    shutil.move(directory, moved)
    directory.mkdir()
    ending = driver.run(orders.Input("input", "", eof=True))
    assert list(directory.iterdir()) == []
    assert TaskFiles(str(moved), 1).read_record().ending == ending


def test_limits_may_be_unlimited_or_unknown_to_this_python(driver):
    hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
    limits = {"RLIMIT_CORE": UNLIMITED, "RLIMIT_FUTURE": 1, "RUSAGE_SELF": 1, "RLIMIT_NOFILE": 99}
    script = "from resource import *; print(getrlimit(RLIMIT_CORE)[0], getrlimit(RLIMIT_NOFILE)[0])"
    order = driver.order([sys.executable, "-c", script], limits=limits)
    assert driver.run(order).exit_code == 0
    assert stdout_of(order) == f"{hard} 99\n"
