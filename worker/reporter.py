"""A worker's side of the conversation: reports of its state, and answers to requests."""

import contextlib
import os
import signal
import traceback
from collections.abc import Callable

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.worker.link import Link
from sup.worker.system.diagnostics import warn
from sup.worker.system.loop import Loop, Timer

_REMEMBERED_ANSWERS = 1024
_ANSWERS_IN_RECORD = 8
_GOODBYE_PATIENCE = 1.0


class Reporter:
    def __init__(
        self, loop: Loop, link: Link, token: str, state: Callable[[], Json], handle: Callable[[Json], Json]
    ) -> None:
        self._loop = loop
        self._link = link
        self._token = token
        self._state = state
        self._handle = handle
        self._count = 0
        self._answers: dict[str, Json] = {}
        self._timer = Timer(loop, self.report)
        self._written_to = 0
        self._watched_position: int | None = None
        link.on_message = self._receive
        loop.on_signal(signal.SIGUSR1, self._reconnect)

    def snapshot(self) -> Json:
        self._count += 1
        return self._state() | {"token": self._token, "count": self._count}

    def record(self) -> Json:
        """The exit record. A request that caused the end must not look undelivered."""
        return self.snapshot() | {"answers": dict(list(self._answers.items())[-_ANSWERS_IN_RECORD:])}

    def report(self) -> None:
        self._timer.cancel()
        if not self._link.send("worker.report", report=self.snapshot()):
            self._timer.set(1)

    def report_within(self, delay: float) -> None:
        self._timer.set_within(delay)

    def log_reached(self, position: int) -> None:
        self._written_to = position
        if self._watched_position is not None and position > self._watched_position:
            self._watched_position = None
            self._link.send("worker.grew", token=self._token)

    def leave(self) -> None:
        """The exit record is on disk, so the goodbye is awaited only to flush the socket."""
        self.report()
        self._loop.later(_GOODBYE_PATIENCE, lambda: os._exit(0))

    def _reconnect(self) -> None:
        self._link.reconnect()
        self.report()

    def _receive(self, message: Json) -> None:
        if message["op"] == "goodbye":
            os._exit(0)
        elif message["op"] == "watch":
            self._watched_position = message["position"]
            self.log_reached(self._written_to)
        elif "id" in message:
            self._answer(message)
        else:
            with contextlib.suppress(SupError):  # a mere notice, which nobody waits on
                self._handle(message)

    def _answer(self, request: Json) -> None:
        # Requests are sent again until answered, and each must act once.
        if request["id"] not in self._answers:
            try:
                self._answers[request["id"]] = {"result": self._handle(request)}
            except SupError as error:
                self._answers[request["id"]] = {"error": error.to_dict()}
            except Exception as error:
                warn(traceback.format_exc())  # and answer all the same, or the asker would wait for ever
                self._answers[request["id"]] = {
                    "error": SupError(Code.INTERNAL, f"its worker failed: {error!r}").to_dict()
                }
            if len(self._answers) > _REMEMBERED_ANSWERS:
                del self._answers[next(iter(self._answers))]
        if self._timer.deadline is not None:
            self.report()  # whoever gets the answer must find its effect in the table
        self._link.send(
            "worker.answer", token=self._token, request=request["id"], answer=self._answers[request["id"]]
        )
