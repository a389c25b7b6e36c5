"""Reads the options that a user passes on to `sbatch`, and refuses those that would break sup's promises."""

import shlex
from collections import deque
from collections.abc import Sequence

from sup.protocol.errors import SupError
from sup.protocol.job_checks import invalid
from sup.protocol.text import shortened

_LONGEST = 16384
_TOO_LONG = f"--sbatch takes at most {_LONGEST} characters, and no NUL"
_OUTPUT = "sup keeps the output, and `sup output` shows it"
_ENVIRONMENT = "the job gets your environment, and --env adds to it"
_OTHER_USER = "the job must be able to write to sup's home, as you"
_NO_JOB = "it submits no job"
_REFUSED = {
    "array": "use --each, which makes a task for each line",
    "autocomplete": _NO_JOB,
    "chdir": "use --cwd",
    "clusters": "sup would not find the job there; add that cluster's login node as a host",
    "dependency": "use --after",
    "error": _OUTPUT,
    "export": _ENVIRONMENT,
    "export-file": _ENVIRONMENT,
    "external": "such a job runs no command",
    "get-user-env": _ENVIRONMENT,
    "gid": _OTHER_USER,
    "help": _NO_JOB,
    "input": "the task would not get it; use a redirection in the command, or --stdin",
    "job-name": "sup finds the job by a name of its own; use --name",
    "open-mode": _OUTPUT,
    "output": _OUTPUT,
    "quiet": "sup needs the job's id",
    "requeue": "a job runs at most once; use --restart",
    "test-only": _NO_JOB,
    "uid": _OTHER_USER,
    "usage": _NO_JOB,
    "version": _NO_JOB,
    "wait": "use -f, or `sup wait`",
    "workdir": "use --cwd",
    "wrap": "give the command to `sup run` itself",
}
_REFUSED_LETTERS = {
    "a": "array",
    "D": "chdir",
    "d": "dependency",
    "e": "error",
    "h": "help",
    "i": "input",
    "J": "job-name",
    "M": "clusters",
    "o": "output",
    "Q": "quiet",
    "V": "version",
    "W": "wait",
}
# Another option's letter may follow these in the same word. A value of -k is optional, and so must be in its word.
_LETTERS_WITHOUT_VALUE = "HOsv"
_LETTER_WITH_OPTIONAL_VALUE = "k"


def read_sbatch(given: str | Sequence[str]) -> list[str]:
    if not (isinstance(given, Sequence) and all(isinstance(word, str) for word in given)):
        raise invalid("sbatch takes a string or a list of strings, as in '-c 4' or ['-c', '4']")
    if len(given) > _LONGEST:
        raise invalid(_TOO_LONG)
    try:
        return check_sbatch(shlex.split(given) if isinstance(given, str) else list(given))
    except ValueError as error:
        raise invalid(f"--sbatch cannot be split as a shell would: {str(error).lower()}") from error


def check_sbatch(words: list[str]) -> list[str]:
    """Gives one word for each option, with its value, so that `sbatch` can take no word for a script."""
    if sum(map(len, words)) + len(words) > _LONGEST or any("\0" in word for word in words):
        raise invalid(_TOO_LONG)
    options, rest = [], deque(words)
    while rest:
        word = rest.popleft()
        if not word.startswith("-") or not word.partition("=")[0].strip("-"):
            raise invalid(
                f"--sbatch takes only options of sbatch, and {shortened(word, 60)!r} is none; "
                "quote them all as one word, as in --sbatch '-p gpu -c 4'"
            )
        options += [_long_option(word, rest)] if word.startswith("--") else _short_options(word, rest)
    return options


def _long_option(word: str, rest: deque[str]) -> str:
    name, equals, _ = word[2:].partition("=")
    # sbatch takes any beginning of a name for the whole.
    if meant := [refused for refused in _REFUSED if refused.startswith(name)]:
        raise _refusal(f"--{name}", meant[0])
    has_value_next = not equals and rest and not rest[0].startswith("-")
    return f"{word}={rest.popleft()}" if has_value_next else word


def _short_options(word: str, rest: deque[str]) -> list[str]:
    options = []
    for place, letter in enumerate(word[1:], 2):
        if letter in _REFUSED_LETTERS:
            raise _refusal(f"-{letter}", _REFUSED_LETTERS[letter])
        if letter in _LETTERS_WITHOUT_VALUE:
            options.append(f"-{letter}")
            continue
        value = word[place:]
        if letter != _LETTER_WITH_OPTIONAL_VALUE and not (value := value or (rest.popleft() if rest else "")):
            raise invalid(f"-{letter} in --sbatch needs a value")
        return [*options, f"-{letter}{value}"]
    return options


def _refusal(spelling: str, name: str) -> SupError:
    shown = spelling if spelling == f"--{name}" else f"{spelling} (--{name})"
    return invalid(f"--sbatch cannot take {shown}: {_REFUSED[name]}")
