"""Each release is taken from git and set to work, and then this code takes its home over."""

import json
import os
import signal
import subprocess

import pytest
from agents import script
from harness import DEADLINE, TESTS, is_alive, until
from probes import alive, database, is_stopped, outcome, refusal
from repositories import shell
from tool_client import ToolClient

from sup.protocol import VERSION
from sup.supervisor.client.daemon import daemon_status

COMMITS = {"0.1.0": "293bca5", "0.2.0": "bb4c3d9"}
each_release = pytest.mark.parametrize("old", COMMITS, indirect=True)
only_0_1 = pytest.mark.parametrize("old", ["0.1.0"], indirect=True)
only_0_2 = pytest.mark.parametrize("old", ["0.2.0"], indirect=True)


class Release:
    """A release that is installed for one test."""

    def __init__(self, sup, version, source):
        self.sup, self.version, self.source = sup, version, source
        self._installed = sup.home.parent / "installed"
        self._installed.symlink_to(source)
        self.environment = {"PYTHONPATH": str(self._installed)}

    def __call__(self, *arguments, **options):
        return self.sup.cli(*arguments, env=self.environment, **options).stdout

    def upgrade(self):
        """Takes the release's files away, as pip does, and gives the notices of the first command after that."""
        status = json.loads(self("daemon", "status", "--json"))
        assert status["version"] == self.version
        self._installed.unlink()
        notices = self.sup.cli("tasks").stderr
        assert daemon_status(self.sup.connection)["version"] == VERSION
        until(lambda: not alive([status["pid"], status["fork_server_pid"]]))
        return notices


@pytest.fixture
def old(request, sup, tmp_path_factory):
    commit, source = COMMITS[request.param], tmp_path_factory.getbasetemp() / request.param
    if not source.exists():
        command = [
            "git",
            "-C",
            TESTS.parent,
            "archive",
            "--prefix=sup/",
            commit,
            "protocol",
            "worker",
            "supervisor",
        ]
        archive = subprocess.run(command, capture_output=True)
        if archive.returncode:
            pytest.skip(f"needs a clone that has commit {commit}")
        source.mkdir()
        subprocess.run(["tar", "-xC", source], input=archive.stdout, check=True)
    return Release(sup, request.param, source)


def until_there(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


def notifications(sup, agents):
    """Has each notification noted, and gives the function that reads them."""
    file = sup.work / "notified"
    file.touch()
    agents.configure(notify=f"cat >>{file}")
    return lambda: [json.loads(line) for line in file.read_text().splitlines()]


@each_release
def test_tasks_run_on_and_keep_their_output_outcome_and_place(sup, old):
    old("run", "--name", "job", f"echo begun; {until_there('go')}; echo more")
    old("run", "--name", "failing", f"{until_there('go')}; exit 7")
    old("group", "one", "--parallel", "1")
    for name in ("first", "second", "third"):
        old("run", "--name", name, "--group", "one", "--env", f"WHO={name}", "echo $WHO; sleep 900")
    old("run", "--name", "follower", "--after", "job", "echo followed")
    old("run", "--name", "parted", "sleep 900 & echo $!")
    old("wait", "parted")
    records = json.loads(old("tasks", "--json"))

    assert "task_1, task_2, task_3. For each, `sup restart ID`" in old.upgrade()
    client = sup.client
    kept = [key for key in records[0] if key not in ("duration", "log_end")]
    assert [[task.to_dict()[key] for key in kept] for task in client.tasks()] == [
        [record[key] for key in kept] for record in records
    ]
    assert sup.cli("tasks").stderr == ""

    follower = sup.spawn("output", "-f", "job")
    assert follower.stdout.readline() == "begun\n"
    (sup.work / "go").touch()
    assert follower.communicate(timeout=DEADLINE)[0] == "more\n"
    assert outcome(client.wait("failing", DEADLINE)) == ("failed", "exit", 7, None)
    assert client.output(client.wait("follower", DEADLINE)).stdout == "followed\n"

    assert outcome(client.kill("first")) == ("killed", "requested", None, "SIGTERM")
    assert sup.printed("second", "\n") == "second\n"
    assert client.get("third").status == "queued"
    leftover = int(client.output("parted").stdout)
    assert is_alive(leftover)
    assert {task.name for task in client.kill_all()} == {"second", "third", "parted"}
    assert not alive([leftover, *(record["pid"] for record in records if record["pid"])])
    assert client.run(["true"]).id == "task_8"


@pytest.mark.slow
@each_release
def test_a_task_can_be_thawed_and_all_else_is_refused_until_a_restart(sup, old):
    old("run", "--name", "job", "--stdin", "cat")
    old("run", "--name", "frozen", until_there("go"))
    old("pause", "frozen")
    old("run", "--name", "limited", "--time-limit", "5", "sleep 900")
    old("pause", "limited")
    old.upgrade()
    client = sup.client
    client.resume("limited")

    assert is_stopped(client.get("frozen").pid)
    assert client.resume("frozen").status == "running"
    (sup.work / "go").touch()
    assert outcome(client.wait("frozen", DEADLINE)) == ("completed", "exit", 0, None)

    before = client.get("job")
    for arguments in (
        ("pause", "job"),
        ("send", "job", "hi"),
        ("interrupt", "job"),
        ("kill", "job", "-s", "HUP"),
    ):
        assert "`sup restart task_1` gives it a new one" in sup.cli(*arguments, code=1).stderr
    assert client.get("job").status == "running"
    sup.cli("restart", "job")
    assert not alive([before.pid, before.worker_pid])
    client.send("job", "hi", eof=True)
    assert (client.wait("job", DEADLINE).attempt, client.output("job").stdout) == (2, "hi\n")
    assert client.wait("limited", DEADLINE).reason == "time_limit"


@pytest.mark.slow
@each_release
def test_a_kill_gives_the_grace_that_it_names_and_not_the_tasks_own(sup, old):
    slow_handler = f"trap 'sleep 1; echo cleaned up; exit 0' TERM; echo ready; {until_there('never')}"
    old("run", "--name", "careful", "--grace", "0", slow_handler)
    old("run", "--name", "stubborn", "--grace", "900", "trap '' TERM; echo ready; sleep 900")
    for name in ("careful", "stubborn"):
        until(lambda name=name: old("output", name) == "ready\n")
    old.upgrade()

    assert outcome(sup.client.kill("stubborn", grace=0)) == ("killed", "requested", None, "SIGKILL")
    assert outcome(sup.client.kill("careful", grace=900)) == ("killed", "requested", 0, None)
    assert sup.client.output("careful").stdout.endswith("cleaned up\n")


@pytest.mark.slow
@only_0_2
def test_a_restart_outlasts_its_supervisor_and_a_stopped_worker_is_woken(sup, old):
    old(
        "run",
        "--name",
        "slow",
        "--grace",
        "2",
        "trap 'echo asked' TERM; echo ready; while :; do sleep 0.1; done",
    )
    old("run", "--name", "short", until_there("go"))
    until(lambda: old("output", "slow") == "ready\n")
    old.upgrade()

    restart = sup.spawn("restart", "slow")
    sup.printed("slow", "asked")
    sup.kill_supervisor()
    assert (restart.wait(DEADLINE), sup.client.get("slow").attempt) == (0, 2)
    sup.client.kill("slow", grace=0)

    os.kill(sup.client.get("short").worker_pid, signal.SIGSTOP)
    (sup.work / "go").touch()
    assert sup.client.wait("short", DEADLINE).status == "completed"


@pytest.mark.slow
@only_0_2
def test_a_kept_agent_is_busy_while_it_works_between_turns_and_shows_a_failed_turn(sup, agents, old):
    old("run", "--name", "busy", "--agent", "scripted", "--keep", "later 'wait go ; stream 0 0.2'")
    old("run", "--name", "failing", "--agent", "scripted", "--keep", "wait go ; error 1 boom")
    old("wait", "--idle", "busy")
    notified = notifications(sup, agents)
    old.upgrade()
    assert sup.client.get("busy").activity == "idle"

    (sup.work / "go").touch()
    until(lambda: sup.client.get("busy").activity == "busy")
    assert "boom" in agents.rest("failing").detail
    assert [(event["name"], event["notification"]) for event in until(notified)] == [("failing", "failed")]


@pytest.mark.slow
@only_0_2
def test_a_wait_for_a_parent_fails_when_it_stays_for_a_child_that_cannot_go_on(sup, agents, old):
    start_child = "sup run --name child --agent scripted --permissions ask \"wait go ; ask 'rm x'\""
    old(
        "run",
        "--name",
        "parent",
        "--agent",
        "scripted",
        "--permissions",
        "allow",
        script(("run", start_child)),
    )
    until(lambda: len([task for task in json.loads(old("tasks", "--json")) if task["session_id"]]) == 2)
    old.upgrade()
    (sup.work / "go").touch()
    assert "task_2 needs an answer" in refusal(sup.client.wait, "parent", DEADLINE).message

    sup.client.kill("child")
    assert "needs news of its child" in refusal(sup.client.wait, "parent", DEADLINE).message


@pytest.mark.slow
@only_0_2
def test_a_kept_agent_that_misses_the_end_of_a_child_says_so(sup, agents, old):
    start_child = script(("run", f"sup run '{until_there('go')}'"))
    old("run", "--name", "parent", "--agent", "scripted", "--keep", "--permissions", "allow", start_child)
    old("wait", "--idle", "parent")
    old.upgrade()
    (sup.work / "go").touch()
    until(lambda: sup.client.get("parent").activity == "needs_input")
    assert "needs news of its child" in refusal(sup.client.wait_idle, "parent", DEADLINE).message


@pytest.mark.slow
@each_release
def test_an_agent_that_needs_an_answer_says_so_and_goes_on_with_a_new_worker(sup, agents, old):
    old("run", "--name", "helper", "--agent", "scripted", "--keep", "wait go ; ask 'rm x'")
    old("run", "--name", "quiet", "--agent", "scripted", "wait go ; say done")
    until(lambda: all(task["session_id"] for task in json.loads(old("tasks", "--json"))))
    notified = notifications(sup, agents)
    notices = old.upgrade()
    assert (
        ": task_1. For each, `sup kill ID` and" in notices
        and ": task_2. For each, `sup restart ID`" in notices
    )
    step = "`sup kill task_1` and `sup resume task_1`"

    waiter = sup.spawn("wait", "helper")
    (sup.work / "go").touch()
    assert step in waiter.communicate(timeout=DEADLINE)[1] and waiter.returncode != 0
    task = sup.client.get("helper")
    assert (task.activity, task.request) == ("needs_input", None)
    assert "needs an answer" in task.detail and step in task.detail
    until(lambda: task.detail in [event["summary"] for event in notified() if event["id"] == task.id])
    assert "sup approve" not in sup.cli("show", "helper").stdout
    assert step in refusal(sup.client.approve, "helper").message
    assert step in refusal(sup.client.send, "helper", "say more").message
    assert sup.client.wait("quiet", DEADLINE).status == "completed"
    assert sup.client.result("quiet") == "done\n"

    assert sup.client.kill("helper").status == "killed"
    assert agents.ask(sup.client.resume("helper"), "recall").strip() == "1"


@pytest.mark.slow
@only_0_2
def test_an_agent_never_completes_unchecked(sup, agents, old):
    old("run", "--name", "helper", "--agent", "scripted", "--check", "touch checked", "wait go ; say done")
    until(lambda: json.loads(old("tasks", "--json"))[0]["session_id"])
    old.upgrade()
    (sup.work / "go").touch()

    message = refusal(sup.client.wait, "helper", DEADLINE).message
    assert "needs its check" in message and "`sup restart task_1`" in message
    assert sup.client.get("helper").activity == "needs_input"
    sup.cli("restart", "helper")
    assert sup.client.wait("helper", DEADLINE).status == "completed"
    assert (sup.work / "checked").exists()


@pytest.mark.slow
@each_release
def test_an_agent_that_was_refused_a_tool_says_so_and_does_not_complete(sup, agents, old):
    old("run", "--name", "helper", "--agent", "scripted", "--permissions", "allow", "wait go ; say done")
    until(lambda: json.loads(old("tasks", "--json"))[0]["session_id"])
    with ToolClient.of_task(agents, "task_1") as tools:
        tools.call("TaskList")
        old.upgrade()
        assert "release" in tools.refusal("Bash", command="touch ran")

    assert "needs sup's tools" in refusal(sup.client.wait, "helper", DEADLINE).message
    (sup.work / "go").touch()
    task = until(lambda: not (task := sup.client.get("helper")).live and task)
    assert task.status == "failed" and "needs sup's tools" in task.detail
    assert not (sup.work / "ran").exists()


@pytest.mark.slow
@each_release
def test_what_had_ended_counts_as_reported_and_each_name_stands_for_its_latest_task(sup, old):
    old("group", "shop", "--parallel", "4")
    for name, line in (("job", "exit 1"), ("lint", "exit 2"), ("job", "true"), ("hunter2", "true")):
        old("run", "-f", "--group", "shop", "--name", name, line, code=None)
    old("rm", "hunter2")
    old.upgrade()
    assert [task.replaced_by for task in sup.client.tasks()] == [None, None, "task_3"]
    assert (
        "task_2 (lint, failed, reported), task_1 (job, failed, replaced)"
        in sup.cli("wait", "-g", "shop").stderr
    )
    assert "hunter2" not in sup.cli("events", "--no-follow").stdout


@pytest.mark.slow
@only_0_2
def test_a_queued_batch_still_gets_its_worktrees(sup, old):
    shell("git init -q . && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m first")
    old("group", "night", "--parallel", "2", "--pause")
    old(
        "run",
        "--each",
        "-",
        "-g",
        "night",
        "--worktree",
        "try-{}",
        "git branch --show-current",
        input="a\nb\n",
    )
    old.upgrade()
    sup.client.group("night", paused=False)
    tasks = [sup.client.wait(id, DEADLINE) for id in ("task_1", "task_2")]
    assert [sup.client.output(task).stdout.strip() for task in tasks] == ["try-a", "try-b"]


@each_release
@pytest.mark.slow
def test_a_program_of_the_release_is_told_to_upgrade_and_can_stop_the_supervisor(sup, old):
    pid = sup.supervisor_pid()
    assert "upgrade the sup that it uses" in sup.cli("run", "true", env=old.environment, code=None).stderr
    assert sup.client.tasks() == []
    assert json.loads(old("daemon", "status", "--json"))["version"] == VERSION
    old("daemon", "stop")
    until(lambda: not is_alive(pid))


@pytest.mark.slow
@only_0_1
def test_a_cap_that_only_the_release_could_store_is_migrated_and_now_refused(sup, old):
    sup.config.write_text('max_output = "99999999T"')
    old("run", "-f", "echo", "hi")
    assert sup.client.output("task_1").stdout == "hi\n"
    assert "max_output" in sup.cli("run", "true", code=1).stderr


@only_0_1
def test_a_migration_that_fails_leaves_the_home_to_the_release(sup, old):
    for _ in range(2):
        old("run", "-f", "true")
    old("daemon", "stop")
    with database(sup) as connection:
        connection.execute("CREATE TABLE results (in_the_way)")
    assert "cannot open" in sup.cli("tasks", code=1).stderr
    assert old("tasks", "-q") == "task_2\ntask_1\n"
    old("daemon", "stop")
