"""Output that is missing is marked by every way of reading it, and the rest is shown."""

import errno
import json
import os
import shutil

import psutil
import pytest
from harness import DEADLINE, finished, until
from probes import refusal
from tool_client import ToolClient

PRINTED = "".join(f"{number}\n" for number in range(1, 10_001))


def segments(sup, number=1):
    return sorted(sup.home.glob(f"tasks/{number}/log1.*"))


def zero_a_page(path):
    with open(path, "r+b") as file:
        file.seek(4096)
        file.write(bytes(4096))


def replace_by_a_file(directory):
    shutil.rmtree(directory)
    directory.touch()


def test_each_kind_of_loss_is_counted_exactly_and_what_is_intact_is_shown(sup):
    losses = [
        (lambda files: zero_a_page(files[0]), "1\n", "10000\n"),
        (lambda files: files[0].unlink(), "", "10000\n"),
        (lambda files: os.truncate(files[1], 100), "1\n", "10000\n"),
        (lambda files: files[-1].unlink(), "1\n", ""),
        (lambda files: os.truncate(files[-1], 0), "1\n", ""),
        (lambda files: shutil.rmtree(files[0].parent), "", ""),
        (lambda files: replace_by_a_file(files[0].parent), "", ""),
    ]
    with ToolClient.of_user(sup) as tools:
        for number, (lose, first, last) in enumerate(losses, 1):
            id = finished(sup, ["seq", "10000"], max_output="160K")
            lose(segments(sup, number))
            output = sup.client.output(id)
            assert (
                output.stdout.startswith(first) and output.stdout.endswith(last) and "\0" not in output.stdout
            )
            assert 0 < output.dropped_bytes == len(PRINTED) - len(output.stdout)
            assert sup.client.output(id, tail=3).dropped_bytes == (0 if last else output.dropped_bytes)
            assert sum(chunk.dropped for chunk in sup.client.stream(id, follow=True)) == output.dropped_bytes
            assert f"{output.dropped_bytes} bytes" in refusal(sup.client.wait_match, id, "never").message
            for arguments in ({}, {"filter": "7777"}):
                assert "were left out" in tools.call("TaskOutput", task_id=id, **arguments)["text"]
    assert "were dropped here" in sup.cli("output", "4", "--tail", "1").stderr


@pytest.mark.parametrize("lose", [os.unlink, lambda path: os.truncate(path, 0)])
def test_a_running_task_whose_log_was_emptied_has_its_later_output_kept(sup, lose):
    task = sup.client.run("echo one; cat", stdin=True)
    sup.printed(task, "one")
    lose(*segments(sup))
    follower = sup.spawn("output", "-f", task.id)
    assert "(4 bytes) were dropped here" in follower.stderr.readline()
    sup.client.send(task, "two", eof=True)
    assert follower.communicate(timeout=DEADLINE) == ("two\n", "")


def test_the_loss_of_a_running_tasks_directory_is_named_and_then_counted(sup):
    task = sup.client.run("echo one; cat", stdin=True)
    sup.printed(task, "one")
    shutil.rmtree(sup.home / "tasks" / "1")
    error = refusal(sup.client.output, task)
    assert error.code == "storage" and f"{sup.home}/tasks/1" in error.message
    sup.client.send(task, "two")
    until(lambda: sup.client.get(task).dropped_bytes)
    assert sup.client.output(task).dropped_bytes == 8


def test_a_follower_does_not_spin_while_the_worker_writes_where_it_cannot_read(sup):
    task = sup.client.run("echo one; cat", stdin=True)
    sup.printed(task, "one")
    sup.client.pause(task), sup.client.resume(task)  # The worker reports how far the log has got.
    directory = sup.home / "tasks" / "1"
    directory.rename(sup.home / "moved")
    sup.client.send(task, "two")
    before = psutil.Process().cpu_times().user
    assert refusal(sup.client.wait_match, task, "never", 1).code == "timeout"
    assert psutil.Process().cpu_times().user - before < 0.1
    (sup.home / "moved").rename(directory)


def test_an_agents_lost_words_are_marked_in_its_conversation_events_and_answer(sup, agents):
    task = agents.finish("stream 150")
    (path,) = segments(sup)
    zero_a_page(path)
    output = sup.client.output(task, stream="stdout")
    note = f"[{output.dropped_bytes} bytes were dropped here]\n"
    assert note in output.stdout and output.stdout.endswith("149\n")
    answer = sup.cli("output", "--result", task.id).stdout
    assert answer.startswith("0\n") and note in answer and answer.endswith("149\n")
    os.truncate(path, path.stat().st_size // 2)
    assert json.loads(sup.cli("output", "--json", "-f", task.id).stdout.splitlines()[-1])["dropped_bytes"]
    tail = sup.client.output(task, tail=1)
    assert tail.stdout == f"[{tail.dropped_bytes} bytes were dropped here]\n"
    assert sup.client.result(task).endswith(tail.stdout)
    assert agents.conversation(task)["turns"] == 1


def test_stray_output_past_its_share_is_marked_on_stderr_only(sup, agents):
    task = agents.finish("stderr noise 30000 ; say done", max_output="256K")
    output = sup.client.output(task)
    assert 0 < task.dropped_bytes == output.dropped_bytes == len("noise\n") * 30000 - len(output.stderr)
    assert sup.client.output(task, stream="stderr", tail=10**6).dropped_bytes == task.dropped_bytes
    assert "dropped" not in output.stdout and sup.client.result(task) == "done\n"


def test_a_segment_that_may_not_be_read_is_named_and_not_taken_for_dropped(sup, monkeypatch):
    id = finished(sup, ["seq", "10000"], max_output="160K")
    forbidden, really_open = str(segments(sup)[1]), os.open

    # A file's mode would not stop a test that runs as root.
    def open_unless_forbidden(path, *arguments, **options):
        if path == forbidden:
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return really_open(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", open_unless_forbidden)
        for read in (sup.client.output, lambda id: list(sup.client.stream(id))):
            error = refusal(read, id)
            assert (error.code, f"{forbidden}: Permission denied" in error.message) == ("storage", True)
    assert sup.client.output(id).stdout == PRINTED
