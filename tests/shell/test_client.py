"""A client keeps its promises when it is closed, forked, shared by many threads or made to send again."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import DEADLINE, until
from probes import database, refusal

from sup.protocol.jobspec import INPUT_LIMIT
from sup.supervisor import Client
from sup.supervisor.cli.submit import run_without_options
from sup.supervisor.client.agents import type_keys
from sup.supervisor.client.control import kill_many
from sup.supervisor.client.link import SharedSocket


def run_program(sup, program):
    opening = "import os, resource, signal, threading, time\nfrom sup.supervisor import Client\n"
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", opening + program]
    done = subprocess.run(command, env=sup.environment(), capture_output=True, text=True, timeout=DEADLINE)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.fixture
def sent(monkeypatch):
    """Lists the requests that this process has sent."""
    requests, send = [], SharedSocket.send

    def noting(link, id, data):
        if is_sent := send(link, id, data):
            requests.append(json.loads(data))
        return is_sent

    monkeypatch.setattr(SharedSocket, "send", noting)
    return requests


def test_a_closed_client_starts_nothing(sup):
    with Client(sup.home) as unused:
        pass
    assert refusal(unused.tasks).code == "unavailable" and not sup.home.exists()
    with Client(sup.home) as used:
        task = used.run(["sleep", "900"])
    for call in (lambda: used.run("true"), lambda: used.kill(task), used._connection.stop_supervisor):
        error = refusal(call)
        assert (error.code, error.may_take_effect) == ("unavailable", False)
    assert [(task.id, task.status) for task in sup.client.tasks()] == [("task_1", "running")]


def test_a_request_that_a_close_cut_short_may_take_effect(sup):
    task = sup.client.run("trap '' TERM; echo up; sleep 900")
    sup.printed(task, "up")
    events = sup.client.events()
    with ThreadPoolExecutor() as pool, Client(sup.home) as client:
        killing = pool.submit(refusal, client.kill, task, grace=900)
        next(event for event in events if event["type"] == "stopping")
    assert killing.result().may_take_effect and "may still take effect" in killing.result().message
    assert not refusal(sup.client.remove, task).may_take_effect


def test_a_prompt_whose_answer_timed_out_may_take_effect(sup):
    sup.config.write_text('[agents.mute]\ncommand = ["sleep", "900"]')
    error = refusal(sup.client.ask, sup.client.run(agent="mute", keep=True), "hello", timeout=0)
    assert (error.code, error.may_take_effect) == ("timeout", True)


@pytest.mark.slow
def test_parent_and_child_share_a_client_and_a_close_in_one_spares_the_other(sup):
    program = """
client = Client()
gate = client.run(["cat"], stdin=True)
waiter = threading.Thread(target=lambda: print(client.wait(gate).status))
waiter.start()
if not (pid := os.fork()):
    print(client.wait(client.run("exit 3")).exit_code, flush=True)
    client.close()
    raise SystemExit
assert os.waitpid(pid, 0)[1] == 0
before = time.process_time()
client.wait(client.run("sleep 0.5"))
print(time.process_time() - before < 0.2)
client.send(gate, eof=True)
waiter.join()
closed, closing = os.pipe()
if not (pid := os.fork()):
    os.read(closed, 1)
    print(client.get(gate).id)
    raise SystemExit
client.close()
os.write(closing, b"x")
assert os.waitpid(pid, 0)[1] == 0
"""
    assert run_program(sup, "import sys; sys.stdout.reconfigure(line_buffering=True)" + program) == [
        "3",
        "True",
        "completed",
        "task_1",
    ]


@pytest.mark.slow
def test_a_thousand_threads_wait_through_a_crash_with_few_descriptors(sup):
    sup.supervisor_pid()
    program = """
resource.setrlimit(resource.RLIMIT_NOFILE, (128, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
threading.stack_size(256 * 1024)
from sup.supervisor.client.daemon import daemon_status
client, ended = Client(), []
gate = client.run(["cat"], stdin=True)
threads = [threading.Thread(target=lambda: ended.append(client.wait(gate).status)) for _ in range(1000)]
for thread in threads:
    thread.start()
os.kill(daemon_status(client._connection)["pid"], signal.SIGKILL)
client.wait(client.run("sleep 1"))
client.send(gate, eof=True)
for thread in threads:
    thread.join()
print(len(ended), *set(ended))
"""
    assert run_program(sup, program) == ["1000", "completed"]


def test_a_signal_handler_may_use_the_client_that_it_interrupts(sup):
    task = sup.client.run(["sleep", "900"])
    before = signal.signal(signal.SIGUSR1, lambda *_: sup.client.kill(task))
    try:
        sup.client.run(f"sleep 0.2; kill -USR1 {os.getpid()}")
        assert sup.client.wait(task, DEADLINE).status == "killed"
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("ids", [["last"], ["job"], None], ids=["last", "name", "all"])
def test_a_wait_that_is_sent_again_means_the_same_task(sup, sent, ids):
    first = sup.client.run(["sleep", "900"], name="job")
    with ThreadPoolExecutor() as pool, Client(sup.home) as client:
        waiting = pool.submit(client.wait_all, ids, DEADLINE)
        until(lambda: any(request["op"] == "wait" for request in sent))
        sup.connection.stop_supervisor()
        # The supervisor's own notes of its choices are dropped after 20,000 later ones.
        with database(sup) as connection:
            connection.execute("DELETE FROM replays")
        sup.client.kill(first)
        sup.client.run(["sleep", "900"], name="job", cwd="/")
        assert [task.id for task in waiting.result()] == [first.id]
    assert {tuple(request["args"]["ids"]) for request in sent if request["op"] == "wait"} == {(first.id,)}


def test_no_request_that_changes_a_task_carries_a_name(sup, sent):
    client = sup.client
    client.run(["cat"], name="mine", pty=True)
    (
        client.pause("mine"),
        client.resume("last"),
        client.signal("mine", "CONT"),
        type_keys(client._connection, "mine", b"a"),
    )
    client.send("mine", "line"), client.interrupt("mine"), client.kill("mine"), client.rerun("mine")
    client.run("true", after="mine"), client.kill_all(), client.remove("last", force=True)
    assert [error.code for error in kill_many(client._connection, ["nobody", "mine"]).errors] == ["not_found"]
    named = [
        request["op"]
        for request in sent
        if '"mine"' in (text := json.dumps(request["args"])) or '"last"' in text
    ]
    assert named[0] == "submit" and set(named[1:]) == {"get"}
    assert all(request["args"]["ids"] for request in sent if request["op"] == "kill")


@pytest.mark.slow
@pytest.mark.parametrize("letter", ["я", "\x01"], ids=["two bytes", "six in JSON"])
def test_the_limit_of_a_prompt_counts_bytes_of_text(sup, letter):
    sup.config.write_text('[agents.mute]\ncommand = ["sleep", "900"]')
    prompt = letter * (INPUT_LIMIT // len(letter.encode()))
    task = sup.client.run(agent="mute", keep=True)
    assert sup.client.send(task, prompt).status == "running"
    (sup.work / "more").write_text("x")
    assert refusal(sup.client.send, task, prompt + "x").code == "too_large"
    assert refusal(sup.client.send, task, prompt, files=["more"]).code == "too_large"


def test_a_run_is_one_request_and_a_ping_asks_for_no_status(sup, monkeypatch):
    monkeypatch.setattr("sup.supervisor.client.link._LEAST_TIME_BETWEEN_PINGS", 0)
    frames, send = [], SharedSocket._send
    monkeypatch.setattr(
        SharedSocket, "_send", lambda link, data: (frames.append(json.loads(data)["op"]), send(link, data))
    )
    monkeypatch.setenv("SUP_HOME", str(sup.home))
    run_without_options(["sleep", "900"])
    monkeypatch.setattr("sup.supervisor.client.connection._PING_INTERVAL", 0.01)
    monkeypatch.setattr("sup.supervisor.client.connection._SILENT_INTERVALS", 100 * DEADLINE)
    assert refusal(sup.client.wait, "task_1", 0.3).code == "timeout"
    assert set(frames) == {"submit", "wait", "ping"}
