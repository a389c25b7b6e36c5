"""Lists the commands that can be typed into the input, for the suggestions and for the help."""

from sup.protocol.text import one_line
from sup.supervisor.ui import keys
from sup.supervisor.ui.conversation import Conversation
from sup.supervisor.ui.dialogs import Page
from sup.supervisor.ui.marks import MARKS
from sup.supervisor.ui.suggestions import Suggestion

COMMANDS = [
    Suggestion("/agent", "[NAME [PATH]] [OPTIONS]", "start an agent in a new tab, or list them"),
    Suggestion("/agent close", "[NAME]", "end this agent and its children"),
    Suggestion("/worktree", "NAME", "start an agent in a git worktree"),
    Suggestion("/diff", "", "show the changes in this task's worktree; esc closes them"),
    Suggestion("/merge", "[OPTIONS]", "check those changes, and merge them into their base"),
    Suggestion("/run", "CMD", "run a command in a new tab"),
    Suggestion("/tasks", "", "the table, with output and stop"),
    Suggestion("/open", "ID", "open a task's tab, by its id or its label"),
    Suggestion("/attach", "", "hand this terminal to the task; ctrl+\\ comes back"),
    Suggestion("/stop", "", "end this agent's turn, or this command"),
    Suggestion("/resume", "", "go on with a held, queued, paused or ended task"),
    Suggestion("/restart", "[--update-env]", "run this task again in this tab, stopping it first"),
    Suggestion("/rerun", "", "run this task again, in a new tab"),
    Suggestion("/allow", "[exact|always|all|N]", "allow what this agent asks, as the buttons do"),
    Suggestion("/deny", "[TEXT]", "refuse it, and send TEXT next"),
    Suggestion("/rules", "[revoke]", "list what is always allowed, or revoke it"),
    Suggestion("/name", "NAME", "name this task"),
    Suggestion("/mode", "[MODE]", "change this agent's mode"),
    Suggestion("/model", "[MODEL]", "change this agent's model"),
    Suggestion("/set", "[KEY=VALUE]", "change any other setting, or list them"),
    Suggestion("/delete", "", "stop this task, and delete it with its output"),
    Suggestion("/seen", "", "clear the checks in the sidebar"),
    Suggestion("/split", "PERCENT", "the conversation's share of the width"),
    Suggestion("/help", "", "all keys and commands"),
    Suggestion("/quit", "", "quit; every task runs on"),
]
USAGES = {command.text: command.usage for command in COMMANDS}


def agent_commands(conversation: Conversation | None) -> list[Suggestion]:
    """Lists the agent's own commands. One that has the name of one of sup's gets a second slash."""
    suggestions = []
    for command in conversation.state.commands if conversation else []:
        name = f"/{one_line(command.name)}"
        suggestions.append(Suggestion(f"/{name}" if name in USAGES else name, "", command.description))
    return suggestions


def help_page() -> Page:
    return Page(
        [
            ("Keys", keys.OTHER_KEYS + [(key.keys, key.meaning) for key in keys.KEYS]),
            ("Commands", [(f"{command.text} {command.usage}", command.meaning) for command in COMMANDS]),
            ("In a prompt", [("@PATH", "attach a file or an image"), ("//TEXT", "send /TEXT as it is")]),
            ("Marks", [(glyph, meaning) for meaning, (glyph, _) in MARKS.items()]),
        ]
    )
