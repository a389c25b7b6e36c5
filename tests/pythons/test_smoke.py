"""One pass through each part of sup. `scripts/test --pythons` runs it on every Python.

It uses the command line, so that the client too runs with the facilities that the test has chosen.
"""

import contextlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from harness import Terminal, bad_child, is_alive, until
from scripted_model import ScriptedModel
from tool_client import ToolClient

from sup.supervisor.client.daemon import daemon_status

pytestmark = pytest.mark.cold

# The rest of the suite covers Linux's own facilities on the Python that runs it.
FACILITIES = ["linux", "portable"] if os.environ.get("SUP_TEST_PYTHONS") else ["portable"]


@pytest.fixture(params=FACILITIES, autouse=True)
def facilities(request, sup, monkeypatch):
    monkeypatch.setenv("SUP_PORTABLE", "1" if request.param == "portable" else "")
    return request.param


def start(sup, *arguments):
    return sup.cli("run", *arguments).stdout.strip()


def test_commands_run_with_pipes_a_terminal_and_the_callers_limits(sup):
    done = sup.cli("run", "-f", "echo out; exit 3", code=3)
    assert done.stdout == "out\n"
    assert "no-such-program" in sup.cli("run", "no-such-program", code=1).stderr

    asking = start(sup, "--pty", "test -t 0 && read name && echo hello $name")
    sup.cli("send", asking, "there")
    sup.cli("wait", asking)
    assert "hello there" in sup.cli("output", asking).stdout

    def restrict():
        os.umask(0o027)
        resource.setrlimit(resource.RLIMIT_NOFILE, (300, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    assert sup.cli("run", "-f", "umask; ulimit -n", preexec_fn=restrict).stdout == "0027\n300\n"


def test_a_tree_is_paused_and_killed_and_limits_end_a_task(sup):
    steps = "ignore-term orphan [ setsid ready sleep ] ready sleep"
    task = start(sup, *bad_child(*steps.split()))
    until(lambda: sup.client.output(task).stdout.count("pid") == 2)
    pids = [int(pid) for pid in re.findall(r"\d+", sup.client.output(task).stdout)]
    sup.cli("pause", task)
    until(lambda: {psutil.Process(pid).status() for pid in pids} == {psutil.STATUS_STOPPED})
    sup.cli("kill", task, "--grace", "0.1")
    assert not any(map(is_alive, pids))

    greedy = start(
        sup, "--memory", "50M", sys.executable, "-c", "import time; a = b'x' * 10**8; time.sleep(99)"
    )
    slow = start(sup, "--time-limit", "0.1", "sleep", "99")
    assert [sup.client.wait(task, 30).reason for task in (greedy, slow)] == ["memory", "time_limit"]


def test_a_task_outlives_a_crash_of_the_supervisor_and_of_the_fork_server(sup):
    task = start(sup, *bad_child("wait-for", "go", "say", "done"))
    sup.kill_supervisor()
    os.kill(daemon_status(sup.connection, start=True)["fork_server_pid"], signal.SIGKILL)
    doomed = sup.json("run", "sleep", "99")
    os.kill(doomed["worker_pid"], signal.SIGKILL)
    assert sup.client.wait(doomed["id"], 30).reason == "lost"
    until(lambda: not is_alive(doomed["pid"]))
    (sup.work / "go").touch()
    sup.cli("wait", task)
    assert sup.cli("output", task).stdout == "done\n"


def test_an_agent_answers_and_the_notify_command_hears_of_it(sup):
    sup.config.write_text('notify = "cat > draft && mv draft told"')
    with ScriptedModel() as model:
        done = sup.cli("run", "-f", "--agent", "builtin", "--model", "any", "hello", env=model.environment)
    assert "heard: hello" in done.stdout
    until((sup.work / "told").exists)
    assert json.loads((sup.work / "told").read_text())["notification"] == "done"


def test_the_mcp_server_runs_a_command(sup):
    with ToolClient.of_user(sup) as tools:
        assert "42" in tools.call("Bash", command="echo $((6 * 7))")["text"]


def test_the_window_shows_a_task(sup):
    task = start(sup, "echo shown$((6 * 7)); sleep 99")
    terminal = Terminal(sup, "ui", task)
    terminal.shows("shown42")
    terminal.process.terminate()
    until(lambda: terminal.text() and terminal.process.poll() is not None)
    assert "Traceback" not in terminal.text()
    terminal.hang_up()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_worktree_stays_while_a_stranger_works_in_it(sup):
    subprocess.run(["git", "init", "--quiet"], check=True)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, "commit", "--quiet", "--allow-empty", "--message=first"], check=True)
    place = sup.cli("run", "-f", "--worktree", "side", "pwd").stdout.strip()
    with subprocess.Popen(["cat"], cwd=place, stdin=subprocess.PIPE) as stranger:
        removal = sup.cli("rm", "1", code=None)
        assert f"process {stranger.pid} works in it" in removal.stdout + removal.stderr
    assert os.path.isdir(place)


@pytest.mark.skipif(sys.platform != "linux", reason="looks at Linux's facilities")
def test_linuxs_facilities_are_used_unless_they_are_turned_off(sup, facilities):
    task = sup.json("run", "sleep", "99")
    status = daemon_status(sup.connection)
    is_linux = facilities == "linux"
    assert (holds_a_pidfd(status["pid"]), bool(status["sandbox"])) == (is_linux, is_linux)
    with open(f"/proc/{task['worker_pid']}/maps") as maps:
        assert ("psutil" in maps.read()) != is_linux


def holds_a_pidfd(pid):
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "pidfd" in os.readlink(link):
                return True
    return False
