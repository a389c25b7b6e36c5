"""Declares why a task waits or has ended, and is the one place that puts that into words."""

import functools
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import assert_never

from sup.protocol.text import counted, shortened

_LONGEST_LIST = 200


class Cause(StrEnum):
    """Names a kind of `Why`. The values are stored. Each comment says what the other fields hold."""

    # A queued task has one of these.
    SLOT = "slot"  # The quote is the group, as it is for the next three.
    PAUSED_GROUP = "paused_group"
    REBOOT = "reboot"
    MOVED_HOME = "moved_home"
    MAX_RUNNING = "max_running"
    DEPENDENCIES = "dependencies"
    SETUP = "setup"
    REPLACING = "replacing"
    TIME = "time"  # The quote is the time.
    BACK_OFF = "back_off"  # The numbers are the seconds and the next attempt. The quote is the last ending.
    RESTART = "restart"
    HOST = "host"
    LOGIN = "login"
    OTHERS_RATE_LIMIT = "others_rate_limit"
    # The number is how many it needs. A task that comes first has a claim to those that are free.
    GPUS = "gpus"
    GPU_CHECK = "gpu_check"
    GPUS_BUSY = "gpus_busy"  # The quote names the GPUs that others use, and the number counts them.
    GPUS_RULED_OUT = "gpus_ruled_out"  # The settings have lost too many of those that it may have.
    GPUS_UNKNOWN = "gpus_unknown"  # The quote is the complaint of `nvidia-smi`.
    # A Slurm job has one of these. The quote is Slurm's.
    SUBMISSION = "submission"
    SLURM_QUEUE = "slurm_queue"
    SLURM_SILENT = "slurm_silent"
    SLURM_DEFERS = "slurm_defers"
    SLURM_STATE = "slurm_state"
    SUSPENDED = "suspended"
    # A running agent has one of these.
    CONNECTING = "connecting"
    ASKING = "asking"  # The quote is the agent's, as it is for a failed turn.
    TURN_FAILED = "turn_failed"
    CHECKING = "checking"  # The numbers are this run of the check, and the most that there may be, if any.
    HOLDING = "holding"  # The number counts the prompts.
    CHILDREN = "children"
    BACKGROUND = "background"  # The quote names the agent's own commands. The number is the longest wait.
    RATE_LIMIT = "rate_limit"  # The quote is the time at which the wait ends. It is empty during a new try.
    OLD_WORKER = "old_worker"  # The quote is what the agent needs, as it is for the next.
    KEPT_BY_OLD_WORKER = "kept_by_old_worker"
    # An idle or completed task has one of these. The quote is the branch.
    MERGED = "merged"
    PUSHED = "pushed"
    CUT_OFF = "cut_off"  # A completed agent has this. The quote names its own commands.
    # An ending has one of these if it names another task, or the user. The quote says more.
    KILLED = "killed"
    INTERRUPTED = "interrupted"
    DEPENDENCY_FAILED = "dependency_failed"
    CHECK_FAILED = "check_failed"  # An idle agent may have this too.
    TERMINATED = "terminated"  # Its worker got a SIGTERM. This one names no task.
    REQUEUED = "requeued"  # Nor does this one, after which a Slurm job has another attempt.


OLD_WORKER_CAUSES = (Cause.OLD_WORKER, Cause.KEPT_BY_OLD_WORKER)


@dataclass(frozen=True)
class Why:
    """Holds the cause of a task's state, from which its `detail` is worded. A quote is shown, and never read."""

    cause: Cause
    tasks: tuple[str, ...] = ()
    quote: str = ""
    numbers: tuple[float, ...] = ()


def new_worker_step(id: str, is_kept: bool) -> str:
    """Words the step that takes a task from a worker of another release.

    A restart would give a kept agent its first prompt again, and a resume would keep a one-shot agent from ending.
    """
    if is_kept:
        return f"`sup kill {id}` and `sup resume {id}` give it a new one"
    return f"`sup restart {id}` gives it a new one"


def detail_of(why: Why | str | None, host: str | None = None) -> str | None:
    """Words a task's detail. `host` is the machine that the task is for, if that is another."""
    return "".join(_words(why, host)) if isinstance(why, Why) else why


def brief_of(why: Why, host: str | None) -> str:
    """Words why a task is queued, without the `waiting` that its status implies."""
    return _words(why, host)[1]


def with_remark(why: Why | str | None, remark: str) -> Why | str:
    """Adds to an ending."""
    return replace(why, quote=why.quote + remark) if isinstance(why, Why) else f"{why or 'completed'}{remark}"


# All tasks of a batch wait for the same cause.
@functools.lru_cache(maxsize=64)
def _words(why: Why, host: str | None) -> tuple[str, str]:
    tasks, quote = shortened(", ".join(why.tasks), _LONGEST_LIST), why.quote
    first, second, *_ = (*why.numbers, 0, 0)
    match why.cause:
        case Cause.SLOT:
            return "waiting for a ", f"slot in {quote}"
        case Cause.PAUSED_GROUP:
            return "waiting: ", f"group {quote} is paused"
        case Cause.REBOOT | Cause.MOVED_HOME:
            moved = "the home was moved or copied, or restored from a backup"
            since = "the machine restarted" if why.cause == Cause.REBOOT else moved
            return (
                "",
                f"held since {since}; `sup group {quote}{f' --on {host}' if host else ''} --resume` releases it",
            )
        case Cause.MAX_RUNNING:
            return "waiting: ", "max_running tasks are running"
        case Cause.DEPENDENCIES:
            return "waiting ", f"for {tasks or f'several of the {first:.0f} tasks that it comes after'}"
        case Cause.SETUP:
            return "waiting ", f"for {tasks} (the setup of its worktree)"
        case Cause.REPLACING:
            return "waiting ", f"for {tasks}, which it replaces, to stop"
        case Cause.TIME:
            return "waiting ", f"until {quote}"
        case Cause.BACK_OFF:
            return "waiting ", f"{first:g} s before attempt {second:.0f}; last time: {quote}"
        case Cause.RESTART:
            return "waiting ", "to restart"
        case Cause.HOST:
            return "waiting ", f"for host {host}"
        case Cause.LOGIN:
            return "waiting ", f"for `sup host login {host}`"
        case Cause.OTHERS_RATE_LIMIT:
            return "waiting ", f"for the rate limit that {tasks} has met"
        case Cause.GPUS:
            amount = f"{first:g} of a GPU" if first < 1 else counted(int(first), "GPU")
            return "waiting ", f"for {amount}" + (f", behind {tasks}" if tasks else "")
        case Cause.GPU_CHECK:
            return "waiting ", "for nvidia-smi"
        case Cause.GPUS_BUSY:
            which = f"GPU {quote} is" if first == 1 else f"GPUs {quote} are"
            return "waiting: ", f"{which} busy outside sup"
        case Cause.GPUS_RULED_OUT:
            return "waiting: ", "gpus in the settings leaves it too few; add to that, or start it anew"
        case Cause.GPUS_UNKNOWN:
            return "waiting ", f"for nvidia-smi: {quote}"
        case Cause.RATE_LIMIT:
            return (
                ("waiting ", f"until {quote} for a rate limit")
                if quote
                else ("", "trying again after a rate limit")
            )
        case Cause.SUBMISSION:
            return "waiting ", "to be submitted to Slurm"
        case Cause.SLURM_QUEUE:
            return "waiting ", f"in Slurm: {quote}" if quote else "in Slurm"
        case Cause.SLURM_SILENT:
            return "waiting ", f"for Slurm to answer: {quote}"
        case Cause.SLURM_DEFERS:
            return "waiting ", f"for Slurm to take it: {quote}"
        case Cause.REQUEUED:
            return "", f"was requeued in Slurm{quote}"
        case Cause.SLURM_STATE:
            return "", f"{quote} in Slurm"
        case Cause.SUSPENDED:
            return "", "suspended by Slurm"
        case Cause.CONNECTING:
            return "", "connecting"
        case Cause.ASKING:
            return "", f"asks: {quote}"
        case Cause.TURN_FAILED:
            return "", quote
        case Cause.CHECKING:
            return "", f"checking ({first:.0f} of {second:.0f})" if second else "checking"
        case Cause.MERGED:
            return "", f"merged into {quote}"
        case Cause.PUSHED:
            return "", f"pushed to {quote}"
        case Cause.HOLDING:
            return "", f"holding {counted(int(first), 'prompt')} until `sup send` or `sup resume`"
        case Cause.CHILDREN:
            return "waiting ", f"for {tasks}"
        case Cause.BACKGROUND:
            return "waiting ", f"up to {round(first / 60, 2):g} min for its background command: {quote}"
        case Cause.CUT_OFF:
            return "", f"its background command was cut off: {quote}"
        case Cause.OLD_WORKER | Cause.KEPT_BY_OLD_WORKER:
            step = new_worker_step(tasks, is_kept=why.cause == Cause.KEPT_BY_OLD_WORKER)
            return "", f"needs {quote}, and its worker is of another release; {step}"
        case Cause.KILLED:
            return "", f"killed by {tasks}{quote}"
        case Cause.TERMINATED:
            return "", f"stopped{quote} when its worker got a SIGTERM, as in a shutdown"
        case Cause.INTERRUPTED:
            return "", f"interrupted by {tasks}{quote}"
        case Cause.DEPENDENCY_FAILED:
            return "", f"not started: {tasks} {quote}"
        case Cause.CHECK_FAILED:
            return "", f"its check {quote}" + (f"; `sup output {tasks}` has its output" if tasks else "")
        case _:
            assert_never(why.cause)
