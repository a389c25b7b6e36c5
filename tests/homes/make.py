"""Writes tests/homes/VERSION.tar.gz: a home as this version leaves it, and what the API then said about it.

Run it once for each release that changes a format, with the Python of an installed sup. Never replace the
archive of a released version.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "support"))

from scripted_model import ScriptedModel, call, calls, replies, says  # noqa: E402

from sup.protocol import VERSION  # noqa: E402
from sup.supervisor import Client  # noqa: E402


def fill(client, model):
    def finished(command, **options):
        return client.wait(client.run(command, **options))

    finished(
        r"echo out; echo err >&2; printf 'caf\303\251 \377\n'", name="greeting", description="two streams"
    )
    finished("echo $GREETING; exit 7", name="failure", env={"GREETING": "kept"})
    finished("kill -SEGV $$")
    finished("seq 20000", max_output="4K")
    finished("printf 'one\\rtwo\\n'", pty=True)
    finished("echo attempt; false", restart="on-failure", max_restarts=1)
    client.kill(client.run("sleep 900"))
    turn = replies(calls(call("Bash", command="echo from a child")), says("It ", "printed."))
    finished(turn, agent="builtin", name="helper", permissions="allow", env=model.environment)
    client.group("held", parallel=1, paused=True)
    client.run("echo $GREETING later", name="queued", group="held", priority=3, env={"GREETING": "kept"})
    running = client.run("echo so far; sleep 900", name="running")
    client.wait_match(running, "so far")


def observe(client):
    tasks = client.tasks()
    outputs = {task.id: client.output(task) for task in tasks}
    return {
        "tasks": [task.to_dict() for task in tasks],
        "outputs": {id: [output.stdout, output.stderr] for id, output in outputs.items()},
        "events": list(client.events(0, follow=False)),
    }


def without_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return None if member.name.endswith(("supervisor.lock", "supervisor.log")) else member


with tempfile.TemporaryDirectory() as root, ScriptedModel() as model:
    os.chdir("/")
    os.environ.clear()  # a home stores its tasks' environments
    os.environ.update(PATH="/usr/bin:/bin", SUP_HOME=f"{root}/home", SUP_CONFIG="/nonexistent/config.toml")
    with Client() as client:
        try:
            fill(client, model)
            Path(root, "expected.json").write_text(json.dumps(observe(client), indent=1))
            client.stop_daemon()
            with tarfile.open(HERE / f"{VERSION}.tar.gz", "x:gz") as archive:
                for name in ("home", "expected.json"):
                    archive.add(f"{root}/{name}", name, filter=without_owner)
        finally:
            client.kill_all(grace=0)
            client.stop_daemon()
