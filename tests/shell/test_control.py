"""The smaller commands, help and what a command imports."""

import contextlib
import io
import json
import re
import signal

import pytest
import typer.main
from harness import finished, is_alive, until

from sup.protocol import VERSION
from sup.supervisor.cli.app import build_app
from sup.supervisor.cli.names import COMMANDS
from sup.supervisor.client.queries import mark_seen


def test_send_reaches_that_task_only(sup):
    task, other = (sup.client.run(["cat"], stdin=True) for _ in range(2))
    sup.cli("send", task.id, "$HOME  `x`")
    sup.cli("send", task.id, "")
    sup.cli("send", task.id, "--", "-5")
    sup.cli("send", task.id, "-", input="piped\nlines")
    sup.cli("send", task.id, "-", "--eof", input=b"\0raw", text=False)
    assert sup.client.wait(task, 30).status == "completed"
    assert sup.client.output(task).stdout == "$HOME  `x`\n\n-5\npiped\nlines\n\0raw"
    sup.cli("send", other.id, "--eof")
    assert sup.client.output(sup.client.wait(other, 30)).stdout == ""
    assert "has ended" in sup.cli("send", task.id, "late", code=1).stderr
    assert "--stdin" in sup.cli("send", sup.client.run(["sleep", "900"]).id, "x", code=1).stderr


def test_send_types_into_a_pty_and_loses_nothing_of_a_large_input(sup):
    typed = sup.client.run(["tr", "a-z", "A-Z"], pty=True)
    sup.client.send(typed, "hello", eof=True)
    assert sup.client.output(sup.client.wait(typed, 30)).stdout == "hello\r\nHELLO\r\n"
    counter = sup.client.run(["wc", "-c"], stdin=True)
    sup.client.send(counter, b"x" * 1_000_000, eof=True)
    assert sup.client.output(sup.client.wait(counter, 30)).stdout.strip() == "1000000"


@pytest.mark.parametrize("pty", [False, True])
def test_interrupt_reaches_the_group_and_the_task_decides(sup, pty):
    task = sup.client.run("trap 'echo caught' INT; sh -c 'echo ready; exec sleep 900'; sleep 900", pty=pty)
    sup.printed(task, "ready")
    sup.cli("interrupt", task.id)
    sup.printed(task, "caught")
    assert sup.client.get(task).status == "running"
    plain = sup.client.wait(sup.client.interrupt(sup.client.run(["sleep", "900"], pty=pty)), 30)
    assert (plain.status, plain.reason, plain.signal) == ("failed", "signal", "SIGINT")


def test_a_signal_goes_to_the_main_process_and_nothing_more(sup):
    task = sup.client.run("trap 'echo hup' HUP; sleep 900 & echo $!; while :; do wait; done")
    child = int(sup.printed(task, "\n"))
    assert "SIGHUP" in sup.cli("kill", task.id, "-s", "hup").stdout
    sup.printed(task, "hup")
    assert "not a signal" in sup.cli("stop", task.id, "--signal", "HALT", code=2).stderr
    assert "task_99" in sup.cli("kill", "99", task.id, "-s", "9", code=1).stderr
    task = sup.client.wait(task, 30)
    assert (task.status, task.signal, task.leftovers, is_alive(child)) == ("failed", "SIGKILL", 1, True)


def test_rm_deletes_row_and_output_and_a_live_task_only_by_force(sup):
    ended, live = finished(sup, "echo x"), sup.client.run(["sleep", "900"], name="nap")
    done = sup.cli("rm", "99", "nap", ended, code=1)
    assert done.stdout == f"{ended} removed\n" and "task_99" in done.stderr and "--force" in done.stderr
    assert is_alive(live.pid)
    sup.cli("rm", "--force", "nap")
    assert not is_alive(live.pid)
    assert sup.client.tasks() == list((sup.home / "tasks").iterdir()) == []
    sup.connection.stop_supervisor()
    assert finished(sup, "true") == "task_3"


def test_clean_keeps_unseen_failures_leftovers_and_live_tasks(sup):
    _, unseen, seen, leftover = (finished(sup, line) for line in ("true", "exit 1", "exit 2", "sleep 900 &"))
    live = sup.client.run(["sleep", "900"]).id
    mark_seen(sup.connection, seen)
    assert "Removed 0 tasks" in sup.cli("clean", "--all", "--older-than", "7d").stdout
    assert "Removed 2 tasks" in sup.cli("clean").stdout
    assert {task.id for task in sup.client.tasks()} == {unseen, leftover, live}
    sup.cli("clean", "--all")
    assert {task.id for task in sup.client.tasks()} == {leftover, live}


def test_events_are_numbered_and_since_misses_nothing_across_a_restart(sup):
    finished(sup, "exit 3")
    reader = sup.spawn("events", "--since", "1")
    events = [json.loads(reader.stdout.readline())]
    sup.connection.stop_supervisor()
    task = sup.client.run(["sleep", "900"])
    for act in (sup.client.pause, sup.client.resume, sup.client.kill, sup.client.remove):
        act(task)
    while events[-1]["type"] != "removed":
        events.append(json.loads(reader.stdout.readline()))
    assert [event["seq"] for event in events] == list(range(2, 2 + len(events)))
    assert [
        (event["id"], event["status"], event["exit_code"]) for event in events if event["type"] == "ended"
    ] == [
        ("task_1", "failed", 3),
        ("task_2", "killed", None),
    ]
    assert {"created", "started", "paused", "resumed"} <= {event["type"] for event in events}
    stored = sup.cli("events", "--since", "1", "--no-follow").stdout.splitlines()
    # The removed task's texts are gone.
    assert [json.loads(line) | {"detail": None} for line in stored] == [
        event | {"detail": None} for event in events
    ]


def test_daemon_status_starts_nothing_and_stop_leaves_tasks_running(sup):
    sup.cli("daemon", "status", "--json", code=1)
    assert "No supervisor" in sup.cli("daemon", "stop").stdout
    assert not sup.home.exists()
    started = sup.cli("daemon", "start").stdout
    pid = json.loads(sup.cli("daemon", "status", "--json").stdout)["pid"]
    assert str(pid) in started and "niceness" in sup.cli("daemon", "status").stdout
    task = sup.client.run(["sleep", "900"])
    assert "1 task running" in sup.cli("daemon", "stop").stdout
    until(lambda: not is_alive(pid))
    assert is_alive(task.pid)
    sup.cli("daemon", "stop", "--kill")
    assert not is_alive(task.pid)
    sup.cli("daemon", "status", code=1)


@pytest.mark.slow
def test_a_foreground_supervisor_is_the_process_that_was_started(sup):
    process = sup.spawn("daemon", "start", "--foreground")
    until(lambda: sup.cli("daemon", "status", code=None).returncode == 0)
    assert sup.supervisor_pid() == process.pid
    assert "sup daemon stop" in sup.cli("daemon", "start", "--foreground", code=1).stderr
    task = sup.client.run(["sleep", "900"])
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0 and is_alive(task.pid)


def test_version_starts_nothing(sup):
    assert sup.cli("--version").stdout == f"sup {VERSION}\n"
    assert not sup.home.exists()


def test_every_command_has_help_with_an_example():
    app = typer.main.get_command(build_app(COMMANDS, ()))
    for command in [*COMMANDS, "daemon start", "daemon stop", "daemon status", "daemon unit"]:
        with contextlib.redirect_stdout(io.StringIO()) as text:
            app([*command.split(), "--help"], prog_name="sup", standalone_mode=False)
        assert re.search(rf"Example:\n(?: +\S.*\n)*? .*\bsup {command}\b", text.getvalue()), command


def test_the_first_help_says_what_sup_is_and_lists_every_command(sup):
    text = sup.cli("--help").stdout
    lines = text.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in lines] == list(COMMANDS)
    assert "Example:" in text
    assert [line for line in lines if line.endswith("...")] == []


@pytest.mark.parametrize("arguments", [["run", "true"], ["tasks", "--json"]])
def test_the_quick_commands_import_nothing_heavy(sup, arguments):
    report = sup.cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "zmq" in modules and ("typer" in modules) == (arguments != ["run", "true"])
    assert not modules & {"asyncio", "psutil", "rich", "sqlite3", "sup.worker", "sup.supervisor.daemon"}
    assert "sup.protocol.agent" not in modules
