"""Between the words that people type and the argv of a task."""

import re

from sup.supervisor.client.paths import names_program

_SHELL_SYNTAX = r"[\s|&;<>()$`\\\"'*?\[\]{}#~!=]"


def as_command(words: list[str], shell: bool | None, cwd: str | None, path: str | None) -> str | list[str]:
    """A string is a line for the shell; a list is an argv."""
    if shell is None:
        shell = (
            len(words) == 1
            and bool(re.search(_SHELL_SYNTAX, words[0]))
            and not names_program(words[0], cwd, path)
        )
    return " ".join(words) if shell else words
