"""Gives a merge its git."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from sup.supervisor.git.git import SUBMODULE_MODE, Git, GitResult, refusal

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

# These would resolve a conflict unasked, reach into submodules, or leave a process in the worktree.
_SETTINGS = (
    *("-c", "rerere.enabled=false", "-c", "submodule.recurse=false"),
    *("-c", "gc.auto=0", "-c", "maintenance.auto=false"),
)
_UNATTENDED = {"GIT_EDITOR": ":", "GIT_TERMINAL_PROMPT": "0", "GPG_TTY": "", "SUP_EMPTY": ""}
_PATIENCE = 10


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


@dataclass(frozen=True)
class MergeGit(Git):
    """Runs git for a merge, which has nobody at a terminal and may be killed at any moment."""

    is_part_of_task = True  # No time limit would fit, since a commit's hook may run the tests.

    options: tuple[str, ...] = _SETTINGS
    variables: Mapping[str, str] = field(default_factory=_UNATTENDED.copy)

    def merge(self, *arguments: str) -> GitResult:
        """Runs `git merge` so that no setting can make it stash, squash or drop one side's changes."""
        branch = (self.branch() or "HEAD").removeprefix("refs/heads/")
        # Unlike `-c`, this takes a branch with `=` in its name.
        git = self.with_options(f"--config-env=branch.{branch}.mergeoptions=SUP_EMPTY")
        fixed = ("--quiet", "--strategy=ort", "--no-autostash", "--no-edit", "--no-overwrite-ignore")
        return git.attempt("merge", *fixed, *arguments)

    def tree_of(self, commit: str) -> str:
        return self.run("rev-parse", "--verify", f"{commit}^{{tree}}")

    def branch(self) -> str | None:
        """Gives the full name of the branch that is checked out."""
        return self.ask("symbolic-ref", "--quiet", "HEAD")

    def differing(self, command: str, *arguments: str) -> set[str]:
        """Lists the files, but not the submodules, that `diff-tree`, `diff-index` or `diff-files` finds."""
        words = self.names(command, "-r", "--raw", "--no-renames", *arguments, "--")
        modes = (facts.lstrip(":").split()[:2] for facts in words[::2])
        return {name for name, pair in zip(words[1::2], modes, strict=True) if SUBMODULE_MODE not in pair}

    def changed(self, old: str, new: str, *options: str) -> set[str]:
        return self.differing("diff-tree", *options, old, new)

    def unmerged(self) -> set[str]:
        return {entry.partition("\t")[2] for entry in self.names("ls-files", "--unmerged")}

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
