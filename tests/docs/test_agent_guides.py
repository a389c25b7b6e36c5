"""The examples of the guides to agents run, with the scripted agent as `claude`."""

import contextlib
import csv
import os
import re
import shutil

import psutil
import pytest
from agents import script, update
from examples import examples, run_script
from harness import DEADLINE, is_alive, until
from probes import alter_row
from repositories import shell

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def make_repository():
    shell("git init -qb main; git config user.name t; git config user.email t@localhost")
    shell("touch login.py other.py; git add .; git commit -qm first")


def test_the_guide_to_agents_approves_merges_talks_and_runs_a_batch(sup, agents):
    agents.define("claude", mode="")
    make_repository()
    work = script(("ask", "make"), ("run", "echo fixed > login.py"))
    lines = examples("docs/guides/agents.md").replace("make the login test pass", work)
    shell("git clone -q --bare . ../origin; git remote add origin $PWD/../origin; git fetch -q")
    printed = run_script(
        sup,
        lines,
        pytest="grep fixed login.py",
        mypy='test -e "$1"',
        gh='git rev-parse -q --verify "origin/$4" >&2 && echo opened',
    )
    for words in ("needs_input", "+fixed", "opened", "heard: where is the session timeout set?"):
        assert f"\n{words}\n" in printed
    assert "\nheard: which file did you change?\n" in printed
    assert shell("git show main:login.py") == "fixed" and sup.client.get("helper").status == "killed"
    assert [task.status for task in sup.client.wait_all(["types-1", "types-2"], DEADLINE)] == [
        "completed"
    ] * 2
    assert sup.client.result("types-2") == "heard: add types to other.py\n"


@pytest.fixture
def project(sup, agents, bubblewrap, monkeypatch):
    """A repository in a decoy for the user's home, where a sandbox can be made."""
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(sup.work))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{bubblewrap.parent}")
    (sup.work / "project").mkdir()
    monkeypatch.chdir(sup.work / "project")
    make_repository()
    agents.command[agents.command.index("--state") + 1] = str(sup.work / ".scripted")
    agents.define("claude", mode="", sandbox={"folders": ["~/.scripted"]})


def costs(amount):
    return update("usage_update", used=1, size=9, cost={"amount": amount, "currency": "USD"})


def write_jobs(**jobs):
    with open("jobs.csv", "w") as file:
        csv.writer(file).writerows([("name", "job"), *jobs.items()])


def reboot(sup):
    live = sup.client.tasks(live=True)
    sup.connection.stop_supervisor()
    # The workers go first, so that none can record how its task ended. What is in a sandbox does not name the home.
    workers = [psutil.Process(task.worker_pid) for task in live if task.worker_pid]
    doomed = [*workers, *(each for worker in workers for each in worker.children(recursive=True))]
    for process in doomed + sup.processes():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not (sup.processes() or any(is_alive(process.pid) for process in doomed)))
    for task in live:
        alter_row(sup, task, phase={"boot": "another boot"})


@pytest.mark.slow
def test_the_guide_to_a_night_goes_through_two_with_a_failure_and_a_reboot(sup, agents, project):
    def run(lines):
        return run_script(sup, lines, pytest="test -e login.py")

    # With one slot, two agents make a queue.
    evening = examples("docs/guides/night.md", "The evening").replace("-j 3", "-j 1")
    write_jobs(
        login=script("ask make", ("run", "echo fixed > login.py"), costs(1)),
        dates=script(("run", "echo begun > dates.py"), costs(6)),
        cache=script(("run", "echo wrong > cache.py"), costs(1)),
    )
    run(evening)
    ended = sup.client.wait_all(["login", "dates", "cache"], 4 * DEADLINE)
    assert [(task.reason, task.sandbox) for task in ended] == [
        ("exit", True),
        ("budget", True),
        ("exit", True),
    ]

    going_on = script(("run", "echo done >> dates.py"), costs(7))
    going_on = going_on.replace('"', '\\"')
    morning = examples("docs/guides/night.md", "The morning")
    printed = run(morning.replace("go on, and leave the tests as they are", going_on))
    assert re.search(r"dates .*attention", printed) and re.search(r"login .*review .*check passed", printed)
    assert "8.00 USD" in printed and not sup.client.tasks()
    assert shell("git show main:login.py main:dates.py; git branch") == "fixed\nbegun\ndone\n* main"

    reboot(sup)

    # The agent hangs in its first attempt, and is done once it finds its own file from before the reboot.
    job = script(
        ("run", "grep -qx done dates.py && ! test -e began && touch began && exec sleep 900"), costs(1)
    )
    write_jobs(cache=job, held=script(costs(1)))
    run(evening)
    until(lambda: os.path.exists(".sup/worktrees/cache/began"))
    session = sup.client.get("cache").session_id
    reboot(sup)
    assert sup.client.get("cache").reason == "lost" and "held since" in sup.client.get("held").detail
    run(examples("docs/guides/night.md", "A reboot in the night"))
    ended = sup.client.wait_all(["cache", "held"], 4 * DEADLINE)
    assert [(task.status, task.attempt) for task in ended] == [("completed", 2), ("completed", 1)]
    assert ended[0].session_id == session
