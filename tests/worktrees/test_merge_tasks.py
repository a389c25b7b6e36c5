"""`sup merge` through real tasks. The git steps have their cases in test_merge_steps.py."""

import os
import signal
from pathlib import Path

import pytest
from agents import script
from harness import DEADLINE, SUP, Terminal, until
from probes import refusal
from repositories import shell


def work(sup, line, name):
    return sup.client.wait(sup.client.run(line, worktree=name, name=name), DEADLINE)


def branches():
    return shell("git branch --format='%(refname:short)'").split()


def test_shell_tasks_merge_at_once_and_are_cleaned_up(sup, repository):
    tasks = [work(sup, f"echo 1 > {name}", name) for name in ("one", "two")]
    gate = repository.parent / "gate"
    hook = Path(".git/hooks/pre-commit")
    hook.write_text(f"#!/bin/sh\ntouch {gate}-reached; until test -e {gate}; do sleep 0.05; done\n")
    hook.chmod(0o755)
    first = sup.client.merge("one", squash=True, message="-first $(line)\n\nbody")
    assert (first.role, first.cwd) == ("merge", str(repository))
    until(Path(f"{gate}-reached").exists)
    again, second = sup.client.merge("one"), sup.client.merge("two")
    for waiting in (again, second):
        sup.printed(waiting, "Waiting for another merge")
    gate.touch()
    ended = sup.client.wait_all([first, again, second], DEADLINE)
    assert [task.status for task in ended] == ["completed", "failed", "completed"]
    assert "it was merged or removed" in sup.client.output(again).stderr
    assert shell("cat one two; git status --porcelain -unormal") == "1\n1" and branches() == ["main"]
    assert {"-first $(line)", "two: change two"} < set(shell("git log --format=%s").split("\n"))
    assert not any(os.path.exists(task.worktree_path) for task in tasks)
    assert refusal(sup.client.restart, "one").code == "worktree"
    assert sup.client.get("one").status == "completed"


@pytest.mark.slow
def test_what_is_refused_at_once_starts_no_task(sup, agents, repository):
    ended, plain = work(sup, "echo 1 > new", "shared"), sup.client.run(["true"])
    running = sup.client.run("sleep 100", worktree="other")
    agent = agents.start(script(("run", f"{SUP} merge {ended.id}"), "hang"), worktree="third")
    until(lambda: "an agent may not merge" in agents.transcript(agent))
    busy = agents.start("hang", worktree="shared")
    for task, options, cause in [
        (plain, {}, "has no worktree"),
        (running, {}, f"{running.id} is still at work (running)"),
        (agent, {}, f"{agent.id} is still at work (busy)"),
        (ended, {}, f"{busy.id} is still at work in the same worktree"),
        (ended, {"resolve": True}, "--resolve needs an agent"),
        (ended, {"max_checks": 2}, "add --resolve"),
        (ended, {"max_checks": 0, "resolve": True}, "from 1 up"),
        (ended, {"message": " "}, "the message is empty"),
        (ended, {"keep": True, "discard": True}, "cannot be used together"),
    ]:
        assert cause in refusal(sup.client.merge, task, **options).message
    assert "still at work" in sup.cli("merge", running.id, code=1).stderr
    assert not [task for task in sup.client.tasks() if task.role]


@pytest.mark.slow
def test_the_worktree_goes_only_when_nothing_keeps_it(sup, agents, repository):
    shell("git switch -q --detach")
    agent = agents.start(script(("run", "echo 1 > new; echo secret > .env")), worktree="w", keep=True)
    shell("git switch -q main")
    agents.rest(agent)
    done = sup.cli("merge", agent.id, "--keep")
    assert "no base is recorded" in done.stderr and "Merged 1 commit into main" in done.stdout
    server = sup.client.run("sleep 100", worktree="w")
    assert f"{server.id} uses it" in sup.cli("merge", agent.id, "--discard").stdout
    assert sup.client.get(agent).live
    sup.client.kill(server)
    assert f"  .env\n`sup merge {agent.id} --discard`" in sup.cli("merge", agent.id).stdout
    assert not sup.client.get(agent).live
    for answer, remains in (("\n", True), ("y\n", False)):
        terminal = Terminal(sup, "merge", agent.id)
        terminal.shows("  .env\nDelete them, and remove the worktree? [y/N]")
        terminal.type(answer)
        terminal.finish()
        assert os.path.exists(agent.worktree_path) == remains
    assert branches() == ["main"]


def test_an_ended_agent_resolves_a_conflict_and_a_failed_check(sup, agents, repository):
    reply = agents.define_helpful(agents.sup.work.parent / "reply")
    check = 'test ! -e rule || test -e needed || { echo "$WHO lacks it"; false; }'
    agent = agents.finish(
        script(("run", "echo ours > file")), worktree="w", check=check, max_checks=1, env={"WHO": "login"}
    )
    shell("echo theirs | tee file rule; git add .; git commit -qm theirs")
    base = shell("git rev-parse main")
    assert sup.cli("merge", agent.id, code=1).stderr.endswith("ask the agent with --resolve:\n  file\n")

    reply.write_text(script(("run", "grep -q '<<<' file && echo both > file || touch needed")))
    done = sup.cli("merge", agent.id, "--resolve", code=1)
    assert "login lacks it" in done.stdout and "asked 1 time, and still the check failed" in done.stderr
    assert shell("git rev-parse main") == base and not sup.client.get(agent).live
    assert shell("cat file; git status --porcelain -unormal", agent.worktree_path) == "both"

    reply.write_text(f"ask pytest ; {reply.read_text()}")
    terminal = Terminal(sup, "merge", agent.id, "--resolve", "--max-checks", "2")
    terminal.shows(f"{agent.id} needs permission")
    assert "detached" in terminal.interrupt()
    merging = next(task for task in sup.client.tasks(live=True) if task.role == "merge")
    sup.client.approve(agent, always=True)
    assert sup.client.wait(merging, DEADLINE).status == "completed"
    assert "login lacks it" in agents.received(agent, "session/prompt")[-1]["prompt"][0]["text"]
    assert shell("cat file; ls needed") == "both\nneeded" and branches() == ["main"]
    ended = sup.client.get(agent)
    assert (ended.status, ended.merged_into) == ("completed", "main")


def test_a_merge_that_is_killed_loses_nothing(sup, agents, repository):
    reply, slow = agents.define_helpful(agents.sup.work.parent / "reply"), repository.parent / "slow"
    check = f"test ! -e {slow} || {{ echo 1 > junk; echo started; sleep 100; }}"
    agent = agents.finish(script(("run", "echo ours > file")), worktree="w", check=check)
    shell("echo theirs > file; git commit -qam theirs")
    base, look = shell("git rev-parse main"), "cat file; git status --porcelain -unormal"

    reply.write_text(script(("run", "echo idea > notes"), "hang"))
    following = sup.spawn("merge", agent.id, "--resolve")
    until(Path(agent.worktree_path, "notes").exists)
    sup.client.kill(following.stderr.readline().strip())
    assert following.wait(DEADLINE) == 1
    assert shell(look, agent.worktree_path).endswith("\n?? notes") and not sup.client.get(agent).live

    reply.write_text(script(("run", "echo both > file")))
    slow.touch()
    merging = sup.client.merge(agent, resolve=True)
    sup.printed(merging, "\nstarted\n")
    os.kill(merging.pid, signal.SIGKILL)
    sup.client.wait(merging, DEADLINE)
    assert shell("git rev-parse main") == base
    slow.unlink()
    assert "Merged" in sup.cli("merge", agent.id).stdout
    assert shell(f"{look}; cat notes") == "both\nidea" and branches() == ["main"]


@pytest.mark.slow
def test_the_check_is_the_worktrees_whichever_task_is_named(sup, agents, repository):
    author = agents.finish(
        script(("run", "touch broken")), worktree="w", check="test ! -e broken", max_checks=1
    )
    sup.client.remove(author)
    other = work(sup, "echo 1 > new", "w")
    assert "the check failed" in sup.cli("merge", other.id, code=1).stderr
    sneaky = agents.finish(
        script(("run", f"{SUP} run --agent scripted --worktree w --check true go")), permissions="allow"
    )
    assert "may not change a worktree's check" in agents.transcript(sneaky)
    shell("git config sup.check false")
    sup.cli("set", other.id, "check=")
    assert "has no check" in sup.cli("merge", other.id).stdout
    done = sup.cli("merge", work(sup, "echo 2 > new; git config sup.check true", "next").id, code=1)
    assert "the check failed" in done.stderr and "keeps its check" in done.stdout


@pytest.mark.slow
def test_agents_that_follow_each_other_in_a_worktree_each_bring_their_check(sup, agents, repository):
    sup.client.group("default", paused=True)
    first = agents.start(script(("run", "touch a")), worktree="w", check="test -e a")
    second = agents.start(
        script(("run", "touch b")), worktree="w", check="test ! -e bad -a -e b", after=first, cwd="src"
    )
    sup.client.group("default", paused=False)
    assert [task.status for task in sup.client.wait_all([first, second], DEADLINE)] == ["completed"] * 2
    sup.client.remove(second)
    other = sup.client.wait(sup.client.run("touch src/bad", worktree="w", time_limit=60), DEADLINE)
    assert "the check failed" in sup.cli("merge", other.id, code=1).stderr
    shell("git mv src lib", other.worktree_path)
    assert "/src is gone" in sup.cli("merge", other.id, code=1).stderr


@pytest.mark.slow
def test_a_task_that_is_queued_on_merged_work_starts_from_the_base(sup, repository):
    first = work(sup, "echo 1 > a", "a")
    sup.client.group("held", parallel=1, paused=True)
    later = sup.client.run("cat a", worktree="b", base="a", after=first, group="held")
    assert "Removed the worktree" in sup.cli("merge", "a", "--squash").stdout
    sup.client.group("held", paused=False)
    assert sup.client.wait(later, DEADLINE).status == "completed" and sup.client.diff(later)["base"] == "main"


@pytest.mark.slow
def test_the_new_files_of_a_failed_task_need_a_yes(sup, repository):
    task = work(sup, "echo 1 | tee file wanted core; false", "w")
    assert sup.cli("merge", task.id, code=1).stderr.endswith("on a terminal:\n  core\n  wanted\n")
    for answer in ("\n", "y\n"):
        terminal = Terminal(sup, "merge", task.id)
        terminal.shows("  wanted\nCommit them with its work? [y/N]")
        terminal.type(answer)
        terminal.finish(0 if answer == "y\n" else 1)
        Path(task.worktree_path, "core").unlink(missing_ok=True)
        assert Path("wanted").exists() == (answer == "y\n")
    assert shell("git ls-files core wanted") == "wanted"


@pytest.mark.slow
def test_later_tasks_and_children_build_on_uncommitted_work_but_never_the_users(sup, repository):
    shell("echo mine > file")
    sup.client.group("default", paused=True)
    child = f"{SUP} run -f --worktree child 'cat a b > seen'"
    sup.client.run("echo a > a", worktree="a", name="a", description="Add a")
    sup.client.run(f"echo b > b; {child}", worktree="b", base="a", after="a", name="b")
    last = sup.client.run("cat a b file", worktree="c", base="b", after=sup.client.run("true", after="b"))
    assert branches() == ["a", "main"]
    sup.client.group("default", paused=False)
    assert sup.client.wait(last, DEADLINE).status == "completed"
    assert sup.client.output(last).stdout == "a\nb\nold\n"
    assert shell("cat .sup/worktrees/child/seen; git log --format=%s c") == "a\nb\nb: change b\nAdd a\nfirst"
    assert shell("git status --porcelain; git log --format=%s") == "M file\nfirst"
    sup.cli("merge", "a", "--squash")
    assert "child builds on this one" in sup.cli("merge", "b").stdout
    assert shell("cat a b") == "a\nb"


@pytest.mark.slow
def test_a_pushed_task_stays_until_its_work_is_in_the_base(sup, agents, repository):
    shell("git clone -q --bare . ../origin; git remote add origin $PWD/../origin; git fetch -q")
    agent = agents.start(script(("run", "echo 1 > new")), worktree="w", check="true", keep=True)
    agents.rest(agent)
    assert "Pushed w to origin" in sup.cli("push", agent.id, "-m", "Add it").stdout
    assert (
        sup.client.get(agent).pushed_to == "origin/w"
        and shell("git log -1 --format=%s w", "../origin") == "Add it"
    )
    pushing = agents.finish(script(("run", f"{SUP} push {agent.id}")))
    assert "an agent may not push" in agents.transcript(pushing)
    assert agent.id not in sup.client.clean(all=True)
    shell("git merge -q w")
    assert sup.client.clean(all=True) == [agent.id] and branches() == ["main"]


@pytest.mark.slow
def test_a_merge_runs_in_the_slot_of_the_agent_that_it_ends(sup, agents, repository):
    sup.client.group("default", parallel=1)
    agent = agents.start(worktree="fix")
    agents.ask(agent, "run 'echo new > new'")
    stranger = sup.client.run(["sleep", "900"])
    assert sup.client.wait(sup.client.merge(agent), DEADLINE).status == "completed"
    assert Path("new").read_text() == "new\n"
    until(lambda: sup.client.get(stranger).status == "running")


@pytest.mark.slow
def test_the_words_of_a_failed_turn_do_not_keep_a_merge_back(sup, agents, repository):
    agent = agents.start(worktree="fix")
    agents.ask(agent, "run 'echo new > new'")
    failed = agents.tell(agent, "error 1 'waiting for the model timed out'")
    assert failed.detail.startswith("waiting for the model")
    assert sup.client.wait(sup.client.merge(agent), DEADLINE).status == "completed"
