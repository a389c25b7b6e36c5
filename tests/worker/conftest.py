import os

import pytest
from worker_driver import Driver

from sup.protocol.messages.reports import SpareReady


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
