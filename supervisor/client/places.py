"""Works out the directory and the worktree of a task, or of each task of a batch."""

import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from sup.protocol.errors import Code, SupError, tell_user
from sup.protocol.jobspec import JobSpec, Setup, check_may_have_sandbox
from sup.protocol.messages.queries import Caller, GetCaller, ListTasks
from sup.protocol.messages.submit import NoteNoWork
from sup.protocol.messages.worktrees import HoldsWork
from sup.protocol.sandbox import sandboxed_worktree
from sup.protocol.task import Task
from sup.protocol.template import BatchLine, TaskPlace, Template
from sup.protocol.text import Word, counted
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.paths import absolute, as_local, as_sent, far_directory, shell_for, through_link
from sup.supervisor.client.queries import details, get
from sup.supervisor.display.wording import commit_subject
from sup.supervisor.git.check_line import check_of, note_of_check, set_check
from sup.supervisor.git.commits import commit_to_build_on
from sup.supervisor.git.git import Git, refusal
from sup.supervisor.git.making import open_worktree
from sup.supervisor.git.marker import is_ours, read_marker
from sup.supervisor.git.planning import Planner, is_branch_name, resolve_start
from sup.supervisor.git.removal import holds_work, remove_if_spare

_Started = TypeVar("_Started")


def start_in_worktree(connection: Connection, job: JobSpec, start: Callable[[JobSpec], _Started]) -> _Started:
    """Finds or makes the job's worktree, and holds it while `start` is given the job for that place."""
    name, git = job.worktree or "", Git(as_local(job.cwd))
    _check_sandbox(job)
    if _task_of_base(connection, job):
        place = LaterWorktrees(connection, job, is_batch=False).place(job.cwd, name)
        if os.path.isdir(as_local(place.worktree_path or "")):
            tell_user(f"the worktree {name} exists, so it does not start anew from the work on {job.base}")
        return start(moved(bringing_check(job), place))
    caller = _caller(connection)
    if caller.task and is_branch_name(name) and git.top() and git.tip(name) is None:
        _commit_callers_work(connection, caller.task, job.cwd, job.base)
    worktree = None
    try:
        with open_worktree(git.directory, name, job.base) as worktree:
            for notice in worktree.notices:
                tell_user(notice)
            line = worktree.setup
            setup = Setup(command=_setup_command(job, [], line), line=as_sent(line)) if line else None
            placed = moved(job, _place_in(worktree.path, worktree.cwd, name, setup))
            if job.sandbox is None and sandboxed_worktree(worktree.path):
                check_may_have_sandbox(job)
                if not worktree.is_new:
                    tell_user(
                        f"the worktree {name} is sandboxed, so this task is too; --no-sandbox runs it outside"
                    )
            if not worktree.is_new:
                keep_old_check(connection, worktree.path)
            return _start_agent(connection, placed, caller, start) if job.agent else start(placed)
    except SupError as error:
        if worktree and worktree.is_new and not _may_be_stored(error):
            remove_if_spare(worktree.path)
        raise


def _check_sandbox(job: JobSpec) -> None:
    """Refuses before any worktree is made."""
    if job.sandbox and not job.host:
        from sup.supervisor.sandbox.bubblewrap import check_usable  # Only this option needs it.

        check_may_have_sandbox(job)
        check_usable()


def _start_agent(
    connection: Connection, job: JobSpec, caller: Caller, start: Callable[[JobSpec], _Started]
) -> _Started:
    """Gives the worktree the agent's check, though not before its start while another agent is live there."""
    path, line = as_local(job.worktree_path or ""), _check_line(job)
    live = connection.call(ListTasks(under=job.worktree_path, type="agent", ended_limit=0)).live
    if others := [task for task in live if not (job.after or (job.replace and task.name == job.name))]:
        tell_user(f"{others[0].id} is live in the worktree {job.worktree} too, and they share its files")
    if line is None:
        return start(job)
    _check_may_give(caller, line, check_of(path))
    before = (note := note_of_check(path)).read()
    if not live:
        set_check(path, line, as_local(job.cwd))
    try:
        started = start(bringing_check(job) if live else job)
    except SupError as error:
        if not _may_be_stored(error):
            note.write(before) if before else note.clear()
        raise
    if before and before.line not in ("", line):
        tell_user(f"this check takes the place of the worktree's, which was `{before.line}`")
    return started


def bringing_check(job: JobSpec) -> JobSpec:
    return replace(job, agent=replace(job.agent, brings_check=True)) if job.agent and job.agent.check else job


def _check_may_give(caller: Caller, line: str | None, present: str | None) -> None:
    if caller.is_in_agent and line and present not in (None, line):
        cause = f"an agent may not change a worktree's check, which is `{present}`"
        raise SupError(Code.FORBIDDEN, f"{cause}; leave the check out")


def keep_old_check(connection: Connection, path: str) -> None:
    """Gives a worktree that has no check of its own that of its latest agent, where release 0.2 stored it."""
    if note_of_check(path).read() is None:
        page = connection.call(ListTasks(under=as_sent(path), type="agent"))
        for task in (*page.live, *page.ended):
            if task.worktree_path == as_sent(path) and (line := details(connection, task).check):
                set_check(path, as_local(line), as_local(task.cwd))
                return


def _may_be_stored(error: SupError) -> bool:
    # When the supervisor could not be reached, it may have stored the task all the same.
    return error.task is not None or error.code == Code.UNAVAILABLE


def _check_line(job: JobSpec) -> str | None:
    return as_local(job.agent.check[-1]) if job.agent and job.agent.check else None


def _caller(connection: Connection) -> Caller:
    return connection.call(GetCaller()) if "SUP_TASK" in os.environ else Caller(None, is_in_agent=False)


def _task_of_base(connection: Connection, job: JobSpec) -> Task | None:
    """Finds the task whose worktree is the job's `--base`, among all that the job comes after."""
    ids = list(job.after) if job.base not in (None, job.worktree) else []
    for id in ids:
        with contextlib.suppress(SupError):  # A step may have been removed.
            if (task := get(connection, id)).worktree == job.base and not task.is_far:
                return task
            ids += [earlier for earlier in task.after if earlier not in ids]
    return None


def _commit_callers_work(connection: Connection, task: Task, cwd: str, base: str | None) -> None:
    """Lets a worktree that is made from inside a task's own begin with the work that has been done there."""
    while not task.worktree_path and task.parent:
        task = get(connection, task.parent)
    path = as_local(task.worktree_path or "")
    if not (path and Git(as_local(cwd)).top() == path and base in (None, Git(path).branch_name())):
        return
    if not is_ours(path):
        tell_user(f"{path} is the user's own checkout, so the new worktree lacks what is uncommitted there")
    elif commit_to_build_on(path, commit_subject(task)):
        tell_user(f"committed the work in {path}, so that the new worktree has it")


def has_work(connection: Connection, task: Task) -> bool:
    """Says whether a task's worktree holds work, on whichever machine that lies."""
    return (
        connection.call(HoldsWork(task.id)) if task.is_far else holds_work(as_local(task.worktree_path or ""))
    )


def leave_out_if_no_work(connection: Connection, replaced: list[Task]) -> None:
    """Tells the supervisor, which never runs git, which of these tasks have no work in their worktrees."""

    with contextlib.suppress(SupError):  # They count for now, and the next task of their name looks again.
        if ids := [task.id for task in replaced if not has_work(connection, task)]:
            connection.call(NoteNoWork(ids))


def moved(job: JobSpec, place: TaskPlace) -> JobSpec:
    return replace(job, cwd=place.cwd, linked_cwd=None, worktree_path=place.worktree_path, setup=place.setup)


def _place_in(path: str, cwd: str, name: str | None, setup: Setup | None) -> TaskPlace:
    return TaskPlace(cwd=as_sent(cwd), worktree=name, worktree_path=as_sent(path), setup=setup)


def _setup_command(job: JobSpec, options: list[str], *words: str) -> list[str]:
    program = (sys.executable, "-P", "-m", "sup.supervisor.git.setup")
    return list(map(as_sent, (*program, *options, "--", shell_for(job.env), *words)))


class LaterWorktrees:
    """Plans worktrees that the setup of each task makes when its turn comes, perhaps in several repositories."""

    def __init__(self, connection: Connection, job: JobSpec, is_batch: bool = True) -> None:
        self._connection = connection
        self._job = job
        if is_batch:
            _check_sandbox(job)
        self._is_batch = is_batch
        self._caller = _caller(connection)
        self._earlier = _task_of_base(connection, job)
        self._planners: dict[str, Planner] = {}
        # This has the branches that exist already, by their worktrees' paths.
        self.reused: dict[str, str] = {}

    def place(self, cwd: str, name: str) -> TaskPlace:
        planner, job = self._planner(cwd), self._job
        path, inside = planner.foresee(as_local(name))
        if self._is_batch and job.needs_fresh_worktree and holds_work(path):
            remedy = "merge it, give it up with `sup rm --discard`, or choose other names"
            raise SupError(Code.NAME_TAKEN, f"the worktree {name} holds earlier work; {remedy}")
        marker = (
            read_marker(path) if self._is_batch and job.needs_fresh_worktree and os.path.isdir(path) else None
        )
        if marker and marker.made_branch and planner.tips.get(marker.branch) != planner.start.commit:
            remedy = "remove it with `sup rm --discard` and its task, or choose other names"
            raise SupError(Code.NAME_TAKEN, f"the worktree {name} is left over, and has older code; {remedy}")
        if as_local(name) in planner.tips:
            self.reused[path] = name
        if self._caller.is_in_agent and (line := _check_line(job)):
            present = check_of(path) if os.path.isdir(path) else planner.git.setting("sup.check")
            _check_may_give(self._caller, line, present)
        options, start = [], (planner.start.commit, planner.start.base_branch)
        if self._earlier:
            options, start = [f"--message={commit_subject(self._earlier) or ''}"], ("", job.base or "")
        words = "make the worktree" + (f", then {as_sent(planner.setup)}" if planner.setup else "")
        command = _setup_command(job, options, planner.setup or "", *start)
        return _place_in(path, inside, name, Setup(command=command, line=words, checkout=cwd))

    def notices(self) -> list[str]:
        planners = {planner.common: planner for planner in self._planners.values()}.values()
        return list(dict.fromkeys(each for planner in planners for each in planner.foreseen_notices()))

    def _planner(self, cwd: str) -> Planner:
        if cwd not in self._planners:
            git, base = Git(as_local(cwd)), self._job.base
            if self._caller.task and not self._earlier:
                _commit_callers_work(self._connection, self._caller.task, cwd, base)
            # The earlier task's branch may itself be made only later.
            is_to_come = self._earlier and self._earlier.live and git.top() and git.tip(base or "") is None
            start = resolve_start(git, None if is_to_come else base)
            self._planners[cwd] = Planner(git, start, is_batch=self._is_batch, is_foreseen=True)
        return self._planners[cwd]


def with_places(
    connection: Connection, template: Template, cwd: Word | None, lines: list[BatchLine]
) -> tuple[JobSpec, list[TaskPlace]]:
    """Gives the template's job with what all places share, and a place for each line if they differ."""
    job = template.job
    given, names = as_sent(cwd or ""), as_sent(job.worktree or "")
    is_templated = bool(template.placeholders.find(given))
    if not is_templated and job.worktree is None:
        return job, []
    worktrees, places = LaterWorktrees(connection, job), []
    users: dict[object, BatchLine] = {}
    for count, line in enumerate(lines, 1):
        try:
            directory = as_local(template.fill(given, line, count))
            name = None if job.worktree is None else template.fill(names, line, count)
            if job.host:  # The host finds the directories, and plans the worktrees.
                place = TaskPlace(cwd=far_directory(directory), worktree=name)
            else:
                place = _directory(directory) if is_templated else TaskPlace(cwd=job.cwd)
                place = place if name is None else worktrees.place(place.cwd, name)
            first = users.setdefault(place.worktree_path or (place.cwd, name), line)
            # A name without a placeholder is meant to be shared.
            if first is not line and job.needs_fresh_worktree:
                cause = f"{template.where(first)} has the worktree {name} too"
                raise SupError(Code.NAME_TAKEN, f"{cause}; put {{#}} in --worktree")
        except OSError as error:
            raise template.refusal(line, refusal(str(error))) from error
        except SupError as error:
            raise template.refusal(line, error) from None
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
    job = bringing_check(job) if job.worktree is not None else job
    return replace(job, worktree_path=places[0].worktree_path, setup=shared), places


def _directory(given: str) -> TaskPlace:
    linked = through_link(given)
    return TaskPlace(cwd=as_sent(absolute(given)), linked_cwd=as_sent(linked) if linked else None)
