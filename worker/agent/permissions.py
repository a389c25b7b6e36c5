"""Permission requests: each waits here until a rule or a person answers it."""

from collections.abc import Callable

from sup.protocol.agent.toolcall import kind_of, title_of
from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json, as_objects, as_text
from sup.protocol.text import shortened
from sup.worker.agent.event_log import EventLog
from sup.worker.system.loop import Callback, Loop, Timer

# Is given the chosen option, or None for a cancelled request.
Reply = Callable[[Json | None], None]
_WAIT_FOR_DETAILS = 0.5
_MOST_PENDING = 100


def _option_of_kind(request: Json, kind: str) -> Json | None:
    return next((option for option in request["options"] if option["kind"] == kind), None)


class Permissions:
    def __init__(self, loop: Loop, event_log: EventLog, policy: str, changed: Callback) -> None:
        self._patience = Timer(loop, changed)
        self._event_log = event_log
        self.policy = policy
        self._replies: dict[str, Reply] = {}
        self._announced: str | None = None

    @property
    def pending(self) -> list[Json]:
        return list(self._event_log.state["requests"])

    @property
    def shown(self) -> Json | None:
        """The request to put before a person. One that is a bare id gets a moment for its details to follow."""
        request = next(iter(self.pending), None)
        is_early = request and self._patience.deadline is not None and self._kind(request) is None
        return None if is_early else request

    def _kind(self, request: Json) -> str | None:
        # A bare id is not of the kind `other`: it may turn out to be anything.
        call = self._event_log.transcript.call_of(request)
        return kind_of(call) if call.get("kind") or call.get("title") else None

    def title(self, request: Json) -> str:
        return shortened(title_of(self._event_log.transcript.call_of(request)), 300)

    def ask(self, tool_call: Json, options: object, reply: Reply) -> str:
        request_id = f"r{self._event_log.state['request_count'] + 1}"
        offered = [
            {key: as_text(option.get(key)) for key in ("optionId", "name", "kind")}
            for option in as_objects(options)
        ]
        self._replies[request_id] = reply
        self._event_log.record("permission", request=request_id, tool_call=tool_call, options=offered)
        if self._kind(self.pending[0]) is None and len(self._replies) == 1:
            self._patience.set(_WAIT_FOR_DETAILS)
        if len(self._replies) > _MOST_PENDING:
            self.cancel(request_id)
        return request_id

    def review(self) -> None:
        """Applies the rules. Called again after updates, which may only then say what kind of call it is."""
        for request in self.pending:
            kind = self._kind(request)
            is_allowed = self.policy == "allow" or (self.policy, kind) == ("edits", "edit")
            # Never an allow-always option: agents write those to the user's own settings.
            once = _option_of_kind(request, "allow_once")
            if self.policy == "deny":
                self._settle(request, _option_of_kind(request, "reject_once"), "denied", "--permissions deny")
            elif once and is_allowed:
                self._settle(request, once, "allowed", f"--permissions {self.policy}")
            elif once and kind in self._event_log.state["always"]:
                self._settle(request, once, "allowed", "approve --always")
        if (shown := self.shown) and shown["id"] != self._announced:
            self._announced = shown["id"]
            self._event_log.announce("needs_input", request=self._announced, title=self.title(shown))

    def answer(
        self, allow: bool, request_id: str | None, option_number: int | None, always: bool, by: str
    ) -> Json:
        request = next((request for request in self.pending if request_id in (None, request["id"])), None)
        if request is None:
            which = "no permission request is" if request_id is None else f"request {request_id} is not"
            raise SupError(Code.WRONG_STATE, f"{which} pending; `sup show` says what is")
        options = request["options"]
        if option_number is None:
            option = _option_of_kind(request, "allow_once" if allow else "reject_once")
            if allow and not option:
                raise SupError(
                    Code.UNSUPPORTED, "it offers no way to allow this once; choose with --option N"
                )
        elif 1 <= option_number <= len(options):
            option = options[option_number - 1]
            if not allow and option["kind"].startswith("allow"):
                raise SupError(Code.INVALID, f"option {option_number} allows it; use `sup approve` for that")
            allow = not option["kind"].startswith("reject")
        else:
            raise SupError(Code.INVALID, f"there is no option {option_number}; it offers 1 to {len(options)}")
        kind = kind_of(self._event_log.transcript.call_of(request)) if always and allow else None
        return self._settle(request, option, "allowed" if allow else "denied", by, kind)

    def cancel(self, request_id: str | None = None) -> None:
        for request in self.pending:
            if request_id in (None, request["id"]):
                self._settle(request, None, "cancelled", "sup")

    def _settle(
        self, request: Json, option: Json | None, outcome: str, by: str, always: str | None = None
    ) -> Json:
        answer = {
            "request": request["id"],
            "outcome": outcome,
            "title": self.title(request),
            "option": option["name"] if option else None,
            "by": by,
            "always": always,
        }
        self._event_log.record("answer", **answer)
        self._replies.pop(request["id"])(option)
        return answer
