"""Shows a shell task's log as a document, and keeps up with it as it grows."""

from collections.abc import Sequence

from sup.protocol.log.reader import Frame, Gap
from sup.protocol.task import Task
from sup.protocol.units import format_size
from sup.supervisor.client.log.scrollback import printed_after, printed_before, printed_tail_start
from sup.supervisor.client.log.task_log import TaskLog
from sup.supervisor.ui.drawing.document import Document
from sup.supervisor.ui.drawing.printout import Printout
from sup.supervisor.ui.drawing.theme import DIM, WARN

_TAIL_LINES = 120
_AT_ONCE = 16 * 1024
_MOST_LINES = 20_000
_MARKED_ATTEMPTS = 100


class ShellFeed:
    """Keeps a document up with the log. It reads only the end, and more when the user scrolls up."""

    def __init__(self, log: TaskLog) -> None:
        self.log = log
        self._next_attempt = max(log.task.attempt - _MARKED_ATTEMPTS, 2)
        self._attempts: dict[int, int] = {}  # The key is the position at which the attempt starts.
        self.is_flooded = False
        self.document = Document()
        self.document.load_earlier = self._load_earlier
        self._open()

    def pull(self, task: Task) -> bool:
        """Reads what is new.

        Under a flood it skips ahead, or waits while the user reads, and scrolling up loads what was skipped.
        """
        self.log.update(task)
        behind = self.log.end_position() - self._place.position
        self.is_flooded = behind > _AT_ONCE
        if not self.is_flooded and len(self.document.blocks) < _MOST_LINES:
            self._read()
        elif not self.document.top:
            self._open()
        return False

    def _open(self) -> None:
        self._place = printed_tail_start(self.log.stored, _TAIL_LINES, _AT_ONCE)
        self._start = self._place.position
        self._printout = Printout()
        self.document.replace(self._printout.blocks)
        self._loss = self.log.unmeasured_loss()
        if self._loss:
            self._printout.remark(f"… {self._loss}", WARN)
        self._read()

    def _read(self) -> None:
        # What cannot be read, or may be another task's, is not shown at all.
        if self._loss and self.log.unmeasured_loss():
            return
        frames, self._place = printed_after(self.log.stored, self._place, _AT_ONCE)
        # The marks are read after the frames, because an attempt is marked before it prints.
        while True:
            if (position := self.log.attempt_start(self._next_attempt)) is not None:
                self._attempts[position] = self._next_attempt
            elif self._next_attempt >= self.log.task.attempt:
                break
            self._next_attempt += 1
        self._print(self._printout, frames)
        if not frames and not self._loss and (loss := self.log.unmeasured_loss()):
            self._loss = loss
            self._printout.remark(f"… {loss}", WARN)

    def _print(self, printout: Printout, frames: Sequence[Frame | Gap]) -> None:
        for frame in frames:
            if isinstance(frame, Gap):
                printout.remark(f"… {format_size(frame.size)} of output were dropped here", WARN)
                continue
            if attempt := self._attempts.get(frame.position):
                printout.remark(f"─ attempt {attempt}", DIM)
            printout.write(frame.data, frame.stream)

    def _load_earlier(self) -> bool:
        if not self._start:
            return False
        self._start, frames = printed_before(self.log.stored, self._start, _AT_ONCE)
        earlier = Printout()
        self._print(earlier, frames)
        self._printout.blocks = earlier.blocks + self._printout.blocks
        self.document.replace(self._printout.blocks)
        return True
