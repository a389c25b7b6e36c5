"""Queues a batch."""

from dataclasses import replace

from sup.protocol.errors import Code, SupError
from sup.protocol.gpus import VISIBLE_VARIABLE
from sup.protocol.job_checks import check_group
from sup.protocol.jobspec import Batch, JobSpec, NewGroup, checked
from sup.protocol.kept_script import script_to_keep
from sup.protocol.messages.submit import BatchQueued, ListBatch, SubmitBatch
from sup.protocol.slurm_checks import with_request_checked
from sup.protocol.task import Task
from sup.protocol.template import BatchLine, Template
from sup.protocol.why import Cause
from sup.supervisor.daemon.handlers.admission import (
    check_dependencies,
    check_limits,
    check_may_start_tasks,
    check_name_is_free,
    far_group,
    local_group,
    may_queue,
    new_row,
    stored_environment,
)
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.handlers.groups import batch_parallel, check_parallel, new_group, store_group
from sup.supervisor.daemon.handlers.routing import handles, until_handed_over
from sup.supervisor.daemon.handlers.submit import complete, until_started, warnings_about
from sup.supervisor.daemon.model.groups import Group
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Queued
from sup.supervisor.daemon.model.waits import likely_wait
from sup.supervisor.daemon.names import in_doubt, take_names
from sup.supervisor.daemon.runners.local.directories import free_numbers
from sup.supervisor.daemon.slices import Pace, Waiting, in_slices
from sup.supervisor.daemon.store.queries import numbers_between
from sup.supervisor.daemon.store.rows import Environment, NewRows
from sup.supervisor.daemon.store.side_tables import ReplayStep

_AWAITED_AT_MOST = 500
# Most of the work on such a task follows its slice.
_ENQUEUED_AT_ONCE = 100
_PAGE = 500


@handles(SubmitBatch)
def submit_batch(call: Call, request: SubmitBatch) -> Waiting[BatchQueued]:
    # A request that is sent again cannot know how many of the events came after the batch.
    since = 0 if _stored_before(call) else call.table.events.committed_seq
    batch = _stored_before(call) or (yield from _Submission(call, request).store())
    # Only those that start at once are waited for, or a quick batch would be waited out.
    first = [call.table.get(number) for number in batch.numbers[:_AWAITED_AT_MOST]]
    starting = [
        row for row in first if row and (row.has_processes or row.is_agent or row.waits_for(Cause.GPU_CHECK))
    ]
    yield from until_started(call, starting)
    if request.template.job.host:
        # Once the host has them all, the caller's machine may go away.
        for row in filter(None, map(call.table.get, batch.numbers)):
            if not (yield from until_handed_over(call, row)):
                break
    warnings = warnings_about(call, first[0], "the batch") if first[0] else []
    if failed := next((row for row in first if row and row.has_failed and not row.task.pid), None):
        warnings.append(f"{failed.id} failed to start: {failed.task.detail}")
    doubts = [old.task for old in in_doubt(call.table, batch.numbers)]
    return BatchQueued(batch, request.template.job.group or _own_group(batch.first), since, warnings, doubts)


def _stored_before(call: Call) -> Batch | None:
    numbers = call.table.replays.recall(call.id, ReplayStep.SUBMITTED)
    return Batch._make(numbers) if numbers else None


def _own_group(first: int) -> str:
    return f"batch-{first}"


class _Submission:
    """Checks every job, lays out every row, and stores them in one commit. Other requests go on in between."""

    def __init__(self, call: Call, request: SubmitBatch) -> None:
        if not request.lines or len(request.places) not in (0, len(request.lines)):
            raise SupError(Code.INVALID, "a batch needs lines, and a place for each of them or for none")
        request.template.check_size(request.lines)
        check_parallel(request.parallel)
        self._call, self._request = call, request
        self._template = request.template
        self._check_options()
        # What is the same for every line is done once, or once for each agent and model that the values name.
        self._completed: dict[tuple[str | None, str | None], tuple[Template, Environment]] = {}
        self._jobs: list[tuple[JobSpec, Environment]] = []
        self._lines_by_name: dict[str, BatchLine] = {}

    def _check_options(self) -> None:
        given = self._request.template.job
        if given.replace:
            raise SupError(Code.INVALID, "--replace is for one task; kill the live ones of the batch first")
        if given.agent and given.group is None and self._request.parallel is None and given.gpus is None:
            raise SupError(Code.INVALID, "say how many agents may run at once, with -j N or -g GROUP")
        if given.agent and given.agent.session and len(self._request.lines) > 1:
            raise SupError(
                Code.INVALID, "several agents cannot take up one conversation; leave out --session"
            )

    def _complete(self, name: str | None, model: str | None) -> tuple[Template, Environment]:
        given = self._template.job
        agent = given.agent and replace(given.agent, name=name, model=model)
        pinned = {key: value for key, value in given.env.items() if key == VISIBLE_VARIABLE}
        job, variables = complete(
            self._call, replace(given, name=None, env=pinned, agent=agent), self._request.environment
        )
        check_dependencies(self._call, job, "the batch was not queued")
        if job.sbatch is not None and job.group is None and self._request.parallel is None:
            raise SupError(Code.INVALID, "say how many jobs may be in Slurm at once, with -j N or -g GROUP")
        job = with_request_checked(replace(job, name=given.name, env=given.env), variables, is_batch=True)
        return replace(self._template, job=job), stored_environment(variables)

    def store(self) -> Waiting[Batch]:
        call, count = self._call, len(self._request.lines)
        if (name := self._template.job.group) is not None:
            check_group(name)
        self._group(_own_group(0))  # What is wrong with the group is said before any work is done.
        yield from in_slices(self._fill, range(count))
        self._check_names()
        batch = self._reserve(count)
        group, prepared = (
            self._group(_own_group(batch.first)),
            NewRows([environment for _, environment in self._completed.values()]),
        )
        yield from in_slices(lambda number: prepared.add(self._row(number, batch, group)), batch.numbers)
        yield []
        # A client whose connection broke may have sent the request again meanwhile.
        if earlier := _stored_before(call):
            return earlier
        self._commit(batch, prepared)
        yield from in_slices(self._enqueue, prepared.rows, Pace(most=_ENQUEUED_AT_ONCE))
        yield []
        return batch

    def _enqueue(self, row: Row) -> None:
        self._call.scheduler.enqueue(row)
        if row.name:
            take_names(self._call.table, range(row.number, row.number + 1))

    def _fill(self, index: int) -> None:
        line, places = self._request.lines[index], self._request.places
        template, environment = self._completed_for(line, index + 1)
        try:
            job = checked(template.job_for(line, index + 1, places[index] if places else None))
            if job.is_for_slurm:
                # The values may name another script, or another directory.
                job = replace(
                    job, script=script_to_keep(replace(job, script=None), self._request.environment | job.env)
                )
            if job.agent:
                checked(job.agent)
            if job.name and (other := self._lines_by_name.setdefault(job.name, line)) is not line:
                remedy = "put {#} in --name to tell them apart"
                raise SupError(
                    Code.NAME_TAKEN, f"{template.where(other)} has the name {job.name} too; {remedy}"
                )
        except SupError as error:
            raise template.refusal(line, error) from None
        self._jobs.append((job, environment))

    def _completed_for(self, line: BatchLine, count: int) -> tuple[Template, Environment]:
        try:
            agent = self._template.agent_for(line, count)
        except SupError as error:
            raise self._template.refusal(line, error) from None
        if agent not in self._completed:
            self._completed[agent] = self._complete(*agent)
        return self._completed[agent]

    def _check_names(self) -> None:
        if not self._lines_by_name or _stored_before(self._call):
            return
        for row in self._call.table.active.values():
            if (
                row.group == self._template.job.group
                and row.name
                and (line := self._lines_by_name.get(row.name))
            ):
                try:
                    remedy = f"end the earlier batch with `sup kill -g {row.group}`, or choose other names"
                    check_name_is_free(self._call, row.name, row.group, remedy)
                except SupError as error:
                    raise self._template.refusal(line, error) from None

    def _reserve(self, count: int) -> Batch:
        """Finds so many free numbers in a row, and keeps other tasks from taking them."""
        table, groups = self._call.table, self._call.scheduler.groups.by_name
        first = expected = table.next_number()
        for number in free_numbers(self._call.parts.home, first):
            if number != expected or _own_group(first) in groups:
                first = number
            expected = number + 1
            if expected - first == count and _own_group(first) not in groups:
                break
        table.last_reserved = expected - 1
        return Batch(first, expected - 1)

    def _group(self, own_name: str) -> Group:
        """Gives the batch's group, which is not among the known ones if it has yet to be made."""
        job, parallel = self._template.job, self._request.parallel
        known = self._call.scheduler.groups
        if job.host and job.group:
            return self._far_group(job.host, job.group)
        if job.group is None:
            completed = self._jobs[0][0] if self._jobs else job
            return Group(own_name, batch_parallel(completed, parallel))
        if parallel is None and job.gpus and job.group not in known.by_name and not job.is_for_slurm:
            parallel = batch_parallel(self._jobs[0][0] if self._jobs else job, None)
        if job.group in known.by_name or parallel is None:
            return self._with_same_limit(local_group(self._call, job.group, "add -j N to make it"))
        self._call.forbid_agents("make a group with a name of its choice, but only a batch without -g")
        group = new_group(self._call, job.group)
        group.parallel = parallel
        return group

    def _far_group(self, host: str, name: str) -> Group:
        """Checks the group against what was last heard of the host, which makes it if it is new."""
        parallel = self._request.parallel
        if parallel is not None and not self._call.far_hosts.named(host).group(name):
            return new_group(self._call, name)
        known = far_group(self._call, host, name)
        return self._with_same_limit(Group(name, (known and known["parallel"]) or 0), f" --on {host}")

    def _with_same_limit(self, group: Group, where: str = "") -> Group:
        if (parallel := self._request.parallel) not in (None, group.parallel):
            limit = f"runs {group.parallel} at once" if group.parallel else "has no limit"
            raise SupError(
                Code.INVALID,
                f"the group {group.name} {limit}; leave out -j, or change that with "
                f"`sup group {group.name}{where} --parallel {parallel}`",
            )
        return group

    def _row(self, number: int, batch: Batch, group: Group) -> Row:
        job, environment = self._jobs[number - batch.first]
        job = replace(job, batch=batch, group=group.name)
        if job.host:
            job = replace(
                job, new_group=NewGroup(self._request.parallel, is_own=self._template.job.group is None)
            )
            return new_row(self._call, number, job, environment, None)
        row = new_row(self._call, number, job, environment, None)
        # The scheduler then finds little to change, which saves an event and a second write for each row.
        assert isinstance(queued := row.state.phase, Queued)
        row.state.phase = replace(queued, why=likely_wait(row, group))
        return row

    def _commit(self, batch: Batch, prepared: NewRows) -> None:
        """Checks again whatever may have changed during the preparation, and stores the batch."""
        call, table, known = self._call, self._call.table, self._call.scheduler.groups.by_name
        first, is_own = prepared.rows[0], self._template.job.group is None
        group = self._group(first.group)
        if is_own and group.name in known:
            raise SupError(Code.NAME_TAKEN, f"a group {group.name} has just been made; try again")
        if (parent := table.get(first.state.parent)) is None and first.state.parent is not None:
            raise SupError(Code.WRONG_STATE, f"{call.asker} has been removed, and may start no more tasks")
        check_may_start_tasks(parent)
        self._check_names()
        check_limits(
            call, prepared.rows, 0 if first.spec.host or may_queue(group, first) else len(prepared.rows)
        )

        def write_more() -> None:
            table.replays.remember(call.id, ReplayStep.SUBMITTED, list(batch))
            if not first.spec.host and group.name not in known:
                store_group(call, group, batch if is_own else None)

        table.add(prepared, write_more)
        if not first.spec.host:
            known[group.name] = group
        call.parts.batches.take_in(prepared.rows)


@handles(ListBatch)
def list_batch(call: Call, request: ListBatch) -> Waiting[list[Task]]:
    first, last = max(request.batch.first, request.after + 1), request.batch.last
    return call.records_by_number(numbers_between(call.table, first, last, _PAGE))
