"""Lists every key of the window, for the bindings and for the help."""

from typing import NamedTuple

from textual.binding import Binding
from textual.widget import Widget


class Key(NamedTuple):
    keys: str
    action: str
    meaning: str


KEYS = [
    Key(
        "escape",
        "escape",
        "interrupt the agent of this tab, and take its queued prompts back; or close a diff",
    ),
    Key("ctrl+t", "open('new')", "start something new"),
    Key("ctrl+x", "hide", "hide this tab; its task runs on"),
    Key("ctrl+pagedown", "step_tab(1)", "next tab"),
    Key("ctrl+pageup", "step_tab(-1)", "previous tab"),
    Key("ctrl+n", "step_running(1)", "next running task, or next file of a diff"),
    Key("ctrl+p", "step_running(-1)", "previous running task, or previous file"),
    Key("ctrl+g", "needs_input", "next task that needs input, or else the latest notice"),
    Key("ctrl+y", "allow", "allow what this agent asks, once"),
    Key("ctrl+r", "deny", "refuse it, or decline a question"),
    Key(
        "shift+tab",
        "toggle_edits",
        "allow this agent's edits, or ask again; in the new tab, choose the agent",
    ),
    Key("ctrl+f", "search", "search the sidebar"),
    Key("ctrl+l", "toggle_scope", "list this project, or all"),
    Key("ctrl+s", "toggle_sidebar", "hide or show the sidebar"),
    Key("ctrl+o", "unfold_calls", "give a long request the whole screen, or else unfold the tool calls"),
    Key("ctrl+shift+left", "move_split(-5)", "widen the tool pane"),
    Key("ctrl+shift+right", "move_split(5)", "narrow the tool pane"),
    Key("pageup", "page(-1)", "scroll up"),
    Key("pagedown", "page(1)", "scroll down"),
    Key("ctrl+end", "follow", "scroll to the end, and follow it"),
    Key("ctrl+c", "copy", "copy the selected text, or else clear the input"),
    Key("f10", "help", "help; also ? in an empty input"),
    Key("ctrl+q", "app.quit", "quit; every task runs on"),
]
TAB_KEYS = [Key(f"ctrl+{number},f{number}", f"tab({number})", "") for number in range(1, 10)]
ACTIONS = {name: key.action for key in KEYS + TAB_KEYS for name in key.keys.split(",")}
BINDINGS = [Binding(name, action) for name, action in ACTIONS.items()]
# The help lists these too, though the input and Textual handle them.
OTHER_KEYS = [
    ("ctrl+1…9, f1…f9", "go to that tab"),
    ("enter", "send"),
    ("ctrl+j, shift+enter", "new line"),
    ("up, down", "this tab's history, or the suggestions"),
    ("up, in an empty input", "take the last queued prompt back, or reopen a question's last field"),
    ("tab", "take the suggestion, or else move to the next pane"),
]


async def run_binding(widget: Widget, key: str) -> None:
    """Runs a key's binding at once. Textual would do so later, when the keys typed after it have gone astray."""
    if bound := widget.screen.active_bindings.get(key):
        await widget.app.run_action(bound.binding.action, bound.node)
