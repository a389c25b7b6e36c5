"""Implements `sup set`."""

from typing import Annotated

import typer

from sup.protocol.agent.summary import Setting
from sup.protocol.errors import Code, SupError
from sup.protocol.text import shortened
from sup.supervisor.cli.parameters import JsonOption, TaskArgument
from sup.supervisor.cli.terminal import print_json, say
from sup.supervisor.client import agents, control, queries
from sup.supervisor.client.connection import Connection

PairsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="KEY=VALUE...",
        help="name, priority, permissions, always=none, mode, model or option.KEY.",
        show_default=False,
    ),
]


def set_values(id: TaskArgument, pairs: PairsArgument = None, json: JsonOption = False) -> None:
    """Rename a task or steer an agent. Alone, list what can be set.

    \b
    Example:
      sup set task_1 name=login mode=plan
    """
    connection, values = Connection(), _read_pairs(pairs or [])
    # The id is taken first, since the old name may be about to go.
    task = control.set_values(connection, id, values) if values else queries.get(connection, id)
    options = agents.options(connection, task)
    if json:
        print_json(options)
        return
    changed = {key.lower() for key in values}
    shown = [option for option in options if not values or option["key"].lower() in changed]
    width = max((len(option["key"]) for option in shown), default=0)
    for option in shown:
        say(f"{option['key']:<{width}}  {option['value'] or '(none)'}")
        if not values:
            _print_choices(option, width)


def _read_pairs(pairs: list[str]) -> dict[str, str]:
    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise SupError(
                Code.INVALID, f"{shortened(pair, 60)!r} has no '='; write KEY=VALUE, as in mode=plan"
            )
        if key in values:
            raise SupError(Code.INVALID, f"{shortened(key, 60)} is given twice; give it one value")
        values[key] = value
    return values


def _print_choices(option: Setting, width: int) -> None:
    for choice in option["choices"]:
        says_more = choice["name"] and choice["name"].lower() != choice["value"].lower()
        say(f"{'':<{width}}    - {choice['value']}" + (f" ({choice['name']})" if says_more else ""))
