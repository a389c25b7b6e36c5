"""What an agent's tool call is about, in words. Agents fill its fields in very different ways."""

import json
from collections.abc import Mapping

from sup.protocol.jsonvalues import Json, as_object, as_objects, as_text
from sup.protocol.text import shortened

OPEN = ("pending", "in_progress")
ALLOW_OR_DENY = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "reject", "name": "Deny", "kind": "reject_once"},
]


def kind_of(call: Json) -> str:
    return as_text(call.get("kind")) or "other"


def name_of(call: Json) -> str:
    return shortened(as_text(call.get("name")) or kind_of(call), 60)


def command_of(call: Json) -> str:
    given = as_object(call.get("rawInput"))
    command = given.get("command") or given.get("cmd")
    return " ".join(map(str, command)) if isinstance(command, list) else as_text(command)


def title_of(call: Json) -> str:
    title, command = as_text(call.get("title")), command_of(call)
    if command and command not in title:
        title = f"{title}: {command}" if title else command
    return title or name_of(call)


def text_of(block: object) -> str:
    """The text of a content block, or what stands in its place."""
    content = as_object(block)
    if content.get("type") in ("text", None):
        return as_text(content.get("text"))
    uri = as_text(content.get("uri")) or as_text(as_object(content.get("resource")).get("uri"))
    return f"[{as_text(content['type'])}{uri and ' ' + uri}]"


def output_of(call: Json) -> str:
    return "\n".join(filter(None, (text_of(part.get("content")) for part in as_objects(call.get("content")))))


def diff_of(call: Json) -> list[str]:
    import difflib

    lines: list[str] = []
    for part in as_objects(call.get("content")):
        if part.get("type") == "diff":
            path = as_text(part.get("path"))
            old, new = (as_text(part.get(key)).splitlines() for key in ("oldText", "newText"))
            lines += difflib.unified_diff(old, new, path, path, lineterm="")
    return lines


def what_is_asked(call: Json) -> list[str]:
    """What a person must see to answer a permission request: the diff, the command, or else the arguments."""
    if lines := diff_of(call) or command_of(call).splitlines():
        return lines
    given = call.get("rawInput")
    return (
        json.dumps(given, indent=2, ensure_ascii=False).splitlines()
        if given
        else output_of(call).splitlines()
    )


def summarize_tools(counts: Mapping[str, int]) -> str:
    return ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in counts.items())
