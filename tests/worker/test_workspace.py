"""Which calls `--permissions edits` allows, in a real repository."""

import os
import subprocess

import pytest

from sup.worker.agent.permissions import Workspace


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("edits")
    script = """
        mkdir plain main main-other; cd main; git init -q; mkdir src; echo .env >.gitignore; touch src/a .env
        git add .; git -c user.name=t -c user.email=t@localhost commit -qm first; git worktree add -q .sup/w
        ln -s ../../src .sup/w/out; ln -s .git inner; ln -s .env secret; ln -s ../plain/new dangling
    """
    subprocess.run(["sh", "-ec", script], cwd=root, check=True)
    return root


def covers(root, cwd, kind, *paths, **fields):
    locations = [{"path": path.replace("@", str(root))} for path in paths]
    return Workspace(str(root / cwd), dict(os.environ), []).covers(
        {"kind": kind, "locations": locations} | fields
    )


@pytest.mark.parametrize(
    ("cwd", "kind", "path", "is_allowed"),
    [
        ("main/src", "edit", "@/main/new/file", True),
        ("main/src", "edit", "../.env", True),
        ("main", "read", "src/a", True),
        ("main", "read", ":odd name*", True),
        ("main/.sup/w", "edit", "src/a", True),
        ("plain", "read", "@/plain/.env", True),
        ("main/.sup/w", "edit", "@/main/src/a", False),
        ("main/.sup/w", "edit", "out/a", False),
        ("main/.sup/w", "edit", "missing/../../../src/a", False),
        ("main/.sup/w", "edit", ".git", False),
        ("main", "edit", ".sup/w/src/a", False),
        ("main", "edit", "@/main-other/a", False),
        ("main", "edit", ".git/hooks/pre-commit", False),
        ("main", "edit", ".GIT/config", False),
        ("main", "edit", "inner/config", False),
        ("main", "edit", "dangling", False),
        ("main", "edit", "~/.bashrc", False),
        ("main", "edit", "file:///etc/hosts", False),
        ("main", "edit", "a\0b", False),
        ("main", "read", ".env", False),
        ("main", "read", "secret", False),
        (".", "read", "main/.env", False),
        ("plain", "edit", "../main/src/a", False),
        ("main", "delete", "src/a", False),
    ],
)
def test_edits_covers_the_tasks_own_files(root, cwd, kind, path, is_allowed):
    assert covers(root, cwd, kind, path) == is_allowed


def test_every_path_counts_and_a_call_without_one_is_asked(root):
    assert not covers(root, "main", "edit")
    assert not covers(root, "main", "edit", "src/a", "/etc/hosts")
    assert not covers(root, "main", "edit", "src/a", content=[{"type": "diff", "path": "/etc/hosts"}])
    assert not covers(root, "main", "edit", "src/a", rawInput={"file_path": "/etc/hosts"})
    assert not covers(root, "main", "read", "src/a", rawInput={"command": "cat src/a; make"})
    assert covers(root, "main", "edit", content=[{"type": "diff", "path": "src/a"}])
