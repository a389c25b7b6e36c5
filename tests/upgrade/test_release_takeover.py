"""The last release is installed from git and set to work, and then this code takes its home over."""

import json
import subprocess
import sys

import pytest
from harness import DEADLINE, TESTS, is_alive, until
from probes import alive, database, is_stopped, outcome

from sup.protocol import VERSION
from sup.supervisor.client.daemon import daemon_status

RELEASE = "293bca5"
ROOT = TESTS.parent
OLD_PROGRAM = """
from sup.supervisor import Client, SupError
client = Client()
task = client.run("cat", stdin=True, name="later", time_limit="5m", env={"A": "b"})
client.send(task, "from an old program", eof=True)
print(client.wait(task).status, client.output(task).stdout.strip(), client.rerun(task).name)
print(client.kill("last").status, client.clean(), client.groups()[0]["name"], len(client.tasks()))
helper = client.run("say hello", agent="scripted", keep=True)
print(client.ask(helper, "say again").strip(), client.interrupt(helper).activity)
try:
    client.run(["no-such-program"])
except SupError as error:
    print(error.code, error.task.status, next(client.events(0))["type"])
"""


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Gives the environment in which `sup` and Python use the release."""
    if subprocess.run(["git", "-C", ROOT, "cat-file", "-e", RELEASE], capture_output=True).returncode:
        pytest.skip(f"needs a clone that has commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["git", "-C", ROOT, "archive", "-o", folder / "source.tar", RELEASE], check=True)
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--target",
        folder / "installed",
    ]
    subprocess.run([*install, folder / "source.tar"], check=True, timeout=200)
    return {"PYTHONPATH": str(folder / "installed")}


def test_what_the_release_started_can_be_read_answered_paused_and_killed(sup, agents, release):
    def old(*arguments):
        return sup.cli(*arguments, env=release).stdout

    old("run", "--name", "job", "--stdin", "echo begun; cat")
    old("group", "one", "--parallel", "1")
    for name in ("first", "second", "third"):
        old("run", "--name", name, "--group", "one", "--env", f"WHO={name}", "echo $WHO; sleep 900")
    old("run", "--name", "helper", "--agent", "scripted", "--keep", "ask 'rm x'")
    old("run", "--name", "frozen", "sleep", "900")
    old("pause", "frozen")
    old("run", "--name", "parted", "sleep 900 & echo $!")
    old("run", "--name", "follower", "--after", "job", "echo followed")
    old("run", "--name", "removed", "sleep", "900")
    old("rm", "--force", "removed")
    old("wait", "parted")
    assert old("wait", "--idle", "helper") == "needs_input\n"
    waiter = sup.spawn("wait", "job", env=release)
    records, status = json.loads(old("tasks", "--json")), json.loads(old("daemon", "status", "--json"))
    assert status["version"] == "0.1.0"

    client = sup.client
    assert [{key: task.to_dict()[key] for key in records[0]} for task in client.tasks()] == records
    assert daemon_status(client._connection)["version"] == VERSION
    until(lambda: not alive([status["pid"], status["fork_server_pid"]]))

    assert sup.printed("job", "begun") == "begun\n"
    assert client.approve("helper")["title"].endswith("rm x")
    agents.said("helper", "once")
    assert agents.ask("helper", "recall").strip() == "1"
    for name in ("job", "first", "helper"):
        pid = client.pause(name).pid
        until(lambda pid=pid: is_stopped(pid))
        assert client.resume(name).status == "running"
    assert client.resume("frozen").status == "running"

    assert outcome(client.kill("first"))[:2] == ("killed", "requested")
    assert sup.printed("second", "\n") == "second\n"
    assert client.get("third").status == "queued"
    client.send("job", "more", eof=True)
    assert waiter.wait(DEADLINE) == 0
    assert client.output("job").stdout == "begun\nmore\n"
    assert client.output(client.wait("follower", DEADLINE)).stdout == "followed\n"

    leftover = int(client.output("parted").stdout)
    assert is_alive(leftover)
    assert {task.name for task in client.kill_all()} == {"second", "third", "helper", "frozen", "parted"}
    assert not alive([leftover, *(record["pid"] for record in records if record["pid"])])
    assert agents.ask(client.resume("helper"), "recall").strip() == "2"
    assert client.run(["true"]).id == "task_10"


def test_a_program_that_has_the_release_installed_works_with_this_supervisor(sup, agents, release):
    sup.supervisor_pid()
    done = subprocess.run(
        [sys.executable, "-c", OLD_PROGRAM],
        env=sup.environment(release),
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )
    assert done.stdout.splitlines() == [
        "completed from an old program later",
        "killed ['task_1', 'task_2'] default 0",
        "again idle",
        "start_failed failed created",
    ], done.stderr


def test_a_request_that_the_release_carried_out_is_not_carried_out_again(sup, release):
    program = (
        "from sup.protocol import wire; from sup.supervisor import Client; client = Client(); "
        "wire.new_id = lambda: 'run'; client.run('cat', stdin=True); "
        "wire.new_id = lambda: 'send'; client.send('last', 'once')"
    )
    for _ in range(2):
        subprocess.run([sys.executable, "-c", program], env=sup.environment(release), check=True)
        assert [task.id for task in sup.client.tasks()] == ["task_1"]
    sup.client.send("task_1", eof=True)
    assert sup.client.output(sup.client.wait("task_1", DEADLINE)).stdout == "once\n"


def test_a_cap_that_only_the_release_could_store_is_migrated_and_now_refused(sup, release):
    sup.config.write_text('max_output = "99999999T"')
    sup.cli("run", "-f", "echo", "hi", env=release)
    assert sup.client.output("task_1").stdout == "hi\n"
    assert "max_output" in sup.cli("run", "true", code=1).stderr


def test_a_migration_that_fails_leaves_the_home_to_the_release(sup, release):
    for _ in range(2):
        sup.cli("run", "-f", "true", env=release)
    sup.cli("daemon", "stop", env=release)
    with database(sup) as connection:
        connection.execute("CREATE TABLE results (in_the_way)")
    assert "cannot open" in sup.cli("tasks", code=1).stderr
    assert sup.cli("tasks", "-q", env=release).stdout == "task_2\ntask_1\n"
    sup.cli("daemon", "stop", env=release)
