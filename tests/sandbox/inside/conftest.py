"""These tests run only through `test_in_namespaces.py`. Each has a decoy for the user's home, with a project in it."""

import os

import pytest
from harness import DEADLINE
from repositories import shell

collect_ignore_glob = [] if os.environ.get("SUP_TEST_SANDBOX") else ["*"]


@pytest.fixture(autouse=True)
def home(sup, agents, monkeypatch):
    home = sup.work
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    (home / ".gitconfig").write_text("[user]\nname = test\nemail = test@localhost\n")
    shell("git init -qb main project; cd project; echo old > file; echo ignored > .gitignore")
    monkeypatch.chdir(home / "project")
    shell("git add .; git commit -qm first")
    agents.command[agents.command.index("--state") + 1] = str(home / ".scripted")
    agents.define("scripted", sandbox={"folders": ["~/.scripted"]})
    return home


@pytest.fixture
def inside(sup):
    """Runs a shell line in the sandbox of a worktree, and gives what it has printed."""

    def run(line, worktree="w", code=0, **options):
        task = sup.client.run(line, **{"worktree": worktree, "sandbox": True} | options)
        task, output = sup.client.wait(task, DEADLINE), sup.client.output(task)
        assert task.exit_code == code, (task.detail, output)
        return output.stdout.strip()

    return run
