"""Puts an agent's tool calls into words. Agents fill a call's fields in very different ways."""

import difflib
import json
from collections.abc import Mapping

from sup.protocol.agent.content import text_of
from sup.protocol.jsonvalues import Json, as_object, as_objects, as_text
from sup.protocol.text import shortened

# A call with one of these statuses has not finished.
OPEN = ("pending", "in_progress")


def kind_of(call: Json) -> str:
    return as_text(call.get("kind")) or "other"


def name_of(call: Json) -> str:
    """Gives the name by which a call is counted: that of its tool, or else its kind."""
    return shortened(as_text(call.get("name")) or kind_of(call), 60)


def command_of(call: Json) -> str:
    """Gives the command line that a call runs, or an empty string if it runs none."""
    given = as_object(call.get("rawInput"))
    command = given.get("command") or given.get("cmd")
    return " ".join(map(str, command)) if isinstance(command, list) else as_text(command)


def title_of(call: Json) -> str:
    """Gives a call's title, and adds its command if the title does not show it."""
    title, command = as_text(call.get("title")), command_of(call)
    if command and command not in title:
        title = f"{title}: {command}" if title else command
    return title or name_of(call)


def output_of(call: Json) -> str:
    """Gives the text that a call has produced."""
    texts = [text_of(part.get("content")) for part in as_objects(call.get("content"))]
    return "\n".join(text for text in texts if text)


def diff_of(call: Json) -> list[str]:
    """Gives the changes that a call makes to files, as the lines of a unified diff."""
    lines: list[str] = []
    for part in as_objects(call.get("content")):
        if part.get("type") == "diff":
            path = as_text(part.get("path"))
            old, new = as_text(part.get("oldText")), as_text(part.get("newText"))
            lines += difflib.unified_diff(old.splitlines(), new.splitlines(), path, path, lineterm="")
    return lines


def what_is_asked(call: Json) -> list[str]:
    """Gives what a person must read before allowing a call: its diff, command, arguments or else its text."""
    if lines := diff_of(call) or command_of(call).splitlines():
        return lines
    if arguments := call.get("rawInput"):
        return json.dumps(arguments, indent=2, ensure_ascii=False).splitlines()
    return output_of(call).splitlines()


def summarize_tools(counts: Mapping[str, int]) -> str:
    """Words the number of calls of each tool, as in `read, execute ×2`."""
    return ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in counts.items())
