"""Lists every key, command and click of the window. The help, the suggestions and the footer are made from it."""

import re
import sys
from collections.abc import Callable
from functools import partial

from sup.protocol.errors import Code, SupError
from sup.protocol.task import Task
from sup.supervisor.client import control
from sup.supervisor.client.connection import Connection
from sup.supervisor.ui.actions import agents, groups, moving, review, tasks
from sup.supervisor.ui.drawing.overlays import Page
from sup.supervisor.ui.drawing.theme import MARKS
from sup.supervisor.ui.input.composer import agent_commands
from sup.supervisor.ui.state import NEW, Action, KeyHint, When, Work
from sup.supervisor.ui.window import Window

_COMMAND = re.compile(r"(/agent\s+close|/[\w:-]+)(?:\s+(.*))?", re.DOTALL)


def _on_task(act: Callable[..., Work]) -> Callable[..., Work]:
    """Hands an action the task in view."""
    return lambda window, *arguments: act(window, window.viewed(), *arguments)


def _request(function: Callable[[Connection, Task], object]) -> Callable[[Window], Work]:
    """Makes an action of a function of the client, for the task in view."""
    return lambda window: window.state.call(function, window.viewed())


def _on_row(act: Callable[[Window, Task], Work]) -> Callable[[Window, str], Work]:
    """Hands an action the task of a row, which may outlast its task by a moment."""
    return lambda window, id: act(window, task) if (task := window.state.tasks.get(id)) else None


def _on_asked(act: Callable[..., Work]) -> Callable[..., Work]:
    """Has an action answer what is on screen, unless a click was meant for the request before it."""

    def answer(window: Window, entry: str | int = "", clicked: str | None = None) -> Work:
        asked = window.view.request.asked
        return act(window, window.viewed(), entry) if asked and clicked in (None, asked.id) else None

    return answer


def _show_help(window: Window) -> None:
    commands = [(f"{action.name} {action.usage}", action.meaning) for action in _COMMANDS]
    page = Page(
        ("Keys", _OTHER_KEYS + [(action.name, action.meaning) for action in _KEYS if action.meaning]),
        ("In a group's tab", [(key, action.meaning) for key, action in GROUP_KEYS.items()]),
        ("Commands", commands),
        ("In a prompt", [("@PATH", "attach a file or an image"), ("//TEXT", "send /TEXT as it is")]),
        ("Marks", [(glyph, meaning) for meaning, (glyph, _) in MARKS.items()]),
    )
    window.app.push_screen(page)


# The help begins with these. The input and Textual handle all but the first.
_OTHER_KEYS = [
    ("ctrl+1…9, f1…f9", "go to that tab"),
    ("enter", "send"),
    ("ctrl+j, shift+enter", "new line"),
    ("up, down", "this tab's history, or the suggestions"),
    ("up, in an empty input", "take the last queued prompt back, or reopen a question's last field"),
    ("tab", "take the suggestion, or else move to the next pane"),
    ("tab, up, down, enter", "in a diff, put a line's path:line in the input, as a click does"),
]
_KEYS = [
    *(
        Action(f"{key}{n}", partial(moving.go_to_tab, number=n))
        for key in ("ctrl+", "f")
        for n in range(1, 10)
    ),
    Action(
        "escape",
        moving.escape,
        "interrupt the agent of this tab, and take its queued prompts back; or close a diff",
        KeyHint(When.AGENT, "esc", "interrupt"),
        KeyHint(When.DIFF, "esc", "close"),
    ),
    Action("ctrl+t", partial(Window.open, id=NEW), "start something new", KeyHint(When.LOG, "^t", "new", 1)),
    Action(
        "ctrl+x",
        moving.hide_tab,
        "hide this tab; its task runs on",
        KeyHint(When.LOG, "^x", "hide", 4),
        KeyHint(When.GROUP, "^x", "hide", 1),
    ),
    Action(
        "ctrl+pagedown", partial(moving.step_tab, steps=1), "next tab", KeyHint(When.LOG, "F1-9", "tabs", 6)
    ),
    Action("ctrl+pageup", partial(moving.step_tab, steps=-1), "previous tab"),
    Action(
        "ctrl+n",
        partial(moving.step_running, steps=1),
        "next running task, or next file of a diff",
        KeyHint(When.LOG, "^n", "next", 2),
        KeyHint(When.DIFF, "^n", "next file"),
    ),
    Action(
        "ctrl+p",
        partial(moving.step_running, steps=-1),
        "previous running task, or previous file",
        KeyHint(When.DIFF, "^p", "previous", 2),
    ),
    Action(
        "ctrl+g",
        moving.go_to_request,
        "next task that needs input, or else the latest notice",
        KeyHint(When.LOG, "^g", "needs input", 5),
    ),
    Action("ctrl+y", _on_asked(agents.allow), "allow what this agent asks, once"),
    Action("ctrl+r", _on_asked(agents.deny), "refuse it, or decline a question"),
    Action(
        "shift+tab",
        agents.toggle_edits,
        "allow this agent's edits, or ask again; in the new tab, choose the agent",
        KeyHint(When.AGENT, "⇧tab", "edits"),
    ),
    Action("ctrl+f", moving.search, "search the sidebar", KeyHint(When.LOG, "^f", "search", 3)),
    Action("ctrl+l", moving.toggle_scope, "list this project, or all"),
    Action("ctrl+s", moving.toggle_sidebar, "hide or show the sidebar"),
    Action(
        "ctrl+o",
        moving.unfold_calls,
        "show all of a request, or else unfold the tool calls",
        KeyHint(When.UNFOLDED, "^o", "fold"),
    ),
    Action("ctrl+shift+left", lambda window: window.view.move_split(-5), "widen the tool pane"),
    Action("ctrl+shift+right", lambda window: window.view.move_split(5), "narrow the tool pane"),
    Action("pageup", lambda window: window.view.page(-1), "scroll up"),
    Action(
        "pagedown", lambda window: window.view.page(1), "scroll down", KeyHint(When.DIFF, "pgdn", "scroll", 3)
    ),
    Action("ctrl+end", moving.follow_end, "scroll to the end, and follow it"),
    Action("ctrl+c", moving.copy, "copy the selected text, or else clear the input"),
    Action("f10", _show_help, "help; also ? in an empty input", KeyHint(When.ALWAYS, "?", "help")),
    Action("ctrl+q", moving.quit, "quit; every task runs on", KeyHint(When.ALWAYS, "^q", "quit")),
]
# In a group's tab, these keys come first while the input is empty.
_IN_A_GROUP = [
    Action("up in a group", lambda window: window.group_view.move(-1), "choose the previous task"),
    Action("down in a group", lambda window: window.group_view.move(1), "choose the next task"),
    Action("pageup in a group", lambda window: window.group_view.page(-1), "go a page up"),
    Action("pagedown in a group", lambda window: window.group_view.page(1), "go a page down"),
    Action("home in a group", lambda window: window.group_view.move(-sys.maxsize), "go to the first"),
    Action("end in a group", lambda window: window.group_view.move(sys.maxsize), "go to the last"),
    Action(
        "enter in a group",
        groups.on_chosen(groups.open_member),
        "open the chosen task",
        KeyHint(When.GROUP, "enter", "open"),
    ),
    Action(
        "ctrl+r in a group",
        groups.on_chosen(tasks.restart_row),
        "restart it",
        KeyHint(When.GROUP, "^r", "restart"),
    ),
    Action("ctrl+k in a group", groups.on_chosen(groups.kill), "kill it", KeyHint(When.GROUP, "^k", "kill")),
    Action(
        "ctrl+n in a group",
        partial(groups.step_failure, direction=1),
        "choose the next failed task",
        KeyHint(When.GROUP, "^n", "next failed"),
    ),
    Action("ctrl+p in a group", partial(groups.step_failure, direction=-1), "choose the previous one"),
]
_COMMANDS = [
    Action("/agent [NAME [PATH]] [OPTIONS]", tasks.agent, "start an agent in a new tab, or list them"),
    Action("/agent close [NAME]", tasks.close_agent, "end this agent and its children"),
    Action("/worktree NAME", tasks.worktree, "start an agent in a git worktree"),
    Action(
        "/diff",
        _on_task(review.show_diff),
        "show the changes in this task's worktree; esc closes them",
        KeyHint(When.WORKTREE, "/diff"),
    ),
    Action(
        "/merge [OPTIONS]",
        _on_task(review.merge),
        "check those changes, and merge them into their base",
        KeyHint(When.DIFF, "/merge"),
    ),
    Action("/push [MESSAGE]", _on_task(review.push), "check those changes, and push their branch for review"),
    Action("/run CMD", tasks.run, "run a command in a new tab; --on HOST before it names a host"),
    Action("/tasks", moving.show_table, "the table, with output, stop and restart"),
    Action("/open ID", tasks.open_task, "open a task's tab, by its id or its label"),
    Action("/group [NAME]", groups.open_group, "open a group's tab, by default that of this task"),
    Action("/attach", _on_task(tasks.attach), "hand this terminal to the task; ctrl+\\ comes back"),
    Action("/stop", _on_task(tasks.stop), "end this agent's turn, or this command"),
    Action("/resume", _request(control.resume), "go on with a held, queued, paused or ended task"),
    Action(
        "/restart [--update-env]",
        _on_task(tasks.restart),
        "run this task again in this tab, stopping it first",
        takes="--update-env",
    ),
    Action("/rerun", _on_task(tasks.rerun), "run this task again, in a new tab"),
    Action(
        "/allow [exact|always|all|N]",
        _on_task(agents.allow),
        "allow what this agent asks, as the buttons do",
        takes="exact|always|all|[0-9]{1,4}",
    ),
    Action("/deny [TEXT]", _on_task(agents.deny), "refuse it, and send TEXT next"),
    Action("/rules [revoke]", agents.rules, "list what is always allowed, or revoke it", takes="revoke"),
    Action("/name NAME", partial(agents.set_value, key="name"), "name this task"),
    Action("/mode [MODE]", partial(agents.choose, key="mode"), "change this agent's mode"),
    Action("/model [MODEL]", partial(agents.choose, key="model"), "change this agent's model"),
    Action("/set [KEY=VALUE]", agents.assign, "change any other setting, or list them", takes=".*=.*"),
    Action("/delete", _on_task(tasks.delete), "stop this task, and delete it with its output"),
    Action("/seen", tasks.mark_all_seen, "clear the checks in the sidebar"),
    Action("/split PERCENT", moving.split, "the conversation's share of the width"),
    Action("/help", _show_help, "all keys and commands"),
    Action("/quit", moving.quit, "quit; every task runs on"),
]
# A click may also do what a key or a command does.
_CLICKS = [
    Action("open tab", Window.open),
    Action("stop row", _on_row(tasks.stop)),
    Action("restart row", _on_row(tasks.restart_row)),
    Action("close row", _on_row(tasks.close)),
    Action("delete row", _on_row(tasks.delete)),
    Action("choose member", groups.choose),
    Action("unfold rows", lambda window, fold: window.sidebar.unfold(fold)),
    Action("unfold todo", lambda window: window.view.unfold_todo()),
    Action("show file", lambda window, index: window.view.show_file(index)),
    Action(
        "pick line",
        lambda window: window.set_focus(window.view.main),
        "",
        KeyHint(When.DIFF, "tab", "pick a line", 1),
    ),
    Action("cite line", review.cite),
    Action("pick agent", agents.pick),
    Action("fill in", _on_asked(agents.fill_in)),
    Action("go back", agents.reopen_field),
    Action("begin command", lambda window, name: window.composer.begin(name)),
    Action("take suggestion", lambda window, index: window.composer.take(index)),
]
ACTIONS = [*_KEYS, *_IN_A_GROUP, *_COMMANDS, *_CLICKS]
GROUP_KEYS = {action.name.split()[0]: action for action in _IN_A_GROUP}
KEYS = {action.name for action in _KEYS}


def submit(window: Window, line: str) -> None:
    """Carries out a line of the input. One that fails goes back to the tab in which it was typed."""
    window.state.line = line
    window.toasts.withdraw(None)  # What was said about the line before is out of date.
    window.attempt(
        lambda: _carry_out(window, line), partial(window.composer.give_back, window.state.active, line)
    )


def _carry_out(window: Window, line: str) -> Work:
    state, text = window.state, line[1:] if line.startswith("//") else line
    if not (found := _COMMAND.fullmatch(line.strip())):
        return (
            agents.fill_in(window, window.viewed(), text)
            if window.view.request.form
            else tasks.say(window, text)
        )
    name, argument = " ".join(found[1].split()), found[2] or ""
    if action := state.actions.get(name):
        is_missing = not argument and action.usage[:1].isalpha()  # What may be left out stands in brackets.
        if is_missing or (
            argument and not (action.usage and re.fullmatch(action.takes, argument, re.DOTALL))
        ):
            raise SupError(Code.INVALID, f"usage: {name} {action.usage}")
        return action.run(window, argument) if action.usage else action.run(window)
    if name not in [own.text for own in agent_commands(state, window.view.conversation)]:
        raise SupError(Code.INVALID, f"there is no command {name}; /{name} sends it as text")
    return tasks.say(window, text)
