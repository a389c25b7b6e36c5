import fcntl
import os
from pathlib import Path

import pytest
from far_hosts import FarHosts


@pytest.fixture(scope="session")
def ready_build(tmp_path_factory):
    """A function that gives the directory of a real installation. The first worker to call it makes that."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent

    def directory():
        with open(shared / "ready-build", "a+") as note, pytest.MonkeyPatch.context() as patch:
            fcntl.flock(note, fcntl.LOCK_EX)
            if not os.path.getsize(note.name):
                hosts = FarHosts(tmp_path_factory.mktemp("ready"))
                patch.setenv("PATH", f"{hosts.bin}:{os.environ['PATH']}")
                print(Path(hosts.host().install().python).parent.parent, end="", file=note, flush=True)
            return Path(Path(note.name).read_text())

    return directory


@pytest.fixture
def far(sup, ready_build, monkeypatch):
    """Makes hosts with `far.host(NAME)`. The stand-in is the `ssh` of this test, and of the supervisor it starts."""
    # The stand-in lasts as long as the home does, or a late supervisor would find the real ssh.
    hosts = FarHosts(sup.home.parent / "far", ready_build)
    monkeypatch.setenv("PATH", f"{hosts.bin}:{os.environ['PATH']}")
    yield hosts
    try:
        if sup.home.exists() and sup.processes():
            sup.connection.stop_supervisor()
    finally:
        hosts.close()


@pytest.fixture
def box(sup, far, monkeypatch):
    """The host `box`, added and connected. The working directory is the local home, and so stands for the far one."""
    monkeypatch.setenv("HOME", str(sup.work))
    host = far.host("box")
    sup.client.add_host("box")
    return host
