"""Does the parts of a merge that need the supervisor: the check, and the agent's help."""

import contextlib
import sys
from typing import Self

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import FEEDBACK_BYTES, FEEDBACK_LINES
from sup.protocol.messages.submit import RunCheck
from sup.protocol.screen import plain
from sup.protocol.task import DELIVERING, Reason, Role, Status, Task
from sup.protocol.text import one_line, visible
from sup.supervisor.client import agents, control, following, queries, waiting, worktrees
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log import task_log
from sup.supervisor.client.log.output import REMARK
from sup.supervisor.client.log.task_log import open_log
from sup.supervisor.display.wording import is_working
from sup.supervisor.git.check_line import has_former_default
from sup.supervisor.git.git import with_files

_HANDS_OFF = "Do not commit, abort, reset or switch branches: sup commits your files when your turn ends."


def tell(news: str) -> None:
    print(visible(news), flush=True)


class Tasks:
    """Serves one merge as its `Participants`. An agent that it has resumed is ended again when the block ends."""

    def __init__(self, connection: Connection, task: Task, base: str) -> None:
        self._connection = connection
        self._task = task
        self._base = base
        self._line: str | None = None
        self._turns: dict[str, int] = {}
        self._failed_check: Task | None = None
        self._has_resumed = False

    def __enter__(self) -> Self:
        # The check of a merge that was killed outright may still be writing in the worktree.
        for task in worktrees.live_in_worktree(self._connection, self._task):
            if (
                task.role == Role.CHECK
                and queries.get(self._connection, task.parent or task).role in DELIVERING
            ):
                control.kill(self._connection, task)
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_resumed:
            with contextlib.suppress(SupError):  # It may have been removed.
                control.kill(self._connection, self._task)

    def tell(self, news: str) -> None:
        tell(news)

    def disturbance(self) -> str | None:
        if error := worktrees.work_in_worktree(self._connection, self._task):
            return error.message
        for agent in worktrees.live_in_worktree(self._connection, self._task):
            if agent.type == "agent":
                turns = open_log(self._connection, agent).transcript().state.turns
                if self._turns.setdefault(agent.id, turns) != turns:
                    return f"{agent.id} was given a prompt meanwhile; look at its work, and merge again"
        return None

    def check_line(self) -> str | None:
        self._line = worktrees.check_for(self._connection, self._task)
        return self._line

    def check(self) -> str | None:
        if self._line is None:
            tell(
                f"The worktree has no check; `sup set {self._task.id} check=LINE` or `git config sup.check` sets one."
            )
            return None
        if has_former_default(worktrees.worktree_of(self._task)):
            remedy = f"`sup set {self._task.id} check=LINE` changes that"
            tell(f"The worktree keeps its check, though sup.check has changed in git's config; {remedy}.")
        tell(f"Checking: {one_line(self._line)}")
        check = self._connection.call(RunCheck(self._task.id, self._line))
        try:
            self._relay(check)
            check = waiting.wait(self._connection, check)
        finally:
            # Nothing of the check may write in the worktree once the merge goes on.
            control.kill(self._connection, check)
        if check.status == Status.COMPLETED:
            tell("The check passed.")
            return None
        if check.reason not in (Reason.EXIT, Reason.SIGNAL):
            raise SupError(Code.WORKTREE, f"the check {check.id} did not finish: {check.detail}")
        self._failed_check = check
        return f"the check failed: `{one_line(self._line)}` {check.detail}"

    def _relay(self, check: Task) -> None:
        last = b"\n"
        log = open_log(self._connection, check)
        for chunk in log.chunks(log.read(), follow=True):
            if chunk.stream == REMARK:
                continue
            sys.stdout.buffer.write(chunk.data)
            sys.stdout.buffer.flush()
            last = chunk.data or last
        if not last.endswith(b"\n"):
            tell("")

    def resolve(self, conflicts: list[str]) -> None:
        tell(with_files(f"Asking {self._task.id} to resolve the conflicts in", conflicts))
        situation = f"{self._base} is being merged into your worktree {self._task.worktree_path}"
        self._ask(
            with_files(f"{situation}, and these files still have conflicts", conflicts),
            "Edit each so that it keeps what both sides meant, and remove the conflict markers. "
            "Where a file has none, as when it is binary or one side deleted it, "
            "write or delete it, or `git add` it to keep it as it is.",
        )

    def mend(self) -> None:
        assert self._failed_check
        tell(f"Asking {self._task.id} to make the check pass.")
        chunks = task_log.stream(self._connection, self._failed_check, tail_bytes=FEEDBACK_BYTES)
        lines = plain(b"".join(chunk.data for chunk in chunks).decode(errors="replace")).splitlines()
        self._ask(
            f"With {self._base} merged into your worktree, the check `{self._line}` {self._failed_check.detail}. "
            "This is the end of its output:",
            "\n".join(lines[-FEEDBACK_LINES:]) or "(It printed nothing.)",
            "Change the files so that it passes.",
        )

    def _ask(self, *paragraphs: str) -> None:
        connection, agent = self._connection, self._task
        try:
            if not queries.get(connection, agent).live:
                self._has_resumed = True
                control.resume(connection, agent)
            agents.ask(connection, agent, "\n\n".join([*paragraphs, _HANDS_OFF]))
            self._await_rest()
        except BaseException:
            # The agent must not go on writing for a merge that has ended.
            with contextlib.suppress(SupError):
                (control.kill if self._has_resumed else control.interrupt)(connection, agent)
            raise
        self._turns.clear()

    def _await_rest(self) -> None:
        """Waits out the turns that follow the answer, as when the user denied a request and gave a reason."""
        since = following.events(self._connection, follow=True)
        while is_working(waiting.wait_idle(self._connection, self._task)):
            next(since)
