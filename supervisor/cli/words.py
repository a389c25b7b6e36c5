"""Between the words that people type and the argv of a task."""

import os
import re

from sup.protocol.task import Task
from sup.supervisor.client.request import is_executable

_SHELL_SYNTAX = r"[\s|&;<>()$`\\\"'*?\[\]{}#~!=]"


def as_command(words: list[str], shell: bool | None, cwd: str | None, path: str | None) -> str | list[str]:
    """A string is a line for the shell; a list is an argv."""
    if shell is None:
        shell = (
            len(words) == 1
            and bool(re.search(_SHELL_SYNTAX, words[0]))
            and not _names_program(words[0], cwd, path)
        )
    return " ".join(words) if shell else words


def _names_program(word: str, cwd: str | None, path: str | None) -> bool:
    folders = [""] if "/" in word else os.get_exec_path({"PATH": path} if path else None)
    return any(is_executable(os.path.join(cwd or "", folder, word)) for folder in folders)


def command_line(task: Task) -> str:
    import shlex

    match task.command:
        case ["bash" | "/bin/bash" | "/bin/sh", "-c", line]:
            return line
        case command:
            return shlex.join(command)
