"""A home that any release wrote opens whole. tests/homes/make.py writes the archives."""

import json
import re
import subprocess

import pytest
from harness import DEADLINE, TESTS

ARCHIVES = sorted((TESTS / "homes").glob("*.tar.gz"))


def test_there_is_an_old_home():
    assert ARCHIVES


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_an_old_home_opens_whole_and_its_work_goes_on(sup, archive):
    subprocess.run(["tar", "--no-same-owner", "-xzf", archive, "-C", sup.home.parent], check=True)
    expected, client = json.loads((sup.home.parent / "expected.json").read_text()), sup.client

    assert client.wait("running", DEADLINE).reason == "lost"
    assert len(client.tasks()) == len(expected["tasks"])
    for record in expected["tasks"]:
        task = client.get(record["id"])
        output = client.output(task)
        stdout, stderr = expected["outputs"][task.id]
        if task.agent:
            # A tool call now gets only the line with its last status.
            stdout = re.sub(r"(?m)^\[tool\] .* \((pending|in_progress)\)\n", "", stdout)
        assert [output.stdout, output.stderr] == [stdout, stderr]
        if record["ended_at"]:
            assert {field: getattr(task, field) for field in record} == record
    assert list(client.events(0, follow=False))[: len(expected["events"])] == expected["events"]
    assert client.result("helper") == "It printed."

    assert client.get("queued").status == "queued"
    client.group("held", paused=False)
    assert client.output(client.wait("queued", DEADLINE)).stdout == "kept later\n"
    again = client.wait(client.rerun("failure"), DEADLINE)
    assert (again.id, again.exit_code) == (f"task_{len(expected['tasks']) + 1}", 7)
    assert client.output(again).stdout == "kept\n"
