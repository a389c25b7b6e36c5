"""Implements `sup run` and `sup rerun`."""

from functools import partial
from typing import Annotated, cast

import typer

from sup.protocol.errors import Code, SupError
from sup.protocol.job_checks import PERMISSIONS, RESTART_POLICIES
from sup.protocol.jobspec import RunOptions
from sup.protocol.placeholders import LINE
from sup.supervisor.cli import offers
from sup.supervisor.cli.parameters import JsonOption, TaskArgument, refuse_together
from sup.supervisor.cli.submit import announce, as_command, read_input
from sup.supervisor.cli.terminal.streams import note_exit_as_task
from sup.supervisor.client import submit
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.prompts import decode_prompt
from sup.supervisor.client.submit import wants_agent

# Each of these declares an option under a heading of `sup run --help`.
_process = partial(typer.Option, rich_help_panel="Directory, environment and input")
_limit = partial(typer.Option, rich_help_panel="Limits and stopping")
_queue = partial(typer.Option, rich_help_panel="Queueing")
_batch = partial(typer.Option, rich_help_panel="Batches")
_restart = partial(typer.Option, rich_help_panel="Restarts")
_agent = partial(typer.Option, rich_help_panel="Agents")

FollowOption = Annotated[bool, typer.Option("--follow", "-f", help="Show its output, and exit as it does.")]


def _gpu_count(text: str) -> float:
    """Docker and Lightning take `all` or a list of devices here, so a bare "not a float" would puzzle their users."""
    try:
        return float(text)
    except ValueError:
        raise typer.BadParameter(
            "it is how many GPUs a task needs, such as 1 or 0.5; to say which, set CUDA_VISIBLE_DEVICES too"
        ) from None


def run(
    context: typer.Context,
    words: Annotated[list[str] | None, typer.Argument(metavar="CMD...", show_default=False)] = None,
    name: Annotated[
        str | None, typer.Option("--name", "-n", metavar="NAME", help="A name to use for the id.")
    ] = None,
    description: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What the table shows for it.")
    ] = None,
    no_parent: Annotated[bool, typer.Option("--no-parent", help="Not a child of the calling task.")] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Stop the live task of this name, unless it is the same job.")
    ] = False,
    follow: FollowOption = False,
    json: JsonOption = False,
    on: Annotated[
        str | None,
        _process(metavar="HOST", help="Run it on this host, or on `slurm`.", autocompletion=offers.places),
    ] = None,
    sbatch: Annotated[
        str | None, _process(metavar="ARGS", help="Options for Slurm, as in '-p gpu -c 4'.")
    ] = None,
    sync: Annotated[bool, _process("--sync", help="Run it on a snapshot of your checkout there.")] = False,
    cwd: Annotated[str | None, _process(metavar="DIR", help="Where to run it.")] = None,
    worktree: Annotated[
        str | None, _process(metavar="NAME", help="Run in a git worktree and branch of this name.")
    ] = None,
    base: Annotated[str | None, _process(metavar="REF", help="Start the worktree's branch here.")] = None,
    sandbox: Annotated[
        bool | None,
        _process(
            "--sandbox/--no-sandbox", help="Let it change nothing but its worktree.", show_default=False
        ),
    ] = None,
    env: Annotated[list[str] | None, _process(metavar="K=V", help="Set a variable; repeatable.")] = None,
    shell: Annotated[
        bool | None,
        _process("--shell/--no-shell", help="Whether CMD is a line for bash.", show_default=False),
    ] = None,
    pty: Annotated[bool, _process("--pty", help="Give it a terminal.")] = False,
    stdin: Annotated[
        bool, _process("--stdin", help="Keep stdin open for `sup send`; -f copies yours.")
    ] = False,
    time_limit: Annotated[str | None, _limit(metavar="TIME", help="End it after 90s, 5m, 2h.")] = None,
    memory: Annotated[
        str | None, _limit(metavar="SIZE", help="End it if its tree uses more, as in 4G.")
    ] = None,
    max_output: Annotated[str | None, _limit(metavar="SIZE", help="Cap its log (1G); 0 for none.")] = None,
    stop_signal: Annotated[
        str | None,
        _limit(metavar="SIGNAL", help="What a kill sends first (TERM).", autocompletion=offers.signals),
    ] = None,
    stop_main: Annotated[
        bool, _limit("--stop-main", help="Send that signal to the main process alone.")
    ] = False,
    grace: Annotated[
        str | None, _limit(metavar="TIME", help="How long the tree gets to end before SIGKILL.")
    ] = None,
    group: Annotated[
        str | None,
        _queue("--group", "-g", metavar="NAME", help="Queue it in this group.", autocompletion=offers.groups),
    ] = None,
    gpus: Annotated[
        float | None,
        _queue(metavar="N", parser=_gpu_count, help="Wait for N free GPUs, or a part of one such as 0.5."),
    ] = None,
    priority: Annotated[
        int | None, _queue(metavar="N", help="Higher ones leave the queue first (0).")
    ] = None,
    after: Annotated[
        list[str] | None,
        _queue(metavar="ID", help="Start once that has completed; repeatable.", autocompletion=offers.tasks),
    ] = None,
    at: Annotated[
        str | None, _queue(metavar="WHEN", help="Start at 02:00, '2027-01-05 09:00' or +3h.")
    ] = None,
    ready: Annotated[
        str | None, _queue(metavar="TEXT", help="Once it prints this, tasks --after it start.")
    ] = None,
    ready_cmd: Annotated[
        str | None, _queue(metavar="LINE", help="The same, once this shell line passes.")
    ] = None,
    each: Annotated[
        list[str] | None,
        _batch(metavar="FILE", help="A task for each line {}, or row of a .csv; - is stdin."),
    ] = None,
    grid: Annotated[
        list[str] | None, _batch(metavar="NAME=A,B", help="A task for each value, as {NAME}; repeatable.")
    ] = None,
    parallel: Annotated[
        int | None, _batch("--parallel", "-j", metavar="N", help="How many of them run at once.")
    ] = None,
    fail_fast: Annotated[bool, _batch("--fail-fast", help="Kill the rest at the first failure.")] = False,
    restart: Annotated[
        str | None,
        _restart(
            metavar="WHEN",
            help="Run it again: on-failure, on-limit or always.",
            autocompletion=lambda: RESTART_POLICIES,
        ),
    ] = None,
    max_restarts: Annotated[
        int | None, _restart(metavar="N", help="Give up after N (5; no limit for always).")
    ] = None,
    agent: Annotated[
        str | None,
        _agent(
            metavar="NAME",
            help="Run this agent; CMD is its prompt. See `sup presets`.",
            autocompletion=offers.agents,
        ),
    ] = None,
    keep: Annotated[bool, _agent("--keep", help="The agent stays for further prompts.")] = False,
    permissions: Annotated[
        str | None,
        _agent(
            metavar="HOW", help="ask (the default), edits, allow or deny.", autocompletion=lambda: PERMISSIONS
        ),
    ] = None,
    check: Annotated[
        str | None, _agent(metavar="CMD", help="Its work is not done until this passes.")
    ] = None,
    max_checks: Annotated[int | None, _agent(metavar="N", help="Give up after N failed checks (3).")] = None,
    max_steps: Annotated[int | None, _agent(metavar="N", help="Allow N tool calls for a prompt.")] = None,
    max_cost: Annotated[float | None, _agent(metavar="USD", help="Stop when a prompt has cost this.")] = None,
    model: Annotated[str | None, _agent(metavar="NAME", help="One of the agent's models.")] = None,
    mode: Annotated[str | None, _agent(metavar="NAME", help="One of the agent's modes.")] = None,
    session: Annotated[
        str | None, _agent(metavar="ID", help="Take up a conversation begun elsewhere.")
    ] = None,
    no_tools: Annotated[bool, _agent("--no-tools", help="Do not offer the agent sup's tools.")] = False,
) -> None:
    """Start a task and print its id.

    Several words are an argv. A lone word with spaces or shell syntax is a line for bash.

    \b
    Example:
      sup run --name tests python -m pytest -x
      sup run --time-limit 2h 'make && make check'
      sup run --each rates.txt -j 2 -f python train.py --rate {}
      sup run --grid lr=0.1,0.01 --grid bs=32,128 python train.py --lr {lr} --bs {bs}
      sup run --agent claude --worktree fix-login "make the login test pass"
    """
    refuse_together(follow=follow, json=json)
    note_exit_as_task(follow)
    if each and len(each) > 1:
        raise SupError(
            Code.INVALID, "--each takes one file; for all combinations, give the others with --grid"
        )
    options, is_batch = options_of(context), bool(each or grid)
    command: str | list[str] | None
    if wants_agent(options):
        refuse_together(agent=True, shell=shell is not None)
        if words == ["-"] and each == ["-"]:
            raise SupError(Code.INVALID, "stdin cannot give both the lines and the prompt; put one in a file")
        command = decode_prompt(read_input()) if words == ["-"] else prompt_of(context)
    elif words:
        command = as_command(words, shell, cwd, submit.variables_of(options).get("PATH"))
    elif is_batch:
        command = [LINE] if shell is False else None
    else:
        raise SupError(Code.INVALID, "give a command, as in `sup run make test`")
    array = None
    if on is not None and not is_batch:
        from sup.supervisor.client.arrays import array_of  # Only a job for Slurm needs it.

        array = array_of(Connection(), command, options)
    if is_batch or array:
        from sup.supervisor.cli.commands.batch import run_batch

        run_batch(each[0] if each else None, grid or [], command, parallel, options, follow, json, array)
    elif parallel is not None:
        raise SupError(
            Code.INVALID,
            "-j is for a batch; add --each FILE or --grid, or use `sup group NAME --parallel N` and -g",
        )
    else:
        announce(
            lambda connection, input: submit.start(connection, command, options, input=input), follow, json
        )


def rerun(id: TaskArgument, follow: FollowOption = False, json: JsonOption = False) -> None:
    """Run a task again, as a new one, and print its id.

    \b
    Example:
      sup rerun last -f
    """
    refuse_together(follow=follow, json=json)
    note_exit_as_task(follow)
    announce(lambda connection, input: submit.start_again(connection, id, input), follow, json)


def options_of(context: typer.Context) -> RunOptions:
    """Passes on each parameter of `run` that has the name of an option of `Client.run`."""
    given = {key: value for key, value in context.params.items() if key in RunOptions.__optional_keys__}
    variables = dict(map(_variable, given["env"] or []))
    return cast(RunOptions, given | {"env": variables, "tools": not context.params["no_tools"]})


def prompt_of(context: typer.Context) -> str | None:
    words = context.params["words"] or []
    # Unnoticed, a late --worktree or --permissions would let the agent do what it was not meant to.
    flags = {flag for parameter in context.command.params for flag in parameter.opts}
    for word in words[1:]:
        if word.startswith("--") and word.partition("=")[0] in flags:
            raise SupError(Code.INVALID, f"put {word} before the prompt, or quote the whole prompt")
    return " ".join(words) if words else None


def _variable(assignment: str) -> tuple[str, str]:
    key, equals, value = assignment.partition("=")
    if not key or not equals:
        raise SupError(Code.INVALID, f"--env takes K=V, and {assignment!r} is not that")
    return key, value
