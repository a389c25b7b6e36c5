"""Lays what Slurm says about a job over the environment that was stored for its task."""

import re
from collections.abc import Collection, Mapping

# These name the job and its devices, so not even `--env` may change them.
_SLURMS_OWN = re.compile(r"SLURM.*|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK")
# The shell and the Python that started the worker have set these.
_INCIDENTAL = ("_", "LC_CTYPE", "OLDPWD", "PWD", "SHLVL")


def job_environment(
    stored: Mapping[str, str], given: Mapping[str, str], node: Mapping[str, str], passed: Collection[str]
) -> dict[str, str]:
    """Gives the task's variables. `given` are those of `--env`, and `passed` names those that sup gave the worker."""
    added = {name: value for name, value in node.items() if name not in passed and name not in _INCIDENTAL}
    if added.get("TMPDIR") == "/tmp" and "TMPDIR" in stored:
        del added["TMPDIR"]  # Slurm has only filled this in because it was not told of the user's own.
    if "SLURM_JOB_ID" in stored:
        # The task was queued from inside another job, whose size `srun` would take for this one's.
        stored = {
            name: value for name, value in stored.items() if name in passed or not _SLURMS_OWN.fullmatch(name)
        }
    kept = {name: value for name, value in added.items() if name not in given or _SLURMS_OWN.fullmatch(name)}
    return {**stored, **kept}
