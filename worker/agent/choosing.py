"""Has an agent change its options, both while it connects and for `sup set`."""

from collections.abc import Callable, Generator, Mapping
from typing import TypeVar

from sup.protocol.agent.options import MAIN_KEYS, Option, find_choice, option_for, with_config, with_value
from sup.protocol.jsonvalues import Json
from sup.protocol.spelling import suggestion
from sup.protocol.text import shortened

_Result = TypeVar("_Result")
# Steps yield the method and parameters of each call, and are sent its result or thrown its error.
Steps = Generator[tuple[str, Json], Json, _Result]


class NotOffered(Exception):
    """Says that the agent has no such option, or no such value for it."""


def in_order(values: Mapping[str, str]) -> list[tuple[str, str]]:
    """Puts the model and the mode first, since each may change what else is on offer."""
    keys = [*(key for key in MAIN_KEYS if key in values), *(key for key in values if key not in MAIN_KEYS)]
    return [(key, values[key]) for key in keys]


def value_for(options: list[Option], key: str, wanted: str) -> tuple[Option, str]:
    """Finds an option, and the value that a person means by a value or a name."""
    option = option_for(options, key)
    if option and (choice := find_choice(option.choices, wanted)):
        return option, choice.value
    if not option and key not in MAIN_KEYS:
        keys = [option.key for option in options if option.choices]
        listed = shortened(", ".join(keys), 600) or "none"
        raise NotOffered(f"it has no {shortened(key, 60)}; {suggestion(key, keys)}its options are {listed}")
    offered = shortened(", ".join(choice.value for choice in option.choices), 800) if option else ""
    raise NotOffered(f"it has no {key} {shortened(wanted, 60)!r}; it offers {offered or 'no choice'}")


def choose(
    session_id: str, option: Option, value: str, current: Callable[[], list[Option]]
) -> Steps[list[Option]]:
    """Sets one option, and gives all options as they then are. Updates may change `current` meanwhile."""
    if option.config_id is None:
        yield f"session/set_{option.key}", {"sessionId": session_id, f"{option.key}Id": value}
        return with_value(current(), option.key, value)
    typed: Json = {"type": "boolean", "value": value == "true"} if option.is_switch else {"value": value}
    reply = yield "session/set_config_option", {"sessionId": session_id, "configId": option.config_id} | typed
    return with_config(with_value(current(), option.key, value), reply.get("configOptions"))


def disobedience(options: list[Option], key: str, value: str) -> str | None:
    """Says what the agent has made of an option, if that is not what it was asked for."""
    option = option_for(options, key)
    return (
        f"it was asked for the {key} {value}, and has {option.value}"
        if option and option.value != value
        else None
    )
