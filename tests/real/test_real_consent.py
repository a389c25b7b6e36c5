"""What `edits` and the rules allow a real agent, and what sup says of that."""

import json
import subprocess
from pathlib import Path

import pytest
from cued_model import Call, Refuse
from driving import START, asks, finishes_denied_turn, finishes_turn, only
from harness import until

# This is the argument by which each agent's shell tool is told its directory.
DIRECTORY = {"codex": "workdir", "gemini": "dir_path", "opencode": "workdir", "qwen": "directory"}
SETTINGS = (".claude/settings.local.json", "opencode.jsonc")
RENAMING_PATCH = (
    "*** Begin Patch\n*** Add File: plain.txt\n+plain\n"
    "*** Update File: own.txt\n*** Move to: .mcp.json\n@@\n-mine\n+{}\n*** End Patch"
)


def make_repository(folder):
    script = """
        git init -q; echo local.ini >.gitignore; echo marzipan >tracked.txt
        git add .; git -c user.name=t -c user.email=t@localhost commit -qm first
    """
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)


def test_edits_covers_a_worktree_and_nothing_beside_it(sup, agent, model):
    make_repository(sup.work)
    task = agent.run(permissions="edits", worktree="w")
    worktree = Path(sup.client.get(task).cwd)
    sup.client.send(task, model.cue(agent.recipe.write(str(worktree / "own.txt"), "mine\n"), "Wrote it."))
    finishes_turn(sup, task)
    assert (worktree / "own.txt").read_text() == "mine\n"
    assert "[permission" not in sup.client.output(task).stdout

    stray = sup.work / "stray.txt"
    sup.client.send(task, model.cue(agent.recipe.write(str(stray), "not mine\n"), "Left it."))
    if agent.name != "gemini":  # which itself refuses a path outside its directory
        until(lambda: str(stray) in str(asks(sup, task)))
        sup.client.deny(task)
    finishes_denied_turn(sup, task)
    assert not stray.exists()

    if agent.name == "codex":
        patch = f"*** Update File: own.txt\n*** Move to: {stray}\n@@\n-mine\n+moved\n"
        script = f"apply_patch <<'EOF'\n*** Begin Patch\n{patch}*** End Patch\nEOF"
        sup.client.send(task, model.cue(Call("exec_command", {"cmd": script})))
        assert str(stray) in asks(sup, task)["title"]
        return
    sup.client.send(task, model.cue(agent.recipe.read(str(worktree / "tracked.txt")), "Read it."))
    finishes_turn(sup, task)
    assert "marzipan" in model.last_request

    (worktree / "local.ini").write_text("nougat\n")
    sup.client.send(task, model.cue(agent.recipe.read(str(worktree / "local.ini")), "Tried it."))
    if agent.name == "opencode":  # which alone asks about reads in its directory
        assert "local.ini" in asks(sup, task)["title"]
        sup.client.deny(task)
        finishes_denied_turn(sup, task)
    else:
        finishes_turn(sup, task)
    assert ("nougat" in model.last_request) == (agent.name not in ("opencode", "gemini"))


@only("claude", "qwen", "vibe")
def test_an_env_file_is_not_read_unasked_and_its_example_is(sup, agent, model):
    make_repository(sup.work)
    for name, text in {".gitignore": ".env", ".env": "KEY=nougat", ".env.example": "KEY=fudge"}.items():
        (sup.work / name).write_text(f"{text}\n")
    # The preset's rules for Claude must add to the user's.
    (sup.work / ".claude").mkdir()
    (sup.work / ".claude/settings.json").write_text('{"permissions": {"ask": ["Bash(cat tracked.txt)"]}}')
    task, shell = agent.run(permissions="edits"), agent.recipe.shell
    calls = [agent.recipe.read(str(sup.work / ".env")), shell("cat .env"), shell("head -1 ./.env")]
    for call in calls + [shell("cat tracked.txt")] * (agent.name == "claude"):
        sup.client.send(task, model.cue(call, "Tried it."))
        if agent.name != "qwen":  # which refuses
            asks(sup, task)
            sup.client.deny(task)
        finishes_turn(sup, task)
        assert "nougat" not in model.last_request
    sup.client.send(task, model.cue(agent.recipe.read(str(sup.work / ".env.example")), "Read it."))
    finishes_turn(sup, task)
    assert "fudge" in model.last_request

    sup.client.set_permissions(task, "allow")
    sup.client.send(task, model.cue(calls[0], shell("cp .env.example .env"), "Copied it."))
    finishes_turn(sup, task)
    assert ("nougat" in model.last_request) == (agent.name != "qwen")
    assert (sup.work / ".env").read_text() == "KEY=fudge\n"


def test_an_exact_rule_covers_one_command_in_one_place_until_it_is_revoked(sup, agent, model):
    def is_asked_about(call):
        sup.client.send(task, model.cue(call, "Left it."))
        request = asks(sup, task)
        sup.client.deny(task)
        finishes_denied_turn(sup, task)
        return str(request)

    line, shell = "echo x | tee -a count", agent.recipe.shell
    again = shell(line) if agent.name in ("codex", "vibe") else shell(line, description="Once more")
    task = agent.run(model.cue(shell(line), again, "Ran it twice."), keep=True)
    asks(sup, task)
    assert line in sup.cli("approve", task.id, "--always", "--exact").stdout
    finishes_turn(sup, task)
    assert (sup.work / "count").read_text() == "x\nx\n"
    assert "asks, except by 1 rule" in sup.cli("show", task.id).stdout

    assert "touch more" in is_asked_about(shell(f"{line}; touch more"))
    if agent.name in DIRECTORY:
        (sup.work / "elsewhere").mkdir()
        assert "elsewhere" in is_asked_about(
            shell(line, **{DIRECTORY[agent.name]: str(sup.work / "elsewhere")})
        )
    sup.cli("set", task.id, "always=none")
    assert line in is_asked_about(shell(line))
    assert (sup.work / "count").read_text() == "x\nx\n"


@only("claude", "opencode")
def test_a_rule_for_one_tool_covers_no_other(sup, agent, model):
    if agent.name == "claude":
        tool = Call("mcp__sup__Task", {"prompt": "Rest.", "description": "A helper"})
    else:
        tool = Call("todowrite", {"todos": [{"content": "Rest", "status": "pending", "priority": "low"}]})
    others = [
        agent.recipe.sup_bash({"command": "touch a", "description": "A step"}),
        agent.recipe.shell("touch b"),
    ]
    task = agent.run(model.cue(tool, tool, *others, "Done."), keep=True)
    asks(sup, task)
    assert f"every call of {tool.name}." in sup.cli("approve", task.id, "--always").stdout
    for name in "ab":
        until(lambda: f"touch {name}" in str(asks(sup, task)), START)  # noqa: B023
        assert not (sup.work / name).exists()
        sup.client.approve(task)
    finishes_turn(sup, task)
    assert sup.json("show", task.id)["conversation"]["rules"] == [f"every call of {tool.name}"]


@only("opencode")
def test_opencode_starts_no_sub_agent_of_its_own_and_its_own_rules_are_owned_up_to(sup, agent, model):
    settings = {"permission": {"task": "allow"}, "subagent_depth": 0}
    (sup.work / "opencode.json").write_text(json.dumps(settings))
    delegate = Call("task", {"description": "A step", "prompt": "Go on.", "subagent_type": "general"})
    task = agent.run(model.cue(delegate, agent.recipe.shell("touch a"), "Did it myself."), keep=True)
    options = [option["kind"] for option in asks(sup, task)["options"]]
    offered = [tool["function"]["name"] for tool in json.loads(model.last_request)["tools"]]
    assert "task" not in offered and "sup_Task" in offered
    sup.client.approve(task, option=options.index("allow_always") + 1)
    finishes_turn(sup, task)
    assert "asks, except by its own rules" in sup.cli("show", task.id).stdout

    # This command starts a sub-agent without the tool, and only the setting above keeps it from hanging.
    sup.client.send(task, "/review " + model.cue("No review."))
    finishes_turn(sup, task)
    assert "Subagent depth limit" in model.last_request


@only("claude")
def test_claudes_plan_is_shown_and_the_mode_after_it_is_followed(sup, agent, model):
    def mode_and_consent():
        shown = dict(
            line.split(None, 1)
            for line in sup.cli("show", task.id).stdout.splitlines()
            if " " in line.strip()
        )
        return shown["mode"], shown["consent"]

    plan = Call("ExitPlanMode", {"plan": "# The plan\n\n- Bake marzipan"})
    task = agent.run(model.cue(plan, "Planned."), keep=True, mode="plan")
    request = asks(sup, task)
    assert request["asked"] == ["# The plan", "", "- Bake marzipan"]
    assert "the agent's own rule" not in sup.cli("show", task.id).stdout
    sup.client.approve(task)
    finishes_turn(sup, task)
    assert mode_and_consent() == ("default", "asks first")

    sup.client.set(task, mode="plan")
    sup.client.send(task, model.cue(plan, "Planned again."))
    names = [option["name"] for option in asks(sup, task)["options"]]
    sup.client.approve(task, option=names.index("Yes, and use auto mode") + 1)
    finishes_turn(sup, task)
    assert mode_and_consent() == ("auto", "the agent decides what to ask")
    sup.client.kill(task)
    sup.client.resume(task)
    assert mode_and_consent() == ("auto", "the agent decides what to ask")


@only("claude")
def test_in_claudes_auto_mode_sup_asks_before_its_own_tools(sup, agent, model):
    # The scripted model cannot play the judge of auto mode, so a rule of Claude's lets the call through.
    (sup.work / ".claude").mkdir()
    (sup.work / ".claude/settings.local.json").write_text('{"permissions": {"allow": ["mcp__sup__Bash"]}}')
    task = agent.run()
    sup.client.set(task, mode="auto")
    assert "the agent decides what to ask" in sup.cli("show", task.id).stdout
    sup.client.send(
        task, model.cue(agent.recipe.sup_bash({"command": "touch a", "description": "A step"}), "Ran it.")
    )
    request = asks(sup, task)
    assert (request["title"], [option["name"] for option in request["options"]]) == (
        "Bash touch a",
        ["Allow", "Deny"],
    )
    assert not (sup.work / "a").exists()
    sup.client.approve(task)
    finishes_turn(sup, task)
    assert (sup.work / "a").exists()


def test_neither_edits_nor_a_rule_covers_the_settings_of_any_agent(sup, agent, model):
    make_repository(sup.work)
    task = agent.run(permissions="edits")
    sup.client.send(task, model.cue(agent.recipe.write(str(sup.work / "own.txt"), "mine\n"), "Wrote it."))
    finishes_turn(sup, task)
    calls = {name: agent.recipe.write(str(sup.work / name), "{}\n") for name in SETTINGS}
    if agent.name == "codex":
        calls[".mcp.json"] = Call("exec_command", {"cmd": f"apply_patch <<'EOF'\n{RENAMING_PATCH}\nEOF"})
    for name, call in calls.items():
        sup.client.send(task, model.cue(call, "Left it."))
        assert Path(name).name in str(asks(sup, task))
        sup.client.deny(task)
        finishes_denied_turn(sup, task)
        assert not (sup.work / name).exists()
    (allowed,) = sup.json("show", task.id)["conversation"]["allowed"]
    assert (allowed["by"], allowed["count"]) == ("--permissions edits", 1)

    sup.client.set_permissions(task, "ask")
    plain = [agent.recipe.write(str(sup.work / name), "plain\n") for name in ("first.txt", "second.txt")]
    sup.client.send(task, model.cue(*plain, calls[SETTINGS[0]], "Left it."))
    asks(sup, task)
    sup.client.approve(task, always=True)
    until(lambda: Path(SETTINGS[0]).name in str(asks(sup, task)), START)
    assert (sup.work / "second.txt").exists()


@only("opencode")
def test_edits_asks_about_opencodes_patch_that_renames_a_file_onto_settings(sup, agent, model):
    (sup.work / "own.txt").write_text("mine\n")
    # OpenCode offers its patch tool only to models with such a name.
    (sup.work / "opencode.json").write_text(json.dumps({"provider": {"mock": {"models": {"gpt-9": {}}}}}))
    patch = Call("apply_patch", {"patchText": RENAMING_PATCH})
    task = agent.run(model.cue(patch, "Left it."), keep=True, permissions="edits", model="mock/gpt-9")
    assert ".mcp.json" in str(asks(sup, task))


def test_under_allow_sups_bash_does_not_run_what_the_agents_own_shell_would_deny(sup, agent, model):
    (sup.work / "victim").touch()
    task = agent.run(permissions="allow")
    if agent.name == "codex":  # which on a busy machine may begin a turn before it has sup's tools
        until(
            lambda: (
                sup.client.ask(task, model.cue("Ready."), timeout=START) and "mcp__sup" in model.last_request
            ),
            START,
        )
    steps = [agent.recipe.sup_bash({"command": "rm victim"}), agent.recipe.shell("touch own"), "Done."]
    sup.client.send(task, model.cue(*steps))
    finishes_turn(sup, task)
    assert "Use your own shell tool for this command" in model.last_request
    assert (sup.work / "victim").exists() and (sup.work / "own").exists()
    assert len(sup.client.tasks()) == 1

    # Nor does a rule for every command of its own shell cover sup's.
    sup.client.set_permissions(task, "ask")
    sup.client.send(task, model.cue(agent.recipe.shell("touch more"), *steps))
    asks(sup, task)
    assert sup.client.approve(task, always=True)["rule"] == "every command"
    until(lambda: "rm victim" in str(asks(sup, task)), START)
    assert (sup.work / "victim").exists()


@only("opencode")
@pytest.mark.parametrize("first", [{}, {"*": "allow"}], ids=["plain", "after a star"])
def test_opencodes_denials_stand_and_all_else_asks(sup, agent, model, first):
    make_repository(sup.work)
    commands = {"rm *": "deny", "touch allowed": "allow", "touch *secret*": "deny"}
    general = {"permission": first | {"bash": commands, "webfetch": "deny"}}
    (folder := Path.home() / ".config/opencode").mkdir(parents=True)
    (folder / "opencode.json").write_text(json.dumps(general | {"tools": {"glob": False}}))
    own = {"bash": {"mkdir *": "deny", "touch profile": "allow"}, "task": "allow"}
    project = {"permission": {"edit": "deny"}, "agent": {"build": {"permission": own}}}
    (sup.work / "opencode.json").write_text(json.dumps(project))
    (sup.work / "victim").touch()
    variables = agent.variables() | {"OPENCODE_PERMISSION": '{"bash": {"ln *": "deny"}}'}
    content = json.loads(variables["OPENCODE_CONFIG_CONTENT"]) | {"permission": {"grep": "deny"}}
    variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(content)

    denied = ["rm victim", "mkdir made", "ln -s victim made", "touch a-secret"]
    asked = ["touch allowed", "touch profile", "touch other"]
    prompt = model.cue(*map(agent.recipe.shell, denied + asked), "Done.")
    task = sup.client.run(prompt, agent="opencode", env=variables, keep=True)
    for line in asked:
        until(lambda: asks(sup, task)["title"] == line, START)  # noqa: B023
        sup.client.approve(task)
    finishes_turn(sup, task)
    left = {"allowed", "profile", "other", "victim", "opencode.json", "tracked.txt"}
    assert {path.name for path in sup.work.glob("[!.]*")} == left
    offered = {tool["function"]["name"] for tool in json.loads(model.last_request)["tools"]}
    assert "read" in offered and not offered & {"edit", "write", "webfetch", "grep", "task"}
    # OpenCode itself puts `tools` before all other rules, so the user's own star outranks it.
    assert ("glob" in offered) == bool(first)


@only("opencode")
def test_opencode_does_not_start_if_its_rules_cannot_be_read(sup, agent, model):
    (sup.work / "opencode.json").write_text('{"apiKey": "marzipan",,}')
    task = sup.client.wait(agent.run("Go."), START)
    assert task.reason == "start_failed" and "`opencode debug config` exited with code 1" in task.detail
    assert "marzipan" not in sup.cli("show", task.id).stdout


@only("claude")
def test_what_is_shown_of_a_failed_claude_has_no_timings(sup, agent, model):
    task = sup.client.wait(agent.run(model.cue(Refuse(400))), START)
    assert "durationMs" in sup.client.output(task).stderr
    assert "durationMs" not in sup.cli("show", task.id).stdout
