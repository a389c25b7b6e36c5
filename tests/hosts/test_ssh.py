"""How ssh is called, and that its stand-in fails in the ways that the real one does."""

import os
import select
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from harness import DEADLINE, Terminal, until

from sup.protocol.home import Home
from sup.supervisor import SupError
from sup.supervisor.hosts.ssh import close_master, control_path, explain_exit, login, ssh_argv

CHANGED_KEY = b"""@@@@@@@@@@@\r
@    WARNING: REMOTE HOST IDENTIFICATION HAS CHANGED!     @\r
Host key for box has changed and you have requested strict checking.\r
Host key verification failed.\r
"""
LOG_IN = """
import sys
from sup.supervisor.hosts import ssh
ssh.MASTER_PATIENCE = 1
ssh.login(*sys.argv[1:])
"""


def run(argv):
    return subprocess.run(argv, input=b"", capture_output=True, timeout=DEADLINE)


def failure(argv):
    done = run(argv)
    return explain_exit(done.returncode, done.stderr)


def start(argv):
    return subprocess.Popen(argv, bufsize=0, stdin=-1, stdout=-1, stderr=-1)


@pytest.mark.parametrize("address", ["", "-oProxyCommand=touch x", "-", "box -v", "box\n", "\x1b[2Jbox"])
def test_what_is_no_destination_is_refused(address):
    for call in (lambda: ssh_argv(address, "", ["true"]), lambda: login(address, "")):
        with pytest.raises(SupError, match="not an ssh destination") as refusal:
            call()
        assert refusal.value.message.isprintable()


def test_a_master_is_named_only_while_its_socket_is_there(sup):
    path = str(sup.work / "master")
    assert path not in ssh_argv("box", path, ["true"])
    with socket.socket(socket.AF_UNIX) as master:
        master.bind(path)
    argv = ssh_argv("box", path, ["true"])
    assert {path, "ControlMaster=no", "BatchMode=yes", "ServerAliveInterval=15", "ServerAliveCountMax=3"} < {
        *argv
    }
    assert "ConnectTimeout" not in " ".join(argv)


def test_a_control_path_is_short_plain_and_of_one_host_of_one_home():
    homes = ["/nowhere/a", "/nowhere/b", "/nowhere/" + "long" * 20, "/nowhere/%h ${HOME}", "/nowhere/é"]
    paths = [control_path(Home(home), name) for home in homes for name in ("box", "../" + "long" * 50)]
    assert len(set(paths)) == len(paths) and os.path.dirname(paths[0]) == homes[0]
    assert all(len(path) + 17 < 104 and path.isascii() and not {*path} & {*"%$ "} for path in paths)


@pytest.mark.parametrize(
    ("code", "stderr", "words", "kind"),
    [
        (255, b"u@box: Permission denied (publickey,keyboard-interactive).\r\n", "denied", "login"),
        (
            255,
            b"Permission denied (publickey).\nConnection closed by UNKNOWN port 65535\n",
            "denied",
            "login",
        ),
        (255, b"Host key verification failed.\r\n", "not known", "login"),
        (255, CHANGED_KEY, "has changed", "login"),
        (255, b"ssh: connect to host box port 22: Permission denied\r\n", "port 22", ""),
        (255, b"bash: /etc/x: Permission denied\n", "/etc/x", ""),
        (255, b"", "connection ended", ""),
        (1, b"git@forge: Permission denied (publickey).\n", "code 1", ""),
        (127, b"sh: 1: exec: /x/python: not found\n", "/x/python", "missing"),
        (1, b"Error while finding module (ModuleNotFoundError: No module named 'sup')", "'sup'", "missing"),
        (-9, b"", "signal 9", ""),
        pytest.param(3, b"\x1b]0;title\x07\x08\xff" * 500_000, "code 3", "", id="flood"),
    ],
)
def test_an_exit_is_explained_in_one_plain_line(code, stderr, words, kind):
    explained = explain_exit(code, stderr)
    assert words in explained.message and explained.message.isprintable() and len(explained.message) < 300
    assert (explained.needs_login, explained.is_missing) == (kind == "login", kind == "missing")


def test_words_arrive_as_they_are_and_variables_stay_behind(far, monkeypatch):
    box = far.host(bare=True)
    monkeypatch.setenv("SECRET", "1")
    words = ["a b", "$HOME", "", "it's", "\\", "two\nlines", "!!", "*", "%s", "`id`;", "é", "\udcff"]
    assert os.fsdecode(run(box.ssh("printf", r"%s\0", *words)).stdout).split("\0")[:-1] == words
    assert run(["ssh", "-T", "me@box", "-x", "echo", "a  b", "$HOME"]).stdout.decode() == f"a b {box.home}\n"
    variables = run(box.ssh("env")).stdout
    assert b"SSH_CONNECTION=" in variables and b"SECRET" not in variables
    assert failure(box.ssh("/no/such/python")).is_missing


def test_a_connection_waits_through_a_cut_and_ends_when_it_is_dropped(far):
    box = far.host(bare=True)
    with start(box.ssh("cat")) as link:
        link.stdin.write(b"a")
        assert link.stdout.read(1) == b"a"
        box.cut(timeout=0.1)
        link.stdin.write(b"b")
        assert failure(box.ssh("true")).message.endswith("timed out")
        box.cut(refuse=True)
        assert failure(box.ssh("true")).message.endswith("refused")
        assert not select.select([link.stdout], [], [], 0)[0]
        box.mend()
        assert link.stdout.read(1) == b"b"
        box.drop()
        assert link.wait(DEADLINE) == 255
    until(lambda: not box.processes())


def test_the_far_program_outlives_ssh_but_not_a_crash(far):
    box, other = far.host(bare=True), far.host("other", bare=True)
    script = "env -i sleep 1000 & echo; exec cat"
    with start(box.ssh("sh", "-c", script)) as link, start(other.ssh("sh", "-c", "echo; cat")) as other_link:
        assert link.stdout.readline() and other_link.stdout.readline()
        box.cut()
        link.kill()
        assert link.stdout.read() == b""
        until(lambda: {"cat", "sleep"} < {process.info["name"] for process in box.processes()})
        processes = box.processes()
        box.crash()
        until(lambda: not any(process.is_running() and process.status() != "zombie" for process in processes))
        assert other_link.communicate(b"alive")[0] == b"alive"


def test_a_login_lets_unattended_connections_in_and_replaces_a_dead_one(far):
    box = far.host(bare=True)
    box.ask_for_password()

    def log_in():
        shell = SimpleNamespace(
            spawn=lambda *argv, env, **options: subprocess.Popen(argv, env=os.environ | env, **options)
        )
        terminal = Terminal(shell, sys.executable, "-c", LOG_IN, "box", box.control_path)
        terminal.shows("password:")
        terminal.type("secret\n")
        terminal.finish()
        assert run(box.ssh("echo", "in")).stdout == b"in\n"

    assert failure(box.ssh("true")).needs_login
    log_in()
    assert login("box", box.control_path) is False
    box.deaden_masters()
    log_in()
    close_master(box.control_path)
    assert failure(box.ssh("true")).needs_login


def test_a_login_is_refused_inside_a_task_and_names_what_failed(far, sup, monkeypatch):
    box = far.host(bare=True)
    box.cut(refuse=True)
    with pytest.raises(SupError, match="could not log in to box"):
        login("box", box.control_path)
    monkeypatch.setenv("PATH", str(sup.work))
    with pytest.raises(SupError, match="install OpenSSH"):
        login("box", box.control_path)
    monkeypatch.setenv("SUP_TOKEN", "of-a-task")
    with pytest.raises(SupError, match="would end with that task"):
        login("box", box.control_path)
