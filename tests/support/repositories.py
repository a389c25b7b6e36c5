"""Runs git and other commands for the tests of worktrees."""

import os
import re
import subprocess
from pathlib import Path

from harness import DEADLINE

from sup.supervisor.git.making import open_worktree


def shell(line, cwd="."):
    done = subprocess.run(["sh", "-ec", line], cwd=cwd, capture_output=True, text=True, timeout=DEADLINE)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(line, path=".", message="change"):
    shell(f"{line}; git add -A; git commit -qm {message}", path)


def hook(name, line, folder=".git/hooks"):
    path = Path(folder, name).resolve()
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
    return path


def new_worktree(name, base=None):
    with open_worktree(os.getcwd(), name, base) as made:
        return Path(made.path)


def follow_advice(message):
    """Runs the first command that an error names."""
    shell(re.search(r"`((?:git|rm) [^`]*)`", message)[1])


def git_is_at_least(*version):
    return tuple(map(int, re.findall(r"\d+", shell("git --version"))[:2])) >= version
