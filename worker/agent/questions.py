"""Holds each of an agent's questions until a person answers it. No rule ever does."""

from collections.abc import Callable

from sup.protocol.agent import events
from sup.protocol.agent.question import Question, Value, read_answer, read_fields, spell
from sup.protocol.jsonvalues import Json, as_text
from sup.protocol.messages.reports import PermissionAnswer
from sup.protocol.task import QUESTION_PREFIX
from sup.protocol.text import shortened
from sup.worker.agent.event_log import EventLog

# A reply is given the result of `elicitation/create`.
Reply = Callable[[Json], None]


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
