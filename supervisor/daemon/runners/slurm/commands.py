"""Words the calls of Slurm's commands, and reads what they print. Nothing here does I/O."""

import hashlib
import math
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from sup.protocol.jobspec import JobSpec
from sup.protocol.text import one_line, shortened

PROGRAMS = ("sbatch", "squeue", "scancel")
SHOW_CONFIG = ["scontrol", "show", "config"]
# The controller stores all that `sbatch` has. Slurm's commands would also obey SBATCH_* and SQUEUE_*.
_VARIABLES = ("HOME", "LD_LIBRARY_PATH", "LOGNAME", "PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "USER")
# The worker enforces the time limit. Slurm's own only ends a job whose worker cannot.
_EXTRA_MINUTES = 2
_MEGABYTE = 1024 * 1024
_OWN_MEMORY = re.compile(r"--mem(=|-per-)")
_LINE = re.compile(
    r"^(\d+)\|(sup-\d+-[0-9a-f]+)\|(\w+)\|([-\d:]*)\|([^|\n]*)\|([^|\n]*)\|(.*?)\|?$", re.MULTILINE
)
_OVER = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)
# These are whole phrases, since a refusal repeats the user's words, and a partition may well be called `standby`.
_PASSING_TROUBLE = re.compile(
    r"unable to contact|timed out|zero bytes|communication \w+ failure|message (send|receive) failure|standby mode"
    r"|rate limit|temporarily un|unexpected m|rejected by handler|protocol authentication error|maxjobcount",
    re.IGNORECASE,
)


class SlurmReply(NamedTuple):
    """Holds how one call went. A call that was cut short has a negative exit code."""

    exit_code: int
    output: str
    errors: str

    @property
    def words(self) -> str:
        return shortened(one_line("; ".join(self.errors.strip().splitlines())), 1000)

    @property
    def is_refusal(self) -> bool:
        """Says whether Slurm has given a reason, and one that another try would meet again."""
        return self.exit_code > 0 and bool(self.words) and not _PASSING_TROUBLE.search(self.errors)


class Config(NamedTuple):
    """Holds two of the cluster's settings, in seconds. The defaults are Slurm's."""

    kill_wait: float = 30.0  # SIGKILL follows SIGTERM after this time.
    min_job_age: float = 300.0  # An ended job is listed for at least this long.


class Entry(NamedTuple):
    """Holds what `squeue` says of one job."""

    id: str
    state: str
    signal: int = 0  # This is the signal that ended the batch script, which is the worker.
    nodes: str = ""
    reason: str = ""

    @property
    def is_over(self) -> bool:
        return self.state in _OVER

    @property
    def is_waiting(self) -> bool:
        return self.state in ("PENDING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT")


def job_name(number: int, token: str, attempt: int) -> str:
    """Names an attempt's job. Ids are reused, and all users can see a name, so it must not give the token away."""
    return f"sup-{number}-{hashlib.sha256(f'{token} {attempt}'.encode()).hexdigest()[:12]}"


def variables_for_slurm(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[name] for name in _VARIABLES if name in environment}


def sbatch(spec: JobSpec, name: str, output: str) -> list[str]:
    """Gives the command, which reads the script from stdin. The user's options come last, and so prevail."""
    own = spec.sbatch or []
    # sbatch refuses two kinds of memory option, where it lets the last of any other kind prevail.
    has_memory = spec.memory or any(map(_OWN_MEMORY.match, own))
    argv = ["sbatch", *(word for word in spec.default_sbatch if not (has_memory and _OWN_MEMORY.match(word)))]
    argv += ["--parsable", "--no-requeue", f"--job-name={name}", "--chdir=/", "--open-mode=append"]
    argv.append(f"--output={_as_file_pattern(output)}")
    if spec.memory and not any(map(_OWN_MEMORY.match, own)):
        argv.append(f"--mem={math.ceil(spec.memory / _MEGABYTE)}M")
    if spec.time_limit:
        argv.append(f"--time={math.ceil((spec.time_limit + spec.grace_period) / 60) + _EXTRA_MINUTES}")
    return argv + own


def _as_file_pattern(path: str) -> str:
    """Escapes a path for Slurm, which expands no `%` in one that has a backslash."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def script(argv: list[str], variables: Mapping[str, str]) -> str:
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    return f"#!/bin/sh\n{exports}exec {shlex.join(argv)}\n"


def read_job_id(outcome: SlurmReply) -> str | None:
    found = re.findall(r"^(?:Submitted batch job )?(\d+)(?:;.*)?$", outcome.output, re.MULTILINE)
    return found[-1] if found and not outcome.exit_code else None


def squeue(user: int) -> list[str]:
    """Asks for all of a user's jobs, also those that have ended or are in a hidden partition."""
    fields = "JobID:|,Name:|,State:|,exit_code:|,NodeList:|,PreemptTime:|,Reason:|"
    return ["squeue", "--noheader", "--all", "--states=all", f"--user={user}", f"--Format={fields}"]


def read_queue(output: str) -> dict[str, list[Entry]]:
    """Gives sup's jobs by their names. A name has several if a task was submitted twice."""
    jobs: dict[str, list[Entry]] = {}
    for id, name, state, status, nodes, preempted_at, reason in _LINE.findall(output):
        if preempted_at[:1].isdecimal() and state in ("COMPLETED", "FAILED"):
            state = "PREEMPTED"  # Slurm 22.05 does not say so of a job that ends within its grace time.
        reason = "" if reason == "None" else shortened(one_line(reason), 300)
        jobs.setdefault(name, []).append(Entry(id, state, _signal_in(status), nodes, reason))
    return jobs


def _signal_in(status: str) -> int:
    """Reads an exit code, which is a wait status in Slurm 22.05, and `CODE:SIGNAL` in later releases."""
    number = status.rpartition(":")[2]
    return int(number) & 0x7F if number.isdecimal() else 0


def scancel(user: int, ids: list[str]) -> list[str]:
    return ["scancel", "--quiet", f"--user={user}", *ids]


def read_config(output: str) -> Config:
    found = dict(re.findall(r"^(KillWait|MinJobAge) *= *(\d+)", output, re.MULTILINE))
    default = Config()
    # With an age of 0, Slurm never forgets a job.
    return Config(
        float(found.get("KillWait", default.kill_wait)),
        float(found.get("MinJobAge", default.min_job_age)) or math.inf,
    )


class SlurmCall(NamedTuple):
    argv: list[str]
    stdin: str = ""
    directory: str = "/"
    # A job inherits the variables of its `sbatch`, so that call must not have those of another task.
    environment: dict[str, str] | None = None
