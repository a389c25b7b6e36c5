"""Queues an agent's prompts, and turns each into the content blocks that the agent is sent."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field

from sup.protocol import codec
from sup.protocol.agent import events
from sup.protocol.agent.state import QueuedPrompt
from sup.protocol.codec import Json, as_text
from sup.protocol.errors import Code, SupError
from sup.protocol.files import Directory
from sup.protocol.messages import orders
from sup.protocol.messages.reports import TakenPrompts, take_from_end, taken_form, uri_of
from sup.protocol.text import shortened
from sup.worker.agent.event_log import EventLog
from sup.worker.agent.handshake import OpenSession
from sup.worker.faults import explain_unusable

_LONGEST_QUEUE = 1000


@dataclass(frozen=True)
class PendingPrompt:
    """Holds a prompt as it is stored. Attachments are content blocks of the Agent Client Protocol."""

    id: str
    text: str
    attachments: list[Json]
    by: str
    is_from_merge: bool = False
    is_from_person: bool = False  # The task's own prompt is not, since each restart brings that again.


@dataclass(frozen=True)
class LostPrompt:
    """Holds what the log says of a queued prompt whose file is missing or damaged, as after a power cut."""

    id: str
    text: str
    attachments: list[Json] = field(default_factory=list)


def _file_name(prompt_id: str) -> str:
    return "prompt." + prompt_id.encode().hex()


class Prompts:
    """Keeps each prompt in a file until its turn, so that the queue outlives the worker."""

    def __init__(self, directory: Directory, event_log: EventLog) -> None:
        self._directory = directory
        self._event_log = event_log

    def __len__(self) -> int:
        return len(self._event_log.state.queue)

    def add(self, prompt: PendingPrompt, goes_first: bool = False) -> None:
        if len(self) >= _LONGEST_QUEUE:
            raise SupError(
                Code.LIMIT, f"{_LONGEST_QUEUE} prompts are queued already; wait for some to be answered"
            )
        try:
            with self._directory.open(_file_name(prompt.id), "wb") as file:
                file.write(codec.encode(prompt).encode("ascii"))
        except OSError as error:
            self._delete(prompt.id)
            cause = explain_unusable(error, self._directory.path)
            raise SupError(Code.STORAGE, f"cannot store the prompt: {cause}") from error
        self._event_log.record(
            events.Enqueued(id=prompt.id, text=shortened(prompt.text, 200), goes_first=goes_first)
        )

    def take(self) -> PendingPrompt | LostPrompt:
        """Reads the first prompt and deletes its file. It leaves the queue when its turn is recorded."""
        prompt = self._read(self._event_log.state.queue[0])
        self._delete(prompt.id)
        return prompt

    def first_from_person(self, may_pass_others: bool) -> str | None:
        """Gives the id of the first prompt if a person has sent it, or else perhaps that of a later one."""
        queue = self._event_log.state.queue
        prompts = map(self._read, queue if may_pass_others else queue[:1])
        return next(
            (each.id for each in prompts if isinstance(each, PendingPrompt) and each.is_from_person), None
        )

    def take_back(self, order: orders.TakeBack, may_take: Callable[[str], bool]) -> TakenPrompts:
        """Drops queued prompts from the end, of those whose ids `may_take` allows, and gives them."""
        queue = [queued for queued in self._event_log.state.queue if may_take(queued.id)]
        taken = take_from_end((taken_form(self._read(queued)) for queued in reversed(queue)), order.only_last)
        if ids := [prompt["id"] for prompt in taken["prompts"]]:
            self._event_log.record(events.TakenBack(ids=ids, by=order.by))
        for prompt_id in ids:
            self._delete(prompt_id)
        return taken

    def _read(self, queued: QueuedPrompt) -> PendingPrompt | LostPrompt:
        try:
            with self._directory.open(_file_name(queued.id), "rb") as file:
                return codec.decode(PendingPrompt, json.load(file))
        except (OSError, ValueError, RecursionError):
            return LostPrompt(queued.id, queued.text)

    def _delete(self, prompt_id: str) -> None:
        with contextlib.suppress(OSError):
            self._directory.delete(_file_name(prompt_id))


def content_blocks(prompt: PendingPrompt, session: OpenSession) -> list[Json]:
    """Builds the blocks of a prompt. An attachment of a kind that the agent does not take becomes a link."""
    takes = {"image": session.takes_images, "resource": session.takes_files}
    blocks = [{"type": "text", "text": prompt.text}] if prompt.text else []
    for attachment in prompt.attachments:
        link = {
            "type": "resource_link",
            "uri": uri_of(attachment),
            "name": uri_of(attachment).rpartition("/")[2],
        }
        blocks.append(attachment if takes.get(as_text(attachment.get("type"))) else link)
    return blocks
