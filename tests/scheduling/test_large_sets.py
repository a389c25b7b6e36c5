"""Work on a large set goes in slices, and comes out as if it had been done at once."""

import json
import signal
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from harness import DEADLINE, until
from patched import patch_supervisor

MANY = 60
# The first time that task_30 gets the fact, the work waits for the file `go`.
HOLD = """
from sup.supervisor.daemon import slices
from sup.supervisor.daemon.store.table import Table
give_way, apply, held = slices.Pace.give_way, Table.apply, []
def note(table, row, fact):
    apply(table, row, fact)
    if (row.number, type(fact).__name__) == (30, {fact!r}) and not os.path.exists({work!r} + "/held"):
        held.append(True)
def hold(pace):
    if held and held.pop():
        yield []
        open({work!r} + "/held", "w").close()
        while not os.path.exists({work!r} + "/go"):
            yield []
    yield from give_way(pace)
Table.apply, slices.Pace.give_way = note, hold
"""


@pytest.fixture
def halfway(sup, monkeypatch):
    """Takes a fact, and gives a function that starts some work and returns once half of the set has had it."""
    with ThreadPoolExecutor() as threads:

        def prepare(fact):
            patch_supervisor(sup, monkeypatch, HOLD.format(fact=fact, work=str(sup.work)))
            return begin

        def begin(work, *arguments, **options):
            future = threads.submit(work, *arguments, **options)
            until((sup.work / "held").exists)
            return future

        yield prepare
        (sup.work / "go").touch()


def statuses(sup, group="big"):
    return Counter(task.status for task in sup.client.tasks(group=group))


def test_half_way_through_a_kill_others_are_served_and_none_of_the_set_starts(sup, halfway):
    begin = halfway("StopAsked")
    first, *_ = sup.client.run_each(range(MANY), "echo {} >>ran; sleep 900", group="big", parallel=1)
    later = sup.client.run("true", group="big", after=first)
    until((sup.work / "ran").exists)
    killing = begin(sup.client.kill_all, group="big")
    assert sup.client.wait(first, DEADLINE).status == "killed"
    assert sup.client.kill(sup.client.run(["sleep", "900"])).status == "killed"
    assert statuses(sup) == {"killed": 30, "queued": 31}
    (sup.work / "go").touch()
    assert [task.status for task in killing.result(DEADLINE)] == ["killed"] * (MANY + 1)
    assert (sup.client.get(later).reason, (sup.work / "ran").read_text()) == ("requested", "0\n")


def cancelled_batch(sup):
    sup.client.group("big", parallel=2, paused=True)
    tasks = sup.client.run_each(range(MANY), "echo {} >>ran", group="big")
    sup.client.kill_all(group="big")
    return tasks


def test_a_kill_that_comes_half_way_through_a_restart_ends_the_whole_set(sup, halfway):
    begin = halfway("Restarted")
    restarting = begin(sup.client.restart_all, cancelled_batch(sup))
    killing = sup.spawn("kill", "-g", "big")
    assert statuses(sup) == {"queued": 30, "killed": 30}
    (sup.work / "go").touch()
    assert (len(restarting.result(DEADLINE)), killing.wait(DEADLINE)) == (MANY, 0)
    assert statuses(sup) == {"killed": MANY}


def test_a_crash_half_way_through_a_restart_runs_no_task_twice(sup, halfway):
    begin = halfway("Restarted")
    tasks = cancelled_batch(sup)
    sup.client.group("big", paused=False)
    restarting = sup.spawn("restart", *(task.id for task in tasks))
    begin(lambda: None)
    restarting.send_signal(signal.SIGSTOP)
    sup.kill_supervisor()
    sup.client.wait_all(tasks[:30], DEADLINE)
    restarting.send_signal(signal.SIGCONT)
    assert restarting.communicate(timeout=DEADLINE)[0] == f"Restarted {MANY} tasks.\n"
    sup.client.wait_all(tasks, DEADLINE)
    assert sorted(map(int, (sup.work / "ran").read_text().split())) == list(range(MANY))


@pytest.mark.slow
def test_a_crash_half_way_through_failing_fast_starts_nothing_more(sup, halfway):
    begin = halfway("StopAsked")
    sup.client.group("big", parallel=1, paused=True)
    tasks = sup.client.run_each(range(MANY), "echo {} >>ran; false", group="big", fail_fast=True)
    begin(sup.client.group, "big", paused=False)
    sup.kill_supervisor()
    sup.client.wait_all(tasks, DEADLINE)
    assert (statuses(sup), (sup.work / "ran").read_text()) == ({"failed": 1, "killed": MANY - 1}, "0\n")


def test_a_crash_half_way_through_a_kill_starts_none_of_the_rest(sup, halfway):
    begin = halfway("StopAsked")
    sup.client.run_each(range(MANY), "echo {} >>ran; sleep 900", group="big", parallel=1)
    until((sup.work / "ran").exists)
    killing = sup.spawn("kill", "-g", "big")
    begin(lambda: None)
    killing.kill()
    sup.kill_supervisor()
    until(lambda: statuses(sup) == {"killed": MANY})
    assert (sup.client.get(MANY).detail, (sup.work / "ran").read_text()) == (
        "killed by the user before it started",
        "0\n",
    )


@pytest.mark.slow
@pytest.mark.parametrize("crashes", [False, True])
def test_a_restart_keeps_its_tasks_behind_a_replacement_that_has_a_higher_number(sup, halfway, crashes):
    begin, client = halfway("Restarted"), sup.client
    client.group("big", parallel=2)
    build = client.wait(client.run("true", name="build", group="big"), DEADLINE)
    client.wait_all(client.run_each(range(MANY), "echo step >>ran; : {}", group="big", after=build), DEADLINE)
    line = "test -e built && until test -e on; do sleep 0.02; done; touch built; echo build >ran"
    client.wait(client.run(line, name="build", group="big"), DEADLINE)
    restarting = begin(client.restart_all, client.select(group="big", status="completed"))
    if crashes:
        sup.kill_supervisor()
    (sup.work / "go").touch()
    tasks = restarting.result(DEADLINE)
    assert statuses(sup)["queued"] == MANY
    (sup.work / "on").touch()
    client.wait_all(tasks, DEADLINE)
    assert (sup.work / "ran").read_text().split() == ["build"] + ["step"] * MANY


@pytest.mark.slow
def test_a_crash_half_way_through_reviving_dependents_forgets_none(sup, halfway):
    begin, client = halfway("Restarted"), sup.client
    client.group("big", parallel=2, paused=True)
    first = client.run("test -e fixed", group="big")
    middle = client.run_each(range(MANY), "true", group="big", after=first)
    last = client.run("true", after=middle[0])
    client.wait_all([client.resume(first), *middle, last], DEADLINE)
    restarting = begin(client.restart_all, [first])
    sup.kill_supervisor()
    assert (len(restarting.result(DEADLINE)), client.get(last).status) == (MANY + 2, "queued")


def test_a_wait_gives_the_latest_end_of_a_task_that_had_ended_before_it(sup):
    slow, quick = (
        sup.client.run("cat", stdin=True),
        sup.client.wait(sup.client.run("test ! -e broken"), DEADLINE),
    )
    with ThreadPoolExecutor(1) as threads:
        ends = threads.submit(sup.client.wait_all, [slow, quick], DEADLINE)
        until(lambda: any(link._pending for link in sup.connection._links))
        (sup.work / "broken").touch()
        sup.client.wait(sup.client.restart(quick), DEADLINE)
        sup.client.send(slow, eof=True)
    assert [task.status for task in ends.result()] == ["completed", "failed"]


@pytest.mark.slow
def test_a_listing_has_each_task_once_though_they_are_restarted_meanwhile(sup):
    sup.client.group("big", parallel=1, paused=True)
    tasks = sup.client.run_each(range(1500), ["true"], group="big")
    sup.client.kill_all(group="big")
    with ThreadPoolExecutor(1) as threads:
        restarting = threads.submit(sup.client.restart_all, tasks)
        while not restarting.done():
            assert sorted(task.id for task in sup.client.tasks()) == sorted(task.id for task in tasks)
    assert len(restarting.result()) == 1500


@pytest.mark.slow
@pytest.mark.parametrize("command", ["rm", "clean"])
def test_a_removal_that_a_crash_has_cut_short_counts_all_its_tasks(sup, halfway, command):
    begin = halfway("Reparented")
    sup.client.group("big", parallel=1, paused=True)
    sup.client.run_each(range(28), ["true"], group="big")
    sup.client.wait(sup.client.resume(sup.client.run("sup run true", group="big")), DEADLINE)
    sup.client.run_each(range(MANY - 29), ["true"], group="big")
    sup.client.kill_all(group="big")
    removing = sup.spawn(command, "-g", "big")
    begin(lambda: None)
    sup.kill_supervisor()
    assert removing.communicate(timeout=DEADLINE)[0] == f"Removed {MANY} tasks.\n"


def test_what_has_completed_still_counts_after_its_removal_and_a_crash(sup):
    sup.client.group("held", parallel=1, paused=True)
    early = sup.client.run_each(range(10), "true", group="held")
    late = sup.client.run_each(range(3), "true", after=early)
    sup.client.wait(sup.client.resume(early[0]), DEADLINE)
    assert sup.client.get(late[0]).detail == "waiting for several of the 10 tasks that it comes after"
    sup.client.remove(early[0])
    sup.kill_supervisor()
    sup.client.group("held", paused=False)
    assert [task.status for task in sup.client.wait_all(late, DEADLINE)] == ["completed"] * 3


def test_limits_ids_counts_and_tab_agree_with_the_whole_listing(sup):
    sup.client.group("big", parallel=1, paused=True)
    tasks = sup.client.run_each(range(MANY), "true", group="big", name="n{}")
    sup.client.kill(tasks[5]), sup.client.kill(tasks[2]), sup.client.remove(tasks[7], force=True)
    sup.client.set(tasks[50], priority=1)
    whole = [task.id for task in sup.client.tasks()]
    assert len(whole) == MANY - 1 and whole[-2:] == ["task_3", "task_6"]
    assert sup.cli("tasks", "-q").stdout.split() == whole
    assert sup.cli("tasks", "-q", "--limit", "58").stdout.split() == whole[:58]
    assert [task.id for task in sup.client.tasks(limit=3)] == [*whole[:2], "task_51"]
    assert "54 more" in sup.cli("tasks", "--live", "--limit", "3").stdout
    counts = sup.client.group("big")
    assert (counts["queued"], counts["killed"]) == (MANY - 3, 2)

    def offered(line):
        env = {"_SUP_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": "2"}
        return sup.cli(env=env).stdout.split()

    assert {"task_51", "task_1", "task_60"} < set(offered("sup kill ")) and "task_45" not in offered(
        "sup kill "
    )
    assert (offered("sup kill task_45"), offered("sup kill n44")) == (["task_45"], ["n44"])


def test_a_stored_record_follows_its_row_and_a_damaged_one_is_made_anew(sup):
    tasks = [sup.client.wait(sup.client.run("exit 3"), DEADLINE) for _ in range(3)]
    sup.client.set(tasks[0], name="renamed")
    expected = [sup.client.get(task) for task in reversed(tasks)]
    sup.connection.stop_supervisor()
    with closing(sqlite3.connect(sup.home / "tasks.db")) as database, database:
        assert json.loads(database.execute("SELECT record FROM tasks").fetchone()[0])["name"] == "renamed"
        database.execute("UPDATE tasks SET record = substr(record, 1, 20) WHERE number = 2")
        database.execute("UPDATE tasks SET record = NULL WHERE number = 3")
    assert sup.client.wait_all(tasks[::-1], DEADLINE) == sup.client.tasks() == expected
