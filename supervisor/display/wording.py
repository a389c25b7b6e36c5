"""Names a task, words its state, and cuts words to fit."""

import shlex
import time
from collections.abc import Mapping
from datetime import datetime

from sup.protocol.labels import Labels, values_label
from sup.protocol.messages.groups import GroupStatus
from sup.protocol.task import ATTENTION_CAUSES, Reason, Status, Task
from sup.protocol.text import LONGEST_SUBJECT, fit, fit_ends, one_line
from sup.protocol.units import format_duration
from sup.protocol.why import Cause

_COUNTED = (Status.RUNNING, Status.PAUSED, Status.QUEUED, Status.COMPLETED, Status.FAILED, Status.KILLED)
_BUSY_WORDS: dict[Cause | None, str] = {
    Cause.CHECKING: "checking",
    Cause.RATE_LIMIT: "waiting",
    Cause.BACKGROUND: "waiting",
}


def seconds_of(moment: str | None) -> float:
    """Turns a timestamp into seconds since the epoch. None means now."""
    return datetime.fromisoformat(moment).timestamp() if moment else time.time()


def local_time(moment: str) -> str:
    return datetime.fromisoformat(moment).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def age_of(moment: str) -> str:
    return format_duration(max(time.time() - seconds_of(moment), 0))


def host_words(task: Task) -> str:
    """Names the host. While that is away, the record is only its last word, so this says how old that is."""
    return (task.host or "") + (f" ({age_of(task.unreachable_since)} ago)" if task.unreachable_since else "")


def duration_of(task: Task) -> str:
    return "" if (seconds := task.duration) is None else format_duration(seconds)


def count_words(counts: Mapping[str, int]) -> str:
    """Words counts by status, as in `2 running, 1,500 queued, 1 failed`."""
    return ", ".join(f"{counts[status]:,} {status}" for status in _COUNTED if counts.get(status))


def progress_of(group: GroupStatus) -> tuple[int, int]:
    """Gives how many of a group's tasks have ended, and how many it has."""
    ended = group["completed"] + group["failed"] + group["killed"]
    return ended, ended + group["running"] + group["queued"]


def command_line(task: Task) -> str:
    match task.command:
        case ["bash" | "/bin/bash" | "/bin/sh", "-c", line] | ["bash", "-o", "pipefail", "-c", line]:
            return line
        case command:
            return shlex.join(command)


def state_of(task: Task) -> str:
    """Gives the status, or what a running agent is doing."""
    return task.activity.replace("_", " ") if task.activity and task.status == Status.RUNNING else task.status


def state_word(task: Task) -> str:
    """Gives the state as it is shown, which also tells of a task that is ready and of an agent that is not at work."""
    state = state_of(task)
    if state == Status.RUNNING and task.ready:
        return "ready"
    return _BUSY_WORDS.get(task.cause, state) if state == "busy" else state


def outcome_of(task: Task) -> str:
    """Says how a task ended, as in `failed: exited with code 2`. Any other detail names the outcome itself."""
    if task.status == Status.FAILED or (task.status == Status.COMPLETED and task.detail):
        return f"{task.status}: {task.detail}" if task.detail else task.status
    return task.detail or task.status


def ending_of(task: Task) -> str:
    return f"{task.id} {outcome_of(task)}"


def between_attempts_words(task: Task) -> str:
    return f"attempt {task.attempt} of {task.id} has ended, and the task is {task.detail or task.status}"


def restarted_words(task: Task) -> str:
    if task.status == Status.QUEUED:
        return f"{task.id} restarted, and is {task.detail or task.status}"
    return f"{task.id} restarted" + (f" (attempt {task.attempt})" if task.attempt > 1 else "")


def left_queued_words(task: Task, update_env: bool, resume: str) -> str:
    """Says what a restart did to a task that was queued already. `resume` is the command that would start it."""
    fate = "keeps its place, with your environment" if update_env else "was left alone"
    if task.status != Status.QUEUED:
        return f"{task.id} was still queued, and is {task.status} now"
    remedy = "Slurm decides when it starts" if task.job_id else f"{resume} starts it now"
    return f"{task.id} is queued, and {fate}; {remedy}"


def is_working(task: Task) -> bool:
    return task.live and state_of(task) != "idle"


def is_news(task: Task) -> bool:
    """Says whether the task has finished unseen.

    A killed one is no news, since whoever killed it knows. Nor is a check or a setup, for which its task speaks.
    """
    return not (task.seen or is_working(task) or task.status == Status.KILLED or task.is_auxiliary)


def has_fault(task: Task) -> bool:
    """Says whether the task, or an idle agent's last turn or check, failed."""
    has_failed = task.cause in ATTENTION_CAUSES
    return task.status == Status.FAILED or (state_of(task) == "idle" and has_failed)


def purpose_of(task: Task) -> str:
    return " ".join((task.description or task.agent or command_line(task))[:300].split())


def name_of(task: Task) -> str | None:
    # A check or a setup has the worktree of its task, and would look like that.
    return task.name or (None if task.is_auxiliary else task.worktree)


def title_of(task: Task) -> str:
    return name_of(task) or values_label(task.values) or purpose_of(task)


def fitted_title(task: Task, width: int, labels: Labels | None = None) -> str:
    """Cuts the title where it loses least. `labels` are those of the tasks that stand beside this one."""
    if not name_of(task) and (label := (labels or Labels([task])).of(task, width)):
        return label
    is_command = not (name_of(task) or task.description or task.agent)
    return (fit_ends if is_command else fit)(one_line(title_of(task)), width)


def gpu_words(task: Task) -> str:
    return one_line(",".join(task.gpus)) if task.gpus else ""


def _cause_of(task: Task) -> str | None:
    if task.reason == Reason.EXIT:
        return f"exit {task.exit_code}"
    return task.signal if task.reason == Reason.SIGNAL else task.reason and task.reason.replace("_", " ")


def standing_of(task: Task) -> str:
    """Gives the state with all that qualifies it, as in `failed · exit 3 · attempt 2`."""
    state = state_word(task)
    facts = ["connecting" if state == "busy" and task.cause == Cause.CONNECTING else state]
    if task.status == Status.FAILED and (cause := _cause_of(task)):
        facts.append(cause)
    if task.attempt > 1:
        facts.append(f"attempt {task.attempt}")
    if task.leftovers:
        facts.append(f"{task.leftovers} left over")
    return " · ".join(facts)


def progress_words(group: GroupStatus) -> str:
    return "{}/{}".format(*progress_of(group))


def commit_subject(task: Task) -> str | None:
    """Gives the first line or sentence of a task's description, if that fits whole. A command may hold secrets."""
    line = next((line.strip() for line in (task.description or "").splitlines() if line.strip()), "")
    fitting = (each for each in (line, line.partition(". ")[0]) if 0 < len(each) <= LONGEST_SUBJECT)
    return next(map(one_line, fitting), None)
