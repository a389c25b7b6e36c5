"""Declares the tools as a model sees them, and checks what it passes."""

import re
from typing import NamedTuple

from sup.protocol.codec import Json, conforms
from sup.protocol.errors import Code, SupError
from sup.protocol.task import Status
from sup.protocol.text import shortened

# Clients give up on a call after a minute.
LONGEST_WAIT = 50
INSTRUCTIONS = (
    "These tools run shell commands and other agents as tasks that the user can see and stop. "
    "Run anything long with run_in_background, and read it with TaskOutput. Times are in seconds."
)
OWN_SHELL_INSTRUCTIONS = (
    "These tools run other agents as tasks that the user can see and stop, and read any task. "
    "Run commands with your own shell tool, and not with this server's Bash. Times are in seconds."
)
_SHOWN = ("task_id", "agent", "name", "path", "command", "prompt", "text")
_TYPES = {"string": str, "boolean": bool, "number": float, "array": list}


class Tool(NamedTuple):
    """Describes one tool, with a JSON schema for each argument."""

    description: str
    required: dict[str, Json]
    optional: dict[str, Json]
    is_read_only: bool = False

    @property
    def schema(self) -> Json:
        return {
            "type": "object",
            "properties": self.required | self.optional,
            "required": list(self.required),
        }


def _text(description: str) -> Json:
    return {"type": "string", "description": description}


def _flag(description: str) -> Json:
    return {"type": "boolean", "description": description}


_TASK = {"task_id": _text("The task's id, such as task_7, or its name.")}
_DESCRIPTION = _text("A few words for the user's table of tasks.")
_BACKGROUND = _flag("Return the task's id at once.")
_TIMEOUT = {
    "type": "number",
    "description": f"Seconds to wait, at most {LONGEST_WAIT}. Never stops the task.",
}

TOOLS = {
    "Bash": Tool(
        "Run a shell command, and return its output and exit code. One that outlasts the wait goes on in the "
        "background. Each command starts afresh in your working directory.",
        {"command": _text("A line for bash.")},
        {
            "description": _DESCRIPTION,
            "run_in_background": _BACKGROUND,
            "timeout": _TIMEOUT,
            "stdin": _flag("Keep its stdin open for TaskSend. Otherwise it reads end-of-file."),
        },
    ),
    "Task": Tool(
        "Give a job to a sub-agent, and return its last answer. It sees nothing of your conversation.",
        {"prompt": _text("The whole job.")},
        {
            "description": _DESCRIPTION,
            "agent": _text("Which agent. The default is the one that you are."),
            "run_in_background": _BACKGROUND,
            "worktree": _text("Work in a git worktree and branch of this name."),
            "check": _text(
                "A shell line that must pass before it is done. Only if your permissions are allow, and you "
                "have no shell but this server's."
            ),
        },
    ),
    "TaskOutput": Tool(
        "Return a task's status, exit code and output, or an agent's last answer.",
        _TASK,
        {
            "block": _flag("Wait for the process to exit, or the agent's turn to end. The default is true."),
            "timeout": _TIMEOUT,
            "cursor": _text("From an earlier reply: return only what came after it."),
            "filter": _text("A regular expression: return only the lines that match."),
            "attempt": _text('Of a restarted command: a number, or "all". The default is the latest.'),
        },
        is_read_only=True,
    ),
    "TaskStop": Tool("Stop a task, with all its processes and child tasks.", _TASK, {}),
    "TaskList": Tool(
        "List the live tasks, then the latest ended ones.",
        {},
        {"status": _text(f"Only these: {', '.join(Status)}.")},
        is_read_only=True,
    ),
    "TaskSend": Tool(
        "Send a prompt to an agent, or a line to the stdin of a command.",
        _TASK | {"text": _text("What to send.")},
        {},
    ),
    "spawn_agent": Tool(
        "Start an agent that stays, in a directory of its own, for the user or you to talk to. Do not wait for it.",
        {"name": _text("A name for it.")},
        {"path": _text("Its directory. The default is yours."), "prompt": _text("Its first prompt.")},
    ),
}

# This is what an agent is told that starts under `allow` with a shell of its own. No tool is left out, since the
# user may change its permissions later.
OWN_SHELL_TOOLS = TOOLS | {
    "Bash": TOOLS["Bash"]._replace(
        description="Do not call this: use your own shell tool. It is refused until the user changes your "
        f"permissions. After that: {TOOLS['Bash'].description}"
    ),
    "TaskSend": TOOLS["TaskSend"]._replace(description="Send a prompt to an agent."),
}


def check_call(name: str, tool: Tool, arguments: Json) -> Json:
    """Checks the arguments and returns those that were given. Models pass null for one that they leave out."""
    given = {key: value for key, value in arguments.items() if value is not None}
    known = tool.required | tool.optional
    for key, value in given.items():
        if key not in known:
            raise SupError(Code.INVALID, f"{name} has no argument {key[:40]!r}; it takes {', '.join(known)}")
        if not conforms(value, _TYPES[kind := known[key]["type"]]):
            raise SupError(Code.INVALID, f"{key} must be {'an' if kind == 'array' else 'a'} {kind}")
        if isinstance(value, str) and re.search(r"[\0\ud800-\udfff]", value):
            raise SupError(Code.INVALID, f"{key} cannot hold a NUL character or half of a surrogate pair")
    if missing := [key for key in tool.required if key not in given]:
        raise SupError(Code.INVALID, f"{name} needs the argument {missing[0]}")
    return given


def as_tool_call(name: str, arguments: Json) -> Json:
    """Describes the call in the Agent Client Protocol's terms, for the person who is shown it or asked."""
    subjects = [str(arguments[key]) for key in _SHOWN if arguments.get(key)]
    return {
        "name": name,
        "title": shortened(" ".join([name, *subjects]), 300),
        "kind": _kind_of(name),
        "rawInput": arguments,
    }


def _kind_of(name: str) -> str:
    if name == "Bash":
        return "execute"
    return "read" if name in TOOLS and TOOLS[name].is_read_only else "other"


def needs_consent(name: str) -> bool:
    # A line sent to a shell runs as surely as a command does.
    return name in ("Bash", "Task", "spawn_agent", "TaskSend")
