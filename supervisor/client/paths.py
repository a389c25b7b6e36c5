"""Resolves the paths and program names that a caller gives, in the caller's own surroundings."""

import os
from collections.abc import Mapping

from sup.protocol.errors import Code, SupError
from sup.protocol.text import Word


def as_sent(word: Word) -> str:
    """Spells the caller's bytes as the supervisor does, whatever the caller's locale."""
    try:
        return os.fsencode(word).decode("utf-8", "surrogateescape")
    except (TypeError, UnicodeError) as error:
        raise SupError(
            Code.INVALID, f"{word!r} cannot be part of a command, a path or an environment"
        ) from error


def as_local(text: str) -> str:
    """Undoes `as_sent`, for a path that the caller is to open itself."""
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))


def absolute(path: Word | None) -> str:
    try:
        return os.path.realpath(os.path.expanduser(os.fsdecode(path or ".")))
    except FileNotFoundError as error:
        raise SupError(
            Code.START_FAILED, "the current directory was deleted; cd to another, or give --cwd"
        ) from error


def through_link(path: Word | None) -> str | None:
    """Makes a path absolute without following its symbolic links. Gives None if it has none that matter."""
    given = os.path.expanduser(os.fsdecode(path or "."))
    real = absolute(given)
    if not os.path.isabs(given):
        given = os.path.join(absolute(None), given)
    # A `..` after a link leads above the link's target, so it cannot always be cancelled.
    if absolute(tidy := os.path.normpath(given)) == real:
        given = tidy
    return None if given == real else given


def is_executable(path: str) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def names_program(word: str, cwd: str | None, path: str | None) -> bool:
    """Says whether the word is a program's path, or its name on the search path."""
    folders = [""] if "/" in word else os.get_exec_path({"PATH": path} if path else None)
    return any(is_executable(os.path.join(cwd or "", folder, word)) for folder in folders)


def far_directory(given: Word | None) -> str:
    """Words a directory for another host. By default it is the same path below the home directory there."""
    path = as_sent(given) if given else ""
    if path.startswith(("/", "~")):
        return path
    here, home = absolute(None), os.path.realpath(os.path.expanduser("~"))
    is_below = os.path.commonpath([here, home]) == home
    base = os.path.normpath(os.path.join("~", os.path.relpath(here, home))) if is_below else here
    return os.path.join(as_sent(base), path).removesuffix("/") or "/"


def shell_for(variables: Mapping[str, str]) -> str:
    """Names bash if the task will find it, and otherwise the system's shell."""
    folders = os.get_exec_path({**os.environ, **variables})
    if any(is_executable(os.path.join(folder, "bash")) for folder in folders if folder.startswith("/")):
        return "bash"
    return "/bin/bash" if is_executable("/bin/bash") else "/bin/sh"


def own_directory() -> str | None:
    try:
        return as_sent(os.getcwd())
    except OSError:
        return None
