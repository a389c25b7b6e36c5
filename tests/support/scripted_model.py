"""An OpenAI-compatible chat endpoint on loopback, which answers as the latest prompt says.

A prompt is `replies(...)`: one reply for each request of its turn, the last of which repeats. Any other prompt
is answered with `heard: PROMPT`. In a reply, `<task>` stands for the first task that a tool named in this turn,
`<result>` for the latest tool result and `<prompt>` for the prompt itself.

It refuses what real endpoints refuse. `_STRICT` has the rules that always hold, and a test adds those of one
provider to `rules`. A rule takes a request, and returns a status and a body if the request breaks it.
"""

import contextlib
import json
import re
import socket
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Among a reply's chunks: the server falls silent until the client hangs up.
STALL = "stall"
# Among a reply's chunks, or as a failure: the server resets the connection. Any other string is sent as it is.
RESET = "reset"


def replies(*each):
    return json.dumps(each)


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def says(*pieces, finish="stop"):
    return [*(delta(content=piece) for piece in pieces), delta(finish)]


def call(name, **arguments):
    return name, json.dumps(arguments)


def calls(*named):
    """Each call is a name and the text of its arguments, and comes in two fragments."""
    chunks = []
    for index, (name, text) in enumerate(named):
        first = {"index": index, "id": f"call{index}", "function": {"name": name, "arguments": text[:1]}}
        rest = {"index": index, "function": {"arguments": text[1:]}}
        chunks += [delta(tool_calls=[first]), delta(tool_calls=[rest])]
    return [*chunks, delta("tool_calls")]


def error(message, **more):
    return {"error": {"message": message} | more}


def _no_default_user_agent(request):
    if request["agent"].startswith("Python-urllib"):
        return 403, "error code: 1010"
    return None


def _roles_alternate(request):
    """As Mistral's chat template has it, which leaves tool calls and their results out of the count."""
    spoken = [one for one in request["messages"][1:] if one["role"] != "tool" and not one.get("tool_calls")]
    if any((one["role"] == "user") != (place % 2 == 0) for place, one in enumerate(spoken)):
        return 400, error("conversation roles must alternate user and assistant roles")
    if not all(one["content"] for one in spoken):
        return 400, error("Assistant message must have either content or tool_calls, but not none.")
    return None


def _calls_have_results(request):
    awaited = []
    for message in [*request["messages"], {"role": "end"}]:
        if message["role"] == "tool" and message["tool_call_id"] in awaited:
            awaited.remove(message["tool_call_id"])
        elif awaited or message["role"] == "tool":
            return 400, error(
                "'tool_calls' must be followed by tool messages responding to each 'tool_call_id'"
            )
        else:
            awaited = [one["id"] for one in message.get("tool_calls", [])]
            if len(set(awaited)) < len(awaited):
                return 400, error("Duplicate value for 'tool_call_id'")
    return None


_STRICT = [_no_default_user_agent, _roles_alternate, _calls_have_results]


def refuses(text, status, body):
    """The rule that no message may hold this text."""
    return lambda request: (status, body) if text in json.dumps(request["messages"]) else None


def has_room_for(characters, status, body):
    """The rule that the messages may be only so long."""
    return lambda request: (status, body) if len(json.dumps(request["messages"])) > characters else None


def _escaped(text, times):
    return _escaped(json.dumps(text)[1:-1], times - 1) if times else text


def _chunks_for(messages):
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    prompt, since = messages[start]["content"], messages[start + 1 :]
    if not isinstance(prompt, str) or not prompt.startswith("[["):
        return says(f"heard: {prompt}")
    script = json.loads(prompt)
    step = sum(message["role"] == "assistant" for message in since)
    results = [message["content"] for message in since if message["role"] == "tool"] or [""]
    task = re.search(r"task_\d+", " ".join(results))
    values = {
        "<task>": task and task[0],
        "<result>": _escaped(results[-1], 1),
        "<prompt>": _escaped(prompt, 2),
    }
    reply = json.dumps(script[min(step, len(script) - 1)])
    return json.loads(re.sub("|".join(values), lambda found: values[found[0]] or found[0], reply))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        sent = {"path": self.path, "key": self.headers["Authorization"], "time": time.time()}
        request = body | sent | {"agent": self.headers["User-Agent"]}
        model.requests.append(request)
        failure = model.failures.pop(0) if model.failures else None
        if isinstance(failure, tuple):
            self._fail(failure[0], error("scripted failure"), failure[1])
        elif failure == RESET:
            self._reset()
        elif failure is not None:
            self._stream(failure)
        elif breach := next(filter(None, (rule(request) for rule in _STRICT + model.rules)), None):
            self._fail(*breach)
        else:
            self._stream(_chunks_for(body["messages"]))

    def _stream(self, chunks):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for chunk in chunks:
            if chunk == STALL:
                self.rfile.read()
                self.server.hung_up.set()
                return
            if chunk == RESET:
                self._reset()
                return
            event = chunk if isinstance(chunk, str) else f"data: {json.dumps(chunk)}"
            self.wfile.write(f"{event}\n\n".encode())
        if '"finish_reason": "' in json.dumps(chunks):
            self.wfile.write(b"data: [DONE]\n\n")

    def _fail(self, status, body, retry_after=None):
        if status == 200:
            self._stream([delta(role="assistant", content=""), body])
            return
        self.send_response(status)
        if retry_after is not None:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def _reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()

    def handle(self):
        self.server.was_contacted = True
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class ScriptedModel(ThreadingHTTPServer):
    """Serves inside a `with` block."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        # For each of the next requests: a status with its Retry-After or None, or RESET, or a list of chunks.
        self.failures = []
        self.rules = []
        self.was_contacted = False
        self.hung_up = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def environment(self):
        return {"OPENAI_BASE_URL": self.url, "no_proxy": "127.0.0.1"}

    def said_to(self, role):
        """The messages of this role in the latest request."""
        return [message["content"] for message in self.requests[-1]["messages"] if message["role"] == role]
