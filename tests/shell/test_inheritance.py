"""A task gets its caller's surroundings, and nothing from whoever started the supervisor."""

import json
import os
import select
import signal
import subprocess
import sys

import psutil
import pytest
from harness import DEADLINE, SUP
from probes import needs_proc

from sup.supervisor.client.daemon import daemon_status

pytestmark = pytest.mark.cold

REPORT_LIMITS = "umask; ulimit -Sn; ulimit -St; ulimit -Sf; ulimit -Ss"


def from_shell(sup, line, **options):
    options |= {"env": sup.environment(), "capture_output": True, "text": True, "timeout": DEADLINE}
    return subprocess.run(["bash", "-c", line], check=True, **options).stdout


def printed_by(sup, command, **options):
    task = sup.client.wait(sup.client.run(command, **options), 30)
    assert task.status == "completed", sup.client.output(task).stderr
    return sup.client.output(task).stdout


def test_the_starters_directory_and_variables_do_not_reach_later_tasks(sup):
    first = sup.work / "first"
    first.mkdir()
    sup.cli("run", "true", env={"A": "1", "PYTHONPATH": "/nowhere"}, cwd=first)
    first.rmdir()
    report = "import json, os; print(json.dumps([os.getcwd(), dict(os.environ)]))"
    cwd, variables = json.loads(printed_by(sup, [sys.executable, "-S", "-c", report]))
    assert cwd == str(sup.work)
    added = variables.keys() - os.environ.keys() - {"LC_CTYPE"}  # Python sets that one itself
    assert added == {"SUP_TASK", "SUP_HOME", "SUP_TOKEN", "SUP_TOKEN_HOME", "SUP_SLOT", "PYTHONUNBUFFERED"}
    assert [name for name in os.environ if name != "PWD" and variables[name] != os.environ[name]] == []


@needs_proc
def test_a_task_has_default_signals_though_the_starter_ignored_and_blocked_them(sup):
    def deafen():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, signal.SIGTSTP):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())

    # posix_spawn adds libc's reserved signals to the ignored ones.
    starter = f"import os; os.posix_spawn({SUP!r}, ['sup', 'daemon', 'start'], os.environ)"
    subprocess.run([sys.executable, "-c", starter], preexec_fn=deafen, env=sup.environment(), stdout=-1)
    assert daemon_status(sup.connection)
    for pty in (False, True):
        masks = printed_by(sup, ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"], pty=pty).split()
        assert masks == ["SigBlk:", "0" * 16, "SigIgn:", "0" * 16]


def test_umask_and_soft_limits_are_the_callers_not_the_starters(sup):
    lowered = "umask 027; ulimit -Sn 99 -St 1000 -Sf 5000 -Ss 4096"
    assert from_shell(sup, f"{lowered}; sup run -f '{REPORT_LIMITS}'") == "0027\n99\n1000\n5000\n4096\n"
    assert printed_by(sup, REPORT_LIMITS) == from_shell(sup, REPORT_LIMITS)


def test_the_supervisor_shows_its_own_niceness_and_hard_limits(sup):
    from_shell(sup, "ulimit -n 200; nice -n 3 sup daemon start")
    status = daemon_status(sup.connection)
    assert (status["niceness"], status["hard_limits"]["nofile"]) == (min(os.nice(0) + 3, 19), 200)


REPORT_ALLOWANCE = "nice; ulimit -Hn; ulimit -Ht; grep Cpus_allowed_list /proc/self/status"


def on_one_cpu():
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


@pytest.mark.slow
@needs_proc
def test_niceness_cpus_and_hard_limits_are_the_callers_even_in_a_queue_or_a_rerun(either_sup):
    sup = either_sup
    gate = sup.client.run(["cat"], stdin=True)
    lowered, report = "ulimit -n 300 -t 900; nice -n 4", f"'{REPORT_ALLOWANCE}'"
    # macOS has no CPU sets, so there a task may use every CPU.
    passed_on = None if os.environ["SUP_PORTABLE"] else on_one_cpu
    expected = from_shell(sup, f"{lowered} bash -c {report}", preexec_fn=passed_on)
    said = from_shell(sup, f"{lowered} sup run --after 1 {report} 2>&1", preexec_fn=on_one_cpu)
    assert "instead of" not in said
    sup.client.send(gate, eof=True)
    assert sup.client.output(sup.client.wait("task_2", DEADLINE)).stdout == expected
    assert sup.cli("rerun", "-f", "2").stdout == expected
    assert printed_by(sup, REPORT_ALLOWANCE) == from_shell(sup, REPORT_ALLOWANCE)


@pytest.mark.slow
@needs_proc
def test_what_the_starter_gave_up_is_taken_back_or_else_named(sup):
    from_shell(sup, "ulimit -n 200; nice -n 3 sup daemon start", preexec_fn=on_one_cpu)
    before = daemon_status(sup.connection)
    mine = from_shell(sup, REPORT_ALLOWANCE).splitlines()
    done = sup.cli("run", "-f", REPORT_ALLOWANCE)
    niceness, descriptors, *rest = done.stdout.splitlines()
    assert rest == mine[2:] and "CPUs" not in done.stderr
    warnings = {
        f"niceness {niceness} instead of {mine[0]}": niceness != mine[0],
        f"a hard RLIMIT_NOFILE of 200 instead of {mine[1]}": descriptors != mine[1],
    }
    sup.client.group("held", parallel=1, paused=True)
    for said in (done.stderr, sup.cli("rerun", "1").stderr, sup.cli("run", "-g", "held", "true").stderr):
        assert {warning: warning in said for warning in warnings} == warnings
    assert daemon_status(sup.connection) | {"live_tasks": 0} == before


@pytest.mark.slow
def test_a_link_in_the_directory_is_followed_anew_by_each_rerun_and_attempt(sup):
    for version in ("one", "two"):
        (sup.work / version).mkdir()
        (sup.work / version / "version").write_text(f"{version}\n")
    link = sup.work / "current"
    link.symlink_to("one")
    task = sup.client.run("cat version; read", cwd="current/", stdin=True, restart="always", max_restarts=1)
    first = sup.client.wait(sup.client.run("cat version; pwd", cwd=link, env={"PWD": str(link)}), DEADLINE)
    sup.printed(task, "one")
    link.unlink()
    link.symlink_to("two")
    assert sup.cli("rerun", "-f", first.id).stdout == f"two\n{link}\n"
    assert [found.id for found in sup.client.tasks(under=sup.work / "two")] == ["task_3"]
    sup.client.send(task, "")
    assert (
        sup.printed(task, "two") == "two\n"
        and sup.client.output(task, attempt=1).stdout == "one\n"
        and task.cwd == str(link)
    )
    (sup.work / "one" / "deep").symlink_to(sup.work / "two")
    assert printed_by(sup, ["pwd"], cwd="one/deep/..") == f"{sup.work}\n"


@pytest.mark.parametrize("options", [{}, {"pty": True}, {"stdin": True}], ids=["plain", "pty", "stdin"])
def test_a_task_has_three_descriptors_and_a_session_of_its_own(sup, options):
    report = "import os; print([n for n in range(1024) if os.path.exists(f'/dev/fd/{n}')], os.getsid(0))"
    printed = printed_by(sup, [sys.executable, "-S", "-c", report], **options)
    assert printed.strip() == f"[0, 1, 2] {sup.client.get('last').pid}"


def test_nothing_holds_the_starters_pipes_or_directory(sup):
    reader, writer = os.pipe()
    with open(reader, "rb") as pipe:
        try:
            printed = from_shell(sup, "id=$(sup run sleep 900 2>&1); echo $id", pass_fds=[writer])
        finally:
            os.close(writer)
        assert printed == "task_1\n"
        assert select.select([pipe], [], [], DEADLINE)[0] and pipe.read() == b""
    supervisor = sup.supervisor_pid()
    assert psutil.Process(supervisor).cwd() == "/"
    assert os.getsid(supervisor) != os.getsid(0)


def test_a_starter_without_standard_descriptors_gets_a_working_supervisor(sup):
    from_shell(sup, f"{SUP} run 'echo hello' <&- >&- 2>&-")
    assert sup.printed("task_1", "\n") == "hello\n"


@pytest.mark.parametrize("extra", [{}, {"PYTHONPATH": "."}], ids=["plain", "relative PYTHONPATH"])
@pytest.mark.slow
def test_the_supervisor_imports_nothing_from_the_callers_directory(sup, extra):
    # With the directory on the caller's own path, only a module that the client does not use.
    for module in ["sqlite3"] if extra else ["json", "sqlite3", "zmq", "sup"]:
        (sup.work / f"{module}.py").write_text("raise SystemExit('imported from the caller')\n")
    assert sup.cli("run", "-f", "echo", "fine", env=extra).stdout == "fine\n"
