"""Reads what an endpoint says to one request: an answer in streamed chunks, or an error. It does no I/O."""

import contextlib
import json
import re
from dataclasses import dataclass, field

from sup.protocol.codec import Json, as_object, as_objects, as_text, at_path
from sup.protocol.jsonrpc import INTERNAL_ERROR, RpcError
from sup.protocol.text import shortened
from sup.protocol.wire import new_id

AUTH_REQUIRED = -32000
_STATUSES = {"invalid_request_error": 400, "rate_limit_exceeded": 429, "server_error": 500}
_CONTEXT_FULL = (
    r"context[ _](length|window)",  # OpenAI, OpenRouter, DeepSeek, Mistral, vLLM, Ollama, LM Studio
    r"context size",  # llama.cpp
    r"maximum (model|prompt) length",  # vLLM, xAI
    r"reduce the length of the messages",  # Groq
    r"input token count.*exceeds",  # Gemini
    r"(prompt|input) is too long",  # Anthropic, Bedrock
    r"request too large",  # OpenAI and Groq, if one request has more tokens than a minute allows
)
# Any other reason to finish means that the answer broke off.
_WHOLE = ("stop", "tool_calls", "function_call", "tool_use", "end_turn", "stop_sequence", "eos", "eos_token")
_CUT_SHORT = {"length": "max_tokens", "model_length": "max_tokens", "content_filter": "refusal"}


class ModelError(RpcError):
    """Says why a request failed. `status` is an HTTP status, or 0, and `details` is the endpoint's error object."""

    def __init__(self, message: str, status: int = 0, details: Json | None = None) -> None:
        super().__init__(AUTH_REQUIRED if status == 401 else INTERNAL_ERROR, message)
        self.status = status
        self.details = details or {}
        self.retry_after: str | None = None

    def mentions(self, *patterns: str) -> bool:
        words = f"{_wording(self.details)} {self.details.get('code')}"
        return any(re.search(pattern, words, re.IGNORECASE) for pattern in patterns)

    @property
    def is_bad_call(self) -> bool:
        """Tells whether the endpoint checked the model's tool call itself, as Groq does, and found it wrong."""
        return self.details.get("code") == "tool_use_failed"

    @property
    def is_context_full(self) -> bool:
        return self.status == 413 or self.mentions(*_CONTEXT_FULL)

    @property
    def is_refusal(self) -> bool:
        """Tells whether the request itself is at fault. For an image, some servers say so with 404 or 500."""
        return self.status in (400, 415, 422) or self.is_context_full or self.mentions("image input")

    @property
    def is_transient(self) -> bool:
        if self.is_refusal or self.mentions("insufficient_quota"):
            return False
        return self.status in (408, 409, 429) or self.status >= 500


class ConnectionLost(ModelError):
    """Says that the endpoint hung up."""

    is_transient = True


def read_error(lead: str, body: object, status: int = 0) -> ModelError:
    """Makes the error for a response's body, or for an event in a stream, which carries its own status."""
    details = _details(body)
    status = status or _status_in(details)
    return ModelError(f"{lead}: {shortened(_wording(details), 700) or 'no reason given'}", status, details)


def _status_in(details: Json) -> int:
    for key in ("status_code", "code", "type"):
        code = str(details.get(key))
        if re.fullmatch("[45][0-9][0-9]", code):
            return int(code)
        if code in _STATUSES:
            return _STATUSES[code]
    return 0


def _details(body: object) -> Json:
    if isinstance(body, str):
        with contextlib.suppress(ValueError):
            body = json.loads(body)
    if isinstance(body, list) and body:  # Gemini wraps its error in a list.
        body = body[0]
    error = as_object(body).get("error") or body
    return error if isinstance(error, dict) else {"message": str(error)}


def _wording(details: Json) -> str:
    message = as_text(details.get("message")).strip()
    if raw := at_path(details, "metadata.raw"):  # OpenRouter quotes its provider.
        return f"{message}: {_wording(_details(raw))}"
    return message if isinstance(details.get("message"), str) or not details else json.dumps(details)


def _call_id() -> str:
    return new_id()[:9]  # Mistral takes only ids of nine letters and digits.


def _parse(text: str) -> Json | None:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


@dataclass
class ModelCall:
    """Holds a tool call as the model wrote it."""

    name: str = ""
    text: str = ""
    index: object = None
    given_id: str = ""
    id: str = field(default_factory=_call_id)
    extra_content: object = None  # Gemini keeps the signature of its reasoning here.
    rejection: str = ""  # The endpoint has found this wrong with the call.

    @property
    def arguments(self) -> Json | None:
        return _parse(self.text or "{}")

    def for_model(self) -> Json:
        """Gives the call with valid JSON as its arguments, or some servers would refuse the whole conversation."""
        function = {"name": self.name or "unnamed", "arguments": json.dumps(self.arguments or {})}
        extra = {"extra_content": self.extra_content} if self.extra_content else {}
        return {"id": self.id, "type": "function", "function": function} | extra


class ModelAnswer:
    """Gathers text, reasoning, tool calls and the count of tokens."""

    def __init__(self) -> None:
        self.text = ""
        self.calls: list[ModelCall] = []
        self.finish = ""
        self._reasoning: Json = {}
        self._usage: Json = {}
        self._has_refused = False

    def add(self, chunk: Json) -> tuple[str, str]:
        """Takes in a chunk, and returns the thought and the text that it brought."""
        self._usage = as_object(chunk.get("usage")) or self._usage  # Some servers send a running count.
        if chunk.get("done") and (self.text or self.calls):  # Some servers give no reason to finish.
            self.finish = self.finish or "stop"
        choice, delta = _choice(chunk), _delta(chunk)
        if self.finish in ("", "null", *_WHOLE):  # A later "stop" does not undo a failure.
            self.finish = as_text(choice.get("finish_reason")).lower() or self.finish
        self._add_reasoning(delta)
        for fragment in as_objects(delta.get("tool_calls")):
            self._add_to_call(fragment)
        self._has_refused |= bool(delta.get("refusal"))
        text = _text_of(delta.get("content")) + as_text(delta.get("refusal"))
        self.text += text
        thought = as_text(delta.get("reasoning_content") or delta.get("reasoning"))
        thinking = (_text_of(part.get("thinking")) for part in as_objects(delta.get("content")))
        return thought + "".join(thinking), text

    def add_rejected_call(self, error: ModelError) -> None:
        """Ends the answer with the call that the endpoint held back, so that the model learns what was wrong."""
        written = _parse(as_text(error.details.get("failed_generation"))) or {}
        name, text = as_text(written.get("name")), _as_json_text(written.get("arguments"))
        self.calls = [ModelCall(name, text, rejection=as_text(error.details.get("message")) or str(error))]
        self.finish = "tool_calls"

    @property
    def stop_reason(self) -> str | None:
        """Says why the model stopped, in the Agent Client Protocol's words, or None if its answer broke off."""
        if self._has_refused:
            return "refusal"
        if self.finish == "tool_calls" and not self.calls:
            return None
        return "end_turn" if self.finish in _WHOLE else _CUT_SHORT.get(self.finish)

    @property
    def tokens(self) -> dict[str, int]:
        """Counts as the Agent Client Protocol does, where the input leaves out what was cached."""

        def count(path: str) -> int:
            return value if isinstance(value := at_path(self._usage, path), int) else 0

        read = count("prompt_tokens_details.cached_tokens") or count("prompt_cache_hit_tokens")
        written = count("prompt_tokens_details.cache_write_tokens")
        tokens = {
            "inputTokens": max(0, count("prompt_tokens") - read - written),
            "outputTokens": count("completion_tokens"),
        } | {
            key: value for key, value in (("cachedReadTokens", read), ("cachedWriteTokens", written)) if value
        }
        return tokens | {"totalTokens": sum(tokens.values())}

    def for_model(self, is_whole: bool) -> Json:
        """Gives the message to send back. The calls and the signed reasoning of half an answer would be refused."""
        message: Json = {"role": "assistant", "content": self.text}
        if is_whole and self.calls:
            message["tool_calls"] = [call.for_model() for call in self.calls]
        return message | {
            key: value for key, value in self._reasoning.items() if is_whole or isinstance(value, str)
        }

    def _add_reasoning(self, delta: Json) -> None:
        """Keeps reasoning under the key that it came with, because a server may refuse any other."""
        for key in ("reasoning_content", "reasoning"):
            if isinstance(delta.get(key), str):
                self._reasoning[key] = self._reasoning.get(key, "") + delta[key]
        if extra := as_object(delta.get("extra_content")):
            self._reasoning["extra_content"] = extra
        for piece in as_objects(delta.get("reasoning_details")):
            _add_detail(self._reasoning.setdefault("reasoning_details", []), piece)

    def _add_to_call(self, fragment: Json) -> None:
        index, given_id = fragment.get("index"), as_text(fragment.get("id"))
        name = as_text(at_path(fragment, "function.name"))
        text = _as_json_text(at_path(fragment, "function.arguments"))
        # Some servers give every call the same index, or none, and some give no id.
        candidates = [call for call in reversed(self.calls) if index in (None, call.index)]
        named = [call for call in candidates if given_id and call.given_id == given_id]
        call = next(iter(named or candidates), None)
        if call is None or (not named and _begins_another(call, given_id, name, text)):
            call = ModelCall(name or (call.name if call else ""), index=index, given_id=given_id)
            if given_id and all(other.id != given_id for other in self.calls):
                call.id = given_id
            self.calls.append(call)
        call.name = call.name or name
        call.text += text
        call.extra_content = fragment.get("extra_content") or call.extra_content


def has_substance(chunk: Json) -> bool:
    """Tells a chunk of the answer from those that some servers send before they know that there will be one."""
    said = any(value for key, value in _delta(chunk).items() if key != "role")
    return said or bool(_choice(chunk).get("finish_reason"))


def _choice(chunk: Json) -> Json:
    return next(iter(as_objects(chunk.get("choices"))), {})


def _delta(chunk: Json) -> Json:
    return as_object(_choice(chunk).get("delta") or _choice(chunk).get("message"))


def _text_of(content: object) -> str:
    """Reads a string, or the list of parts that Mistral sends."""
    return as_text(content) or "".join(as_text(part.get("text")) for part in as_objects(content))


def _as_json_text(arguments: object) -> str:
    return json.dumps(arguments) if isinstance(arguments, dict) else as_text(arguments)


def _begins_another(call: ModelCall, given_id: str, name: str, text: str) -> bool:
    if name and (given_id or call.name not in ("", name)):
        return True
    return not call.given_id and text.lstrip().startswith("{") and _parse(call.text) is not None


def _add_detail(details: list[Json], piece: Json) -> None:
    """Joins the pieces of one of OpenRouter's blocks of reasoning, since a signature holds for the whole block."""
    last = details[-1] if details else {}
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(as_text(piece.get("type")))
    is_same_block = all(last.get(name) == piece.get(name) for name in ("type", "index"))
    if key and is_same_block and not (last.get("signature") and piece.get(key)):
        text = as_text(last.get(key)) + as_text(piece.get(key))
        last |= {name: value for name, value in piece.items() if value} | {key: text}
    else:
        details.append(dict(piece))
