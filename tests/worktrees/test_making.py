"""What a new worktree gets, where it lies, and what hooks cannot do to it."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import DEADLINE, Terminal, is_alive, until
from repositories import shell

from sup.supervisor import SupError
from sup.supervisor.git import git
from sup.supervisor.git.making import open_worktree
from sup.supervisor.git.marker import read_marker
from sup.supervisor.git.removal import ignored_files, remove_if_spare

pytestmark = pytest.mark.usefixtures("repository")

# A hook or filter that runs this says who it is, and then waits for ever.
HANG = 'echo $$ > "$GIT_CONFIG_GLOBAL.pid"; exec sleep 900'


def opened(name="w", base=None, cwd="."):
    with open_worktree(os.path.realpath(cwd), name, base) as worktree:
        return worktree


def refusal(*arguments, **options):
    with pytest.raises(SupError) as caught:
        opened(*arguments, **options)
    assert caught.value.code == "worktree"
    return caught.value.message


def hook(line):
    Path(".git/hooks/post-checkout").write_text(f"#!/bin/sh\n{line}\n")
    Path(".git/hooks/post-checkout").chmod(0o755)


def smudge(line):
    Path(".git/info/attributes").write_text("file filter=odd\n")
    for name, value in (("smudge", line), ("clean", "cat"), ("required", "true")):
        subprocess.run(["git", "config", f"filter.odd.{name}", value], check=True)


def hanging_pid():
    note = Path(os.environ["GIT_CONFIG_GLOBAL"] + ".pid")
    pid = int(until(lambda: note.exists() and note.read_text()))
    note.unlink()
    return pid


def assert_nothing_is_left():
    assert shell("git worktree list | wc -l; git branch --format='%(refname:short)'").split() == ["1", "main"]
    assert os.listdir(".sup/worktrees") == [".gitignore"] and ".sup" not in shell("cat .git/info/exclude")


def test_base_picks_the_start_and_only_a_local_branch_is_recorded():
    first = shell(
        "git branch dev; git tag v1; git commit -q --allow-empty -m two; git tag dev; git rev-parse v1"
    )
    for name, base, recorded in (("a", "dev", "dev"), ("b", "v1", "main"), ("c", ":/first", "main")):
        made = opened(name, base)
        assert (shell("git rev-parse HEAD", made.path), read_marker(made.path).base_branch) == (
            first,
            recorded,
        )
        assert ("not a local branch" in str(made.notices)) == (recorded == "main")
        assert opened(name, base).notices == []
    assert opened("a", "main").notices == ["the worktree a exists, so --base main is ignored"]
    shell("git branch old v1; git checkout -q --detach")
    old = opened("old", "main")
    assert "does not start anew" in old.notices[0] and read_marker(old.path).base_branch == "main"
    assert read_marker(opened("loose").path).base_branch is None
    for base in ("", "nothing", "--all", "^main", "main..dev", "HEAD:file"):
        assert "--base" in refusal("bad", base), base
    assert not shell("git branch --list bad")


def test_a_branch_of_a_remote_is_tracked_as_git_would():
    shell("git clone -q . ../up; cd ../up; git checkout -qb feature; git commit -q --allow-empty -m theirs")
    shell("for name in origin fork; do git remote add $name ../up; git fetch -q $name; done")
    assert "fork and origin each have" in refusal("feature")
    assert "did you mean fork/feature?" in refusal("w", "feature")
    shell("git config checkout.defaultRemote origin")
    made = opened("feature")
    assert made.notices == [
        "the new branch feature tracks origin/feature; it is 1 commit ahead of main, and 0 behind"
    ]
    assert (
        shell("git log -1 --format=%s; git rev-parse --abbrev-ref @{u}", made.path)
        == "theirs\norigin/feature"
    )
    assert remove_if_spare(made.path) is None and not shell("git branch --list feature")


def test_empty_submodules_are_told_of():
    shell("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),lib; git commit -qm lib")
    assert "1 empty submodule (lib)" in opened().notices[0]


def test_included_files_are_copied_and_keep_the_worktree_only_once_changed(repository):
    odd = os.fsdecode(b"keys/:a *\n\xc3\xa9")
    shell(
        "printf '.env*\\nkeys/\\n*.log\\n' > .gitignore; git commit -qam ignore; mkdir -m 700 keys keys/deep"
    )
    shell("echo K=1 | tee .env .env.prod src/.env keys/deep/tool a.log notes; chmod 750 keys/deep/tool")
    shell("ln -s ../.env keys/near; ln -s ../../outside keys/far; mkfifo keys/pipe; git init -q keys/clone")
    Path(odd).write_text("odd")
    Path(".worktreeinclude").write_bytes(
        b"\xef\xbb\xbf.env*\r\n# a comment\r\n!.env.prod\r\nkeys/\r\nnotes\r\n.sup"
    )
    opened("other")
    made = opened()
    path = Path(made.path)
    assert made.notices == [
        "did not copy 1 ignored file (keys/clone/): a repository is not copied",
        "what a task writes through 1 copied link (keys/far) changes the original",
    ]
    assert sorted(os.listdir(path)) == [".env", ".git", ".gitignore", "file", "keys", "src"]
    assert [(path / name).read_text() for name in (odd, "src/.env", "keys/near")] == ["odd", "K=1\n", "K=1\n"]
    assert [(path / name).stat().st_mode & 0o777 for name in ("keys", "keys/deep/tool")] == [0o700, 0o750]
    assert os.readlink(path / "keys/far") == str(repository.parent / "outside")
    assert ignored_files(made.path) == [] and remove_if_spare(opened("other").path) is None
    shell("echo K=2 > .env; mkdir keys/new; touch keys/new/a keys/new/b b.log; rm src/.env", path)
    assert ignored_files(made.path) == [".env", "b.log", "keys/new/"]
    assert (
        remove_if_spare(made.path).reason
        == "it has 3 ignored files (.env, b.log, keys/new/), which --discard gives up"
    )
    assert remove_if_spare(made.path, "ignored") is None


def test_a_copy_never_follows_a_link_replaces_a_file_or_becomes_committable(repository):
    shell("mkdir ../outside; git checkout -qb side; ln -s ../../../../outside conf; echo theirs > .env")
    shell(
        "git add -f conf .env; git commit -qm side; git checkout -q main; printf 'conf\\ntoken\\n' >> .gitignore"
    )
    shell("mkdir conf; echo mine | tee conf/key .env token; echo '*' > .worktreeinclude")
    made = opened("w", "side")
    assert "conf is a link" in made.notices[0] and "(token)" in made.notices[1]
    assert os.listdir("../outside") == [] and shell("cat .env; git status -suall", made.path) == "theirs"
    Path(".worktreeinclude").write_text(".env", encoding="utf-16")
    assert "save it as UTF-8" in opened("next").notices[0]
    Path(".worktreeinclude").write_bytes(b".env\rtoken\r")
    assert "save it with LF" in opened("last").notices[0]


def test_the_setup_is_due_until_it_has_succeeded_and_only_where_it_was_set_first():
    def run_setup(line):
        command = [sys.executable, "-P", "-m", "sup.supervisor.git.setup", "sh", line]
        return subprocess.Popen(command, cwd=path, stdout=subprocess.PIPE, text=True)

    shell("printf '[sup]\\nworktreeSetup = tracked\\n' > shared; git config include.path ../shared")
    assert opened("early").setup is None
    shell("git config sup.worktreeSetup make")
    path = opened().path
    for line, code in (("exit 3", 3), ("kill -TERM $$", -signal.SIGTERM)):
        with run_setup(line) as process:
            assert process.wait(DEADLINE) == code
    assert (opened().setup, opened("early").setup) == ("make", None)
    with run_setup("echo ran") as one, run_setup("echo ran") as other:
        assert one.stdout.read() + other.stdout.read() == "ran\n"
    assert (one.returncode, other.returncode, opened().setup) == (0, 0, None)


def test_repositories_share_a_folder_inside_a_third_and_only_worktrees_are_hidden(repository, monkeypatch):
    home = repository.parent / "dots"
    monkeypatch.setenv("HOME", str(home))
    shell("git init -q ../dots; git clone -q . ../second; git config --global sup.worktreeDir '~/my [trees]'")
    shell("mkdir 'my [trees]'; touch 'my [trees]/notes'; printf mine > .git/info/exclude", home)
    first, second, nested = opened(), opened(cwd="../second"), opened("x/y", cwd="../second")
    assert first.path == f"{home}/my [trees]/w" and second.path.startswith(f"{home}/my [trees]/second-")
    assert opened(cwd="../second").path == second.path
    assert shell("git status -suall", home) == '?? "my [trees]/notes"'
    assert [remove_if_spare(made.path) for made in (first, second, nested)] == [None] * 3
    assert shell("cat .git/info/exclude", home) == "mine" and not (home / "my [trees]/x").exists()


def test_a_folder_in_the_checkout_stays_hidden_and_an_unfit_one_is_refused(repository):
    opened("default")
    shell("git config sup.worktreeDir src; git clean -qfdx")
    assert opened(cwd="src").path == f"{repository}/src/w"
    assert opened("code").path.startswith(f"{repository}/src/work-")
    assert shell("git status -suall; cat src/code") == "old"
    shell("echo '!*/' >> .gitignore")
    assert "add /src/w/ to the end of its .gitignore" in opened().notices[0]
    for folder in (".", ".git/worktrees", "~nobody-at-all/x"):
        subprocess.run(["git", "config", "sup.worktreeDir", folder], check=True)
        assert folder in refusal("next")


@pytest.mark.parametrize("install", [hook, smudge])
def test_a_hook_or_filter_that_fails_or_hangs_leaves_nothing(install, monkeypatch):
    install("touch litter; echo lfs is missing >&2; exit 2")
    assert "lfs is missing" in refusal("a/b")
    assert_nothing_is_left()
    install(f"trap '' TERM; {HANG}")
    monkeypatch.setattr(git, "TIME_LIMIT", 1.5)
    assert "did not end within" in refusal()
    pid = hanging_pid()
    until(lambda: not is_alive(pid))
    assert_nothing_is_left()


def test_a_slow_and_silent_hook_is_told_of_and_its_daemon_holds_up_nothing(repository, monkeypatch, caplog):
    assert git.TIME_LIMIT >= 3600
    monkeypatch.setattr(git, "TELL_AFTER", 0.2)
    os.mkfifo(gate := repository.parent / "gate")
    hook(f"cat; sh -c '{HANG}' & cat {gate}")
    with ThreadPoolExecutor(1) as pool:
        making = pool.submit(opened)
        daemon = hanging_pid()
        try:
            try:
                until(
                    lambda: "git worktree, or a hook or filter that it runs, is taking a while" in caplog.text
                )
            finally:
                gate.write_text("")
            assert remove_if_spare(making.result(DEADLINE).path).reason == f"process {daemon} works in it"
        finally:
            os.kill(daemon, signal.SIGKILL)


def test_the_wait_for_the_lock_ends(monkeypatch):
    monkeypatch.setattr(git, "LOCK_LIMIT", 0.1)
    with git.folder_lock(".git"):
        assert "another sup command is at work" in refusal()


def test_a_hook_gets_no_terminal_and_ctrl_c_takes_everything_back(sup):
    hook(f"read answer < /dev/tty; {HANG}")
    terminal = Terminal(sup, "run", "--worktree", "w", "true")
    pid = hanging_pid()
    terminal.interrupt()
    until(lambda: not is_alive(pid))
    assert_nothing_is_left()


@pytest.mark.parametrize(("install", "is_used"), [(hook, False), (smudge, False), (hook, True)])
def test_what_a_killed_command_left_is_mended_at_the_next_use(sup, install, is_used):
    install(HANG)
    command = sup.spawn("run", "--worktree", "w", "true")
    pid = hanging_pid()
    command.kill()
    until(lambda: not is_alive(pid))
    smudge("cat")
    hook("echo ran > $(git rev-parse --git-dir)/hooked")
    shell("echo .env | tee .env > .worktreeinclude" + "; echo mine > .sup/worktrees/w/file" * is_used)
    made = opened()
    assert (made.is_new, read_marker(made.path).made_branch) == (not is_used, True)
    found = shell("cat file .env $(git rev-parse --git-dir)/hooked", made.path)
    assert found.split() == ["mine" if is_used else "old", ".env", "ran"]


def test_the_common_directory_is_the_one_that_git_names():
    shell("git worktree add -q ../linked; git clone -q --bare . ../bare; ln -s linked ../alias")
    shell(
        "git clone -q --separate-git-dir ../apart.git . ../apart; git -C ../bare worktree add -q ../of-bare"
    )
    shell("mkdir -p src/.git; touch src/.git/HEAD")
    for place in (".", "src", ".git", "../alias", "../linked/src", "../bare", "../of-bare", "../apart"):
        named = shell("git rev-parse --path-format=absolute --git-common-dir", place)
        assert git.Git(place).common_directory() == named, place
