"""An agent's queue of prompts. Each is a file until its turn, so that it outlives the worker."""

import contextlib
import json
import os

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json, as_object
from sup.protocol.text import shortened
from sup.worker.agent.event_log import EventLog
from sup.worker.agent.handshake import Session

_LONGEST_QUEUE = 1000


def _path(prompt_id: str) -> str:
    return "prompt." + prompt_id.encode().hex()


class Prompts:
    def __init__(self, event_log: EventLog) -> None:
        self._event_log = event_log

    def __len__(self) -> int:
        return len(self._event_log.state["queue"])

    def add(self, prompt_id: str, text: str, attachments: list[Json], sender: str) -> None:
        if len(self) >= _LONGEST_QUEUE:
            raise SupError(
                Code.LIMIT, f"{_LONGEST_QUEUE} prompts are queued already; wait for some to be answered"
            )
        try:
            with open(_path(prompt_id), "w") as file:
                json.dump({"id": prompt_id, "text": text, "attachments": attachments, "by": sender}, file)
        except OSError as error:
            raise SupError(
                Code.STORAGE, f"cannot store the prompt: {error.strerror}; free some space"
            ) from error
        self._event_log.record("queued", id=prompt_id, text=shortened(text, 200))

    def take(self) -> Json:
        """The first prompt. Recording its turn takes it off the queue."""
        entry = self._event_log.state["queue"][0]
        try:
            with open(_path(entry["id"])) as file:
                return dict(json.load(file))
        except (OSError, ValueError):
            return dict(entry) | {"lost": True}  # a power cut took it
        finally:
            with contextlib.suppress(OSError):
                os.unlink(_path(entry["id"]))


def uri_of(attachment: Json) -> str:
    return str(attachment.get("uri") or as_object(attachment.get("resource")).get("uri"))


def content_blocks(prompt: Json, session: Session) -> list[Json]:
    """What the agent does not take whole, it gets as a link."""
    takes = {"image": session.takes_images, "resource": session.takes_files}
    blocks = [{"type": "text", "text": prompt["text"]}] if prompt["text"] else []
    for attachment in prompt["attachments"]:
        link = {
            "type": "resource_link",
            "uri": uri_of(attachment),
            "name": uri_of(attachment).rpartition("/")[2],
        }
        blocks.append(attachment if takes.get(attachment.get("type")) else link)
    return blocks
