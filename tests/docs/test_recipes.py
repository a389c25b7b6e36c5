"""The commands of docs/recipes.md run, and those of docs/peers.md exist."""

import re
import shutil
import subprocess

import pytest
import typer.main
from harness import DEADLINE
from test_docs import commands_below, page, run_example, section

from sup.supervisor.cli.app import build_app
from sup.supervisor.cli.main import COMMANDS


def run_recipe(sup, heading, programs):
    (commands,) = re.findall(r"^```sh\n(.*?)^```", section("docs/recipes.md", heading), re.M | re.S)
    folder = sup.work.parent / "bin"
    folder.mkdir()
    for name, text in programs.items():
        (folder / name).write_text(f"#!/bin/sh -e\n{text}\n")
        (folder / name).chmod(0o700)
    path = f"{folder}:{sup.environment()['PATH']}"
    return run_example(sup, "bash", "-ec", commands, env={"PATH": path}, timeout=3 * DEADLINE)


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
    assert "\nready in 300 ms\npassed\n" in printed
    assert sup.client.get("web").status == "killed"
    assert "restarting" in [event["type"] for event in sup.client.events(0, follow=False)]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_each_agents_work_is_checked_in_its_own_worktree(sup, agents):
    agents.define("claude", mode="")
    repository = "git init -q; git -c user.name=t -c user.email=t@localhost commit -q --allow-empty -m first"
    subprocess.run(repository, shell=True, check=True)
    printed = run_recipe(sup, "Three agents on three worktrees", {"make": "git branch --show-current"})
    assert "\nheard: make the login test pass" in printed
    for name in ("login", "search", "manual"):
        agent, check = sup.client.get(name), sup.client.get(f"check-{name}")
        assert agent.ended_at <= check.started_at and sup.client.output(check).stdout == f"{name}\n"


def test_the_table_of_peers_names_only_commands_and_options_that_exist():
    known = dict(commands_below(typer.main.get_command(build_app(COMMANDS, ())), "sup"))
    examples = re.findall(r"`(sup (?:daemon )?[a-z]+)([^`]*)`", page("docs/peers.md"))
    assert examples
    for words, rest in examples:
        options = {name for item in known[words].params for name in item.opts}
        assert set(re.findall(r" (--?[a-z-]+)", rest)) <= options, words + rest
