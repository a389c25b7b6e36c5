"""Which commits and files are a task's work, for a diff, a merge, a push and a removal."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from probes import refusal
from repositories import commit, follow_advice, git_is_at_least, hook, new_worktree, shell
from scripted_merge import merge, push

from sup.supervisor.git.diff import diff_of
from sup.supervisor.git.generated import Source, Watch
from sup.supervisor.git.git import Git
from sup.supervisor.git.making import open_worktree
from sup.supervisor.git.removal import holds_work, remove_if_spare

pytestmark = pytest.mark.usefixtures("repository")
TAG = "echo 'Signature: 8a477f597d28d172789f06886806bc55' >"


def work_in(tree):
    return sorted(file["path"] for file in diff_of(str(tree), ".", stat=True)["files"])


def branches():
    return shell("git branch --format='%(refname:short)'").split()


@pytest.fixture
def remote(repository):
    """A bare `origin` that main follows, and a colleague's clone of it."""
    shell("git clone -q --bare . ../origin; git clone -q ../origin ../colleague")
    shell("git remote add origin ../origin; git config remote.origin.url $PWD/../origin")
    shell("git fetch -q; git branch -qu origin/main")
    return repository.parent / "colleague"


def publish(remote, line):
    commit(line, remote, "theirs")
    shell("git push -q", remote)
    shell("git fetch -q")


@pytest.mark.slow
@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize("how", ["at the start", "by a failed merge", "by the task", "amended", "copied"])
def test_a_dropped_commit_does_not_come_back(how, squash):
    tree = new_worktree("work") if how.startswith("by") else None
    commit("echo secret > mistake", message="mistake")
    commit("echo 1 > mine", tree := tree or new_worktree("work"))
    if how == "by a failed merge":
        refusal(merge, tree, check="false")
    elif how == "by the task":
        shell("git rebase -q main", tree)
    shell(
        "git rm -q mistake; git commit -q --amend --allow-empty -m fine"
        if how == "amended"
        else "git reset -q --hard HEAD~"
    )
    if how == "copied":
        commit("echo 1 > later")
        shell("git rebase -q main", tree)
    shell("echo 2 > more", tree)
    if how == "by a failed merge":
        shell("git add more; git commit -q --amend --no-edit", tree)  # A merge commit may hold work.
    assert work_in(tree) == ["mine", "more"]
    message = refusal(merge, tree, squash).message
    assert "has since dropped" in message and message.endswith(" mistake")
    follow_advice(message)
    merge(tree, squash)
    assert shell("git ls-files mine more mistake") == "mine\nmore" and "mistake" not in shell("git log")


@pytest.mark.parametrize("how", ["merge", "squash", "by hand", "moved to a branch"])
@pytest.mark.slow
def test_the_tasks_commits_are_work_again_once_the_base_has_dropped_them(how):
    first = shell("git rev-parse main")
    if how == "moved to a branch":
        commit("echo 1 > mine")
        shell(f"git branch work; git reset -q --hard {first}")
        commit("echo 1 > more", tree := new_worktree("work"))
    else:
        commit("echo 1 | tee mine more", tree := new_worktree("work"))
        shell("git merge -q work") if how == "by hand" else merge(tree, how == "squash")
        assert not holds_work(str(tree))
        shell(f"git reset -q --hard {first}")
    assert work_in(tree) == ["mine", "more"] and holds_work(str(tree))
    merge(tree)
    assert shell("cat mine more") == "1\n1"


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.slow
def test_what_the_user_has_amended_out_of_merged_work_stays_out(squash):
    commit("echo 1 | tee mine secret", tree := new_worktree("work"))
    merge(tree, squash)
    shell("git rm -q secret; git commit -q --amend -m tidied")
    shell("echo 2 > mine", tree)
    assert work_in(tree) == ["mine"]
    merge(tree)
    assert shell("cat mine; git log --format=%s -- secret") == "2"


def test_a_merge_driver_that_drops_the_work_does_not_make_it_spare():
    commit("echo 'file merge=ours' > .gitattributes; git config merge.ours.driver true")
    commit("echo mine > file", tree := new_worktree("work"))
    commit("echo theirs > file")
    assert holds_work(str(tree))


def test_work_is_not_stranded_on_a_branch_that_the_user_has_merged_and_left():
    commit("git switch -qc feature; echo 1 > theirs")
    shell("echo 1 > mine", tree := new_worktree("work"))
    shell("git switch -q main; git merge -q --no-ff --no-edit feature")
    follow_advice(refusal(merge, tree).message)
    merge(tree)
    assert shell("git ls-files mine theirs") == "mine\ntheirs"


def test_a_base_that_is_gone_gives_way_to_the_callers_branch():
    shell("echo 1 > mine", tree := new_worktree("work"))
    shell("git branch -m main trunk")
    assert diff_of(str(tree), ".")["base_recorded"] is False
    merge(tree)
    assert shell("git show trunk:mine") == "1"


@pytest.mark.parametrize("is_diverged", [False, True])
@pytest.mark.slow
def test_commits_of_the_upstream_are_no_part_of_a_diff_or_a_squash(remote, is_diverged):
    publish(remote, "echo 1 > theirs")
    if is_diverged:
        commit("echo 1 > local")
        shell("git merge -q --no-edit origin/main; echo 1 > mine", tree := new_worktree("work"))
    else:
        shell("echo 1 > mine", tree := new_worktree("work", "origin/main"))
    assert work_in(tree) == ["mine"] or (is_diverged and not git_is_at_least(2, 38))
    follow_advice(refusal(merge, tree, True).message)
    merge(tree, True)
    assert shell("git show --name-only --format= main") == "mine"


def test_a_start_that_the_base_never_had_is_not_merged_unseen():
    commit("git switch -qc other; echo 1 > theirs")
    shell("git tag start; git switch -q main; git branch -qD other")
    assert not holds_work(str(tree := new_worktree("work", "start")))
    shell("echo 1 > mine", tree)
    assert work_in(tree) == ["mine"]
    follow_advice(refusal(merge, tree).message)
    merge(tree)
    assert shell("git ls-files mine theirs") == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("is_removed", [False, True])
@pytest.mark.parametrize("how", ["merge", "squash", "by hand"])
def test_a_branch_whose_base_has_been_merged_lands_in_that_bases_base(how, is_removed):
    if how == "by hand" and not git_is_at_least(2, 38):
        pytest.skip("needs git 2.38")
    commit("echo lower | tee file src/code", lower := new_worktree("lower"), "draft")
    commit("echo upper | tee file mine", upper := new_worktree("upper", "lower"))
    assert holds_work(str(lower)) and diff_of(str(upper), ".")["base"] == "lower"
    commit("echo 1 > other")
    if how == "by hand":
        shell("git merge -q --squash lower; git commit -qm lower")
        commit("echo retouched > src/code")
    else:
        merge(lower, how == "squash")
    if is_removed:
        assert remove_if_spare(str(lower)) is None and branches() == ["main", "upper"]
    assert (diff_of(str(upper), ".")["base"], work_in(upper)) == ("main", ["file", "mine"])
    merge(upper)
    assert shell("cat file mine other") == "upper\nupper\n1" and not holds_work(str(upper))
    assert ("draft" in shell("git log --format=%s").split()) == (how == "merge")


def test_a_base_that_has_had_no_work_yet_is_not_taken_for_merged():
    lower = new_worktree("lower")
    commit("echo 1 > newer")
    commit("echo 1 > undone", lower)
    shell("git reset -q --hard main", lower)
    shell("echo 1 > mine", upper := new_worktree("upper", "lower"))
    merge(upper)
    assert (lower / "mine").exists() and not Path("mine").exists() and holds_work(str(lower))


@pytest.mark.slow
def test_a_removal_changes_the_base_of_others_only_with_its_own_branch():
    shell("git branch release")
    commit("echo 1 > newer")
    release, fix = new_worktree("release"), new_worktree("fix", "release")
    assert remove_if_spare(str(release)) is None and diff_of(str(fix), ".")["base"] == "release"
    commit("echo 1 > unwanted", lower := new_worktree("lower"))
    commit("echo 1 > mine", upper := new_worktree("upper", "lower"))
    assert "1 unmerged commit" in remove_if_spare(str(lower)).reason
    assert remove_if_spare(str(lower), "all") is None and "lower" not in branches()
    follow_advice(refusal(merge, upper).message)
    merge(upper)
    assert shell("git ls-files mine unwanted") == "mine"


@pytest.mark.slow
def test_a_branch_that_sup_did_not_make_is_announced_and_stays():
    commit("git switch -qc old; echo 1 > abandoned")
    commit("git switch -q main; echo 1 > newer")
    with open_worktree(os.getcwd(), "old") as made:
        assert made.notices[0].endswith("it is 1 commit ahead of main, and 1 behind")
    commit("echo 1 > mine", made.path)
    assert work_in(made.path) == ["abandoned", "mine"] and holds_work(made.path)
    merge(made.path)
    assert remove_if_spare(made.path) is None and branches() == ["main", "old"]


def test_a_remote_branch_is_not_hidden_and_a_moved_project_is_repaired(remote, repository, monkeypatch):
    assert "--base origin/main" in refusal(new_worktree, "origin/main").message
    shell("echo 1 > mine", new_worktree("work"))
    monkeypatch.chdir(moved := repository.rename(repository.with_name("moved")))
    follow_advice(refusal(new_worktree, "work").message)
    assert work_in(new_worktree("work")) == ["mine"]
    moved.rename(repository)


# Files


@pytest.mark.slow
def test_caches_and_unchanged_files_of_a_setup_are_no_work_and_keep_nothing():
    commit("echo 'packages/' >> .gitignore")
    watch = Watch(Git(str(tree := new_worktree("work"))), Source.SETUP)
    shell("mkdir packages; echo 1 | tee packages/one made changed same file; ln -s /tmp link", tree)
    shell("git clone -q . cloned", tree)
    watch.note_new_files()
    shell(
        f"mkdir -p src/__pycache__ cache fake; {TAG} cache/CACHEDIR.TAG; echo 1 > same; echo 2 > changed",
        tree,
    )
    shell("touch src/__pycache__/code.pyc cache/entry fake/CACHEDIR.TAG", tree)
    assert work_in(tree) == ["changed", "fake/CACHEDIR.TAG", "file"]
    assert (
        "new files:\n  changed\n  fake/CACHEDIR.TAG" in merge(tree, check="echo 1 > packages/built").news[0]
    )
    assert shell("git show --name-only --format= main").split() == ["changed", "fake/CACHEDIR.TAG", "file"]
    shell("echo patched > packages/one", tree)
    assert "1 ignored file (packages/one)" in remove_if_spare(str(tree)).reason
    shell("rm packages/one", tree)
    assert remove_if_spare(str(tree)) is None


@pytest.mark.parametrize(
    "hiding",
    [
        "git sparse-checkout set nothing",
        "git config core.ignoreStat true",
        "git update-index --assume-unchanged src/code",
    ],
)
@pytest.mark.slow
def test_an_edit_that_git_overlooks_is_work(hiding):
    if not (is_flagged := "update-index" in hiding):
        shell(hiding)
    assert not holds_work(str(tree := new_worktree("work")))
    shell(f"{hiding if is_flagged else ':'}; mkdir -p src far; echo new | tee src/code far/new", tree)
    assert work_in(tree) == ["far/new", "src/code"] and holds_work(str(tree))
    if is_flagged:
        follow_advice(refusal(merge, tree).message.replace("FILE", "src/code"))
    commit("echo 1 > other")
    merge(tree)
    assert shell("git show main:src/code main:far/new main:file") == "new\nnew\nold"
    assert remove_if_spare(str(tree)) is None


def test_an_edit_of_a_copy_during_a_check_is_not_taken_for_the_checks():
    shell("echo key > .env; echo .env > .worktreeinclude")
    shell("echo 1 > mine", tree := new_worktree("work"))
    merge(tree, check="echo another >> .env")
    assert "1 ignored file (.env)" in remove_if_spare(str(tree)).reason


def test_hooks_in_an_ignored_folder_guard_the_tasks_commits_and_the_merges():
    shell("mkdir -p .hooks/run; echo '*' > .hooks/run/.gitignore; git config core.hooksPath .hooks/run")
    hook("pre-commit", "git symbolic-ref -q HEAD && ! git diff --cached | grep FORBIDDEN", ".hooks/run")
    shell(
        "echo FORBIDDEN > mine; git add mine; ! git commit -qm mine; rm -r .hooks",
        tree := new_worktree("work"),
    )
    assert "+FORBIDDEN" in refusal(merge, tree).message
    shell("git commit -qm unguarded", tree)
    assert "+FORBIDDEN" in refusal(merge, tree, True).message and not Path("mine").exists()


# Pushing


@pytest.mark.slow
def test_a_push_is_checked_never_forced_and_holds_work_until_that_is_merged(remote):
    hook("post-receive", "echo open a request", "../origin/hooks")
    shell("git config remote.origin.push '+refs/heads/work:refs/heads/main'; git config push.followTags true")
    shell("git tag -am private private; echo 1 > mine", tree := new_worktree("work"))
    assert refusal(push, tree, "false").message == "the check failed"
    assert "remote: open a request" in "\n".join(push(tree, "true").news)
    assert shell("git for-each-ref --format='%(refname) %(subject)'", "../origin").split("\n") == [
        "refs/heads/main first",
        "refs/heads/work the work",
    ]
    assert shell("git rev-parse --abbrev-ref work@{upstream}") == "origin/work" and holds_work(str(tree))
    shell("git fetch -q; git switch -q work", remote)
    publish(remote, "echo 1 > reviewed")
    shell("echo 2 > mine", tree)
    follow_advice(refusal(push, tree).message.replace("--no-rebase", "--no-rebase --no-edit"))
    push(tree)
    shell("git fetch -q; git switch -q main; git merge -q --squash origin/work", remote)
    publish(remote, ":")
    assert holds_work(str(tree))
    shell("git merge -q origin/main")
    assert (remove_if_spare(str(tree)) is None) == git_is_at_least(2, 38)


@pytest.mark.slow
def test_what_is_not_the_tasks_is_not_pushed(remote):
    commit("echo 1 > private", message="private")
    assert "nothing beyond main" in refusal(push, tree := new_worktree("lower")).message
    shell("echo 1 > mine", tree)
    message = refusal(push, tree).message
    assert "neither the task's nor upstream" in message and message.endswith(" private")
    follow_advice(message)
    shell("echo 1 > more", upper := new_worktree("upper", "lower"))
    assert "push lower first" in refusal(push, upper).message
    push(tree), push(upper)
    commit("git switch -qc notes origin/main; echo 1 > notes", message="notes")
    shell("git merge -q --no-edit notes", upper)
    assert refusal(push, upper).message.endswith(" notes")
    assert shell("git ls-tree --name-only upper private mine more", "../origin") == "mine\nmore"
    shell("git switch -qc feature origin/main; git branch -qf main origin/main")
    shell("echo 1 > hotfix", tree := new_worktree("main"))
    assert "main is a base" in refusal(push, tree).message


@pytest.mark.slow
def test_a_push_that_needs_a_password_fails_with_the_remedy(remote, monkeypatch):
    class Asking(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Asking) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("GIT_ASKPASS", str(hook("ask", "sleep 900")))
        shell(f"git remote set-url origin http://127.0.0.1:{server.server_port}/app")
        shell("echo 1 > mine", tree := new_worktree("work"))
        assert "credential helper" in refusal(push, tree).message
        server.shutdown()


@pytest.mark.parametrize("setting", ["url", "pushurl"])
@pytest.mark.slow
def test_a_push_follows_a_relative_remote_from_the_main_checkout(remote, setting):
    shell(f"mv ../origin ../a=b; git config remote.origin.{setting} ../a=b")
    commit("echo 1 > mine", tree := new_worktree("work"))
    hook("pre-push", "test -f mine")
    push(tree)
    assert shell("git rev-parse work", "../a=b") == shell("git rev-parse '@{upstream}'", tree)
    shell("git fetch -q ../a=b work:work; git switch -q work", remote)
    commit("echo 1 > reviewed", remote)
    shell("git push -q ../a=b work", remote)
    follow_advice(refusal(push, tree).message)
    push(tree)
    assert (tree / "reviewed").exists()
