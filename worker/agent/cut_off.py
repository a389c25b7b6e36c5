"""Finds the commands of an agent that end only because the agent does."""

from typing import NamedTuple

from sup.protocol.agent.toolcall import OPEN, command_of, kind_of, title_of
from sup.protocol.codec import Json
from sup.protocol.text import shortened
from sup.protocol.why import Cause, Why
from sup.worker.agent.background import listed
from sup.worker.child import Child
from sup.worker.system.processes import Process, system

# A start time is cut off to the system's tick, and a process may start a moment before sup reads of its call.
_CLOCK_SLACK = 0.05
_MOST_COMMANDS = 1000


class _Command(NamedTuple):
    title: str
    line: str
    began: float
    ended: float = float("inf")


class CutOff:
    """Tells an agent's commands from its other processes.

    An agent has helpers too, such as MCP servers. So a process counts only if it began during a call that runs a
    command, and either has that command's words or has left the agent, as a job in the background does.
    """

    def __init__(self) -> None:
        self._commands: dict[str, _Command] = {}
        self._alive: dict[tuple[int, float], str] = {}
        self._ended: list[str] = []

    def note_ended(self, titles: list[str]) -> None:
        """Takes note of commands that were ended while the agent went on."""
        self._ended += titles

    def note_call(self, call: Json) -> None:
        known, now = self._commands.get(call["toolCallId"]), system.clock()
        if not known and kind_of(call) != "execute":
            return
        known = known or _Command("", "", now - _CLOCK_SLACK)
        if line := command_of(call):
            known = known._replace(title=shortened(line, 300), line=line[:1000])
        known = known._replace(title=known.title or title_of(call))
        if call["status"] not in OPEN:
            known = known._replace(ended=min(known.ended, now + _CLOCK_SLACK))
        self._commands[call["toolCallId"]] = known
        if len(self._commands) > _MOST_COMMANDS:
            del self._commands[next(iter(self._commands))]

    def look(self, child: Child) -> None:
        """Notes the commands' processes, just before the agent is told to exit."""
        members = child.members() if self._commands else []
        pids = {process.pid for process in members}
        for process in members:
            has_left = process.session != child.pid or process.parent not in pids
            if process.pid != child.pid and (title := self._title_of(process, has_left)):
                self._alive[process.pid, process.start] = title

    def _title_of(self, process: Process, has_left: bool) -> str | None:
        during = [each for each in self._commands.values() if each.began <= process.start <= each.ended]
        words = " ".join(system.command(process.pid)) if during else ""
        same = [each for each in during if each.line and words and (each.line in words or words in each.line)]
        found = same or (during if has_left else [])
        return found[-1].title if found else None

    def why(self, child: Child, reported: list[str]) -> Why | None:
        """Names what is gone now. A command that lives on is a leftover, and is counted as that."""
        left = {(process.pid, process.start) for process in child.members()} if self._alive else set()
        lives_on = {title for process, title in self._alive.items() if process in left}
        gone = [title for title in self._alive.values() if title not in lives_on] if self._alive else reported
        return Why(Cause.CUT_OFF, quote=listed(self._ended + gone)) if self._ended or gone else None
