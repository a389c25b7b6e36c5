"""Matches what is typed against commands and files, and finds the files that a prompt names."""

import heapq
import os
import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from sup.protocol.text import visible

_MOST = 30
_MENTION = re.compile(r'(?<!\S)@(?:"([^"]+)"|(\S+))')
_IMAGE = re.compile(r"\.(png|jpe?g|gif|webp)\Z", re.IGNORECASE)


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


def mentioned_files(text: str, directory: str) -> list[str]:
    """Finds the files that a prompt mentions. A mention that names no file is only text, as `@property` is."""
    paths = []
    for quoted, bare in _MENTION.findall(text):
        spellings = (
            _resolved(name, directory) for name in ([quoted] if quoted else [bare, bare.rstrip(".,;:!?)")])
        )
        paths += [next(filter(os.path.isfile, spellings), "")]
    return list(dict.fromkeys(filter(None, paths)))


def dropped_image(pasted: str) -> str | None:
    """Turns the pasted path of an image into a mention. Dropping a file on a terminal pastes its path."""
    try:
        (path,) = shlex.split(pasted[:4096])
    except ValueError:
        return None
    return f'@"{path}" ' if _IMAGE.search(path) and os.path.isabs(path) and os.path.isfile(path) else None
