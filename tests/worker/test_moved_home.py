"""A worker follows its home when that is moved, and connects to no other."""

import os
import shutil
import signal
from dataclasses import replace

import pytest
from harness import until
from worker_driver import stdout_of

from sup.protocol import wire
from sup.protocol.home import Home
from sup.protocol.messages import orders
from sup.protocol.messages.reports import StateChanged
from sup.protocol.taskfiles import TaskFiles


def listening_in(home):
    home.create()
    socket = wire.router()
    socket.bind(wire.endpoint(home.socket))
    return socket


def running(driver):
    order = driver.order(["sh", "-c", "cat; echo late"], stdin=True, max_output=1024)
    driver.send(order)
    until(lambda: (mark := TaskFiles(order.directory, 1).read_mark()) and mark.main)
    driver.socket.close()
    return order


@pytest.mark.parametrize("name", ["moved", "m" * 100], ids=["short", "too long for a socket"])
def test_a_worker_joins_the_moved_home_and_not_a_copy_at_the_old_path(driver, name):
    order = running(driver)
    moved = Home(driver.work / name)
    os.rename(driver.home.path, moved.path)
    shutil.copytree(moved.path, driver.home.path, ignore=shutil.ignore_patterns("socket"))
    driver.socket = listening_in(moved)
    with listening_in(driver.home) as copy:
        driver.process.send_signal(signal.SIGUSR1)
        driver.receive(StateChanged)
        driver.send(orders.Input("input", "", eof=True))
        ending = driver.receive(StateChanged, lambda message: message.report.final).report.ending
        assert not copy.poll(0)
    os.unlink(moved.socket)
    assert TaskFiles(moved.task_directory(1), 1).read_record().ending == ending
    assert stdout_of(replace(order, directory=moved.task_directory(1))) == "late\n"
    assert stdout_of(order) == ""


@pytest.mark.slow
def test_a_worker_whose_home_is_deleted_never_joins_a_new_one(driver):
    running(driver)
    shutil.rmtree(driver.home.path)
    with listening_in(driver.home) as stranger:
        driver.process.send_signal(signal.SIGUSR1)
        # ZeroMQ, left to itself, would connect again within two seconds.
        assert not stranger.poll(2200)
