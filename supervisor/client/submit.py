"""Turns a caller's command, options and surroundings into a job, and submits it."""

import contextlib
import os
import resource
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from sup.protocol import requests
from sup.protocol.codec import INTEGER_BOUND
from sup.protocol.errors import Code, SupError, check_started
from sup.protocol.hosts import LOCAL, check_host_name, far_host
from sup.protocol.jobspec import (
    UNLIMITED,
    AgentSpec,
    JobSpec,
    RunOptions,
    Setup,
    TerminalSize,
    Word,
    with_options,
)
from sup.protocol.notices import tell_user
from sup.protocol.portability import USES_LINUX
from sup.protocol.task import SLURM, Task
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.paths import (
    absolute,
    as_local,
    as_sent,
    far_directory,
    is_executable,
    through_link,
)
from sup.supervisor.client.prompts import as_prompt

# A string is a line for the shell or an agent's prompt, and a sequence is an argv.
Command = str | Sequence[Word] | None
_Started = TypeVar("_Started")

_LIMITS = [name for name in dir(resource) if name.startswith("RLIMIT_") and name != "RLIMIT_OFILE"]


def wants_agent(options: RunOptions) -> bool:
    """Says whether the options name an agent, or set anything that only an agent has."""
    # A command with a check is refused, and is not taken for a prompt.
    others = {**options, "max_checks": None}
    return options.get("agent") is not None or with_options(AgentSpec(), others) != AgentSpec()


def job_spec(command: Command, options: RunOptions) -> JobSpec:
    """Builds the job that `Client.run` was asked for."""
    if unknown := options.keys() - RunOptions.__optional_keys__:
        raise TypeError(f"run() got an unexpected keyword argument {min(unknown)!r}")
    variables = {as_sent(name): as_sent(value) for name, value in (options.get("env") or {}).items()}
    agent = _agent_spec(command, options, variables) if wants_agent(options) else None
    if not agent and (options.get("check") is not None or options.get("max_checks") is not None):
        raise SupError(Code.INVALID, "--check is for an agent; add --agent NAME, or write `CMD && CHECK`")
    if options.get("base") is not None and options.get("worktree") is None:
        raise SupError(Code.INVALID, "--base says where a worktree's branch starts; add --worktree NAME")
    on = options.get("on")
    if options.get("sbatch") is not None and on in (None, LOCAL):
        remedy = "add --on slurm on a login node, or --on HOST for a host that was added with --slurm"
        raise SupError(Code.INVALID, f"--sbatch is for Slurm; {remedy}")
    spec = JobSpec(
        cwd="/",
        command=[] if agent else _argv(command, variables),
        env=variables,
        pty=_terminal_size() if options.get("pty") else None,
        agent=agent,
        host=far_host(on),
        sbatch=[] if on == SLURM else None,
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
    return with_options(_with_allowance(spec), options)


def _with_allowance(spec: JobSpec) -> JobSpec:
    limits = {name: resource.getrlimit(getattr(resource, name)) for name in _LIMITS}
    return replace(
        spec,
        umask=_umask(),
        limits={name: _portable(soft) for name, (soft, _) in limits.items()},
        hard_limits={name: _portable(hard) for name, (_, hard) in limits.items()},
        niceness=os.getpriority(os.PRIO_PROCESS, 0),
        cpus=sorted(os.sched_getaffinity(0)) if USES_LINUX else None,
    )


def in_own_surroundings(spec: JobSpec) -> JobSpec:
    """Gives a job from another machine the umask, the limits and the shell that this process has."""

    def with_shell(argv: list[str]) -> list[str]:
        is_line = len(argv) == 3 and argv[0] in ("bash", "/bin/bash") and argv[1] == "-c"
        return [shell_for(spec.env), *argv[1:]] if is_line else argv

    agent = spec.agent and replace(spec.agent, check=spec.agent.check and with_shell(spec.agent.check))
    return _with_allowance(replace(spec, command=with_shell(spec.command), agent=agent))


def submit(connection: Connection, spec: JobSpec) -> Task:
    """Starts or queues the job, in its worktree if it names one. Raises if it could not be started."""
    if spec.worktree is None or spec.host:
        return _submit_one(connection, spec)
    return start_in_worktree(spec, lambda moved: _submit_one(connection, moved))


def start_in_worktree(spec: JobSpec, start: Callable[[JobSpec], _Started]) -> _Started:
    """Finds or makes the job's worktree, and holds it while `start` is given the job for that place."""
    # Few commands need git, and each would pay for the imports.
    from sup.supervisor.git.making import open_worktree
    from sup.supervisor.git.removal import remove_if_spare

    worktree = None
    try:
        with open_worktree(as_local(spec.cwd), spec.worktree or "", spec.base) as worktree:
            for notice in worktree.notices:
                tell_user(notice)
            moved = replace(
                spec,
                cwd=as_sent(worktree.cwd),
                linked_cwd=None,
                worktree_path=as_sent(worktree.path),
                setup=_setup(as_sent(worktree.setup), spec.env) if worktree.setup else None,
            )
            return start(moved)
    except SupError as error:
        # When the supervisor could not be reached, it may have stored the task all the same.
        if worktree and worktree.is_new and not error.task and error.code != Code.UNAVAILABLE:
            remove_if_spare(worktree.path)
        raise


def _setup(line: str, variables: Mapping[str, str]) -> Setup:
    program = [as_sent(sys.executable), "-P", "-m", "sup.supervisor.git.setup"]
    return Setup(command=[*program, shell_for(variables), line], line=line)


def _submit_one(connection: Connection, spec: JobSpec) -> Task:
    environment = environment_for(spec)
    (task,) = connection.call(requests.Submit([spec], environment))
    pass_on_far_notices(connection, spec, task.id)
    return check_started(task)


def pass_on_far_notices(connection: Connection, spec: JobSpec, id: str) -> None:
    """Tells the user what a host had to say about a new task's worktree or agent."""
    if (spec.host or spec.is_for_slurm) and (spec.worktree is not None or spec.agent):
        with contextlib.suppress(SupError):  # The task is stored, so the caller must get its id.
            for notice in connection.call(requests.GetDetails(id)).notices:
                tell_user(f"{spec.host or SLURM}: {notice}")


def _agent_spec(prompt: Command, options: RunOptions, variables: Mapping[str, str]) -> AgentSpec:
    if not isinstance(prompt, str | None):
        raise SupError(Code.INVALID, "an agent's prompt is a string")
    spec = AgentSpec(
        name=options.get("agent"),
        prompt=None if prompt is None else as_prompt(prompt),
        check=None if (check := options.get("check")) is None else _argv(check, variables),
    )
    return with_options(spec, options)


def _argv(command: Command, variables: Mapping[str, str]) -> list[str]:
    if not isinstance(command, str):
        return [as_sent(word) for word in command or []]
    return [shell_for(variables), "-c", as_sent(command)] if command.strip() else []


def shell_for(variables: Mapping[str, str]) -> str:
    """Names bash if the task will find it, and otherwise the system's shell."""
    folders = os.get_exec_path({**os.environ, **variables})
    if any(is_executable(os.path.join(folder, "bash")) for folder in folders if folder.startswith("/")):
        return "bash"
    return "/bin/bash" if is_executable("/bin/bash") else "/bin/sh"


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
