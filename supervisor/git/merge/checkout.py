"""Works in a checkout for a merge: asks git, puts files back without losing what somebody wrote, and keeps notes."""

import contextlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from sup.protocol import codec
from sup.protocol.files import Directory
from sup.supervisor.git.git import SUBMODULE_MODE, Git, GitResult, folders_above, refusal

# These would resolve a conflict unasked, reach into submodules, or leave a process in the worktree.
_SETTINGS = (
    *("-c", "rerere.enabled=false", "-c", "submodule.recurse=false"),
    *("-c", "gc.auto=0", "-c", "maintenance.auto=false"),
)
_UNATTENDED = {"GIT_EDITOR": ":", "GIT_TERMINAL_PROMPT": "0", "GPG_TTY": "", "SUP_EMPTY": ""}
_PATIENCE = 10
_Entry = TypeVar("_Entry")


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


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def is_file(git: MergeGit, name: str) -> bool:
    """Says whether git would see a file or a symbolic link there."""
    path = os.path.join(git.directory, name)
    is_reached = all(_is_folder(os.path.join(git.directory, folder)) for folder in folders_above(name))
    return is_reached and (os.path.islink(path) or os.path.isfile(path))


def stage(git: MergeGit, names: Collection[str]) -> str:
    """Stages these files as they are now, ignored or not, and gives the tree that the index then holds."""
    present = {name for name in names if is_file(git, name)}
    for options, group in ((["--force-remove"], set(names) - present), (["--add", "--replace"], present)):
        if group:
            git.run("update-index", *options, "-z", "--stdin", input="\0".join(group) + "\0")
    return git.run("write-tree")


def snapshot(git: MergeGit, names: Collection[str], over: str | None = None) -> str:
    """Gives the tree of a commit, or else of the index, with these files as they are now."""
    with git.without_hooks().draft_index() as draft:
        if over:
            draft.run("read-tree", "--reset", over)
        return stage(draft, names)


def put_back(git: MergeGit, seen: str, commit: str) -> None:
    """Changes the files from a snapshot to the commit. Git refuses if one was written to since the snapshot."""
    if git.changed(seen, commit):
        with git.without_hooks().draft_index() as draft:
            draft.run("read-tree", "--reset", seen)
            draft.attempt("update-index", "-q", "--refresh")
            draft.run("read-tree", "-m", "-u", seen, commit)


def set_aside(git: MergeGit, names: Iterable[str]) -> str:
    """Copies the files to a new folder, which outlasts the worktree, and returns that."""
    os.makedirs(parent := os.path.join(git.common_directory(), "sup-set-aside"), exist_ok=True)
    prefix = f"{os.path.basename(git.directory)}-{time.strftime('%Y%m%d-%H%M%S')}-"
    folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
    for name in names:
        os.makedirs(os.path.dirname(target := os.path.join(folder, name)), exist_ok=True)
        shutil.copy2(os.path.join(git.directory, name), target, follow_symlinks=False)
    return folder


def ignored(git: MergeGit) -> list[str]:
    """Lists the ignored files. A folder that holds nothing else is one entry, which ends in a slash."""
    return git.names("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")


def untracked(git: MergeGit, but: Collection[str] = ()) -> set[str]:
    """Lists the new files that are neither ignored nor among `but`. A nested repository ends in a slash."""
    left_out = {name.removesuffix("/") for name in but}
    found = git.names("ls-files", "--others", "--exclude-standard")
    return {name for name in found if left_out.isdisjoint([name, *folders_above(name)])}


def untracked_in_the_way(git: MergeGit, coming: Collection[str]) -> set[str]:
    """Finds the untracked files, ignored or not, that would have to go for these to be written."""
    ignores_case = git.ask("config", "--type=bool", "core.ignoreCase") == "true"
    spelling = str.casefold if ignores_case else str
    tracked = set(map(spelling, git.names("ls-files")))
    found = set()
    for name in coming:
        for step in (*folders_above(name), name):
            path = os.path.join(git.directory, step)
            if not _is_folder(path):
                found |= {step} if os.path.lexists(path) else set()
                break
        else:
            found.update(git.names("ls-files", "--others", "--", f":(literal){name}"))
    return {name for name in found if spelling(name) not in tracked}


class Journal(Generic[_Entry]):
    """Holds one entry in a file. Only the merge whose turn it is may use it."""

    def __init__(self, path: str, kind: type[_Entry]) -> None:
        self._path = path
        self._kind = kind

    def read(self) -> _Entry | None:
        try:
            with open(self._path, "rb") as file:
                return codec.decode(self._kind, json.load(file))
        except FileNotFoundError:
            return None
        except ValueError as error:
            cause = f"an earlier merge was cut short, and its journal {self._path} is damaged"
            raise refusal(f"{cause}; look at `git status`, and then delete that file") from error

    def write(self, entry: _Entry) -> None:
        folder, name = os.path.split(self._path)
        Directory(folder).replace(name, codec.encode(entry).encode(), is_synced=True)

    def clear(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)
