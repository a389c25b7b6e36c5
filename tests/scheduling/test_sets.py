"""Restarting tasks, and acting on sets of them in order."""

from harness import DEADLINE, finished, is_alive, until
from probes import refusal

from sup.protocol.messages.control import Restart

SLEEP = ["sleep", "900"]


def service(name):
    """Notes its start and its stop, and takes its time to stop while the file `slow` exists."""
    stop = f"while [ -e slow ]; do sleep 0.02; done; echo -{name} >>order; exit"
    return f"trap '{stop}' TERM; echo +{name} >>order; printf '\\033[32mup\\033[0m now'; sleep 900 & wait"


def test_a_live_task_is_restarted_with_no_end_that_anybody_sees(sup):
    task = sup.client.run(
        'sup run -n child sleep 900; echo "$A $B"; read', env={"B": "own"}, stdin=True, name="a"
    )
    sup.printed(task, " own")
    waiter, dependent = sup.spawn("wait", "a"), sup.client.run("true", after=task)
    said = sup.cli("restart", "a", dependent.id, "--update-env", env={"A": "new", "B": "lost"}).stdout
    assert f"{task.id} restarted (attempt 2)" in said and f"{dependent.id} is queued" in said
    sup.printed(task, "new own")
    assert not is_alive(task.pid)
    assert (waiter.poll(), sup.client.get("child").status) == (None, "running")
    assert "ended" not in [
        event["type"] for event in sup.client.events(0, follow=False) if event["id"] == task.id
    ]
    copy = sup.cli("rerun", "child")
    assert "still running" in copy.stderr and sup.client.get(copy.stdout.strip()).parent == task.id
    sup.client.send(task, "")
    assert waiter.wait(DEADLINE) == 0
    assert sup.client.wait(dependent, DEADLINE).status == "completed"


def test_the_failures_of_a_group_are_restarted_with_what_failed_for_want_of_them(sup):
    client = sup.client
    client.group("sweep", parallel=1)
    client.group("sweep", paused=True)
    good, bad = client.run("echo once", group="sweep"), client.run("echo try; test -e fixed", group="sweep")
    report = client.run("true", after=[good, bad])
    last, other = client.run("true", after=report), client.run("cat; false", stdin=True)
    hopeless = client.run("true", after=[bad, other])
    client.group("sweep", paused=False)
    client.send(other, eof=True)
    client.wait_all([last, hopeless, other], DEADLINE)
    sup.cli("wait", "-g", "sweep", code=1)
    sup.cli("wait", "-g", "sweep", "--ended", code=1)
    client.remove(good)
    (sup.work / "fixed").touch()
    sup.cli("restart", "-g", "sweep", "--status", "failed")
    ended = client.wait_all([bad, report, last, hopeless], DEADLINE)
    assert [(task.status, task.attempt) for task in ended] == [
        ("completed", 2),
        ("completed", 1),
        ("completed", 1),
        ("failed", 1),
    ]
    assert (client.output(bad, attempt="all").stdout, client.output(bad).stdout) == ("try\ntry\n", "try\n")
    assert sup.cli("wait", "-g", "sweep", "--ended").stderr == ""
    assert sup.cli("clean", "-g", "sweep", "--dry-run").stdout == f"Would remove 1 task: {bad.id}.\n"
    assert client.clean(status="completed") == [bad.id, report.id, last.id]
    assert sup.cli("rm", "--status", "failed").stdout.count("removed") == 2


def test_a_stack_starts_in_order_and_stops_in_reverse_even_through_a_crash(sup):
    client, order = sup.client, sup.work / "order"
    client.group("stack", parallel=0)
    options = {"group": "stack", "ready": "up now", "grace": 60}
    database = client.run(service("db"), **options)
    migration = client.run("echo migrated >>order", after=database, group="stack")
    web = client.run(service("web"), after=migration, **options)
    sup.cli("wait", "-g", "stack", "--ready")
    assert refusal(client.wait_ready, migration).code == "unsupported"

    (sup.work / "slow").touch()
    restarting = sup.spawn("restart", "-g", "stack")
    until(lambda: not client.get(database).ready)
    restarting.kill()
    sup.kill_supervisor()
    (sup.work / "slow").unlink()
    assert [task.attempt for task in client.wait_ready([database, web], DEADLINE)] == [2, 2]

    assert len(client.pause_all("stack")) == 2
    timed = client.run("true", at="+1h", group="stack")
    assert "waiting until" in timed.detail
    assert (len(client.resume_all("stack")), client.get(timed).status) == (2, "queued")
    assert [task.id for task in client.kill_all(group="stack", status="queued")] == [timed.id]
    sup.cli("kill", "-g", "stack")
    assert order.read_text().split() == ["+db", "migrated", "+web", "-web", "-db"] * 2
    assert "will not be ready" in sup.cli("wait", "--ready", web.id, code=1).stderr
    for task in (client.rerun(timed), client.restart(timed)):
        assert client.wait(task, DEADLINE).status == "completed"


def test_stop_main_spares_the_workers_until_the_grace_is_over(either_sup):
    sup = either_sup
    worker = "(trap 'echo signalled' TERM; echo up; while :; do sleep 0.05; done) &"
    task = sup.client.run(f"trap 'echo draining; exit' TERM; {worker} wait", stop_main=True, ready="up")
    sup.client.wait_ready(task, DEADLINE)
    killed = sup.client.kill(task, grace=0.5)
    assert (sup.client.output(task).stdout, killed.leftovers) == ("up\ndraining\n", 0)
    assert "SIGKILL" in killed.detail


def test_an_ended_agent_gets_its_prompt_again_and_a_name_stays_unique(sup, agents):
    task = agents.finish("recall", name="a")
    holder = sup.client.run(SLEEP, name="a")
    assert refusal(sup.client.restart, task).code == "name_taken"
    sup.client.kill(holder)
    sup.client.restart(task)
    assert (sup.client.wait(task, DEADLINE).status, sup.client.result(task)) == ("completed", "1\n")


def test_a_restart_that_is_sent_again_gives_its_errors_again_and_restarts_once(sup):
    barred, free = (finished(sup, "true", name=name) for name in ("taken", "free"))
    sup.client.run(SLEEP, name="taken")
    for _ in range(2):
        reply = sup.connection.call(Restart([barred, free]), id="same")
        assert [fault.code for fault in reply.errors] == ["name_taken"]
        assert [task.id for task in reply.restarted] == [free]
        assert sup.client.wait(free, DEADLINE).attempt == 2
