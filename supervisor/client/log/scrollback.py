"""For a viewer that stays open: news of the table and of logs, and reads that cost the same for any log."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence

from sup.protocol.agent.log import checkpoint_before, is_event, last_place
from sup.protocol.agent.toolcall import text_of
from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json, at_path
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import Frame, Gap, LogReader, Place, end_of, frames_backwards
from sup.protocol.task import Task, task_number
from sup.protocol.taskfiles import TaskFiles
from sup.supervisor.client.connection import Connection, StartPolicy, SupervisorStopped

PRINTED = (Stream.STDOUT, Stream.STDERR)
_LONGEST_MESSAGE = 2000  # in events
_RECENT_EVENTS = 150


def log_directory(connection: Connection, id: str) -> str:
    return connection.home.task_directory(task_number(id) or 0)


def record_of(connection: Connection, id: str) -> Task | None:
    """None once it is removed. Unlike `Client.get`, this does not undo a `sup daemon stop`."""
    try:
        return Task(**connection.call("get", StartPolicy.AFTER_CRASH, id=id))
    except SupError as error:
        if error.code != Code.NOT_FOUND:
            raise
        return None


def latest_event(connection: Connection) -> int:
    return int(connection.call("events", StartPolicy.AFTER_CRASH, since=None, wait=False)["seq"])


def event_batches(connection: Connection, since: int) -> Iterator[list[Json] | None]:
    """None stands for a supervisor that was stopped, and any batch after it for one that runs again."""
    is_stopped = False
    while True:
        try:
            batch = connection.call("events", StartPolicy.FOLLOWING, since=since, wait=not is_stopped)
        except SupervisorStopped:
            if not is_stopped:
                yield None
            is_stopped = True
        else:
            since, is_stopped = batch["seq"], False
            yield batch["events"]


def attempt_start(directory: str, attempt: int) -> int | None:
    """Where its output starts in the log; None if it has not started."""
    mark = TaskFiles(directory, attempt).read_mark()
    return mark.log_start if mark else None


def log_changes(connection: Connection, task: Task) -> Iterator[None]:
    """Yields whenever the log may have grown, for as long as the task or its leftovers can write to it."""
    directory = log_directory(connection, task.id)
    while True:
        position = end_of(directory).position
        yield
        if not (task.live or task.leftovers):
            return
        with contextlib.suppress(SupervisorStopped):
            known = {"id": task.id, "status": task.status, "detail": task.detail}
            task = Task(**connection.call("follow", StartPolicy.FOLLOWING, position=position, **known))


def conversation_tail(directory: str, events: int) -> tuple[Place, int]:
    """Where to start reading for at least so many events, and the position from which messages are whole.

    Markdown that is taken up in the middle of a code block comes out inverted.
    """

    def is_boundary(following: int, frame: Frame) -> bool:
        return following >= events and (
            is_event(frame, "prompt") or b'"tool_call"' in frame.data or following > events + _LONGEST_MESSAGE
        )

    whole_from = last_place(directory, is_boundary).position
    start = checkpoint_before(directory, position=whole_from + 1)
    return start, whole_from if start.position else 0


def latest_text(directory: str, length: int) -> str:
    """The end of what an agent said last."""
    text = ""
    for _, frame in itertools.islice(frames_backwards(directory, [Stream.AGENT]), _RECENT_EVENTS):
        event = json.loads(frame.data)
        kind = at_path(event, "update.sessionUpdate") or event["type"]
        if kind == "agent_message_chunk":
            text = text_of(event["update"].get("content")) + text
        if len(text) >= length or (text.strip() and kind in ("prompt", "tool_call")):
            break
    return text[-length:]


def printed_before(directory: str, position: int, size: int) -> tuple[int, Sequence[Frame | Gap]]:
    """What ends at the position, and where it starts: whole lines of about `size` bytes, or a gap."""
    start, frames = max(position - size, 0), list[Frame]()
    reader = LogReader(directory, Place(start), position)
    for frame in reader.read(PRINTED):
        if not isinstance(frame, Gap):
            frames.append(frame._replace(data=frame.data[: position - frame.position]))
        elif reader.place.position < position:
            start, frames = reader.place.position, []
        else:
            start = _end_of_first_part(directory, position)
            return start, [Gap(position - start)]
    if start and start == position - size:
        start += b"".join(frame.data for frame in frames).find(b"\n", 0, -1) + 1
    return start, [
        frame._replace(position=frame.position + cut, data=frame.data[cut:])
        for frame in frames
        if (cut := max(start - frame.position, 0)) < len(frame.data)
    ]


def _end_of_first_part(directory: str, before: int) -> int:
    end = 0
    for frame in LogReader(directory, None, before).read(PRINTED):
        if isinstance(frame, Gap):
            break
        end = frame.position + len(frame.data)
    return end
