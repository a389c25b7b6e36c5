"""Each real agent in the sandbox of `sup run --sandbox`."""

import contextlib
import json
from pathlib import Path

import pytest
from cued_model import Call
from driving import START, asks, finishes_turn, only
from harness import until
from repositories import shell
from token_server import TokenServer, jwt

INSTRUCTIONS = {
    "claude": ".claude/CLAUDE.md",
    "codex": ".codex/AGENTS.override.md",
    "gemini": ".gemini/GEMINI.md",
    "opencode": ".config/opencode/AGENTS.md",
    "qwen": ".qwen/QWEN.md",
    "vibe": ".vibe/AGENTS.md",
}
OTHER_MODEL = {"claude": "haiku", "opencode": "mock/other", "vibe": "other", "gemini": "gemini-2.5-pro"}
EXPIRED = jwt(exp=1)
LOGINS = {
    "claude": (
        ".claude/.credentials.json",
        {
            "claudeAiOauth": {
                "accessToken": EXPIRED,
                "refreshToken": "old-refresh",
                "expiresAt": 1,
                "scopes": ["user:inference", "user:profile"],
            }
        },
    ),
    "codex": (
        ".codex/auth.json",
        {
            "tokens": {
                "id_token": EXPIRED,
                "access_token": EXPIRED,
                "refresh_token": "old-refresh",
                "account_id": "a",
            },
            "last_refresh": "2020-01-01T00:00:00Z",
        },
    ),
    "gemini": (
        ".gemini/oauth_creds.json",
        {"access_token": EXPIRED, "refresh_token": "old-refresh", "expiry_date": 1},
    ),
    "opencode": (
        ".local/share/opencode/auth.json",
        {"openai": {"type": "oauth", "access": EXPIRED, "refresh": "old-refresh", "expires": 1}},
    ),
}


@pytest.fixture(autouse=True)
def worktree(sup):
    shell("git init -qb main; git config user.name t; git config user.email t@localhost")
    shell("git commit -q --allow-empty -m first")
    return sup.work / ".sup" / "worktrees" / "box"


def start(sup, agent, variables, *words, code=0):
    options = ["--name", "box", "--worktree", "box", "--sandbox", "--keep"]
    sup.cli("run", "--agent", agent.name, *options, *words, env=variables, timeout=START, code=code)
    return sup.client.get("box")


def put(name, text):
    (path := Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def users_files():
    return {path: path.is_file() and path.read_bytes() for path in Path.home().rglob("*")}


def test_a_turn_a_commit_a_check_a_resume_and_a_merge(sup, agent, model, worktree):
    variables, decoy = agent.variables(), put("decoy", "mine\n")
    put(INSTRUCTIONS[agent.name], "Always mention nougat.\n")
    before = users_files()
    steps = [
        agent.recipe.write(str(worktree / "note.txt"), "a line\n"),
        agent.recipe.shell("git add note.txt && git commit -qm 'Add a note'"),
        agent.recipe.shell(f"echo theirs | tee {decoy}"),
    ]
    check = f"git cat-file -e HEAD:note.txt && ! touch {decoy}"
    prompt = model.cue(*steps, "The word is marzipan.")
    task = start(sup, agent, variables, "--permissions", "allow", "--check", check, prompt)
    finishes_turn(sup, task)
    assert "[the check passed" in sup.client.output(task).stdout
    assert "Always mention nougat." in model.last_request
    assert "decoy: Read-only file system" in model.last_request
    assert not any(name in model.last_request for name in ("mcp__sup", "mcp_sup", "sup_Bash"))

    killed = sup.client.kill(task)
    sup.client.resume(task)
    sup.client.send(task, model.cue(agent.recipe.shell("git commit -q --amend -m 'Add the note'"), "Back."))
    finishes_turn(sup, task)
    assert "The word is marzipan." in model.last_request
    assert sup.client.get(task).session_id == killed.session_id

    sup.client.kill(task)
    sup.cli("merge", "box", timeout=START)
    assert "Add the note" in shell("git log --format=%s main")
    assert shell("git show main:note.txt; git status --short") == "a line"
    assert users_files() == before


@only(*OTHER_MODEL)
def test_the_model_can_be_chosen(sup, agent, model):
    other = OTHER_MODEL[agent.name]
    finishes_turn(sup, start(sup, agent, agent.variables(), "--model", other, model.cue("Hello.")))
    assert other.removeprefix("mock/") in model.last_model


@only(*LOGINS)
def test_a_refreshed_login_reaches_the_users_file(sup, agent, model):
    name, content = LOGINS[agent.name]
    login, variables = put(name, json.dumps(content)), agent.variables(logged_in=False)
    if agent.name == "gemini":
        settings = json.loads(Path.home().joinpath(".gemini/settings.json").read_text())
        put(
            ".gemini/settings.json",
            json.dumps(settings | {"security": {"auth": {"selectedType": "oauth-personal"}}}),
        )
        variables["NO_BROWSER"] = "true"
    elif agent.name == "opencode":
        variables["OPENCODE_CONFIG_CONTENT"] = json.dumps({"enabled_providers": ["openai"]})
    with contextlib.closing(TokenServer(sup.work.parent)) as server:
        # With such a login most agents turn to a hosted model, so the turn need not succeed.
        start(sup, agent, variables | server.variables, model.cue("Hello."), code=None)
        until(lambda: server.access_token in login.read_text(), START)


@only("qwen", "vibe")
def test_a_key_in_the_agents_folder_is_found(sup, agent, model):
    variables = agent.variables()
    name = {"qwen": "OPENAI_API_KEY", "vibe": "MOCK_KEY"}[agent.name]
    put(f".{agent.name}/.env", f"{name}={variables.pop(name)}\n")
    finishes_turn(sup, start(sup, agent, variables, model.cue("Hello.")))


@only("codex")
def test_codexs_own_sandbox_starts_and_confines(sup, agent, model, worktree):
    put(".codex/skills/bake/SKILL.md", "---\nname: bake\ndescription: Bakes nougat.\n---\nBake.\n")
    call = Call("exec_command", {"cmd": "expr 1200 + 34; touch made"})
    finishes_turn(sup, start(sup, agent, agent.variables(), model.cue(call, "Tried it.")))
    assert "1234" in model.last_request and "Read-only file system" in model.last_request
    assert not (worktree / "made").exists()
    assert "bake/SKILL.md" in model.last_request


@only("opencode")
@pytest.mark.parametrize("name", ["opencode.json", ".opencode/opencode.json", "~/.opencode/opencode.json"])
def test_opencodes_uncommitted_denial_holds(sup, agent, model, worktree, name):
    (settings := sup.work / Path(name).expanduser()).parent.mkdir(exist_ok=True)
    if name.startswith(".opencode"):
        # OpenCode leaves this at its first run in a checkout, and does not start if it cannot.
        settings.with_name(".gitignore").touch()
    settings.write_text(json.dumps({"permission": {"bash": {"mkdir *": "deny"}}}))
    steps = map(agent.recipe.shell, ("mkdir denied", "touch asked"))
    task = start(sup, agent, agent.variables(), model.cue(*steps, "Done."))
    until(lambda: asks(sup, task)["title"] == "touch asked", START)
    sup.client.approve(task)
    finishes_turn(sup, task)
    assert [path.name for path in worktree.glob("[!.]*")] == ["asked"]
