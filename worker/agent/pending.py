"""Keeps an agent's permission requests and questions in one line, and passes a person's answers to them."""

from collections.abc import Callable
from typing import NamedTuple

from sup.protocol.agent.permission import PermissionRequest
from sup.protocol.agent.question import Question
from sup.protocol.errors import Code, SupError
from sup.protocol.messages import orders
from sup.protocol.messages.reports import NeedsInput, PermissionAnswer
from sup.worker.agent.announcements import Announcements
from sup.worker.agent.permissions import Permissions
from sup.worker.agent.questions import Questions, title_of_question

AnswerOrder = orders.AnswerPermission | orders.AnswerQuestion
_MOST_PENDING = 100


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
