"""The words after `/agent` and `/run`."""

import pytest

from sup.protocol.errors import SupError
from sup.protocol.task import Task
from sup.supervisor.cli.agent_options import AgentOptions
from sup.supervisor.ui.input.words import read_agent_line, read_run_line

PARSER = AgentOptions()


@pytest.fixture
def read(tmp_path):
    for name in ("Bob's files", "odd --name", "src"):
        (tmp_path / name).mkdir()
    return lambda line: read_agent_line(line, str(tmp_path), PARSER)


@pytest.mark.parametrize(
    ("line", "prompt", "folder", "expected"),
    [
        ("claude", None, "", {"agent": "claude", "keep": True, "tools": True}),
        ("claude Bob's files", None, "Bob's files", {}),
        ("claude odd --name", None, "odd --name", {"name": None}),
        ("claude Bob's files -n bob --no-tools", None, "Bob's files", {"name": "bob", "tools": False}),
        ("claude --cwd src --env 'A=b c' fix it", "fix it", "src", {"env": {"A": "b c"}}),
        ("--worktree w --permissions=edits", None, "", {"agent": "default", "permissions": "edits"}),
        ("--agent codex -- -", "-", "", {"agent": "codex"}),
    ],
)
def test_it_takes_a_path_and_the_options_of_run(read, tmp_path, line, prompt, folder, expected):
    found, options = read(line)
    assert (found, options["cwd"]) == (prompt, f"{tmp_path}/{folder}")
    assert {key: options[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("line", "explanation"),
    [
        ("claude fix it", "put -- before a prompt"),
        ("claude --modle x", "Did you mean --model"),
        ("claude --model", "requires an argument"),
        ("claude --json", "No such option"),
        ("claude --priority high", "high"),
        ("claude -- don't", "no closing quotation"),
        ("claude -- fix --worktree w", "before the prompt"),
        ("claude src --cwd src", "not both"),
        ("claude --agent codex", "not both"),
    ],
)
def test_a_mistake_is_explained(read, line, explanation):
    with pytest.raises(SupError, match=explanation):
        read(line)


def test_a_command_runs_where_the_task_in_view_does_unless_a_host_is_named():
    far = Task(host="box", cwd="/far/work")
    assert read_run_line("ls --on x", Task(cwd="/here")) == ("ls --on x", {"on": None})
    assert read_run_line("ls", far) == ("ls", {"on": "box", "cwd": "/far/work"})
    assert read_run_line("--on other ls | wc", far) == ("ls | wc", {"on": "other", "cwd": None})
    assert read_run_line("--on=local ls", far) == ("ls", {"on": "local"})
