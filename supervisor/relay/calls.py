"""Carries out the mirror's requests. Most go to the far supervisor as they are, under their own ids."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

from sup.protocol import codec
from sup.protocol.errors import Code, Fault, SupError, collected_notices, tell_user
from sup.protocol.jobspec import Batch, JobSpec
from sup.protocol.messages import (
    Request,
    agents,
    control,
    far,
    groups,
    queries,
    removal,
    submit,
    waiting,
    worktrees,
)
from sup.protocol.messages import far as relayed
from sup.protocol.messages.control import Restart, TypeKeys
from sup.protocol.messages.far import HandedJob, HandOver, ReadNews
from sup.protocol.messages.removal import CleanWorktrees, Remove
from sup.protocol.messages.worktrees import Errand
from sup.protocol.task import task_id
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.paths import as_local, as_sent
from sup.supervisor.client.places import LaterWorktrees, moved, start_in_worktree
from sup.supervisor.client.queries import get
from sup.supervisor.client.removal import carry_out
from sup.supervisor.client.submit import in_own_surroundings
from sup.supervisor.client.worktrees import run_errand
from sup.supervisor.relay.feed import Feed
from sup.supervisor.relay.login import Login
from sup.supervisor.relay.outlet import Outlet

_SUBJECTS = (agents, control, groups, queries, relayed, removal, submit, waiting, worktrees)
_KINDS = {kind.op: kind for subject in _SUBJECTS for kind in vars(subject).values() if hasattr(kind, "op")}


class Calls:
    """Does for a request what a client on this host would do: it knows the environment, the paths and git."""

    def __init__(self, connection: Connection, feed: Feed, login: Login, outlet: Outlet) -> None:
        self._connection = connection
        self._call = connection.call
        self._feed = feed
        self._login = login
        self._outlet = outlet
        self._planned: dict[Batch, LaterWorktrees] = {}

    def answer(self, call: far.RelayRequest) -> None:
        with collected_notices() as notices:
            try:
                request = codec.decode(_KINDS[call.op], call.args)
                reply = far.RelayReply(call.id, self._carry_out(request, call.id), notices=notices)
            except SupError as error:
                reply = far.RelayReply(call.id, error=Fault.of(error))
        # Whoever gets the reply must find its effect in the table, and the output that led to it in the log.
        if call.op != TypeKeys.op:
            self._feed.catch_up(call.about)
        self._outlet.send(reply)

    def _carry_out(self, request: Request[Any], id: str) -> object:
        match request:
            case HandOver():
                return self._hand_over(request)
            case Restart() if request.environment is not None:
                variables, notices = self._login.surroundings()
                for notice in notices:
                    tell_user(notice)
                return self._call(replace(request, environment=variables), id=id)
            case Remove() | CleanWorktrees():
                return carry_out(self._connection, request)
            case Errand():
                return run_errand(self._connection, get(self._connection, request.id), request)
        return self._call(request, id=id)

    def _hand_over(self, request: HandOver) -> dict[str, Fault]:
        """Gives the jobs this host's surroundings, and submits them in their order."""
        refusals: dict[str, Fault] = {}
        ready: list[HandedJob] = []
        # A kill must not wait for a slow login.
        is_only_kills = all(job.is_killed for job in request.jobs)
        variables, remarks = self._login.without_profile() if is_only_kills else self._login.surroundings()

        def hand_on() -> dict[str, Fault]:
            jobs, ready[:] = list(ready), []
            return self._call(HandOver(jobs, variables, remarks)) if jobs else {}

        self._feed.handed_over.update(job.number for job in request.jobs)
        for job in request.jobs:
            try:
                spec = _placed(in_own_surroundings(job.spec, variables), is_killed=job.is_killed)
                if spec.worktree is None or job.is_killed:
                    ready.append(replace(job, spec=spec))
                elif spec.batch:
                    # All of a batch's worktrees start from the commit that its first task finds.
                    if spec.batch not in self._planned:
                        refusals |= hand_on()
                        self._planned[spec.batch] = LaterWorktrees(self._connection, spec)
                    planned = self._planned[spec.batch]
                    place = planned.place(spec.cwd, spec.worktree)
                    notices = planned.notices() if job.number == spec.batch.first else []
                    ready.append(replace(job, spec=replace(moved(spec, place), notices=notices)))
                else:
                    refusals |= hand_on()
                    with collected_notices() as notices:
                        one = HandOver([job], variables, remarks)
                        start_in_worktree(self._connection, spec, partial(self._submit_one, one, notices))
            except SupError as error:
                refusals |= hand_on()
                if error.may_take_effect:
                    raise
                # One that an earlier link has delivered may have run, whatever has become of its directory.
                if not self._call(ReadNews(None, [job.number])).tasks:
                    refusals[task_id(job.number)] = Fault.of(error)
        return refusals | hand_on()

    def _submit_one(self, request: HandOver, notices: list[str], spec: JobSpec) -> None:
        job = replace(request.jobs[0], spec=replace(spec, notices=notices))
        for fault in self._call(replace(request, jobs=[job])).values():
            raise fault.as_error()


def _placed(spec: JobSpec, is_killed: bool) -> JobSpec:
    """Finds the directory and a program's `~` on this host. A job may be waiting for the task that makes them."""
    if spec.command[0].startswith("~/"):
        spec = replace(spec, command=[os.path.expanduser(spec.command[0]), *spec.command[1:]])
    given = os.path.expanduser(as_local(spec.cwd))
    if not (os.path.isdir(given) or is_killed or spec.after or spec.at):
        raise SupError(Code.START_FAILED, f"there is no directory {given} on that host; name one with --cwd")
    real = os.path.realpath(given)
    return replace(
        spec, cwd=as_sent(real), linked_cwd=None if real == os.path.normpath(given) else as_sent(given)
    )
