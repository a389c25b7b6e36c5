import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("harness")

from agents import Agents  # noqa: E402
from harness import Sup  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def sup(monkeypatch):
    # Not tmp_path, whose length would push most sockets out of their home.
    root = Path(tempfile.mkdtemp(prefix="sup-test-")).resolve()
    (root / "work").mkdir()
    monkeypatch.chdir(root / "work")
    for name in {name for name in os.environ if name.startswith(("SUP_", "OPENAI_"))} - {"SUP_PORTABLE"}:
        monkeypatch.delenv(name)
    for name in ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "NO_COLOR", "COLUMNS", "LINES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SUP_CONFIG", str(root / "config.toml"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    harness = Sup(root / "home", root / "work", root / "config.toml")
    yield harness
    try:
        harness.close()
    finally:
        shutil.rmtree(root, ignore_errors=True)


@pytest.fixture(params=["linux", "portable"])
def either_sup(request, sup, monkeypatch):
    """With subreapers and pidfds, and without."""
    monkeypatch.setenv("SUP_PORTABLE", "1" if request.param == "portable" else "")
    return sup


@pytest.fixture
def agents(sup):
    return Agents(sup)
