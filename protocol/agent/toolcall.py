"""Puts an agent's tool calls into words. Agents fill a call's fields in very different ways."""

import difflib
import json
import os
import re
from collections.abc import Mapping

from sup.protocol.codec import Json, as_object, as_objects, as_text
from sup.protocol.text import shortened

# A call with one of these statuses has not finished.
OPEN = ("pending", "in_progress")
# No viewer shows the first three keys of an update, and the other two are sup's own notes in a call.
_TOOL, _PATHS = "_tool", "_paths"
_UNMERGED = ("sessionUpdate", "rawOutput", "_meta", _TOOL, _PATHS)
# A model words these arguments anew each time, and they do not change what a command does.
_INCIDENTAL = ("description", "justification", "timeout", "timeout_ms", "timeout_seconds")
# An argument whose name ends like one of these holds a path, or several.
_PATH_ARGUMENT = re.compile(r"(paths?|files?|filename|source|destination)$", re.IGNORECASE)
# A patch of several files names each in such a line, and an agent may list only some of them as locations.
_PATCHED = re.compile(r"^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.+)$", re.MULTILINE)
_FENCED = re.compile(r"(`{3,})[\w+-]*\n(.*)\n\1\s*", re.DOTALL)
_SHOWN_PATHS = 3
# A call that has more paths than this may have lost some.
MOST_PATHS = 1000


def text_of(block: object) -> str:
    """Gives the text of a content block, or for an image or a file a label such as `[image URI]`."""
    # Some agents send a bare string, or a list, in place of one block.
    if isinstance(block, list):
        return "".join(map(text_of, block))
    if isinstance(block, str):
        return block
    content = as_object(block)
    if content.get("type") in ("text", None):
        return as_text(content.get("text"))
    kind = as_text(content["type"])
    uri = as_text(content.get("uri")) or as_text(as_object(content.get("resource")).get("uri"))
    return f"[{kind} {uri}]" if uri else f"[{kind}]"


def merged(call: Json, update: Json) -> Json:
    """Takes an update into a call, and keeps the tool and the paths that a later update would hide."""
    changes = {key: value for key, value in update.items() if key not in _UNMERGED and value is not None}
    if "sessionUpdate" not in update:
        # This is a permission request, which often repeats its call with less in it.
        changes = {key: value for key, value in changes.items() if value or key not in call}
        if isinstance(arguments := changes.get("rawInput"), dict):
            changes["rawInput"] = as_object(call.get("rawInput")) | arguments
    result = call | changes
    if tool := _tool_in(update.get("_meta")) or call.get(_TOOL) or as_text(update.get("title")):
        result[_TOOL] = shortened(tool, 200)
    if paths := [*paths_of(call), *paths_of(changes)]:
        result[_PATHS] = list(dict.fromkeys(paths))[: MOST_PATHS + 1]
    return result


def _tool_in(meta: object, depth: int = 3) -> str:
    """Finds a tool's name among an agent's own additions to an update, where most agents put it."""
    fields = as_object(meta)
    if name := as_text(fields.get("toolName") or fields.get("tool_name")):
        return f"{server}.{name}" if (server := as_text(fields.get("server_name"))) else name
    nested = (_tool_in(value, depth - 1) for value in fields.values() if depth > 1)
    return next(filter(None, nested), "")


def tool_of(call: Json) -> str:
    """Gives the name of a call's tool. Failing that it gives the first title, since later ones hold arguments."""
    return shortened(as_text(call.get("name")), 200) or as_text(call.get(_TOOL))


def paths_of(call: Json) -> list[str]:
    """Gives every path that a call's locations and diffs have named."""
    diffs = [part for part in as_objects(call.get("content")) if part.get("type") == "diff"]
    named = [as_text(part.get("path")) for part in [*as_objects(call.get("locations")), *diffs]]
    return list(dict.fromkeys(filter(None, [*call.get(_PATHS, []), *named])))


def paths_in_arguments(value: object, key: str = "", depth: int = 5) -> list[str]:
    """Gives the paths that a call's `rawInput` names, also inside a patch."""
    if isinstance(value, str):
        if _PATH_ARGUMENT.search(key):
            return [value] if value else []
        return [path.strip() for path in _PATCHED.findall(value)]
    parts = [(key, each) for each in value] if isinstance(value, list) else as_object(value).items()
    return [path for name, each in parts if depth for path in paths_in_arguments(each, name, depth - 1)]


def is_described(call: Json) -> bool:
    """Says whether the agent has told more of a call than its id and its title."""
    has_details = call.get("rawInput") or call.get("content") or paths_of(call)
    return bool(has_details and (call.get("kind") or call.get("title")))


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


def essential_arguments(call: Json) -> Json:
    """Gives the arguments that decide what a command does, such as the command itself and its directory."""
    return {key: value for key, value in as_object(call.get("rawInput")).items() if key not in _INCIDENTAL}


def title_of(call: Json) -> str:
    """Gives a call's title, and adds its command or its files if the title does not show them."""
    title, subject = as_text(call.get("title")), command_of(call)
    if not subject and kind_of(call) != "execute":
        unnamed = [path for path in paths_of(call) if not _names_file(title, path)]
        subject = ", ".join(unnamed[:_SHOWN_PATHS]) + (", …" if unnamed[_SHOWN_PATHS:] else "")
    if subject and subject not in title:
        title = f"{title}: {subject}" if title else subject
    return title or name_of(call)


def _names_file(title: str, path: str) -> bool:
    """Says whether a title has the file's whole name, and not just a longer word that contains it."""
    name = os.path.basename(path.rstrip("/"))
    return name in title and (" " in name or name in re.split(r"[\s/\"'`,:()]", title))


def output_of(call: Json) -> str:
    """Gives the text that a call has produced."""
    texts = [text_of(part.get("content")) for part in as_objects(call.get("content"))]
    return "\n".join(_unfenced(text) for text in texts if text)


def _unfenced(text: str) -> str:
    """Takes off a Markdown fence around a whole text, which some agents add for clients that render it."""
    found = _FENCED.fullmatch(text)
    return found[2] if found and f"\n{found[1]}" not in f"\n{found[2]}" else text


def diff_of(call: Json) -> list[str]:
    """Gives the changes that a call makes to files, as the lines of a unified diff."""
    lines: list[str] = []
    for part in as_objects(call.get("content")):
        if part.get("type") == "diff":
            path = as_text(part.get("path"))
            old, new = as_text(part.get("oldText")), as_text(part.get("newText"))
            lines += difflib.unified_diff(old.splitlines(), new.splitlines(), path, path, lineterm="")
    return lines


def plan_of(call: Json) -> str:
    """Gives the plan, in Markdown, that a call puts up for approval, or an empty string if it has none."""
    if kind_of(call) != "switch_mode":
        return ""
    return as_text(as_object(call.get("rawInput")).get("plan")) or output_of(call)


def what_is_asked(call: Json) -> list[str]:
    """Gives what a person must read before allowing a call: its plan, command, diff, arguments or text.

    A command's other arguments come last, and so do paths that the rest does not show.
    """
    if lines := plan_of(call).splitlines():
        return lines
    if lines := diff_of(call):
        shown = {line.removeprefix("+++ ") for line in lines}
    elif command := command_of(call):
        # An empty or false argument is one that was not given.
        others = {key: value for key, value in essential_arguments(call).items() if value}
        return command.splitlines() + [
            f"({key}: {as_text(value) or json.dumps(value, ensure_ascii=False)})"
            for key, value in others.items()
            if key not in ("command", "cmd")
        ]
    elif arguments := call.get("rawInput"):
        lines = json.dumps(arguments, indent=2, ensure_ascii=False).splitlines()
        shown = set(map(as_text, as_object(arguments).values()))
    else:
        lines, shown = output_of(call).splitlines(), set()
    return lines + [path for path in paths_of(call) if path not in shown]


def asked_beyond_title(call: Json) -> list[str]:
    """Gives `what_is_asked` for a viewer that shows the whole title, and so the command, above it."""
    lines, command = what_is_asked(call), command_of(call).splitlines()
    if command and lines[: len(command)] == command:
        return lines[len(command) :]
    return [] if "\n".join(lines) in title_of(call) else lines


def summarize_tools(counts: Mapping[str, int]) -> str:
    """Words the number of calls of each tool, as in `read, execute ×2`."""
    return ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in counts.items())
