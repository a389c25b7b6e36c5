"""Configures and drives the scripted agent; see scripted_agent.py for what a prompt can make it do."""

import json
import shlex
import sys

from harness import DEADLINE, SUPPORT, until

from sup.protocol.agent.summary import summarize
from sup.supervisor.client.log.task_log import open_log

HELPFUL = """
import pathlib, sys
sys.path.insert(0, {support!r})
import scripted_agent
play = scripted_agent.Turn.play
reply = pathlib.Path({reply!r})
scripted_agent.Turn.play = lambda turn, text: play(turn, reply.read_text() if "sup commits" in text else text)
scripted_agent.main()
"""


def script(*steps):
    """Joins steps, each a string as it stands or a tuple of words to quote."""
    return " ; ".join(step if isinstance(step, str) else shlex.join(map(str, step)) for step in steps)


def update(kind, /, **fields):
    """The step that sends this update as it is."""
    return "update", json.dumps({"sessionUpdate": kind} | fields)


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


class Agents:
    """The agent `scripted` is defined from the start, and is the default."""

    def __init__(self, sup):
        self.sup = sup
        self.client = sup.client
        self.state = sup.work.parent / "scripted"
        self.command = [
            sys.executable,
            str(SUPPORT / "scripted_agent.py"),
            "--state",
            str(self.state),
            "--trace",
        ]
        self._settings = {"default_agent": "scripted", "agents": {}}
        self.define("scripted")

    def configure(self, **settings):
        self._settings |= settings
        lines = [f"{key} = {_toml(value)}\n" for key, value in self._settings.items()]
        draft = self.sup.config.with_suffix(".draft")
        draft.write_text("".join(lines))
        draft.replace(self.sup.config)

    def define(self, name, *flags, **entry):
        """`[agents.NAME]`: the scripted agent with these flags. A preset's name keeps the preset's other data."""
        self.configure(agents=self._settings["agents"] | {name: {"command": [*self.command, *flags]} | entry})
        return name

    def define_helpful(self, reply, **entry):
        """Has the scripted agent answer sup's own prompts with the script in this file, and gives the file."""
        program = HELPFUL.format(support=str(SUPPORT), reply=str(reply))
        self.define("scripted", command=[sys.executable, "-c", program, *self.command[2:]], **entry)
        return reply

    def start(self, prompt=None, agent="scripted", **options):
        return self.client.run(prompt, agent=agent, **options)

    def finish(self, prompt, agent="scripted", **options):
        """The record of a one-shot agent that has ended."""
        return self.client.wait(self.start(prompt, agent, **options), DEADLINE)

    def ask(self, task, *steps, **options):
        return self.client.ask(task, script(*steps), timeout=DEADLINE, **options)

    def tell(self, task, *steps, **options):
        """Sends the steps, and returns the record once the agent is idle, needs input or has ended."""
        self.client.send(task, script(*steps), **options)
        return self.rest(task)

    def rest(self, task):
        return self.client.wait_idle(task, DEADLINE)

    def transcript(self, task):
        return self.client.output(task).stdout

    def said(self, task, line):
        """Waits for a whole line of the transcript, which the echo of a prompt is not."""
        until(lambda: line in self.transcript(task).splitlines())

    def conversation(self, task):
        return summarize(open_log(self.client._connection, task).transcript())

    def received(self, task, method=None):
        """What the agent has been sent, in all attempts: the messages, or the params of one method."""
        lines = (self.state / f"{task.id}.received").read_text().splitlines()
        messages = [json.loads(line) for line in lines]
        return [m["params"] for m in messages if m.get("method") == method] if method else messages

    def check_received(self):
        """Holds all that sup has sent to the official SDK's models."""
        import official_sdk  # Only the processes that run such a test pay for this import.

        for trace in self.state.glob("*.received"):
            # An agent may be in the middle of the last line.
            for line in trace.read_text().split("\n")[:-1]:
                official_sdk.check_received(json.loads(line))
