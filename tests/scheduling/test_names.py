"""In a group, a name stands for the latest task, and `--replace` keeps a stack to its start script."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import DEADLINE, is_alive, unreported, until
from probes import alter_row, database, kill_both_daemons, refusal
from repositories import shell

from sup.supervisor.daemon.names import changed_variables

UP = "echo up; sleep 900"
GATE = "until [ -e go ]; do sleep 0.02; done; rm go"


def counts(sup, name):
    (group,) = [group for group in sup.client.groups() if group["name"] == name]
    return {status: group[status] for status in ("running", "completed", "failed", "killed") if group[status]}


def service(sup, name, command=UP, **options):
    return sup.client.run(command, name=name, group="shop", ready="up", replace=True, **options)


def open_gate(sup, *waiting):
    """Lets a service go on, after a look at the tasks that must be waiting for it."""
    assert [sup.client.get(task).status for task in waiting] == ["queued"] * len(waiting)
    (sup.work / "go").touch()


@pytest.fixture
def shop(sup):
    sup.client.group("shop", parallel=0)
    return sup


def test_a_new_task_replaces_an_ended_one_which_only_its_id_and_a_removal_still_reach(shop):
    client = shop.client
    old = unreported(shop, "echo monday; exit 1", name="job", group="shop")
    new = unreported(shop, "echo tuesday", name="job", group="shop")
    assert (client.get(old).replaced_by, client.get(new).replaced_by) == (new.id, None)
    assert counts(shop, "shop") == {"completed": 1}
    assert client.select(group="shop") == [new.id]
    assert "monday" not in shop.cli("output", "-g", "shop").stdout
    assert client.output(old).stdout == "monday\n"
    assert [task.id for task in client.wait_all(group="shop")] == [new.id]

    client.remove(new)
    assert shop.cli("restart", "-g", "shop").stdout == "Nothing to restart.\n"
    assert shop.cli("rm", "-g", "shop").stdout == f"{old.id} removed\n"


def test_a_restart_by_id_or_a_new_name_takes_the_name_over(shop):
    client = shop.client
    first, second = (unreported(shop, name="job", group="shop") for _ in range(2))
    client.wait(client.restart(first), DEADLINE)
    assert (client.get(first).replaced_by, client.get(second).replaced_by) == (None, first.id)
    assert client.get("job").id == first.id
    third = client.set(client.run(UP, group="shop"), name="job")
    assert client.get(first).replaced_by == third.id


def test_in_the_default_group_only_a_task_of_the_same_directory_is_replaced(sup):
    (sup.work / "other").mkdir()
    here, there = unreported(sup, name="test"), unreported(sup, name="test", cwd="other")
    again = unreported(sup, name="test")
    assert [sup.client.get(task).replaced_by for task in (here, there)] == [again.id, None]


def test_a_batch_replaces_the_tasks_of_its_names(shop):
    for line in ("false", "true"):
        tasks = shop.client.run_each(["a", "b"], [line], name="p-{}", group="shop")
        until(lambda tasks=tasks: not any(shop.client.get(task).live for task in tasks))
    assert counts(shop, "shop") == {"completed": 2}


def test_a_replaced_task_counts_while_its_worktree_holds_work(shop):
    shell("git init -q . && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m first")
    worked = unreported(shop, "touch new; exit 1", name="a", group="shop", worktree="one")
    unreported(shop, "exit 1", name="b", group="shop", worktree="two")
    latest = [unreported(shop, name=name, group="shop").id for name in "ab"]
    assert shop.client.select(group="shop") == [worked.id, *latest]
    assert shop.client.get("a").id == latest[0]
    assert [task.id for task in shop.client.restart_all([latest[0]])] == latest[:1]
    assert f"{worked.id} was left alone" in shop.cli("restart", "-g", "shop").stderr


def test_an_agent_hides_and_replaces_no_task_of_the_users(shop, agents):
    failed, live = unreported(shop, "false", name="lint", group="shop"), service(shop, "db")
    steps = "run 'sup run -f -g shop -n lint true' ; run 'sup run -g shop -n db --replace true'"
    agent = agents.finish(steps, permissions="allow")
    assert "descendants only" in agents.transcript(agent)
    assert (shop.client.get(failed).replaced_by, shop.client.get(live).status) == (None, "running")


def test_a_live_name_is_unique_within_its_group_and_after_looks_there_first(shop):
    client = shop.client
    client.group("blog", parallel=0)
    ours, theirs = (client.run(UP, name="db", group=group) for group in ("shop", "blog"))
    assert refusal(client.run, UP, name="db", group="shop").code == "name_taken"
    assert client.run("true", group="shop", after="db").after == [ours.id]
    assert [task.after for task in client.run_each(["a"], "true", group="blog", after="db")] == [[theirs.id]]
    for command in (["kill", "db"], ["run", "--after", "db", "true"], ["show", "db"]):
        assert "shop/db (task_1) or blog/db (task_2)" in shop.cli(*command, code=2).stderr
    assert client.kill("shop/db").id == ours.id
    assert (client.get("db").id, client.get("shop/db").id) == (theirs.id, ours.id)
    assert "ended as killed" in refusal(client.run, "true", group="shop", after="db").message


def test_a_name_never_leads_from_one_project_to_anothers_task(shop):
    client = shop.client
    for folder in ("shop/api", "blog"):
        (shop.work / folder).mkdir(parents=True)
    theirs = client.run(UP, name="web", cwd="blog", ready="up")
    shop.cli("run", "-f", "-g", "shop", "-n", "web", "false", cwd="shop/api", code=1)
    for command, folder in ((["wait", "--ready"], "shop"), (["kill"], "shop/api")):
        assert "write shop/web for" in shop.cli(*command, "web", cwd=folder, code=2).stderr
    assert client.get("web").id == theirs.id and client.get(theirs).live


def test_only_variables_that_do_not_describe_the_terminal_count_as_changed():
    old = {"PATH": "/a:/b", "SHLVL": "1", "TERM": "xterm", "TERMS_URL": "a", "SSH_HOST": "a", "GONE": ""}
    new = {"PATH": "/a:/a:/b", "TMUX_PANE": "%1", "SSH_TTY": "x", "TERMS_URL": "b", "SSH_HOST": "b"}
    assert changed_variables(old, new) == ["GONE", "SSH_HOST", "TERMS_URL"]
    assert changed_variables({"PATH": "/a:/b"}, {"PATH": "/b:/a"}) == ["PATH"]
    added = ["_", "_P9K_TTY", "INIT_CWD", "npm_lifecycle_event", "_APP_ENV", "_JAVA_OPTIONS"]
    assert changed_variables({}, dict.fromkeys(added, "x")) == ["_APP_ENV", "_JAVA_OPTIONS"]


def test_replace_leaves_the_same_job_alone_in_another_terminal_but_not_with_another_variable(shop):
    def start(**options):
        db = shop.cli("run", "-g", "shop", "-n", "db", "--replace", "--ready", "up", UP, **options)
        return db, shop.cli("run", "-g", "shop", "-n", "web", "--replace", "--after", "db", UP, **options)

    first, again = start(), start(env={"TMUX_PANE": "%7", "SHLVL": "9"})
    assert [done.stdout for done in first] == [done.stdout for done in again] == ["task_1\n", "task_2\n"]
    assert "left alone" in again[0].stderr
    changed = shop.cli(
        "run", "-g", "shop", "-n", "db", "--replace", "--ready", "up", UP, env={"DAY": "tuesday"}
    )
    assert changed.stdout == "task_3\n" and "(DAY)" in changed.stderr and "tuesday" not in changed.stderr
    assert "--name" in shop.cli("run", "--replace", "true", code=2).stderr


@pytest.mark.parametrize(
    "change", [{"command": UP + " "}, {"cwd": "/"}, {"env": {"A": "b"}}, {"restart": "always"}]
)
def test_replace_starts_a_changed_job_once_the_old_one_is_gone(shop, change):
    command = f"trap 'touch asked; {GATE}; exit' TERM; {UP} & wait"
    old = service(shop, "db", command, grace=900)
    shop.client.wait_ready(old, DEADLINE)
    with ThreadPoolExecutor() as pool:
        replacing = pool.submit(service, shop, "db", **{"command": command, "grace": 900} | change)
        until((shop.work / "asked").exists)
        open_gate(shop, "db")
        new = replacing.result(DEADLINE)
    old = shop.client.get(old)
    assert (old.status, old.replaced_by, new.status) == ("killed", new.id, "running")
    assert old.ended_at <= new.started_at and not is_alive(old.pid)
    assert [task.id for task in shop.client.wait_ready(group="shop", timeout=DEADLINE)] == [new.id]
    shop.client.kill(new, grace=0)


def test_a_replacement_that_is_refused_costs_the_running_task_nothing(shop):
    old, broken = service(shop, "db"), unreported(shop, "false")
    for change in ({"command": ["no-such-program"]}, {"after": broken}, {"after": "db"}, {"memory": "lots"}):
        refusal(service, shop, "db", **{"command": "true"} | change)
    assert [(task.id, task.status) for task in shop.client.tasks(live=True)] == [(old.id, "running")]


def test_what_came_after_a_replaced_task_comes_after_its_replacement_also_once_that_is_removed(shop):
    client = shop.client
    service(shop, "db", "sleep 900")
    web = service(shop, "web", f"cat version; {UP}", after="db")
    for version, waiting in (("one", [web]), ("two", [])):
        db = service(shop, "db", f"{GATE}; echo {version} > version; {UP}")
        open_gate(shop, *waiting)
        client.wait_ready(group="shop", timeout=DEADLINE)
    assert client.output(web).stdout == "one\nup\n"
    assert service(shop, "web", f"cat version; {UP}", after="db").id == web.id

    client.kill_all(group="shop")
    assert len(client.clean()) == 2
    (shop.work / "version").unlink()
    shop.cli("restart", "-g", "shop")
    open_gate(shop, web)
    assert [task.id for task in client.wait_ready(group="shop", timeout=DEADLINE)] == [web.id, db.id]
    assert client.output(web, attempt=2).stdout == "two\nup\n"


def test_a_replacement_that_comes_after_its_own_dependent_makes_no_circle(shop):
    service(shop, "a")
    service(shop, "b", after="a")
    shop.client.wait_ready(group="shop", timeout=DEADLINE)
    shop.client.kill("a")
    service(shop, "a", after="b")
    shop.cli("restart", "-g", "shop")
    assert len(shop.client.wait_ready(group="shop", timeout=DEADLINE)) == 2
    assert len(shop.client.kill_all(group="shop")) == 2


def test_a_replacement_goes_on_after_a_crash(shop):
    old = service(
        shop, "db", "trap 'touch asked' TERM; echo up; until [ -e go ]; do sleep 0.02; done", grace=900
    )
    shop.client.wait_ready(old, DEADLINE)
    replacing = shop.spawn("run", "-g", "shop", "-n", "db", "--replace", "true")
    until((shop.work / "asked").exists)
    replacing.kill()
    kill_both_daemons(shop)
    assert "which it replaces" in shop.client.get("db").detail
    (shop.work / "go").touch()
    assert shop.client.wait("db", DEADLINE).status == "completed"


def test_a_bare_clean_keeps_a_stack_and_a_removed_step_costs_no_order(shop):
    client = shop.client
    db = service(shop, "db", f"{GATE}; touch up; {UP}")
    step = client.run("true", group="shop", after="db")
    web = service(shop, "web", f"ls up; {UP}", after=step)
    open_gate(shop, step, web)
    client.wait_ready(group="shop", timeout=DEADLINE)
    client.kill_all(group="shop")
    assert "Kept 2 tasks that a group with a service needs" in shop.cli("clean").stdout
    assert client.select(group="shop") == [db.id, web.id]

    (shop.work / "up").unlink()
    shop.cli("restart", "-g", "shop")
    open_gate(shop, web)
    client.wait_ready(group="shop", timeout=DEADLINE)
    assert client.output(web, attempt=2).stderr == ""
    client.kill_all(group="shop")
    assert "the service db" in shop.cli("restart", "web").stderr
    client.kill(web)
    assert client.clean(group="shop") == [db.id, web.id]
    shop.connection.stop_supervisor()
    with database(shop) as connection:
        assert connection.execute("SELECT * FROM removed_steps").fetchall() == []


def test_a_stacks_restart_keeps_a_reruns_place_and_repeats_no_one_off(shop):
    client = shop.client
    service(shop, "db", f"{GATE}; touch up; {UP}")
    open_gate(shop)
    client.wait(client.run("ls up", group="shop", name="migrate", after="db"), DEADLINE)
    again = client.wait(client.rerun("migrate"), DEADLINE)
    once = client.wait(client.run("true", group="shop"), DEADLINE)
    worker = client.run("kill -KILL $$", group="shop")
    client.wait(worker, DEADLINE)
    (shop.work / "up").unlink()
    assert "left alone 1 ended command" in shop.cli("restart", "-g", "shop").stderr
    open_gate(shop, again)
    again = client.wait(again, DEADLINE)
    assert (again.status, again.attempt, client.get(once).attempt) == ("completed", 2, 1)
    assert client.get(worker).attempt == 2

    client.group("blog", parallel=0)
    client.run(UP, group="blog", name="db", ready="up")
    client.kill("shop/db")
    assert "shop/db (task_1) or blog/db" in refusal(client.restart, "db").message


def test_a_service_that_ends_without_having_been_ready_fails_those_after_it(shop):
    client = shop.client
    gate = client.run("cat", stdin=True)
    for name, text in (("silent", "usage"), ("quick", "up")):
        service(shop, name, f"echo {text}", after=gate)
    silent, quick = (client.run("true", after=name) for name in ("silent", "quick"))
    client.send(gate, eof=True)
    assert "ended without having been ready" in client.wait(silent, DEADLINE).detail
    assert client.wait(quick, DEADLINE).status == "completed"
    assert "without having been ready" in shop.cli("run", "--after", "silent", "true", code=1).stderr
    assert (
        "was not queued"
        in shop.cli("run", "--each", "-", "--after", "silent", "true", input="a", code=1).stderr
    )


def test_a_task_that_failed_for_want_of_another_keeps_its_time(sup):
    build = sup.client.run("cat; test -e fixed", stdin=True)
    deploy = sup.client.run("true", after=build, at="+5h")
    sup.client.send(build, eof=True)
    assert sup.client.wait(deploy, DEADLINE).reason == "dependency"
    (sup.work / "fixed").touch()
    sup.client.send(sup.client.restart(build), eof=True)
    until(lambda: "waiting until" in sup.client.get(deploy).detail)


def test_a_removed_tasks_texts_are_in_no_file_of_the_home(sup):
    refusal(sup.client.run, ["swordfish"], name="hunter2")
    kept = unreported(sup, "exit 3", name="kept")
    sup.client.remove("hunter2")
    events = list(sup.client.events(0, follow=False))
    assert [event["type"] for event in events if event["id"] == "task_1"][-2:] == ["ended", "removed"]
    assert {event["name"] for event in events if event["id"] == kept.id} == {"kept"}
    stored = b"".join(path.read_bytes() for path in sup.home.rglob("*") if path.is_file())
    assert b"swordfish" not in stored and b"hunter2" not in stored


def test_replace_and_a_restart_of_the_group_release_what_a_reboot_holds(shop):
    client = shop.client
    client.group("shop", paused=True)
    db, web = service(shop, "db"), service(shop, "web", after="db")
    batch = client.run_each(["a"], "true", group="shop")
    shop.connection.stop_supervisor()
    for task in (db, web, *batch):
        alter_row(shop, task, phase={"boot": "another boot"})
    with database(shop) as connection:
        connection.execute("UPDATE groups SET paused = 0")

    assert "held since the machine restarted" in client.get(db).detail
    assert service(shop, "db").id == db.id
    client.wait_ready(db, DEADLINE)
    assert "held since" in client.get(web).detail
    shop.cli("restart", "-g", "shop")
    client.wait_ready(group="shop", timeout=DEADLINE)
    assert client.wait(batch[0], DEADLINE).status == "completed"


def test_in_the_default_group_after_takes_the_task_of_the_callers_directory(sup):
    (sup.work / "other").mkdir()
    unreported(sup, "false", name="build")
    sup.cli("run", "-f", "-n", "build", "true", cwd="other")
    assert "task_1 ended as failed" in sup.cli("run", "--after", "build", "true", code=1).stderr
    sup.cli("run", "-f", "--after", "build", "true", cwd="other")


def test_a_queued_task_waits_for_the_replacement_of_a_step_that_had_completed(sup):
    client = sup.client
    unreported(sup, name="build")
    gate = client.run("cat", stdin=True)
    deploy = client.run("touch deployed", after=["build", gate])
    broken = unreported(sup, "false", name="build")
    client.send(gate, eof=True)
    assert client.wait(deploy, DEADLINE).detail == f"not started: {broken.id} ended as failed"

    # A later task of the name revives nothing, and a removed one leaves no earlier one in its place.
    client.wait(client.restart(unreported(sup, name="build")), DEADLINE)
    assert client.get(deploy).reason == "dependency"
    client.remove("build")
    assert refusal(client.run, "true", after="build").code == "not_found"
