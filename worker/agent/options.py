"""Has an agent change its options, both while it connects and for `sup set`."""

from collections.abc import Callable, Mapping

from sup.protocol.agent import events
from sup.protocol.agent.options import MAIN_KEYS, Option, find_choice, option_for, with_config, with_value
from sup.protocol.codec import Json
from sup.protocol.errors import Code, Fault
from sup.protocol.jsonrpc import RpcError
from sup.protocol.messages import orders
from sup.protocol.messages.reports import OptionsSet
from sup.protocol.text import shortened, suggestion
from sup.worker.agent.event_log import Announcements, EventLog
from sup.worker.agent.peer import Peer, Steps, explain
from sup.worker.system.loop import Callback, Loop, Timer

_PATIENCE = 15.0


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


class OptionChanges:
    """Asks the agent for each change in turn, and gives up on one that does not answer."""

    def __init__(
        self, loop: Loop, event_log: EventLog, announcements: Announcements, changed: Callback
    ) -> None:
        self._loop = loop
        self._event_log = event_log
        self._announcements = announcements
        self._changed = changed
        self._deadlines: dict[str, Timer] = {}

    @property
    def is_under_way(self) -> bool:
        return bool(self._deadlines)

    def begin(self, order: orders.SetOptions, peer: Peer, session_id: str) -> None:
        silence = Fault(
            Code.AGENT, f"it did not answer within {_PATIENCE:g} s, and may still take the change"
        )
        self._deadlines[order.id] = Timer(self._loop, lambda: self._finish(order.id, silence))
        self._deadlines[order.id].set(_PATIENCE)
        peer.run(self._steps(order, session_id), lambda fault: self._finish(order.id, fault))

    def _steps(self, order: orders.SetOptions, session_id: str) -> Steps[Fault | None]:
        log, changes = self._event_log, in_order(order.values)
        for place, (key, wanted) in enumerate(changes):
            done = f"it has taken {' and '.join(dict(changes[:place]))}, but " if place else ""
            try:
                option, value = value_for(log.state.options, key, wanted)
                options = yield from choose(session_id, option, value, lambda: log.state.options)
            except NotOffered as error:
                return Fault(Code.INVALID, f"{done}{error}")
            except RpcError as error:
                return Fault(Code.AGENT, f"{done}it refused the {key} {wanted}: {explain(error)}")
            log.record(events.Chosen(key=key, options=options, by=order.by))
            if complaint := disobedience(options, key, value):
                return Fault(Code.AGENT, done + complaint)
        return None

    def _finish(self, order_id: str, fault: Fault | None) -> None:
        if deadline := self._deadlines.pop(order_id, None):
            deadline.cancel()
            self._announcements.add(OptionsSet(self._announcements.next_number, order_id, fault))
        self._changed()

    def close(self) -> None:
        for deadline in self._deadlines.values():
            deadline.cancel()
