"""Chooses the queued prompts that one order takes back, whether a worker or the supervisor holds them."""

from collections.abc import Iterable
from typing import Protocol

from sup.protocol.jobspec import INPUT_LIMIT
from sup.protocol.jsonvalues import Json, as_object
from sup.protocol.messages.reports import TakenPrompt, TakenPrompts
from sup.protocol.wire import text_size


class StoredPrompt(Protocol):
    """Lists what a prompt has, both as an order and in a worker's queue."""

    @property
    def id(self) -> str: ...

    @property
    def text(self) -> str: ...

    @property
    def attachments(self) -> list[Json]: ...


def uri_of(attachment: Json) -> str:
    return str(attachment.get("uri") or as_object(attachment.get("resource")).get("uri"))


def taken_form(prompt: StoredPrompt) -> TakenPrompt:
    return TakenPrompt(id=prompt.id, text=prompt.text, files=list(map(uri_of, prompt.attachments)))


def take_from_end(last_first: Iterable[TakenPrompt], only_last: bool) -> TakenPrompts:
    """Takes as many prompts as one message can carry, which is at least one."""
    taken: list[TakenPrompt] = []
    size = 0
    for prompt in last_first:
        size += text_size(prompt["text"])
        if taken and (only_last or size > INPUT_LIMIT):
            return TakenPrompts(prompts=taken[::-1], has_more=not only_last)
        taken.append(prompt)
    return TakenPrompts(prompts=taken[::-1], has_more=False)
