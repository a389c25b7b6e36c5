"""Finds out when a task is ready: by the text of `--ready`, and by tries of `--ready-cmd`."""

import os
import re
from collections.abc import Callable
from dataclasses import replace

from sup.protocol.errors import SupError
from sup.protocol.home import PROBE_VARIABLE
from sup.protocol.log.sieve import Sieve
from sup.protocol.messages.orders import Start
from sup.protocol.screen import MOVES, EscapeFilter
from sup.worker.child import Child, Usage
from sup.worker.faults import kill_now
from sup.worker.fitness import first_for_oom_killer
from sup.worker.host_setup import spawn_after_setup
from sup.worker.spawn import Stdio
from sup.worker.system.identity import Identity
from sup.worker.system.loop import Callback, Loop, Timer
from sup.worker.system.processes import Process, system
from sup.worker.system.tree import Snapshot, Tree

# Thai, Lao, Burmese, Khmer, Chinese and Japanese put no spaces between words, so one may begin anywhere.
_LETTER = r"[^\W\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff]"
_FIRST_INTERVAL = 0.05
_LONGEST_INTERVAL = 1.0
_FIRST_PATIENCE = 5.0
_LONGEST_PATIENCE = 60.0
PASSED_TOO_SOON = (
    "its --ready-cmd passed before it had started, and so cannot tell when it is ready; "
    "stop the other server or delete the stale file that passes it, or add --ready TEXT"
)


class TextWatch:
    """Finds a text that does not begin inside a word, however the stream is cut and whatever colours it has."""

    def __init__(self, text: str) -> None:
        self._length = len(text)
        # The look behind comes last, since a pattern that begins with plain text is searched far faster.
        boundary = f"(?<!{_LETTER}.{{{len(text)}}})" if re.match(_LETTER, text) else ""
        self._pattern = re.compile(re.escape(text) + boundary, re.DOTALL)
        # A space may stand for a move of the cursor, and a text of several lines needs each line in its place.
        word = "" if "\n" in text or "\r" in text else max(text.split(" "), key=len)
        self._sieve = Sieve(re.compile(re.escape(word)))
        self._filter = EscapeFilter(MOVES, errors="surrogateescape")
        self._tail = "\n"  # Its first character is there only to say what comes before the second.

    def finds(self, data: bytes | memoryview) -> bool:
        text = self._filter.feed(self._sieve.thinned(bytes(data), self._filter.is_in_escape))
        # What is printed after a move of the cursor begins a new word.
        shown = self._tail + (re.sub(f"\x1b(?:{MOVES})", " ", text) if "\x1b" in text else text)
        self._tail = shown[-self._length :]
        return self._pattern.search(shown, 1) is not None


class _ProbeTree(Tree):
    """Finds the processes of one try. They have the task's token and worker, so a variable tells them apart."""

    def __init__(self, home: str, token: str, child: Child, shell: Identity) -> None:
        super().__init__(home, token, shell, shell)
        self._child = child
        self.shell = shell

    def members(self, snapshot: Snapshot | None = None) -> list[Process]:
        return super().members(snapshot or self._child.walk())

    def _seeds(self, snapshot: Snapshot) -> list[Process]:
        carriers = snapshot.carrying(self._token, self.shell.start)
        return [each for each in carriers if system.variable(each.pid, PROBE_VARIABLE)[0]]


class Probe:
    """Tries the line of `--ready-cmd`, one try at a time, and calls `on_pass` once if a try passes."""

    # All the worker's children are reaped through this. It is the task's main process, once there is one.
    _child: Child

    def __init__(self, loop: Loop, home: str, order: Start, is_subreaper: bool, on_pass: Callback) -> None:
        self._home = home
        self._order = order
        self._is_subreaper = is_subreaper
        self._on_pass = on_pass
        self._after_early_try: Callable[[bool], None] | None = None
        self._must_fail_first = False
        self._tree: _ProbeTree | None = None
        self._is_wanted = self._is_paused = False
        self._interval, self._patience = _FIRST_INTERVAL, _FIRST_PATIENCE
        self._next_try = Timer(loop, self._try)
        self._deadline = Timer(loop, self._give_up_try)
        self._verdict = Timer(loop, self._judge)
        self._status: int | None = None

    def try_early(self, then: Callable[[bool], None]) -> None:
        """Makes one try before the task's command has started, and tells `then` whether it passed.

        Such a pass is the work of something else, so no later one counts until a try has failed.
        """
        self._after_early_try = then
        self._next_try.set(0)

    @property
    def is_trying_early(self) -> bool:
        return self._after_early_try is not None

    def reap_early_try(self) -> None:
        if self._tree:
            self._child.reap()

    def start(self, child: Child) -> None:
        self._child, self._is_wanted = child, True
        self._try_later()

    def set_paused(self, paused: bool) -> None:
        if paused != self._is_paused:
            self._is_paused = paused
            self._end_try()
            self._try_later()

    def close(self) -> None:
        """Makes no more tries, and returns once the present one has no process left."""
        self._is_wanted, self._after_early_try = False, None
        self._end_try()

    def owns(self, process: Process) -> bool:
        return self._tree is not None and process.session == self._tree.shell.pid

    def _try_later(self) -> None:
        if self._is_wanted and not self._is_paused:
            self._next_try.set(self._interval)
            self._interval = min(1.5 * self._interval, _LONGEST_INTERVAL)

    def _try(self) -> None:
        order = self._order
        spec = replace(order.spec, command=order.spec.ready_cmd or [], pty=None)
        try:
            with open(os.devnull, "r+b", buffering=0) as null, first_for_oom_killer():
                stdio = Stdio(null.fileno(), null.fileno(), null.fileno())
                pid = spawn_after_setup(spec, order.environment | {PROBE_VARIABLE: "1"}, stdio)
        except (OSError, SupError):
            # The machine may be out of processes for a moment, which must not end the task.
            self._go_on(has_passed=False)
            return
        shell = Identity.of(pid)
        if self.is_trying_early:
            self._child = Child(pid, Tree(self._home, order.token, shell), Usage(), self._is_subreaper)
        self._tree = _ProbeTree(self._home, order.token, self._child, shell)
        self._child.helpers[pid] = self._note_exit
        self._deadline.set(self._patience)

    def _note_exit(self, pid: int, status: int, held_at: float) -> None:
        if self._tree and self._tree.shell.pid == pid:
            self._tree.session_held_at, self._status = held_at, status
            # The task's own exit may be reaped next, and a pass that comes with that is not believed.
            self._verdict.set(0)

    def _judge(self) -> None:
        has_passed = self._status == 0
        self._must_fail_first = has_passed and (self._must_fail_first or self.is_trying_early)
        self._go_on(has_passed)

    def _go_on(self, has_passed: bool) -> None:
        self._end_try()
        if then := self._after_early_try:
            self._after_early_try = None
            then(has_passed)
        elif has_passed and not self._must_fail_first:
            self.close()
            self._on_pass()
        else:
            self._try_later()

    def _give_up_try(self) -> None:
        # The line may only be slow, so the next try gets longer.
        self._patience = min(2 * self._patience, _LONGEST_PATIENCE)
        self._go_on(has_passed=False)

    def _end_try(self) -> None:
        for timer in (self._next_try, self._deadline, self._verdict):
            timer.cancel()
        tree, self._tree = self._tree, None
        if tree:
            kill_now(tree)
