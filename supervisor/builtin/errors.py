"""Reads an endpoint's error, whose shape and wording differ from one server to the next."""

import contextlib
import json
import re

from sup.protocol.jsonrpc import INTERNAL_ERROR, RpcError
from sup.protocol.jsonvalues import Json, as_object, as_text, at_path
from sup.protocol.text import shortened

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
