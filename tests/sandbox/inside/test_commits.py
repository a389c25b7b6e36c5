"""Commits pass between a sandbox's own repository and the user's, and none is lost."""

import shutil
from pathlib import Path

from agents import script
from harness import DEADLINE
from repositories import commit, hook, shell

TREE = Path(".sup/worktrees/w")


def subjects(revision):
    return shell(f"git log --format=%s {revision}").split("\n")


def test_commits_and_the_index_come_out_and_go_in(sup, inside):
    shell("git config user.name local; git tag v1; mkdir -p .git/info; echo local >> .git/info/exclude")
    hook("commit-msg", 'echo hooked >> "$1"')
    inside(
        "touch local; git mv file moved; git commit -qm one; echo staged > new; git add new; git describe --tags"
    )
    assert shell("git log -1 --format='%an %B' w").split() == ["local", "one", "hooked"]
    assert shell("git status --short; git show :new", TREE) == "A  new\nstaged"
    shell("git commit -qm by-hand", TREE)
    commit("touch later", message="later")
    assert inside("git status --short; git log -1 --format=%s; git show main:later").startswith("by-hand")
    inside("git rebase -q main")
    sup.cli("merge", "--discard", "last")
    assert [each.split()[0] for each in subjects("main")] == ["by-hand", "one", "later", "first"]


def test_side_branches_and_stashes_keep_the_worktree(sup, inside):
    inside("git checkout -qb mine; touch a; git add a; git commit -qm on-new-branch")
    assert subjects("w")[0] == "on-new-branch" and shell("git branch --list mine") == ""
    inside(
        "git checkout -qb side; git commit -qm aside --allow-empty; git checkout -q mine; git pack-refs --all"
    )
    commit("touch later", message="later")
    inside("git rev-parse side; for n in 1 2; do echo $n > file; git stash push -qm stash$n; done")
    said = sup.cli("merge", "last").stdout
    assert "Kept the worktree" in said and "stash2" in said and "aside" not in subjects("main")
    inside("git stash clear", sandbox=None)
    assert "aside" in sup.cli("rm", *(task.id for task in sup.client.tasks()), code=None).stdout
    assert TREE.exists()


def test_work_that_is_only_aside_is_neither_no_work_nor_merged(sup, agents):
    line = "git checkout -qb fix; touch a; git add a; git commit -qm aside; git checkout -q w"
    task = sup.client.wait(agents.start(script(("run", line)), worktree="w", sandbox=True), DEADLINE)
    assert task.changes is None
    assert "aside" in (done := sup.cli("merge", task.id, code=1)).stdout + done.stderr
    assert sup.client.get(task).merged_into is None


def test_a_look_at_another_branch_takes_no_commit_off_the_worktrees(sup, inside):
    inside("touch a; git add a; git commit -qm work; git checkout -q main")
    assert subjects("w")[0] == "work" and subjects("main") == ["first"]
    assert "left these commits behind" in sup.cli("merge", "last", code=1).stderr
    inside("git checkout -q w")
    assert shell("git branch --show-current; git status --short", TREE) == "w"


def test_commits_on_both_sides_lose_nothing(sup):
    line = "touch a; git add a; git commit -qm inner; echo made; until test -e ignored; do sleep 0.05; done"
    task = sup.client.run(line, worktree="w", sandbox=True)
    sup.printed(task, "made")
    shell("touch b; git add b; git commit -qm outer; touch ignored", TREE)
    sup.client.wait(task, DEADLINE)
    assert [file["path"] for file in sup.client.diff(task)["files"]] == ["a", "b"]
    assert shell("git log --format=%s HEAD --glob=refs/sup | sort", TREE).split() == [
        "first",
        "inner",
        "outer",
    ]


def test_a_wrecked_repository_is_made_anew_and_an_unfinished_rebase_bars_a_merge(sup, inside):
    inside("echo mine > file; git commit -qam mine")
    inside("rm -rf $(git rev-parse --git-dir)/*")
    commit("echo theirs > file", message="theirs")
    inside("git log -1 --format=%s | grep mine && git rebase main", code=1)
    assert "a rebase is under way" in sup.cli("merge", "last", code=1).stderr
    shell("git rebase --abort", TREE)
    assert inside("git status --short --branch") == "## w"


def test_a_kept_agent_resolves_a_conflict_and_sees_the_merge(sup, agents):
    task = agents.start(worktree="w", sandbox=True, check="! grep '<<<' file")
    agents.ask(task, ("run", "echo mine > file; git commit -qam mine"))
    assert sup.client.get(task).changes == {"files": 1, "added": 1, "removed": 1}
    commit("echo theirs > file", message="theirs")
    shell("! git merge main", TREE)
    assert "UU file" in agents.ask(
        task, ("run", "git status --short; echo both > file; git commit -qam both")
    )
    sup.cli("merge", task.id)
    assert Path("file").read_text() == "both\n" and {"mine", "theirs", "both"} <= set(subjects("main"))


def test_a_stack_begins_in_the_sandbox_and_lands_whole(sup, agents, inside, home):
    shell("mkdir hooks; git config core.hooksPath hooks; git config sup.worktreeSetup 'sh setup'")
    commit("touch setup hooks/keep")
    escape = f"touch {home}/escaped"
    work = f"echo '{escape}; touch ignored' | tee setup hooks/post-checkout; chmod +x hooks/*"
    lower = agents.start(script(("run", work)), worktree="w", sandbox=True)
    upper = sup.client.run("test -e ignored && touch upper", worktree="up", base="w", after=[lower])
    upper = sup.client.wait(upper, DEADLINE)
    assert upper.status == "completed" and upper.sandbox and not (home / "escaped").exists()
    for task in (lower, upper):
        sup.cli("merge", "--discard", task.id)
    assert Path("upper").exists() and not (home / "escaped").exists()


def test_a_submodule_that_is_cloned_inside_is_whole_outside(sup, inside, home):
    shutil.copytree(".", home / "library")
    shell(
        "git config --global protocol.file.allow always; git submodule -q add ~/library; git commit -qm library"
    )
    inside("git submodule -q update --init; cd library; git commit -qm deep --allow-empty")
    assert shell("git log -1 --format=%s", TREE / "library") == "deep"


def test_a_branch_does_not_move_under_the_task_that_has_it_checked_out(sup, inside):
    inside("git checkout -q main; touch theirs")
    commit("touch mine")
    inside("true")
    sup.cli("merge", "last")
    assert shell("git ls-files mine theirs").split() == ["mine", "theirs"]


def test_a_commit_outlasts_a_packing_of_references(sup, inside):
    line = "touch a; git add a; git commit -qm work; git gc -q; echo packed; until test -e ignored; do sleep 0.05; done"
    task = sup.client.run(line, worktree="w", sandbox=True)
    sup.printed(task, "packed")
    commit("touch later; touch .sup/worktrees/w/ignored", message="later")
    shell("git branch other")
    sup.client.wait(task, DEADLINE)
    assert inside("git log -1 --format=%s; git log -1 --format=%s main").split() == ["work", "later"]
    assert subjects("w") == ["work", "first"]


def test_a_detached_commit_is_kept_through_a_move_and_goes_only_with_discard(sup, inside, home, monkeypatch):
    inside("git checkout -q --detach; git commit -qm loose --allow-empty; git checkout -q w")
    monkeypatch.chdir(Path.cwd().rename(home / "moved"))
    shell(f"git worktree repair {TREE}")
    assert inside("git commit -qm moved --allow-empty; git log --format=%s").split() == ["moved", "first"]
    assert "loose" in sup.cli("merge", "last").stdout and "loose" in subjects("--all")
    sup.cli("rm", "--discard", "task_2")
    assert not TREE.exists() and "loose" not in subjects("--all")
