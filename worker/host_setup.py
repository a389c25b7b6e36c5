"""Runs a host's `setup` in the task's main process, which then becomes the command, with the line's variables.

As a program, it takes a `Plan` in JSON, and then the command.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from sup.protocol import codec
from sup.protocol.errors import Code, SupError
from sup.protocol.gpus import ORDER_VARIABLE, VISIBLE_VARIABLE
from sup.protocol.home import without_ours
from sup.protocol.jobspec import JobSpec
from sup.protocol.launching import become, own_program
from sup.protocol.shell_variables import PRINT_VARIABLES, NoVariables, variables_after
from sup.worker.spawn import Stdio, explain_failed_spawn, find_program, spawn

# The line may hold a token, and every user of the machine can read a command line.
_LINE = "SUP_SETUP_LINE"
# `set -e` would also reach into the scripts that the line reads, and few of those are written for it.
_STOP_AT_FAILURE = (
    "sup_depth=${#BASH_SOURCE[@]}; "
    "trap 'sup_code=$?; [ ${#BASH_SOURCE[@]} != $sup_depth ] || exit $sup_code' ERR; "
)
_EXIT_IF_FAILED = "sup_code=$?; [ $sup_code = 0 ] || exit $sup_code; "
# The line's stdout is the task's stderr, since an agent's stdout is for its protocol.
_RUN_LINE = (
    f'sup_line=${_LINE}; unset {_LINE}; {{ eval "$sup_line"; }} >&2; {_EXIT_IF_FAILED}{PRINT_VARIABLES}'
)


@dataclass(frozen=True, kw_only=True)
class Plan:
    kept: list[str]  # The line does not change the variables with these names.
    launcher: list[str]
    not_run_file: str  # This gets the reason, if the command cannot be run.


def spawn_after_setup(
    spec: JobSpec,
    environment: dict[str, str],
    stdio: Stdio,
    launcher: Sequence[str] = (),
    not_run_file: str = os.devnull,
) -> int:
    """Does what `spawn` does. A job with a setup looks for its program only once that has run."""
    if spec.host_setup is None:
        return spawn(spec, environment, stdio, launcher)
    kept = [*spec.env, "SUP_HOME", *(environment.keys() - without_ours(environment).keys())]
    kept += [VISIBLE_VARIABLE, ORDER_VARIABLE] if spec.gpus or spec.gpu_wish else []
    plan = Plan(kept=kept, launcher=list(launcher), not_run_file=not_run_file)
    command = [*own_program("sup.worker.host_setup"), codec.encode(plan), *spec.command]
    return spawn(replace(spec, command=command), environment | {_LINE: spec.host_setup}, stdio)


def with_checks(line: str, shell: str) -> str:
    """Has the line stop after an `a && b` that has failed at `a`, which neither `set -e` nor a trap notices.

    The shell itself says where a command ends, since only there may a closing brace follow.
    """
    checked, command = "", ""
    for piece in re.split(r"(?<=[;\n])", line):
        command += piece
        if "&&" in command and command.endswith((";", "\n")):
            group = os.fsencode(f"{{ {command} }}")
            if not subprocess.run([shell, "-n"], input=group, env={}, capture_output=True).returncode:
                checked, command = f"{checked}{command} {_EXIT_IF_FAILED}", ""
    return checked + command


def _variables(plan: Plan) -> dict[str, str]:
    folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    if bash := shutil.which("bash", path=os.pathsep.join([*folders, "/bin"])):
        shell = [bash, "-c", _STOP_AT_FAILURE + _RUN_LINE]
    else:
        shell = ["/bin/sh", "-ec", _RUN_LINE]
    try:
        line = with_checks(os.environ[_LINE], shell[0])
        found = variables_after([*shell, "setup"], os.environ | {_LINE: line})
    except (NoVariables, OSError) as error:
        cause = error if isinstance(error, NoVariables) else f"cannot be run: {error.strerror}"
        raise SupError(
            Code.START_FAILED,
            f"the host's setup {cause}; see the task's output. Add `|| true` to a step that may fail, and after "
            "a change to the settings use `sup rerun`",
        ) from error
    return found | {name: os.environ[name] for name in plan.kept if name in os.environ}


def _start(plan: Plan, command: list[str]) -> NoReturn:
    environment = _variables(plan)
    try:
        path = find_program(command[0], environment)
        if plan.launcher:
            become(plan.launcher[0], [*plan.launcher, path, *command], environment)
        become(path, command, environment)
    except OSError as error:
        raise explain_failed_spawn(error, JobSpec(command=command, cwd=os.curdir), environment) from error


def main(given: str, *command: str) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    plan = codec.decode(Plan, json.loads(given))
    if os.path.isfile(plan.not_run_file):
        os.unlink(plan.not_run_file)  # An earlier attempt has left it.
    try:
        _start(plan, list(command))
    except SupError as error:
        with contextlib.suppress(OSError), open(plan.not_run_file, "wb") as file:
            file.write(error.message.encode(errors="replace"))
        sys.exit(f"sup: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
