"""Queues an agent's prompts, and turns each into the content blocks that the agent is sent."""

import contextlib
import json
from dataclasses import dataclass

from sup.protocol import codec
from sup.protocol.agent import events
from sup.protocol.directory import Directory
from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json, as_object, as_text
from sup.protocol.text import shortened
from sup.worker.agent.event_log import EventLog
from sup.worker.agent.handshake import Session
from sup.worker.faults import explain_unusable

_LONGEST_QUEUE = 1000


@dataclass(frozen=True)
class Prompt:
    """Holds a prompt as it is stored. Attachments are content blocks of the Agent Client Protocol."""

    id: str
    text: str
    attachments: list[Json]
    by: str


@dataclass(frozen=True)
class LostPrompt:
    """Holds what the log says of a queued prompt whose file is missing or damaged, as after a power cut."""

    id: str
    text: str


def _file_name(prompt_id: str) -> str:
    return "prompt." + prompt_id.encode().hex()


class Prompts:
    """Keeps each prompt in a file until its turn, so that the queue outlives the worker."""

    def __init__(self, directory: Directory, event_log: EventLog) -> None:
        self._directory = directory
        self._event_log = event_log

    def __len__(self) -> int:
        return len(self._event_log.state.queue)

    def add(self, prompt: Prompt) -> None:
        if len(self) >= _LONGEST_QUEUE:
            raise SupError(
                Code.LIMIT, f"{_LONGEST_QUEUE} prompts are queued already; wait for some to be answered"
            )
        try:
            with self._directory.open(_file_name(prompt.id), "wb") as file:
                file.write(codec.encode(prompt).encode("ascii"))
        except OSError as error:
            with contextlib.suppress(OSError):
                self._directory.delete(_file_name(prompt.id))
            cause = explain_unusable(error, self._directory.path)
            raise SupError(Code.STORAGE, f"cannot store the prompt: {cause}") from error
        self._event_log.record(events.Queued(id=prompt.id, text=shortened(prompt.text, 200)))

    def take(self) -> Prompt | LostPrompt:
        """Reads the first prompt and deletes its file. It leaves the queue when its turn is recorded."""
        queued = self._event_log.state.queue[0]
        name = _file_name(queued.id)
        try:
            with self._directory.open(name, "rb") as file:
                return codec.decode(Prompt, json.load(file))
        except (OSError, ValueError, RecursionError):
            return LostPrompt(queued.id, queued.text)
        finally:
            with contextlib.suppress(OSError):
                self._directory.delete(name)


def uri_of(attachment: Json) -> str:
    return str(attachment.get("uri") or as_object(attachment.get("resource")).get("uri"))


def content_blocks(prompt: Prompt, session: Session) -> list[Json]:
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
