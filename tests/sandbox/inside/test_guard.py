"""What a sandbox lets a task change, read and signal."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from agents import script
from harness import DEADLINE
from probes import refusal
from repositories import follow_advice, new_worktree, shell

SETFCAP = 1 << 31


def test_an_accident_stays_in_the_worktree_and_spares_its_commits(sup, inside, home):
    sibling = new_worktree("sibling")
    shell("git branch other; mkdir ~/papers; echo mine | tee ~/papers/a ~/.profile; echo edit > file")
    state = (
        "find ~ -type f ! -path '*/w/*' ! -name w ! -name exclude ! -path '*/objects/*' | sort | xargs cksum"
    )
    inside("true")
    before = shell(state)
    accidents = f"""
        echo new > new; git add new; git commit -qm inside; git branch -D other
        git -C ~/project reset --hard; git -C ~/project branch -D other; git config --global user.name other
        echo x >> ~/.profile; echo x > .git; mv .git moved; rm -f .git; rm -rf {sibling} ~/papers ~/project/.git ~
        grep CapEff /proc/self/status; git log -1 --format=%s
    """
    assert inside(accidents).split()[-2:] == [f"{0 if os.getuid() else SETFCAP:016x}", "inside"]
    assert shell(state) == before
    assert shell("git show w:new") == "new" and shell("git fsck") == ""
    follow_advice(sup.cli("merge", "last", code=1).stderr)
    assert shell("cat .sup/worktrees/w/new") == "new"


def test_it_signals_only_its_own_processes(sup, inside):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as decoy:
        neighbour = sup.client.run(["sleep", "100"], worktree="w", sandbox=True)
        supervisor = sup.supervisor_pid()
        line = f"sleep 100 & kill -9 {decoy.pid}; pkill -9 -f '[p]ython'; kill -9 -1; wait $!; echo $?"
        assert inside(line) == "137"
        assert decoy.poll() is None and sup.supervisor_pid() == supervisor
        assert sup.client.get(neighbour).status == "running"
        decoy.kill()


def test_keys_sockets_and_sups_home_are_out_of_reach(sup, agents, inside, home, monkeypatch):
    shell("mkdir -p .ssh dotfiles/aws .config/gh .config/tool .claude .local/state/app private", home)
    shell("ln -s dotfiles/aws .aws; ln -s ../dotfiles/key .ssh/linked", home)
    secrets = ".ssh/id dotfiles/aws/key dotfiles/key .config/gh/hosts .netrc .claude/a"
    shell(f"echo secret | tee {secrets} .claude.json private/a project/.env .local/state/app/a", home)
    shell(" echo plain > .config/tool/a", home)
    agents.configure(sandbox={"hidden": ["~/private", "~/project/.env"]})
    monkeypatch.setenv("SSH_AUTH_SOCK", str(address := home.parent / "agent"))
    with socket.socket(socket.AF_UNIX) as decoy:
        decoy.bind(str(address))
        line = f"grep -Rs secre[t] ~; cat ~/.config/tool/a; ls -A {sup.home} {address}; echo $SSH_AUTH_SOCK"
        assert inside(line) == "plain"
    moved = {"SUP_CONFIG": os.devnull}
    assert inside("ls ~/private || true", sandbox=None, env=moved) == ""
    assert "does not work inside a sandbox" in inside("sup kill --all 2>&1", code=1)


def test_a_home_of_sups_outside_the_scratch_folders_is_hidden_too(sup, inside, home):
    shell("mkdir ~/papers")
    other = {"SUP_HOME": str(home / "papers/sup")}
    try:
        assert (
            sup.cli("run", "-f", "--worktree", "w", "--sandbox", "ls -A ~/papers/sup", env=other).stdout == ""
        )
    finally:
        sup.cli("daemon", "stop", env=other)


def test_it_has_files_of_its_own_and_those_that_the_settings_add(sup, agents, inside, home):
    shell("mkdir -p ~/.cache/shared ~/.cargo/bin; ln -s project ~/link; echo tool > ~/.cargo/bin/tool")
    agents.configure(sandbox={"writable": ["~/data", "~/.cache/shared"]})
    own = "~/.cache/a ~/.tool ~/.cargo/registry/a $TMPDIR/a"
    inside(
        f"mkdir -p ~/.cargo/registry; touch {own} /tmp/a ~/data/a ~/.cache/shared/a ~/link/.sup/worktrees/w/a"
    )
    assert inside(f"cat {own} ~/.cargo/bin/tool") == "tool"
    assert shell(
        "find . -name a ! -path '*/.git/*' -o -name .tool ! -path '*/.git/*' | sort", home
    ).split() == [
        "./.cache/shared/a",
        "./data/a",
        "./project/.sup/worktrees/w/a",
    ]
    inside("! test -e ~/.tool", "other")


def test_what_was_made_inside_cannot_lead_the_next_start_astray(inside, home):
    shell("mkdir ~/papers")
    inside("ln -s ~/papers ~/.local; mkdir ~/.later")
    shell("mkdir -p ~/.local/state ~/.local/bin; echo mine > ~/.later")
    assert inside("cat ~/.later; ls ~/.local").split() == ["mine", "bin", "state"]
    assert os.listdir(home / "papers") == []


def test_a_program_in_a_scratch_folder_is_found(inside, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        shell(
            "mkdir bin; echo data > data; printf '#!/bin/sh\\ncat $(dirname $0)/../data' > bin/tool", folder
        )
        Path(folder, "bin/tool").chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
        assert inside(f"tool; ! touch {folder}/new") == "data"


@pytest.mark.parametrize("variable", [None, "LOGIN_FOLDER"])
def test_an_agent_keeps_its_settings_and_refreshes_its_login(sup, agents, home, variable):
    shell("mkdir .mine; echo old | tee .mine/auth .mine/settings .mine/history .mine.json", home)
    files = {"folders": ["~/.mine", "~/.scripted"], "settings": ["~/.mine/settings", "~/.mine/hooks"]}
    files |= {"copies": ["~/.mine.json"], "login": ["~/.mine/auth"]} | (
        {"login_variable": variable} if variable else {}
    )
    agents.define("scripted", sandbox=files)
    task = agents.start(worktree="w", sandbox=True)
    agents.rest(task)
    shell("echo outside | tee a b; mv a auth; mv b settings", home / ".mine")
    login = "$LOGIN_FOLDER/auth" if variable else "$(readlink -f ~/.mine/auth)"
    line = f"""cat {login} ~/.mine/settings ~/.mine.json; cat ~/.mine/history
        cat $(dirname {login})/history; echo inside > {login}.new
        mv {login}.new {login}; echo x | tee ~/.mine/settings ~/.mine/hooks ~/.mine.json $(dirname {login})/history"""
    assert "outside\nold\nold\n" in agents.ask(task, ("run", f"exec 2>/dev/null; {line}"))
    assert shell("cat .mine/* .mine.json", home).split() == ["inside", "old", "outside", "old"]
    sup.client.kill(task)
    agents.define("careless", sandbox={"login": ["~/.mine.json"]})
    assert "cannot be shared" in refusal(agents.start, agent="careless", worktree="w").message
    assert sup.client.wait(agents.start(script(("run", "true")), worktree="w"), DEADLINE).sandbox
