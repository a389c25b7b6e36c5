"""Makes tasks of requests to run them."""

from collections.abc import Callable
from dataclasses import replace

from sup.protocol.errors import Code, SupError
from sup.protocol.gpus import variables_for
from sup.protocol.job_checks import check_environment
from sup.protocol.jobspec import JobSpec, checked
from sup.protocol.kept_script import script_to_keep
from sup.protocol.messages.control import Restart
from sup.protocol.messages.submit import Rerun, Submit, Submitted
from sup.protocol.slurm_checks import with_request_checked
from sup.protocol.task import AUXILIARY, SLURM, task_id
from sup.protocol.why import Cause
from sup.supervisor.daemon import budgets
from sup.supervisor.daemon.children import is_being_told, tell_parent
from sup.supervisor.daemon.handlers.admission import admit
from sup.supervisor.daemon.handlers.agent_choice import check_may_run, check_may_run_again, complete_agent
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.caller_input import check_needs_no_input, with_input
from sup.supervisor.daemon.handlers.gpus import with_gpus, within_pool
from sup.supervisor.daemon.handlers.host_settings import with_host_settings
from sup.supervisor.daemon.handlers.routing import ask, handles, until_handed_over
from sup.supervisor.daemon.handlers.tools import check_tool_may_start
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.attempts import current_spec
from sup.supervisor.daemon.model.dependents import holds_up
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Queued, Running, Starting
from sup.supervisor.daemon.names import in_doubt
from sup.supervisor.daemon.settings import secret_variables
from sup.supervisor.daemon.slices import Waiting
from sup.supervisor.daemon.store.side_tables import ReplayStep
from sup.worker.system.allowance import shortfalls

_Job = tuple[JobSpec, dict[str, str]]


@handles(Submit)
def submit(call: Call, request: Submit) -> Waiting[Submitted]:
    def admit_new() -> Row:
        spec, variables = complete(call, request.job, request.environment)
        return admit(call, with_request_checked(spec, variables), variables)

    return _start_once(call, admit_new)


@handles(Rerun)
def rerun(call: Call, request: Rerun) -> Waiting[Submitted]:
    def admit_copy() -> Row:
        old = call.target(request.id)
        if not request.input:
            check_needs_no_input(old)
        spec, variables = _copy_of(call, old)
        if request.synced:
            spec = replace(request.synced.applied_to(spec), needs_fresh_worktree=False)
        script = script_to_keep(spec, variables)
        if script and spec.script and script != spec.script:
            call.notices.append(f"{script.name} has changed, and the rerun runs it as it is now")
        spec = replace(with_host_settings(call, spec, request.host_settings), script=script)
        row = admit(call, with_input(spec, request.input), variables, call.table.get(old.state.parent))
        if call.is_person:
            budgets.renew(call.table, call.scheduler.running_rows, row)
        return row

    return _start_once(call, admit_copy)


def _start_once(call: Call, admit_row: Callable[[], Row]) -> Waiting[Submitted]:
    recall = call.table.replays.recall
    numbers = recall(call.id, ReplayStep.SUBMITTED) or recall(call.id, ReplayStep.LEFT_ALONE)
    row = admit_row() if numbers is None else call.row(task_id(numbers[0] or 0))
    if call.has_taken(ReplayStep.LEFT_ALONE):
        return (yield from _leave_alone(call, row))
    yield from until_started(call, [row])
    doubts = in_doubt(call.table, range(row.number, row.number + 1)) if row.name else []
    return Submitted(
        row.task, warnings_about(call, row, row.id), row.spec.input, [old.task for old in doubts]
    )


def _leave_alone(call: Call, row: Row) -> Waiting[Submitted]:
    """Answers a `--replace` that changes nothing."""
    call.notices.append(
        f"{row.id} is the same job, and was left alone; `sup restart {row.id}` starts it again"
    )
    if call.may_change(row):
        yield from _release(call, row)
    yield from until_started(call, [row])
    return Submitted(row.task, call.parts.warnings())


def _release(call: Call, row: Row) -> Waiting[None]:
    """Ends a hold or a back-off. The task still waits for the steps before it that are under way."""
    steps = [other for other in call.table.earlier(row) if other.is_live]
    if row.is_backing_off:
        call.table.apply(
            row, facts.Restarted(tuple(other.number for other in steps), call.settings.max_running)
        )
    if not row.may_be_held(call.table.boot):
        return
    call.scheduler.lift_hold(row)
    # A host cannot wait for a step on another machine.
    must_wait = row.task.cause == Cause.BACK_OFF and any(holds_up(other, row.spec.host) for other in steps)
    if row.far and row.far.record and not must_wait and (host := call.far_hosts.holder_of(row)):
        yield from ask(call, host, Restart([row.far.id], only_releases=True), [row])


def warnings_about(call: Call, new: Row, subject: str) -> list[str]:
    """Gives the supervisor's warnings, and what a new task cannot be given. Its host's notices go with the reply."""
    details = new.far.details if new.far else None
    if host := new.spec.host or (new.spec.is_for_slurm and SLURM):
        call.notices += [f"{host}: {notice}" for notice in (details or new.spec).notices]
    if not (lacks := details.shortfalls if details else shortfalls(new.spec)):
        return call.parts.warnings()
    far_host = call.far_hosts.holder_of(new)
    stop = (
        far_host.route.advice(["sup", "daemon", "stop"])
        if far_host
        else call.parts.home.advice("sup daemon stop")
    )
    return [
        *call.parts.warnings(),
        f"{subject} gets {', and '.join(lacks)}, since the supervisor was started so; "
        f"after {stop} (tasks run on), the next command starts one with yours",
    ]


def until_started(call: Call, rows: list[Row]) -> Waiting[None]:
    """Waits until each task runs, has ended, or is known to be waiting for something."""
    # A one-shot parent must know of its sub-agent before its own turn can end.
    for row in rows:
        if row.is_live:
            tell_parent(call.table, row)
    # This gives the loop a turn, in which the scheduler acts on the change.
    yield []
    given_up: set[str | None] = set()
    # By the time that these came up below, their turn might have come, and the wait would follow the whole queue.
    for row in [
        row for row in rows if row.spec.host or not any(map(row.waits_for, (Cause.SLOT, Cause.GPUS)))
    ]:
        if row.spec.host not in given_up and not (yield from until_handed_over(call, row)):
            given_up.add(row.spec.host)
        while old := _awaited_to_stop(call, row):
            yield [row, old]
            yield []
        while row.waits_for(Cause.GPU_CHECK):
            yield [row]
        while _is_about_to_start(row):
            yield from call.await_worker(row)
        while (parent := call.table.get(row.state.parent)) and is_being_told(parent, row):
            if call.obstacle(parent):
                break
            yield [parent]


def _awaited_to_stop(call: Call, row: Row) -> Row | None:
    """Gives a task of this machine that the row replaces, and that is still on its way out."""
    numbers = row.state.phase.replaces if isinstance(row.state.phase, Queued) else ()
    old_rows = filter(None, map(call.table.active.get, numbers))
    return next((old for old in old_rows if not (old.far or call.obstacle(old))), None)


def _is_about_to_start(row: Row) -> bool:
    if row.is_pending:
        return row.is_on_way_to_slurm
    return isinstance(phase := row.state.phase, Starting) or (isinstance(phase, Running) and not phase.main)


def complete(call: Call, spec: JobSpec, environment: dict[str, str]) -> _Job:
    """Fills in what the client cannot know, checks the whole, and works out the task's variables."""
    settings, spec = call.settings, with_input(spec, spec.input)
    if spec.no_parent:
        call.forbid_agents("start a task outside its own family")
    check_may_run(call, spec)
    if spec.role in AUXILIARY:
        raise SupError(Code.INVALID, f"only the supervisor starts a {spec.role}")
    if spec.inherit and call.agent:
        environment = call.table.environment_of(call.agent) | {"PWD": spec.cwd}
        environment |= variables_for(call.agent.state.gpus) if call.agent.state.gpus else {}
        spec = replace(spec.with_surroundings_of(call.agent.spec), host_setup=call.agent.spec.host_setup)
    if call.agent:
        environment = with_secrets_placed(call, call.agent, spec, environment)
    if spec.host:
        return _complete_for_host(call, spec, environment)
    if spec.is_for_slurm:
        spec = _for_slurm(call, spec)
    if spec.agent:
        agent, command, variables = complete_agent(call, spec.agent)
        spec, environment = replace(spec, agent=agent, command=command), environment | variables
    spec = with_gpus(call, spec, environment | spec.env)
    if spec.inherit:
        check_tool_may_start(call, spec)
    spec = checked(
        replace(
            spec,
            grace=settings.grace if spec.grace is None else spec.grace,
            max_output=settings.max_output if spec.max_output is None else spec.max_output,
        )
    )
    after = _earlier_ids(call, spec)
    return replace(spec, after=after, batch=None), check_environment(environment) | spec.env


def with_secrets_placed(call: Call, agent: Row, spec: JobSpec, environment: dict[str, str]) -> dict[str, str]:
    """Keeps an agent's key from its commands, and gives it to a sub-agent, also one that such a command starts."""
    if not (names := secret_variables(agent.spec.agent, agent.origin.config)):
        return environment
    if spec.agent:
        own = call.table.environment_of(agent)
        return {name: own[name] for name in names if name in own} | environment
    return {name: value for name, value in environment.items() if not (spec.inherit and name in names)}


def _earlier_ids(call: Call, spec: JobSpec) -> list[str]:
    return list(dict.fromkeys(call.row(reference).id for reference in spec.after))


def _for_slurm(call: Call, spec: JobSpec) -> JobSpec:
    """Leaves the niceness and the cores to the node. The limits are for `sbatch`, from which Slurm takes them."""
    call.forbid_agents("start a Slurm job")
    spec = with_host_settings(call, spec)
    if spec.pty:
        notice = "`sup attach` cannot reach a Slurm job; `sup send` types on its terminal"
        spec = replace(spec, notices=[*spec.notices, notice])
    if spec.agent and spec.agent.tools:
        notice = "an agent in a Slurm job gets none of sup's tools, since a node cannot reach the supervisor"
        spec = replace(spec, agent=replace(spec.agent, tools=False), notices=[*spec.notices, notice])
    return replace(spec, niceness=None, cpus=None)


def _complete_for_host(call: Call, spec: JobSpec, environment: dict[str, str]) -> _Job:
    """Checks what can be checked here. The host fills in the rest, and the environment stays here, for `notify`."""
    call.forbid_agents("start a task on another host")
    (host := call.far_hosts.named(spec.host or "")).note_use(environment)
    if host.stored.destination.slurm:
        spec = replace(spec, sbatch=spec.sbatch or [])
    elif spec.sbatch is not None:
        remedy = f"if it is a login node, add it again with `sup host add {host.name} --slurm`"
        raise SupError(
            Code.INVALID, f"--sbatch is for Slurm, and {host.name} runs its tasks itself; {remedy}"
        )
    spec = with_host_settings(call, spec)
    if spec.agent:
        agent = checked(replace(spec.agent, keep=spec.agent.keep or spec.agent.prompt is None))
        spec = replace(spec, agent=agent, command=[agent.name or "default"])
    spec = checked(
        replace(spec, max_output=call.settings.max_output if spec.max_output is None else spec.max_output)
    )
    after = _earlier_ids(call, spec)
    return replace(spec, after=after, batch=None), check_environment(environment)


def with_place(environment: dict[str, str], spec: JobSpec) -> dict[str, str]:
    """Fits an environment that was not made for this job to its directory and its terminal."""
    terminal = {"TERM": "xterm-256color"} if spec.pty else {}
    return terminal | environment | ({"PWD": spec.working_directory} if "PWD" in environment else {})


def _copy_of(call: Call, old: Row) -> _Job:
    """Gives a job like an earlier task, which waits for nothing that the earlier one did."""
    check_may_run_again(call, old)
    spec = replace(
        current_spec(old).with_link_followed(),
        after=[],
        at=None,
        batch=None,
        repeats=old.number if old.spec.batch or old.spec.repeats else None,
        new_group=None,
        notices=[],
        foreground=False,
        no_parent=False,
        replace=False,
        fail_fast=False,
        gpu_wish=within_pool(call, old),
    )
    if old.is_auxiliary:
        spec = replace(spec, role=None, check_id=None)
    if not old.needs_setup:
        spec = replace(spec, setup=None)
    if spec.name and call.table.live_named(spec.name, old.group):
        spec = replace(spec, name=None)
    spec = replace(spec, former_after=list(map(task_id, old.after)) if spec.name and old.after else None)
    return spec, call.table.environment_of(old)
