"""The examples of the reference pages run."""

import json
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from examples import PAGES, blocks, examples, run_script
from harness import DEADLINE, Terminal, until
from repositories import shell
from scripted_model import ScriptedModel

from sup.supervisor.daemon.settings import load_settings


def test_each_line_of_a_batch_reaches_its_command_as_one_word(sup):
    printed = run_script(sup, examples("docs/batches.md"))
    assert "training at 0.001\n" in printed and "rate: 0.01\n" in printed
    assert (sup.work / "result-1.txt").read_text() == "rate: 0.1\n"


def test_an_agents_questions_are_answered_and_its_options_set(sup, agents):
    agents.define("scripted", "--modes", "ask", "plan", "--models", "a", "sonnet", "--efforts", "low", "high")
    task = agents.start(name="docs")
    fields = {"colour": {"type": "string", "enum": ["red", "blue"]}, "note": {"type": "string"}}
    lines = examples("docs/agents.md", "Questions").splitlines()
    for line, heard in zip(lines, ('"blue"', '"neither"', '"decline"'), strict=True):
        agents.tell(task, ("question", "which?", json.dumps({"properties": fields})))
        run_script(sup, line)
        until(lambda: agents.rest(task).activity == "idle")
        assert heard in sup.client.result(task)
    run_script(sup, examples("docs/agents.md", "Model, mode and other options"))
    chosen = {option["key"]: option["value"] for option in sup.client.options(task)}
    assert {"model": "sonnet", "mode": "plan", "option.effort": "high"}.items() <= chosen.items()


def test_the_built_in_agent_takes_its_endpoint_and_its_model(sup):
    with ScriptedModel() as model:
        lines = examples("docs/tools.md").replace("http://localhost:11434/v1", model.url)
        run_script(sup, lines, env={"no_proxy": "127.0.0.1"})
        assert sup.client.wait("last", DEADLINE).status == "completed"
    assert model.requests[0]["model"] == "qwen3"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_worktrees_are_stacked_and_set_up_in_another_folder(sup, agents):
    agents.define("claude", mode="")
    shell("git init -q; git -c user.name=t -c user.email=t@localhost commit -q --allow-empty -m first")
    lines = examples("docs/worktrees.md") + "sup wait client; sup run --worktree new -f cat installed"
    assert run_script(sup, lines, npm="echo $1 > installed").endswith("\nci\n")
    assert sup.client.diff("client")["base"] == "api"
    assert Path(sup.client.get("last").worktree_path) == sup.work.parent / "worktrees" / "new"


def test_the_unit_is_saved_where_systemd_looks(sup):
    check = 'grep -q KillMode "$HOME/.config/systemd/user/$4.service" && echo enabled'
    lines = examples("docs/commands.md")
    assert run_script(sup, lines, env={"HOME": str(sup.work)}, systemctl=check, loginctl="") == "enabled\n"


@pytest.mark.slow
def test_the_window_opens_with_and_without_a_task(sup):
    sup.client.run("sleep 900", name="sleeper")
    for line in examples("docs/ui.md").splitlines():
        window = Terminal(sup, *shlex.split(line, comments=True)[1:])
        window.shows("sleeper")
        window.process.terminate()
        window.process.wait(DEADLINE)
        window.hang_up()


def test_the_examples_of_settings_and_messages_can_be_read(tmp_path):
    for name in PAGES:
        for number, text in enumerate(blocks(name, "toml")):
            (path := tmp_path / f"{Path(name).stem}-{number}.toml").write_text(text)
            assert tomllib.loads(text).keys() <= load_settings(str(path))._asdict().keys()
        assert all(json.loads(line) for text in blocks(name, "json") for line in text.splitlines())
