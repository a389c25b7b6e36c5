"""Words the calls of Slurm's commands, and reads what they print. Nothing here does I/O."""

import hashlib
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sup.protocol.jobspec import JobSpec
from sup.protocol.text import one_line, shortened

PROGRAMS = ("sbatch", "squeue", "scancel")
SHOW_CONFIG = ["scontrol", "show", "config"]
# The controller stores all that `sbatch` has. Slurm's commands would also obey SBATCH_* and SQUEUE_*, so sup turns
# the first into options, except for the one that has none of its own.
_VARIABLES = (
    *("HOME", "LD_LIBRARY_PATH", "LOGNAME", "PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "USER"),
    "SBATCH_WAIT4SWITCH",
)
_FIELDS = ("JobID", "Name", "State", "exit_code", "NodeList", "PreemptTime", "RestartCnt", "Reason", "STDOUT")
_LINE = re.compile(
    r"^(\d+)\|(.*?)\|([A-Z_]+)\|([-\d:]*)\|([^|\n]*)\|([^|\n]*)\|(\d+)\|(.*?)(?:\|(/.*?|))?\|$", re.MULTILINE
)
_TAG = re.compile(r"sup-\d+-[0-9a-f]+")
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
    r"|rate limit|temporarily un|unexpected m|rejected by handler|protocol authentication error|maxjobcount"
    r"|quiesce timeout|is shutting down|credential expired",
    re.IGNORECASE,
)
# Slurm has not taken the job, and will once its state has changed. A limit on submitted jobs is known by its name,
# since the sentence that follows it is also that of a lasting fault.
_PASSING_REFUSAL = re.compile(
    r"error: \w*(Max|Grp)SubmitJob|Required (partition|node) not available|Partition in DOWN state"
    r"|System submissions disabled|Requested nodes are busy|Required ports are in use"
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
        is_passing = self.is_deferral or _PASSING_TROUBLE.search(self.errors)
        return self.exit_code > 0 and bool(self.words) and not is_passing

    @property
    def is_deferral(self) -> bool:
        """Says whether Slurm has refused a job for a reason that will pass."""
        return self.exit_code > 0 and bool(_PASSING_REFUSAL.search(self.errors))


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
    restarts: int = 0  # Slurm has requeued it so many times.

    @property
    def is_over(self) -> bool:
        return self.state in _OVER

    @property
    def is_waiting(self) -> bool:
        return self.state in ("PENDING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT")

    @property
    def is_held(self) -> bool:
        return self.state in ("REQUEUE_HOLD", "SPECIAL_EXIT") or "held" in self.reason.lower()

    @property
    def has_failed_launch(self) -> bool:
        """Slurm holds a job that a node could not launch, and only a person would release it."""
        return self.is_waiting and self.is_held and "launch failed" in self.reason.replace("_", " ")

    @property
    def was_refused(self) -> bool:
        """Slurm lists some of the jobs that it has refused, as having failed."""
        return self.state == "FAILED" and not self.nodes


def job_name(number: int, token: str, attempt: int) -> str:
    """Gives sup's own name for an attempt's job, since Slurm reuses ids. All users can see it, so it hides the token.

    It ends the path of the job's output, and so serves even when the job is given another name.
    """
    return f"sup-{number}-{hashlib.sha256(f'{token} {attempt}'.encode()).hexdigest()[:12]}"


def variables_for_slurm(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[name] for name in _VARIABLES if name in environment}


def sbatch(options: Sequence[str], name: str, output: str) -> list[str]:
    """Gives the command, which reads the script from stdin. The user's options come last, and so prevail."""
    argv = ["sbatch", "--parsable", f"--job-name={name}", "--chdir=/", "--open-mode=append"]
    return [*argv, f"--output={_as_file_pattern(output)}", *options]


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
    """Asks for all of a user's jobs, also those that have ended, are in a hidden partition or on a sibling cluster."""
    fields = ",".join(f"{field}:|" for field in _FIELDS)
    return [
        "squeue",
        "--noheader",
        "--all",
        "--federation",
        "--states=all",
        f"--user={user}",
        f"--Format={fields}",
    ]


def read_queue(output: str) -> dict[str, list[Entry]]:
    """Gives sup's jobs by sup's names for them. A name has several if a task was submitted twice."""
    jobs: dict[str, list[Entry]] = {}
    for id, name, state, status, nodes, preempted_at, restarts, reason, path in _LINE.findall(output):
        # A job of release 0.2 has only its name.
        if not (tag := _TAG.fullmatch(path.rpartition(".")[2]) or _TAG.fullmatch(name)):
            continue
        if preempted_at[:1].isdecimal() and state in ("COMPLETED", "FAILED"):
            state = "PREEMPTED"  # Slurm 22.05 does not say so of a job that ends within its grace time.
        reason = "" if reason == "None" else shortened(one_line(reason), 300)
        jobs.setdefault(tag[0], []).append(Entry(id, state, _signal_in(status), nodes, reason, int(restarts)))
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
    limits_of: JobSpec | None = None  # A job inherits the resource limits too.
