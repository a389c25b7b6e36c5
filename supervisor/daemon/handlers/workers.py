"""What workers tell the supervisor. None of these is answered."""

from sup.protocol.jsonvalues import Json
from sup.supervisor.daemon.handlers.call import Call
from sup.worker.system.identity import Identity


def spare(call: Call, worker: list[float]) -> None:
    if identity := Identity.load(worker):
        call.supervisor.spares.connected(identity, call.envelope.peer)


def report(call: Call, report: Json) -> None:
    call.crew.hear_report(call.envelope.peer, report)


def answer(call: Call, token: str, request: str, answer: Json) -> None:
    call.crew.hear_answer(token, request, answer)


def grew(call: Call, token: str) -> None:
    call.crew.hear_growth(token)
