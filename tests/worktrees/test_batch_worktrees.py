"""A batch's worktrees are settled when it is submitted, and made as its tasks start."""

import os
import subprocess

import pytest
from harness import DEADLINE, until
from probes import refusal
from repositories import new_worktree, shell

from sup.protocol.messages.removal import Kept
from sup.protocol.template import BatchLine, Template
from sup.supervisor.client.places import with_places
from sup.supervisor.client.removal import clean_up
from sup.supervisor.client.submit import job_spec
from sup.supervisor.git.marker import read_marker
from sup.supervisor.git.planning import is_branch_name


@pytest.mark.slow
def test_they_are_made_late_from_the_commit_of_the_submission(sup, repository, agents):
    first = shell("git config sup.worktreeSetup 'echo set >> .env'; git rev-parse HEAD")
    sup.client.group("types", parallel=1, paused=True)
    options = ["-g", "types", "--agent", "scripted", "--worktree", "types-{#}", "--check", "test -e {}"]
    tasks = sup.json(
        "run", "--each", "-", *options, "touch '{}'", input="a b\n$c\nd\n", cwd=repository / "src"
    )
    folder = repository / ".sup/worktrees"
    assert [task["cwd"] for task in tasks] == [f"{folder}/types-{count}/src" for count in (1, 2, 3)]
    assert not folder.exists()
    assert all("has not started" in refusal(use, "1").message for use in (sup.client.diff, sup.client.merge))
    sup.cli("rm", "--force", "3")
    shell("git commit -q --allow-empty -m later; git checkout -qb elsewhere")
    sup.client.group("types", paused=False)
    sup.cli("wait", "1", "2")
    assert shell("git rev-parse types-1 types-2").split() == [first, first]
    assert (folder / "types-2/src/$c").exists()
    assert (folder / "types-2/.env").read_text() == "set\n"
    assert read_marker(str(folder / "types-1")).base_branch == "main"
    assert not (folder / "types-3").exists()
    again = sup.cli("run", "--each", "-", "--worktree", "types-1", "-f", "ls {}", input="src/a b\n")
    assert "existed already" in again.stderr


def test_a_bad_name_refuses_the_batch_and_a_failed_making_only_its_task(sup, repository):
    shell("git worktree add -q ../away; rm -r ../away")
    for lines, words in [
        (["a", "away"], "away is missing"),
        (["a", "b c"], "line 2 (b c): 'b c' is not a valid name for a branch"),
        (["a", "a"], "line 1 (a) has the worktree a too"),
        (["a/b", "a"], "both the branches a and a/b"),
        (["main"], "has main checked out"),
    ]:
        assert words in refusal(sup.client.run_each, lines, "true", worktree="{}").message
    assert not sup.client.tasks()
    sup.client.group("held", parallel=2, paused=True)
    tasks = sup.client.run_each(["a", "b"], "test -e file", worktree="{}", group="held")
    shell("mkdir -p .sup/worktrees/a/mine")
    sup.client.group("held", paused=False)
    assert [task.reason for task in sup.client.wait_all(tasks, DEADLINE)] == ["dependency", "exit"]
    shell("rmdir .sup/worktrees/a/mine")
    sup.cli("restart", "1")
    sup.cli("wait", "1", "2")


def test_names_are_judged_as_git_does(repository):
    names = [
        "a",
        "a/b.c",
        "é",
        "a@b",
        "a{b}",
        "a-",
        "x/HEAD",
        "a./b",
        "a.locks",
        "HEAD",
        "",
        ".a",
        "a.",
        "a/",
        "/a",
    ]
    names += [
        "a//b",
        "a/.b",
        "a..b",
        "a.lock",
        "a.lock/b",
        "a@{b",
        "-a",
        *(f"a{bad}b" for bad in " \t\x7f~^:?*[\\"),
    ]
    for name in names:
        verdict = subprocess.run(["git", "check-ref-format", "--branch", name], capture_output=True)
        assert is_branch_name(name) == (verdict.returncode == 0), name


def test_what_every_worktree_will_lack_is_said_once_at_the_submission(sup, repository, caplog):
    shell("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),vendor/lib; git commit -qm lib")
    shell(r"printf 'a\rb' > .worktreeinclude")
    job = job_spec("true", {"worktree": "w{#}"})
    with_places(sup.connection, Template(job=job), "{}", [BatchLine(1, "."), BatchLine(2, "src")])
    unreadable, empty = caplog.messages
    assert "CR alone" in unreadable and "each new worktree has 1 empty submodule (vendor/lib)" in empty


def test_a_clean_up_finds_the_user_of_each_of_many_worktrees(sup, repository):
    sup.client.group("held", parallel=1, paused=True)
    tasks = sup.client.run_each(["w1", "w10", "w2"], "true", worktree="{}", group="held")
    for task in tasks:
        os.makedirs(f"{new_worktree(task.worktree)}/below")
    sup.client.kill_all(group="held")
    visitor = sup.client.run("true", cwd=f"{tasks[1].worktree_path}/below", group="held")
    reasons = clean_up(sup.connection, True, None, dry_run=True).worktrees.values()
    assert [reason == Kept(f"{visitor.id} uses it") for reason in reasons] == [False, True, False]


def test_tonights_jobs_do_not_land_on_last_nights_work(sup, repository):
    def night(*lines):
        return sup.client.wait_all(sup.client.run_each(lines, None, worktree="night-{#}"), DEADLINE)

    night("true", "touch new")
    assert [task.status for task in night("true")] == ["completed"]
    assert (
        "line 2 (false): the worktree night-2 holds earlier work" in refusal(night, "true", "false").message
    )


@pytest.mark.slow
def test_a_second_night_is_not_held_up_by_the_first_and_repeats_none_of_it(sup, repository, agents):
    def night(name, job, code=0):
        options = [
            "-g",
            "night",
            "-j",
            "1",
            "--agent",
            "scripted",
            "--worktree",
            "{name}",
            "--name",
            "{name}",
        ]
        (table := repository.parent / "jobs.csv").write_text(f"name,job\n{name},{job}\n")
        return sup.cli("run", "--each", table, *options, "{job}", code=code)

    night("crash", "exit 3")
    night("quiet", "say hi")
    until(lambda: not sup.client.tasks(live=True))
    sup.client.ask("quiet", "say more", timeout=DEADLINE)
    night("later", "say hi")
    assert sup.client.wait("later", DEADLINE).status == "completed"
    sup.client.kill("quiet")
    assert "left alone 2 failed tasks" in sup.cli("restart", "-g", "night").stderr
    shell("git commit -q --allow-empty -m morning")
    assert "has older code" in night("later", "say hi", code=1).stderr
