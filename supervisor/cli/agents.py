"""Implements `sup approve`, `sup deny` and `sup presets`."""

from typing import Annotated

import typer

from sup.protocol.reports import PermissionAnswer
from sup.supervisor import Client
from sup.supervisor.cli.parameters import JsonOption, TaskArgument
from sup.supervisor.cli.terminal import print_json, say

RequestOption = Annotated[str | None, typer.Option(metavar="R", help="Answer this request, or fail.")]
OptionOption = Annotated[
    int | None, typer.Option(metavar="N", help="Pick the option of this number in `sup show`.")
]


def approve(
    id: TaskArgument,
    request: RequestOption = None,
    option: OptionOption = None,
    always: Annotated[
        bool, typer.Option("--always", help="Also this agent's later requests of this kind.")
    ] = False,
) -> None:
    """Allow what an agent asks permission for.

    \b
    Example:
      sup approve task_1 --request r2
    """
    _print_answer(Client().approve(id, request=request, option=option, always=always))


def deny(id: TaskArgument, request: RequestOption = None, option: OptionOption = None) -> None:
    """Refuse what an agent asks permission for.

    \b
    Example:
      sup deny task_1
    """
    _print_answer(Client().deny(id, request=request, option=option))


def _print_answer(answer: PermissionAnswer) -> None:
    option = f" ({answer['option']})" if answer["option"] else ""
    say(f"{answer['request']} {answer['outcome']}{option}: {answer['title']}")
    if answer["always"]:
        say(f"This agent's later requests of the kind {answer['always']!r} are allowed too.")


def presets(json: JsonOption = False) -> None:
    """List the agents that --agent takes, installed or not.

    \b
    Example:
      sup presets
    """
    found = Client().presets()
    if json:
        print_json(found)
        return
    width = max(len(preset["name"]) for preset in found)
    for preset in found:
        remedy = preset["install"] or f"{preset['command'][0]} is not on PATH"
        state = "installed" if preset["installed"] else f"missing    {remedy}"
        default = " (default)" if preset["default"] else ""
        say(f"{preset['name']:<{width}}  {state}{default}")
