"""The Python API."""

import pickle
import typing
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest
from harness import until

from sup.supervisor import Client, SupError, Task
from sup.supervisor.client.daemon import daemon_status

FIELDS = """id type status reason detail exit_code signal name description command cwd parent group worktree
worktree_path request pid worker_pid leftovers created_at started_at ended_at attempt dropped_bytes
peak_memory cpu_seconds agent activity session_id permissions seen priority after replaced_by role ready duration
host unreachable_since job_id node merged_into pushed_to changes check_outcome cost last_words
sandbox values gpus snapshot"""


def code_of(method, *arguments, **options):
    with pytest.raises(SupError) as caught:
        method(*arguments, **options)
    return caught.value.code


def test_a_string_is_a_shell_line_and_a_list_an_argv(sup, monkeypatch):
    monkeypatch.setenv("SUP_HOME", str(sup.home))
    with Client() as client:
        line = client.wait(client.run("echo $A; echo no >&2; exit 3", env={"A": "1"}))
        argv = client.wait(client.run(["echo", "$A", Path("p"), b"b"]).id, timeout="30s")
        assert (line.status, line.exit_code, argv.status, argv.exit_code) == ("failed", 3, "completed", 0)
        assert (client.output(line).stdout, client.output(line).stderr) == ("1\n", "no\n")
        assert client.output(argv).stdout == "$A p b\n"
    assert [task.id for task in sup.client.tasks()] == [argv.id, line.id]


def test_the_record_has_the_documented_fields_and_is_what_the_cli_prints(sup):
    task = sup.client.wait(sup.client.run(["true"]), 30)
    record = sup.json("show", task.id)
    assert isinstance(task, Task) and set(record) == set(FIELDS.split())
    assert set(typing.get_type_hints(Task)) == {
        *record,
        "awaits_restart",
        "holds_work",
        "was_never_ready",
        "log_end",
        "why",
    } - {"duration"}
    assert record == sup.client.get(task).to_dict()
    assert {record[name] for name in ("signal", "agent", "activity", "session_id", "permissions")} == {None}
    times = [datetime.fromisoformat(record[f"{name}_at"]) for name in ("created", "started", "ended")]
    assert times == sorted(times) and {moment.tzinfo for moment in times} == {UTC}
    assert pickle.loads(pickle.dumps(task)) == task


def test_a_name_is_unique_among_live_tasks_and_otherwise_means_the_latest(sup):
    client = sup.client
    first = client.run(["sleep", "900"], name="web")
    assert {client.get(reference).id for reference in (first, 1, "1", "task_1", "web", "last")} == {"task_1"}
    assert code_of(client.run, "true", name="web") == "name_taken"
    assert client.kill("web").status == "killed"
    second = client.wait(client.run("true", name="web"), 30)
    assert client.get("web").id == second.id
    for name in ("7", "task_7", "last", "", "-x", "a\nb", "\x1b[0m", "x" * 101):
        assert code_of(client.run, "true", name=name) == "invalid", name


def test_exceptions_carry_stable_codes(sup):
    client = sup.client
    assert code_of(daemon_status, sup.connection) == "unavailable"
    live, ended = client.run(["sleep", "900"]), client.wait(client.run("true"), 30)
    for method in (client.get, client.wait, client.output, client.kill, client.pause, client.remove):
        assert code_of(method, "nobody") == code_of(method, 10**30) == "not_found"
    assert code_of(client.wait, live, timeout=0) == "timeout"
    assert code_of(client.send, live, "x") == "unsupported"
    for method in (client.wait_idle, client.result, client.approve, client.deny):
        assert code_of(method, live) == "unsupported"
    assert code_of(client.ask, live, "x") == code_of(client.set_permissions, live, "allow") == "unsupported"
    assert code_of(client.run, "hello", agent="nobody") == "not_found"
    assert code_of(client.remove, live) == code_of(client.interrupt, ended) == "wrong_state"
    for command in ([], " ", ["a\0b"], ["sleep", 1]):
        assert code_of(client.run, command) == "invalid"
    for options in ({"env": {"A=B": "c"}}, {"time_limit": -1}, {"grace": float("nan")}, {"max_output": 5}):
        assert code_of(client.run, "true", **options) == "invalid"
    assert code_of(client.output, ended, tail=-1) == code_of(client.output, ended, stream="both") == "invalid"
    with pytest.raises(TypeError, match="timelimit"):
        client.run("true", timelimit=1)
    with pytest.raises(SupError) as caught:
        client.run(["no-such-cmd"])
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, copy.task.id, copy.task.status) == ("start_failed", "task_3", "failed")


def test_one_id_given_for_several_is_not_taken_letter_by_letter(sup):
    for _ in range(2):
        sup.client.wait(sup.client.run("true"), 30)
    assert code_of(sup.client.wait_all, "12") == "not_found"


def test_threads_share_a_client_and_a_wait_holds_up_none_of_them(sup):
    client = sup.client

    def echo(number):
        return client.output(client.wait(client.run(["echo", str(number)]), 30)).stdout

    gate = client.run(["cat"], stdin=True)
    with ThreadPoolExecutor(9) as pool:
        waiting = pool.submit(client.wait, gate, 30)
        assert list(pool.map(echo, range(24))) == [f"{number}\n" for number in range(24)]
        assert not waiting.done()
        client.send(gate, eof=True)
        assert waiting.result().status == "completed"


def test_closing_a_client_ends_its_waits_and_no_task(sup):
    task = sup.client.run(["sleep", "900"])
    with ThreadPoolExecutor(1) as pool:
        with Client(sup.home) as client:
            waiting = pool.submit(code_of, client.wait, task, 30)
            until(waiting.running)
        assert waiting.result() == "unavailable"
    assert sup.client.get(task).status == "running"


def test_events_begin_at_the_call_and_not_at_the_first_read(sup):
    sup.client.wait(sup.client.run("true"), 30)
    events = sup.client.events()
    task = sup.client.wait(sup.client.run("true"), 30)
    assert [(event["id"], event["type"]) for event in (next(events) for _ in range(3))] == [
        (task.id, "created"),
        (task.id, "started"),
        (task.id, "ended"),
    ]


def test_a_number_too_large_to_store_is_refused_by_name(sup):
    client, huge = sup.client, 10**30
    for name, call in {
        "priority": lambda: client.run("true", priority=-huge),
        "max_restarts": lambda: client.run("true", restart="always", max_restarts=huge),
        "parallel": lambda: client.group("gpu", parallel=huge),
        "limit": lambda: client.tasks(limit=huge),
        "option": lambda: client.deny(1, option=huge),
        "since": lambda: client.events(huge),
    }.items():
        with pytest.raises(SupError, match=f"^{name} is out of range"):
            call()
    for flag in ("--memory", "--max-output"):
        assert "'99999999T' is too large" in sup.cli("run", flag, "99999999T", "true", code=2).stderr
    assert client.tasks() == []
