"""Declares what a supervisor and its relay on another host say to each other over one ssh link.

Both ends are of one build, so this is no released format. Tasks are named by their numbers on that host.
"""

import json
import struct
from dataclasses import dataclass, field
from typing import Any, Literal

from sup.protocol import codec
from sup.protocol.codec import Json
from sup.protocol.errors import Fault
from sup.protocol.hosts import Route
from sup.protocol.jobspec import JobSpec
from sup.protocol.messages import Request
from sup.protocol.messages.groups import GroupSettings
from sup.protocol.messages.queries import TaskDetails
from sup.protocol.task import Task

# The relay prints this first. What a login script prints comes before it, and nothing is sent until then.
MARKER = b"\nsup-relay-ready\n"
# A frame has the lengths of its message and of its data, and then those two.
HEADER = struct.Struct("<II")
LARGEST_MESSAGE = 64 * 1024 * 1024
LARGEST_DATA = 256 * 1024


@dataclass
class HandedJob:
    """Holds a job with the number and the token of its row in the mirror."""

    number: int
    token: str
    spec: JobSpec
    is_killed: bool


class HandOver(Request[dict[str, Fault]], op="hand_over"):
    """Stores each job that is not stored yet. The reply says, by their ids, why some were refused."""

    jobs: list[HandedJob]
    environment: dict[str, str]
    notices: list[str] = field(default_factory=list)  # These are about that environment.


@dataclass
class HomeFacts:
    """Describes a mirrored home to its relay."""

    id: str
    seq: int
    numbers: list[int]
    with_processes: list[int]


class DescribeHome(Request[HomeFacts], op="describe_home", reads_only=True):
    """Asks for the home's id, and for what is in it."""


@dataclass
class TaskNews:
    """Holds all that a mirror keeps of a task. The spec comes only with the first news."""

    task: Task
    details: TaskDetails
    token: str
    spec: JobSpec | None = None


@dataclass
class NewsBatch:
    """Holds the events up to the number `seq`, and the tasks that they are about."""

    events: list[Json]
    seq: int
    has_more: bool
    tasks: list[TaskNews]
    # This says that later changes could not be stored, as on a full disk, and so have no events yet.
    is_behind: bool = False


class ReadNews(Request[NewsBatch], op="news", reads_only=True):
    """Asks for the events after number `since` with their tasks, and for the tasks with these numbers."""

    since: int | None
    numbers: list[int]


# These go to the relay.


@dataclass
class RelayHello:
    """Says how far the mirror of the far home with this id has got, and which of its tasks it takes for live."""

    home_id: str | None
    cursor: int
    active: list[int]
    route: Route
    type: Literal["hello"] = "hello"


@dataclass
class RelayPing:
    type: Literal["ping"] = "ping"


@dataclass
class RelayRequest:
    """Carries a request. It is answered once the mirror has all that has happened to the tasks in `about`."""

    id: str
    op: str
    args: Json
    about: list[int]
    type: Literal["call"] = "call"


@dataclass
class Sizes:
    """Says how much of each segment of a task's log the mirror has."""

    number: int
    sizes: dict[str, int]
    type: Literal["sizes"] = "sizes"


ToRelay = RelayHello | RelayPing | RelayRequest | Sizes

# These come from the relay.


@dataclass
class RelayWelcome:
    """Names the far home. `missing` has the tasks of the `RelayHello` that it does not know."""

    home_id: str
    cursor: int
    highest: int  # This is the highest number of a task that was started from here.
    missing: list[int]
    type: Literal["welcome"] = "welcome"


@dataclass
class RelayPong:
    type: Literal["pong"] = "pong"


@dataclass
class RelayReply:
    id: str
    result: Any = None
    error: Fault | None = None
    notices: list[str] = field(default_factory=list)
    type: Literal["reply"] = "reply"


@dataclass
class Found:
    """Introduces a task that the mirror may not know. It comes before all else about that task."""

    number: int
    token: str
    spec: JobSpec
    parent: int | None
    type: Literal["found"] = "found"


@dataclass
class AskSizes:
    number: int
    type: Literal["ask_sizes"] = "ask_sizes"


@dataclass
class LogData:
    """Says where in a task's log the frame's data belongs."""

    number: int
    segment: str
    offset: int
    type: Literal["log_data"] = "log_data"


@dataclass
class LogState:
    """Follows the data up to the position `end`. It names the segments that are left, and where attempts start."""

    number: int
    end: int | None
    segments: list[str]
    attempts: list[tuple[int, int]]
    type: Literal["log_state"] = "log_state"


@dataclass
class TaskUpdate:
    """Holds a task's record and its new events. It follows all output that the task had printed by then."""

    news: TaskNews
    events: list[Json]
    type: Literal["update"] = "update"


@dataclass
class HostGroups:
    groups: list[GroupSettings]
    type: Literal["groups"] = "groups"


@dataclass
class EventCursor:
    """Says that every event up to this number has been sent."""

    seq: int
    type: Literal["cursor"] = "cursor"


@dataclass
class Remark:
    """Holds a sentence for the user, such as why the relay cannot go on."""

    text: str
    type: Literal["remark"] = "remark"


FromRelay = (
    RelayWelcome
    | RelayPong
    | RelayReply
    | Found
    | AskSizes
    | LogData
    | LogState
    | TaskUpdate
    | HostGroups
    | EventCursor
    | Remark
)


def frame(message: ToRelay | FromRelay, data: bytes = b"") -> bytes:
    text = codec.encode(message).encode("ascii")
    return b"".join((HEADER.pack(len(text), len(data)), text, data))


class Frames:
    """Splits a stream into messages, each with its data."""

    def __init__(self, kind: object) -> None:
        self._read = codec.reader(kind)
        self.buffer = bytearray()

    def take(self) -> tuple[Any, bytes] | None:
        """Gives the next whole frame, if there is one. Raises ValueError for one that is not well formed."""
        if len(self.buffer) < HEADER.size:
            return None
        text_size, data_size = HEADER.unpack_from(self.buffer)
        if text_size > LARGEST_MESSAGE or data_size > LARGEST_DATA:
            raise ValueError("a frame is too large")
        middle = HEADER.size + text_size
        if len(self.buffer) < middle + data_size:
            return None
        text = self.buffer[HEADER.size : middle]
        data = bytes(memoryview(self.buffer)[middle : middle + data_size])
        del self.buffer[: middle + data_size]
        try:
            return self._read(json.loads(text, parse_constant=_refuse_constant)), data
        except RecursionError as error:
            raise ValueError("a message is nested too deeply") from error


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is no number")
