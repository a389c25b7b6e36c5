"""Reads the words after `/agent` and `/merge`, which take the options of `sup run` and `sup merge`."""

import os
import re
import shlex
from typing import Protocol, TypedDict

from sup.protocol.errors import Code, SupError
from sup.protocol.hosts import far_host
from sup.protocol.jobspec import RunOptions

_FIRST_OPTION = re.compile(r"(?<!\S)-")


class MergeOptions(TypedDict, total=False):
    squash: bool
    message: str | None
    resolve: bool
    max_checks: int | None
    keep: bool
    discard: bool


class RunParser(Protocol):
    """Declares what the command line, which owns the options of `sup run` and `sup merge`, hands to the window."""

    # For `/agent` and `/merge`, this lists each option with the name of its value and its meaning.
    flags: dict[str, list[tuple[str, str, str]]]

    def parse_merge(self, words: list[str]) -> MergeOptions: ...

    def parse(self, words: list[str]) -> tuple[str | None, RunOptions]:
        """Gives the prompt and the options."""


def words_of(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise SupError(Code.INVALID, f"{str(error).lower()}; quote the words as in a shell") from None


def read_agent_line(line: str, directory: str, parser: RunParser) -> tuple[str | None, RunOptions]:
    """Reads `[NAME [PATH]] [OPTIONS [PROMPT]]`, and gives the prompt and the options.

    PATH needs no quotes. From the first option on, the words are split as a shell would.
    """

    def resolved(path: str) -> str:
        return os.path.join(directory, os.path.expanduser(path))

    name, _, rest = ("", "", line) if line.startswith("-") else line.partition(" ")
    found = None if os.path.isdir(resolved(rest.strip())) else _FIRST_OPTION.search(rest)
    path, tail = (rest[: found.start()].strip(), rest[found.start() :]) if found else (rest.strip(), "")
    prompt, options = parser.parse(words_of(tail))
    if name and options.get("agent"):
        raise SupError(Code.INVALID, "give NAME or --agent, and not both")
    if path and options.get("cwd"):
        raise SupError(Code.INVALID, "give PATH or --cwd, and not both")
    given, is_far = path or os.fsdecode(options.get("cwd") or ""), bool(far_host(options.get("on")))
    cwd = given if is_far else resolved(given)
    if not (is_far or os.path.isdir(cwd)):
        raise SupError(
            Code.INVALID, f"no such directory: {cwd}" + ("; put -- before a prompt" if path else "")
        )
    # A check decides whether an agent may end, so one that has a check cannot be kept.
    keep = bool(options.get("keep")) or options.get("check") is None
    return prompt, options | {"agent": name or options.get("agent") or "default", "cwd": cwd, "keep": keep}
