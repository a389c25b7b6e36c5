"""These tests run only under `scripts/test --cluster`, which gives them namespaces and an sshd."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from cluster import Cluster, make_keys

collect_ignore_glob = [] if os.environ.get("SUP_TEST_CLUSTER") else ["*"]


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
