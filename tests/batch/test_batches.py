"""Batches on a real supervisor: their groups, their one notification, and their follower."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from agents import script
from harness import DEADLINE, Terminal, until
from patched import patch_supervisor
from probes import refusal

from sup.protocol.screen import plain


def events(sup):
    return list(sup.client.events(0, follow=False))


def notifications(sup):
    return [(event["notification"], event["summary"]) for event in events(sup) if "notification" in event]


def groups(sup):
    return {group["name"]: group["parallel"] for group in sup.client.groups()}


def test_a_batch_has_a_group_of_its_own_until_its_last_task_is_removed(sup):
    for folder in ("a b", "it's"):
        (sup.work / folder).mkdir()
    (sup.home / "tasks" / "2").mkdir(parents=True)
    options = ["--name", "in {}", "--cwd", "{}", "--env", "N={#}"]
    done = sup.cli("run", "--each", "-", *options, "printenv", "N", "PWD", input="\ufeffa b\r\n\r\nit's\r\n")
    assert done.stdout == "task_3\ntask_4\n"
    assert "batch-3" in done.stderr
    sup.client.wait_all([3, 4], DEADLINE)
    assert sup.client.output("in it's").stdout == f"2\n{sup.work}/it's\n"
    assert groups(sup)["batch-3"] == len(os.sched_getaffinity(0))
    again = sup.client.wait(sup.client.rerun(3), DEADLINE)
    assert sup.client.output(again).stdout == f"1\n{sup.work}/a b\n"
    assert notifications(sup) == [
        ("done", "the batch in batch-3 has ended: 2 completed, 0 failed"),
        ("done", "done"),
    ]
    sup.cli("rm", "3", "4")
    sup.kill_supervisor()
    assert "batch-3" in groups(sup)
    sup.cli("rm", again.id)
    assert "batch-3" not in groups(sup)
    assert sup.json("run", "--each", "-", "echo", input="\n") == []
    assert "are kept, as in 'a '" in sup.cli("run", "--each", "-", "echo", input="a \n").stderr


def test_a_refused_batch_leaves_nothing(sup):
    client = sup.client
    client.group("two", parallel=2, paused=True)
    client.run("true", name="taken", group="two")
    for lines, options, words in [
        (["a", "", "7"], {"name": "{}"}, "line 3 (7): the name '7' would be taken for an id"),
        (["a", "b", "a"], {"name": "{}"}, "line 3 (a): line 1 (a) has the name a too"),
        (["a", "taken"], {"name": "{}", "group": "two", "parallel": 2}, "line 2 (taken): task_1 is live"),
        (["a"], {"group": "two"}, "the group two runs 2 at once"),
        (["a"], {"parallel": None}, "add -j N"),
        (["a"], {"parallel": None, "group": None, "agent": "claude"}, "how many agents"),
        (range(2001), {"parallel": 0}, "max_running"),
    ]:
        assert (
            words
            in refusal(client.run_each, lines, "true", **{"group": "new", "parallel": 3} | options).message
        )
    assert (len(client.tasks()), groups(sup)) == (1, {"default": None, "two": 2})
    assert "stdin cannot give both" in sup.cli("run", "--each", "-", "--agent", "claude", "-", code=2).stderr
    assert "add --each" in sup.cli("run", "-j", "2", "true", code=2).stderr
    assert "cannot read missing" in sup.cli("run", "--each", "missing", "true", code=2).stderr


def test_it_notifies_once_across_a_crash_and_once_more_after_a_restart(sup):
    wait = "until test -e go; do sleep 0.01; done; test -e {}"
    (sup.work / "b").touch()
    tasks = sup.client.run_each(["a", "b", "c"], wait, group="sweep", parallel=2)
    assert [task.status for task in tasks] == ["running", "running", "queued"]
    sup.kill_supervisor()
    (sup.work / "go").touch()
    sup.client.wait_all(tasks, DEADLINE)
    sup.kill_supervisor()
    first = ("failed", "the batch in sweep has ended: 1 completed, 2 failed")
    assert notifications(sup) == [first]
    for name in "ac":
        (sup.work / name).touch()
    sup.cli("restart", "-g", "sweep", "--status", "failed")
    sup.cli("wait", "-g", "sweep", "--ended")
    assert notifications(sup) == [first, ("done", "the batch in sweep has ended: 3 completed, 0 failed")]
    sup.cli("clean", "--all")
    assert groups(sup)["sweep"] == 2


CRASH = """
from sup.supervisor.daemon.store.{module} import {kind}
def crash(*arguments, original={kind}.{method}):
    original(*arguments)
    if os.path.exists({trap!r}):
        os.unlink({trap!r})
        os._exit(1)
{kind}.{method} = crash
"""


@pytest.mark.parametrize(
    ("module", "kind", "method"), [("side_tables", "Events", "add_drafts"), ("table", "Table", "add")]
)
def test_a_crash_before_or_after_the_commit_queues_it_once(sup, monkeypatch, module, kind, method):
    (trap := sup.work / "trap").touch()
    patch_supervisor(sup, monkeypatch, CRASH.format(**locals() | {"trap": str(trap)}))
    tasks = sup.client.run_each(["a", "b", "c"], "echo {} >> ran", name="{}", parallel=1)
    sup.client.wait_all(tasks, DEADLINE)
    assert not trap.exists()
    assert (sup.work / "ran").read_text() == "a\nb\nc\n"
    assert (len(sup.client.tasks()), groups(sup)) == (3, {"default": None, "batch-1": 1})


# This holds a batch up once its rows are laid out, and makes a file with its first number.
STALL = """
from sup.supervisor.daemon.handlers import batch
def in_slices(work, items, pace=None, original=batch.in_slices):
    yield from original(work, items, pace)
    while items[0] and not os.path.exists({go!r}):
        open({go!r} + f".{{items[0]}}", "w").close()
        yield []
batch.in_slices = in_slices
"""


def test_other_requests_go_on_while_it_is_prepared(sup, monkeypatch):
    patch_supervisor(sup, monkeypatch, STALL.format(go=str(sup.work / "go")))
    sup.client.group("held", parallel=1, paused=True)
    with ThreadPoolExecutor() as threads:
        plain = threads.submit(sup.client.run_each, range(600), ["true"], group="held")
        until((sup.work / "go.1").exists)
        named = threads.submit(refusal, sup.client.run_each, ["x"], ["true"], group="held", name="{}")
        until((sup.work / "go.601").exists)
        single = sup.client.run("true", group="held", name="x")
        (sup.work / "go").touch()
        assert [task.id for task in plain.result()] == [f"task_{number}" for number in range(1, 601)]
        assert f"{single.id} is live" in named.result().message
    assert len(sup.client.tasks()) == 601
    assert [event["type"] for event in events(sup) if event["id"] == "task_600"] == ["created"]


def test_following_prints_each_output_whole_and_exits_as_the_first_failure(sup):
    lines = [
        "echo one; until test -e two; do sleep 0.01; done; echo ONE; echo oops >&2; exit 3",
        "echo two; head -c 3000000 /dev/zero; exit 4",
        "touch two",
    ]
    done = sup.cli("run", "--each", "-", "-j", "2", "-f", input="\n".join(lines), code=3)
    assert done.stdout == "two\n" + "\0" * 3_000_000 + "one\nONE\n"
    assert "\noops\nsup: 1 completed, 2 failed" in done.stderr
    assert "task_2 failed: exited with code 4 (echo two;" in done.stderr
    assert "\x1b" not in done.stderr


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_ctrl_c_leaves_the_batch_running(sup):
    (sup.work / "lines").write_text("false\nuntil test -e go; do sleep 0.01; done; echo went\nsleep 600\n")
    terminal = Terminal(sup, "run", "--each", "lines", "-j", "1", "-f")
    terminal.shows("1/3 done, 1 failed")
    sup.kill_supervisor()
    (sup.work / "go").touch()
    terminal.shows("2/3 done, 1 failed")
    text = terminal.interrupt()
    assert text.count("went\n") == 1 and "\x1b[?25l" not in text
    assert plain(text).splitlines()[1] == "went" and "done," not in plain(text)
    assert "`sup kill -g batch-1`" in text
    assert sup.client.get(3).status == "running"


def test_a_follower_lends_its_slot(sup):
    (sup.work / "lines").write_text("a\nb\n")
    sup.client.group("one", parallel=1)
    task = sup.client.wait(sup.client.run("sup run --each lines -g one -f echo", group="one"), DEADLINE)
    assert (task.status, sup.client.output(task).stdout) == ("completed", "a\nb\n")


@pytest.mark.slow
def test_a_batch_of_agents_still_asks(sup, agents):
    (sup.work / "lines").write_text("say hello\nask pytest\n")
    follower = sup.spawn("run", "--each", "lines", "-j", "2", "-f", "--agent", "scripted")
    assert "queued 2 tasks" in follower.stderr.readline()
    assert any("task_2 needs permission" in line for line in follower.stderr)
    sup.cli("approve", "2")
    assert follower.wait(DEADLINE) == 0
    assert "\nhello\n" in follower.stdout.read()
    assert [kind for kind, _ in notifications(sup)] == ["needs_input", "done"]


def test_an_agent_makes_only_a_batchs_own_group_and_hears_of_it_once(sup, agents):
    (sup.work / "lines").write_text("a\nb\nc\n")
    agent = agents.start(keep=True)
    assert "may not make a group" in agents.ask(agent, ("run", "sup run --each lines -g new -j 1 echo 2>&1"))
    agents.ask(agent, ("run", "sup run --each lines -j 1 echo"))
    until(lambda: not any(task.live for task in sup.client.tasks(group="batch-2")))
    agents.ask(agent, script("say done"))
    heard = str(agents.received(agent, "session/prompt"))
    assert heard.count("3 completed, 0 failed") == 1
    assert "task_2 (" not in heard
