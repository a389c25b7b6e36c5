"""Names, replacement and waits for a set hold for the tasks of a host too."""

import pytest
from far_hosts import come_back, go_away
from harness import DEADLINE, unreported, until
from probes import refusal
from repositories import shell

pytestmark = pytest.mark.slow

UP = "echo up; sleep 900"


@pytest.fixture
def shop(sup, box):
    sup.client.group("shop", parallel=0, on="box")
    return sup


def service(sup, name, command=UP, **options):
    return sup.client.run(
        command, name=name, group="shop", ready="up", replace=True, **{"on": "box"} | options
    )


def test_a_stack_on_a_host_is_left_alone_replaced_and_restarted_in_order(shop, box):
    client = shop.client
    old = service(shop, "db", "sleep 900")
    web = service(shop, "web", f"cat version; {UP}", after="db")
    assert service(shop, "db", "sleep 900").id == old.id
    db = service(shop, "db", f"sleep 0.3; echo new > version; {UP}")
    assert [task.id for task in client.wait_ready(group="shop", timeout=DEADLINE)] == [web.id, db.id]
    assert (client.get(old).status, client.get(old).replaced_by) == ("killed", db.id)
    assert client.get("db").id == db.id

    client.kill_all(group="shop")
    assert client.clean() == [old.id]
    (box.home / "version").unlink()
    shop.cli("restart", "-g", "shop")
    client.wait_ready(group="shop", timeout=DEADLINE)
    assert client.output(web, attempt=2).stdout == "new\nup\n"


def test_a_task_here_and_one_on_a_host_replace_each_other(shop):
    shop.client.group("shop", parallel=0)
    tasks = [service(shop, "db", on=on) for on in ("box", None, "box")]
    assert [task.id for task in shop.client.wait_ready(group="shop", timeout=DEADLINE)] == [tasks[2].id]
    assert [shop.client.get(task).status for task in tasks] == ["killed", "killed", "running"]


def test_a_far_failure_counts_for_its_group_and_for_the_project_that_started_it(shop):
    failed = unreported(shop, "exit 3", name="job", group="shop", on="box")
    shop.cli("wait", "-g", "shop", code=3)
    shop.cli("wait", "--all", code=3)
    assert "ended as failed" in refusal(shop.client.run, "true", on="box", after=failed).message
    shop.client.remove("last")
    unreported(shop, "true", name="job", group="shop", on="box")
    assert "task_1 (job, failed, replaced)" in shop.cli("wait", "-g", "shop").stderr


def test_a_far_task_counts_while_its_worktree_holds_work(shop, box):
    shell("git init -q . && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m first", box.home)
    far = {"group": "shop", "on": "box"}
    worked = unreported(shop, "touch new", name="a", worktree="one", **far)
    unreported(shop, "true", name="b", worktree="two", **far)
    latest = [unreported(shop, name=name, **far).id for name in "ab"]
    assert shop.client.select(group="shop") == [worked.id, *latest]


def test_a_far_batch_fails_fast_and_a_never_ready_service_fails_a_task_here(shop):
    tasks = shop.client.run_each(["sleep 900", "exit 7", "sleep 900"], parallel=2, fail_fast=True, on="box")
    assert [task.status for task in shop.client.wait_all(tasks, DEADLINE)] == ["killed", "failed", "killed"]
    shop.cli("wait", "-g", tasks[0].group, code=7)

    db = service(shop, "db", "cat", stdin=True)
    later = shop.client.run("true", after=db)
    shop.client.send(db, eof=True)
    assert "without having been ready" in shop.client.wait(later, DEADLINE).detail


def test_one_restart_brings_a_sweep_back_after_the_hosts_reboot(sup, box):
    gated = "until [ -e go ]; do sleep 0.02; done; echo {}"
    first, second = sup.client.run_each(["a", "b"], gated, parallel=1, group="sweep", on="box")
    until(lambda: sup.client.get(first).started_at)
    go_away(sup, box)
    box.reboot()
    come_back(sup, box)
    assert sup.client.wait(first, DEADLINE).reason == "lost"
    until(lambda: "held since" in (sup.client.get(second).detail or ""))
    (box.home / "go").touch()
    sup.cli("restart", "-g", "sweep")
    sup.cli("wait", "-g", "sweep")


def test_a_replacement_that_the_host_refuses_leaves_the_stack_ready(shop):
    db = service(shop, "db")
    assert "was left alone" in refusal(service, shop, "db", ["no-such-program"]).message
    assert [task.id for task in shop.client.wait_ready(group="shop", timeout=DEADLINE)] == [db.id]


def test_a_service_is_not_ready_on_the_old_word_of_a_host_that_is_away(shop, box):
    shop.client.wait_ready(service(shop, "db"), DEADLINE)
    go_away(shop, box)
    assert "(db) is not ready: box is unreachable" in refusal(shop.client.wait_ready, "db", 0.2).message
    come_back(shop, box)
    shop.client.wait_ready("db", DEADLINE)


@pytest.mark.slow
def test_a_rerun_on_a_host_waits_for_nothing(shop, box):
    first = shop.client.run("read; false", stdin=True, on="box")
    later = shop.client.run("true", name="train", after=first, on="box")
    shop.client.send(first, "")
    assert shop.client.wait(later, DEADLINE).reason == "dependency"
    assert shop.client.wait(shop.client.rerun(later), DEADLINE).status == "completed"
