"""Holds each of an agent's permission requests until a rule or a person answers it."""

from collections.abc import Callable

from sup.protocol.agent import events
from sup.protocol.agent.permission import PermissionOption, PermissionRequest, read_options
from sup.protocol.agent.toolcall import kind_of, title_of
from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.reports import NeedsInput, PermissionAnswer
from sup.protocol.text import shortened
from sup.worker.agent.announcements import Announcements
from sup.worker.agent.event_log import EventLog
from sup.worker.system.loop import Callback, Loop, Timer

# A reply is given the chosen option, or None if the permission request was cancelled.
Reply = Callable[[PermissionOption | None], None]
_WAIT_FOR_DETAILS = 0.5
_MOST_PENDING = 100


class Permissions:
    """Records permission requests and their answers, applies the rules, and announces those left to a person."""

    def __init__(
        self, loop: Loop, event_log: EventLog, announcements: Announcements, policy: str, changed: Callback
    ) -> None:
        self._patience = Timer(loop, changed)
        self._event_log = event_log
        self._announcements = announcements
        self.policy = policy
        self._replies: dict[str, Reply] = {}
        self._announced: str | None = None

    @property
    def pending(self) -> list[PermissionRequest]:
        return list(self._event_log.state.permission_requests)

    @property
    def shown(self) -> PermissionRequest | None:
        """Gives the permission request to put before a person. A bare id gets a moment for its details to follow."""
        asked = next(iter(self.pending), None)
        is_early = asked and self._patience.deadline is not None and self._kind(asked) is None
        return None if is_early else asked

    def _kind(self, asked: PermissionRequest) -> str | None:
        # A bare id is not of the kind `other`: it may turn out to be anything.
        call = self._event_log.transcript.call_of(asked)
        return kind_of(call) if call.get("kind") or call.get("title") else None

    def title(self, asked: PermissionRequest) -> str:
        return shortened(title_of(self._event_log.transcript.call_of(asked)), 300)

    def ask(self, tool_call: Json, options: object, reply: Reply) -> str:
        """Records a permission request, and returns its id. `reply` is called once it is settled."""
        permission_id = f"r{self._event_log.state.permission_request_count + 1}"
        self._replies[permission_id] = reply
        self._event_log.record(
            events.Permission(permission_id=permission_id, tool_call=tool_call, options=read_options(options))
        )
        if self._kind(self.pending[0]) is None and len(self._replies) == 1:
            self._patience.set(_WAIT_FOR_DETAILS)
        if len(self._replies) > _MOST_PENDING:
            self.cancel(permission_id)
        return permission_id

    def review(self) -> None:
        """Applies the rules. It runs again after each update, which may be the first to give a call's kind."""
        for asked in self.pending:
            kind = self._kind(asked)
            is_allowed = self.policy == "allow" or (self.policy, kind) == ("edits", "edit")
            # An allow-always option is never chosen, because agents write those to the user's own settings.
            once = asked.option_of_kind("allow_once")
            if self.policy == "deny":
                self._settle(asked, asked.option_of_kind("reject_once"), "denied", "--permissions deny")
            elif once and is_allowed:
                self._settle(asked, once, "allowed", f"--permissions {self.policy}")
            elif once and kind in self._event_log.state.always_allowed:
                self._settle(asked, once, "allowed", "approve --always")
        if (shown := self.shown) and shown.id != self._announced:
            self._announced = shown.id
            self._announcements.add(NeedsInput(self._announcements.next_number, shown.id, self.title(shown)))

    def answer(
        self, allow: bool, permission_id: str | None, option_number: int | None, always: bool, by: str
    ) -> PermissionAnswer:
        """Applies a person's answer to the permission request with this id, or else to the oldest."""
        asked = next((asked for asked in self.pending if permission_id in (None, asked.id)), None)
        if asked is None:
            which = "no permission request is" if permission_id is None else f"request {permission_id} is not"
            raise SupError(Code.WRONG_STATE, f"{which} pending; `sup show` says what is")
        options = asked.options
        if option_number is None:
            option = asked.option_of_kind("allow_once" if allow else "reject_once")
            if allow and not option:
                raise SupError(
                    Code.UNSUPPORTED, "it offers no way to allow this once; choose with --option N"
                )
        elif 1 <= option_number <= len(options):
            option = options[option_number - 1]
            if not allow and option.kind.startswith("allow"):
                raise SupError(Code.INVALID, f"option {option_number} allows it; use `sup approve` for that")
            allow = not option.kind.startswith("reject")
        else:
            raise SupError(Code.INVALID, f"there is no option {option_number}; it offers 1 to {len(options)}")
        kind = kind_of(self._event_log.transcript.call_of(asked)) if always and allow else None
        return self._settle(asked, option, "allowed" if allow else "denied", by, kind)

    def cancel(self, permission_id: str | None = None) -> None:
        """Cancels the permission request with this id, or else all of them."""
        for asked in self.pending:
            if permission_id in (None, asked.id):
                self._settle(asked, None, "cancelled", "sup")

    def close(self) -> None:
        self._patience.cancel()

    def _settle(
        self,
        asked: PermissionRequest,
        option: PermissionOption | None,
        outcome: str,
        by: str,
        always: str | None = None,
    ) -> PermissionAnswer:
        title, name = self.title(asked), option.name if option else None
        self._event_log.record(
            events.Answer(
                permission_id=asked.id, outcome=outcome, title=title, option=name, by=by, always=always
            )
        )
        self._replies.pop(asked.id)(option)
        return PermissionAnswer(
            request=asked.id, outcome=outcome, title=title, option=name, by=by, always=always
        )
