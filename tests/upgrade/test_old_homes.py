"""A home that any release wrote opens whole. tests/homes/make.py writes the archives."""

import json
import re
import subprocess

import pytest
from harness import DEADLINE, TESTS, until

from sup.protocol.task import task_number
from sup.supervisor.client.ui_file import SavedState

ARCHIVES = sorted((TESTS / "homes").glob("*.tar.gz"))
SINCE_0_2 = [archive for archive in ARCHIVES if not archive.name.startswith("0.1.")]
SINCE_0_3 = [archive for archive in SINCE_0_2 if not archive.name.startswith("0.2.")]


def test_there_are_old_homes():
    assert {"0.1.0.tar.gz", "0.2.0.tar.gz", "0.3.0.tar.gz"} <= {archive.name for archive in ARCHIVES}


def unpack(sup, archive):
    """Puts the archive's home in the place of the test's, and gives what its release said about it."""
    subprocess.run(["tar", "--no-same-owner", "-xzf", archive, "-C", sup.home.parent], check=True)
    return json.loads((sup.home.parent / "expected.json").read_text())


def part_of(actual, recorded):
    """Leaves out the fields that have been added since."""
    return {field: actual[field] for field in recorded}


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_an_old_home_opens_whole_and_its_work_goes_on(sup, archive):
    expected, client = unpack(sup, archive), sup.client

    assert client.wait("running", DEADLINE).reason == "lost"
    assert len(client.tasks()) == len(expected["tasks"])
    for record in expected["tasks"]:
        task = client.get(record["id"])
        output = client.output(task, attempt="all")
        stdout, stderr = expected["outputs"][task.id]
        if task.agent:
            # A tool call now gets only the line with its last status.
            stdout = re.sub(r"(?m)^\[tool\] .* \((pending|in_progress)\)\n", "", stdout)
        assert [output.stdout, output.stderr] == [stdout, stderr]
        if record["ended_at"]:
            assert {field: getattr(task, field) for field in record} == record
    kept = {None, *(record["id"] for record in expected["tasks"])}
    for event, recorded in zip(client.events(0, follow=False), expected["events"], strict=False):
        texts = {} if event["id"] in kept else {"name": None, "detail": None, "summary": ""}
        assert event == recorded | {key: text for key, text in texts.items() if key in recorded}
    assert event["seq"] >= recorded["seq"] == expected["events"][-1]["seq"]
    assert client.result("helper") == "It printed."
    (retried,) = (task for task in client.tasks() if task.attempt > 1 and not task.agent)
    assert client.output(retried).stdout == client.wait_match(retried, "attempt") + "\n" == "attempt\n"

    assert client.get("queued").status == "queued"
    client.group("held", paused=False)
    assert client.output(client.wait("queued", DEADLINE)).stdout == "kept later\n"
    again = client.wait(client.rerun("failure"), DEADLINE)
    last = max(task_number(record["id"]) for record in expected["tasks"])
    assert (again.id, again.exit_code) == (f"task_{last + 1}", 7)
    assert client.output(again).stdout == "kept\n"


@pytest.mark.parametrize("archive", SINCE_0_2, ids=lambda path: path.name)
def test_what_0_2_began_to_store_is_kept_and_still_takes_effect(sup, archive):
    expected, client = unpack(sup, archive), sup.client
    check_groups_and_host(client, expected)
    check_agents(sup, expected)
    check_batches_and_times(client)

    assert client.wait_ready(client.restart(client.wait("running", DEADLINE)), DEADLINE)[0].attempt == 2
    assert client.get("renamed").status == "completed"
    job = client.get("job")
    assert (job.host, job.job_id, job.node, job.status) == ("slurm", "7", "n1", "completed")
    assert client.output(job).stdout == "from a node\n"
    assert "--nodes=1" in sup.cli("show", "job").stdout

    assert client.get("branched").worktree_path.endswith("/project/.sup/worktrees/feature")
    # The name of a kept worktree is known until the worktree is discarded.
    sup.cli("rm", "--discard", "kept")
    sup.cli("rm", "--discard", "kept", code=1)

    saved, tab = SavedState(client.home, lambda: None), client.get("helper").id
    assert saved.get("tabs", []) == [tab]
    assert (saved.get(f"draft {tab}", ""), saved.history(tab)) == ("half a thought", ["an earlier line"])


@pytest.mark.parametrize("archive", SINCE_0_3, ids=lambda path: path.name)
def test_what_0_3_began_to_store_is_kept_and_still_takes_effect(sup, archive):
    unpack(sup, archive)
    client = sup.client
    assert [task.name for task in client.wait_all(group="stack", timeout=DEADLINE)] == ["ship"]
    assert client.group("stack")["failed"] == 0
    assert client.get("rate-2").values == {"rate": "2"}
    assert re.search(r"max steps +7 \(1 so far", sup.cli("show", "helper").stdout)

    client.group("stack", paused=True)
    client.restart_all(["build", "ship"])
    assert client.get("ship").detail == f"waiting for {client.get('build').id}"


def check_groups_and_host(client, expected):
    def limits(groups):
        return [(group["name"], group.get("host"), group["parallel"], group["paused"]) for group in groups]

    assert limits(client.groups()) == limits(expected["groups"])
    assert ("gpu", "box", 2, False) in limits(client.groups())
    # The host's stored PATH has no `ssh`, so no connection is even tried.
    host = until(lambda: next((host for host in client.hosts() if host["state"] == "unreachable"), None))
    assert "cannot run ssh" in host["detail"]
    lasting = ("name", "destination", "slurm", "home")
    assert part_of(host, lasting) == part_of(expected["hosts"][0], lasting)
    assert (client.get("far").host, client.output("far").stdout) == ("box", "from afar\n")


def check_agents(sup, expected):
    shown = {id: sup.json("show", id)["conversation"] for id in expected["conversations"]}
    for id, recorded in expected["conversations"].items():
        assert part_of(shown[id], recorded) == recorded
    (rule,) = shown[sup.client.get("ruled").id]["rules"]
    assert "echo from a child" in rule
    (check,) = [task for task in sup.client.tasks() if task.role == "check"]
    assert (check.parent, sup.client.output(check).stdout) == (sup.client.get("checked").id, "passed\n")
    assert "echo passed" in sup.cli("show", "checked").stdout


def check_batches_and_times(client):
    group = client.get("line-1").group
    assert part_of(client.group(group), ("completed", "failed")) == {"completed": 1, "failed": 1}
    client.remove("line-1")
    client.remove("line-2")
    assert group not in [each["name"] for each in client.groups()]

    client.group("held", paused=False)
    lines = client.wait_all(["held-a", "held-b"], DEADLINE)
    assert [client.output(task).stdout for task in lines] == ["a\n", "b\n"]
    ends = [event for event in client.events(0, follow=False) if event["type"] == "batch_ended"]
    assert [(event["completed"], event["failed"]) for event in (ends[0], ends[-1])] == [(1, 1), (2, 0)]
    timed = client.get("timed")
    assert timed.status == "queued"
    assert "2200-06-1" in timed.detail
