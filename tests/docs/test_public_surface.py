"""The public surface is what public_surface.txt lists, so that nothing released can go or change unnoticed.

An item is one thing that a program may rely on. So a looser rule, such as an argument that may now be left out,
is a new item, and a stricter rule is an item that has gone.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints, is_typeddict

import pytest
import typer.main

import sup.supervisor as api
from sup.protocol import VERSION, codec, events
from sup.protocol import task as lifecycle
from sup.protocol.agent.events import AgentEvent, Checkpoint
from sup.protocol.agent.summary import ConversationSummary, Setting
from sup.protocol.errors import Code
from sup.protocol.jobspec import RunOptions
from sup.protocol.messages.daemon import DaemonStatus
from sup.protocol.messages.groups import GroupStatus
from sup.protocol.messages.hosts import HostState, HostStatus
from sup.protocol.messages.reports import PermissionAnswer, TakenPrompt
from sup.protocol.messages.worktrees import Diff
from sup.supervisor.cli.app import build_app
from sup.supervisor.cli.names import ALIASES, COMMANDS
from sup.supervisor.cli.terminal import streams
from sup.supervisor.client.agents import PresetStatus
from sup.supervisor.daemon import settings
from sup.supervisor.daemon.handlers import set_values
from sup.supervisor.daemon.store import side_tables as stored_events
from sup.supervisor.tools.catalog import TOOLS

LIST = Path(__file__).with_name("public_surface.txt")
RELEASE = VERSION.rpartition(".")[0]
JSON_OBJECTS = {
    "answer": PermissionAnswer,
    "conversation": ConversationSummary,
    "daemon-status": DaemonStatus,
    "diff": Diff,
    "group": GroupStatus,
    "host": HostStatus,
    "output": api.Output,
    "preset": PresetStatus,
    "set": Setting,
    "taken-prompt": TakenPrompt,
}
VALUES = {
    "activity": lifecycle.Activity,
    "error-code": Code,
    "host-state": HostState,
    "notification": get_args(get_type_hints(events.Notification)["kind"]),
    "preset": settings.PRESETS,
    "reason": lifecycle.Reason,
    "role": lifecycle.Role,
    "set-key": set_values._KEYS,
    "status": lifecycle.Status,
}


def command_items(command, words):
    yield f"command {words}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for place, argument in enumerate(arguments, 1):
        yield f"command {words} argument {place}"
        if not argument.required:
            yield f"command {words} argument {place} may be left out"
        if argument.nargs == -1:
            yield f"command {words} argument {place} may be repeated"
    for option in (each for each in command.params if each not in arguments):
        name = max(option.opts, key=len)
        value, need = "" if option.is_flag else " VALUE", " is required" if option.required else ""
        yield f"command {words} {name}{value}{need}"
        yield from (f"command {words} {other} means {name}" for other in option.opts if other != name)
        yield from (f"command {words} {other} undoes {name}" for other in option.secondary_opts)
        if option.multiple:
            yield f"command {words} {name} may be repeated"
    for name, child in getattr(command, "commands", {}).items():
        yield from command_items(child, f"{words} {name}")


def command_line():
    yield from command_items(typer.main.get_command(build_app(COMMANDS, ())), "sup")
    yield from (f"command sup {alias} means {name}" for alias, name in ALIASES.items())


def signature_items(name, function):
    yield f"api {name}()"
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters, 1):
        if each.kind is each.VAR_KEYWORD and each.name == "options":
            yield from (f"api {name}() keyword {keyword}" for keyword in RunOptions.__annotations__)
        elif each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            yield f"api {name}() takes {each.replace(annotation=each.empty)}"
        else:
            if each.kind is not each.POSITIONAL_ONLY:
                yield f"api {name}() keyword {each.name}"
            if each.kind is not each.KEYWORD_ONLY:
                yield f"api {name}() argument {place} is {each.name}"
            if each.default is not each.empty:
                yield f"api {name}() default {each.name}={each.default!r}"


def python_api():
    yield from (f"api {name}" for name in api.__all__)
    with api.Client("/nonexistent") as client:
        for name in [*(name for name in dir(client) if not name.startswith("_")), "__enter__"]:
            member = getattr(client, name)
            yield from (
                signature_items(f"Client.{name}", member) if callable(member) else [f"api Client.{name}"]
            )
    yield from signature_items("Client", api.Client)
    yield from signature_items("SupError", api.SupError.__init__)
    yield from signature_items("Task.to_dict", api.Task.to_dict)
    task = api.Task(status="queued")
    yield from (f"api Task.{name}" for name in [*task.to_dict(), "live"] if hasattr(task, name))
    yield from (f"api Output.{name}" for name in api.Output.__annotations__)
    yield from (f"api Chunk.{name} is item {place}" for place, name in enumerate(api.Chunk._fields))
    yield from (f"api SupError.{name}" for name in vars(api.SupError("invalid", "")) if name[0] != "_")


def keys_of(hint):
    """Gives the dotted path of each key in the JSON that is written for this type."""
    if not (is_typeddict(hint) or (isinstance(hint, type) and dataclasses.is_dataclass(hint))):
        yield from (key for part in get_args(hint) for key in keys_of(part))
        return
    for name, part in get_type_hints(hint, include_extras=True).items():
        key = renamed.name if (renamed := codec.marker(part, codec.Key)) else name
        yield key
        yield from (f"{key}.{inner}" for inner in keys_of(part))


def event_items(subject, kinds):
    for kind in kinds:
        tag = get_type_hints(kind)["type"]
        assert get_origin(tag) is Literal
        for name in get_args(tag):
            yield f"json {subject} type {name}"
            yield from (f"json {subject} type {name}: {key}" for key in keys_of(kind) if key != "type")


def printed_error():
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        streams.note_json(True)
        try:
            streams.report(api.SupError("invalid", "wrong"))
        finally:
            streams.note_json(False)
    return json.loads(printed.getvalue().splitlines()[-1])


def json_fields():
    yield from (f"json task {key}" for key in api.Task().to_dict())
    yield from (f"json {name} {key}" for name, kind in JSON_OBJECTS.items() for key in keys_of(kind))
    yield from (f"json error {key}" for key in printed_error()["error"])
    event = events.make_event(1, "", events.Plain("seen"), api.Task(), events.Notification("done", ""))
    yield from (f"json event {key}" for key in event)
    yield from event_items("event", get_args(events.Change))
    # The store makes up the event that stands for those which it has dropped.
    for name in re.findall(r'Event\(.*type="(\w+)"', inspect.getsource(stored_events)):
        yield f"json event type {name}"
    # No command shows a checkpoint.
    yield from event_items("agent-event", set(get_args(AgentEvent)) - {Checkpoint})


def settings_keys():
    for prefix, check in (("", settings._FILE), ("agents.NAME.", settings._AGENT)):
        yield from (f"setting {prefix}{key}" for key in inspect.getclosurevars(check).nonlocals["checks"])


def tools():
    for name, tool in TOOLS.items():
        yield f"tool {name}"
        for argument, schema in tool.schema["properties"].items():
            yield f"tool {name} {argument} is a {schema['type']}"
            if argument not in tool.schema["required"]:
                yield f"tool {name} {argument} may be left out"


@pytest.fixture(scope="module")
def surface():
    values = (f"value {name} {value}" for name, choices in VALUES.items() for value in choices)
    return {*command_line(), *python_api(), *json_fields(), *settings_keys(), *tools(), *values}


@pytest.fixture(scope="module")
def listed():
    """Gives each line as its item and the release that brought it."""
    lines = LIST.read_text().splitlines()
    found = [re.fullmatch(r"(\S.*\S)  (\d+\.\d+)", line) or line for line in lines]
    wrong = [each for each in found if isinstance(each, str)]
    assert not wrong, f"Each line of {LIST.name} is an item, two spaces and a release. These are not: {wrong}"
    return [each.groups() for each in found]


def test_the_list_is_sorted_and_has_each_item_once(listed):
    items = [item for item, _ in listed]
    assert items == sorted(set(items)), f"Sort it with `LC_ALL=C sort -o {LIST} {LIST}`, and delete repeats."


def test_nothing_listed_has_gone_or_changed(surface, listed):
    if gone := [f"{item}  {release}" for item, release in listed if item not in surface]:
        advice = (
            "These have gone or changed. Programs that were written for a release rely on them, so put them "
            f"back, and give any new form beside the old one. Delete a line of {LIST.name} only if its "
            "release has not been made yet."
        )
        pytest.fail("\n".join([advice, *gone]), pytrace=False)


def test_everything_public_is_listed(surface, listed):
    if new := [f"{item}  {RELEASE}" for item in sorted(surface - dict(listed).keys())]:
        advice = (
            "These are public and not listed. Once released they can never be removed, and a new argument of "
            f"an old call must be optional. If they are to stay, document them and add these lines to {LIST}, "
            "in their sorted places."
        )
        pytest.fail("\n".join([advice, *new]), pytrace=False)
