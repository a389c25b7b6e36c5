"""Makes permission requests on behalf of sup's own tools, and announces their answers."""

from sup.protocol.agent import events
from sup.protocol.agent.permission import ALLOW_OR_DENY, PermissionOption
from sup.protocol.messages import orders
from sup.protocol.messages.reports import ToolDecided
from sup.worker.agent.announcements import Announcements
from sup.worker.agent.event_log import EventLog
from sup.worker.agent.pending import Pending


class ToolConsent:
    """Puts a call of sup's tools in line with the agent's own requests, so that the same rules answer it."""

    def __init__(self, event_log: EventLog, pending: Pending, announcements: Announcements) -> None:
        self._event_log = event_log
        self._pending = pending
        self._announcements = announcements

    def ask(self, order: orders.AskConsent, is_too_late: bool) -> None:
        """Makes the request. One that comes too late, after an interrupt, is cancelled at once."""

        def reply(option: PermissionOption | None) -> None:
            allowed = option is not None and option.kind == "allow_once"
            status = "completed" if allowed else "failed"
            update = {"sessionUpdate": "tool_call_update", "toolCallId": order.id, "status": status}
            self._event_log.record(events.AgentUpdate(update=update))
            self._announcements.add(ToolDecided(self._announcements.next_number, order.id, allowed))

        call = order.tool_call | {"toolCallId": order.id}
        permission_id = self._pending.permissions.ask(call, ALLOW_OR_DENY, reply)
        if is_too_late:
            self._pending.cancel(permission_id)

    def withdraw(self, order: orders.WithdrawConsentRequest) -> None:
        for asked in self._pending.permissions.pending:
            if asked.tool_call_id == order.question:
                self._pending.cancel(asked.id)
