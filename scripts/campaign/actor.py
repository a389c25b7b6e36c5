"""A shell task of the campaign: `KEY KIND BURSTS LINES PAUSE CODE`. It notes each thing before it does it."""

import _signal as signal  # type: ignore[import-not-found]  # `signal` would double the cost of a task
import os
import resource
import sys
import time

from campaign.ledger import birth_of, note, numbered_lines, read

_FOR_EVER = 3600
# How each kind of child can be told to be the task's, once its parent has gone.
_CHILDREN = {
    "leaver": ("plain", "token"),
    "sleeper": ("plain", "token", "session", "nothing"),
    "stubborn": ("plain", "token"),
    "suicide": ("plain",),
}


class Actor:
    def __init__(self, key: str) -> None:
        self._key = key
        self._run = len(read(key, "start"))
        self._lines = {1: 0, 2: 0}
        self._bytes = 0
        note(key, "start", os.environ.get("CUDA_VISIBLE_DEVICES", ""))
        note(key, "worker", os.getppid(), birth_of(os.getppid()))

    def print(self, descriptor: int, count: int) -> None:
        self.write(descriptor, numbered_lines(self._key, self._run, self._lines[descriptor], count))
        self._lines[descriptor] += count

    def write(self, descriptor: int, data: bytes) -> None:
        self._bytes += len(data)
        note(self._key, "writing", self._bytes)
        while data:
            data = data[os.write(descriptor, data) :]
        note(self._key, "wrote", self._bytes)

    def beget(self, tie: str) -> None:
        if middle := os.fork():
            os.waitpid(middle, 0)
            return
        if not os.fork():
            if tie in ("token", "nothing"):
                os.setsid()
            note(self._key, "child", tie)
            environment = {} if tie in ("session", "nothing") else os.environ
            os.execve("/bin/sleep", ["sleep", str(_FOR_EVER)], environment)
        os._exit(0)

    def exit(self, code: int) -> None:
        note(self._key, "exit", code)
        os._exit(code)

    def die(self, name: str, target: int) -> None:
        note(self._key, "signal", name)
        os.kill(target, getattr(signal, name))

    def on_term(self, kind: str) -> None:
        note(self._key, "term")
        if kind == "graceful":
            self.exit(0)
        elif kind != "stubborn":
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self.die("SIGTERM", os.getpid())


def main() -> None:
    key, kind, bursts, lines, pause, code = sys.argv[1:]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    actor = Actor(key)
    if kind == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # for its children
    for tie in _CHILDREN.get(kind, ()):
        actor.beget(tie)
    signal.signal(signal.SIGTERM, lambda *_: actor.on_term(kind))
    if kind == "echo":
        while data := os.read(0, 65536):
            actor.write(1, data)
    else:
        for burst in range(int(bursts)):
            actor.print(2 if burst % 3 == 2 else 1, int(lines))
            time.sleep(float(pause))
    match kind:
        case "sleeper" | "stubborn" | "graceful" | "overtime":
            time.sleep(_FOR_EVER)
        case "crash":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            actor.die("SIGSEGV", os.getpid())
        case "suicide":
            actor.die("SIGKILL", 0)
        case "mute":
            os.closerange(0, 3)
            time.sleep(float(pause))
    actor.exit(int(code))
