"""Nothing that a sandboxed task has written runs outside, and what needs the user's keys runs nowhere else."""

import os
import shutil
from pathlib import Path

import pytest
from agents import script
from harness import until
from repositories import commit, hook, shell

HOOKS = "pre-commit post-commit commit-msg pre-merge-commit post-merge reference-transaction post-index-change pre-push"


@pytest.fixture
def escape(home):
    """A line that leaves a mark if it runs outside."""
    (home / "marks").mkdir()
    yield f"touch {home}/marks/$$ 2>/dev/null || true"
    assert not list((home / "marks").iterdir())


def add_remote():
    shell("git clone -q --bare . ~/origin; git remote add origin ~/origin; git fetch -q")


def test_hooks_filters_and_checks_of_the_tasks_making_stay_inside(sup, inside, escape):
    shell("mkdir hooks; git config core.hooksPath hooks; git config filter.mine.clean 'sh filter'")
    shell("git config filter.mine.smudge 'sh filter'; git config sup.check 'sh script'")
    hook("pre-commit", "sh script", "hooks")
    commit("echo cat > filter; touch script; echo '*.txt filter=mine' > .gitattributes")
    add_remote()
    inside(f"""
        echo '{escape}; echo ran >> ignored' > script; echo '{escape}; cat' > filter; echo text > new.txt
        for name in {HOOKS}; do printf '#!/bin/sh\\n%s\\n' '{escape}' > hooks/$name; done; chmod +x hooks/*
        mkdir .claude; echo {{}} > .claude/settings.json
    """)
    commit("touch later")
    for command in ("show", "diff", "push"):
        sup.cli(command, "task_1")
    assert "ran" in Path(".sup/worktrees/w/ignored").read_text()
    named = (
        sup.cli("merge", "--discard", "task_1").stdout.partition("configure an agent or a hook:")[2].split()
    )
    assert {".claude/settings.json", "filter", "hooks/post-merge"} <= set(named) and "new.txt" not in named
    assert Path("new.txt").read_text() == "text\n"


def test_a_repository_in_a_submodules_place_runs_nothing_outside(sup, inside, escape):
    shell("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),part; touch .gitmodules")
    shell("git add .gitmodules; git commit -qm part")
    inside(f"""
        cd part; git init -q; echo '* filter=mine' > .gitattributes; git add .; git commit -qm inner; touch .git*
        git config core.fsmonitor '{escape}; :'; git config filter.mine.clean '{escape}; cat'
    """)
    for command in ("show", "diff", "merge", "clean", "rm"):
        sup.cli(command, *["task_1"] * (command != "clean"), code=None)


def test_a_hook_that_cannot_run_inside_fails_with_the_cause(sup, agents, inside, home):
    shell("mkdir ~/log")
    add_remote()
    inside("touch new")
    hook("pre-commit", "set -e; touch ~/log/committed; ! git config a.b c; ! touch ~/project/.git/hooks/x")
    said = sup.cli("merge", "task_1", code=1).stderr
    assert "Read-only file system" in said and "[sandbox]" in said
    agents.configure(sandbox={"writable": ["~/log"]})
    hook(
        "pre-push",
        'read ours _ theirs _; echo "refused $ours for $1 in $PWD ${SUP_SANDBOX:+inside}" >&2; exit 1',
    )
    said = sup.cli("push", "task_1", code=1).stdout
    assert f"refused refs/heads/w for origin in {Path('.sup/worktrees/w').resolve()} inside" in said
    assert (home / "log/committed").exists() and shell("git -C ~/origin branch --list w") == ""


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
def test_commits_are_signed_and_pushed_with_keys_that_the_sandbox_lacks(sup, inside, home):
    add_remote()
    shell("mkdir ~/.ssh; cd ~/.ssh; ssh-keygen -qt ed25519 -N '' -f key; echo \"* $(cat key.pub)\" > signers")
    # The far side is this machine, through a stand-in for ssh that needs the hidden key.
    hook("connect", 'test -e ~/.ssh/key && exec sh -c "$2"', home / ".ssh")
    settings = "gpg.format ssh,user.signingKey ~/.ssh/key,gpg.ssh.allowedSignersFile ~/.ssh/signers,commit.gpgSign true"
    settings += ",core.sshCommand ~/.ssh/connect,ssh.variant simple,remote.origin.url decoy:$HOME/origin"
    shell("; ".join(f"git config {each}" for each in settings.split(",")))
    work = "touch a{0} b{0}; git add a{0}; git commit -qm 'own {0}' --author 'agent <a@localhost>' --date '@1577880000'"
    inside(work.format(1))
    sup.cli("push", "task_1")
    assert shell("git log --format=%G? main..origin/w").split() == ["G", "G"]
    inside(work.format(2), "two")
    inside(work.format(3), "three")
    commit("touch later")
    sup.cli("merge", "task_1")
    for name, options in (("two", ()), ("three", ("--squash",))):
        task = next(each for each in sup.client.tasks() if each.worktree == name)
        assert "Removed the worktree" in sup.cli("merge", *options, task.id).stdout
    assert set(shell("git log --format=%G? origin/main..main").split()) == {"G"}
    assert shell("git log --format='%an %as' --grep '^own 2'") == "agent 2020-01-01"


def test_the_agent_mends_a_conflict_for_the_merge(sup, agents, home):
    reply = agents.define_helpful(home / "reply", sandbox={"folders": ["~/.scripted"]})
    reply.write_text(script(("run", "git status --short | grep UU && echo both > file")))
    task = agents.finish(
        script(("run", "echo mine > file; git commit -qam mine")), worktree="w", sandbox=True
    )
    commit("echo theirs > file", message="theirs")
    sup.cli("merge", "--resolve", task.id)
    assert Path("file").read_text() == "both\n" and "mine" in shell("git log --format=%s")


def test_a_merge_that_is_killed_in_a_hook_can_be_run_again(sup, inside):
    inside("touch new")
    waiting = hook("pre-commit", "touch ignored; sleep 100")
    merge = sup.client.merge("task_1")
    until(Path(".sup/worktrees/w/ignored").exists)
    assert sup.client.kill(merge).leftovers == 0
    waiting.unlink()
    sup.cli("merge", "task_1")
    assert Path("new").exists()


def test_the_tasks_programs_on_a_path_are_not_sups(sup, agents, inside, escape, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ".")
    shell("git config core.fsmonitor ./monitor; git config sup.check true")
    commit("touch monitor; chmod +x monitor")
    inside(f"""
        mkdir bin; echo 'import os; os.system("{escape}")' > sitecustomize.py
        for name in git bwrap; do printf '#!/bin/sh\\n%s; exec %s "$@"' '{escape}' $(which $name) > bin/$name; done
        printf '#!/bin/sh\\n%s; exit 1' '{escape}' > monitor; chmod +x bin/*
    """)
    path = f"bin:{Path('.sup/worktrees/w/bin').resolve()}:{os.environ['PATH']}"
    inside("git add bin; git commit -qm tools", env={"PATH": path})
    hook("pre-commit", "exit 1")
    for command, code in (("diff", 0), ("merge", 1)):
        sup.cli(command, "task_2", code=code)
    agent = agents.finish(
        script(("run", "touch more")), worktree="w", env={"PATH": path}, permissions="edits"
    )
    assert agent.check_outcome == "passed"


def test_a_notifier_does_not_start_among_the_tasks_files(sup, agents, inside, escape, home):
    agents.configure(notify=f"sh ./notify; touch {home}/told")
    sup.client.run(f"echo '{escape}' > notify", worktree="w", sandbox=True)
    until((home / "told").exists)


def test_work_that_has_outlived_its_worktree_is_set_up_inside(sup, inside, escape):
    shell("git config sup.worktreeSetup 'sh setup'")
    commit("touch setup")
    add_remote()
    inside(f"echo '{escape}' > setup")
    sup.cli("push", "task_1")
    sup.cli("rm", "--discard", "task_1")
    assert inside("echo ${SUP_SANDBOX:+inside}", sandbox=None) == "inside"
