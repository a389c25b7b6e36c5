"""Decides whether the words after `sup run` are an argv or a line for the shell."""

import re

from sup.supervisor.client.paths import names_program

_SHELL_SYNTAX = r"[\s|&;<>()$`\\\"'*?\[\]{}#~!=]"


def as_command(words: list[str], shell: bool | None, cwd: str | None, path: str | None) -> str | list[str]:
    """Gives a string for a line for the shell, and a list for an argv."""
    if shell is None:
        shell = (
            len(words) == 1
            and bool(re.search(_SHELL_SYNTAX, words[0]))
            and not names_program(words[0], cwd, path)
        )
    return " ".join(words) if shell else words
