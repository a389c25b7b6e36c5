"""Turns a caller's command, options and surroundings into a job, and submits it."""

import numbers
import os
import re
import resource
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack, cast

from sup.protocol import USES_LINUX
from sup.protocol.codec import INTEGER_BOUND
from sup.protocol.errors import Code, SupError, check_started, tell_user
from sup.protocol.hosts import LOCAL, check_host_name, far_host
from sup.protocol.job_checks import check_check
from sup.protocol.jobspec import (
    UNLIMITED,
    AgentSpec,
    CallerInput,
    JobSpec,
    RunOptions,
    TerminalSize,
    with_options,
)
from sup.protocol.messages.queries import Get, Near
from sup.protocol.messages.submit import Rerun, Submit, Submitted
from sup.protocol.task import DEFAULT_GROUP, SLURM, Ref, Status, Task, task_number
from sup.protocol.text import Word
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.paths import (
    absolute,
    as_sent,
    far_directory,
    own_directory,
    shell_for,
    through_link,
)
from sup.supervisor.client.prompts import as_prompt
from sup.supervisor.client.queries import get

# A string is a line for the shell or an agent's prompt, and a sequence is an argv.
Command = str | Sequence[Word] | None

_LIMITS = [name for name in dir(resource) if name.startswith("RLIMIT_") and name != "RLIMIT_OFILE"]


def run(connection: Connection, command: Command = None, **options: Unpack[RunOptions]) -> Task:
    """Starts a shell line (a string), an argv (a list) or an agent on a prompt, and returns once it runs."""
    return start(connection, command, options).task


def start(connection: Connection, command: Command, options: RunOptions, **fields: Any) -> Submitted:
    """Does what `run` does, and also sets those fields of `JobSpec` that are for sup's own parts."""
    connection.check_open()
    spec = job_spec(command, options)
    if spec.fail_fast:
        raise SupError(
            Code.INVALID, "--fail-fast is for a batch; add --each FILE, or use `sup wait --fail-fast`"
        )
    return submit(
        connection, replace(with_snapshot(connection, with_ids(connection, spec), options), **fields)
    )


def with_snapshot(connection: Connection, job: JobSpec, options: RunOptions) -> JobSpec:
    if not options.get("sync"):
        return job
    from sup.supervisor.client.sync import sync_anew  # Only this option needs git.

    return sync_anew(connection, job.host or "", absolute(options.get("cwd")), job.worktree).applied_to(job)


def with_ids(connection: Connection, job: JobSpec) -> JobSpec:
    """Turns the names of a job's `--after` into ids. They are looked for in its own group first."""
    near = Near(job.group or DEFAULT_GROUP, job.submitted_from or job.cwd)
    ids = [
        word if task_number(word) is not None else connection.call(Get(word, near)).id for word in job.after
    ]
    return replace(job, after=ids)


def rerun(connection: Connection, id: Ref) -> Task:
    """Runs a task again, as a new one."""
    return start_again(connection, id).task


def start_again(connection: Connection, id: Ref, input: CallerInput | None = None) -> Submitted:
    old = get(connection, id)
    if input and old.is_far:
        input = replace(input, socket=None)  # The host decides, and would take the socket for one of its own.
    synced = None
    if old.snapshot:
        from sup.supervisor.client.sync import sync_again  # Only this case needs git.

        synced = sync_again(connection, old)
    submitted = connection.call(Rerun(old.id, input, synced))
    _settle_replaced(connection, submitted)
    check_started(submitted.task)
    if old.live:
        instead = (
            "`sup resume` would have started it"
            if old.status == Status.QUEUED
            else "`sup restart` would have replaced it"
        )
        tell_user(f"{old.id} is still {old.status}, so there are two now; {instead}")
    return submitted


def _settle_replaced(connection: Connection, submitted: Submitted) -> None:
    if submitted.in_doubt:
        from sup.supervisor.client.places import leave_out_if_no_work  # Only this case needs git.

        leave_out_if_no_work(connection, submitted.in_doubt)


def wants_agent(options: RunOptions) -> bool:
    """Says whether the options name an agent, or set anything that only an agent has."""
    # A command with a check or a budget is refused, and is not taken for a prompt.
    others = {**options, "max_checks": None, "max_steps": None, "max_cost": None}
    return options.get("agent") is not None or with_options(AgentSpec(), others) != AgentSpec()


def variables_of(options: RunOptions) -> dict[str, str]:
    """Gives `env` as text. A bool is refused, since programs do not agree on how to spell one."""
    return {
        as_sent(name): str(value) if _is_number(value) else as_sent(cast(Word, value))
        for name, value in (options.get("env") or {}).items()
    }


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _check_no_slot(variables: Mapping[str, str]) -> None:
    """Refuses a value such as `cuda:$SUP_SLOT`. One with spaces may be a script, which a shell reads later."""
    for name, value in variables.items():
        if re.search(r"\$\{?SUP_SLOT\b", value) and not re.search(r"\s", value):
            remedy = f"set it in a shell line, as in '{name}={value} CMD'"
            raise SupError(Code.INVALID, f"no shell reads --env, so {name} would not get the slot; {remedy}")


def job_spec(command: Command, options: RunOptions) -> JobSpec:
    """Builds the job that `Client.run` was asked for."""
    if unknown := options.keys() - RunOptions.__optional_keys__:
        raise TypeError(f"run() got an unexpected keyword argument {min(unknown)!r}")
    variables = variables_of(options)
    _check_no_slot(variables)
    agent = _agent_spec(command, options, variables) if wants_agent(options) else None
    if not agent and (options.get("check") is not None or options.get("max_checks") is not None):
        raise SupError(Code.INVALID, "--check is for an agent; add --agent NAME, or write `CMD && CHECK`")
    if not agent and (options.get("max_steps") is not None or options.get("max_cost") is not None):
        raise SupError(Code.INVALID, "a budget is for an agent; add --agent NAME, or use --time-limit")
    if options.get("base") is not None and options.get("worktree") is None:
        raise SupError(Code.INVALID, "--base says where a worktree's branch starts; add --worktree NAME")
    on = options.get("on")
    if options.get("sync") and far_host(on) is None:
        cause = "--sync sends your checkout to another machine"
        raise SupError(Code.INVALID, f"{cause}; add --on HOST, or here use --worktree NAME")
    if options.get("sync") and options.get("base") is not None:
        raise SupError(Code.INVALID, "--sync starts from your checkout as it is; leave out --base")
    if options.get("sbatch") is not None and on in (None, LOCAL):
        remedy = "add --on slurm on a login node, or --on HOST for a host that was added with --slurm"
        raise SupError(Code.INVALID, f"--sbatch is for Slurm; {remedy}")
    spec = JobSpec(
        cwd="/",
        command=[] if agent else _argv(command, variables),
        env=variables,
        ready_cmd=None if (probe := options.get("ready_cmd")) is None else _argv(probe, variables),
        pty=_terminal_size() if options.get("pty") else None,
        agent=agent,
        host=far_host(on),
        sbatch=[] if on == SLURM else None,
        submitted_from=own_directory(),
    )
    if spec.host is not None:
        return with_options(
            replace(spec, host=check_host_name(spec.host), cwd=far_directory(options.get("cwd"))), options
        )
    linked_cwd = through_link(options.get("cwd"))
    spec = replace(
        spec,
        cwd=as_sent(absolute(options.get("cwd"))),
        linked_cwd=as_sent(linked_cwd) if linked_cwd else None,
    )
    return _with_allowance(with_options(spec, options), variables)


def _with_allowance(spec: JobSpec, variables: Mapping[str, str]) -> JobSpec:
    limits = {name: resource.getrlimit(getattr(resource, name)) for name in _LIMITS}
    if spec.gpus is not None and spec.sbatch is None:
        from sup.supervisor.client.gpus import sight_of  # Only this option needs it.

        spec = replace(spec, gpu_sight=sight_of(variables))
    return replace(
        spec,
        umask=_umask(),
        limits={name: _portable(soft) for name, (soft, _) in limits.items()},
        hard_limits={name: _portable(hard) for name, (_, hard) in limits.items()},
        niceness=os.getpriority(os.PRIO_PROCESS, 0),
        cpus=sorted(os.sched_getaffinity(0)) if USES_LINUX else None,
    )


def in_own_surroundings(spec: JobSpec, environment: dict[str, str]) -> JobSpec:
    """Gives a job from another machine the umask, the limits and the shell that this process has."""
    variables = environment | spec.env

    def with_shell(argv: list[str]) -> list[str]:
        is_line = len(argv) == 3 and argv[0] in ("bash", "/bin/bash") and argv[1] == "-c"
        return [shell_for(variables), *argv[1:]] if is_line else argv

    agent = spec.agent and replace(spec.agent, check=spec.agent.check and with_shell(spec.agent.check))
    probe = spec.ready_cmd and with_shell(spec.ready_cmd)
    return _with_allowance(
        replace(spec, command=with_shell(spec.command), ready_cmd=probe, agent=agent), variables
    )


def submit(connection: Connection, spec: JobSpec) -> Submitted:
    """Starts or queues the job, in its worktree if it names one. Raises if it could not be started."""

    def send(placed: JobSpec) -> Submitted:
        submitted = connection.call(Submit(placed, environment_for(placed)))
        _settle_replaced(connection, submitted)
        check_started(submitted.task)
        return submitted

    if spec.worktree is None or spec.host:
        return send(spec)
    from sup.supervisor.client.places import start_in_worktree  # Only this option needs git.

    return start_in_worktree(connection, spec, send)


def _agent_spec(prompt: Command, options: RunOptions, variables: Mapping[str, str]) -> AgentSpec:
    if not isinstance(prompt, str | None):
        raise SupError(Code.INVALID, "an agent's prompt is a string")
    spec = AgentSpec(
        name=options.get("agent"),
        prompt=None if prompt is None else as_prompt(prompt),
        check=None if (check := options.get("check")) is None else check_check(_argv(check, variables)),
    )
    return with_options(spec, options)


def _argv(command: Command, variables: Mapping[str, str]) -> list[str]:
    if not isinstance(command, str):
        return [as_sent(word) for word in command or []]
    return [shell_for(variables), "-c", as_sent(command)] if command.strip() else []


def own_environment() -> dict[str, str]:
    variables = {as_sent(name): as_sent(value) for name, value in os.environb.items() if name}
    return {"PYTHONUNBUFFERED": "1"} | variables


def environment_for(spec: JobSpec) -> dict[str, str]:
    """Gives the caller's environment as the job inherits it, before the job's own variables are added."""
    environment = own_environment()
    if spec.host:
        return environment
    shell_directory = environment.get("PWD")
    if shell_directory is not None and (
        spec.linked_cwd or not os.path.isabs(shell_directory) or absolute(shell_directory) != spec.cwd
    ):
        environment["PWD"] = spec.linked_cwd or spec.cwd
    if spec.pty:
        environment.setdefault("TERM", "xterm-256color")
    return environment


def _portable(limit: int) -> int:
    # The largest limits do not fit a signed number, and nothing could reach them.
    return limit if limit != resource.RLIM_INFINITY and 0 <= limit < INTEGER_BOUND else UNLIMITED


def _terminal_size() -> TerminalSize:
    columns, rows = next((os.get_terminal_size(stream) for stream in (2, 1, 0) if os.isatty(stream)), (0, 0))
    return TerminalSize(columns or 80, rows or 24)


def _umask() -> int:
    """Reads the umask, without changing it where that is possible, since another thread may be creating a file."""
    if USES_LINUX:
        with open("/proc/self/status", "rb") as file:
            if found := file.read().partition(b"\nUmask:")[2]:
                return int(found.split()[0], 8)
    mask = os.umask(0o077)
    os.umask(mask)
    return mask
