"""Reaches hosts, and installs sup on them, through a real ssh and sshd."""

import json
import os
import re
import sys
import zipfile
from collections import Counter
from types import SimpleNamespace

import pytest
from cluster import PASSWORD
from harness import Terminal, until

from sup.protocol import codec
from sup.protocol.hosts import Destination
from sup.supervisor.hosts.install import InstallRequest, InstallResult, build_id
from sup.supervisor.hosts.ssh import explain_exit, ssh_argv

PRINT_WORDS = ["/usr/bin/printf", r"%s\0"]
WORDS = [
    "a b",
    "$HOME",
    "",
    "it's",
    '"',
    "\\",
    "\\\\n",
    "two\nlines",
    "!!",
    "*",
    "~",
    "%s",
    "`id`;",
    "é",
    "\udcff",
    "-n",
]
CALL = "from sup.supervisor.hosts import ssh; ssh.MASTER_PATIENCE = 2; print(ssh.{})"
INSTALL_BRIEFLY = """
import sys
from sup.supervisor.hosts import install
install.GREETING_PATIENCE = 1
try:
    install.install(install.Destination(address="vault"), "0123abcd", sys.argv[1], print)
except install.SupError as error:
    print(error)
"""
READ_PACKAGES = """
import sys
from sup.supervisor import SupError
from sup.supervisor.hosts import install
{}
install.REQUIRED = ["psutil"]
names = ["manylinux_2_28_riscv64", "manylinux_2_27_riscv64"]
platform = install.Platform(minor=12, abi="cp312", system="linux", machine="riscv64", names=names)
try:
    print(install.read_packages(platform, False, print)["psutil/__init__.py"].decode())
except SupError as error:
    print(error)
"""


def master_of(laptop):
    return str(laptop.home / "master")


def ssh(laptop, address, *remote, **options):
    return laptop.run(*ssh_argv(address, master_of(laptop), list(remote)), text=False, **options)


def failure(laptop, address, *remote):
    done = ssh(laptop, address, *remote, code=None)
    return explain_exit(done.returncode, done.stderr)


def install(laptop, address, python=None):
    request = InstallRequest(Destination(address=address, python=python), "0123abcd", master_of(laptop))
    program = (sys.executable, "-P", "-m", "sup.supervisor.hosts.install")
    # It may run pip, which takes long on a busy machine.
    done = laptop.run(*program, input=codec.encode(request), timeout=300)
    return codec.decode(InstallResult, json.loads(done.stdout))


def far_sup(laptop, address, installation, *arguments):
    program = installation.python.replace("/bin/python", "/commands/sup")
    return ssh(laptop, address, "env", f"SUP_HOME={installation.home}", program, *arguments).stdout.decode()


@pytest.mark.slow
@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", "tcsh", "bsd-csh"])
def test_every_login_shell_passes_on_the_same_words(cluster, laptop, shell):
    cluster.add("box", shell=f"/usr/bin/{shell}")
    printed = ssh(laptop, "box", *PRINT_WORDS, *WORDS).stdout
    assert os.fsdecode(printed).split("\0")[:-1] == WORDS
    assert failure(laptop, "box", "/no/such/python").is_missing
    # The installer's command is the longest that sup sends.
    assert "/no/such/python on box is missing" in install(laptop, "box", "/no/such/python").failure.message


def test_the_users_configuration_names_the_host_but_cannot_spoil_the_pipes(cluster, laptop, box):
    cluster.add("gate")
    settings = ["HostName box", "ProxyJump gate", "RequestTTY force", "RemoteCommand tmux", "StdinNull yes"]
    settings += ["PermitLocalCommand yes", "LocalCommand echo hello", "SessionType none", "LogLevel QUIET"]
    settings += ["ForkAfterAuthentication yes", "RemoteForward 22 localhost:22", "ExitOnForwardFailure yes"]
    settings += ["ControlMaster auto", "ControlPersist yes", "ControlPath ~/users-master"]
    (laptop.home / ".ssh/config").write_text("\n".join(["Host alias", *settings, ""]))
    data = bytes(range(256)) + b"\n~.\n"
    assert ssh(laptop, "alias", "sh", "-c", "hostname; cat", input=data).stdout == b"box\n" + data
    assert not (laptop.home / "users-master").exists()


@pytest.mark.slow
def test_the_users_own_master_is_used(laptop, box):
    (laptop.home / ".ssh/config").write_text("ControlPath ~/users-master\n")
    laptop.run("ssh", "-o", "ControlPersist=yes", "-fNM", "box")
    (box.home / ".ssh/authorized_keys").unlink()
    assert ssh(laptop, "box", "hostname").stdout == b"box\n"


@pytest.mark.slow
def test_a_master_that_has_no_session_left_is_passed_by(laptop, box):
    laptop.run(sys.executable, "-c", CALL.format(f"login('box', {master_of(laptop)!r})"))
    argv = ssh_argv("box", master_of(laptop), ["sh", "-c", "echo $SSH_CLIENT; exec sleep 1000"])
    sessions = [laptop.start(*argv) for _ in range(11)]
    clients = Counter(session.stdout.readline() for session in sessions)
    assert sorted(clients.values()) == [1, 10] and "" not in clients


def test_failures_are_told_apart(cluster, laptop, box):
    assert "Could not resolve" in failure(laptop, "nowhere", "true").message
    assert failure(laptop, "ssh://box:23", "true").message.endswith("Connection refused")
    for script in ("exit 255", "kill -9 $$"):
        assert not failure(laptop, "box", "sh", "-c", f"echo x: Permission denied >&2; {script}").needs_login
    refused = failure(laptop, "stranger@box", "true")
    assert refused.needs_login and "Permission denied" in refused.message
    known_hosts = laptop.home / ".ssh/known_hosts"
    for known, words in (
        ("", "not known"),
        (f"box {(cluster.keys / 'user.pub').read_text()}", "has changed"),
    ):
        known_hosts.write_text(known)
        result = install(laptop, "box").failure
        assert result.needs_login and words in result.message
        assert "sup host login" in laptop.cli("host", "add", "box", code=1).stderr


@pytest.mark.slow
def test_a_login_outlives_its_terminal_and_a_dead_one_is_replaced(cluster, laptop):
    vault = cluster.add("vault", asks_for_password=True)

    def log_in(asks):
        program = CALL.format(f"login('vault', {master_of(laptop)!r})")
        terminal = Terminal(SimpleNamespace(spawn=laptop.start), sys.executable, "-c", program)
        if asks:
            terminal.shows("password:")
            terminal.type(f"{PASSWORD}\n")
        assert str(asks) in terminal.finish()
        assert ssh(laptop, "vault", "hostname").stdout == b"vault\n"

    def masters():
        return [process for process in laptop.processes() if process.name() == "ssh"]

    assert failure(laptop, "vault", "true").needs_login
    log_in(asks=True)
    log_in(asks=False)
    # The master still runs, but nothing answers at the other end of its connection.
    for process in vault.processes():
        if "sshd: u" in " ".join(process.cmdline()):
            process.suspend()
    [dead] = masters()
    silence = laptop.run(sys.executable, "-c", INSTALL_BRIEFLY, master_of(laptop)).stdout
    assert "did not answer" in silence and "sup host login" in silence
    log_in(asks=True)
    until(lambda: dead not in masters())
    laptop.run(sys.executable, "-c", CALL.format(f"close_master({master_of(laptop)!r})"))
    until(lambda: not masters())
    assert failure(laptop, "vault", "true").needs_login


def test_an_installed_sup_runs_on_through_a_cut_and_knows_of_a_reboot(laptop, box):
    (box.home / ".bashrc").write_text("printf 'half a line' >&2; timeout 0.1 cat >/dev/null\n")
    installation = install(laptop, "box").installation
    assert installation.build == build_id() and installation.home.startswith(str(box.home))
    far_sup(laptop, "box", installation, "run", "sleep", "1000")
    box.cut()
    assert (
        b"timed out"
        in laptop.run("ssh", "-o", "ConnectTimeout=1", "box", "true", code=255, text=False).stderr
    )
    box.mend()
    assert json.loads(far_sup(laptop, "box", installation, "tasks", "--json"))[0]["status"] == "running"
    box.crash()
    box.boot()
    again = install(laptop, "box")
    assert again.installation == installation and "already" in again.told[0]
    [task] = json.loads(far_sup(laptop, "box", installation, "tasks", "--json"))
    assert task["reason"] == "lost" and "restarted" in task["detail"]


@pytest.mark.slow
def test_another_version_of_python_gets_wheels_of_its_own(laptop, box):
    if not (python := os.environ["SUP_TEST_OTHER_PYTHON"]):
        pytest.skip("this machine has only one version of Python that sup runs on")
    result = install(laptop, "box", python)
    assert result.installation and "Downloading pyzmq" in str(result.told), result
    version = ssh(laptop, "box", result.installation.python, "-c", "import sys; print(sys.version)").stdout
    assert version.decode() == box.run(python, "-c", "import sys; print(sys.version)").stdout
    task = far_sup(laptop, "box", result.installation, "run", "hostname").strip()
    assert far_sup(laptop, "box", result.installation, "output", "-f", task) == "box\n"


@pytest.mark.slow
def test_wheels_are_downloaded_once_even_without_pip_and_a_failure_names_the_remedy(laptop):
    def read_packages(prelude=""):
        # Without pip this makes a whole environment, which takes long on a busy machine.
        return laptop.run(sys.executable, "-c", READ_PACKAGES.format(prelude), timeout=300).stdout

    assert re.search(
        "cannot download psutil for Python 3.12 on linux riscv64: .* with --python", read_packages()
    )
    (laptop.home / ".config/pip/pip.conf").write_text(
        f"[global]\nno-index = true\nfind-links = {laptop.home}\n"
    )
    wheel = laptop.home / "psutil-99-cp36-abi3-manylinux_2_27_riscv64.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("psutil/__init__.py", "theirs")
        archive.writestr("psutil-99.dist-info/METADATA", "Metadata-Version: 2.1\nName: psutil\nVersion: 99\n")
        archive.writestr("psutil-99.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    assert read_packages("sys.modules['pip'] = None").endswith("theirs\n")
    wheel.unlink()
    assert read_packages() == "theirs\n"


@pytest.mark.slow
def test_a_home_that_is_unwritable_or_full_is_named_and_left_clean(laptop, box):
    root = box.home / ".sup-far"
    root.mkdir(0o500)
    assert f"cannot write to {root}" in install(laptop, "box").failure.message
    box.administer("mount", "-t", "tmpfs", "-o", "size=1m", "small", root)
    assert f"there is no room in {root}" in install(laptop, "box").failure.message
    assert box.run("ls", "-A", root / "0123abcd/builds").stdout == ""


@pytest.mark.slow
def test_a_synced_tasks_files_and_work_come_back_past_a_noisy_login(laptop, box):
    (box.home / ".bashrc").write_text("printf 'welcome'; echo noise >&2\n")
    lines = """
        git config --global user.name a; git config --global user.email a@b
        git init -qb main project; cd project; echo out > .gitignore; git add .; git commit -qm first
        echo draft > notes; sup host add box
        sup run --on box --sync --name job -f 'hostname > made; head -c 5000000 /dev/zero > out'
        sup merge job; sup get job out; sup rm job
        git show --format= --name-only; cat made; wc -c < out"""
    assert laptop.run("bash", "-ec", lines, timeout=180).stdout.endswith("made\nbox\n5000000\n")
