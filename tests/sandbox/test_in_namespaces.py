"""Runs each file of `inside/` in a pid namespace of its own, so that a guard which fails can signal no stranger."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from namespaces import USER, entrance

ROOT = Path(__file__).resolve().parents[2]
RUNS = [
    pytest.param(path.name, USER, marks=() if path.name == "test_guard.py" else pytest.mark.slow)
    for path in sorted(Path(__file__).with_name("inside").glob("test_*.py"))
]


@pytest.mark.parametrize(("name", "user"), [*RUNS, ("test_guard.py", 0)])
def test_inside(bubblewrap, name, user):
    variables = {"SUP_TEST_SANDBOX": "1", "PATH": f"{os.environ['PATH']}:{bubblewrap.parent}"}
    chosen = ["-k", os.environ.get("SUP_TEST_SANDBOX_ONLY", ""), f"tests/sandbox/inside/{name}"]
    command = [sys.executable, "-P", "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *chosen]
    # Two runs as different users must not share pytest's own folder.
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [*entrance(user), *command, f"--basetemp={folder}/pytest"],
            cwd=ROOT,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    if done.returncode and not (chosen[1] and done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED):
        pytest.fail(done.stdout + done.stderr, pytrace=False)
