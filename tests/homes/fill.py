"""Gives a home one of each thing that sup stores, and notes in expected.json what sup then says. make.py runs this."""

import json
import os
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

from far_hosts import FarHosts, write_program
from harness import DEADLINE, SUP
from scripted_model import ScriptedModel, call, calls, replies, says

from sup.supervisor import Client
from sup.supervisor.client.ui_file import SavedState

# `sbatch` runs the script here and at once, as the job 7 on the node n1. `squeue` lists it until it has exited.
SLURM = {
    "sbatch": """
for word; do case $word in --job-name=*) name=${word#*=} ;; --output=*) output=${word#*=} ;; esac; done
/bin/cat >"$0.script"
echo "7|$name|RUNNING|0|n1|N/A|None|" >"$0.queue"
(SLURM_JOB_ID=7 SLURMD_NODENAME=n1 /bin/sh "$0.script"; : >"$0.queue") </dev/null >"$output" 2>&1 &
echo 7""",
    "squeue": '/bin/cat "${0%/*}/sbatch.queue" || true',
    "scancel": "true",
    "scontrol": "echo 'KillWait = 30 sec'",
}


def finished(client, command, **options):
    return client.wait(client.run(command, **options), DEADLINE)


def only_programs_in(folder):
    """A host and a job keep this PATH. The folder goes, so whoever opens the home can call no real ssh or Slurm."""
    return mock.patch.dict(os.environ, PATH=str(folder))


def add_commands(client):
    line = r"echo out; echo err >&2; printf 'caf\303\251 \377\n'"
    finished(client, line, name="greeting", description="two streams")
    finished(client, "echo $GREETING; exit 7", name="failure", env={"GREETING": "kept"})
    finished(client, "kill -SEGV $$")
    finished(client, "seq 20000", max_output="4K")
    finished(client, "printf 'one\\rtwo\\n'", pty=True)
    finished(client, "echo attempt; false", restart="on-failure", max_restarts=1)
    client.kill(client.run("sleep 900"))
    client.set(finished(client, "true", name="first-name"), name="renamed")
    client.wait_all(client.run_each(["0", "1"], "exit {}", parallel=1, name="line-{#}"), DEADLINE)


def add_stack(client):
    """Has a replaced step, a removed one between two others, and a rerun that keeps its place."""
    client.group("stack", parallel=0)
    finished(client, "false", name="build", group="stack")
    finished(client, "echo built", name="build", group="stack")
    between = finished(client, "true", group="stack", after="build")
    finished(client, "echo shipped", name="ship", group="stack", after=between)
    client.wait(client.rerun("ship"), DEADLINE)
    client.remove(between)


def add_sweep(client):
    sweep = client.run_each(None, "echo {rate}", grid={"rate": [1, 2]}, name="rate-{rate}", fail_fast=True)
    client.wait_all(sweep, DEADLINE)


def add_agents(client, model):
    agent = {"agent": "builtin", "env": model.environment}
    turn = replies(calls(call("Bash", command="echo from a child")), says("It ", "printed."))
    finished(client, turn, name="helper", permissions="allow", max_steps=7, **agent)
    finished(client, "work", name="checked", check="echo passed", **agent)
    ruled = client.wait_idle(client.run(turn, name="ruled", keep=True, **agent), DEADLINE)
    client.approve(ruled, always=True, exact=True)
    client.wait_match(ruled, "It printed", DEADLINE)
    client.kill(client.wait_idle(ruled, DEADLINE))


def add_worktrees(client, repository):
    """The repository is no part of a home, so whoever opens the home finds these worktrees gone."""
    subprocess.run(["git", "init", "-q", "-b", "main", repository], check=True)
    author = ["-c", "user.name=t", "-c", "user.email=t@localhost"]
    subprocess.run(
        ["git", "-C", repository, *author, "commit", "-q", "--allow-empty", "-m", "first"], check=True
    )
    client.remove(finished(client, "touch work", worktree="kept", cwd=repository))
    finished(client, "git branch --show-current", name="branched", worktree="feature", cwd=repository)


def add_host(client, hosts):
    box = hosts.host("box")
    with only_programs_in(hosts.bin):
        client.add_host("box")
        client.group("gpu", parallel=2, on="box")
        finished(client, "echo from afar", name="far", on="box", group="gpu", cwd=box.home)


def add_slurm_job(client, folder):
    folder.mkdir()
    for name, script in SLURM.items():
        write_program(folder / name, script)
    with only_programs_in(folder):
        finished(client, ["/bin/echo", "from a node"], name="job", on="slurm", sbatch="--nodes=1")


def add_live_tasks(client):
    client.group("held", parallel=1, paused=True)
    client.run("echo $GREETING later", name="queued", group="held", priority=3, env={"GREETING": "kept"})
    client.run_each(["a", "b"], "echo {}", group="held", name="held-{}")
    client.run("echo at last", name="timed", group="held", at=datetime(2200, 6, 15))
    client.wait_ready(client.run("echo so far; sleep 900", name="running", ready="so far"), DEADLINE)


def add_window_state(client):
    saved, tab = SavedState(client.home, lambda: None), client.get("helper").id
    saved.set("tabs", [tab])
    saved.set(f"draft {tab}", "half a thought")
    saved.add_history(tab, "an earlier line")
    saved.save()


def observe(client):
    tasks = client.tasks()
    outputs = {task.id: client.output(task, attempt="all") for task in tasks}
    shown = {
        task.id: subprocess.check_output([SUP, "show", "--json", task.id]) for task in tasks if task.agent
    }
    return {
        "tasks": [task.to_dict() for task in tasks],
        "outputs": {id: [output.stdout, output.stderr] for id, output in outputs.items()},
        "conversations": {id: json.loads(text)["conversation"] for id, text in shown.items()},
        "groups": client.groups(),
        "hosts": client.hosts(),
        "events": list(client.events(0, follow=False)),
    }


def main(root):
    hosts = FarHosts(root / "far")
    with ScriptedModel() as model, Client() as client:
        try:
            add_commands(client)
            add_stack(client)
            add_sweep(client)
            add_agents(client, model)
            add_worktrees(client, root / "project")
            add_host(client, hosts)
            add_slurm_job(client, root / "slurm")
            add_live_tasks(client)
            add_window_state(client)
            (root / "expected.json").write_text(json.dumps(observe(client), indent=1))
            subprocess.run([SUP, "daemon", "stop"], check=True)
            # The home is copied while a task runs, since the kill that follows changes it.
            subprocess.run(["cp", "-a", client.home, root / "copy"], check=True)
        finally:
            client.kill_all(grace=0)
            subprocess.run([SUP, "daemon", "stop"], check=True)
            hosts.close()
    os.rename(client.home, root / "used")
    os.rename(root / "copy", client.home)


main(Path(sys.argv[1]))
