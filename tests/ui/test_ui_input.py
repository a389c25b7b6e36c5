"""The input of `sup ui`: slash commands, keys, history and suggestions."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from agents import script, update
from harness import TESTS

from sup.supervisor.ui.actions.table import ACTIONS
from sup.supervisor.ui.drawing.theme import SPINNER
from sup.supervisor.ui.input.words import mentioned_files, missed_mentions

pytest_plugins = ["ui_driver"]


def prompts(agents, task):
    return [params["prompt"] for params in agents.received(task, "session/prompt")]


@pytest.mark.slow
def test_a_new_agents_tab_is_usable_while_it_connects(sup, agents, other, open_ui):
    agents.define("slow", "--wait-for", str(sup.work / "go"))
    Path("a folder").mkdir()
    ui = open_ui(other)
    ui.enter("/agent")
    ui.sees("ready, and the default", "#page")
    ui.press("escape")
    ui.press(*"/agent slow a folder", "enter", *"say one", "enter", *"say two", "enter", *"unsent")
    ui.sees("connecting", "#heading")
    ui.shows_line("queued say two", "#notice")
    assert ui.draft == "unsent"
    ui.sees("a folder · slow · asks first", "#footer")
    Path("go").touch()
    ui.shows_line("two")
    assert [line for line in ui.lines("#main") if line[0] != "─"] == ["▌ say one", "one", "▌ say two", "two"]

    ui.press("f1")
    ui.enter("/agent close slow")
    ui.lists("say", "Today", "■")
    ui.click("say one", "#list")
    ui.press("ctrl+c")
    ui.enter("/resume")
    ui.sees("attempt 2", "#heading")
    ui.enter("recall")
    ui.shows_line("2")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_worktree_agent_has_its_own_branch_and_files(sup, agents, open_ui):
    Path("notes.txt").write_text("some notes")
    Path("logo.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    git = "git init -q -b main; git add .; git -c user.name=t -c user.email=t@localhost commit -q -m first"
    subprocess.run(git, shell=True, check=True)
    Path("not-there.txt").touch()
    ui = open_ui()
    ui.sees("main", "#footer")
    ui.enter("/worktree fix")
    ui.sees("fix · scripted", "#footer")
    task = sup.client.get("last")
    commands = [{"name": "review", "description": "look it over"}, {"name": "stop", "description": "its own"}]
    ui.enter(script(update("available_commands_update", availableCommands=commands)))
    ui.shows_line("─ done")

    ui.type("/rev")
    ui.sees("look it over", "#suggestions")
    ui.press("tab", *"@no")
    ui.shows("#suggestions", "@notes.txt")
    ui.press("enter")
    ui.paste(f"'{sup.work}/logo.png'")
    ui.press("enter")
    ui.sees("attached logo.png", "#main")
    ui.type("/sto")
    ui.click("//stop", "#suggestions")
    ui.press("enter")
    ui.shows_line("heard: /stop")
    _, attached, _ = prompts(agents, task)
    assert attached[0]["text"].startswith("/review @notes.txt @")
    assert [block["type"] for block in attached] == ["text", "resource", "image"]
    assert attached[1]["resource"]["uri"] == f"file://{task.cwd}/notes.txt"

    ui.enter(f"/agent scripted {sup.work} --worktree second --permissions edits say begun")
    ui.shows_line("begun")
    ui.sees("idle · no changes", "#heading")
    assert (sup.client.get("last").worktree, sup.client.get("last").permissions) == ("second", "edits")
    ui.type("/open f")
    ui.shows("#suggestions", "/open fix")
    ui.press("enter", "enter")
    ui.views(task)
    ui.enter("/agent close second")
    ui.until(lambda: sup.client.get("last").status == "killed")


def test_the_new_tab_offers_the_installed_agents_when_the_default_cannot_start(sup, agents, open_ui):
    agents.define("locked", "--login-fails", "new")
    agents.define("absent", command=["no-such-agent"], install="get it somewhere")
    agents.configure(default_agent="absent")
    ui = open_ui()
    ui.sees("absent is not installed: get it somewhere", "#main")
    assert "○ absent" not in ui.text("#main")
    ui.click("locked", "#main")
    ui.enter("say hello")
    ui.sees("locked did not start", "#main")
    assert (ui.window.state.tabs, ui.draft) == (["new"], "say hello")
    ui.until(lambda: "● scripted" in ui.text("#main") or ui.window.action_do("shift+tab"))
    ui.press("enter")
    ui.shows_line("hello")
    assert sup.client.get("last").agent == "scripted"


@pytest.mark.slow
def test_every_answer_to_a_permission_request(sup, agents, open_ui):
    ui = open_ui()
    ui.enter(
        "ask one ; ask two ; ask-edit a.py old new ; ask-edit b.py x y ; ask three ; ask four ; ask five read"
    )
    ui.shows_line("Run: one", "#question")
    ui.enter("/deny")
    ui.shows_line("Run: two", "#question")
    ui.click("the agent's own rule")
    ui.shows_line("+new", "#question")
    assert ui.text("#question").splitlines() == ["Edit a.py", "@@ -1 +1 @@", "-old", "+new"]
    ui.press("shift+tab")
    ui.sees("edits its own files unasked", "#footer")
    ui.shows_line("Run: three", "#question")
    ui.enter("/allow always")
    ui.shows_line("Run: five", "#question")
    ui.enter("/allow all")
    ui.sees("─ done", "#main")
    ui.sees("allows everything", "#footer")
    assert [line for line in ui.conversation() if line.isalpha()] == ["no", "always", *["once"] * 5]
    ui.press("shift+tab")
    ui.sees("asks, except by 1 rule", "#footer")


@pytest.mark.slow
def test_a_mistake_is_explained_and_given_back(sup, other, open_ui):
    ui = open_ui(other)
    for line, explanation in {
        "/nonsense": "there is no command /nonsense",
        "/run": "usage: /run CMD",
        "/run --gpus 1 ls": "usage: /run [--on HOST] CMD",
        "/stop now": "usage: /stop",
        "/restart now": "usage: /restart [--update-env]",
        "/set name": "usage: /set [KEY=VALUE]",
        "/allow some": "usage: /allow [exact",
        "/split wide": "usage: /split PERCENT",
        "/allow": "is not asking",
        "/attach": "has no terminal",
        "/agent close": "is no agent",
        "/agent builtin nowhere": "no such directory",
        "/agent nobody": "nobody",
        "/worktree w": "git",
        "/open 99": "99",
        "to its stdin": "stdin",
    }.items():
        ui.enter(line)
        ui.sees(explanation, "Toasts")
        ui.until(lambda line=line: ui.draft == line)
        ui.views(other)
        ui.press("ctrl+c")
    ui.enter("/seen")
    assert not ui.window.toasts.toasts
    assert ui.window.state.tabs == [other.id]
    assert [task.status for task in sup.client.tasks()] == ["running"]


@pytest.mark.slow
def test_each_tab_has_its_own_input_and_history(sup, open_ui):
    left, right = (sup.client.run("sed -u 's/^/got /'", name=name, stdin=True) for name in ("left", "right"))
    ui = open_ui(left, right)
    ui.press(*"l1", "enter", "ctrl+2", *"r1", "enter", "ctrl+1", *"l2", "ctrl+j", *"l3", "enter")
    ui.shows_line("got l3")
    assert (sup.printed(left, "l3"), sup.printed(right, "r1")) == ("got l1\ngot l2\ngot l3\n", "got r1\n")
    ui.press("ctrl+pagedown", *"draft", "up")
    assert ui.draft == "r1"
    ui.press("up", "down")
    assert ui.draft == "draft"
    ui.press("up", "ctrl+1", "ctrl+2", "up")
    assert ui.draft == "draft"
    ui.press("tab", "tab")
    assert ui.window.sidebar.list.has_focus
    ui.paste(" pasted")
    assert ui.draft == "draft pasted"
    ui.press("ctrl+pageup", "ctrl+z")
    assert ui.draft == ""
    ui.press("ctrl+n")
    ui.views(right)
    ui.press("ctrl+p", "?")
    ui.sees("interrupt the agent of this tab", "#page")
    ui.press("escape")
    ui.views(left)


def test_a_prompt_for_a_queued_agent_is_acknowledged(agents, other, open_ui):
    ui = open_ui(agents.start("say one", after=[other.id]))
    ui.enter("say two")
    ui.sees("is queued", "Toasts")


def test_text_typed_right_after_a_search_reaches_the_task_found(sup, other, open_ui):
    found = sup.client.run("cat", name="wanted", stdin=True)
    ui = open_ui(other)
    ui.press("ctrl+f", *"wa")  # The field hears of its focus only now, and must not select what it has.
    assert not ui.window.sidebar.search.selected_text
    ui.press(*"nx", "backspace", "t", "enter", *"one", "enter")
    ui.press("ctrl+f", *"zz", "f2", *"two", "enter")
    assert sup.printed(found, "two") == "one\ntwo\n"


def test_text_for_a_task_that_is_deleted_meanwhile_reaches_no_other(sup, other, open_ui):
    doomed = sup.client.run("cat", stdin=True)
    ui = open_ui(doomed, other)
    ui.type("half a ")
    sup.client.remove(doomed, force=True)
    ui.sees("was deleted", "Toasts")
    ui.type("line")
    assert (ui.window.state.active, ui.draft) == ("new", "half a line")
    ui.window.action_do("delete row", doomed.id)  # as from its row, before the sidebar is drawn anew


@pytest.mark.slow
def test_run_rerun_and_the_table(sup, other, open_ui):
    ui = open_ui()
    ui.enter("/run test -t 1 && echo on a terminal; sleep 900")
    ui.shows_line("on a terminal")
    first = sup.client.get("last")
    ui.enter("/stop")
    ui.sees("killed", "#heading")
    ui.enter("/rerun")
    ui.sees("running", "#heading")
    again = sup.client.get("last")
    ui.enter("/tasks")
    ui.shows_line("on a terminal", "#output")
    ui.press("down")
    ui.shows_line("elsewhere", "#output")
    ui.press("s")
    ui.until(lambda: ui.text("#table").count("killed") == 2)
    ui.click(first.id, "#table")
    ui.press("d")
    ui.loses(first.id, "#table")
    ui.click(other.id, "#table")
    ui.press("enter")
    ui.views(other)
    assert [(task.id, task.status) for task in sup.client.tasks()] == [
        (again.id, "running"),
        (other.id, "killed"),
    ]


def test_the_sidebar_searches_and_lists_one_project_or_all(sup, other, open_ui):
    sup.client.run("sleep 900", name="far", cwd=sup.work.parent)
    sup.client.run("true", name="otter")
    ui = open_ui()
    ui.lists("otter", "Unseen", "✓")
    assert ui.row("far") == (None, None)
    ui.enter("/seen")
    ui.lists("otter", "Today", "·")
    ui.press("ctrl+l")
    ui.lists("far", "Running", "▶")
    ui.press("f1", "ctrl+f", *"OT")
    ui.loses("far", "#list")
    assert [ui.row(name)[0] for name in ("other", "otter")] == ["Running", "Today"]
    ui.press("down", "enter")
    ui.sees("otter", "#heading")
    ui.lists("far", "Running", "▶")
    ui.type("back in the input")
    assert ui.draft == "back in the input"


def test_the_sidebar_leaves_a_replaced_task_out(sup, open_ui):
    sup.client.wait(sup.client.run("false", name="otter"), 30)
    ui = open_ui()
    ui.lists("otter", "Unseen", "✗")
    sup.client.set(sup.client.run("sleep 900", name="otter"), name="beaver")
    ui.lists("beaver", "Running", "▶")
    ui.loses("otter", "#list")


@pytest.mark.slow
def test_a_sub_agent_has_its_own_tab_while_its_parent_waits(sup, agents, open_ui):
    line = "sup run --agent scripted --keep --name child 'say first words ; wait go'; sup wait child"
    parent = agents.start(script(("run", line)), name="parent", keep=True)
    ui = open_ui(parent)
    ui.shows_line("first words", "#tools")
    ui.lists("child", "Running", SPINNER)
    assert [row[1:3] == "  " for row in ui.text("#list").splitlines()[1:3]] == [False, True]
    ui.click("↳", "#tools")
    ui.sees(f"child ‹ {parent.id}", "#heading")
    ui.enter("say later words")
    ui.shows_line("queued say later words", "#notice")
    ui.press("f1")
    Path("go").touch()
    ui.shows_line("later words", "#tools")
    assert len(prompts(agents, parent)) == 1
    assert sup.client.get(parent).activity == "busy"


def test_selected_text_is_copied(other, open_ui):
    ui = open_ui(other)
    x, y = ui.spot("elsewhere", "#main")
    ui.drag((x + 4, y), (x + 20, y))
    ui.press("ctrl+c")
    assert ui.app.clipboard == "where"


def test_every_key_and_command_is_in_the_manual():
    named = " ".join(re.findall(r"`(.+?)`", (TESTS.parent / "docs/ui.md").read_text())).split()
    assert {action.name.split()[0] for action in ACTIONS if action.meaning} <= set(named)


def test_every_click_names_an_action():
    sources = " ".join(path.read_text() for path in (TESTS.parent / "supervisor/ui").rglob("*.py"))
    clicked = set(re.findall(r'clickable\("(.+?)"', sources))
    assert clicked - {action.name for action in ACTIONS} == {"choose"}  # That one is the task table's own.


def test_a_mention_may_name_a_line_and_one_that_names_no_file_is_noticed(tmp_path):
    (tmp_path / "a.py").touch()
    text = "see @a.py:177, @a.py#L3-L4 and @b.py:2, but not @property."
    assert mentioned_files(text, str(tmp_path)) == [str(tmp_path / "a.py")]
    assert missed_mentions(text, str(tmp_path)) == ["@b.py:2"]


@pytest.mark.slow
def test_a_small_window_points_to_run_folds_buttons_and_restarts_from_the_table(sup, agents, open_ui):
    ui = open_ui(size=(80, 24))
    ui.type("cat notes")
    ui.sees("/run CMD runs a command", "#suggestions")
    ui.press("ctrl+c")
    ui.open(agent := agents.rest(agents.start("ask ls", keep=True)))
    ui.shows("#choices", "Allow once ^y   Deny ^r   More answers ^o")
    ui.press("ctrl+o")
    ui.sees("/allow exact", "#choices")
    ui.enter("/tasks")
    ui.sees("r restart")
    ui.press("r")
    ui.sees("its first prompt again")
    ui.press("y")
    ui.until(lambda: sup.client.get(agent).attempt == 2)
