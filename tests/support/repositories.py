"""Runs git and other commands for the tests of worktrees."""

import subprocess

from harness import DEADLINE


def shell(line, cwd="."):
    done = subprocess.run(["sh", "-ec", line], cwd=cwd, capture_output=True, text=True, timeout=DEADLINE)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
