"""Implements `sup approve`, `sup deny`, `sup answer` and `sup presets`."""

from typing import Annotated

import typer

from sup.protocol.messages.reports import PermissionAnswer
from sup.supervisor.cli.parameters import JsonOption, TaskArgument
from sup.supervisor.cli.terminal import print_json, say
from sup.supervisor.client import agents
from sup.supervisor.client.connection import Connection

RequestOption = Annotated[str | None, typer.Option(metavar="R", help="Answer this request, or fail.")]
OptionOption = Annotated[
    int | None, typer.Option(metavar="N", help="Pick the option of this number in `sup show`.")
]


def approve(
    id: TaskArgument,
    request: RequestOption = None,
    option: OptionOption = None,
    always: Annotated[
        bool,
        typer.Option("--always", help="Also this agent's later requests of this kind, or for this tool."),
    ] = False,
    exact: Annotated[bool, typer.Option("--exact", help="With --always: only this very command.")] = False,
) -> None:
    """Allow what an agent asks permission for.

    \b
    Example:
      sup approve task_1 --request r2
    """
    _print_answer(
        agents.approve(Connection(), id, request=request, option=option, always=always, exact=exact)
    )


def deny(
    id: TaskArgument,
    request: RequestOption = None,
    option: OptionOption = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Send this as its next prompt.")] = None,
) -> None:
    """Refuse an agent's request, or decline its question.

    \b
    Example:
      sup deny task_1 --reason 'use the staging database'
    """
    _print_answer(agents.deny(Connection(), id, request=request, option=option, reason=reason))


def answer(
    id: TaskArgument,
    values: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="VALUE...",
            help="One for each field: a choice's number or name, or text.",
            show_default=False,
        ),
    ] = None,
    request: RequestOption = None,
) -> None:
    """Answer an agent's question, which `sup show` prints.

    \b
    Example:
      sup answer task_1 2
    """
    _print_answer(agents.answer(Connection(), id, *values or [], request=request))


def _print_answer(answer: PermissionAnswer) -> None:
    option = f" ({answer['option']})" if answer["option"] else ""
    say(f"{answer['request']} {answer['outcome']}{option}: {answer['title']}")
    if "rule" in answer:
        say(f"From now on this agent is allowed {answer['rule']}.")


def presets(json: JsonOption = False) -> None:
    """List the agents that --agent takes, installed or not.

    \b
    Example:
      sup presets
    """
    found = agents.presets(Connection())
    if json:
        print_json(found)
        return
    width = max(len(preset["name"]) for preset in found)
    for preset in found:
        remedy = preset["install"] or f"{preset['command'][0]} is not on PATH"
        state = "installed" if preset["installed"] else f"missing    {remedy}"
        default = " (default)" if preset["default"] else ""
        say(f"{preset['name']:<{width}}  {state}{default}")
