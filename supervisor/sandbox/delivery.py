"""Does the parts of a sandboxed worktree's merge or push that need the user's keys, and so run outside."""

import contextlib
import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TypeVar

from sup.protocol.sandbox import path_outside
from sup.supervisor.git.git import Git, refusal, shielded
from sup.supervisor.sandbox.box import Sandbox
from sup.supervisor.sandbox.repository import PrivateRepository

_HOOK_FILES = (
    *(".husky", ".githooks", ".git-hooks", ".pre-commit-config.y*ml", "*lefthook*", ".overcommit.yml"),
    *(".lintstagedrc*", "lint-staged.config.*", ".gitattributes", ".gitconfig", ".envrc"),
)
_IDENTITY = re.compile(r"^(author|committer) (.*) <(.*)> (\d+ \S+)$", re.MULTILINE)
_Git = TypeVar("_Git", bound=Git)


def _outside(git: _Git) -> _Git:
    """Gives a git for the worktree's repository that starts in the user's checkout.

    So a relative path in a setting such as `gpg.program` or `core.sshCommand` names no file of the task's.
    """
    sandbox = Sandbox(git.directory)
    moved = replace(git, directory=str(sandbox.main)).with_variables(**path_outside(os.environ))
    return moved.with_options(f"--git-dir={sandbox.own}")


def signed(git: Git, head: str, commits: Iterable[str]) -> str:
    """Gives a head whose history has these commits signed, if the user signs. All else about them stays."""
    if not git.is_set("commit.gpgSign") or not (wanted := set(commits)):
        return head
    outside, copies = _outside(git).without_hooks(), dict[str, str]()
    bounds = outside.lines("rev-list", "--no-walk", "--parents", "--stdin", input="\n".join(wanted) + "\n")
    first = [line.split() for line in bounds if wanted.isdisjoint(line.split()[1:])]
    below = outside.ask("merge-base", "--octopus", *(each for _, *parents in first for each in parents))
    for line in outside.lines(
        "rev-list", "--topo-order", "--reverse", "--parents", head, *([f"^{below}"] if below else []), "--"
    ):
        commit, *parents = line.split()
        if commit not in wanted and copies.keys().isdisjoint(parents):
            continue
        header, _, message = outside.checked("cat-file", "commit", commit).output.partition("\n\n")
        if "\ngpgsig" in header and copies.keys().isdisjoint(parents):
            continue
        variables = {
            f"GIT_{who.upper()}_{what}": value
            for who, *values in _IDENTITY.findall(header)
            for what, value in zip(("NAME", "EMAIL", "DATE"), values, strict=True)
        }
        options = (word for parent in parents for word in ("-p", copies.get(parent, parent)))
        done = outside.with_variables(**variables).attempt(
            "commit-tree", "-S", *options, f"{commit}^{{tree}}", input=message
        )
        if done.code:
            raise refusal(f"git could not sign the commits that were made in the sandbox: {done.complaint}")
        copies[commit] = done.output.strip()
    PrivateRepository(Sandbox(git.directory)).note_made(list(copies.values()))
    return copies.get(head, head)


def sign_branch(git: Git, commits: Iterable[str]) -> bool:
    """Replaces the worktree's commits by signed ones, and says whether any needed that."""
    head = git.head()
    if (result := signed(git, head, commits)) != head:
        with shielded():
            git.without_hooks().run("update-ref", "-m", "sup: sign", "HEAD", result, head)
    return result != head


@contextlib.contextmanager
def pushing(git: _Git, remote: str, reference: str) -> Iterator[_Git]:
    """Gives a git whose transport runs outside, and whose `pre-push` hook runs in the sandbox."""
    sandbox, outside = Sandbox(git.directory), _outside(git)
    if git.ask("config", "--get-regexp", r"^hook\..*\.event$", "^pre-push$"):
        cause = "a pre-push hook that git's settings define cannot be run in the sandbox"
        raise refusal(f"{cause}; make it a file, or review the work and use `git push`")
    hook = os.path.join(git.directory, git.run("rev-parse", "--git-path", "hooks/pre-push"))
    with tempfile.TemporaryDirectory(dir=sandbox.folder) as folder:
        if os.access(hook, os.X_OK):
            # The hook of Git LFS is transport, and would lack the keys.
            inside = [*sandbox.for_git(), "env", "-u", "GIT_CONFIG_PARAMETERS", "GIT_LFS_SKIP_PUSH=1", hook]
            script = f'#!/bin/sh\ncd {shlex.quote(git.directory)} && exec {shlex.join(inside)} "$@"\n'
            with open(os.path.join(folder, "pre-push"), "wb") as file:
                file.write(os.fsencode(script))
                os.fchmod(file.fileno(), 0o700)
        outside = outside.without_hooks()
        if any((sandbox.common / "lfs/objects").glob("*/*/*")):
            outside.run("lfs", "push", remote, reference)
        yield outside.with_settings(f"core.hooksPath={folder}")


def configuring(git: Git, files: Iterable[str]) -> list[str]:
    """Picks the files that configure an agent or a hook, and so will have a say outside once they are merged."""
    sandbox = Sandbox(git.directory)
    patterns = [*_HOOK_FILES, *(each for each in sandbox.settings.config_files if each[0] not in "/~$")]
    # Git's own settings may name files of the checkout too, as hooks, filters and included settings.
    settings = (
        Git(git.directory).ask("config", "--get-regexp", r"^(core|filter|diff|merge|hook|include)") or ""
    )
    named = {
        os.path.relpath(word, sandbox.main)
        if os.path.isabs(word)
        else word.removeprefix("../").removeprefix("./")
        for line in settings.split("\n")
        for word in re.split(r"""[\s"';|&]+""", line)[1:]
    }
    return [
        name
        for name in files
        if any(fnmatchcase(f"/{name.lower()}/", f"*/{each.lower()}/*") for each in patterns)
        or any(f"{name}/".startswith(f"{each.rstrip('/')}/") for each in named)
    ]
