"""Sends an attempt's reports, and answers each order once."""

from collections.abc import Callable
from typing import Protocol

from sup.protocol.errors import Code, Fault, SupError
from sup.protocol.messages.reports import Answer, LogGrew, OrderAnswered, Report, StateChanged, WorkerMessage
from sup.worker.system.loop import Loop, Timer, explain_fault

_REMEMBERED_ANSWERS = 1024
_ANSWERS_IN_RECORD = 8


class Sender(Protocol):
    """Takes messages to the supervisor, through a socket or through files."""

    def send(self, message: WorkerMessage) -> None: ...


class Reporter:
    """Numbers the reports and decides when each goes out. `describe` builds the one with a given count."""

    def __init__(self, loop: Loop, link: Sender, token: str, describe: Callable[[int], Report]) -> None:
        self._link = link
        self._token = token
        self._describe = describe
        self._count = 0
        self._answers: dict[str, Answer] = {}
        self._timer = Timer(loop, self.report)
        self._written_to = 0
        self._watched_position: int | None = None

    def exit_record(self) -> Report:
        """Adds the latest answers to a report, so that an order which caused the end does not look undelivered."""
        record = self._next_report()
        record.answers = dict(list(self._answers.items())[-_ANSWERS_IN_RECORD:])
        return record

    def report(self) -> None:
        self._timer.cancel()
        self._link.send(StateChanged(self._next_report()))

    def report_within(self, delay: float) -> None:
        self._timer.set_within(delay)

    def watch(self, position: int) -> None:
        """Sends one `LogGrew` as soon as the log has passed the position."""
        self._watched_position = position
        self.log_reached(self._written_to)

    def log_reached(self, position: int) -> None:
        self._written_to = position
        if self._watched_position is not None and position > self._watched_position:
            self._watched_position = None
            self._link.send(LogGrew(self._token))

    def answer(self, order_id: str, carry_out: Callable[[], Answer]) -> None:
        """Carries out a new order, and repeats the answer to one that has been sent again."""
        if order_id not in self._answers:
            try:
                self._answers[order_id] = carry_out()
            except SupError as error:
                self._answers[order_id] = Answer(error=Fault.of(error))
            except Exception as error:
                # The order is answered all the same, or whoever gave it would wait for ever.
                self._answers[order_id] = Answer(error=Fault(Code.INTERNAL, explain_fault(error)))
                self._link.send(OrderAnswered(self._token, order_id, self._answers[order_id]))
                raise
            if len(self._answers) > _REMEMBERED_ANSWERS:
                del self._answers[next(iter(self._answers))]
        if self._timer.deadline is not None:
            self.report()  # Whoever gets the answer must find its effect in the table.
        self._link.send(OrderAnswered(self._token, order_id, self._answers[order_id]))

    def close(self) -> None:
        self._timer.cancel()

    def _next_report(self) -> Report:
        self._count += 1
        return self._describe(self._count)
