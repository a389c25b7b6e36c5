"""What a task is to run and under which limits: sent by a client, stored, and given to a worker."""

from typing import TypedDict


class Spec(TypedDict):
    command: list[str]
    cwd: str
    umask: int
    limits: dict[str, int]  # soft resource limits, by the name of their constant
    stdin: bool
    pty: list[int] | None  # columns and rows
    stop_signal: int
    time_limit: float | None
    grace: float
    max_output: int


SMALLEST_OUTPUT_CAP = 1024
INPUT_LIMIT = 8 * 1024 * 1024
