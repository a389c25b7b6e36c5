"""Decides where the branch of a new worktree starts, and which branch is its base."""

from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.supervisor.git.git import Git


class Start(NamedTuple):
    """Holds what `--base` named."""

    given: str
    commit: str
    branch: str | None  # Only a local branch counts.


class BranchPlan(NamedTuple):
    """Says how a new worktree gets its branch."""

    commit: str
    is_new_branch: bool
    upstream: str | None
    base_branch: str | None
    notices: list[str]


def resolve_start(cwd: str, given: str) -> Start:
    # Git would prefer a tag of the same name.
    if tip := Git(cwd).tip(given):
        return Start(given, tip, given)
    if (commit := Git(cwd).commit_of(given)) is None:
        remotes = _remotes_with(cwd, given)
        remedy = f"did you mean {remotes[0]}/{given}?" if remotes else "give a branch, a tag or a commit"
        raise SupError(Code.WORKTREE, f"--base {given!r} names no commit; {remedy}")
    name = Git(cwd).run("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", given)
    return Start(given, commit, name.removeprefix("refs/heads/") if name.startswith("refs/heads/") else None)


def plan_branch(cwd: str, name: str, start: Start | None) -> BranchPlan:
    base: str | None = (start and start.branch) or Git(cwd).branch_name()
    if base in ("", name):
        base = None
    notices = []
    if start and not start.branch:
        outcome = f"the base of {name} is {base}" if base else f"{name} has no recorded base"
        notices.append(f"{start.given} is not a local branch, so {outcome}")
    if tip := Git(cwd).tip(name):
        if start and start.commit != tip:
            notices.append(f"the branch {name} exists, so it does not start anew from {start.given}")
        return BranchPlan(tip, False, None, base, notices)
    remotes = _remotes_with(cwd, name)
    if start:
        if remotes:
            notices.append(
                f"the new branch {name} starts at {start.given}, and does not track {remotes[0]}/{name}"
            )
        return BranchPlan(start.commit, True, None, base, notices)
    if not remotes:
        return BranchPlan(Git(cwd).run("rev-parse", "HEAD"), True, None, base, notices)
    tracked = f"{_choose_remote(cwd, name, remotes)}/{name}"
    upstream = f"refs/remotes/{tracked}"
    notices.append(f"the new branch {name} tracks {tracked}")
    return BranchPlan(Git(cwd).run("rev-parse", "--verify", upstream), True, upstream, base, notices)


def _remotes_with(cwd: str, name: str) -> list[str]:
    return [
        remote for remote in Git(cwd).lines("remote") if Git(cwd).commit_of(f"refs/remotes/{remote}/{name}")
    ]


def _choose_remote(cwd: str, name: str, remotes: list[str]) -> str:
    if len(remotes) == 1:
        return remotes[0]
    if (default := Git(cwd).run("config", "--default=", "--get", "checkout.defaultRemote")) in remotes:
        return default
    raise SupError(
        Code.WORKTREE,
        f"the remotes {' and '.join(remotes)} each have that branch; choose one with "
        f"`git branch --track {name} {remotes[0]}/{name}`, or set checkout.defaultRemote",
    )
