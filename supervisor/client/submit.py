"""Turns a caller's command, options and surroundings into a request to run a task."""

import os
import resource
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict

from sup.protocol.codec import INTEGER_BOUND
from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.spec import INPUT_LIMIT
from sup.protocol.task import Task
from sup.protocol.units import format_size, parse_duration, parse_signal, parse_size

Word = str | bytes | os.PathLike[str]
Ref = str | int | Task


def reference(task: Ref) -> str:
    return task.id if isinstance(task, Task) else str(task)


def references(tasks: Ref | Iterable[Ref]) -> list[str]:
    return [reference(tasks)] if isinstance(tasks, str | int | Task) else list(map(reference, tasks))


def check_range(**values: object) -> None:
    for name, value in values.items():
        if isinstance(value, int) and abs(value) >= INTEGER_BOUND:
            raise SupError(Code.INVALID, f"{name} is out of range; give a number of at most 18 digits")


def _size(value: str | int) -> int:
    if (size := parse_size(value)) >= INTEGER_BOUND:
        raise SupError(Code.INVALID, f"{value!r} is too large a size; write it like 512K, 10M or 4G")
    return size


_LIMITS = [name for name in dir(resource) if name.startswith("RLIMIT_") and name != "RLIMIT_OFILE"]
_PASSED_AS_GIVEN = (
    "name",
    "description",
    "no_parent",
    "stdin",
    "group",
    "priority",
    "restart",
    "max_restarts",
)
_FOR_AGENTS = ("model", "mode", "session", "permissions", "keep")
_PARSED = {
    "time_limit": parse_duration,
    "grace": parse_duration,
    "stop_signal": parse_signal,
    "max_output": _size,
    "memory": _size,
    "after": references,
}


class RunOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    cwd: Word | None
    env: Mapping[str, str] | None
    time_limit: str | float | None
    grace: str | float | None
    stop_signal: str | int | None
    max_output: str | int | None
    pty: bool
    stdin: bool
    no_parent: bool
    group: str | None
    priority: int | None
    after: Ref | Sequence[Ref] | None
    restart: str | None
    max_restarts: int | None
    memory: str | int | None
    worktree: str | None
    agent: str | None
    model: str | None
    mode: str | None
    session: str | None
    permissions: str | None
    keep: bool
    tools: bool


def as_sent(word: Word) -> str:
    """The caller's bytes as the supervisor spells them, whatever the caller's locale."""
    try:
        return os.fsencode(word).decode("utf-8", "surrogateescape")
    except (TypeError, UnicodeError) as error:
        raise SupError(
            Code.INVALID, f"{word!r} cannot be part of a command, a path or an environment"
        ) from error


def absolute(path: Word | None) -> str:
    try:
        return os.path.realpath(os.path.expanduser(os.fsdecode(path or ".")))
    except FileNotFoundError as error:
        raise SupError(
            Code.START_FAILED, "the current directory was deleted; cd to another, or give --cwd"
        ) from error


def as_prompt(text: str) -> str:
    """Agents take Unicode only, so a byte that was not UTF-8 becomes a replacement character."""
    data = text.encode("utf-8", "replace")
    if len(data) > INPUT_LIMIT:
        raise SupError(
            Code.TOO_LARGE, f"a prompt may have at most {format_size(INPUT_LIMIT)}; put the rest in a file"
        )
    return data.decode()


def wants_agent(options: RunOptions) -> bool:
    return options.get("tools") is False or any(
        options.get(key) not in (None, False) for key in ("agent", *_FOR_AGENTS)
    )


def _what_to_run(
    command: str | Sequence[Word] | None, options: RunOptions, environment: dict[str, str]
) -> Json:
    if not wants_agent(options):
        is_line = isinstance(command, str)
        return {
            "command": _shell_command(str(command), environment)
            if is_line
            else list(map(as_sent, command or []))
        }
    if not isinstance(command, str | None):
        raise SupError(Code.INVALID, "an agent's prompt is a string")
    agent = {key: options.get(key) for key in (*_FOR_AGENTS, "tools")}
    return {
        "command": [],
        "agent": agent | {"name": options.get("agent"), "prompt": command and as_prompt(command)},
    }


def run_request(command: str | Sequence[Word] | None, options: RunOptions) -> Json:
    for unknown in options.keys() - RunOptions.__optional_keys__:
        raise TypeError(f"run() got an unexpected keyword argument {unknown!r}")
    cwd = as_sent(absolute(options.get("cwd")))
    environment = {"PYTHONUNBUFFERED": "1"} | {
        key.decode("utf-8", "surrogateescape"): value.decode("utf-8", "surrogateescape")
        for key, value in os.environb.items()
        if key
    }
    if "PWD" in environment and (
        not os.path.isabs(environment["PWD"]) or absolute(environment["PWD"]) != cwd
    ):
        environment["PWD"] = cwd
    if options.get("pty"):
        environment.setdefault("TERM", "xterm-256color")
    overrides = {as_sent(key): as_sent(value) for key, value in (options.get("env") or {}).items()}
    given: Json = dict(options)
    check_range(priority=given.get("priority"), max_restarts=given.get("max_restarts"))
    return {
        **_what_to_run(command, options, environment | overrides),
        "overrides": overrides,
        "cwd": cwd,
        "environment": environment,
        "umask": _umask(),
        "limits": {name: resource.getrlimit(getattr(resource, name))[0] for name in _LIMITS},
        "pty": _terminal_size() if options.get("pty") else None,
        **{key: given.get(key) for key in _PASSED_AS_GIVEN},
        **{key: parse(given[key]) for key, parse in _PARSED.items() if given.get(key) is not None},
    }


def is_executable(path: str) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def names_program(word: str, cwd: str | None, path: str | None) -> bool:
    folders = [""] if "/" in word else os.get_exec_path({"PATH": path} if path else None)
    return any(is_executable(os.path.join(cwd or "", folder, word)) for folder in folders)


def _shell_command(line: str, environment: dict[str, str]) -> list[str]:
    if not line.strip():
        return []
    if any(
        is_executable(os.path.join(folder, "bash"))
        for folder in os.get_exec_path(environment)
        if folder.startswith("/")
    ):
        return ["bash", "-c", as_sent(line)]
    return ["/bin/bash" if is_executable("/bin/bash") else "/bin/sh", "-c", as_sent(line)]


def _umask() -> int:
    """Read without changing it where that is possible: another thread may be creating a file."""
    if os.path.exists("/proc/self/status"):
        with open("/proc/self/status", "rb") as file:
            if found := file.read().partition(b"\nUmask:")[2]:
                return int(found.split()[0], 8)
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def _terminal_size() -> list[int]:
    columns, rows = next((os.get_terminal_size(stream) for stream in (2, 1, 0) if os.isatty(stream)), (0, 0))
    return [columns or 80, rows or 24]
