"""The examples of the README and the guides run, with stand-ins for the programs that they name."""

import contextlib
import json
import re
import shutil

import psutil
import pytest
from agents import script
from examples import examples, run_script
from far_hosts import write_program
from harness import DEADLINE, until
from probes import alter_row, database
from repositories import shell

FOR_EVER = f"exec {shutil.which('sleep')} 900"


def statuses(sup):
    return {task.name: task.status for task in sup.client.tasks()}


@pytest.fixture
def repository(sup, agents):
    """A repository with two files, whose `claude` is the scripted agent."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    agents.define("claude", mode="")
    shell("git init -qb main; git config user.name t; git config user.email t@localhost")
    shell("touch login.py other.py; git add .; git commit -qm first")


def test_the_readme_runs_a_long_job_and_a_batch_whose_failure_is_tried_again(sup):
    (sup.work / "rates.txt").write_text("0.1\n0.03\n")
    python = f'[ "$3" ] || {FOR_EVER}; [ $3 = 0.1 ] || ! mkdir tried'
    printed = run_script(sup, examples("README.md", "A long job", "A batch"), python=python)
    assert re.search(r"train +running", printed) and sup.client.get("train").status == "killed"
    sweep = sup.client.wait_all(group="rates", ended=True, timeout=DEADLINE)
    assert [(task.status, task.attempt) for task in sweep] == [("completed", 1), ("completed", 2)]


def test_the_readme_takes_a_prompt_to_merged_work(sup, repository):
    lines = examples("README.md", "Agents, from prompt to merge")
    lines = lines.replace("make the login test pass", script(("run", "echo fixed > login.py")))
    printed = run_script(sup, lines, pytest=f"grep fixed login.py >> {sup.work.parent}/checked")
    assert (sup.work.parent / "checked").read_text() == "fixed\n" * 2
    assert shell("git show main:login.py; git branch") == "fixed\n* main" and "\n+fixed\n" in printed


@pytest.mark.slow
def test_the_guide_to_a_long_job_runs_two_at_a_time(sup):
    sleep = f"""
        [ $SUP_TASK != task_2 ] || {FOR_EVER}
        [ ${{SUP_TASK#task_}} -gt 2 ] || exit 0
        mkdir slot-$SUP_SLOT || touch shared
        touch used-$SUP_SLOT
        until [ -e used-1 ]; do {shutil.which("sleep")} 0.01; done
        rmdir slot-$SUP_SLOT"""
    printed = run_script(sup, examples("docs/guides/long-job.md"), sleep=sleep)
    for words in ("epoch 5 on GPU 0", "it went well", "task_2 paused", "all three are done"):
        assert f"\n{words}\n" in printed
    assert "\nsaved the model\nepoch 5 on GPU 0\n" in printed
    assert sorted(path.name for path in sup.work.iterdir()) == ["train.sh", "used-0", "used-1"]
    assert not sup.client.tasks()


@pytest.mark.slow
def test_the_guide_to_a_batch_goes_through_a_failure_to_its_report(sup):
    printed = run_script(sup, examples("docs/guides/batch.md"), sleep="")
    assert re.search(r"\nrate-0.03 +\| diverged\n", printed) and "\n5 rates.txt\n" in printed
    results = (sup.work / "results.txt").read_text().splitlines()
    assert [line.split()[3] for line in results] == (sup.work / "rates.txt").read_text().split()
    assert json.loads((sup.work / "grid.json").read_text())[1]["values"] == {"rate": "0.1", "seed": "2"}


def test_a_stack_starts_and_stops_in_its_order_and_comes_back_after_a_reboot(sup):
    def service(name, words):
        noting = f"trap 'echo -{name} >> order; exit' TERM; echo {name} >> order"
        return f"{noting}; echo {words}; while :; do sleep 0.05 || :; done"

    def order():
        lines = (sup.work / "order").read_text().split()
        (sup.work / "order").unlink()
        return " ".join(lines)

    write_program(sup.work / "migrate", "echo migrate >> order")
    programs = {
        "postgres": service("db", "ready to accept connections"),
        "curl": "grep -qx web order",
        "gunicorn": "echo Listening at; " + service("web", "up"),
    }
    printed = run_script(sup, examples("docs/guides/stack.md", "Start it"), **programs)
    assert order() == "db migrate web" and re.search(r"\nweb +\| ", printed)

    run_script(sup, examples("docs/guides/stack.md", "Start it"), **programs)
    sup.client.wait("migrate", DEADLINE)
    assert order() == "migrate" and [sup.client.get(name).id for name in ("db", "web")] == [
        "task_1",
        "task_3",
    ]

    sup.client.group("shop", paused=True)
    held = sup.client.run("true", group="shop")
    live = sup.client.tasks(live=True)
    sup.connection.stop_supervisor()
    # The workers go first, so that none can record how its task ended.
    for process in sorted(sup.processes(), key=lambda process: process.pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not sup.processes())
    for task in live:
        alter_row(sup, task, phase={"boot": "another boot"})
    with database(sup) as connection:
        connection.execute("UPDATE groups SET paused = 0")
    assert [sup.client.get(name).reason for name in ("db", "web")] == ["lost", "lost"]
    run_script(sup, examples("docs/guides/stack.md", "After a reboot"))
    assert order() == "db migrate web" and sup.client.wait(held, DEADLINE).status == "completed"

    run_script(sup, examples("docs/guides/stack.md", "Stopping and restarting"))
    assert order().endswith("-db db migrate web -web -db")
    assert statuses(sup)["web"] == statuses(sup)["db"] == "killed"


def test_a_service_gets_its_env_file_and_a_change_to_it(sup):
    (sup.work / ".env").write_text("# a comment\nPORT=3000\nTITLE='my shop'\n")
    lines = examples("docs/guides/stack.md", "`.env` files")
    printed = run_script(sup, lines, npm="echo $TITLE listening on $PORT; exec sleep 900")
    assert (
        printed.endswith("\nmy shop listening on 4000\n")
        and "on 3000\n" in sup.client.output("api", attempt=1).stdout
    )


def test_each_line_of_a_procfile_is_a_task_of_one_group(sup):
    (sup.work / "Procfile").write_text("# a comment\nweb: echo at http://localhost:$((79 + 1))\n\nworker:npm")
    printed = run_script(sup, examples("docs/guides/stack.md", "A Procfile"), npm="echo working")
    assert sorted(printed.splitlines()[-2:]) == ["app-web | at http://localhost:80", "app-worker | working"]
    assert len(sup.client.tasks(group="app")) == 2


def test_a_ci_script_exits_as_its_failed_suite_and_leaves_nothing_behind(sup):
    programs = {
        "mktemp": f"mkdir -m 700 {sup.home}; echo {sup.home}",
        "postgres": f"echo ready to accept connections; {FOR_EVER}",
        "pytest": f"[ $1 = tests/api ] || {FOR_EVER}; echo broken; exit 3",
    }
    lines = examples("docs/guides/stack.md", "In a CI script")
    printed = run_script(sup, f"set +e; (\n{lines})\necho $?", **programs)
    assert "\napi | broken\n" in printed and printed.endswith("\n3\n")
    until(lambda: not sup.processes())
    assert not sup.home.exists()
