"""`sup run`: what becomes of the words and the options."""

import os
import subprocess

import pytest
from harness import SUP, is_alive


def stdout_of(sup, *arguments, **options):
    id = sup.cli("run", *arguments, **options).stdout.strip()
    assert sup.client.wait(id, 30).status == "completed"
    return b"".join(chunk.data for chunk in sup.client.stream(id, stream="stdout"))


def script(path, text, mode=0o755):
    path.write_text(text)
    path.chmod(mode)


def test_run_prints_the_id_alone_and_returns_while_the_task_runs(sup):
    done = sup.cli("run", "sleep", "900")
    assert (done.stdout, done.stderr) == ("task_1\n", "")
    record = sup.json("run", "--name", "nap", "--description", "a rest", "--", "sleep", "901")
    expected = {
        "id": "task_2",
        "type": "shell",
        "status": "running",
        "name": "nap",
        "description": "a rest",
        "command": ["sleep", "901"],
        "cwd": str(sup.work),
        "attempt": 1,
        "exit_code": None,
        "parent": None,
    }
    assert {key: record[key] for key in expected} == expected
    assert is_alive(record["pid"]) and is_alive(record["worker_pid"])


def test_several_words_are_an_argv_passed_byte_for_byte(sup):
    words = [
        b"",
        b"a b",
        b"$HOME",
        b"*",
        b"~",
        b"--json",
        b"-f",
        b"--help",
        b"--",
        b"\xff\xfe",
        b"x\ny",
        b"'\"",
    ]
    for locale in ("C.UTF-8", "C"):
        printed = stdout_of(sup, "printf", r"%s\0", *words, env={"LC_ALL": locale})
        assert printed.split(b"\0")[:-1] == words


def test_a_lone_word_is_a_shell_line_unless_it_names_a_program(sup):
    script(sup.work / "echo it", "#!/bin/sh\necho program\n")
    assert stdout_of(sup, "echo {a,b} | tr a-z A-Z") == b"A B\n"
    assert stdout_of(sup, "./echo it") == b"program\n"
    on_path = {"PATH": f"{sup.work}:{os.environ['PATH']}"}
    assert stdout_of(sup, "echo it", env=on_path) == b"program\n"
    assert stdout_of(sup, "--shell", "echo it", env=on_path) == b"it\n"
    assert "not found" in sup.cli("run", "--no-shell", "echo it", code=1).stderr


def test_a_start_that_fails_exits_1_and_leaves_a_failed_row(sup):
    script(sup.work / "plain.sh", "#!/bin/sh\n", 0o644)
    script(sup.work / "orphan.sh", "#!/no/such/interpreter\n")
    for arguments, cause in [
        (["--cwd", "missing", "true"], f"no such directory: {sup.work}/missing"),
        (["no-such-cmd"], "not found: no-such-cmd"),
        (["./plain.sh"], "plain.sh"),
        (["./orphan.sh"], "interpreter"),
    ]:
        done = sup.cli("run", *arguments, code=1)
        task = sup.client.get("last")
        assert (task.status, task.reason, task.exit_code, task.pid) == ("failed", "start_failed", None, None)
        assert done.stdout == "" and cause in task.detail and task.detail in done.stderr
    assert sup.json("run", "no-such-cmd", code=1)["reason"] == "start_failed"


def test_wrong_usage_exits_2_and_starts_nothing(sup):
    for arguments, cause in [
        ([], "give a command"),
        ([""], "empty"),
        (["--env", "A", "true"], "K=V"),
        (["--time-limit", "soon", "true"], "'soon' is not a duration"),
        (["--max-output", "big", "true"], "'big' is not a size"),
        (["--stop-signal", "HALT", "true"], "'HALT' is not a signal"),
        (["--follow", "--json", "true"], "together"),
    ]:
        assert cause in sup.cli("run", *arguments, code=2).stderr
    assert sup.client.tasks() == []


def test_cwd_and_env_reach_the_task_and_nothing_leaks_into_the_next(sup):
    (sup.work / "below").mkdir()
    line = 'echo "$PWD|$(pwd -P)|${A-unset}|${B-unset}|$SUP_TASK|$SUP_HOME|$PYTHONUNBUFFERED"'
    below = sup.work / "below"
    first = stdout_of(sup, "--cwd", "below", "--env", "B=x=y", line, env={"A": "1"})
    assert first.decode() == f"{below}|{below}|1|x=y|task_1|{sup.home}|1\n"
    second = stdout_of(sup, line, env={"PYTHONUNBUFFERED": ""})
    assert second.decode() == f"{sup.work}|{sup.work}|unset|unset|task_2|{sup.home}|\n"


def test_stdin_is_the_null_device_and_not_the_callers(sup):
    assert stdout_of(sup, "cat", input="not for the task\n") == b""


def test_the_id_can_be_captured_by_a_shell(sup):
    line = 'id=$("$0" run sleep 900 2>&1); echo "got $id"'
    done = subprocess.run(["sh", "-c", line, SUP], env=sup.environment(), capture_output=True, timeout=30)
    assert done.stdout == b"got task_1\n"


def test_a_task_started_inside_another_is_its_child(sup):
    outer = sup.client.run("sup run --name kid true && sup run --name free --no-parent true")
    assert sup.client.wait(outer, 30).status == "completed"
    assert (sup.client.get("kid").parent, sup.client.get("free").parent) == (outer.id, None)


def test_a_time_limit_ends_the_task_with_the_chosen_signal(sup):
    sup.cli("run", "--time-limit", "0.1s", "--stop-signal", "usr1", "--grace", "30s", "sleep", "900")
    task = sup.client.wait("last", 20)
    assert (task.status, task.reason, task.signal) == ("failed", "time_limit", "SIGUSR1")


def test_a_task_ends_with_its_main_process_though_a_child_holds_the_pipe(sup):
    task = sup.client.wait(sup.client.run("sleep 900 & echo hi"), 30)
    assert (task.status, task.leftovers) == ("completed", 1)
    assert sup.cli("output", task.id, "-f").stdout == "hi\n"
    assert "1 left over" in sup.cli("tasks").stdout


@pytest.mark.parametrize("megabytes", [0, 60])
def test_peak_memory_is_the_tasks_own(sup, megabytes):
    command = ["python", "-S", "-c", f"b'x' * {megabytes} * 2**20"] if megabytes else ["true"]
    peak = sup.client.wait(sup.client.run(command), 30).peak_memory or 0
    assert megabytes <= peak / 2**20 < (megabytes + 20 if megabytes else 5)
