"""What many attempts leave on the disk, and how one attempt's output is read."""

import contextlib
import os

from harness import DEADLINE, until
from probes import refusal

from sup.protocol import taskfiles
from sup.protocol.files import Directory
from sup.protocol.messages.reports import Mark
from sup.protocol.taskfiles import TaskFiles
from sup.supervisor import SupError

COUNT = "echo x >> count; n=$(wc -l < count); seq -f $n.%g 3"


def hurry_to(sup, task, attempt):
    """Skips each back-off until the task has had so many attempts."""

    def has_got_there():
        if (now := sup.client.get(task)).status == "queued":
            with contextlib.suppress(SupError):
                sup.client.resume(task)
        return now.attempt >= attempt

    until(has_got_there)


def test_a_crash_loop_leaves_a_fixed_number_of_files_and_each_attempt_can_be_read(sup):
    sup.supervisor_pid()
    # This comes before the first attempt, whose end would trim the file in the middle of the write.
    with open(sup.home / "supervisor.log", "a") as warnings:
        warnings.write("an old warning\n" * 100_000 + "the last\n")
    task = sup.client.run(f"{COUNT}; exit 1", restart="always", max_restarts=19)
    hurry_to(sup, task, 20)
    sup.client.wait(task, DEADLINE)
    latest = [f"{kind}.{number}" for kind in ("exit", "started") for number in (18, 19, 20)]
    (token,) = (sup.home / "tasks" / "1").glob("token.*")
    others = ["attempts", "lock", "log1.0000000000000000", token.name, "written"]
    assert sorted(os.listdir(sup.home / "tasks" / "1")) == sorted(latest + others)
    kept = (sup.home / "supervisor.log").read_text()
    assert len(kept) < 300_000 and kept.startswith("an old") and "the last\n" in kept
    for n in range(1, 21):
        assert sup.client.output(task, attempt=n).stdout == f"{n}.1\n{n}.2\n{n}.3\n"
        assert sup.client.output(task, attempt=n, tail=2).stdout == f"{n}.2\n{n}.3\n"
        whole = sup.client.output(task, attempt=n, tail=9)
        assert (whole.stdout, whole.dropped_bytes) == (f"{n}.1\n{n}.2\n{n}.3\n", 0)
    assert sup.cli("output", task.id, "--attempt", "5", "--tail", "1", "-f").stdout == "5.3\n"
    (sup.home / "tasks" / "1" / "attempts").unlink()
    assert "no longer known" in refusal(sup.client.output, task, attempt=5).message


def test_following_one_attempt_ends_when_the_next_begins(sup):
    task = sup.client.run(f"{COUNT}; read; echo bye", restart="always", stdin=True)
    follower = sup.spawn("output", task.id, "--attempt", "1", "-f")
    assert follower.stdout.readline() == "1.1\n"
    sup.client.send(task, "")
    assert follower.stdout.read() == "1.2\n1.3\nbye\n"


def test_the_tail_of_an_agents_attempt_is_of_that_attempt(sup, agents):
    task = agents.finish("say one ; say two")
    sup.client.resume(task)
    agents.ask(task, "say three")
    assert sup.client.output(task, attempt=1, tail=1).stdout == "two\n"
    assert sup.client.output(task, attempt=2, tail=99).stdout == sup.client.output(task, attempt=2).stdout
    assert "two" not in sup.client.output(task, attempt=2).stdout


def test_the_index_forgets_the_oldest_attempts_and_keeps_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(taskfiles, "INDEXED_ATTEMPTS", 5)
    past = taskfiles.History(Directory(str(tmp_path)))
    for attempt in range(1, 21):
        files = TaskFiles(str(tmp_path), attempt)
        files.claim()
        past.prune()
        if attempt != 15:
            files.add_to_mark(Mark(log_start=10 * attempt))
    starts = [past.log_start(attempt) for attempt in range(12, 22)]
    assert starts == [None, 130, 140, taskfiles.NEVER_RAN, 160, 170, 180, 190, 200, None]
    assert (tmp_path / "attempts").stat().st_size == 5 * 16
