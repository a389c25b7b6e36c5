"""A scripted model on loopback, which streams in the four APIs that the agents use.

Agents also call their model for titles and the like, so a script belongs to a cue in the prompt, and only
a request that offers tools moves it on.
"""

import contextlib
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Call(NamedTuple):
    name: str
    arguments: dict
    namespace: str | None = None


class Stall(str):
    """Text after which the stream stays open."""


class Refuse(int):
    """An HTTP error, for this request and the later ones of its cue."""


class Limit(NamedTuple):
    """An HTTP 429, for each request until `CuedModel.lift_limits`."""

    error: dict
    headers: dict


def chat_completions(step, id):
    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {"id": id, "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}

    if isinstance(step, Call):
        function = {"name": step.name, "arguments": json.dumps(step.arguments)}
        call = {"index": 0, "id": id, "type": "function", "function": function}
        delta, finish = {"tool_calls": [call]}, "tool_calls"
    else:
        delta, finish = {"content": step}, "stop"
    usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
    return [chunk({"role": "assistant"} | delta)], [chunk({}, finish) | {"usage": usage}, "[DONE]"]


def anthropic_messages(step, id):
    if isinstance(step, Call):
        block, stop = {"type": "tool_use", "id": id, "name": step.name, "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
    else:
        block, stop, delta = {"type": "text", "text": ""}, "end_turn", {"type": "text_delta", "text": step}
    usage = {"input_tokens": 11, "output_tokens": 7}
    message = {"id": id, "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
    ], [
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai_responses(step, id):
    start = [{"type": "response.created", "response": {"id": id}}]
    if isinstance(step, Call):
        item = {"type": "function_call", "call_id": id, "name": step.name, "namespace": step.namespace}
        item["arguments"] = json.dumps(step.arguments)
    else:
        item = {"type": "message", "role": "assistant", "id": id, "content": []}
        start += [
            {"type": "response.output_item.added", "item": item},
            {"type": "response.output_text.delta", "item_id": id, "delta": step},
        ]
        item = item | {"content": [{"type": "output_text", "text": step}]}
    usage = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18}
    return start, [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": id, "usage": usage}},
    ]


def gemini_content(step, _):
    def chunk(part, **more):
        return {"candidates": [{"content": {"role": "model", "parts": [part]}} | more]}

    is_call = isinstance(step, Call)
    part = {"functionCall": {"name": step.name, "args": step.arguments}} if is_call else {"text": step}
    usage = {"promptTokenCount": 11, "candidatesTokenCount": 7, "totalTokenCount": 18}
    return [chunk(part)], [chunk({"text": ""}, finishReason="STOP") | {"usageMetadata": usage}]


# Each gives the events up to the end of the content, and those that end the stream.
APIS = {
    "/chat/completions": chat_completions,
    "/messages": anthropic_messages,
    "/responses": openai_responses,
    ":streamGenerateContent": gemini_content,
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        path = self.path.partition("?")[0]
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        step = self.server.next_step(path, body) if api else Refuse(404)
        with contextlib.suppress(ConnectionError):
            if isinstance(step, Refuse):
                error = {"type": "invalid_request_error", "code": step, "message": "the model says no"}
                self._begin(step, "application/json")
                self.wfile.write(json.dumps({"type": "error", "error": error}).encode())
                return
            if isinstance(step, Limit):
                self._begin(429, "application/json", step.headers)
                self.wfile.write(json.dumps({"type": "error", "error": step.error}).encode())
                return
            start, end = api(step, f"id{next(self.server.numbers):07}")
            self._begin(200, "text/event-stream")
            self._stream(start)
            if isinstance(step, Stall):
                self.server.closing.wait()
            self._stream(end)

    def _begin(self, status, content_type, headers=None):
        self.send_response(status)
        for header in (headers or {}).items():
            self.send_header(*header)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def _stream(self, events):
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode())


class CuedModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.numbers = itertools.count()
        self.closing = threading.Event()
        self.last_request = ""  # that a script answered
        self.last_model = ""  # Gemini's API has it in the path, which then stands for it.
        self._scripts = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def cue(self, *steps):
        """A prompt that the model answers with these steps, one a request."""
        self._scripts.append(list(steps))
        return f"Act on cue-{len(self._scripts) - 1}."

    def next_step(self, path, body):
        cues = [int(number) for number in re.findall(r"Act on cue-(\d+)", body)]
        steps = self._scripts[max(cues)] if cues and json.loads(body).get("tools") else []
        if not steps:
            return "Nothing to add."
        self.last_request, self.last_model = body, json.loads(body).get("model", path)
        return steps[0] if isinstance(steps[0], Refuse | Limit) else steps.pop(0)

    def lift_limits(self):
        for steps in self._scripts:
            steps[:] = [step for step in steps if not isinstance(step, Limit)]

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()
