"""Errors with a stable code and a sentence that names the cause and the remedy."""

from enum import StrEnum

from sup.protocol.task import Task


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
    INTERRUPTED = "interrupted"
    SURVIVORS = "survivors"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"
    FOREIGN_HOME = "foreign_home"
    VERSION = "version"
    BAD_MESSAGE = "bad_message"
    INTERNAL = "internal"


class SupError(Exception):
    """`code` is stable; the message is for people; `task` is the record concerned, if any."""

    def __init__(self, code: str, message: str, task: Task | None = None) -> None:
        super().__init__(code, message)
        self.code = str(code)
        self.message = message
        self.task = task

    def __str__(self) -> str:
        return self.message

    def to_dict(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message}
