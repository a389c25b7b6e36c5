"""What a task is to run and under which limits: sent by a client, stored, and given to a worker."""

from typing import NotRequired, TypedDict

from sup.protocol.jsonvalues import Json

# From the narrowest to the widest.
PERMISSIONS = ("deny", "ask", "edits", "allow")


class AgentSpec(TypedDict):
    definition: Json  # the preset or the entry of the settings, without its command and environment
    prompt: str | None
    keep: bool
    model: str | None
    mode: str | None
    session: str | None
    permissions: str
    tool_server: Json | None  # its entry for `mcpServers`, but for the task's own variables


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
    memory: int | None
    agent: NotRequired[AgentSpec]


SMALLEST_OUTPUT_CAP = 1024
INPUT_LIMIT = 8 * 1024 * 1024
