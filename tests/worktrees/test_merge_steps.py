"""The git steps of a merge, on real repositories and without a supervisor."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from harness import DEADLINE, SUPPORT, is_alive, until
from probes import refusal
from repositories import commit, follow_advice, git_is_at_least, hook, new_worktree, shell
from scripted_merge import Scripted, merge

from sup.supervisor.git.merge.merging import turn_to_merge
from sup.supervisor.git.removal import remove_merged

BLOCK = "printf '%s\\n' '<<<<<<< HEAD' a ======= b '>>>>>>> other'"


def files_in(path):
    found = (each for each in Path(path).rglob("*") if each.is_file())
    named = {str(each.relative_to(path)): each for each in found}
    return {
        name: each.read_bytes() for name, each in named.items() if not name.startswith((".git/", ".sup/"))
    }


def state(path="."):
    """All that a user could see of a checkout."""
    facts = "git rev-parse HEAD; git branch --show-current; git ls-files -s; git stash list"
    return shell(
        f"{facts}; git status --porcelain -unormal; git rev-parse -q --verify MERGE_HEAD || :", path
    ), files_in(path)


def refused(path, goes_forward=False, **options):
    """The message of a merge that must fail. It leaves the checkout as it was, and by default the worktree too."""

    def look():
        return state(), shell("git rev-parse main"), goes_forward or state(path)

    before, message = look(), refusal(merge, path, **options).message
    assert look() == before
    return message


@pytest.fixture
def tree(repository):
    return new_worktree("work")


@pytest.fixture
def diverged(tree):
    commit("echo ours > mine", tree)
    commit("echo theirs > src/code")
    return tree


@pytest.fixture
def conflicting(tree):
    commit("echo ours > file", tree)
    commit("echo theirs | tee file src/code")
    return tree


def test_renames_binary_files_and_odd_names_land_beside_the_users_edits(tree):
    names = ["a b", "-rf", "line\nbreak", "*", ":(top)x", 'é"\\', os.fsdecode(b"\xff")]
    for name in names:
        (tree / name).write_bytes(b"\0\1" + os.fsencode(name))
    shell("git mv src lib; ln -s file link", tree)
    commit("echo more >> src/code; echo 1 | tee staged edited")
    shell("echo 2 | tee staged edited untracked .env; git add staged")
    others = merge(tree)
    assert all(Path(name).read_bytes() == b"\0\1" + os.fsencode(name) for name in names)
    assert shell("cat lib/code; readlink link; cat .env") == "old\nmore\nfile\n2"
    assert shell("git status --porcelain -unormal") == "M edited\nM  staged\n?? untracked"
    assert others.checked == [shell("git rev-parse main^{tree}")]
    assert shell("git log -2 --first-parent --format=%s") == "Merge branch 'main' into work\nthe work"
    assert remove_merged(str(tree), discard=False) is None
    assert shell("git branch --format='%(refname:short)'") == "main"


def test_a_conflict_names_its_files_and_changes_nothing(conflicting):
    commit("printf 'a\\0' > 'odd\nname'", conflicting)
    commit("printf 'b\\0' > 'odd\nname'")
    assert refused(conflicting).endswith("merge main`:\n  file\n  odd\\nname")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "in_the_way", "name"),
    [
        ("echo new > file", "echo mine > file", "file"),
        ("echo new > file", "echo mine > file; git add file", "file"),
        ("git rm -q file", "echo mine > file", "file"),
        ("echo new > new", "echo mine > new", "new"),
        ("echo new > .env; git add -f .env", "echo mine > .env", ".env"),
        ("mkdir .env; echo new > .env/x; git add -f .env", "echo mine > .env", ".env"),
        ("git rm -qr src; echo new > src", "echo mine > src/.env", "src/.env"),
    ],
)
def test_what_is_in_the_way_in_the_checkout_is_named_and_kept(tree, ours, in_the_way, name):
    commit(ours, tree)
    commit("echo 1 > other")
    shell(f"git config merge.autostash true; {in_the_way}")
    assert refused(tree, True).endswith(f"and merge again:\n  {name}")


@pytest.mark.parametrize(
    ("ours", "theirs", "name"),
    [("echo 1 > mine", ".env", ".env"), ("git mv src lib", "src/.env", "lib/.env")],
)
def test_an_ignored_file_in_the_worktree_is_not_overwritten(tree, ours, theirs, name):
    commit(f"{ours}; echo secret > {name}", tree)
    commit(f"echo public > {theirs}; git add -f {theirs}")
    assert refused(tree).endswith(f"and merge again:\n  {name}")


@pytest.mark.slow
def test_a_check_does_not_pass_thanks_to_files_that_stay_behind(repository):
    commit("printf '%s\\n' lib/ data/ build/ node_modules/ '*.log' '*.xml' .env > .gitignore")
    tree = new_worktree("work")
    commit("echo 'from lib import util' > app.py; touch src/index.ts", tree)
    ordinary = "node_modules/a.js build/a.js lib/index.js run.log .env data/a.gcno"
    needed = ["data/schema.json", "lib/util.py", "snapshot", "src/build/a.txt"]
    shell("mkdir lib data build node_modules src/build", tree)
    shell(
        f"echo 1 | tee {ordinary} report.xml data/unread.csv data/schema.json lib/util.py src/build/a.txt",
        tree,
    )
    check = f"{sys.executable} app.py; cat {ordinary} data/s* src/build/*; echo 2 > report.xml"
    check += "; cat snap* || ! echo 1 > snap''shot"
    shell(f"{sys.executable} -m py_compile lib/util.py", tree)
    shell("echo 1 > data/util.js", tree)  # Only its name is that of an import.
    assert refused(tree, goes_forward=True, check=check) == "the check failed"
    assert refused(tree, check=check).split()[-5:] == ["git:", *needed]
    shell(f"git add -f {' '.join(needed[1:])}; cp -r data {repository}", tree)
    check += "; test -e made || echo 1 > made; cat made"
    os.utime(unread := tree / "data/unread.csv", (2000, 1000))
    merge(tree, check=check)
    assert (unread.stat().st_atime, unread.stat().st_mtime) == (2000, 1000)
    commit("echo more > file", tree)
    merge(tree, check=check)
    assert shell("cat file lib/util.py") == "more\n1"


def test_a_copied_secret_that_is_no_longer_ignored_is_not_committed(repository):
    shell("echo secret > .env; echo .env > .worktreeinclude")
    shell("echo build > .gitignore", tree := new_worktree("work"))
    merge(tree)
    shell("echo more >> .env", tree)
    assert refused(tree).endswith("to have them merged:\n  .env") and not shell("git ls-files .env")


def test_a_failed_check_keeps_the_base_in_the_worktree_and_undoes_nothing(diverged):
    shell("echo secret > .env", diverged)
    commit("echo out > .gitignore")
    check = "echo 1 > junk; echo 2 > file; echo 3 > out; rm mine; false"
    assert refused(diverged, True, check=check) == "the check failed"
    assert (
        shell("cat junk file out src/code; git merge-base --is-ancestor main HEAD", diverged)
        == "1\n2\n3\ntheirs"
    )
    assert merge(diverged).news[-1].endswith("a check or a merge:\n  .env\n  junk")
    assert shell("cat file; git ls-files .env junk out mine") == "2"


def test_new_files_of_a_check_or_a_hook_stay_out_and_their_edits_are_work(diverged):
    hook("post-merge", "test -d .git || echo hook | tee file hooked")
    check = "grep -q hook file; date +%N > junk; echo formatted > mine"
    assert refused(diverged, True, check=check).endswith("try again:\n  mine")
    others = merge(diverged, check=check)
    assert others.checked == [shell("git rev-parse main^{tree}")]
    assert shell("cat file mine; git ls-files junk hooked") == "hook\nformatted"
    assert "2 left-out files (hooked, junk)" in remove_merged(str(diverged), discard=False)
    shell("echo by hand > junk", diverged)
    assert "1 edited or untracked file (junk)" in remove_merged(str(diverged), discard=True)


def test_work_that_is_done_during_the_check_stops_the_merge_and_stays(diverged):
    base, own = shell("git rev-parse main"), shell("git rev-parse work")
    others = Scripted(diverged, check="echo later > mine")
    others.disturbed_by = "task_1 is busy"
    assert refusal(merge, diverged, others=others).message == "task_1 is busy"
    assert shell("git rev-parse HEAD~; git status --porcelain", diverged) == f"{own}\n M mine"
    assert "another commit" in refusal(merge, diverged, check="git commit -q --allow-empty -m late").message
    assert shell("git rev-parse main; git log -1 --format=%s work") == f"{base}\nlate"


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.slow
def test_a_base_that_moves_meanwhile_is_brought_in_and_checked_again(diverged, repository, squash):
    move = f"cd {repository}; test -e late || {{ echo 1 > late; git add late; git commit -qm late; }}"
    others = merge(diverged, squash, check=move)
    assert len(others.checked) == 2 and others.checked[1] == shell("git rev-parse main^{tree}")
    assert shell("git ls-files late mine; git status --porcelain") == "late\nmine"


@pytest.mark.parametrize("place", ["nowhere", "another worktree"])
def test_the_base_need_not_be_in_the_main_checkout(diverged, place):
    shell("git switch -qc other; echo dirty > mine")
    if place != "nowhere":
        shell("git worktree add -q ../second main")
    before = state()
    merge(diverged)
    assert state() == before and shell("git show main:mine") == "ours"
    assert place == "nowhere" or shell("cat mine; git status --porcelain", "../second") == "ours"


def test_a_main_checkout_with_a_separate_git_directory_is_found(repository):
    shell("git init -q --separate-git-dir ../separate")
    shell("echo 1 > new", tree := new_worktree("work"))
    merge(tree)
    assert shell("cat new; git status --porcelain") == "1"


@pytest.mark.parametrize(
    ("line", "in_worktree", "cause"),
    [
        ("git rebase -q --exec false HEAD~ || :", False, "a rebase of main is under way"),
        ("git commit -q --allow-empty -m x; git bisect start HEAD HEAD~2", False, "a bisection of main"),
        ("git merge -q --no-commit work", False, "a merge is under way"),
        ("git rebase -q --exec false HEAD~ || :", True, "a rebase is under way"),
        (
            "git merge -q --no-commit $(git commit-tree -p main -m x HEAD^{tree})",
            True,
            "a merge is under way",
        ),
        ("git init -q inner", True, "move the folder:\n  inner/"),
        (f"{BLOCK} >> file", True, "commit them yourself:\n  file"),
    ],
)
@pytest.mark.slow
def test_unfinished_business_refuses_the_merge(diverged, line, in_worktree, cause):
    shell(line, diverged if in_worktree else ".")
    assert cause in refused(diverged)


@pytest.mark.parametrize(
    ("name", "is_committed", "squash"),
    [
        ("pre-commit", False, False),
        ("pre-merge-commit", True, False),
        ("commit-msg", True, False),
        ("pre-commit", True, True),
    ],
)
@pytest.mark.slow
def test_a_failing_hook_changes_nothing(diverged, name, is_committed, squash):
    if not is_committed:
        shell("echo 1 | tee staged new; git add staged; echo 2 > staged", diverged)
    hook(name, "echo not today; exit 1")
    assert "not today" in refused(diverged, squash, squash=squash)
    assert shell("git branch --show-current", diverged) == "work"


def test_a_fast_forward_that_fails_half_way_is_taken_back(diverged):
    commit("git rm -q file; mkdir file; echo 1 > file/inner", diverged)
    shell("echo mine > src/code; git add src/code")
    hook("reference-transaction", "! grep -q refs/heads/main")
    assert "git could not move main" in refused(diverged, True)


def test_only_a_commit_needs_a_user_name(tree, repository):
    commit("echo 1 > first", tree)
    (repository.parent / "gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    merge(tree)
    shell("echo 2 > second", tree)
    assert Path("first").exists() and "git config --global user.name NAME" in refused(tree)


@pytest.mark.slow
def test_no_setting_makes_it_stash_squash_drop_a_side_or_hang(diverged, repository, monkeypatch):
    shell(
        "git config merge.ff only; git config merge.autostash true; git config pull.twohead ours;"
        "git config branch.main.mergeoptions '--squash'; git config branch.work.mergeoptions '-s ours --no-commit';"
        "git config core.editor 'sleep 100;:'; git config commit.cleanup strip; git config core.commentChar t"
    )
    shell("echo 1 > new", diverged)
    pids = repository.parent / "daemons"
    for name in ("pre-commit", "post-merge"):
        hook(name, f"read answer; sleep 100 & echo $! >> {pids}")
    try:
        with turn_to_merge(".git", pytest.fail):
            merge(diverged)
        with turn_to_merge(".git", lambda: pytest.fail("a daemon has the lock")):
            assert shell("cat mine new src/code; git stash list; git status --porcelain") == "ours\n1\ntheirs"
        assert shell("git rev-parse main") == shell("git rev-parse work")
    finally:
        for pid in map(int, pids.read_text().split()):
            psutil.Process(pid).kill()


@pytest.mark.slow
def test_a_recorded_resolution_is_not_reused_and_a_signature_is_not_skipped(conflicting):
    shell("git config rerere.enabled true; git config rerere.autoUpdate true")
    shell("git merge main || :; echo both > file; git commit -qam x; git reset -q --hard HEAD~", conflicting)
    assert refused(conflicting).endswith("\n  file")
    shell("git config commit.gpgSign true; git config gpg.program false")
    assert "failed to sign" in refused(conflicting, True, agent=["echo both > file"])


@pytest.mark.slow
def test_a_squash_is_one_commit_and_the_branch_can_be_merged_again(diverged):
    before = shell("git rev-parse main")
    shell("echo 1 > file", diverged)
    merge(diverged, squash=True)
    assert shell("git log -1 --format='%P %s'") == f"{before} the work"
    for squash in (False, True):
        assert merge(diverged, squash).news[-1].startswith("Nothing to merge")
    shell("echo 2 > file", diverged)
    merge(diverged)
    assert shell(f"cat file mine; git rev-list --count {before}..") == "2\nours\n2"


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.slow
def test_a_detached_worktree_is_merged_where_it_stands(diverged, squash):
    shell("git switch -q --detach", diverged)
    commit("echo 1 > detached", diverged)
    assert refused(diverged, True, squash=squash, check="false") == "the check failed"
    merge(diverged, squash)
    assert shell("cat detached mine") == "1\nours"


def test_with_nothing_to_merge_nothing_is_checked_or_moved(tree):
    commit("echo 1 > other")
    before = state()
    assert merge(tree, check="false").news == ["Nothing to merge: main has all of this work."]
    assert state() == before
    assert "base gone is gone" in refusal(merge, tree, base="gone").message


@pytest.mark.slow
def test_a_submodule_that_is_behind_does_not_undo_the_bases_update(repository):
    git = "git -c protocol.file.allow=always"
    commit(f"git clone -q . ../library; {git} submodule -q add ../library")
    shell(f"{git} submodule -q update --init; echo 1 > new", tree := new_worktree("work"))
    commit("git -C library commit -q --allow-empty -m newer")
    wanted = shell("git rev-parse main:library")
    assert "old commits of submodules" in refused(tree, True, check="true")
    merge(tree)
    assert merge(tree).news[-1].startswith("Nothing to merge")
    assert shell("cat new; git rev-parse main:library") == f"1\n{wanted}"
    shell(
        "git config --global protocol.file.allow always; git -C ../library fetch -q $PWD/library HEAD:newer"
    )
    shell("git submodule -q update; echo 2 > new", tree)
    commit(
        "git -C library commit -q --allow-empty -m newest; git -C ../library fetch -q $PWD/library HEAD:newer"
    )
    merge(tree, check=f"test $(git -C library rev-parse HEAD) = {shell('git rev-parse main:library')}")
    shell("echo edit > library/file", tree)
    assert refused(tree).endswith("move the folder:\n  library")


def test_merges_take_turns(diverged):
    shell("echo 2 > second", second := new_worktree("second"))
    waiting = threading.Event()

    def merge_second():
        with turn_to_merge(".git", waiting.set):
            merge(second)

    with turn_to_merge(".git", pytest.fail):
        (thread := threading.Thread(target=merge_second)).start()
        assert waiting.wait(DEADLINE)
        merge(diverged)
        assert not Path("second").exists()
    thread.join(DEADLINE)
    assert shell("cat mine second") == "ours\n2"


# The agent's help


@pytest.mark.slow
def test_the_agent_gets_the_markers_and_then_the_failure(conflicting):
    agent = [
        "grep -q '^<<<<<<<' file; git add file",
        "sed -i.old '/^[<>]/d' file; rm file.old; git add file",
        "echo both > file",
        "echo 1 > needed; git add needed; git commit -qm mine",
    ]
    others = merge(conflicting, agent=agent, check="echo 1 > junk; test -e needed")
    assert others.asked == [["file"], ["file"], ["file"], "check"]
    assert shell("cat file src/code; git ls-files junk needed") == "both\ntheirs\nneeded"
    assert "=======" not in shell("git log --all -p -m")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("git add -A", "--abort`:\n  file"),
        ("git add -A; git commit -qm done", "with its markers; remove them:\n  file"),
        ("cp file copy; echo both > file", "--abort`:\n  copy"),
        ("echo both > file", "and still the check failed"),
        ("git merge --abort", "and still the worktree conflicts with main"),
    ],
)
def test_the_next_merge_goes_on_from_where_an_agent_failed(conflicting, line, cause):
    message = refused(conflicting, True, agent=[f"echo idea > notes; {line}"], check="false")
    assert message.startswith("the agent was asked 1 time") and cause in message
    merge(conflicting, agent=["rm -f copy; echo both > file"])
    assert shell("cat file notes src/code") == "both\nidea\ntheirs"


def test_an_agent_that_throws_the_work_away_has_not_resolved_anything(conflicting):
    follow_advice(refused(conflicting, True, agent=["git reset -q --hard main"]))
    assert shell("cat file", conflicting) == "ours"


def test_a_conflict_without_markers_stands_until_the_agent_touches_the_file(tree):
    commit("printf 'a\\0' > image; echo ours > file", tree)
    commit("printf 'b\\0' > image; git rm -q file")
    others = merge(tree, agent=[":", "git add image", "rm file"])
    assert others.asked == [["file", "image"], ["file", "image"], ["file"]]
    assert Path("image").read_bytes() == b"a\0" and not Path("file").exists()


@pytest.mark.slow
def test_lines_like_markers_that_one_side_has_are_merged(tree):
    commit(f"echo ours > file; {BLOCK} > our-fixture", tree)
    shell("git mv our-fixture renamed; printf 'Title\\n=======\\n' > page.rst", tree)
    commit(f"{BLOCK} | tee file > their-fixture")
    merge(tree, agent=["git show main:file > file; echo ours >> file"])
    assert shell("git grep -l '^<<<<<<<' main") == "main:file\nmain:renamed\nmain:their-fixture"


def test_markers_that_an_earlier_merge_committed_are_refused(conflicting):
    shell("git merge main || git commit -qam careless", conflicting)
    assert refused(conflicting).endswith("remove them:\n  file")


# Kills

PROGRAM = """
import signal, sys
sys.path.insert(0, {support!r})
from scripted_merge import merge
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
merge({tree!r}, **{options!r})
"""


def merge_until_signalled(tree, **options):
    """Runs a merge in a process group of its own, which a hook, a filter, the check or the agent signals."""
    program = PROGRAM.format(support=str(SUPPORT), tree=str(tree), options=options)
    done = subprocess.run([sys.executable, "-c", program], start_new_session=True, timeout=DEADLINE)
    assert done.returncode in (-9, 143)


@pytest.mark.parametrize("size", [0, 4096, 5000])
@pytest.mark.slow
def test_a_file_that_git_had_half_written_is_mended_and_the_users_later_edits_stay(tree, size):
    commit("seq 9 | tee shortened edited")
    shell("git merge -q main; seq 5000 | tee file new shortened edited z", tree)
    shell(
        f"echo 'z filter=trap' > .git/info/attributes; git config filter.trap.smudge {hook('trap', 'kill -9 0')}"
    )
    merge_until_signalled(tree)
    shell(f"rm .git/info/attributes; truncate -s {size} file new; seq 8 > shortened; echo mine > edited")
    message = refusal(merge, tree).message
    assert "index.lock`" in message and Path(".git/index.lock").exists()
    follow_advice(message)
    assert refusal(merge, tree).message.endswith("and merge again:\n  edited\n  shortened")
    assert shell("git status --porcelain -unormal; cat edited") == "M edited\n M shortened\nmine"
    shell("git checkout -q .")
    merge(tree)
    assert shell("git status --porcelain -unormal; tail -qn1 file new") == "5000\n5000"


def test_a_landing_that_the_user_has_taken_back_is_not_mended(tree):
    shell("echo 1 > new", tree)
    trap = hook("post-merge", "kill -9 0")
    merge_until_signalled(tree)
    trap.unlink()
    shell("git reset -q --soft HEAD~; echo 1 > other", ".")
    merge(new_worktree("second"))
    assert shell("git status --porcelain; cat new") == "A  new\n1"


@pytest.mark.slow
def test_after_a_check_that_was_killed_all_new_files_are_work(diverged):
    merge_until_signalled(diverged, check="echo 1 > unclear; kill -9 0")
    shell("echo later | tee mine notes", diverged)
    assert merge(diverged).news[0].endswith("new files:\n  notes\n  unclear")
    assert shell("cat mine notes") == "later\nlater"


def test_a_conflict_that_a_kill_left_is_committed_only_once_it_is_resolved(conflicting):
    merge_until_signalled(conflicting, agent=["echo half >> file; kill -9 0"])
    assert refused(conflicting).endswith("merge --abort`:\n  file")
    shell("echo both > file", conflicting)
    merge(conflicting)
    assert shell("cat file src/code") == "both\ntheirs"


def test_an_unfinished_cherry_pick_is_seen_in_a_reftable_too(conflicting):
    if git_is_at_least(2, 46):
        shell("git clone -q --ref-format=reftable . ../clone; cd ../clone; git branch -q other origin/work")
        os.chdir("../clone")
        shell("git reset -q --hard main", conflicting := new_worktree("picking"))
    shell(
        "git cherry-pick $(git branch --list other | grep . || echo main) || :; echo both > file; git add file",
        conflicting,
    )
    assert "a cherry-pick is under way" in refusal(merge, conflicting).message


@pytest.mark.slow
def test_sigterm_aborts_a_step_in_the_worktree_but_lets_the_base_finish_moving(diverged, repository):
    before = state(), state(diverged)
    hook("pre-merge-commit", f"echo $$ > {repository.parent}/hook; kill 0")
    merge_until_signalled(diverged)
    until(lambda: not is_alive(int((repository.parent / "hook").read_text())))
    assert (state(), state(diverged)) == before
    hook("pre-merge-commit", ":")
    hook("reference-transaction", "trap '' TERM; ! grep -q refs/heads/main || kill 0")
    merge_until_signalled(diverged)
    assert shell("cat mine; git status --porcelain -unormal; git rev-list --count main...work") == "ours\n0"


def test_sigterm_just_after_the_commit_leaves_the_index_in_step(tree):
    shell("echo 1 > new", tree)
    hook("post-commit", "kill 0")
    merge_until_signalled(tree)
    assert shell("git log -1 --format=%s; git status --porcelain -unormal", tree) == "the work"
