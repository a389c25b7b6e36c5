"""Which files count as an agent's settings, and how an agent's own rules are carried over."""

import json
import os
import subprocess

import pytest

from sup.protocol.definition import AgentDefinition
from sup.protocol.jobspec import AgentSpec
from sup.supervisor.daemon.presets import PRESETS
from sup.supervisor.daemon.settings import Settings, guarded_definition
from sup.worker.agent.own_rules import (
    UnreadableRules,
    place_in_main_checkout,
    rewritten,
    with_rewrite,
    without_earlier_rewrite,
)
from sup.worker.agent.permissions import Workspace

OWN = PRESETS["opencode"].own_rules


def write(path, kind="edit", **arguments):
    return {"kind": kind, "locations": [{"path": str(path)}], "rawInput": arguments}


def git(folder, *arguments):
    identity = ["-c", "user.name=T", "-c", "user.email=t@example.invalid"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def project(tmp_path):
    root = tmp_path / ".claude/worktrees/w"
    for folder in (".claude", "src/.gemini", "shared", "pkg/a/.qwen/b/c"):
        (root / folder).mkdir(parents=True)
    (root / ".claude/settings.json").symlink_to("../linked.json")
    (root / ".codex").symlink_to("shared")
    (root / "door").symlink_to(".claude")
    (root / "pkg/a/.Claude").symlink_to("../common")
    (root / "pkg/a/.config").symlink_to("../dotfiles")
    (root / "pkg/a/.qwen/b/c/hook").symlink_to(root / "hook")
    git(root, "init")
    git(root, "add", "--force", "pkg")
    (root / "opencode.json").touch()
    os.link(root / "opencode.json", root / "twin")
    return root


def workspace(cwd, home):
    return Workspace(str(cwd), {"HOME": str(home), "VIBE_HOME": str(cwd / "vibe")}, Settings().config_files)


def test_edits_leaves_out_settings_by_any_name_but_not_a_project_that_lies_among_them(project, tmp_path):
    here = workspace(project, tmp_path)
    settings = [
        *(
            ".claude/settings.local.json",
            "a/b/.mcp.json",
            ".CLAUDE/x",
            "OpenCode.JSONC",
            "src/../.env",
            ".qwen",
        ),
        *("door/new.json", "linked.json", "shared/config.toml", ".codex/x", "twin", "vibe/config.toml"),
        *(".config/sup/config.toml", ".config", "src"),
        *("pkg/common/settings.json", "pkg/dotfiles/opencode/x", "hook"),
    ]
    assert [name for name in settings if here.covers(write(name))] == []
    plain = ["src/a.py", "CLAUDE.md", ".env.example", ".config/other", "my.claude/x", project / "new"]
    plain += ["pkg/a/b.py", "pkg/dotfiles/other"]
    assert [name for name in plain if not here.covers(write(name))] == []
    assert not here.covers(write("a", patchText="*** Update File: a\n*** Move to: .mcp.json\n"))
    assert not here.covers(write("a", files=[{"movePath": ".mcp.json"}]))
    assert not workspace(tmp_path / ".claude", tmp_path).covers(write("settings.json"))


def test_a_rule_leaves_out_settings_anywhere_and_writes_that_name_no_file(project, tmp_path):
    here = workspace(project, tmp_path)
    guarded = [
        write("~/.claude/settings.json"),
        write("/etc/codex/config.toml"),
        write("src", "delete"),
        write("a", "move", destination=".mcp.json"),
        {"kind": "other", "rawInput": {"path": ".mcp.json"}},
        {"kind": "edit"},
    ]
    assert all(map(here.may_configure_agent, guarded))
    assert not any(map(here.may_configure_agent, [write(tmp_path / "a"), write(".env", "read"), {}]))


def test_an_agent_that_an_earlier_release_stored_gets_the_guards(tmp_path):
    (config := tmp_path / "config.toml").write_text(
        '[agents.mine]\ncommand = ["a"]\nconfig_files = [".mine"]'
    )
    found = {
        name: guarded_definition(AgentSpec(name=name, definition=AgentDefinition()), str(config))
        for name in ("builtin", "opencode", "mine", "removed")
    }
    assert [each.has_shell for each in found.values()] == [False, True, True, True]
    assert all({".claude", ".mine", str(config)} <= set(each.config_files) for each in found.values())
    assert found["opencode"].own_rules == OWN
    assert without_earlier_rewrite(OWN, {OWN.variable: '{"*": "ask", "tas?": "deny"}'}) == {}


def test_rules_are_copied_in_order_behind_one_that_asks_and_can_be_taken_back():
    settings = {
        "permission": {"*": "allow", "bash": {"rm *": "deny", "ls": "allow", "*secret": "***"}},
        "agent": {"build": {"permission": {"edit": "allow"}}, "plain": {}},
    }
    theirs = {OWN.settings_variable: '{"agent": {"build": {"model": "m"}}, "share": "no"}'}
    ours = rewritten(OWN, settings, theirs)
    assert list(json.loads(ours[OWN.variable]).items()) == [
        ("*****", "ask"),
        ("* *", "ask"),
        ("bash *", {"rm *": "deny", "ls": "ask", "*secret": "deny"}),
        ("tas?", "deny"),
    ]
    assert json.loads(ours[OWN.settings_variable]) == {
        "agent": {"build": {"model": "m", "permission": {"edit": "ask", "tas?": "deny"}}},
        "share": "no",
    }
    assert without_earlier_rewrite(OWN, with_rewrite(theirs, ours)) == theirs
    with pytest.raises(UnreadableRules, match="not plain JSON"):
        rewritten(OWN, settings, {OWN.settings_variable: "{} // a comment"})


def test_a_worktree_gets_the_rules_that_are_not_committed_in_the_main_checkout(tmp_path):
    (tmp_path / "opencode.jsonc").touch()
    (tmp_path / ".gitignore").write_text("opencode.json\n")
    for command in ("init", "add .", "commit -m first", "worktree add tree"):
        git(tmp_path, *command.split())
    assert place_in_main_checkout(OWN, tmp_path / "tree", dict(os.environ)) is None
    (tmp_path / "opencode.json").touch()
    assert place_in_main_checkout(OWN, tmp_path / "tree/new", dict(os.environ)) == tmp_path
    assert place_in_main_checkout(OWN, tmp_path, dict(os.environ)) is None

    here = {"permission": {"bash": {"*": "deny", "ln *": "deny", "rm a": "allow"}}}
    main = {"permission": {"bash": {"*": "deny", "ls": "allow"}, "edit": "deny"}}
    ours = rewritten(OWN, here | {"agent": {"build": here}}, {}, main | {"agent": {"build": main}})
    last = [
        ("bash *", {"*": "deny", "ls": "ask"}),
        ("edit *", "deny"),
        ("bash* *", {"ln *": "deny"}),
        ("tas?", "deny"),
    ]
    assert list(json.loads(ours[OWN.variable]).items())[1:] == last
    assert list(json.loads(ours[OWN.settings_variable])["agent"]["build"]["permission"].items())[1:] == last
