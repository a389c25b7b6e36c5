"""Declares sup's errors, each with a stable code, a cause and a remedy, and the notices that are no errors."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

from sup.protocol.codec import Key
from sup.protocol.task import Reason, Task
from sup.protocol.text import one_line

# This stands for the id of an error's task. A task that began on another host has another id there than here.
TASK = "\0"
LOGGER = "sup"
_collected = ContextVar[list[str] | None]("collected", default=None)


class Code(StrEnum):
    INVALID = "invalid"
    NOT_FOUND = "not_found"
    START_FAILED = "start_failed"
    NAME_TAKEN = "name_taken"
    WRONG_STATE = "wrong_state"
    UNSUPPORTED = "unsupported"
    FORBIDDEN = "forbidden"
    LIMIT = "limit"
    TOO_LARGE = "too_large"
    STORAGE = "storage"
    SETTINGS = "settings"
    WORKTREE = "worktree"
    AGENT = "agent"
    HOST = "host"
    INTERRUPTED = "interrupted"
    SURVIVORS = "survivors"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"
    FOREIGN_HOME = "foreign_home"
    VERSION = "version"
    BAD_MESSAGE = "bad_message"
    INTERNAL = "internal"


class SupError(Exception):
    """Says what went wrong. `code` is stable, the message is for people, and `task` is the record concerned.

    `may_take_effect` is true if the request was, or may yet be, carried out in spite of the error.
    """

    def __init__(
        self, code: str, message: str, task: Task | None = None, may_take_effect: bool = False
    ) -> None:
        self._wording = message
        self.message = message.replace(TASK, task.id) if task else message
        super().__init__(code, self.message)
        self.code = str(code)
        self.task = task
        self.may_take_effect = may_take_effect

    def add(self, sentence: str) -> None:
        self._wording += f". {sentence}"
        self.message += f". {sentence}"

    def __str__(self) -> str:
        return self.message


class Unanswered(SupError):
    """Says that a supervisor holds the home, but is stopped, stuck or out of reach."""


@dataclass
class Fault:
    """Carries a `SupError` in a message or a file."""

    code: str
    wording: Annotated[str, Key("message")]
    task: Task | None = None
    may_take_effect: bool = False

    @classmethod
    def of(cls, error: SupError) -> "Fault":
        return cls(error.code, error._wording, error.task, error.may_take_effect)

    @property
    def message(self) -> str:
        return self.as_error().message

    def as_error(self) -> SupError:
        return SupError(self.code, self.wording, self.task, self.may_take_effect)


def check_started(task: Task) -> Task:
    """Returns the task, or raises if its command could not even be spawned, or a dependency has barred it."""
    if task.reason == Reason.DEPENDENCY:
        raise SupError(Code.START_FAILED, f"{TASK} was {task.detail}", task)
    if task.reason == Reason.START_FAILED and task.pid is None:
        raise SupError(Code.START_FAILED, f"{TASK} failed to start: {task.detail}", task)
    return task


def raise_first(faults: list[Fault]) -> None:
    if faults:
        raise faults[0].as_error()


@contextlib.contextmanager
def after_taking_effect(what: str) -> Iterator[None]:
    """Surrounds the rest of an operation whose first step is done, and makes its errors say so."""
    try:
        yield
    except SupError as error:
        error.may_take_effect = True
        if error.code not in (Code.AGENT, Code.INTERRUPTED):  # These two tell of the step's own result.
            error.add(what)
        raise


def as_still_possible(error: SupError) -> SupError:
    """Makes an error say that its request may take effect all the same, unless it says so already."""
    if not error.may_take_effect:
        error.may_take_effect = True
        error.add("The request may still take effect, so check before you repeat it")
    return error


@contextlib.contextmanager
def collected_notices() -> Iterator[list[str]]:
    """Keeps this thread's notices for a reader who does not see this process's stderr."""
    notices: list[str] = []
    token = _collected.set(notices)
    try:
        yield notices
    finally:
        _collected.reset(token)


def tell_user(sentence: str) -> None:
    if (notices := _collected.get()) is not None:
        notices.append(sentence)
        return
    import logging  # Few commands ever get here, and each would pay for the import.

    # Unless the program has set up logging, this goes to stderr as it stands.
    logging.getLogger(LOGGER).warning("sup: %s", one_line(sentence))
