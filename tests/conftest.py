import gc
import os
import shutil
import signal
import sys
import tempfile
import warnings
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("harness")

from agents import Agents  # noqa: E402
from debian import Unavailable  # noqa: E402
from harness import Sup  # noqa: E402
from namespaces import usable_bubblewrap  # noqa: E402
from warm import Interpreters  # noqa: E402

from sup.protocol import USES_LINUX, launch  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

UNSET = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "NO_COLOR", "COLUMNS", "LINES")
# The tests of these files in tests/shell run twice: without a command server, and with one.
BOTH_WAYS = ("test_run", "test_tasks", "test_output")


def pytest_configure(config):
    # A shell has its background jobs ignore these, and each process of a test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    config.addinivalue_line("markers", "cold: each supervisor and each command gets a new interpreter")
    config.addinivalue_line("markers", "slow: runs only with --all, or if its file or folder is named")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that are marked as slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("all") and config.args_source is not pytest.Config.ArgsSource.ARGS:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_generate_tests(metafunc):
    path = metafunc.definition.path
    is_core = path.parent.name == "shell" and path.stem in BOTH_WAYS and "sup" in metafunc.fixturenames
    if is_core and USES_LINUX and not os.environ.get("SUP_TEST_SERVED"):
        metafunc.parametrize("is_served", [False, True], ids=["own", "served"])


def pytest_collection_finish():
    # Each full collection would otherwise walk every imported module, and a window sets off many.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def interpreters():
    interpreters = Interpreters({name: value for name, value in os.environ.items() if name not in UNSET})
    yield interpreters
    interpreters.close()


@pytest.fixture(autouse=True)
def outside_the_checkout(monkeypatch, tmp_path_factory):
    """Keeps a test that forgets to make its own repository from committing to this one."""
    monkeypatch.chdir(tmp_path_factory.getbasetemp())


@pytest.fixture
def is_served():
    return USES_LINUX and bool(os.environ.get("SUP_TEST_SERVED"))


@pytest.fixture
def sup(request, monkeypatch, interpreters, is_served):
    # Not tmp_path, whose length would push most sockets out of their home.
    root = Path(tempfile.mkdtemp(prefix="sup-test-")).resolve()
    (root / "work").mkdir()
    monkeypatch.chdir(root / "work")
    for name in {name for name in os.environ if name.startswith(("SUP_", "OPENAI_"))} - {"SUP_PORTABLE"}:
        monkeypatch.delenv(name)
    for name in UNSET:
        monkeypatch.delenv(name, raising=False)
    if not is_served:
        monkeypatch.setenv("SUP_NO_SERVER", "1")
    monkeypatch.setenv("SUP_CONFIG", str(root / "config.toml"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if request.node.get_closest_marker("cold") or os.environ.get("SUP_TEST_COLD") or sys.platform != "linux":
        interpreters = None
    else:
        monkeypatch.setattr(launch, "supervisor_command", interpreters.supervisor_command)
    harness = Sup(root / "home", root / "work", root / "config.toml", interpreters, is_served)
    yield harness
    try:
        harness.close()
    finally:
        shutil.rmtree(root, ignore_errors=True)


@pytest.fixture(params=["linux", pytest.param("portable", marks=pytest.mark.slow)])
def either_sup(request, sup, monkeypatch):
    """With subreapers and pidfds, and without."""
    monkeypatch.setenv("SUP_PORTABLE", "1" if request.param == "portable" else "")
    return sup


@pytest.fixture
def agents(sup):
    agents = Agents(sup)
    yield agents
    agents.check_received()


@pytest.fixture(scope="session")
def bubblewrap():
    try:
        return usable_bubblewrap()
    except Unavailable as cause:
        if os.environ.get("SUP_TEST_NEEDS_SANDBOX"):
            raise
        warnings.warn(f"The sandbox was not tested: {cause}", stacklevel=1)
        pytest.skip(str(cause))
