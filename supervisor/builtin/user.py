"""Shows and asks things of the user, through the client, in the Agent Client Protocol's terms."""

from collections.abc import Callable
from typing import NamedTuple

from sup.protocol.agent.permission import ALLOW_OR_DENY
from sup.protocol.jsonvalues import Json, at_path
from sup.protocol.wire import new_id


class User(NamedTuple):
    """Stands for the user of one session. `notify` and `ask` take a method and its parameters."""

    session_id: str
    takes_notices: bool
    notify: Callable[[str, Json], None]
    ask: Callable[[str, Json], object]

    def update(self, kind: str, /, **fields: object) -> None:
        self.notify(
            "session/update", {"sessionId": self.session_id, "update": {"sessionUpdate": kind} | fields}
        )

    def stream(self, kind: str, message_id: str, text: str) -> None:
        if text:
            self.update(kind, messageId=message_id, content={"type": "text", "text": text})

    def warn(self, text: str) -> None:
        if self.takes_notices:
            self.update("notice", severity="warning", title=text)
        else:
            self.stream("agent_message_chunk", new_id(), f"{text}\n")

    def permits(self, tool_call: Json) -> bool:
        params = {"sessionId": self.session_id, "toolCall": tool_call, "options": ALLOW_OR_DENY}
        return bool(at_path(self.ask("session/request_permission", params), "outcome.optionId") == "allow")
