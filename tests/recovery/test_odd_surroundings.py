"""With odd files in the home, closed streams or too few resources, a command works or explains."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import DEADLINE, SUP, until
from probes import refusal, require

from sup.protocol.home import Home, Owner
from sup.protocol.launching import own_program
from sup.supervisor.client.queries import processes


def shell(sup, line):
    done = subprocess.run(
        ["bash", "-c", line], env=sup.environment(), capture_output=True, text=True, timeout=DEADLINE
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def python(sup, program):
    return subprocess.run(
        [sys.executable, "-c", program],
        env=sup.environment(),
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )


def test_a_file_of_the_wrong_kind_is_named_with_the_remedy(sup):
    sup.home.mkdir()
    cases = [(name, make) for name in ("supervisor.lock", "supervisor.log") for make in (os.mkdir, os.mkfifo)]
    for name, make in [*cases, ("socket", os.mkdir)]:
        make(path := sup.home / name)
        error = refusal(sup.client.run, "true")
        assert (error.code, error.may_take_effect) == ("storage", False)
        assert str(path) in error.message and "remove it" in error.message
        path.rmdir() if path.is_dir() else path.unlink()


def test_a_damaged_lock_is_no_obstacle(sup):
    sup.home.mkdir()
    for junk in (b"null", b"[" * 5000, b'{"pid": "x"}', b"\xff" * 5000):
        (sup.home / "supervisor.lock").write_bytes(junk)
        assert Home(sup.home).owner() == Owner()
    pid = sup.supervisor_pid()
    assert Home(sup.home).owner().pid == Home(sup.home).lock_holder() == pid


def test_a_lock_that_cannot_be_written_is_named_and_not_waited_for(sup):
    # Modes bind root only without this capability.
    bound = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.getuid() == 0)
    require(*bound, "true")
    sup.home.mkdir()
    (sup.home / "supervisor.lock").touch(0o400)
    complaint = shell(sup, " ".join([*bound, SUP, "tasks"])).stderr
    assert f"{sup.home}/supervisor.lock" in complaint and "chmod u+rw" in complaint


def test_closed_streams_are_harmless(sup):
    assert shell(sup, "sup run -f 'echo a; echo b >&2; exit 3' <&- >&- 2>&-").returncode == 3
    assert sup.client.output(1).stdout == "a\n"
    done = shell(sup, "sup send 1 - <&-")
    assert done.returncode == 2 and "stdin, which is closed" in done.stderr


def test_a_client_with_few_descriptors_works_or_explains(sup):
    sup.supervisor_pid()
    done = python(
        sup,
        "import resource\n"
        "from sup.supervisor import Client, SupError\n"
        "for limit in range(3, 30):\n"
        "    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, 100))\n"
        "    try:\n"
        "        print(Client().tasks())\n"
        "        break\n"
        "    except SupError as error:\n"
        "        print('ulimit -n' in error.message)\n",
    )
    *refusals, listed = done.stdout.split()
    assert (done.returncode, set(refusals), listed) == (0, {"True"}, "[]"), done.stderr


def test_a_command_that_cannot_have_threads_explains(sup):
    sup.supervisor_pid()
    # A thread's stack is as large as the first limit, so the second leaves no room for one.
    done = shell(sup, "ulimit -s 4000000 && ulimit -v 2000000 || exit 77; sup run true")
    if done.returncode == 77:
        pytest.skip("needs to be able to raise the limit on the stack")
    assert done.returncode == 1
    assert "`ulimit -u`" in done.stderr and "not carried out" in done.stderr
    assert sup.client.tasks() == []


def test_an_unforeseen_exception_is_one_sentence_and_a_private_file(sup, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(sup.work))
    done = python(
        sup,
        "import sys; from sup.supervisor.client import submit; from sup.supervisor.cli.main import main\n"
        "submit.job_spec = lambda *_: 1 / 0; sys.argv[1:] = ['run', 'true']; main()",
    )
    (details,) = sup.work.glob("sup-fault-*")
    (sentence,) = done.stderr.splitlines()
    assert done.returncode == 1 and "ZeroDivisionError" in sentence and str(details) in sentence
    assert "Traceback" in details.read_text() and details.stat().st_mode & 0o077 == 0


def test_a_supervisor_whose_python_is_gone_is_replaced(sup):
    task, pid = sup.client.run(["sleep", "900"]), sup.supervisor_pid()
    lock = sup.home / "supervisor.lock"
    note = json.loads(lock.read_text())
    assert note["python"] == sys.executable
    lock.write_text(json.dumps(note | {"python": str(sup.work / "gone")}))
    assert sup.json("show", task.id)["status"] == "running"
    assert sup.supervisor_pid() != pid


def test_a_supervisor_imports_nothing_once_it_runs(sup, monkeypatch):
    """Its library may be removed under it."""
    Path("sitecustomize.py").write_text(
        "import os, sys\n"
        "def note(event, arguments):\n"
        f"    if event == 'import' and os.path.exists({str(sup.work / 'running')!r}):\n"
        f"        print(arguments[0], file=open({str(sup.work / 'imported')!r}, 'a'), flush=True)\n"
        "if 'sup.supervisor.daemon' in sys.orig_argv:\n"
        "    sys.addaudithook(note)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(sup.work))
    sup.supervisor_pid()
    Path("running").touch()
    sup.config.write_text('\ufeffgrace = "1s"')
    task = sup.client.run("echo up; sleep 900", pty=True, memory="1G", name="job")
    sup.printed(task, "up")
    processes(sup.connection, task), sup.client.tasks(search="é"), sup.client.presets()
    refusal(sup.client.get, "jb")
    sup.client.remove(task, force=True)
    assert not Path("imported").exists(), Path("imported").read_text()


def test_a_foreign_home_names_the_step_that_takes_it_over_only_if_the_host_may_be_this_one(tmp_path):
    home, there = Home(tmp_path), Owner(pid=1, host="build-box")
    assert f"delete {home.lock}" in home.foreign_error(there).message
    assert "delete" not in home.foreign_error(there, is_held=True).message
    assert "delete" not in home.foreign_error(Owner(pid=1, host=os.uname().nodename)).message


def test_one_of_sups_programs_waits_for_a_package_that_is_half_installed(tmp_path, monkeypatch):
    (part := tmp_path / "sup/part").mkdir(parents=True)
    tried = tmp_path / "tried"
    (part / "program.py").write_text(f"open({str(tried)!r}, 'w'); from sup.part import WHOLE")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path), os.path.dirname(os.__file__)])
        command = own_program("sup.part.program")
    with subprocess.Popen(command) as program:
        until(tried.exists)
        (part / "__init__.py").write_text("WHOLE = True")
        assert program.wait(DEADLINE) == 0
