"""An OpenAI-compatible chat endpoint on loopback, which answers as the latest prompt says.

A prompt is `replies(...)`: one reply for each request of its turn, the last of which repeats. Any other prompt
is answered with `heard: PROMPT`. In a reply, `<task>` stands for the first task that a tool named in this turn,
`<result>` for the latest tool result and `<prompt>` for the prompt itself.
"""

import contextlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Among a reply's chunks: the server falls silent until the client hangs up.
STALL = "stall"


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
        model.requests.append(body | sent)
        if model.failures:
            self._fail(*model.failures.pop(0))
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        chunks = _chunks_for(body["messages"])
        for chunk in chunks:
            if chunk == STALL:
                self.rfile.read()
                model.hung_up.set()
                return
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
        if '"finish_reason": "' in json.dumps(chunks):
            self.wfile.write(b"data: [DONE]\n\n")

    def _fail(self, status, retry_after):
        self.send_response(status)
        if retry_after is not None:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write(json.dumps({"error": {"message": "scripted failure"}}).encode())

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
        self.failures = []  # for the next requests: a status, and its Retry-After or None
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
