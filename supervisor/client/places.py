"""Works out the directory and the worktree of a task, or of each task of a batch."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import JobSpec, Setup, Word
from sup.protocol.notices import tell_user
from sup.protocol.template import PLACEHOLDER, Line, Place, fill
from sup.protocol.text import counted
from sup.supervisor.client.paths import absolute, as_local, as_sent, far_directory, shell_for, through_link
from sup.supervisor.git.making import open_worktree
from sup.supervisor.git.planning import Planner
from sup.supervisor.git.removal import remove_if_spare


def with_places(job: JobSpec, cwd: Word | None, lines: list[Line]) -> tuple[JobSpec, list[Place]]:
    """Gives the template's job with what all places share, and a place for each line if they differ."""
    given = as_sent(cwd or "")
    is_templated = bool(PLACEHOLDER.search(given))
    if not is_templated and job.worktree is None:
        return job, []
    if job.host:
        return job, _far_places(job, given, lines)
    worktrees, places = PlannedWorktrees(job), []
    for count, line in enumerate(lines, 1):
        try:
            place = _directory(fill(given, line.text, count)) if is_templated else Place(cwd=job.cwd)
            places.append(place if job.worktree is None else worktrees.place(place.cwd, line, count))
        except OSError as error:
            raise line.refusal(SupError(Code.WORKTREE, str(error))) from error
        except SupError as error:
            raise line.refusal(error) from None
    for notice in worktrees.notices():
        tell_user(notice)
    if reused := worktrees.reused:
        tell_user(
            f"{counted(len(reused), 'branch')} of the batch, such as {reused[0]}, existed already; "
            "those keep their work, and do not start anew"
        )
    shared = places[0].setup
    places = [replace(place, setup=None) if place.setup == shared else place for place in places]
    return replace(job, worktree_path=places[0].worktree_path, setup=shared), places


def _far_places(job: JobSpec, cwd: str, lines: list[Line]) -> list[Place]:
    """Only fills the names in. The host finds the directories, and plans the worktrees."""
    places: list[Place] = []
    users: dict[tuple[str, str], Line] = {}
    for count, line in enumerate(lines, 1):
        name = job.worktree and fill(job.worktree, line.text, count)
        places.append(Place(cwd=far_directory(as_local(fill(cwd, line.text, count))), worktree=name))
        first = users.setdefault((places[-1].cwd, name or ""), line)
        if first is not line and PLACEHOLDER.search(job.worktree or ""):
            raise line.refusal(_shared_by_mistake(first, name or ""))
    return places


def _shared_by_mistake(first: Line, name: str) -> SupError:
    return SupError(
        Code.NAME_TAKEN, f"line {first.number} has the worktree {name} too; put {{#}} in --worktree"
    )


def _directory(given: str) -> Place:
    linked = through_link(local := as_local(given))
    return Place(cwd=as_sent(absolute(local)), linked_cwd=as_sent(linked) if linked else None)


class PlannedWorktrees:
    """Plans the worktrees, which may lie in several repositories."""

    def __init__(self, job: JobSpec) -> None:
        self._job = job
        self._planners: dict[str, tuple[Planner, Setup]] = {}
        self._users: dict[str, Line] = {}
        self.reused: list[str] = []

    def place(self, cwd: str, line: Line, count: int) -> Place:
        template = as_sent(self._job.worktree or "")
        name = fill(template, line.text, count)
        planner, setup = self._planner(cwd)
        path, inside = planner.place(as_local(name))
        first = self._users.setdefault(path, line)
        # A name without a placeholder is meant to be shared.
        if first is not line and PLACEHOLDER.search(template):
            raise _shared_by_mistake(first, name)
        if first is line and as_local(name) in planner.branches:
            self.reused.append(name)
        return Place(cwd=as_sent(inside), worktree=name, worktree_path=as_sent(path), setup=setup)

    def moved(self, job: JobSpec) -> JobSpec:
        """Gives a job whose worktree has its name already the place that it will have."""
        planner, setup = self._planner(job.cwd)
        path, inside = planner.place(as_local(job.worktree or ""))
        return replace(job, cwd=as_sent(inside), linked_cwd=None, worktree_path=as_sent(path), setup=setup)

    def notices(self) -> list[str]:
        by_repository = {planner.repository: planner for planner, _ in self._planners.values()}
        return list(dict.fromkeys(each for planner in by_repository.values() for each in planner.notices()))

    def _planner(self, cwd: str) -> tuple[Planner, Setup]:
        if cwd not in self._planners:
            planner = Planner(as_local(cwd), self._job.base)
            words = "make the worktree" + (f", then {as_sent(planner.setup)}" if planner.setup else "")
            command = list(map(as_sent, planner.program(shell_for(self._job.env))))
            self._planners[cwd] = planner, Setup(command=command, line=words, checkout=cwd)
        return self._planners[cwd]


_Started = TypeVar("_Started")


def start_in_worktree(spec: JobSpec, start: Callable[[JobSpec], _Started]) -> _Started:
    """Finds or makes the job's worktree, and holds it while `start` is given the job for that place."""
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
