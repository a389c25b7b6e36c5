"""Reads what is typed: the options after `/agent` and `/merge`, the start of a command, and mentions of files."""

import heapq
import os
import re
import shlex
import shutil
from collections.abc import Iterable
from typing import NamedTuple, Protocol, TypedDict

from sup.protocol.errors import Code, SupError
from sup.protocol.hosts import far_host
from sup.protocol.jobspec import RunOptions
from sup.protocol.task import Task
from sup.protocol.text import visible

_FIRST_OPTION = re.compile(r"(?<!\S)-")
_ON_HOST = re.compile(r"--on[ =]\s*(\S+)\s+(.+)", re.DOTALL)
_MOST = 30
_MENTION = re.compile(r'(?<!\S)@(?:"([^"]+)"|(\S+))')
_PUNCTUATION = ".,;:!?)"
_PLACE = re.compile(r"(?::[0-9]+(?:[-:][0-9]+)?|#L[0-9]+(?:-L?[0-9]+)?)\Z")  # This names lines of a file.
_PATH = re.compile(r"/|\.\w{1,4}(?::|\Z)")
_MOST_WORDS = 8
_IMAGE = re.compile(r"\.(png|jpe?g|gif|webp)\Z", re.IGNORECASE)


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
    return prompt, options | {"agent": name or options.get("agent") or "default", "cwd": cwd, "keep": True}


def read_run_line(line: str, viewed: Task | None) -> tuple[str, RunOptions]:
    """Reads `[--on HOST] CMD`, and gives the shell line and its place. By default that is the viewed task's."""
    host, command = found.groups() if (found := _ON_HOST.fullmatch(line)) else (None, line)
    if command.startswith("-"):
        raise SupError(Code.INVALID, "usage: /run [--on HOST] CMD; `sup run` takes the other options")
    if viewed and viewed.is_far and host in (None, viewed.host):
        return command, {"on": viewed.host, "cwd": viewed.cwd}
    # No directory of this machine is named for a host, which then chooses as it does for `sup run`.
    return command, {"on": host, "cwd": None} if far_host(host) else {"on": host}


class Suggestion(NamedTuple):
    text: str  # This replaces what is being typed.
    usage: str = ""
    meaning: str = ""
    label: str = ""  # The menu shows this, if there is one, in the place of the text.


def mention_at_end(text: str) -> str | None:
    found = re.search(r"(?<!\S)@\S*\Z", text)
    return found[0] if found else None


def starting_with(typed: str, offered: Iterable[Suggestion]) -> list[Suggestion]:
    """Picks the suggestions that start so, but no arguments of a command that is still being spelled."""
    return [
        suggestion
        for suggestion in offered
        if (suggestion.text.startswith(typed) or suggestion.text.startswith("/" + typed))
        and suggestion.text.count(" ") <= typed.count(" ")
    ]


def file_suggestions(typed: str, directory: str, files: list[str]) -> list[Suggestion]:
    wanted = typed.removeprefix("@")
    if wanted.startswith(("/", "~", "../")):
        files = _entries(os.path.dirname(wanted), directory)
    wanted = wanted.casefold()
    best = heapq.nsmallest(
        _MOST,
        (path for path in files if wanted in path.casefold() and visible(path) == path),
        key=lambda path: (not os.path.basename(path).casefold().startswith(wanted), path.count("/"), path),
    )
    return [
        Suggestion(
            f'@"{path}"' if " " in path else f"@{path}", meaning="image" if _IMAGE.search(path) else ""
        )
        for path in best
    ]


def _entries(folder: str, directory: str) -> list[str]:
    try:
        with os.scandir(_resolved(folder, directory)) as entries:
            return [os.path.join(folder, entry.name) + ("/" if entry.is_dir() else "") for entry in entries]
    except (OSError, ValueError):
        return []


def _resolved(path: str, directory: str) -> str:
    return os.path.join(directory, os.path.expanduser(path))


def _file_of(quoted: str, bare: str, directory: str) -> str:
    word = bare.rstrip(_PUNCTUATION)
    names = [quoted] if quoted else [bare, word, _PLACE.sub("", word)]
    return next(filter(os.path.isfile, (_resolved(name, directory) for name in names)), "")


def mentioned_files(text: str, directory: str) -> list[str]:
    """Finds the files that a prompt mentions. A mention that names no file is only text, as `@property` is."""
    paths = (_file_of(quoted, bare, directory) for quoted, bare in _MENTION.findall(text))
    return list(dict.fromkeys(filter(None, paths)))


def missed_mentions(text: str, directory: str | None) -> list[str]:
    """Finds the mentions that look like paths, and name no file. Without a directory, none names one."""
    return [
        f"@{quoted or word}"
        for quoted, bare in _MENTION.findall(text)
        for word in [bare.rstrip(_PUNCTUATION)]
        if (quoted or _PATH.search(word)) and not (directory and _file_of(quoted, bare, directory))
    ]


def looks_like_command(text: str) -> bool:
    """Says whether a line of a few words begins with a program."""
    words = text.split()
    return 0 < len(words) <= _MOST_WORDS and not text.startswith("/") and bool(shutil.which(words[0]))


def dropped_image(pasted: str) -> str | None:
    """Turns the pasted path of an image into a mention. Dropping a file on a terminal pastes its path."""
    try:
        (path,) = shlex.split(pasted[:4096])
    except ValueError:
        return None
    return f'@"{path}" ' if _IMAGE.search(path) and os.path.isabs(path) and os.path.isfile(path) else None
