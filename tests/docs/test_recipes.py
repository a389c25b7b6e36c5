"""The commands of docs/recipes.md run, and those of docs/peers.md exist."""

import contextlib
import json
import re
import shutil

import psutil
import pytest
import typer.main
from agents import script
from harness import DEADLINE, until
from probes import alter_row
from repositories import shell
from test_docs import commands_below, page, run_example, section

from sup.supervisor.cli.app import build_app
from sup.supervisor.cli.main import COMMANDS


def run_recipe(sup, heading, programs, adapt=str):
    (commands,) = re.findall(r"^```sh\n(.*?)^```", section("docs/recipes.md", heading), re.M | re.S)
    folder = sup.work.parent / "bin"
    folder.mkdir()
    for name, text in programs.items():
        (folder / name).write_text(f"#!/bin/sh -e\n{text}\n")
        (folder / name).chmod(0o700)
    path = f"{folder}:{sup.environment()['PATH']}"
    return run_example(sup, "bash", "-ec", adapt(commands), env={"PATH": path}, timeout=3 * DEADLINE)


def test_the_training_queue_never_puts_two_runs_on_one_gpu(sup):
    python = """
        [ $1 = train.py ] || exec cat rate-0.*
        mkdir gpu-$CUDA_VISIBLE_DEVICES
        until [ -e gpu-1 -o -e rate-0.1 -o -e rate-0.03 ]; do sleep 0.01; done
        echo "trained $3 on $CUDA_VISIBLE_DEVICES" > rate-$3
        rmdir gpu-$CUDA_VISIBLE_DEVICES"""
    printed = run_recipe(sup, "A training queue on two GPUs", {"python": python})
    runs = dict(re.findall(r"^trained (\S+) on (\d+)$", printed, re.M))
    assert runs.keys() == {"0.1", "0.03", "0.01", "0.003"} and set(runs.values()) == {"0", "1"}
    sup.client.wait_all(timeout=DEADLINE)
    assert [task.status for task in sup.client.tasks()] == ["completed"] * 6


def test_the_dev_server_is_ready_before_its_tests(sup):
    npm = """
        [ $1 = run ] || exec cat serving
        sleep 0.3; echo passed > serving; echo ready in 300 ms; exec sleep 900"""
    printed = run_recipe(sup, "A dev server kept alive", {"npm": npm})
    assert "\npassed\n" in printed and printed.count("\nready in 300 ms\n") == 1
    assert sup.client.get("web").status == "killed"
    assert "restarting" in [event["type"] for event in sup.client.events(0, follow=False)]


def test_the_report_comes_after_every_run_of_a_batch_that_had_a_failure(sup):
    python = """
        [ $1 = train.py ] || exec cat > records
        [ $3 != 0.03 ] || { echo diverged; exit 1; }"""
    printed = run_recipe(sup, "A report after a batch, whatever its outcomes", {"python": python})
    outcomes = {task["name"]: task["status"] for task in json.loads((sup.work / "records").read_text())}
    assert outcomes == {"rate-0.1": "completed", "rate-0.03": "failed", "rate-0.01": "completed"}
    assert printed.endswith("\nrate-0.03 | diverged\n")


def test_a_service_gets_its_env_file_and_a_change_to_it(sup):
    (sup.work / ".env").write_text("# a comment\nPORT=3000\nTITLE='my shop'\n")
    printed = run_recipe(sup, "`.env` files", {"npm": "echo $TITLE listening on $PORT; exec sleep 900"})
    assert printed.endswith("\nmy shop listening on 3000\nmy shop listening on 4000\n")


def test_each_line_of_a_procfile_is_a_task_of_one_group(sup):
    (sup.work / "Procfile").write_text("# a comment\nweb: echo at http://localhost:$((79 + 1))\n\nworker:npm")
    printed = run_recipe(sup, "A Procfile", {"npm": "echo working"})
    assert sorted(printed.splitlines()[-2:]) == ["web | at http://localhost:80", "worker | working"]
    assert len(sup.client.tasks(group="app")) == 2


def test_a_stack_comes_back_in_its_order_after_a_reboot(sup):
    sup.client.group("shop", parallel=0)
    service = "echo {} >> order; echo up; exec sleep 900".format
    db = sup.client.run(service("db"), group="shop", ready="up", restart="always")
    web = sup.client.run(service("web"), group="shop", ready="up", after=[db])
    sup.cli("wait", "-g", "shop", "--ready")
    sup.client.group("shop", paused=True)
    late = sup.client.run(service("late"), group="shop", ready="up", after=[web])
    held = sup.client.run("true", group="shop")
    sup.client.stop_daemon()
    # The workers go first, so that none can record how its task ended.
    for process in sorted(sup.processes(), key=lambda process: process.pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not sup.processes())
    for task in (db, web, late, held):
        alter_row(sup, task, phase={"boot": "another boot"})
    assert [sup.client.get(task).reason for task in (db, web, late)] == ["lost", "lost", "dependency"]
    run_recipe(sup, "A stack after a reboot", {})
    assert (sup.work / "order").read_text().split() == ["db", "web", "db", "web", "late"]
    assert sup.client.wait(held, DEADLINE).status == "completed"


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_prompt_becomes_merged_work_once_its_check_passes(sup, agents):
    agents.define("claude", mode="")
    shell("git init -qb main; git config user.name t; git config user.email t@localhost")
    shell("git commit -q --allow-empty -m first")
    work = script(("run", "echo fixed > login.py"))
    printed = run_recipe(
        sup,
        "From a prompt to merged work",
        {"pytest": f"grep fixed login.py >> {sup.work.parent}/checked"},
        lambda commands: commands.replace("make the login test pass", work),
    )
    assert (sup.work.parent / "checked").read_text() == "fixed\n" * 2
    assert shell("git show main:login.py; git branch") == "fixed\n* main"
    assert "\n+fixed\n" in printed


def test_the_table_of_peers_names_only_commands_and_options_that_exist():
    known = dict(commands_below(typer.main.get_command(build_app(COMMANDS, ())), "sup"))
    examples = re.findall(r"`(sup (?:daemon )?[a-z]+)([^`]*)`", page("docs/peers.md"))
    assert examples
    for words, rest in examples:
        options = {name for item in known[words].params for name in item.opts}
        assert set(re.findall(r" (--?[a-z-]+)", rest)) <= options, words + rest
