"""Works out the directory and the worktree of a task, or of each task of a batch."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from sup.protocol.errors import Code, SupError, tell_user
from sup.protocol.jobspec import JobSpec, Setup
from sup.protocol.messages.submit import NoteNoWork
from sup.protocol.messages.worktrees import HoldsWork
from sup.protocol.task import Task
from sup.protocol.template import PLACEHOLDER, BatchLine, TaskPlace, fill
from sup.protocol.text import Word, counted
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.paths import absolute, as_local, as_sent, far_directory, shell_for, through_link
from sup.supervisor.git.git import Git, refusal
from sup.supervisor.git.making import open_worktree
from sup.supervisor.git.planning import Planner, resolve_start
from sup.supervisor.git.removal import holds_work, remove_if_spare

_Started = TypeVar("_Started")


def start_in_worktree(job: JobSpec, start: Callable[[JobSpec], _Started]) -> _Started:
    """Finds or makes the job's worktree, and holds it while `start` is given the job for that place."""
    worktree = None
    try:
        with open_worktree(as_local(job.cwd), job.worktree or "", job.base) as worktree:
            for notice in worktree.notices:
                tell_user(notice)
            line = worktree.setup
            setup = Setup(command=_setup_command(job, line), line=as_sent(line)) if line else None
            return start(moved(job, _place_in(worktree.path, worktree.cwd, job.worktree, setup)))
    except SupError as error:
        # When the supervisor could not be reached, it may have stored the task all the same.
        if worktree and worktree.is_new and not error.task and error.code != Code.UNAVAILABLE:
            remove_if_spare(worktree.path)
        raise


def leave_out_if_no_work(connection: Connection, replaced: list[Task]) -> None:
    """Tells the supervisor, which never runs git, which of these tasks have no work in their worktrees."""

    def has_work(task: Task) -> bool:
        return (
            connection.call(HoldsWork(task.id))
            if task.is_far
            else holds_work(as_local(task.worktree_path or ""))
        )

    with contextlib.suppress(SupError):  # They count for now, and the next task of their name looks again.
        if ids := [task.id for task in replaced if not has_work(task)]:
            connection.call(NoteNoWork(ids))


def moved(job: JobSpec, place: TaskPlace) -> JobSpec:
    return replace(job, cwd=place.cwd, linked_cwd=None, worktree_path=place.worktree_path, setup=place.setup)


def _place_in(path: str, cwd: str, name: str | None, setup: Setup | None) -> TaskPlace:
    return TaskPlace(cwd=as_sent(cwd), worktree=name, worktree_path=as_sent(path), setup=setup)


def _setup_command(job: JobSpec, *words: str) -> list[str]:
    program = (sys.executable, "-P", "-m", "sup.supervisor.git.setup")
    return list(map(as_sent, (*program, shell_for(job.env), *words)))


class BatchWorktrees:
    """Plans the worktrees of a batch, which may lie in several repositories. The setup of each task makes its own."""

    def __init__(self, job: JobSpec) -> None:
        self._job = job
        self._planners: dict[str, tuple[Planner, Setup]] = {}
        self.reused: dict[
            str, str
        ] = {}  # This has the branches that exist already, by their worktrees' paths.

    def place(self, cwd: str, name: str) -> TaskPlace:
        planner, setup = self._planner(cwd)
        path, inside = planner.foresee(as_local(name))
        if as_local(name) in planner.tips:
            self.reused[path] = name
        return _place_in(path, inside, name, setup)

    def notices(self) -> list[str]:
        planners = {planner.common: planner for planner, _ in self._planners.values()}.values()
        return list(dict.fromkeys(each for planner in planners for each in planner.foreseen_notices()))

    def _planner(self, cwd: str) -> tuple[Planner, Setup]:
        if cwd not in self._planners:
            git = Git(as_local(cwd))
            planner = Planner(git, start := resolve_start(git, self._job.base), is_batch=True)
            words = "make the worktree" + (f", then {as_sent(planner.setup)}" if planner.setup else "")
            command = _setup_command(self._job, planner.setup or "", start.commit, start.base_branch)
            self._planners[cwd] = planner, Setup(command=command, line=words, checkout=cwd)
        return self._planners[cwd]


def with_places(job: JobSpec, cwd: Word | None, lines: list[BatchLine]) -> tuple[JobSpec, list[TaskPlace]]:
    """Gives the template's job with what all places share, and a place for each line if they differ."""
    given, names = as_sent(cwd or ""), as_sent(job.worktree or "")
    is_templated = bool(PLACEHOLDER.search(given))
    if not is_templated and job.worktree is None:
        return job, []
    worktrees, places = BatchWorktrees(job), []
    users: dict[object, BatchLine] = {}
    for count, line in enumerate(lines, 1):
        directory = as_local(fill(given, line.text, count))
        name = None if job.worktree is None else fill(names, line.text, count)
        try:
            if job.host:  # The host finds the directories, and plans the worktrees.
                place = TaskPlace(cwd=far_directory(directory), worktree=name)
            else:
                place = _directory(directory) if is_templated else TaskPlace(cwd=job.cwd)
                place = place if name is None else worktrees.place(place.cwd, name)
            first = users.setdefault(place.worktree_path or (place.cwd, name), line)
            # A name without a placeholder is meant to be shared.
            if first is not line and PLACEHOLDER.search(names):
                cause = f"line {first.number} has the worktree {name} too"
                raise SupError(Code.NAME_TAKEN, f"{cause}; put {{#}} in --worktree")
        except OSError as error:
            raise line.refusal(refusal(str(error))) from error
        except SupError as error:
            raise line.refusal(error) from None
        places.append(place)
    for notice in worktrees.notices():
        tell_user(notice)
    if reused := list(worktrees.reused.values()):
        tell_user(
            f"{counted(len(reused), 'branch')} of the batch, such as {reused[0]}, existed already; "
            "those keep their work, and do not start anew"
        )
    shared = places[0].setup
    places = [replace(place, setup=None) if place.setup == shared else place for place in places]
    return replace(job, worktree_path=places[0].worktree_path, setup=shared), places


def _directory(given: str) -> TaskPlace:
    linked = through_link(given)
    return TaskPlace(cwd=as_sent(absolute(given)), linked_cwd=as_sent(linked) if linked else None)
