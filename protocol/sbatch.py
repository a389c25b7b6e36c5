"""Reads options of `sbatch` from a user's words or variables, and refuses those that would break sup's promises."""

import shlex
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sup.protocol.job_checks import invalid
from sup.protocol.text import shortened

GIVEN = "--sbatch"
_LONGEST = 16384
_ENVIRONMENT = "the job gets your environment, and --env adds to it"
_OTHER_USER = "the job must be able to write to sup's home, as you"
_NO_JOB = "it submits no job"
_REFUSED = {
    "autocomplete": _NO_JOB,
    "chdir": "use --cwd",
    "clusters": "sup would not find the job there; add that cluster's login node as a host",
    "dependency": "use --after",
    "export": _ENVIRONMENT,
    "export-file": _ENVIRONMENT,
    "external": "such a job runs no command",
    "get-user-env": _ENVIRONMENT,
    "gid": _OTHER_USER,
    "help": _NO_JOB,
    "input": "the task would not get it; use a redirection in the command, or --stdin",
    "quiet": "sup needs the job's id",
    "test-only": _NO_JOB,
    "uid": _OTHER_USER,
    "usage": _NO_JOB,
    "version": _NO_JOB,
    "wait": "use -f, or `sup wait`",
    "workdir": "use --cwd",
    "wrap": "give the command to `sup run` itself",
}
# sup acts on the values of these itself.
_TAKEN = ("array", "error", "job-name", "open-mode", "output")
MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
GPUS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
_KNOWN = (*_REFUSED, *_TAKEN, *MEMORY, *GPUS, "gres", "ignore-pbs", "no-requeue", "requeue", "signal", "time")
_LETTERS = {
    "a": "array",
    "c": "cpus-per-task",
    "D": "chdir",
    "d": "dependency",
    "e": "error",
    "G": "gpus",
    "h": "help",
    "i": "input",
    "J": "job-name",
    "M": "clusters",
    "o": "output",
    "Q": "quiet",
    "t": "time",
    "V": "version",
    "W": "wait",
}
# Another option's letter may follow these in the same word. A value of -k is optional, and so must be in its word.
_LETTERS_WITHOUT_VALUE = "HhOQsVvW"
_LETTER_WITH_OPTIONAL_VALUE = "k"

# The variables of these options are named after them, as SBATCH_GPU_BIND is after --gpu-bind.
_FLAGS = """consolidate-segments get-user-env ignore-pbs no-requeue overcommit requeue spread-job spread-segments
    use-min-nodes wait""".split()  # noqa: SIM905
_WITH_OPTIONAL_VALUE = ("exclusive", "no-kill")
_WITH_VALUE = """account acctg-freq batch cluster-constraint clusters constraint container container-id core-spec
    cpus-per-gpu delay-boot distribution error export gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket
    gpus-per-task gres gres-flags hint input job-name mem-bind mem-per-cpu mem-per-gpu network open-mode output
    partition power profile qos reservation runtime signal thread-spec threads-per-core tres-bind tres-per-task
    wait-all-nodes wckey""".split()  # noqa: SIM905
_VARIABLES = {
    "SLURM_CLUSTERS": "clusters",
    "SLURM_HINT": "hint",
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_BURST_BUFFER": "bb",
    "SBATCH_CPU_FREQ_REQ": "cpu-freq",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_SEGMENT_SIZE": "segment",
    "SBATCH_TIMELIMIT": "time",
} | {
    f"SBATCH_{name.upper().replace('-', '_')}": name
    for name in (*_FLAGS, *_WITH_OPTIONAL_VALUE, *_WITH_VALUE)
}


class Option(NamedTuple):
    """Holds one option with its value, as one word, and where the user has put it."""

    word: str
    source: str = GIVEN

    @property
    def spelling(self) -> str:
        return self.word.partition("=")[0] if self.word.startswith("--") else self.word[:2]

    @property
    def value(self) -> str:
        return self.word.partition("=")[2] if self.word.startswith("--") else self.word[2:]

    @property
    def name(self) -> str:
        """Gives the whole long name of an option that sup knows. `sbatch` takes any beginning of a name for it."""
        if not self.word.startswith("--"):
            return _LETTERS.get(self.word[1], self.spelling)
        given = self.spelling[2:]
        return given if given in _KNOWN else next((name for name in _KNOWN if name.startswith(given)), given)

    def checked(self) -> "Option":
        """Raises if sup cannot honour it."""
        name = self.name
        if name in _TAKEN and not self.value:
            raise invalid(f"{self.spelling} in {self.source} needs a value")
        if name not in _REFUSED or (name, self.value.upper()) in (("export", "ALL"), ("input", "/DEV/NULL")):
            return self
        shown = self.spelling if self.spelling == f"--{name}" else f"{self.spelling} (--{name})"
        if self.source == GIVEN:
            raise invalid(f"--sbatch cannot take {shown}: {_REFUSED[name]}")
        remedy = (
            f"Unset it, or add --env {self.source}=" if self.source in _VARIABLES else "Take it out there"
        )
        raise invalid(f"sup cannot honour {shown} in {self.source}: {_REFUSED[name]}. {remedy}")


def read_sbatch(given: str | Sequence[str]) -> list[str]:
    if not (isinstance(given, Sequence) and all(isinstance(word, str) for word in given)):
        raise invalid("sbatch takes a string or a list of strings, as in '-c 4' or ['-c', '4']")
    _check_size([given] if isinstance(given, str) else given, GIVEN)
    try:
        return check_sbatch(shlex.split(given) if isinstance(given, str) else list(given))
    except ValueError as error:
        raise invalid(f"--sbatch cannot be split as a shell would: {str(error).lower()}") from error


def check_sbatch(words: list[str]) -> list[str]:
    return [option.checked().word for option in options_in(words, GIVEN)]


def options_in(words: Sequence[str], source: str) -> Iterator[Option]:
    """Gives one word for each option, with its value, so that `sbatch` can take no word for a script."""
    _check_size(words, source)
    rest = deque(words)
    while rest:
        word = rest.popleft()
        if not word.startswith("-") or not word.partition("=")[0].strip("-"):
            remedy = (
                "quote them all as one word, as in --sbatch '-p gpu -c 4'"
                if source == GIVEN
                else "take it out"
            )
            raise invalid(
                f"{source} can have only options of sbatch, and {shortened(word, 60)!r} is none; {remedy}"
            )
        if word.startswith("--"):
            has_value_next = "=" not in word and rest and not rest[0].startswith("-")
            yield Option(f"{word}={rest.popleft()}" if has_value_next else word, source)
        else:
            yield from (Option(each, source) for each in _short_options(word, rest, source))


def _check_size(words: Sequence[str], source: str) -> None:
    if sum(map(len, words)) + len(words) > _LONGEST or any("\0" in word for word in words):
        raise invalid(f"{source} can have at most {_LONGEST} characters, and no NUL")


def _short_options(word: str, rest: deque[str], source: str) -> Iterator[str]:
    for place, letter in enumerate(word[1:], 2):
        if letter in _LETTERS_WITHOUT_VALUE:
            yield f"-{letter}"
            continue
        value = word[place:]
        if letter != _LETTER_WITH_OPTIONAL_VALUE and not (value := value or (rest.popleft() if rest else "")):
            raise invalid(f"-{letter} in {source} needs a value")
        yield f"-{letter}{value}"
        return


def options_in_variables(variables: Mapping[str, str]) -> list[Option]:
    """Reads the variables that `sbatch` obeys. An empty one only sets a flag, so that `--env` can undo the others."""
    options = []
    for variable, name in _VARIABLES.items():
        if (value := variables.get(variable)) is None:
            continue
        if not value:
            is_flag = name in (*_FLAGS, *_WITH_OPTIONAL_VALUE) and name not in _REFUSED
            options += [Option(f"--{name}", variable)] * is_flag
        elif name not in _FLAGS:
            options.append(Option(f"--{name}={value}", variable))
        elif value.lower() == "yes" or (value.isdecimal() and value.strip("0")):
            options.append(Option(f"--{name}", variable))
    return options
