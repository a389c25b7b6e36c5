"""Keeps an agent's permission requests and questions in one line, and passes a person's answers to them."""

from collections.abc import Callable
from typing import NamedTuple

from sup.protocol.agent import events
from sup.protocol.agent.permission import ALLOW_OR_DENY, PermissionOption, PermissionRequest
from sup.protocol.agent.question import Question, Value, read_answer, read_fields, spell
from sup.protocol.codec import Json, as_text
from sup.protocol.errors import Code, SupError
from sup.protocol.messages import orders
from sup.protocol.messages.reports import NeedsInput, PermissionAnswer, ToolDecided
from sup.protocol.task import QUESTION_PREFIX
from sup.protocol.text import shortened
from sup.worker.agent.event_log import Announcements, EventLog
from sup.worker.agent.permissions import Permissions

# A reply is given the result of `elicitation/create`.
Reply = Callable[[Json], None]
AnswerOrder = orders.AnswerPermission | orders.AnswerQuestion
_MOST_PENDING = 100


def title_of_question(question: Question) -> str:
    return shortened(question.message, 300) or "a question"


class Questions:
    """Records questions and their answers."""

    def __init__(self, event_log: EventLog) -> None:
        self._event_log = event_log
        self._replies: dict[str, Reply] = {}

    @property
    def pending(self) -> list[Question]:
        return list(self._event_log.state.questions)

    def ask(self, params: Json, reply: Reply) -> str:
        """Records a question, and returns its id. `reply` is called once it is settled."""
        question_id = f"{QUESTION_PREFIX}{self._event_log.state.request_count + 1}"
        self._replies[question_id] = reply
        message, fields = as_text(params.get("message")), read_fields(params.get("requestedSchema"))
        self._event_log.record(events.QuestionAsked(id=question_id, message=message, fields=fields))
        return question_id

    def answer(self, question: Question, typed: list[str], by: str) -> PermissionAnswer:
        values = read_answer(question, typed)
        result = {"action": "accept", "content": values}
        return self._close(question, result, "answered", by, _in_words(question, values))

    def decline(self, question: Question, by: str) -> PermissionAnswer:
        return self._close(question, {"action": "decline"}, "declined", by)

    def cancel(self, question: Question) -> None:
        self._close(question, {"action": "cancel"}, "cancelled", "sup")

    def _close(
        self, question: Question, result: Json, outcome: str, by: str, words: str | None = None
    ) -> PermissionAnswer:
        title = title_of_question(question)
        answer = self._event_log.record_answer(
            events.RequestAnswered(
                permission_id=question.id, outcome=outcome, title=title, option=words, by=by, always=None
            )
        )
        self._replies.pop(question.id)(result)
        return answer


def _in_words(question: Question, values: dict[str, Value]) -> str:
    """Names each field with its value, so that the user sees it if a value went to the wrong one."""
    given = [f"{field.title}: {spell(values[field.key])}" for field in question.fields if field.key in values]
    return shortened("; ".join(given), 1000)


class ShownRequest(NamedTuple):
    """Names the request that a person is to answer next."""

    id: str
    title: str


class Pending:
    """Holds all that an agent waits for a person to answer, oldest first."""

    def __init__(self, permissions: Permissions, questions: Questions, announcements: Announcements) -> None:
        self.permissions = permissions
        self.questions = questions
        self._announcements = announcements
        self._announced: str | None = None

    @property
    def all(self) -> list[PermissionRequest | Question]:
        requests: list[PermissionRequest | Question] = [*self.permissions.pending, *self.questions.pending]
        return sorted(requests, key=lambda request: int(request.id[1:]))

    @property
    def shown(self) -> ShownRequest | None:
        """Gives the oldest request, unless that is a bare one whose details may still follow."""
        match next(iter(self.all), None):
            case Question() as question:
                return ShownRequest(question.id, title_of_question(question))
            case PermissionRequest(is_shown=True) as asked:
                return ShownRequest(asked.id, self.permissions.title(asked))
        return None

    def review(self) -> None:
        """Applies the limit and the rules, and announces the request that is then left to a person."""
        for request in self.all[_MOST_PENDING:]:
            self.cancel(request.id)
        self.permissions.review()
        if (shown := self.shown) and shown.id != self._announced:
            self._announced = shown.id
            self._announcements.add(NeedsInput(self._announcements.next_number, shown.id, shown.title))

    def cancel(self, request_id: str | None = None) -> None:
        """Cancels the request with this id, or else all of them."""
        for request in self.all:
            if request_id not in (None, request.id):
                continue
            if isinstance(request, Question):
                self.questions.cancel(request)
            else:
                self.permissions.cancel(request)

    def answer(
        self, order: AnswerOrder, queue_reason: Callable[[orders.AnswerPermission], None]
    ) -> PermissionAnswer:
        """Carries out an answer. A reason is queued only once the refusal is sure to work, and before it."""
        named = order.question_id if isinstance(order, orders.AnswerQuestion) else order.permission_id
        # Values can only be meant for a question, even if a permission request is older.
        candidates = (
            [*self.questions.pending, *self.all] if isinstance(order, orders.AnswerQuestion) else self.all
        )
        request = next((request for request in candidates if named in (None, request.id)), None)
        if request is None:
            what = "question" if isinstance(order, orders.AnswerQuestion) else "permission request"
            which = f"no {what} is" if named is None else f"request {named} is not"
            raise SupError(Code.WRONG_STATE, f"{which} pending; `sup show` says what is")
        if isinstance(request, Question):
            return self._answer_question(request, order, queue_reason)
        if isinstance(order, orders.AnswerQuestion):
            raise SupError(
                Code.WRONG_STATE, f"{request.id} is a permission request; use `sup approve` or `sup deny`"
            )
        decision = self.permissions.decide(request, order.allow, order.option, order.always, order.exact)
        queue_reason(order)
        return self.permissions.settle(decision, order.by)

    def _answer_question(
        self, question: Question, order: AnswerOrder, queue_reason: Callable[[orders.AnswerPermission], None]
    ) -> PermissionAnswer:
        match order:
            case orders.AnswerQuestion():
                return self.questions.answer(question, order.values, order.by)
            case orders.AnswerPermission(allow=False, option=None):
                queue_reason(order)
                return self.questions.decline(question, order.by)
        raise SupError(
            Code.WRONG_STATE,
            f"{question.id} is a question; `sup answer` answers it, and `sup deny` declines it",
        )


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
