"""`sup output` of several tasks, and progress lines in their last state."""

import dataclasses
import json
import re
import shutil
import subprocess

import psutil
import pytest
from harness import DEADLINE, Terminal, finished


def test_each_line_of_a_set_has_its_tasks_name_and_the_options_apply_to_each(sup):
    sup.client.group("sweep", parallel=2)
    finished(sup, r"printf 'a\nb\xff'", name="one", group="sweep")
    finished(sup, r"printf '1%%\r\033[31m99%%\r\033[Adone\n' >&2; exit 1", group="sweep")
    finished(sup, "echo outside; exit 1")
    whole = b"one | a\none | b\xff\ntask_2 | 1%\r\x1b[31m99%\r\x1b[Adone\n"
    assert sup.cli("output", "-g", "sweep", text=False).stdout == whole
    assert sup.cli("logs", "3", "one", "1", "-n1", text=False).stdout == b"task_3 | outside\none | b\xff\n"
    outputs = sup.json("output", "--status", "failed", "--stdout")
    assert [(each["id"], each["stdout"]) for each in outputs] == [("task_2", ""), ("task_3", "outside\n")]
    shown = Terminal(sup, "output", "-g", "sweep", NO_COLOR="1").finish()
    assert shown == "one    | a\none    | b\ufffd\ntask_2 | done\n"
    assert [task.seen for task in sup.client.tasks()] == [False, True, True]
    for words in (["1", "-g", "sweep"], ["1", "2", "--attempt", "1"], ["1", "2", "--json", "-f"]):
        assert not sup.cli("output", *words, code=2).stdout
    shutil.rmtree(sup.home / "tasks" / "1")
    done = sup.cli("output", "1", "3", code=None)
    assert done.stdout == "task_3 | outside\n" and done.stderr


@pytest.mark.slow
def test_following_a_group_keeps_lines_whole_and_takes_in_newcomers_across_a_crash(sup):
    sup.client.group("web", parallel=2)
    left, right = (sup.client.run(["cat"], stdin=True, name=name, group="web") for name in ("left", "right"))
    for _ in range(30):
        sup.client.run("true", group="web", after=[left])
    sup.client.send(left, b"old\nlast\nhalf")
    sup.printed(left, "half")
    follower = sup.spawn("output", "-g", "web", "-f", "-n", "2")
    failures = sup.spawn("output", "-g", "web", "--status", "failed", "-f", "-n", "1")
    assert follower.stdout.readline() == "left | last\n"
    sup.client.send(right, "between")
    assert follower.stdout.readline() == "right | between\n"
    process = psutil.Process(follower.pid)
    assert process.num_threads() < 10 and process.num_fds() < 30
    sup.kill_supervisor()
    sup.client.send(left, " and half")
    assert follower.stdout.readline() == "left | half and half\n"
    sup.client.run("echo elsewhere")
    sup.client.run("seq 3; exit 1", name="new", group="web")
    sup.client.send(right, b"unfinished", eof=True)
    lines = sorted(follower.stdout.readline() for _ in range(4))
    assert lines == ["new | 1\n", "new | 2\n", "new | 3\n", "right | unfinished\n"]
    assert failures.stdout.readline() == "new | 3\n"
    sup.client.restart("new")
    assert [follower.stdout.readline() for _ in range(3)] == lines[:3]
    sup.client.kill(left)
    assert (follower.stdout.read(), follower.wait(DEADLINE), failures.wait(DEADLINE)) == ("", 0, 0)


def test_a_task_that_follows_its_own_group_lends_its_slot_and_leaves_itself_out(sup):
    sup.client.group("one", parallel=1)
    line = "sup run -g one echo a >&2; sup run -g one echo b >&2; sup output -g one -f"
    assert sup.client.output(finished(sup, line, group="one")).stdout == "task_2 | a\ntask_3 | b\n"


def test_a_tail_on_a_terminal_has_a_progress_line_in_its_last_state_and_follows_on(sup):
    task = sup.client.run(r"echo before; printf '\r%d%%' $(seq 99); read; printf '\rdone\n'", stdin=True)
    sup.printed(task, "99%")
    assert Terminal(sup, "output", task.id, "-n", "2", NO_COLOR="1").finish() == "before\n99%\n"
    assert sup.cli("output", task.id, "-n", "1", text=False).stdout.count(b"\r") == 99
    terminal = Terminal(sup, "output", task.id, "-n", "1", "-f", "--timestamps", NO_COLOR="1")
    terminal.shows("99%")
    sup.client.send(task, "")
    assert re.fullmatch(r"\S+Z 99%\rdone\n", terminal.finish())


def test_a_redrawn_line_is_shown_in_one_way_everywhere(sup):
    task = finished(sup, r"printf 'Downloading 50%%\rDone\n'; exit 1")
    for words in (["output", task, "-n", "1"], ["output", "-g", "default"], ["show", task]):
        assert "Doneloading 50%\n" in Terminal(sup, *words, NO_COLOR="1").finish()


@pytest.mark.slow
def test_json_that_is_printed_while_it_is_read_is_that_of_the_api(sup, agents):
    ids = [
        finished(sup, r"""printf 'é "a"\n\xc3'; head -c 5000000 /dev/zero | tr '\0' x >&2; printf '\xa9'"""),
        finished(sup, r"printf 'a\n\xff'; echo b >&2; exit 3"),
        sup.client.wait(agents.start("say one ; think two"), DEADLINE).id,
    ]
    outputs = [dataclasses.asdict(sup.client.output(id)) for id in ids]
    assert sup.cli("output", *ids, "--json").stdout == json.dumps(outputs) + "\n"
    assert Terminal(sup, "output", *ids[1:], "--json").finish() == json.dumps(outputs[1:], indent=2) + "\n"
    assert sup.cli("output", "--status", "queued", "--json").stdout == "[]\n"
    # With so small a limit on files, the long stderr cannot be put aside.
    for chosen, printed in ((ids[:1], ""), (ids, json.dumps(outputs[1:]) + "\n")):
        line = f"ulimit -f 1; sup output --json {' '.join(chosen)}"
        done = subprocess.run(
            ["bash", "-c", line], env=sup.environment(), capture_output=True, text=True, timeout=DEADLINE
        )
        assert (done.returncode, done.stdout) == (1, printed) and "TMPDIR" in done.stderr
    sup.client.wait(sup.client.restart(ids[1]), DEADLINE)
    listing, _, notice = Terminal(sup, "output", ids[2], ids[1], "--json").finish().rpartition("]\n")
    assert len(json.loads(listing + "]")) == 2 and notice.startswith("sup: this is attempt 2")
