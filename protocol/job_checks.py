"""Checks each value that a job can be given. A check raises, or returns the value's normal form."""

import functools
import re
import signal
from typing import TypeVar

from sup.protocol.codec import INTEGER_BOUND
from sup.protocol.errors import Code, SupError
from sup.protocol.task import task_number
from sup.protocol.text import one_line
from sup.protocol.units import parse_duration, parse_signal, parse_size

# These go from the narrowest to the widest.
PERMISSIONS = ("deny", "ask", "edits", "allow")
RESTART_POLICIES = ("on-failure", "on-limit", "always")
_LONGEST_NAME = 100
_LONGEST_DESCRIPTION = 4096
_LARGEST_COMMAND = 2 * 1024 * 1024
_LEAST_MEMORY = 1024 * 1024
_SMALLEST_OUTPUT_CAP = 1024
_MOST_NICENESS = 20
_MOST_CPUS = 65536
_LEAST_COST, _MOST_COST = 1e-6, 1e9

_Size = TypeVar("_Size", bound=tuple[int, int])


def invalid(message: str) -> SupError:
    return SupError(Code.INVALID, message)


def check_range(name: str, value: object) -> None:
    if isinstance(value, int) and abs(value) >= INTEGER_BOUND:
        raise invalid(f"{name} is out of range; give a number of at most 18 digits")


def read_size(value: str | int) -> int:
    if (size := parse_size(value)) >= INTEGER_BOUND:
        raise invalid(f"{value!r} is too large a size; write it like 512K, 10M or 4G")
    return size


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise invalid("a command, a directory and an environment cannot hold a NUL character")
    return text


def check_command(command: list[str]) -> list[str]:
    if not command or not command[0]:
        raise invalid("the command is empty; give one, as in `sup run make test`")
    if sum(len(word) + 1 for word in command) > _LARGEST_COMMAND:
        raise SupError(Code.TOO_LARGE, "a command may have at most 2 MiB; put it in a script")
    return list(map(_without_nul, command))


def check_directory(path: str) -> str:
    # Only a job for another host may begin with a tilde, since its home directory is not known here.
    if not path.startswith(("/", "~")):
        raise invalid("the directory must be an absolute path")
    return _without_nul(path)


def check_environment(variables: dict[str, str]) -> dict[str, str]:
    _without_nul("".join([*variables, *variables.values()]))
    if any(not name or "=" in name for name in variables):
        raise invalid("the name of a variable cannot be empty or hold '='")
    return variables


def check_name(name: str) -> str:
    if task_number(name) is not None or name.lower() == "last":
        raise invalid(f"the name {name!r} would be taken for an id; choose another")
    if not 0 < len(name) <= _LONGEST_NAME or name != one_line(name).strip() or name.startswith("-"):
        raise invalid(
            f"a name has 1 to {_LONGEST_NAME} printable characters, with no dash first and no space at an end"
        )
    return name


def check_group(name: str) -> str:
    if not name:
        raise invalid("the group's name is empty; give one, or leave out --group for the group `default`")
    return name


def check_description(text: str) -> str:
    if len(text) > _LONGEST_DESCRIPTION:
        raise invalid(f"a description may have at most {_LONGEST_DESCRIPTION} characters")
    return text


def check_time_limit(seconds: float) -> float:
    if parse_duration(seconds) == 0:
        raise invalid("a time limit of 0 would end the task at once; leave it out for none")
    return seconds


@functools.cache
def check_signal(number: int) -> int:
    if not 0 < number < signal.NSIG:
        raise invalid(f"{number} is not a signal")
    return parse_signal(number)


def check_output_cap(size: int) -> int:
    read_size(size)
    if size and size < _SMALLEST_OUTPUT_CAP:
        raise invalid(f"an output cap of {size} bytes is too small; give 1K or more, or 0 for none")
    return size


def check_memory(size: int) -> int:
    if size < _LEAST_MEMORY:
        raise invalid(f"a memory limit of {size} bytes is too small; write it like 500M or 4G")
    return size


def check_terminal_size(size: _Size) -> _Size:
    if not all(0 < extent < 65536 for extent in size):
        raise invalid("a terminal has 1 to 65535 columns and rows")
    return size


def check_niceness(niceness: int) -> int:
    if abs(niceness) > _MOST_NICENESS:
        raise invalid(f"a niceness lies between -{_MOST_NICENESS} and {_MOST_NICENESS}")
    return niceness


def check_cpus(cpus: list[int]) -> list[int]:
    if not all(0 <= cpu < _MOST_CPUS for cpu in cpus):
        raise invalid(f"CPUs are numbered from 0 to {_MOST_CPUS - 1}")
    return cpus


def check_restart(policy: str) -> str | None:
    if policy and policy.lower() not in RESTART_POLICIES:
        raise invalid(f"a task restarts on-failure, on-limit or always, and not {policy!r}")
    return policy.lower() or None


def check_ready(text: str) -> str:
    if not text or len(text) > _LONGEST_DESCRIPTION or "\n" in text or "\x1b" in text:
        raise invalid(
            "--ready takes plain text from one line of the task's output, as in --ready 'Listening on'"
        )
    return text


def check_ready_cmd(command: list[str]) -> list[str]:
    if not command or not command[-1].strip():
        raise invalid("--ready-cmd is empty; give a shell line, as in --ready-cmd 'pg_isready -q'")
    return check_command(command)


def check_gpus(amount: float) -> float:
    is_number = isinstance(amount, int | float) and not isinstance(amount, bool)
    if not (is_number and (0.01 <= amount < 1 or (1 <= amount <= 1024 and amount == int(amount)))):
        raise invalid("--gpus takes a whole number from 1 up, or a part of one GPU from 0.01 up, such as 0.5")
    return amount


def check_prompt(prompt: str) -> str:
    if not prompt.strip():
        raise invalid("the prompt is empty; give one, or none to keep the agent waiting for one")
    return check_unicode(prompt)


def check_unicode(prompt: str) -> str:
    if re.search("[\ud800-\udfff]", prompt):
        raise invalid("the prompt is not UTF-8 text, and an agent takes no other; save it with that encoding")
    return prompt


def check_check(command: list[str]) -> list[str]:
    if not command or not command[-1].strip():
        raise invalid("the check is empty; give a command, as in --check 'make test'")
    check_check_line(command[-1])
    return check_command(command)


def check_check_line(line: str) -> str:
    if "!" in line and "|" in line:
        from sup.protocol.shell_syntax import has_negated_pipeline  # Few lines need the scanner.

        if has_negated_pipeline(line):
            raise invalid(
                "a check cannot have a negated pipeline, since with `pipefail` `! a | b` passes whenever `a` fails; "
                "negate only the last command, as in `a | { ! b; }`"
            )
    return _without_nul(line)


def check_max_checks(count: int) -> int:
    if count < 1:
        raise invalid("--max-checks takes a number from 1 up")
    return count


def check_max_steps(count: int) -> int:
    if count < 1:
        raise invalid("--max-steps takes a number from 1 up; leave it out for no limit")
    return count


def check_max_cost(dollars: float) -> float:
    if not _LEAST_COST <= dollars <= _MOST_COST:
        raise invalid(
            "--max-cost takes an amount of US dollars above 0, such as 2.50; leave it out for no limit"
        )
    return dollars


def check_permissions(permissions: str) -> str:
    if permissions.lower() not in PERMISSIONS:
        raise invalid(f"permissions are one of {', '.join(PERMISSIONS)}, and not {permissions!r}")
    return permissions.lower()
