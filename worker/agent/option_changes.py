"""Carries out `sup set` on an agent that is running, and announces how that went."""

from sup.protocol.agent import events
from sup.protocol.errors import Code, Fault
from sup.protocol.jsonrpc import RpcError
from sup.protocol.messages import orders
from sup.protocol.messages.reports import OptionsSet
from sup.worker.agent.announcements import Announcements
from sup.worker.agent.choosing import NotOffered, Steps, choose, disobedience, in_order, value_for
from sup.worker.agent.event_log import EventLog
from sup.worker.agent.peer import Peer, explain
from sup.worker.system.loop import Callback, Loop, Timer

_PATIENCE = 15.0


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
