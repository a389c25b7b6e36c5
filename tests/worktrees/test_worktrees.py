"""Tasks in git worktrees, and the work that `rm` and `clean` must not lose."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import DEADLINE, until
from repositories import git_is_at_least, shell

from sup.protocol.messages.removal import Kept
from sup.supervisor import Client, SupError
from sup.supervisor.client.removal import remove_many
from sup.supervisor.git import folders, git
from sup.supervisor.git.diff import describe_changes
from sup.supervisor.git.making import open_worktree
from sup.supervisor.git.marker import is_ours, read_marker
from sup.supervisor.git.removal import remove_if_spare

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

COMMIT = "echo new > file && git commit -qam precious"
SUBMODULE = "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),lib && git commit -qm lib"


def opened(name="w"):
    with open_worktree(os.getcwd(), name) as worktree:
        return worktree.path


def refusal(name, cwd="."):
    with pytest.raises(SupError) as caught, open_worktree(os.path.realpath(cwd), name):
        pass
    assert caught.value.code == "worktree"
    return caught.value.message


def test_a_task_runs_on_its_branch_and_clean_says_what_it_kept_and_removed(sup, repository):
    client = sup.client
    spare = client.wait(client.run("pwd; git branch --show-current", cwd="src", worktree="a/b"), DEADLINE)
    assert (spare.worktree, spare.worktree_path) == ("a/b", f"{repository}/.sup/worktrees/a/b")
    assert client.output(spare).stdout == f"{spare.worktree_path}/src\na/b\n"
    busy = client.wait(client.run(f"{COMMIT}; echo x > extra", worktree="w"), DEADLINE)
    shown = sup.cli("show", busy.id).stdout
    assert busy.worktree_path in shown and "precious" in shown and "?? extra" in shown
    said = sup.cli("clean", "--all").stdout
    assert f"Removed the worktree {spare.worktree_path}." in said
    assert "Kept 1 task with unmerged work" in said
    assert "1 edited or untracked file (extra) and 1 unmerged commit" in sup.cli("rm", busy.id).stdout
    assert shell("git branch --format='%(refname:short)'; git status --porcelain -unormal") == "main\nw"
    assert Path(busy.worktree_path, "extra").exists() and not os.path.exists(spare.worktree_path)


WORK = {
    "an edit": ("echo new > file", "(file)"),
    "a staged edit": ("echo new > file; git add file; echo old > file", "(file)"),
    "an untracked file": ("echo x > src/new", "src/new"),
    "an ignored file": ("echo secret > .env", ".env"),
    "an edit assumed away": ("git update-index --assume-unchanged file; echo new > file", "(file)"),
    "a skipped edit": ("git update-index --skip-worktree file; echo new > file", "(file)"),
    "a repository in a tracked folder": ("git init -q src", "src/.git"),
    "a commit": (COMMIT, "precious"),
    "a commit with an alias": (f"{COMMIT}; git symbolic-ref refs/heads/alias refs/heads/w", "precious"),
    "a commit on the branch that was left": (f"{COMMIT}; git checkout -q --detach main", "precious"),
    "a detached commit": (f"git checkout -q --detach; {COMMIT}", "precious"),
    "a detached commit that was left": (f"git checkout -q --detach; {COMMIT}; git checkout -q w", "precious"),
    "a private ref": (f"{COMMIT}; git update-ref refs/worktree/x HEAD; git reset -q --hard main", "precious"),
    "edits that a rebase put aside": (
        "echo new > file; GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi --autostash main",
        "a rebase is under way",
    ),
    "a cherry-pick": ("git cherry-pick HEAD || :", "a cherry-pick is under way"),
    "a lock": ("git worktree lock .", "locked"),
    "a broken index": ("echo junk > $(git rev-parse --git-path index)", "index"),
    "a broken marker": ("echo {} > $(git rev-parse --git-path sup-made)", "did not make"),
    "no link to its repository": ("rm .git", "no longer knows"),
}


@pytest.mark.parametrize(("line", "reason"), WORK.values(), ids=WORK)
def test_a_worktree_is_kept_with_the_reason(repository, line, reason):
    path = opened()
    shell(line, path)
    assert reason in remove_if_spare(path).reason
    assert Path(path, "src/code").exists() and shell("git branch --list w")


def test_discarding_gives_up_all_work_but_never_overrides_a_claim(repository):
    shell(
        f"{COMMIT}; echo x > .env; mkdir -p new/deep; touch new/deep/x; chmod 500 new/deep", path := opened()
    )
    shell("GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi main; git worktree lock .", path)
    assert "locked" in remove_if_spare(path, "all").reason
    shell("git worktree unlock .; git worktree add -q inner", path)
    assert "lies inside it" in remove_if_spare(path, "all").reason
    shell("git worktree remove inner", path)
    assert "`sup rm --discard`" in remove_if_spare(path, "ignored").reason
    assert is_ours(path) and remove_if_spare(path, "all") is None
    assert not os.path.exists(path) and not shell("git branch --list w")
    assert remove_if_spare(path) is None and not is_ours(path)


def test_an_interrupted_deletion_leaves_only_hidden_trash_which_the_next_one_takes(repository, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    shell("git config sup.worktreeDir trees")
    path = opened()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folders, "delete_tree", interrupt)
        remove_if_spare(path)
    assert os.listdir("trees") and not shell("git status -suall; git branch --list w")
    assert remove_if_spare(opened()) is None and os.listdir("trees") == []


def test_a_branch_that_was_squashed_by_hand_is_spare_but_later_work_and_experiments_are_not(repository):
    shell(COMMIT, path := opened())
    shell("git revert --no-edit HEAD", path)
    assert "2 unmerged commits" in remove_if_spare(path).reason
    shell("git reset -q --hard HEAD^", path)
    shell("git merge -q --squash w; git commit -qm squashed")
    shell("echo later > src/code; git commit -qam later", path)
    assert "later" in remove_if_spare(path).reason
    shell("git reset -q --hard HEAD^", path)
    assert (remove_if_spare(path) is None and not shell("git branch --list w")) == git_is_at_least(2, 38)


@pytest.mark.skipif(os.geteuid() == 0 and not shutil.which("setpriv"), reason="root reads everything")
@pytest.mark.parametrize("folder", ["results", ".env/inner"])
def test_a_folder_that_cannot_be_read_is_never_deleted(repository, folder):
    shell(f"mkdir -p {folder}; echo precious > {folder}/table; chmod 000 {folder}", path := opened())
    program = f"from sup.supervisor.git.removal import *; print(remove_if_spare({path!r}, 'all').reason)"
    as_user = "setpriv --bounding-set -dac_override,-dac_read_search" if os.geteuid() == 0 else ""
    assert f"({folder}) in it cannot be read" in shell(f'{as_user} {sys.executable} -c "{program}"')
    shell(f"chmod 700 {folder}", path)


@pytest.mark.slow
def test_a_filled_submodule_keeps_the_worktree_only_with_work_of_its_own(repository):
    allowed = "git -c protocol.file.allow=always"
    shell(f"git clone -q . ../lib; {allowed} submodule -q add ../lib lib; git commit -qm lib")
    shell(f"{allowed} submodule -q update --init; echo x > lib/.env", path := opened())
    assert "lib/" in remove_if_spare(path, "ignored").reason
    shell(f"rm .env; git checkout -qb side; {COMMIT}; git checkout -q -", f"{path}/lib")
    assert "precious" in remove_if_spare(path).reason
    shell("git branch -D side", f"{path}/lib")
    assert remove_if_spare(path) is None


def test_files_in_a_submodules_folder_keep_it_although_git_does_not_see_them(repository):
    shell(SUBMODULE)
    path = opened()
    Path(path, "lib/.notes").touch()
    assert "lib/" in remove_if_spare(path).reason
    Path(path, "lib/.notes").unlink()
    assert remove_if_spare(path) is None


def test_merged_and_stashed_work_and_an_earlier_branch_outlive_the_worktree(repository):
    shell("git branch earlier")
    path, earlier = opened(), opened("earlier")
    shell(f"{COMMIT}; git commit -q --amend -m amended; echo draft > file; git stash -q", path)
    shell("git sparse-checkout set nothing", earlier)
    shell("git merge -q w")
    assert remove_if_spare(path) is None and remove_if_spare(earlier) is None
    assert shell("git branch --format='%(refname:short)'; cat file").split() == ["earlier", "main", "new"]
    assert shell("git show stash:file") == "draft"


def test_a_worktree_of_the_users_own_is_used_but_never_removed_or_forgotten(repository):
    own = repository.parent / "own"
    shell("git worktree add -q -b mine ../own")
    assert opened("mine") == str(own)
    assert not is_ours(str(own)) and remove_if_spare(str(own), "all").reason == "sup did not make it"
    away = own.rename(own.with_name("away"))
    assert "is missing" in refusal("mine")
    assert shell("git branch --show-current", away.rename(own)) == "mine"


def test_a_deleted_worktree_is_made_again_unless_its_record_holds_a_commit(repository):
    shell(COMMIT, path := opened())
    shutil.rmtree(path)
    assert Path(opened(), "file").read_text() == "new\n" and read_marker(path).made_branch
    shell("git checkout -q --detach; git commit -q --allow-empty -m detached", path)
    shutil.rmtree(path)
    assert "is missing" in refusal("w")
    assert "detached" in shell("git log --all --format=%s")


def test_a_folder_that_lost_its_link_is_not_taken_for_the_repository_around_it(repository):
    shell("rm .git", path := opened())
    assert "no longer knows" in refusal("w")
    assert describe_changes(path) == [
        "git no longer knows it as a worktree; if it has moved, run `git worktree repair` in it"
    ]


@pytest.mark.slow
def test_a_worktree_stays_until_its_last_task_is_removed(sup, repository):
    client = sup.client
    first, second = (client.wait(client.run("true", worktree="w"), DEADLINE) for _ in range(2))
    path = first.worktree_path
    assert remove_many(client._connection, [first], False).worktrees == {path: Kept(f"{second.id} uses it")}
    visitor = client.run(["sleep", "900"], cwd=f"{path}/src")
    assert remove_many(client._connection, [second], False).worktrees == {path: Kept(f"{visitor.id} uses it")}
    client.kill(visitor)
    assert remove_many(client._connection, [client.run(["sleep", "900"], worktree="w")], True).worktrees == {
        path: None
    }


def test_a_process_that_is_no_task_keeps_the_worktree_that_it_works_in(repository):
    path = opened()
    with subprocess.Popen(["cat"], cwd=f"{path}/src", stdin=subprocess.PIPE) as process:
        assert remove_if_spare(path, "all").reason == f"process {process.pid} works in it"
    assert remove_if_spare(path) is None


def test_tasks_started_at_once_share_or_get_their_worktrees(sup, repository):
    def start(name):
        with Client(sup.home) as client:
            return client.output(client.wait(client.run("git branch --show-current", worktree=name))).stdout

    names = ["a", "b", "a", "c", "a", "b"]
    with ThreadPoolExecutor(len(names)) as pool:
        assert [printed.strip() for printed in pool.map(start, names)] == names


def test_a_removal_waits_for_a_start_that_is_under_way(sup, repository, monkeypatch, caplog):
    monkeypatch.setattr(git, "TELL_AFTER", 0.2)
    with ThreadPoolExecutor(1) as pool:
        with open_worktree(str(repository), "w") as worktree:
            removal = pool.submit(remove_if_spare, worktree.path)
            until(lambda: removal.done() or "another sup command is at work" in caplog.text)
            task = sup.client.run(["sleep", "900"], cwd=worktree.cwd)
        assert removal.result().reason == f"process {task.pid} works in it"


def test_a_refused_start_leaves_no_worktree(sup, repository):
    with pytest.raises(SupError, match="last"):
        sup.client.run("true", name="last", worktree="w")
    assert not shell("git branch --list w") and not (repository / ".sup/worktrees/w").exists()


@pytest.mark.slow
def test_odd_names_work_or_are_refused_before_anything_is_made(repository):
    for name in ("", "-f", "../out", "/abs", "a b", "@", "@{-1}", "HEAD", ".git", "a\nb", "a\0b"):
        assert "a name that a branch can have" in refusal(name), name
    assert "choose another name" in refusal("main")
    assert "both the branches main/x and main" in refusal("main/x")
    assert "needs a git repository" in refusal("w", repository.parent)
    shell("git clone -q . '../line\nbreak'")
    assert "line break" in refusal("w", "../line\nbreak")
    assert not (repository / ".sup").exists() and not (repository.parent / "line").exists()
    for name in ("file", "$(x);'é", "a\u2028b"):
        subprocess.run(["git", "branch", name], check=True)
        assert remove_if_spare(opened(name)) is None, name


def test_a_file_that_is_in_the_way_is_not_overwritten(repository):
    shell("mkdir -p .sup/worktrees/w; echo mine > .sup/worktrees/w/notes")
    shell("ln -s ../../file .sup/worktrees/.gitignore")
    assert "already exists" in refusal("w")
    assert shell("cat file .sup/worktrees/w/notes") == "old\nmine"


@pytest.mark.parametrize(
    "making",
    [
        "git -c protocol.file.allow=always submodule add -q $PWD inner",
        "git clone -q --separate-git-dir=$PWD/elsewhere . inner",
    ],
)
def test_a_worktree_lies_in_the_checkout_even_where_its_git_directory_does_not(repository, making):
    shell(making)
    with open_worktree(str(repository / "inner" / "src"), "w") as worktree:
        assert worktree.cwd == f"{repository}/inner/.sup/worktrees/w/src"
    assert shell("git status --porcelain", "inner") == ""
    assert remove_if_spare(worktree.path) is None
