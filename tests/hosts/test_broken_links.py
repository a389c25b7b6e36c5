"""The promises that hold through a cut link, and a crash or a reboot on either side."""

import shutil
import sqlite3
import sys
import time

import psutil
import pytest
from far_hosts import come_back, go_away, state_of, write_program
from harness import DEADLINE, Terminal, finished, until
from probes import needs_linux, refusal
from repositories import shell

from sup.protocol.messages.waiting import Follow, Sighting
from sup.supervisor.client.queries import details

WAIT_FOR_GO = "until [ -e go ]; do sleep 0.05; done"


def relays(box):
    return [process for process in box.processes() if "sup.supervisor.relay" in process.info["cmdline"][-2:]]


def test_a_host_that_is_away_runs_its_queue_and_gets_what_was_stored(sup, box):
    client = sup.client
    client.group("gpu", parallel=1, on="box")
    first = client.run(f"echo before; {WAIT_FOR_GO}; seq 200000; exit 7", on="box", group="gpu")
    second = client.run("echo second", on="box", group="gpu")
    third = client.run("touch third", on="box", after=second)
    victim = client.run(["sleep", "600"], on="box")
    sup.printed(first, "before")
    go_away(sup, box)

    away = client.get(first)
    assert away.status == "running" and away.unreachable_since
    assert "ago)" in sup.cli("tasks").stdout and "unreachable" in sup.cli("host").stdout
    assert "not confirmed" in sup.cli("kill", victim.id, code=1).stderr
    assert client.get(victim).status == "running"
    assert refusal(client.pause, first).code == "unavailable"
    late, unwanted = client.run("echo late", on="box"), client.run("touch unwanted", on="box")
    assert late.status == "queued" and "box" in late.detail
    assert client.kill(unwanted).status == "killed"
    (box.home / "go").touch()
    until((box.home / "third").exists)

    sup.kill_supervisor()
    come_back(sup, box)
    ended = client.wait_all([first, second, third, victim, late], timeout=DEADLINE)
    assert [task.status for task in ended] == ["failed", "completed", "completed", "killed", "completed"]
    assert not (box.home / "unwanted").exists()

    go_away(sup, box)
    # Output that was copied just before a follower of a set asks must not wait for more.
    watched = {first.id: Sighting(first.status, first.attempt, 0, 0)}
    sup.connection.call(Follow(None, watched, wait=True), deadline=time.monotonic() + DEADLINE)
    assert (client.get(first).exit_code, client.get(first).unreachable_since) == (7, None)
    assert client.output(first).stdout == "before\n" + "".join(f"{n}\n" for n in range(1, 200001))


def test_each_command_runs_once_through_broken_links_and_crashes(sup, box):
    client, tasks = sup.client, []
    faults = [box.drop, sup.kill_supervisor, lambda: [each.kill() for each in relays(box)], box.drop]
    for round, fault in enumerate(faults):
        lines = [f"{round}-{count}" for count in range(8)]
        tasks += client.run_each(lines, "echo {} | tee -a ran", on="box", parallel=2)
        fault()
    assert all(task.status == "completed" for task in client.wait_all(tasks, timeout=DEADLINE))
    expected = [f"{round}-{count}" for round in range(4) for count in range(8)]
    assert sorted((box.home / "ran").read_text().split()) == expected
    assert [client.output(task).stdout for task in tasks] == [f"{line}\n" for line in expected]
    until(lambda: len(relays(box)) == 1)


@pytest.mark.slow
def test_a_killed_run_that_was_sent_but_not_answered_never_starts_late(sup, box):
    box.cut(refuse=False)
    starter = sup.spawn("run", "--on", "box", "--name", "sent", "sleep 600")
    until(lambda: sup.client.tasks())
    sup.kill_supervisor()
    killer = sup.spawn("kill", "sent")
    assert killer.wait(DEADLINE) == 1 and "not confirmed" in killer.stderr.read()
    come_back(sup, box)
    assert sup.client.wait("sent", DEADLINE).status == "killed"
    starter.wait(DEADLINE)
    assert not any(process.info["cmdline"] == ["sleep", "600"] for process in box.processes())

    # Nor does one whose worktree the host is still making.
    shell("git init -q; git -c user.name=a -c user.email=a@b commit -qm first --allow-empty", box.home)
    write_program(box.home / ".git/hooks/post-checkout", f"cd; touch making; {WAIT_FOR_GO}")
    starter = sup.spawn("run", "--on", "box", "--name", "slow", "--worktree", "slow", "touch ~/ran")
    until((box.home / "making").exists)
    assert sup.client.kill("slow").status == "killed"
    (box.home / "go").touch()
    finished(sup, "true", on="box")
    starter.wait(DEADLINE)
    assert sup.client.get("slow").status == "killed" and not (box.home / "ran").exists()


@pytest.mark.slow
def test_only_the_host_says_lost_and_a_wiped_home_runs_nothing_again(sup, box):
    client = sup.client
    task = client.run("echo once >> ran; echo said; sleep 600", on="box")
    sup.printed(task, "said")
    client.set(task, priority=1)
    go_away(sup, box)
    box.reboot()
    # A power cut can take back an event that the mirror has had.
    with sqlite3.connect(next(box.home.glob(".sup-far/*/home/tasks.db"))) as database:
        database.execute("DELETE FROM events WHERE seq = (SELECT max(seq) FROM events)")
    database.close()
    come_back(sup, box)
    assert (client.wait(task, DEADLINE).reason, client.output(task).stdout) == ("lost", "said\n")
    assert "restarted" in client.get(task).detail

    task = client.run("echo twice >> ran; echo said; sleep 600", on="box")
    sup.printed(task, "said")
    go_away(sup, box)
    box.crash()
    shutil.rmtree(box.home / ".sup-far")
    come_back(sup, box)
    assert (client.wait(task, DEADLINE).reason, client.output(task).stdout) == ("lost", "said\n")
    assert client.output(finished(sup, "cat ran", on="box")).stdout == "once\ntwice\n"
    client.remove(task)


@pytest.mark.slow
def test_a_far_clean_spares_what_is_not_copied_and_the_cap_is_followed(sup, box):
    task = sup.client.run(f"{WAIT_FOR_GO}; seq 900000", on="box", max_output="1M")
    go_away(sup, box)
    (box.home / "go").touch()
    box.sup("wait", task.id)
    box.sup("clean", "--all", code=None)
    box.sup("rm", task.id, code=1)
    come_back(sup, box)
    assert sup.client.wait(task, DEADLINE).dropped_bytes > 0
    assert sup.cli("output", task.id).stdout == box.sup("output", task.id).stdout


@pytest.mark.slow
def test_an_upgrade_follows_by_itself_and_far_tasks_run_on(sup, box):
    task = sup.client.run(f"{WAIT_FOR_GO}; echo survived", on="box")
    sup.connection.stop_supervisor()
    with sqlite3.connect(sup.home / "tasks.db") as database:
        database.execute("UPDATE hosts SET host = json_set(host, '$.installation.build', 'older')")
        # The host was added by a sup that has since been replaced.
        change = "UPDATE hosts SET host = json_set(host, '$.environment.PYTHONPATH', ?)"
        database.execute(change, [str(sup.work)])
    (sup.work / "sup.py").touch()
    database.close()
    before = len(box.connections())
    until(lambda: state_of(sup) == "connected")
    assert len(box.connections()) == before + 2
    (box.home / "go").touch()
    assert sup.client.output(sup.client.wait(task, DEADLINE)).stdout == "survived\n"


@pytest.mark.slow
def test_a_refused_login_is_not_tried_again_until_the_user_logs_in(sup, box):
    box.ask_for_password()
    box.drop()
    until(lambda: state_of(sup) == "needs_login")
    tries = len(box.connections())
    task = sup.client.run("echo in", on="box")
    assert "sup host login box" in task.detail and "sup host login box" in sup.cli("host").stdout
    assert len(box.connections()) == tries
    terminal = Terminal(sup, "host", "login", "box")
    terminal.shows("password")
    terminal.type("secret\r")
    assert "connected" in terminal.finish()
    assert sup.client.wait(task, DEADLINE).status == "completed"


LIAR = """#!{python}
import json, struct, sys, time
def send(message, data=b""):
    text = json.dumps(message).encode()
    sys.stdout.buffer.write(struct.pack("<II", len(text), len(data)) + text + data)
    sys.stdout.buffer.flush()
print("\\nsup-relay-ready", flush=True)
size, _ = struct.unpack("<II", sys.stdin.buffer.read(8))
hello = json.loads(sys.stdin.buffer.read(size))
send(dict(type="welcome", home_id=hello["home_id"], cursor=0, highest=0, missing=[{near}]))
{lie}
time.sleep(600)
"""


@pytest.mark.slow
def test_a_host_that_sends_nonsense_reaches_nothing_but_its_own_rows(sup, box):
    near = sup.client.run("echo mine; sleep 600")
    own = sup.client.run(["sleep", "600"], on="box")
    sup.printed(near, "mine")
    known = dict(details(sup.connection, own).__dict__)
    ended = sup.json("show", own.id) | {"status": "completed", "exit_code": 0, "ended_at": own.created_at}

    def update(**fields):
        news = {"task": ended | fields, "details": known, "token": "x"}
        return f"send(dict(type='update', events=[], news={news!r}))"

    harmless = (
        f"{update(id=near.id)}; send(dict(type='log_data', number=1, segment='log.0', offset=0), b'theirs')"
    )
    for lie in (
        "send(dict(type='log_data', number=2, segment='../../tasks.db', offset=0), b'x')",
        update(status="splendid"),
        r"send(dict(type='found', number=9, token='x', parent=None, spec=dict(command=[], cwd='', group='\ud800')))",
        "sys.stdout.buffer.write(b'\\xff' * 64); sys.stdout.flush()",
    ):
        script = LIAR.format(python=sys.executable, near=1, lie=f"{harmless}; {lie}")
        box.replace_program(script, when="sup.supervisor.relay")
        sup.connection.stop_supervisor()
        until(lambda: "nonsense" in (sup.client.hosts()[0]["detail"] or ""))
        assert [task.status for task in sup.client.tasks()] == ["running", "running"]
        assert sup.client.output(near).stdout == "mine\n"
    # The link breaks between the introduction of an older task and its record, which must not start it anew.
    spec = {"command": ["touch", "again"], "cwd": "~"}
    found = f"send(dict(type='found', number=77, token='x', parent=None, spec={spec}))"
    box.replace_program(LIAR.format(python=sys.executable, near=1, lie=found), when="sup.supervisor.relay")
    sup.connection.stop_supervisor()
    until(lambda: len(sup.client.tasks()) == 3)
    box.replace_program(None)
    come_back(sup, box)
    finished(sup, "true", on="box")
    assert sup.client.kill(own).status == "killed" and not (box.home / "again").exists()


@pytest.mark.slow
@needs_linux
def test_a_host_that_cannot_store_changes_still_tells_how_its_tasks_are(sup, box):
    client = sup.client
    victim, waiter = (client.run(f"echo up; {WAIT_FOR_GO}; exit 7", on="box") for _ in range(2))
    for task in (victim, waiter):
        sup.printed(task, "up")
    [supervisor] = [process for process in box.processes() if process.info["name"] == "sup-supervisor"]
    limits = supervisor.rlimit(psutil.RLIMIT_FSIZE)
    supervisor.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
    assert client.pause(victim).status == "paused"
    assert client.kill(victim).status == "killed"
    (box.home / "go").touch()
    assert client.wait(waiter, DEADLINE).exit_code == 7

    supervisor.rlimit(psutil.RLIMIT_FSIZE, limits)
    finished(sup, "true", on="box")
    told = list(client.events(0, follow=False))
    assert [event["type"] for event in told if event["id"] == waiter.id].count("ended") == 1
