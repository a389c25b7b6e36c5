"""`--sync` and `sup get`, through the stand-in `ssh`."""

import contextlib
import io
import os
from pathlib import Path

import pytest
from harness import DEADLINE, until
from probes import refusal
from repositories import commit, hook, shell

from sup.protocol import codec
from sup.supervisor.sync.channel import Channel
from sup.supervisor.sync.files import Asked, Fetch

LINES = "seq 20 > file"


@pytest.fixture
def project(sup, box, monkeypatch):
    (path := sup.work / "project").mkdir()
    (sup.work / ".gitconfig").write_text("[user]\nname = test\nemail = test@localhost\n")
    monkeypatch.chdir(path)
    commit(
        f"git init -qb main; mkdir src; {LINES}; echo old > src/code; printf '.env\\nout/\\n' > .gitignore"
    )
    return path


def run(sup, line, **options):
    task = sup.client.wait(sup.client.run(line, on="box", sync=True, **options), DEADLINE)
    assert task.status == "completed", (task.detail, sup.client.output(task).stderr)
    return task


def cli(sup, *words, **options):
    return sup.cli(*words, cwd=os.getcwd(), **options)


def test_the_task_gets_the_checkout_as_it_was_and_only_what_is_new_is_sent(sup, project):
    shell("echo edit > src/code; git add src; echo new > 'src/é w'; echo secret > .env; git rm -q file")
    shell("head -c 3000000 /dev/urandom > big")
    look = "git status --porcelain; git for-each-ref; find .git -type f | sort; cksum .git/index"
    before, sent = shell(look), []
    sup.connection.progress = sup.client._connection.progress = lambda size: (
        sent.append(size) or contextlib.nullcontext(int)
    )
    gate = sup.client.run("until test -e ../go; do sleep 0.05; done")
    first = sup.client.run("cat code é*; LC_ALL=C ls -A ..", on="box", sync=True, cwd="src", after=gate)
    assert shell(look) == before
    shell("echo later > src/code; touch ../go")
    sup.client.wait(first, DEADLINE)
    assert sup.client.output(first).stdout == "edit\nnew\n.git\n.gitignore\nbig\nsrc\n"
    again = sup.client.wait(sup.client.rerun(first), DEADLINE)
    assert sup.client.output(again).stdout.startswith("later\n") and again.snapshot != first.snapshot
    assert sent[0] > 3_000_000 and sent[1] < 1000


@pytest.mark.slow
def test_a_batch_shares_one_directory_and_a_restart_keeps_it(sup, project):
    tasks = sup.client.run_each(["a", "b"], "echo x >> {}.txt", on="box", sync=True, group="g", parallel=2)
    assert {task.status for task in sup.client.wait_all(tasks, DEADLINE)} == {"completed"}
    sup.client.restart(tasks[0])
    sup.client.wait(tasks[0], DEADLINE)
    assert "Fetched 2 files" in cli(sup, "get", "-g", "g").stdout
    assert shell("cat a.txt b.txt") == "x\nx\nx"


@pytest.mark.slow
def test_a_task_that_was_removed_while_its_host_was_comes_back_with_its_snapshot(sup, project):
    task = run(sup, "echo made > model")
    said = sup.cli("host", "remove", "box").stdout
    assert task.id in said and "rm -rf" not in said
    sup.client.remove(task)
    sup.client.add_host("box")
    (back,) = until(lambda: [each for each in sup.client.tasks() if each.status == "completed"])
    assert back.snapshot == task.snapshot and "sup get" in refusal(sup.client.remove, back).message
    assert sup.client.fetch(back)["files"] == ["model"]


@pytest.mark.slow
def test_a_named_worktree_is_shared_only_by_the_same_code(sup, project):
    shell("echo edit > file")
    run(sup, "echo made > model", worktree="exp")
    run(sup, "test -e model", worktree="exp")
    shell("echo other > file")
    assert "earlier --sync" in refusal(run, sup, "true", worktree="exp").message


def test_what_would_not_arrive_whole_is_refused(sup, project):
    for line, words in [
        ("git init -q vendor; git -C vendor commit -qm x --allow-empty", "submodule"),
        ("git add vendor 2>/dev/null", "submodule"),
        ("git rm -qf --cached vendor; rm -rf vendor; echo 'file filter=lfs' > .gitattributes", "filter lfs"),
    ]:
        shell(line)
        assert words in refusal(run, sup, "true").message
    shell("rm .gitattributes; mkdir out")
    assert "git ignores out" in refusal(run, sup, "true", cwd="out").message
    assert "needs a git checkout" in refusal(run, sup, "true", cwd="..").message
    assert "add --on HOST" in refusal(sup.client.run, "true", sync=True).message


@pytest.mark.slow
def test_get_overwrites_only_what_is_safe_and_results_keep_their_task(sup, project):
    shell("git config sup.worktreeSetup 'ln -s /usr data; echo x > from-setup'")
    line = (
        "mkdir out; echo 1 > out/a; ln -s a out/last; ln -s /etc out/far; echo task | tee file src/code same"
    )
    task = run(sup, f"{line}; rm .gitignore; mkdir __pycache__; touch __pycache__/x")
    shell("echo mine > src/code; echo task > same")
    assert "sup get" in refusal(sup.client.remove, task).message and not sup.client.clean(all=True)
    got = sup.client.fetch(task, "out/")
    assert (got["files"], got["links"]) == (["out/a", "out/last"], ["out/far"])
    failed = cli(sup, "get", task.id, code=1)
    assert "src/code" in failed.stderr and "same" not in failed.stderr and ".gitignore" in failed.stderr
    assert shell("cat file src/code; ls") == "task\nmine\nfile\nout\nsame\nsrc"
    assert "no file was made" in refusal(sup.client.fetch, task, "typo").message

    Path(task.worktree_path, "out/a").write_text("2\n")
    assert sup.client.fetch(task, force=False, paths="out")["files"] == ["out/a"]
    other = run(sup, "mkdir out; echo 3 > out/a")
    assert "out/a" in refusal(sup.client.fetch, other).message
    assert sup.client.fetch(other, to="../elsewhere")["files"] == ["out/a"]
    assert sup.client.fetch(task, force=True)["files"] == ["src/code"]
    sup.client.remove(task)
    assert sup.client.clean() == [other.id]
    assert not os.path.exists(task.worktree_path) and not os.path.exists(other.worktree_path)


def test_a_host_writes_nothing_outside_or_into_git(tmp_path):
    (top := tmp_path / "top").mkdir()
    shell("git init -q; ln -s .. up", top)
    names = [
        "../x",
        f"{tmp_path}/x",
        ".git/config",
        "a/.GIT/hooks/x",
        ".git./x",
        "up/x",
        ".sup/worktrees/a/x",
    ]
    entries = [{"name": name, "stamp": "1"} for name in names]
    links = {"l1": "..", "l2": ".git", "l3": "/etc", "l4": "up/..", "l5": "up"}
    entries += [{"name": name, "stamp": "1", "link": link} for name, link in links.items()]
    entries.append({"name": "l5/x", "stamp": "1"})
    said = "".join(f"{codec.encode(each)}\n" for each in ("id", entries, [], "1")) + "1\nx0\ntrue\n"
    transfer = Fetch("task_1", str(top), str(tmp_path), {}, force=True)
    channel = Channel(io.BytesIO(said.encode()), io.BytesIO())
    transfer.run(channel, "box", Asked("w", [""]), lambda size: contextlib.nullcontext(int))
    assert sorted(transfer.outcome["refused"]) == sorted([*names, "l5/x"])
    assert transfer.outcome["files"] == ["l5"] and not (tmp_path / "x").exists()


def test_a_merge_takes_the_work_and_leaves_the_users_edits(sup, project):
    shell("echo mine > src/code; echo draft > notes; git config sup.check 'test -e new'")
    hook("pre-commit", f"touch {project}/../hooked")
    task = run(
        sup,
        "echo a > one; git add one; git commit -qm One; echo 21 >> file; echo n > new; "
        "mkdir out; >out/x; ln -s /usr data",
    )
    diff = sup.client.diff(task)
    assert (diff["base"], [file["path"] for file in diff["files"]]) == ("main", ["file", "new", "one"])
    assert "The check passed" in cli(sup, "merge", task.id).stdout
    assert shell("git status --porcelain; git diff --name-only HEAD~2 HEAD").split() == [
        *("M", "src/code", "??", "notes", "file", "new", "one")
    ]
    assert (
        shell("git log -1 --format=%s HEAD~; git branch") == "One\n* main" and (sup.work / "hooked").exists()
    )
    assert sup.client.get(task).merged_into == "main"

    Path(task.worktree_path, "new").write_text("more\n")
    cli(sup, "merge", task.id)
    assert shell("git diff --name-only HEAD~ HEAD; git show HEAD:new") == "new\nmore"
    assert refusal(sup.client.remove, task).code == "worktree"
    assert sup.client.fetch(task, "out")["files"] == ["out/x"]
    sup.client.remove(task)


@pytest.mark.slow
def test_fetched_copies_are_not_in_the_way_of_a_merge_and_outlast_one_that_fails(sup, project):
    task = run(sup, "echo 21 >> file; echo n > new; echo o > other")
    sup.client.fetch(task, ["file", "new"])
    refuse_main = '[ "$1" != prepared ] || ! grep -q refs/heads/main'
    hook("reference-transaction", refuse_main)
    assert "could not move" in cli(sup, "merge", task.id, code=1).stderr
    assert shell("git status --porcelain; git diff --cached").split() == ["M", "file", "??", "new"]
    hook("reference-transaction", "true")
    cli(sup, "merge", task.id)
    assert shell("git status --porcelain; git diff --name-only HEAD~ HEAD") == "file\nnew\nother"


@pytest.mark.slow
def test_work_on_top_of_uncommitted_edits_is_merged_only_once_those_are_committed(sup, project):
    shell("echo mine > src/code")
    task = run(sup, "echo task >> src/code")
    assert "cannot be separated" in cli(sup, "merge", task.id, code=1).stderr
    assert shell("git branch; git rev-list --count HEAD") == "* main\n1"
    commit("true")
    cli(sup, "merge", task.id)
    assert shell("git show HEAD:src/code") == "mine\ntask"


@pytest.mark.slow
def test_an_amended_snapshot_is_pushed_without_the_users_edits_and_pushed_again(sup, project):
    shell(
        "git clone -q --bare . ../origin; git remote add origin $PWD/../origin; git fetch -q; echo mine > notes"
    )
    task = run(sup, "echo a > one; git add one; git commit -q --amend -m One", worktree="fix")
    cli(sup, "push", task.id)
    Path(task.worktree_path, "two").write_text("b\n")
    cli(sup, "push", task.id)
    assert shell("git diff --name-only main origin/fix") == "one\ntwo"


@pytest.mark.slow
def test_an_agent_is_checked_here_and_ended_by_the_merge(sup, box, project, agents):
    (settings := box.home / ".config/sup/config.toml").parent.mkdir(parents=True)
    settings.write_text(sup.config.read_text())
    task = agents.start(
        on="box", sync=True, check=f"test $PWD != {project}/.sup/worktrees/fix", worktree="fix"
    )
    agents.ask(task, "run 'echo new > made'")
    cli(sup, "merge", task.id, code=1)
    assert not (project / "made").exists()
    cli(sup, "set", task.id, "check=true")
    cli(sup, "merge", task.id)
    ended = sup.client.get(task)
    assert (project / "made").exists() and (ended.status, ended.merged_into) == ("completed", "main")


@pytest.mark.slow
def test_a_later_directory_of_the_same_name_is_another_one(sup, project):
    shell("git clone -q --bare . ../origin; git remote add origin $PWD/../origin; git fetch -q")
    first = run(sup, "echo 1 > one; mkdir out; echo 1 > out/model", worktree="fix")
    cli(sup, "push", first.id)
    sup.client.fetch(first, "out")
    sup.client.remove(first)
    shell("echo mine > src/code")
    second = run(sup, "echo 2 > two; mkdir out; echo 2 > out/model; git branch -m other", worktree="fix")
    assert "out/model" in refusal(sup.client.fetch, second, "out").message
    cli(sup, "push", second.id)
    assert shell(f"git diff --name-only main {sup.client.get(second).pushed_to}") == "two"
    shell("echo more >> src/code")
    assert "earlier --sync" in refusal(run, sup, "true", worktree="fix").message


@pytest.mark.slow
def test_a_merge_is_not_misled_by_a_setup_a_namesake_the_hosts_check_or_a_reset(sup, project):
    shell("git config sup.worktreeSetup 'echo default > settings'")
    local = sup.client.wait(sup.client.run("git branch -m x; echo mine > file", worktree="fix"), DEADLINE)
    task = run(sup, "echo tuned > settings; git config sup.check false", worktree="fix")
    for _ in "ab":
        shell("git reset -q --hard $(git rev-list --max-parents=0 HEAD)")
        cli(sup, "merge", task.id)
        assert shell("git diff --name-only HEAD~ HEAD; cat settings") == "settings\ntuned"
    assert Path(local.worktree_path, "file").read_text() == "mine\n"
    Path(task.worktree_path, "settings").unlink()
    assert refusal(sup.client.remove, task).code == "worktree"


@pytest.mark.slow
def test_a_merge_driver_does_not_let_the_users_edits_in(sup, project):
    commit("echo 'file merge=union' > .gitattributes")
    shell("echo mine >> file")
    task = run(sup, "echo task >> file; git commit -qa --amend -m all")
    assert "+mine" not in cli(sup, "diff", task.id).stdout
    assert "cannot be separated" in cli(sup, "merge", task.id, code=1).stderr


@pytest.mark.slow
def test_a_sparse_checkout_merges_a_file_outside_it_even_after_a_move(sup, project, monkeypatch):
    shell("git sparse-checkout set src")
    task = run(sup, "mkdir results; echo 1 > results/score; test -e file")
    monkeypatch.chdir(project.rename(sup.work / "moved"))
    cli(sup, "merge", task.id)
    assert shell("git show HEAD:results/score") == "1"


@pytest.mark.slow
def test_a_group_does_not_overwrite_itself_and_an_undone_change_comes_too(sup, project):
    line = "echo {} | tee model file{}; touch -d 2020-01-01 model; ln -s $PWD/model best{}; echo bad > file"
    tasks = sup.client.run_each(["1", "2"], line, on="box", sync=True, worktree="w{}", group="g", parallel=1)
    sup.client.wait_all(tasks, DEADLINE)
    assert "another task has made" in cli(sup, "get", "-g", "g", "--force", code=1).stderr
    assert shell("readlink best1; date -r model +%Y") == "model\n2020" and len(sup.client.clean()) == 1
    (left,) = sup.client.tasks(group="g")
    sup.client.fetch(left, force=True)
    shell("git checkout -q file", left.worktree_path)
    assert sup.client.fetch(left, force=True)["files"] == ["file"]
