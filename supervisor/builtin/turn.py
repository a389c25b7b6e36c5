"""Runs a turn: asks the model, runs the tools that it calls, and asks again until it calls none."""

import os
import threading
from collections import Counter
from collections.abc import Iterator

from sup.protocol.agent.content import text_of
from sup.protocol.jsonrpc import INTERNAL_ERROR, RpcError
from sup.protocol.jsonvalues import Json, as_text, at_path
from sup.protocol.wire import new_id
from sup.supervisor.builtin.answer import ModelAnswer
from sup.supervisor.builtin.calls import CallRunner
from sup.supervisor.builtin.conversation import StoredConversation
from sup.supervisor.builtin.errors import ModelError
from sup.supervisor.builtin.model import Completion, Endpoint
from sup.supervisor.builtin.repairs import Repair, repairs_for, well_formed, without_unanswered
from sup.supervisor.builtin.user import User
from sup.supervisor.tools.catalog import INSTRUCTIONS

_MOST_STEPS = 50


class ModelTurn:
    """Answers one prompt. Another thread may cancel it."""

    def __init__(self, conversation: StoredConversation, user: User, endpoint: Endpoint) -> None:
        self._conversation = conversation
        self._user = user
        self._cancelled = threading.Event()
        self._completion = Completion(endpoint, self._cancelled)
        self._runner = CallRunner(conversation, user, self._cancelled)
        self._tokens: Counter[str] = Counter()

    def cancel(self) -> None:
        self._cancelled.set()
        self._completion.cancel()
        self._runner.cancel()

    def run(self, prompt: list[Json]) -> Json:
        self._conversation.add({"role": "user", "content": _user_content(prompt)})
        stop_reason = self._steps()
        usage = {"usage": dict(self._tokens)} if self._tokens["totalTokens"] else {}
        return {"stopReason": "cancelled" if self._cancelled.is_set() else stop_reason} | usage

    def _steps(self) -> str:
        most = os.environ.get("SUP_MAX_STEPS") or str(_MOST_STEPS)
        if not most.isdecimal():
            raise RpcError(INTERNAL_ERROR, f"SUP_MAX_STEPS is {most!r}, but must be a whole number")
        for _ in range(int(most)):
            answer = self._ask_model()
            if self._cancelled.is_set():
                return "cancelled"
            if answer.stop_reason is None:
                cause = f" ({answer.finish})" if answer.finish else ""
                raise RpcError(INTERNAL_ERROR, f"the model's answer broke off{cause}; send the prompt again")
            if answer.stop_reason != "end_turn" or not answer.calls:
                return answer.stop_reason
            for call in answer.calls:
                if not self._cancelled.is_set():
                    result = self._runner.run(call)
                    self._conversation.add({"role": "tool", "tool_call_id": call.id, "content": result})
        return "max_turn_requests"

    def _ask_model(self) -> ModelAnswer:
        """Streams the model's answer to the user, and keeps as much of it as came."""
        answer, thought_id, message_id = ModelAnswer(), new_id(), new_id()
        is_whole = False
        try:
            for chunk in self._open():
                thought, text = answer.add(chunk)
                self._user.stream("agent_thought_chunk", thought_id, thought)
                self._user.stream("agent_message_chunk", message_id, text)
            is_whole = answer.stop_reason == "end_turn" and not self._cancelled.is_set()
        except ModelError as error:
            if error.is_bad_call:
                answer.add_rejected_call(error)
                is_whole = True
            elif not self._cancelled.is_set():
                raise
        finally:
            self._tokens.update(answer.tokens)
            if answer.text or (is_whole and answer.calls):
                self._conversation.add(answer.for_model(is_whole))
        return answer

    def _open(self) -> Iterator[Json]:
        """Sends the conversation, and repairs it until the endpoint takes it. Only repairs that helped are kept."""
        system = f"You are a capable agent working in {self._conversation.cwd}. {INSTRUCTIONS} End with a short answer."
        tried = [Repair(well_formed(self._conversation.messages))]
        while True:
            try:
                messages = [{"role": "system", "content": system}, *tried[-1].messages]
                chunks = self._completion.open(messages, self._runner.declarations())
                break
            except ModelError as error:
                if error.is_bad_call:
                    raise
                tried.append(self._next_repair(error, tried))
        if chunks and tried[1:]:
            self._keep(*tried[1:])
        return chunks or iter([])

    def _next_repair(self, error: ModelError, tried: list[Repair]) -> Repair:
        for repair in repairs_for(error, tried[-1].messages):
            if all(repair.messages != earlier.messages for earlier in tried):
                return repair
        if error.is_refusal:
            self._keep(without_unanswered(self._conversation.messages))
        raise error

    def _keep(self, *repairs: Repair) -> None:
        self._conversation.replace(repairs[-1].messages)
        for notice in dict.fromkeys(repair.notice for repair in repairs if repair.notice):
            self._user.warn(notice)


def _user_content(prompt: list[Json]) -> str | list[Json]:
    texts = [
        f"{text_of(block)}\n{as_text(at_path(block, 'resource.text'))}".strip()
        for block in prompt
        if block.get("type") != "image"
    ]
    images = [
        {
            "type": "image_url",
            "image_url": {"url": f"data:{block.get('mimeType')};base64,{block.get('data')}"},
        }
        for block in prompt
        if block.get("type") == "image"
    ]
    return [{"type": "text", "text": "\n\n".join(texts)}, *images] if images else "\n\n".join(texts)
