"""Installing sup on a host, through the stand-in for ssh."""

import json
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from unittest import mock

import pytest
from far_hosts import HOME_ID, come_back, write_program
from harness import DEADLINE, finished, until
from stand_in_ssh import copy_build

from sup.protocol import VERSION, codec
from sup.protocol.hosts import Destination
from sup.supervisor import SupError
from sup.supervisor.hosts import install as installing
from sup.supervisor.hosts.far_side import this_platform
from sup.supervisor.hosts.install import InstallRequest, InstallResult, build_id, build_of, read_source

PLATFORM = this_platform()
SURVEY = {"platform": asdict(PLATFORM), "base_python": "/p", "directory": "/d", "home": "/h"}
SURVEY |= {"is_installed": True, "kills_at_logout": False}
# This takes the place of Python on a host, and is given the marker as its fifth argument.
IMPOSTOR = '[ -n "$5" ] || exit 0\necho "$5"true\n'


def refusal(host, **options):
    with pytest.raises(SupError) as raised:
        host.install(**options)
    assert raised.value.message.isprintable() and len(raised.value.message) < 800
    return raised.value.message


def unattended(host):
    request = InstallRequest(Destination(address=host.name), HOME_ID, host.control_path)
    argv = [sys.executable, "-P", "-m", "sup.supervisor.hosts.install"]
    done = subprocess.run(argv, input=codec.encode(request), capture_output=True, text=True, timeout=DEADLINE)
    [line] = done.stdout.splitlines()
    return codec.decode(InstallResult, json.loads(line))


def test_a_build_is_named_by_the_version_and_all_of_the_source():
    source = read_source()
    with mock.patch.object(sys.modules["sup.worker"].__spec__, "origin", None):
        assert read_source() == source
    assert build_id() == build_of(source) and build_id().startswith(f"{VERSION}-")
    assert build_of(source | {"sup/worker/main.py": source["sup/worker/main.py"] + b"#"}) != build_id()


@pytest.mark.slow
def test_two_installations_at_once_leave_one_that_runs_by_itself(far):
    box = far.host(bare=True)
    box.set_bashrc("printf 'half a line'; echo noise >&2; timeout 0.1 cat >/dev/null; cd /; set -x")
    told = []
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: box.install(told.append), range(2))
    directory, root = Path(first.python).parents[1], box.home / ".sup-far" / HOME_ID
    assert first == second and first.build == build_id() and first.home == str(root / "home")
    assert any(f"Installed sup {VERSION} on box, in {directory}" in sentence for sentence in told)
    assert sorted(os.listdir(box.home)) == [".bashrc", ".sup-far"] and root.stat().st_mode & 0o077 == 0
    assert list(directory.parent.iterdir()) == [directory] and os.listdir(directory / "commands") == ["sup"]

    program = """
import importlib.util, psutil, rich, sys, typer, zmq
from sup.supervisor.hosts.install import build_id
print(build_id(), sys.executable, zmq.__file__.startswith(sys.prefix), importlib.util.find_spec("textual"))
"""
    assert (
        box.run("env", "-i", first.python, "-P", "-c", program).stdout
        == f"{first.build} {first.python} True None\n"
    )
    assert "PYTHONPATH" not in box.sup("run", "-f", "env").stdout

    again = unattended(box)
    assert again.installation == first and "is already on box" in again.told[0]


@pytest.mark.slow
def test_an_installation_that_is_cut_leaves_nothing_and_a_damaged_one_is_replaced(far, monkeypatch):
    box = far.host()
    directory = Path(box.install().python).parents[1]
    (directory / "bin/python").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(installing, "PATIENCE", 2)
        patch.setattr(installing, "read_packages", lambda *_: box.cut() or {})
        assert "stopped answering" in refusal(box)
    box.mend()
    until(lambda: not box.processes())
    assert list(directory.parent.iterdir()) == [directory]

    with monkeypatch.context() as patch:
        tries = []
        patch.setattr(installing, "read_packages", lambda _, may_copy, tell: tries.append(may_copy) or {})
        assert "No module named 'psutil'; name another Python with --python" in refusal(box)
        assert tries == [True, False]
    assert Path(box.install().python).parents[1] == directory
    assert list(directory.parent.iterdir()) == [directory] and VERSION in box.sup("--version").stdout


@pytest.mark.slow
def test_an_old_build_stays_for_as_long_as_it_may_be_used(sup, box, ready_build):
    def copy(name):
        copy_build(str(ready_build()), str(first.with_name(name)))
        return first.with_name(name)

    def relink_and_prune(*spared):
        """Makes the builds old, and waits until a new relay has pruned one that nothing needs."""
        unused = copy("unused")
        for build in set(first.parent.iterdir()) - {*spared}:
            os.utime(build, (0, 0))
        come_back(sup, box)
        until(lambda: not unused.exists())

    [first] = box.home.glob(".sup-far/*/builds/*")
    service = sup.client.run("echo up; until [ -e go ]; do sleep 0.05; done; sup --version", on="box")
    sup.printed(service, "up")
    current, recent, in_command, of_0_2, unfinished = map(
        copy, ("new", "recent", "held", "0.2.0-x", ".unfinished-x")
    )
    (of_0_2 / "in-use.lock").unlink()
    sup.connection.stop_supervisor()
    with sqlite3.connect(sup.home / "tasks.db") as database:
        change = "UPDATE hosts SET host = json_set(host, '$.installation.python', ?)"
        database.execute(change, [f"{current}/bin/python"])
    database.close()
    os.utime(first, (0, 0))
    finished(sup, "true", on="box")
    assert first.stat().st_mtime, "a build's day begins when it is replaced"
    assert (of_0_2 / "commands/sup").samefile(current / "commands/sup")

    # Only the task's worker still runs the first build.
    with subprocess.Popen(
        [in_command / "bin/python", "-uc", "print(); input()"], stdin=-1, stdout=-1
    ) as command:
        command.stdout.readline()
        relink_and_prune(recent)
        until(lambda: set(first.parent.iterdir()) == {first, current, recent, in_command, of_0_2})
        command.communicate(b"\n")

    (box.home / "go").touch()
    sup.client.wait(service, DEADLINE)
    box.crash()
    relink_and_prune()
    until(lambda: set(first.parent.iterdir()) == {current, of_0_2})
    again = sup.client.wait(sup.client.restart(service), DEADLINE)
    assert again.status == "completed" and VERSION in sup.client.output(again).stdout


def test_what_a_host_lacks_is_named_with_its_remedy(far):
    box = far.host(bare=True)
    assert refusal(box, python="python3.9; touch x").endswith("give its full path with --python")
    for name in ("python", "python3", *(f"python3.{minor}" for minor in range(11, 20))):
        write_program(box.bin / name, "exit 1")
    assert "box has no Python 3.11 or later" in refusal(box)
    (box.home / "my python").symlink_to(sys.executable)
    (box.home / ".sup-far").touch()
    assert f"cannot write to {box.home}/.sup-far" in refusal(box, python="~/my python")
    assert sorted(os.listdir(box.home)) == [".sup-far", "my python"]
    assert "not the id of a home" in refusal(box, home_id="../x")
    box.ask_for_password()
    failure = unattended(box).failure
    assert failure.needs_login and failure.message == "u@box: Permission denied (publickey,password)"
    assert refusal(box).endswith(f"{failure.message}; run `sup host login` for it")
    box.cut(refuse=True)
    assert "Connection refused" in refusal(box)


def test_a_host_that_ends_tasks_at_logout_is_warned_of(far):
    box = far.host()
    for spared, is_warned in (("other", True), (box.environment["USER"], False)):
        write_program(box.bin / "loginctl", f"echo KillUserProcesses=yes; echo KillExcludeUsers={spared}")
        told = []
        box.install(told.append)
        assert ("KillUserProcesses" in told[-1]) == is_warned


def test_silence_and_a_dead_master_end_within_a_bound(far, monkeypatch):
    monkeypatch.setattr(installing, "GREETING_PATIENCE", 0.3)
    box = far.host(bare=True)
    box.set_bashrc("cat >/dev/null")
    assert "no start-up file there waits for input" in refusal(box)
    box.replace_program("exec yes >&2")
    assert "did not answer" in refusal(box)
    subprocess.run(["ssh", "-fNM", "-S", box.control_path, "box"], check=True)
    box.deaden_masters()
    assert "sup host login" in refusal(box)
    until(lambda: not box.processes())


def test_nonsense_from_a_host_is_refused_as_text(far):
    box = far.host(bare=True)
    answers = [
        {},
        {"problem": "\x1b[2J" * 10_000},
        {"survey": SURVEY | {"platform": asdict(replace(PLATFORM, names=[]))}},
        {"survey": SURVEY | {"home": "relative"}},
        {"survey": SURVEY | {"directory": "/\x1b]0;title\x07"}},
        {"survey": SURVEY | {"platform": asdict(replace(PLATFORM, machine="../../x"))}},
        {"survey": SURVEY | {"platform": asdict(replace(PLATFORM, names=["x --index-url=y"]))}},
    ]
    write_program(box.bin / "python3", IMPOSTOR + 'printf %s "$5"; cat answer; echo; exec cat >/dev/null')
    for answer in (*map(json.dumps, answers), "[" * 100_000, "\x1b[2J", "x" * 3_000_000):
        (box.home / "answer").write_text(answer)
        assert "box" in refusal(box)
    (box.home / "answer").write_text(json.dumps({"survey": SURVEY}))
    assert box.install().python == "/d/bin/python"


@pytest.mark.slow
def test_a_home_that_the_host_cannot_use_is_explained_for_this_machine(sup, box):
    home = Path(sup.client.hosts()[0]["home"])
    home.chmod(0o1700)
    box.drop()
    detail = until(lambda: "private" in (said := sup.client.hosts()[0]["detail"] or "") and said)
    home.chmod(0o700)
    assert "~/.sup-far there a link" in detail and "SUP_HOME" not in detail
