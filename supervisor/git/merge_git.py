"""Runs git for a merge, which has nobody at a terminal and may be killed at any moment."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.protocol.git import git_environment
from sup.protocol.screen import plain
from sup.protocol.text import one_line
from sup.supervisor.git.git import NO_HOOKS, SUBMODULE_MODE
from sup.supervisor.git.running import TELL_AFTER, tell_of_wait

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

# These would resolve a conflict unasked, reach into submodules, or leave a process in the worktree.
_SETTINGS = ("rerere.enabled=false", "submodule.recurse=false", "gc.auto=0", "maintenance.auto=false")
_UNATTENDED = {"GIT_EDITOR": ":", "GIT_TERMINAL_PROMPT": "0", "GPG_TTY": "", "SUP_EMPTY": ""}
_OPERATIONS = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "sequencer": "a cherry-pick or revert",
    "BISECT_LOG": "a bisection",
}
_MOST_NAMED = 50
_LONGEST_COMPLAINT = 8000
_PATIENCE = 10


def refusal(cause: str, files: Iterable[str] = ()) -> SupError:
    return SupError(Code.WORKTREE, with_files(cause, files))


def with_files(sentence: str, files: Iterable[str]) -> str:
    names = sorted(files)
    lines = [one_line(name) for name in names[:_MOST_NAMED]]
    if len(names) > _MOST_NAMED:
        lines.append(f"and {len(names) - _MOST_NAMED} more")
    return "\n  ".join([f"{sentence}:", *lines]) if lines else sentence


@contextlib.contextmanager
def shielded() -> Iterator[None]:
    """Holds back the signals that stop a task, from this thread and from the programs that it starts.

    To ignore them would not do, since git sets handlers of its own, which delete its lock files.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Outcome(NamedTuple):
    code: int
    output: str
    complaint: str


@dataclass(frozen=True)
class Git:
    """Runs git in one checkout. Unlike `run_git` it has no time limit, since a commit's hook may run the tests."""

    directory: str
    options: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    def attempt(self, *arguments: str, input: str = "") -> Outcome:
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        # A daemon that a hook leaves behind would hold a pipe open for ever, so git writes to files.
        with (
            tempfile.TemporaryFile() as stdin,
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as stderr,
        ):
            stdin.write(os.fsencode(input))
            stdin.seek(0)
            process = subprocess.Popen(
                ["git", "-C", self.directory, *settings, *self.options, *arguments],
                env={**git_environment(os.environ), **_UNATTENDED, **self.variables},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
            )
            cause = f"git {arguments[0]}, or a hook or filter that it runs, is taking a while"
            notice = threading.Timer(TELL_AFTER, tell_of_wait, [cause])
            try:
                notice.start()
                process.wait()
            finally:
                notice.cancel()
                process.terminate()  # Unlike SIGKILL, this lets git delete its lock files.
                process.wait()
            stdout.seek(0)
            stderr.seek(max(stderr.seek(0, os.SEEK_END) - _LONGEST_COMPLAINT, 0))
            complaint = plain(stderr.read().decode(errors="replace")).strip()
            return Outcome(process.returncode, os.fsdecode(stdout.read()), complaint)

    def run(self, *arguments: str, input: str = "") -> str:
        done = self.attempt(*arguments, input=input)
        if done.code:
            raise refusal(f"git {arguments[0]} failed in {self.directory}: {done.complaint or done.code}")
        return done.output.removesuffix("\n")

    def names(self, command: str, *arguments: str) -> list[str]:
        return [name for name in self.run(command, "-z", *arguments).split("\0") if name]

    def with_index(self, path: str) -> "Git":
        return replace(self, variables={**self.variables, "GIT_INDEX_FILE": path})

    def without_hooks(self) -> "Git":
        """Serves the steps that only take back sup's own, which no hook may refuse."""
        return replace(self, options=(*self.options, *NO_HOOKS))

    def merge(self, *arguments: str) -> Outcome:
        """Runs `git merge` so that no setting can make it stash, squash or drop one side's changes."""
        branch = (self.branch() or "HEAD").removeprefix("refs/heads/")
        # Unlike `-c`, this takes a branch with `=` in its name.
        git = replace(self, options=(*self.options, f"--config-env=branch.{branch}.mergeoptions=SUP_EMPTY"))
        fixed = ("--quiet", "--strategy=ort", "--no-autostash", "--no-edit", "--no-overwrite-ignore")
        return git.attempt("merge", *fixed, *arguments)

    def find(self, revision: str) -> str | None:
        return self.attempt("rev-parse", "--quiet", "--verify", revision).output.strip() or None

    def head(self) -> str:
        return self.run("rev-parse", "--verify", "HEAD")

    def tree_of(self, commit: str) -> str:
        return self.run("rev-parse", "--verify", f"{commit}^{{tree}}")

    def branch(self) -> str | None:
        """Gives the full name of the branch that is checked out."""
        return self.attempt("symbolic-ref", "--quiet", "HEAD").output.removesuffix("\n") or None

    def contains(self, commit: str, ancestor: str) -> bool:
        return self.attempt("merge-base", "--is-ancestor", ancestor, commit).code == 0

    def differing(self, command: str, *arguments: str) -> set[str]:
        """Lists the files, but not the submodules, that `diff-tree`, `diff-index` or `diff-files` finds."""
        words = self.names(command, "-r", "--raw", "--no-renames", *arguments, "--")
        modes = (facts.lstrip(":").split()[:2] for facts in words[::2])
        return {name for name, pair in zip(words[1::2], modes, strict=True) if SUBMODULE_MODE not in pair}

    def changed(self, old: str, new: str, *options: str) -> set[str]:
        return self.differing("diff-tree", *options, old, new)

    def unmerged(self) -> set[str]:
        return {entry.partition("\t")[2] for entry in self.names("ls-files", "--unmerged")}

    def own_directory(self) -> str:
        return self.run("rev-parse", "--absolute-git-dir")

    def common_directory(self) -> str:
        return self.run("rev-parse", "--path-format=absolute", "--git-common-dir")

    def operation(self) -> str | None:
        """Names what git has begun in this checkout and not finished."""
        directory = self.own_directory()
        begun = (noun for name, noun in _OPERATIONS.items() if os.path.exists(os.path.join(directory, name)))
        return next(begun, None)

    def clear_locks(self, branch: str | None) -> None:
        """Deletes the lock files of a git that was killed with a merge, once no git is at work here."""
        deadline = time.monotonic() + _PATIENCE
        while pid := _git_at_work(self.directory):
            if time.monotonic() > deadline:
                cause = (
                    f"an earlier merge was cut short, and git (process {pid}) still runs in {self.directory}"
                )
                raise refusal(f"{cause}; merge again when it has ended")
            time.sleep(0.05)
        for name in filter(None, ("index", "HEAD", "ORIG_HEAD", branch)):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.run("rev-parse", "--path-format=absolute", "--git-path", name) + ".lock")


def _git_at_work(directory: str) -> int | None:
    import psutil  # Few merges need it, and it is slow to import.

    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            is_here = process.name() == "git" and process.cwd() == directory
            # These two stay for as long as an editor is open, and take no lock.
            if is_here and not {"fsmonitor--daemon", "cat-file"} & set(process.cmdline()):
                return process.pid
    return None
