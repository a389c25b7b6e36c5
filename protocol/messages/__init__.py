"""Declares the messages between sup's processes, by subject. Each request stands beside its reply."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, Generic, TypeVar, dataclass_transform, get_args

_Reply = TypeVar("_Reply")


@dataclass_transform(eq_default=False)
class Request(Generic[_Reply]):
    """Ties a request to its reply, so that the client and the handler are checked against the same type.

    Each subclass becomes a dataclass. One that `reads_only` changes nothing that a caller would have to look up
    before trying again.
    """

    op: ClassVar[str]
    reply_type: ClassVar[Any]
    reads_only: ClassVar[bool]

    def __init_subclass__(cls, op: str = "", reads_only: bool = False) -> None:
        super().__init_subclass__()
        cls.op, cls.reads_only = op, reads_only
        (cls.reply_type,) = get_args(cls.__orig_bases__[-1])  # type: ignore[attr-defined]
        dataclass(cls, eq=False, repr=False)


class Sending(Enum):
    """Says how a request bears with a host that is slow, or whose link breaks."""

    AGAIN = auto()  # It is sent again on the next link.
    ONCE = auto()  # A second one would be a second deed.
    GLANCE = auto()  # Its caller can do without the answer, and so gives up after a few seconds.
    WAIT = auto()  # It sits out a host that stays away.


class TaskRequest(Request[_Reply]):
    """Is about one task, and so goes to the host that has that task."""

    sending: ClassVar[Sending] = Sending.AGAIN

    id: str
