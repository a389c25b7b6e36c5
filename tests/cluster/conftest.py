"""These tests run only under `scripts/test --cluster`, which gives them namespaces, an sshd and Slurm."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from cluster import Cluster, make_keys
from cluster_slurm import Slurm
from slurm_user import User

collect_ignore_glob = [] if os.environ.get("SUP_TEST_CLUSTER") else ["*"]


def pytest_configure(config):
    config.addinivalue_line("markers", "slurm(*settings, file_delay): how the fixture sets Slurm up")


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    return make_keys(tmp_path_factory.mktemp("keys"))


@pytest.fixture
def cluster(keys):
    # Not tmp_path, whose length would push the sockets out of their homes.
    root = Path(tempfile.mkdtemp(prefix="sup-")).resolve()
    hosts = Cluster(root, keys)
    yield hosts
    try:
        hosts.close()
    finally:
        shutil.rmtree(root, ignore_errors=True)


@pytest.fixture
def laptop(cluster):
    return cluster.add_laptop()


@pytest.fixture
def box(cluster):
    return cluster.add("box")


@pytest.fixture
def slurm(cluster, request):
    """A running Slurm. The arguments of `pytest.mark.slurm` go to `Slurm`."""
    mark = request.node.get_closest_marker("slurm", pytest.mark.slurm.mark)
    if mark.kwargs.get("file_delay") and not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("delayed files need /dev/fuse, which this user may not open")
    with Slurm(cluster, *mark.args, **mark.kwargs) as started:
        yield started


@pytest.fixture
def on_login(slurm):
    """A user who works on the login node."""
    yield User(slurm, slurm.login, "slurm")
    slurm.check_manners()


@pytest.fixture
def on_laptop(slurm, laptop):
    """A user who reaches the login node through ssh."""
    laptop.cli("host", "add", "cluster", "login", "--slurm", timeout=120)
    yield User(slurm, laptop, "cluster")
    slurm.check_manners()


@pytest.fixture(params=["on_login", "on_laptop"])
def user(request, slurm):
    return request.getfixturevalue(request.param)
