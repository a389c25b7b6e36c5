"""Finds the handler of a request."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from sup.protocol.errors import Code, SupError
from sup.protocol.messages import Request, TaskRequest
from sup.protocol.wire import Envelope
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.forwarding import forward, must_forward
from sup.supervisor.daemon.server import OTHER_CODE_REMEDY, Waiting, read_arguments

_Reply = TypeVar("_Reply")
_Function = Callable[[Call, Any], _Reply | Waiting[_Reply]]


class Handler(NamedTuple):
    kind: type[Request[Any]]
    function: Callable[[Call, Any], object]


HANDLERS: dict[str, Handler] = {}


def handles(kind: type[Request[_Reply]]) -> Callable[[_Function[_Reply]], _Function[_Reply]]:
    """Registers a function for a request. mypy checks that it gives the reply which the request declares."""

    def register(function: _Function[_Reply]) -> _Function[_Reply]:
        HANDLERS[kind.op] = Handler(kind, function)
        return function

    return register


def dispatch(call: Call, envelope: Envelope) -> object:
    handler = HANDLERS.get(envelope.op)
    if handler is None:
        raise SupError(Code.BAD_MESSAGE, f"unknown operation {envelope.op[:40]!r}; {OTHER_CODE_REMEDY}")
    request = read_arguments(handler.kind, envelope, strict=True)
    if isinstance(request, TaskRequest) and must_forward(call, request):
        return forward(call, request)
    return handler.function(call, request)
