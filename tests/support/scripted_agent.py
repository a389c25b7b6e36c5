"""An agent of the Agent Client Protocol, which does what the text of each prompt says.

A script is steps separated by a lone `;`, split into words as a shell would: `say hi ; wait go ; say 'a b'`.
A prompt that does not begin with a step is answered with `heard: PROMPT`. `--help` lists the flags.

    say WORDS                 one message chunk, ending in a newline
    chunk TEXT [TIMES]        one message chunk of exactly this text, repeated
    stream COUNT [PAUSE]      the lines 0, 1, 2... a chunk each; a COUNT of 0 means for ever
    clock COUNT PAUSE         the same with the time of day in seconds, to measure delays
    think WORDS               a thought
    plan STATUS:TEXT...       the todo list
    tool KIND TITLE [STATUS]  a tool call, which goes from pending to STATUS (completed)
    diff PATH OLD NEW         a completed edit
    ask COMMAND [KIND]        asks to run a command, and says the chosen option: once, always, no or cancelled
    ask-silently COMMAND      the same, and says nothing
    ask-edit PATH OLD NEW     the same for an edit
    ask-bare KIND TITLE       the same with only an id, and the call itself after the request
    ask-call JSON             the same for a call with these fields
    question MESSAGE [JSON]   asks with a form of this schema, by default one choice of red or blue, and says the result
    switch MODE               changes its own mode
    withdraw FILE             asks, and takes the request back once the file exists
    run LINE                  runs a shell line as a tool call, then says its output and `exit N`
    detach LINE               starts a shell line in a Unix session of its own, and says its pid
    wait FILE, touch FILE, sleep SECONDS, hang
    stop REASON               ends the turn with this stop reason
    usage INPUT OUTPUT        the token counts of this turn's result
    error CODE MESSAGE [DETAILS]
    limited FILE              fails with the text of the file, if that exists
    ignore-cancel             from here to the end of the turn
    on-cancel SCRIPT          runs before the turn yields to a cancel
    later SCRIPT              runs beside whatever follows, also after the turn has ended
    spin, freeze, deaf        burns CPU for ever; sends itself SIGSTOP; stops reading its stdin
    exit CODE
    stderr TEXT [TIMES]       lines on stderr
    raw TEXT [TIMES]          lines on stdout, past the connection
    update JSON               any update, past the connection
    call METHOD [JSON]        sends a request, and says the error code or the result
    recall                    says how many prompts the conversation had before this one

To add a step, write an async function of the `Turn` and its words under `@step`. `turn.agent.servers` has
the MCP servers that the client offered.
"""

import argparse
import asyncio
import itertools
import json
import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

from light_connection import Connection, RequestError

STEPS = {}
# Not in the order of a menu: a client must choose by kind.
OPTIONS = [
    {"optionId": "always", "name": "Always", "kind": "allow_always"},
    {"optionId": "no", "name": "No", "kind": "reject_once"},
    {"optionId": "once", "name": "Once", "kind": "allow_once"},
]


def step(function):
    STEPS[function.__name__.rstrip("_").replace("_", "-")] = function
    return function


class Turn:
    def __init__(self, agent):
        self.agent = agent
        self.result = {"stopReason": "end_turn"}
        self.obeys_cancel = True
        self.on_cancel = None
        self.work = None

    async def play(self, script):
        if next(iter(script.split(maxsplit=1)), None) not in STEPS:
            await say(self, "heard:", script)
            return
        for is_separator, words in itertools.groupby(shlex.split(script), ";".__eq__):
            if not is_separator:
                name, *arguments = words
                await STEPS[name](self, *arguments)

    async def update(self, kind, /, **fields):
        message = {"sessionId": self.agent.session, "update": {"sessionUpdate": kind} | fields}
        await self.agent.client.send_notification("session/update", message)

    async def text(self, text, kind="agent_message_chunk"):
        await self.update(kind, content={"type": "text", "text": text})

    async def open_call(self, **fields):
        call_id = os.urandom(4).hex()
        await self.update("tool_call", toolCallId=call_id, **{"status": "pending"} | fields)
        return call_id

    async def close_call(self, call_id, status="completed"):
        await self.update("tool_call_update", toolCallId=call_id, status=status)

    async def request(self, call_id, **fields):
        params = {
            "sessionId": self.agent.session,
            "toolCall": {"toolCallId": call_id} | fields,
            "options": OPTIONS,
        }
        response = await self.agent.client.send_request("session/request_permission", params)
        chosen = response["outcome"].get("optionId", "cancelled")
        await self.close_call(call_id, "completed" if chosen in ("once", "always") else "failed")
        await say(self, chosen)


def edit(path, old, new):
    content = [{"type": "diff", "path": path, "oldText": old, "newText": new}]
    return {"title": f"Edit {path}", "kind": "edit", "content": content}


def write_all(descriptor, data):
    os.set_blocking(descriptor, True)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(data)


@step
async def say(turn, *words):
    await turn.text(" ".join(words) + "\n")


@step
async def chunk(turn, text, times=1):
    await turn.text(text * int(times))


@step
async def stream(turn, count, pause=0, line=str):
    for number in range(int(count)) if int(count) else itertools.count():
        await say(turn, line(number))
        await asyncio.sleep(float(pause))


@step
async def clock(turn, count, pause):
    await stream(turn, count, pause, lambda _: str(time.time()))


@step
async def think(turn, *words):
    await turn.text(" ".join(words), "agent_thought_chunk")


@step
async def plan(turn, *entries):
    pairs = (entry.split(":", 1) for entry in entries)
    await turn.update(
        "plan", entries=[{"status": status, "content": text, "priority": "low"} for status, text in pairs]
    )


@step
async def tool(turn, kind, title, status="completed"):
    await turn.close_call(await turn.open_call(kind=kind, title=title), status)


@step
async def diff(turn, path, old, new):
    await turn.close_call(await turn.open_call(**edit(path, old, new)))


@step
async def ask(turn, command, kind="execute"):
    fields = {"title": "Run", "kind": kind, "rawInput": {"command": command}}
    await turn.request(await turn.open_call(**fields), **fields)


@step
async def ask_silently(turn, command):
    call = {"toolCallId": await turn.open_call(title=command, kind="execute", rawInput={"command": command})}
    params = {"sessionId": turn.agent.session, "toolCall": call, "options": OPTIONS}
    await turn.agent.client.send_request("session/request_permission", params)


@step
async def ask_edit(turn, path, old, new):
    fields = edit(path, old, new)
    await turn.request(await turn.open_call(**fields), **fields)


@step
async def ask_bare(turn, kind, title):
    call_id = os.urandom(4).hex()
    await asyncio.gather(
        turn.request(call_id), turn.update("tool_call", toolCallId=call_id, kind=kind, title=title)
    )


@step
async def ask_call(turn, text):
    fields = json.loads(text)
    await turn.request(await turn.open_call(**{"title": "Call"} | fields))


@step
async def question(turn, message, form=None):
    colour = {"type": "string", "title": "Colour", "enum": ["red", "blue"]}
    form = json.loads(form) if form else {"properties": {"colour": colour}, "required": ["colour"]}
    params = {"mode": "form", "sessionId": turn.agent.session, "message": message, "requestedSchema": form}
    await call(turn, "elicitation/create", json.dumps(params))


@step
async def switch(turn, mode):
    await turn.update("current_mode_update", currentModeId=mode)


@step
async def withdraw(turn, path):
    asking = asyncio.create_task(ask(turn, "never mind"))
    await wait(turn, path)
    asking.cancel()


@step
async def run(turn, line):
    call_id = await turn.open_call(
        title="Run", kind="execute", status="in_progress", rawInput={"command": line}
    )
    process = await asyncio.create_subprocess_shell(
        line, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    output, _ = await process.communicate()
    await turn.close_call(call_id, "failed" if process.returncode else "completed")
    await say(turn, f"{output.decode(errors='replace')}exit {process.returncode}")


@step
async def detach(turn, line):
    nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    await say(turn, str(subprocess.Popen(line, shell=True, start_new_session=True, **nowhere).pid))


@step
async def wait(turn, path):
    while not os.path.exists(path):
        await asyncio.sleep(0.02)


@step
async def touch(turn, path):
    Path(path).touch()


@step
async def sleep(turn, seconds):
    await asyncio.sleep(float(seconds))


@step
async def hang(turn):
    await asyncio.Event().wait()


@step
async def stop(turn, reason):
    turn.result["stopReason"] = reason


@step
async def usage(turn, taken, given):
    taken, given = int(taken), int(given)
    turn.result["usage"] = {"inputTokens": taken, "outputTokens": given, "totalTokens": taken + given}


@step
async def error(turn, code, message, details=None):
    raise turn.agent.Error(int(code), message, details and {"details": details})


@step
async def limited(turn, name):
    if Path(name).exists():
        raise turn.agent.Error(-32603, Path(name).read_text(), None)


@step
async def ignore_cancel(turn):
    turn.obeys_cancel = False


@step
async def on_cancel(turn, script):
    turn.on_cancel = script


@step
async def later(turn, script):
    turn.agent.background.append(asyncio.create_task(Turn(turn.agent).play(script)))


@step
async def spin(turn):
    while True:
        pass


@step
async def freeze(turn):
    os.kill(os.getpid(), signal.SIGSTOP)


@step
async def deaf(turn):
    asyncio.get_running_loop().remove_reader(0)


@step
async def exit_(turn, code):
    os._exit(int(code))


@step
async def stderr(turn, text, times=1):
    write_all(2, os.fsencode(text + "\n") * int(times))


@step
async def raw(turn, text, times=1):
    write_all(1, os.fsencode(text + "\n") * int(times))


@step
async def update(turn, text):
    params = {"sessionId": turn.agent.session, "update": json.loads(text)}
    await raw(turn, json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": params}))


@step
async def call(turn, method, params="{}"):
    try:
        await say(turn, json.dumps(await turn.agent.client.send_request(method, json.loads(params))))
    except turn.agent.Error as refusal:
        await say(turn, str(refusal.code))


@step
async def recall(turn):
    await say(turn, str(len(turn.agent.history()) - 1))


class ScriptedAgent:
    def __init__(self, flags):
        self.flags = flags
        self.session = self.turn = self.client = None
        self.servers = []
        self.config = {}
        self.is_authenticated = False
        self.background = []
        self.Error = RequestError

    async def serve(self):
        if self.flags.sdk:
            import official_sdk

            self.Error = official_sdk.RequestError
            self.client = await official_sdk.connect(self.handle, self.trace)
        else:
            self.client = Connection(self.handle, self.trace)
        await self.client.main_loop()

    async def handle(self, method, params, is_notification):
        handlers = {
            "initialize": self.initialize,
            "authenticate": self.authenticate,
            "session/new": self.new_session,
            "session/resume": self.resume_session,
            "session/load": self.load_session,
            "session/set_mode": self.set_mode,
            "session/set_config_option": self.set_config_option,
            "session/prompt": self.prompt,
            "session/cancel": self.cancel,
        }
        if method not in handlers:
            raise self.Error(-32601, "Method not found", {"method": method})
        return await handlers[method](params)

    def history(self):
        path = self.flags.state / self.session
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def trace(self, message):
        if self.flags.trace:
            with (self.flags.state / f"{os.environ['SUP_TASK']}.received").open("a") as file:
                print(json.dumps(message), file=file)

    def require_login(self, moment):
        if self.flags.login_fails == moment and not self.is_authenticated:
            raise self.Error(-32000, "Authentication required")

    def offer(self):
        offer = {}
        if modes := self.flags.modes:
            available = [{"id": mode, "name": f"Mode {mode}"} for mode in modes]
            offer["modes"] = {"currentModeId": modes[0], "availableModes": available}
        for id, name, values in (
            ("llm", "Model", self.flags.models),
            ("effort", "Effort", self.flags.efforts),
        ):
            if values:
                choices = [{"value": value, "name": f"{name} {value}"} for value in values]
                option = {
                    "id": id,
                    "name": name,
                    "category": name.lower(),
                    "type": "select",
                    "options": choices,
                }
                offer.setdefault("configOptions", []).append(
                    option | {"currentValue": self.config.get(id, values[0])}
                )
        return offer

    async def initialize(self, params):
        if self.flags.wait_for:
            await wait(None, self.flags.wait_for)
        methods = [{"id": "key", "name": "An API key"}]
        can = {
            "loadSession": self.flags.reopen != "none",
            "sessionCapabilities": {"resume": {}} if self.flags.reopen == "resume" else {},
            "promptCapabilities": dict.fromkeys(("image", "embeddedContext"), not self.flags.text_only),
        }
        return {"protocolVersion": self.flags.protocol, "agentCapabilities": can, "authMethods": methods}

    async def authenticate(self, params):
        if params["methodId"] != "key":
            raise self.Error(-32602, "Invalid params")
        self.is_authenticated = True
        return {}

    async def new_session(self, params):
        self.require_login("new")
        self.session, self.servers = os.urandom(16).hex(), params["mcpServers"]
        return {"sessionId": self.session} | self.offer()

    async def resume_session(self, params):
        self.session, self.servers = params["sessionId"], params.get("mcpServers")
        if not self.history():
            raise self.Error(-32002, "Resource not found", {"uri": self.session})
        return self.offer()

    async def load_session(self, params):
        await self.resume_session(params)
        for prompt in self.history():
            await Turn(self).text(prompt, "user_message_chunk")
            await say(Turn(self), "replayed:", prompt)
        return self.offer()

    async def set_mode(self, params):
        await Turn(self).update("current_mode_update", currentModeId=params["modeId"])
        return {}

    async def set_config_option(self, params):
        if params["value"] == "refused":
            raise self.Error(-32603, "not on your plan")
        if params["value"] != "ignored":
            self.config[params["configId"]] = params["value"]
        return self.offer()

    async def prompt(self, params):
        self.require_login("prompt")
        script = "".join(block["text"] for block in params["prompt"] if block["type"] == "text")
        with (self.flags.state / self.session).open("a") as file:
            print(json.dumps(script), file=file)
        turn = self.turn = Turn(self)
        turn.work = asyncio.create_task(turn.play(script))
        try:
            await turn.work
        except asyncio.CancelledError:
            await stop(turn, "cancelled")
            if turn.on_cancel:
                await turn.play(turn.on_cancel)
        return turn.result

    async def cancel(self, params):
        if self.flags.sdk:
            await asyncio.sleep(0)  # the SDK starts a request one pass of the loop later than a notification
        turn = self.turn
        await asyncio.sleep(0)  # a turn that has not begun to play would not answer
        if turn and turn.obeys_cancel:
            turn.work.cancel()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--state", type=Path, required=True, help="where conversations are kept")
    parser.add_argument("--trace", action="store_true", help="keep what arrives in STATE/TASK.received")
    parser.add_argument("--reopen", choices=["load", "resume", "none"], default="load")
    parser.add_argument("--text-only", action="store_true", help="take neither images nor files")
    parser.add_argument("--modes", nargs="+", help="it starts in the first, after a load too")
    parser.add_argument(
        "--models", nargs="+", help="it fails to take `refused`, and pretends to take `ignored`"
    )
    parser.add_argument("--efforts", nargs="+", help="the values of the option `effort`")
    parser.add_argument(
        "--login-fails", choices=["new", "prompt"], help="unless it is authenticated by `key`"
    )
    parser.add_argument("--protocol", type=int, default=1)
    parser.add_argument("--wait-for", metavar="FILE", help="before it answers the first request")
    parser.add_argument("--ignore-eof", action="store_true", help="and SIGTERM")
    parser.add_argument(
        "--sdk", action="store_true", help="talk through the official SDK, which checks each message"
    )
    flags = parser.parse_args()
    flags.state.mkdir(parents=True, exist_ok=True)
    if flags.ignore_eof:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    asyncio.run(ScriptedAgent(flags).serve())
    while flags.ignore_eof:
        signal.pause()
    os._exit(0)  # The interpreter's own shutdown is slow.


if __name__ == "__main__":
    main()
