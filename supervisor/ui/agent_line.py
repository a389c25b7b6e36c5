"""Reads the words after `/agent`, which take the options of `sup run`."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import Protocol

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import RunOptions

_FIRST_OPTION = re.compile(r"(?<!\S)-")


class RunParser(Protocol):
    """Declares what the command line, which owns the options of `sup run`, hands to the window."""

    @property
    def flags(self) -> Sequence[tuple[str, str, str]]:
        """Lists each option that an agent takes, with the name of its value and its meaning."""

    def parse(self, words: list[str]) -> tuple[str | None, RunOptions]:
        """Gives the prompt and the options."""


def read_agent_line(line: str, directory: str, parser: RunParser) -> tuple[str | None, RunOptions]:
    """Reads `[NAME [PATH]] [OPTIONS [PROMPT]]`, and gives the prompt and the options.

    PATH needs no quotes. From the first option on, the words are split as a shell would.
    """

    def resolved(path: str) -> str:
        return os.path.join(directory, os.path.expanduser(path))

    name, _, rest = ("", "", line) if line.startswith("-") else line.partition(" ")
    found = None if os.path.isdir(resolved(rest.strip())) else _FIRST_OPTION.search(rest)
    path, tail = (rest[: found.start()].strip(), rest[found.start() :]) if found else (rest.strip(), "")
    try:
        prompt, options = parser.parse(shlex.split(tail))
    except ValueError as error:
        raise SupError(Code.INVALID, f"{str(error).lower()}; quote the words as in a shell") from None
    if name and options.get("agent"):
        raise SupError(Code.INVALID, "give NAME or --agent, and not both")
    if path and options.get("cwd"):
        raise SupError(Code.INVALID, "give PATH or --cwd, and not both")
    cwd = resolved(path or os.fsdecode(options.get("cwd") or ""))
    if not os.path.isdir(cwd):
        raise SupError(
            Code.INVALID, f"no such directory: {cwd}" + ("; put -- before a prompt" if path else "")
        )
    return prompt, options | {"agent": name or options.get("agent") or "default", "cwd": cwd, "keep": True}
