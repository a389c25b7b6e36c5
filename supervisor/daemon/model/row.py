"""Joins what a task was given at its start with its present state, and derives its public record."""

import functools
from dataclasses import dataclass, replace

from sup.protocol.jobspec import JobSpec
from sup.protocol.messages import orders
from sup.protocol.task import (
    AUXILIARY,
    DEFAULT_GROUP,
    DELIVERING,
    LIVE,
    SLURM,
    Activity,
    Role,
    Status,
    Task,
    task_id,
    task_number,
)
from sup.protocol.why import Cause, Why, detail_of
from sup.supervisor.daemon.model.state import (
    CONNECTING,
    AgentActivity,
    Draining,
    Ended,
    Far,
    Need,
    OldWorker,
    Queued,
    Running,
    Starting,
    State,
)

# A row lists all the tasks that it waits for.
MOST_DEPENDENCIES = 1000
# All other fields of a far task's record are as its host last gave them.
_KNOWN_BEST_HERE = (
    "id",
    "type",
    "name",
    "parent",
    "role",
    "group",
    "seen",
    "replaced_by",
    "holds_work",
    "snapshot",
)


@functools.lru_cache(maxsize=16)
def task_numbers(ids: tuple[str, ...]) -> tuple[int, ...]:
    """Reads the ids of `--after`, which are the same for all tasks of a batch."""
    return tuple(number for number in map(task_number, ids) if number is not None)


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Holds what the supervisor noted when it took the task in. Only the environment is ever replaced."""

    token: str
    created_at: str
    environment: str  # This is the digest under which the variables are stored.
    depth: int
    config: str | None  # This is the settings file of whoever started the task.
    started_by: str


@dataclass(eq=False)
class Reach:
    """Says since when a host has not been heard from. All of its rows share one, so that none need be rewritten."""

    unreachable_since: str | None = None
    needs_login: bool = False


@dataclass(eq=False)
class Row:
    """Stands for one task. There is one object for each, so whoever holds it sees every change."""

    number: int
    spec: JobSpec
    origin: Origin
    state: State
    reach: Reach | None = None

    @property
    def id(self) -> str:
        return task_id(self.number)

    @property
    def name(self) -> str | None:
        return self.spec.name if self.state.name is None else self.state.name or None

    @property
    def priority(self) -> int:
        return self.spec.priority if self.state.priority is None else self.state.priority

    @property
    def group(self) -> str:
        return self.spec.group or DEFAULT_GROUP

    @property
    def after(self) -> tuple[int, ...]:
        """Gives the tasks of `--after` as they were given. Some may have been replaced or removed since."""
        return task_numbers(tuple(self.spec.after or self.spec.former_after or ()))

    @property
    def awaits(self) -> tuple[int, ...]:
        """Gives the tasks that a queued one waits for. Of many, some may have completed by now."""
        return self.state.phase.awaits if isinstance(self.state.phase, Queued) else ()

    @property
    def far(self) -> Far | None:
        return self.state.phase if isinstance(self.state.phase, Far) else None

    @property
    def shown_phase(self) -> Queued | Starting | Running | Ended | Far:
        phase = self.state.phase
        return phase.then if isinstance(phase, Draining) else phase

    @property
    def status(self) -> Status:
        return Status.QUEUED if self.spec.sbatch is not None and self.is_pending else self.state.phase.status

    @property
    def is_live(self) -> bool:
        return self.status in LIVE

    @property
    def has_processes(self) -> bool:
        """Says whether a host has the task, which it does from the launch until the last process is gone."""
        return isinstance(self.state.phase, Starting | Running | Draining)

    def waits_for(self, cause: Cause) -> bool:
        return (
            isinstance(phase := self.state.phase, Queued)
            and phase.why is not None
            and phase.why.cause == cause
        )

    @property
    def is_pending(self) -> bool:
        """Says whether the task has its slot here, and waits for Slurm to start it."""
        return isinstance(self.state.phase, Starting) and self.spec.is_for_slurm

    @property
    def is_on_way_to_slurm(self) -> bool:
        """Says whether `sbatch` is about to take the task or refuse it."""
        return self.is_pending and not self.state.job

    @property
    def has_worker(self) -> bool:
        """Says whether an order would be answered soon."""
        return self.has_processes and not self.is_pending

    @property
    def has_old_worker(self) -> bool:
        return isinstance(self.state.phase, Running) and self.state.phase.old is not None

    @property
    def unmet_need(self) -> Why | None:
        """Says what an agent needs that its worker of another release cannot give it."""
        match self.state.phase:
            case Running(old=OldWorker(need=Need() as need)):
                return Why(Cause.KEPT_BY_OLD_WORKER if self.is_kept else Cause.OLD_WORKER, (self.id,), need)
            case Far(record=Task(cause=Cause.OLD_WORKER | Cause.KEPT_BY_OLD_WORKER, live=True) as record):
                return record.why
        return None

    @property
    def is_between_attempts(self) -> bool:
        """Says whether another attempt is to come, and the last one's processes are not gone yet."""
        return isinstance(phase := self.state.phase, Draining) and isinstance(phase.then, Queued)

    @property
    def is_backing_off(self) -> bool:
        """Says whether the task's restart policy, and no request, has queued it for another attempt."""
        return isinstance(self.shown_phase, Queued) and self.state.back_off > 0

    @property
    def is_to_be_killed(self) -> bool:
        """Says whether a kill has been asked for, be it at once or after the other tasks of its set."""
        plan = self.state.plan
        return self.state.stop is not None or (plan is not None and not plan.is_restart)

    @property
    def holds_slot(self) -> bool:
        return isinstance(self.state.phase, Starting | Running)

    @property
    def is_ready(self) -> bool:
        """Says whether the attempt has printed its `--ready` text, and is not about to be stopped."""
        state = self.state
        if isinstance(state.phase, Far):
            return bool(state.phase.record and state.phase.record.ready and not state.stop)
        return isinstance(state.phase, Running) and state.phase.is_ready and not (state.stop or state.plan)

    @property
    def was_never_ready(self) -> bool:
        """Says whether the task has a ready test, and has ended without passing it."""
        match self.shown_phase:
            case Ended(was_never_ready=True) | Far(record=Task(was_never_ready=True)):
                return True
        return False

    @property
    def lets_others_start(self) -> bool:
        """Says whether the task has ended in a way that those which come after it were waiting for."""
        return self.status == Status.COMPLETED and not self.was_never_ready

    @property
    def has_failed(self) -> bool:
        """Says whether a wait for the task would be red."""
        return self.status in (Status.FAILED, Status.KILLED)

    def may_be_held(self, boot: str) -> bool:
        """Says whether the task was queued in an earlier boot. Only its host can tell of a far one that is queued."""
        phase = self.state.phase
        return (
            phase.boot != boot
            if isinstance(phase, Queued)
            else bool(self.far) and self.status == Status.QUEUED
        )

    @property
    def is_active(self) -> bool:
        """Says whether the task is live, or has ended and still has processes."""
        if isinstance(self.state.phase, Far):
            return self.is_live or self.state.leftovers > 0
        return not isinstance(self.state.phase, Ended)

    @property
    def is_agent(self) -> bool:
        return self.spec.agent is not None

    @property
    def has_budget(self) -> bool:
        return self.spec.agent is not None and self.spec.agent.has_budget

    @property
    def is_auxiliary(self) -> bool:
        return self.spec.role in AUXILIARY

    @property
    def delivered_task(self) -> int | None:
        """Gives the task whose work a merge or a push of this machine takes. Its id is the first in the command."""
        is_delivering = self.spec.role in DELIVERING and not self.spec.host
        return next(filter(None, map(task_number, self.spec.command)), None) if is_delivering else None

    @property
    def is_setup(self) -> bool:
        return self.spec.role == Role.SETUP and not self.far

    @property
    def needs_setup(self) -> bool:
        return self.spec.setup is not None and not self.state.is_set_up

    @property
    def is_one_shot(self) -> bool:
        """Says whether this is an agent that ends once its work is done."""
        agent, conversation = self.spec.agent, self.state.conversation
        return bool(agent and conversation and not agent.keep and not conversation.is_resumed)

    @property
    def is_kept(self) -> bool:
        return self.is_agent and not self.is_one_shot

    @property
    def is_awaited(self) -> bool:
        """Says whether a one-shot parent stays for this child. It cannot for a kept agent, which never ends."""
        return self.is_live and self.is_one_shot

    @property
    def activity(self) -> AgentActivity | None:
        """Says what the task is doing, if it is an agent that is starting or running."""
        phase = self.state.phase
        if isinstance(phase, Far) and (record := phase.record) and record.activity:
            return AgentActivity(
                activity=Activity(record.activity),
                why=record.why,
                permission_id=record.request,
                is_connected=record.cause != Cause.CONNECTING,
            )
        if not self.is_agent or not isinstance(phase, Starting | Running) or self.is_pending:
            return None
        doing = phase.agent if isinstance(phase, Running) and phase.agent else CONNECTING
        if why := self.unmet_need:
            return replace(doing, activity=Activity.NEEDS_INPUT, why=why, permission_id=None)
        return replace(doing, permission_id=None) if self.has_old_worker else doing

    @property
    def has_prompt_coming(self) -> bool:
        return any(
            isinstance(order, orders.Prompt) or (isinstance(order, orders.ChildUpdate) and order.news)
            for order in self.state.orders
        )

    @property
    def is_idle(self) -> bool:
        """Says whether an agent has finished its turn, and has nothing on its way that would begin another."""
        doing = self.activity
        return doing is not None and doing.activity == Activity.IDLE and not self.has_prompt_coming

    @property
    def is_ended_by_merge(self) -> bool:
        """Says whether the merge that has landed this agent's work has asked for it to be stopped."""
        delivery, stop = self.state.delivery, self.state.stop
        return bool(delivery and delivery.merged_into and stop and stop.by == delivery.by)

    @property
    def is_connecting(self) -> bool:
        """Says whether this is a running agent that has not opened its conversation yet."""
        doing = self.activity
        return self.status == Status.RUNNING and doing is not None and not doing.is_connected

    @property
    def task(self) -> Task:
        """Gives the public record as of now."""
        if not self.spec.host:
            return self._own_record()
        own, record = self._own_record(), self.far.record if self.far else None
        if record:
            kept = {key: getattr(own, key) for key in _KNOWN_BEST_HERE}
            own = replace(record, **kept)
        elif own.live and self.reach and self.reach.needs_login:
            self._explain(own, Why(Cause.LOGIN))
        elif own.live:
            self._explain(own, own.why or Why(Cause.HOST))
        own.host = self.spec.host
        own.unreachable_since = self.reach.unreachable_since if self.reach and self.is_active else None
        return own

    def _explain(self, task: Task, why: Why | str | None) -> None:
        task.detail, task.why = detail_of(why, self.spec.host), why if isinstance(why, Why) else None

    def _own_record(self) -> Task:
        spec, state = self.spec, self.state
        task = Task(
            id=self.id,
            type="agent" if spec.agent else "shell",
            status=self.status,
            name=self.name,
            description=state.description,
            command=spec.command,
            cwd=spec.working_directory,
            parent=None if state.parent is None else task_id(state.parent),
            role=spec.role,
            group=spec.group,
            priority=self.priority,
            after=spec.after,
            replaced_by=None if state.replaced_by is None else task_id(state.replaced_by),
            holds_work=state.holds_work,
            was_never_ready=self.was_never_ready,
            values=spec.values,
            gpus=list(state.gpus) or None,
            worktree=spec.worktree,
            worktree_path=spec.worktree_path,
            snapshot=spec.snapshot.commit if spec.snapshot else None,
            sandbox=bool(spec.sandbox or state.is_sandboxed),
            worker_pid=state.phase.worker.pid if isinstance(state.phase, Running | Draining) else None,
            ready=self.is_ready if spec.has_ready_test else None,
            leftovers=state.leftovers,
            created_at=self.origin.created_at,
            attempt=state.attempt,
            dropped_bytes=state.dropped_bytes,
            log_end=state.log_end,
            seen=state.seen,
        )
        match self.shown_phase:
            case Queued(why=why, restart_at=restart_at):
                self._explain(task, why)
                task.awaits_restart = restart_at is not None
            case Running(main=main, started_at=started_at):
                task.pid, task.started_at = main.pid if main else None, started_at
            case Ended(ending=ending, pid=pid, started_at=started_at):
                task.pid, task.started_at, task.ended_at = pid, started_at, ending.ended_at
                task.reason = ending.reason
                self._explain(task, ending.detail)
                task.exit_code, task.signal = ending.exit_code, ending.signal
                task.cpu_seconds, task.peak_memory = ending.cpu_seconds, ending.peak_memory
        if spec.agent and state.conversation:
            task.agent = spec.agent.name
            task.session_id, task.permissions = state.conversation.session_id, state.conversation.permissions
            task.cost, task.last_words = state.conversation.cost, state.conversation.last_words
            if tally := state.conversation.tally:
                task.changes, task.check_outcome = tally.known_changes, tally.known_check
        if doing := self.activity:
            task.activity, task.request = doing.activity, doing.permission_id
            self._explain(task, doing.why)
        if delivery := state.delivery:
            task.merged_into, task.pushed_to = delivery.merged_into, delivery.pushed_to
            # A merge or a push has run the check since the agent's own failed.
            is_resting = task.activity == Activity.IDLE and task.cause in (None, Cause.CHECK_FAILED)
            if is_resting or task.status == Status.COMPLETED:
                self._explain(task, delivery.why)
        return self._as_slurm_job(task) if spec.is_for_slurm else task

    def _as_slurm_job(self, task: Task) -> Task:
        """Leaves out the pids, which are a node's, lest a script signal a stranger here."""
        task.host, task.pid, task.worker_pid = SLURM, None, None
        if (job := self.state.job) and not isinstance(self.shown_phase, Queued):
            task.job_id, task.node = job.id, job.node
            if task.live and job.why:
                self._explain(task, job.why)
        return task
