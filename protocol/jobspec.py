"""Declares what a task is to run: every option of `sup run`, with its default and its check.

A client builds a `JobSpec`, the supervisor checks it and stores it once, and a worker runs it. The keys of
its fields are a stored format, so a field may be added, with a default, but never renamed.
"""

import dataclasses
import functools
import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Annotated, Any, NamedTuple, TypedDict, TypeVar

from sup.protocol.codec import Key, Sparse, marker
from sup.protocol.definition import AgentDefinition
from sup.protocol.job_checks import (
    check_check,
    check_command,
    check_cpus,
    check_description,
    check_directory,
    check_environment,
    check_gpus,
    check_group,
    check_max_checks,
    check_max_cost,
    check_max_steps,
    check_memory,
    check_name,
    check_niceness,
    check_output_cap,
    check_permissions,
    check_prompt,
    check_range,
    check_ready,
    check_ready_cmd,
    check_restart,
    check_signal,
    check_terminal_size,
    check_time_limit,
    invalid,
    read_size,
)
from sup.protocol.sbatch import check_sbatch, read_sbatch
from sup.protocol.task import DEFAULT_CHECKS, Ref, Role, references
from sup.protocol.text import Word
from sup.protocol.units import Moment, parse_duration, parse_moment, parse_signal

DEFAULT_GRACE = 5.0
DEFAULT_OUTPUT_CAP = 1024**3
INPUT_LIMIT = 8 * 1024 * 1024
# This stands for a resource limit that is not set, because Python's own constant differs between versions.
UNLIMITED = -1

# This much of the end of a failed check's output goes to the agent.
FEEDBACK_LINES, FEEDBACK_BYTES = 200, 16 * 1024
_DEFAULT_RESTARTS = 5


class RunOption(NamedTuple):
    """Marks a field that is set by the keyword of `Client.run` with its name, and says how to read that."""

    read: Callable[[Any], object] = lambda value: value


class Check(NamedTuple):
    """Marks a field that the supervisor checks. The function raises, or returns the value's normal form."""

    run: Callable[[Any], object]


class TerminalSize(NamedTuple):
    columns: int
    rows: int


class Batch(NamedTuple):
    """Names a batch by the numbers of its first and last task. Every number in between is the batch's too."""

    first: int
    last: int

    @property
    def numbers(self) -> range:
        return range(self.first, self.last + 1)


@dataclass(frozen=True, kw_only=True)
class ToolServer:
    """Says how an agent starts sup's tool server. The worker adds the task's own variables."""

    name: str
    command: str
    args: list[str]
    env: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class AgentSpec:
    """Holds the options that only an agent has."""

    name: str | None = None
    prompt: Annotated[str | None, Check(check_prompt)] = None
    keep: Annotated[bool, RunOption()] = False
    model: Annotated[str | None, RunOption()] = None
    mode: Annotated[str | None, RunOption()] = None
    session: Annotated[str | None, RunOption()] = None
    # An agent that is given none gets those of the agent that starts it, or else `ask`.
    permissions: Annotated[str | None, RunOption(), Check(check_permissions)] = None
    tools: Annotated[bool, RunOption()] = True
    # This is the argv of a shell, which ends with the line that was given as `--check`.
    check: Annotated[list[str] | None, Check(check_check)] = None
    # The worktree takes that check only when the agent starts, since it is not made yet, or another agent has it.
    brings_check: bool = False
    max_checks: Annotated[int | None, RunOption(), Check(check_max_checks)] = None
    # A sub-agent has these of the agent that starts it, or lower ones.
    max_steps: Annotated[int | None, RunOption(), Check(check_max_steps)] = None
    max_cost: Annotated[float | None, RunOption(), Check(check_max_cost)] = None
    # The supervisor fills this in. The definition's command and variables become the task's own.
    definition: AgentDefinition = field(default_factory=AgentDefinition)
    tool_server: ToolServer | None = None  # The supervisor names this for each attempt.

    @property
    def check_limit(self) -> int:
        return self.max_checks or DEFAULT_CHECKS

    @property
    def has_budget(self) -> bool:
        return self.max_steps is not None or self.max_cost is not None


@dataclass(frozen=True, kw_only=True)
class Setup:
    """Says what must succeed in a task's worktree before the task starts. The command runs the shell line."""

    command: list[str]
    line: str
    # A setup that first makes the worktree runs here, and its command is also given the worktree's name and path.
    checkout: str | None = None


@dataclass(frozen=True, kw_only=True)
class KeptScript:
    """Holds a job script as it was at submission. One that must run from its own place has no text here."""

    name: str
    digest: str
    text: str | None


@dataclass(frozen=True)
class NewGroup:
    """Says how another host makes the group of a batch. Without a limit, it has a slot for each core there."""

    parallel: int | None
    is_own: bool


class GpuSight(NamedTuple):
    """Holds what a caller knows of GPUs. None is for a lack of `nvidia-smi`, and of `CUDA_VISIBLE_DEVICES`."""

    listed: list[str] | None
    visible: list[str] | None


@dataclass(frozen=True)
class GpuWish:
    """Says how many GPUs a task needs, or what part of one, and which it may have."""

    amount: float
    choices: tuple[str, ...]
    lenders: tuple[int, ...] = ()  # While one of these tasks above it has GPUs, it takes its own from those.
    is_shared: bool = False  # It has asked for none, and uses its lender's beside that task.


@dataclass(frozen=True, kw_only=True)
class CallerInput:
    """Describes the pipe or the file on the stdin of `sup run -f`, which is for the task's first attempt."""

    # The caller hands the descriptor over at the socket with this name. Without one, it copies the input.
    socket: str | None
    is_waiting: bool = False  # There was something to read as the task was submitted.
    is_empty: bool = False  # The input had ended, with nothing to read.


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """Describes the state of a checkout that was sent to a host. Its paths are this machine's."""

    commit: str  # This is `head` itself if nothing was uncommitted.
    head: str
    branch: str  # It is empty on a detached HEAD.
    checkout: str
    prefix: str  # This is the caller's directory, below the checkout's top.


@dataclass(frozen=True)
class Synced:
    """Says where a host has a snapshot."""

    snapshot: Snapshot
    cwd: str
    worktree: str
    base: str

    def applied_to(self, job: "JobSpec") -> "JobSpec":
        return replace(job, snapshot=self.snapshot, cwd=self.cwd, worktree=self.worktree, base=self.base)


@dataclass(frozen=True, kw_only=True)
class JobSpec(Sparse):
    """Says what one task runs, where, and under which limits. Neither it nor a default changes once it is stored."""

    command: Annotated[list[str], Check(check_command)]
    cwd: Annotated[str, Check(check_directory)]
    # This is the directory as it was given, if that leads through a symbolic link. `cwd` is where it led then.
    linked_cwd: Annotated[str | None, Check(check_directory)] = None
    umask: Annotated[int, Check(lambda mask: mask & 0o777)] = 0o022
    # These are the caller's soft and hard resource limits, by the name of their constant.
    limits: dict[str, int] = field(default_factory=dict)
    hard_limits: dict[str, int] = field(default_factory=dict)
    niceness: Annotated[int | None, Check(check_niceness)] = None
    cpus: Annotated[list[int] | None, Check(check_cpus)] = None
    env: Annotated[dict[str, str], Key("overrides"), Check(check_environment)] = field(default_factory=dict)
    name: Annotated[str | None, RunOption(), Check(check_name)] = None
    description: Annotated[str | None, RunOption(), Check(check_description)] = None
    time_limit: Annotated[float | None, RunOption(parse_duration), Check(check_time_limit)] = None
    memory: Annotated[int | None, RunOption(read_size), Check(check_memory)] = None
    gpus: Annotated[float | None, RunOption(), Check(check_gpus)] = None
    # The supervisor turns the first, which the caller fills in, into the second.
    gpu_sight: GpuSight | None = None
    gpu_wish: GpuWish | None = None
    # The supervisor takes these two from the settings if they are not given.
    grace: Annotated[float | None, RunOption(parse_duration), Check(parse_duration)] = None
    max_output: Annotated[int | None, RunOption(read_size), Check(check_output_cap)] = None
    stop_signal: Annotated[int, RunOption(parse_signal), Check(check_signal)] = int(signal.SIGTERM)
    stop_main: Annotated[bool, RunOption()] = False
    ready: Annotated[str | None, RunOption(), Check(check_ready)] = None
    # This is the argv of a shell, which ends with the line that was given as `--ready-cmd`.
    ready_cmd: Annotated[list[str] | None, Check(check_ready_cmd)] = None
    pty: Annotated[TerminalSize | None, Check(check_terminal_size)] = None
    stdin: Annotated[bool, RunOption()] = False
    input: CallerInput | None = None
    no_parent: Annotated[bool, RunOption()] = False
    replace: Annotated[bool, RunOption()] = False
    fail_fast: Annotated[bool, RunOption()] = False
    # This is the caller's own directory, which says whose project the task is, wherever it runs.
    submitted_from: str | None = None
    group: Annotated[str | None, RunOption(), Check(check_group)] = None
    priority: Annotated[int, RunOption()] = 0
    after: Annotated[list[str], RunOption(references)] = field(default_factory=list)
    at: Annotated[Moment | None, RunOption(lambda given: parse_moment(given, time.time()))] = None
    restart: Annotated[str | None, RunOption(), Check(check_restart)] = None
    max_restarts: Annotated[int | None, RunOption()] = None
    worktree: Annotated[str | None, RunOption()] = None
    base: Annotated[str | None, RunOption()] = None
    worktree_path: str | None = None
    snapshot: Snapshot | None = None
    # With None, the task is sandboxed if it starts in a worktree that is.
    sandbox: Annotated[bool | None, RunOption()] = None
    setup: Setup | None = None
    batch: Batch | None = None
    repeats: int | None = None  # This is a rerun of that task, which is a batch's or another such rerun.
    # A rerun waits for nothing. If it takes a name, it keeps this place among the others for its later restarts.
    former_after: list[str] | None = None
    values: dict[str, str] = field(default_factory=dict)  # A batch has filled these in, by their names.
    fills_slot: bool = False  # Each attempt puts its slot in the place of `{%}`.
    # The worktree's name comes from a batch's values, so any work that is there is an earlier batch's.
    needs_fresh_worktree: bool = False
    host: str | None = None
    # These are the user's options for `sbatch`. A task that is not to be a Slurm job has None.
    sbatch: Annotated[list[str] | None, RunOption(read_sbatch), Check(check_sbatch)] = None
    # The supervisor takes these two from `[hosts.NAME]` in the settings: a shell line, and options for `sbatch`.
    host_setup: str | None = None
    default_sbatch: list[str] = field(default_factory=list)
    array: str | None = None  # Its batch was made from this value of Slurm's `--array`.
    script: KeptScript | None = None
    new_group: NewGroup | None = None
    notices: list[str] = field(default_factory=list)  # Its host has left these for the user.
    role: Role | None = None
    # A merge may run in the slot of one of these agents, which would otherwise hold it until the merge ends them.
    lenders: list[str] | None = None
    check_id: str | None = None  # An agent's worker knows the check that it wanted by this.
    # sup's tools set these two. The first takes the environment and surroundings from the calling agent,
    # and the second says that the agent waits for the task in the middle of a turn.
    inherit: bool = False
    foreground: bool = False
    agent: AgentSpec | None = None

    @property
    def working_directory(self) -> str:
        """Gives the path that each attempt enters. An agent stays in one place, where its conversation is kept."""
        return self.linked_cwd if self.linked_cwd and not self.agent else self.cwd

    @property
    def is_for_slurm(self) -> bool:
        """Says whether this very supervisor is to submit the task to Slurm."""
        return self.sbatch is not None and not self.host

    @property
    def has_ready_test(self) -> bool:
        return bool(self.ready or self.ready_cmd)

    @property
    def is_service(self) -> bool:
        """Says whether the task is meant to stay, so that its failure counts until somebody has dealt with it."""
        return self.has_ready_test or self.restart == "always"

    def with_surroundings_of(self, other: "JobSpec") -> "JobSpec":
        """Gives this job the umask, limits, niceness and CPU set of another."""
        return replace(
            self,
            umask=other.umask,
            limits=other.limits,
            hard_limits=other.hard_limits,
            niceness=other.niceness,
            cpus=other.cpus,
        )

    def with_link_followed(self) -> "JobSpec":
        """Gives this job the directory to which its link leads now."""
        return replace(self, cwd=os.path.realpath(self.linked_cwd)) if self.linked_cwd else self

    @property
    def grace_period(self) -> float:
        return DEFAULT_GRACE if self.grace is None else self.grace

    @property
    def output_cap(self) -> int:
        """Gives the most bytes that the log may hold, or 0 for no limit."""
        return DEFAULT_OUTPUT_CAP if self.max_output is None else self.max_output

    @property
    def restart_limit(self) -> int | None:
        if self.max_restarts is None and self.restart in ("on-failure", "on-limit"):
            return _DEFAULT_RESTARTS
        return self.max_restarts


class RunOptions(TypedDict, total=False):
    """Gives type checkers the keywords of `Client.run`, in the forms that people write."""

    name: str | None
    description: str | None
    on: str | None
    sync: bool
    sbatch: str | Sequence[str] | None
    cwd: Word | None
    env: Mapping[str, Word | int | float] | None
    time_limit: str | float | None
    grace: str | float | None
    stop_signal: str | int | None
    stop_main: bool
    ready: str | None
    ready_cmd: str | None
    max_output: str | int | None
    pty: bool
    stdin: bool
    no_parent: bool
    replace: bool
    fail_fast: bool
    group: str | None
    priority: int | None
    after: Ref | Sequence[Ref] | None
    at: str | datetime | timedelta | None
    restart: str | None
    max_restarts: int | None
    memory: str | int | None
    gpus: float | None
    worktree: str | None
    base: str | None
    sandbox: bool | None
    agent: str | None
    model: str | None
    mode: str | None
    session: str | None
    permissions: str | None
    keep: bool
    tools: bool
    check: str | None
    max_checks: int | None
    max_steps: int | None
    max_cost: float | None


_Spec = TypeVar("_Spec", JobSpec, AgentSpec)


def with_options(spec: _Spec, options: Mapping[str, object]) -> _Spec:
    """Sets each field that is marked `RunOption` from the keyword with its name, unless that is None."""
    changes: dict[str, Any] = {}
    for each in dataclasses.fields(spec):
        if (option := marker(each.type, RunOption)) and (given := options.get(each.name)) is not None:
            check_range(each.name, given)
            changes[each.name] = option.read(given)
    return replace(spec, **changes)


@functools.cache
def _checks(kind: type) -> list[tuple[str, Check]]:
    return [(each.name, check) for each in dataclasses.fields(kind) if (check := marker(each.type, Check))]


def checked(spec: _Spec) -> _Spec:
    """Returns the spec with each value in its normal form, or raises for the first that is wrong."""
    kind: type = type(spec)
    changes: dict[str, Any] = {
        name: normal
        for name, check in _checks(kind)
        if (value := getattr(spec, name)) is not None and (normal := check.run(value)) != value
    }
    spec = replace(spec, **changes) if changes else spec
    if isinstance(spec, JobSpec):
        _check_combination(spec)
    return spec


def _check_combination(spec: JobSpec) -> None:
    if spec.max_restarts is not None and (spec.max_restarts < 0 or not spec.restart):
        raise invalid("--max-restarts takes a number from 0 up, and needs --restart")
    if spec.agent and (spec.pty or spec.stdin):
        raise invalid("an agent takes prompts through `sup send`; leave out --pty and --stdin")
    if not spec.host and not all(path.startswith("/") for path in (spec.cwd, spec.linked_cwd or "/")):
        raise invalid("the directory must be an absolute path")
    if spec.replace and not spec.name:
        raise invalid("--replace goes by a task's name; add --name NAME")
    if spec.agent and spec.has_ready_test:
        option = "--ready" if spec.ready else "--ready-cmd"
        raise invalid(f"{option} is for a command; `sup wait --idle` waits for an agent")
    if spec.setup and not (spec.worktree_path and check_command(spec.setup.command)):
        raise invalid("a setup needs a worktree")
    if spec.sandbox:
        check_may_have_sandbox(spec)
    if agent := spec.agent:
        _check_use_of_check(agent, spec.worktree is not None)


def check_may_have_sandbox(spec: JobSpec) -> None:
    if spec.sandbox and spec.worktree is None:
        raise invalid("--sandbox lets a task write only in its worktree; add --worktree NAME")
    if spec.gpus is not None:
        raise invalid("a sandbox has no GPU; leave out --gpus, or use --no-sandbox")
    if spec.sbatch is not None:
        raise invalid("a Slurm job cannot have a sandbox; run it on another host, or with --no-sandbox")
    if spec.host_setup is not None:
        raise invalid(
            "a host's setup would run outside the sandbox, among the files that were written in it; "
            "set its variables in the host's ~/.profile instead, or use --no-sandbox"
        )
    if spec.agent and spec.agent.definition.has_shell is False:
        raise invalid(
            f"{spec.agent.name} works through sup's tools, which a sandbox lacks; choose another agent, "
            "or use --no-sandbox"
        )


def _check_use_of_check(agent: AgentSpec, has_worktree: bool) -> None:
    if agent.max_checks is not None and not (agent.check or has_worktree):
        raise invalid("--max-checks needs --check or --worktree")
    if agent.check and agent.permissions == "deny":
        raise invalid("--check runs the agent's code unasked, so it cannot go with --permissions deny")
