"""Checks what a new task asks of Slurm, as far as that can be known before its turn, and notes what will differ."""

import os
from collections.abc import Mapping
from dataclasses import replace

from sup.protocol.job_checks import invalid
from sup.protocol.job_script import (
    check_can_run,
    check_waits_for_jobs,
    first_words,
    runs,
    script_of,
    scripts_named_in,
    unseen_scripts,
)
from sup.protocol.jobspec import JobSpec
from sup.protocol.kept_script import script_to_keep
from sup.protocol.sbatch import Option
from sup.protocol.slurm_request import request_of


def with_request_checked(
    spec: JobSpec, environment: Mapping[str, str], is_batch: bool = False, is_first: bool = True
) -> JobSpec:
    """Also keeps the job script. One that is not there yet is no fault, and each attempt then reads it."""
    if not spec.is_for_slurm:
        return spec
    variables, command = {**environment, **spec.env}, [] if spec.agent else spec.command
    program, *rest = first_words(command) or [""]
    if os.path.basename(program) == "sbatch" and {"--wait", "-W"}.isdisjoint(rest):
        cause = "sup would follow only the `sbatch`, and not the job that it submits"
        raise invalid(f"{cause}; give the script itself, as in ./job.sh, and any options with --sbatch")
    # A worktree that is yet to be made will be much like the checkout.
    directory = (spec.setup and spec.setup.checkout) or spec.working_directory
    script = script_of(command, directory, variables.get("PATH"))
    if script and not spec.after:
        check_can_run(script, command)
    request = request_of(spec, script, variables)
    # A rerun has its one index, whatever the script asks for by now.
    if ((array := request.find("array")) or script) and not spec.repeats:
        _check_array(spec, array, is_batch)
    others = [
        other for other in scripts_named_in(command, directory) if not (script and other.name == script.name)
    ]
    is_unheeded = not (array or spec.repeats or "sbatch" in map(os.path.basename, [program, *rest]))
    if other := next(
        (each for each in others if is_unheeded and each.has_array and runs(command, each)), None
    ):
        remedy = "begin with it, and put what comes before into the script or the host's `setup`"
        raise invalid(f"{other.name} has --array, which counts only if the command begins with it; {remedy}")
    check_waits_for_jobs(script, command)
    spec = replace(spec, script=script_to_keep(replace(spec, script=None), variables))
    if not is_first:
        return spec
    notices = [
        f"{program} is not on the PATH; write ./{program}"
        if other.name == program
        else f"the #SBATCH lines of {other.name} do not count, since the command does not begin with it"
        for other in others
    ]
    if not (script or spec.after or spec.setup):
        notices += [
            f"sup does not find {name}, so no #SBATCH line of it counts"
            for name in unseen_scripts(command, directory)
        ]
    if files := request.files_left_to_sup:
        notices.append(f"sup keeps the output, which `sup output` shows, and writes no {' or '.join(files)}")
    if array and script and "SLURM_ARRAY_JOB_ID" in script.text:
        notices.append("each task is a job of its own, so SLURM_ARRAY_JOB_ID differs from task to task")
    return replace(spec, notices=[*spec.notices, *notices])


def _check_array(spec: JobSpec, array: Option | None, is_batch: bool) -> None:
    """Compares the array that is asked for here with the one of which the caller has made a batch."""
    if (array and array.value) == spec.array:
        return
    if not array:
        raise invalid(
            f"your copy of the script has --array={spec.array}, and the host's has none; make them alike"
        )
    cause = f"there is --array={array.value} in {array.source}"
    if spec.array:
        raise invalid(f"{cause} on the host, but your own copy has {spec.array}; make them alike")
    if is_batch:
        raise invalid(f"{cause}, which makes a batch of its own; take it out, or leave out --each and --grid")
    raise invalid(
        f"{cause}, which makes a batch. For a host, sup needs your own copy of the script for that, or "
        f"--sbatch=--array={array.value}. In Python, call run_each(None, COMMAND)"
    )
