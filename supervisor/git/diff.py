"""Compares a worktree with its base, without changing the worktree or the repository."""

import os
import re

from sup.protocol.errors import SupError
from sup.protocol.messages.worktrees import Diff, FileDiff
from sup.supervisor.git.bases import base_of, recorded_base
from sup.supervisor.git.changes import new_files, seeing_all
from sup.supervisor.git.git import Git, refusal
from sup.supervisor.git.history import History
from sup.supervisor.git.results import is_link_of_host, is_snapshot

# The user's settings must not make a patch that `git apply` refuses.
_SETTINGS = (
    *("core.quotePath=false", "core.safecrlf=false"),
    *("diff.autoRefreshIndex=true", "diff.suppressBlankEmpty=false"),
)
_ANYBODY = {f"GIT_{who}_{what}": "sup" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
_OPTIONS = (
    *("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/", "--find-renames"),
    *("--submodule=short", "--ignore-submodules=dirty", "--raw", "--numstat", "-z"),
)
_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}
_ESCAPES = dict(zip('\a\b\t\n\v\f\r"\\', 'abtnvfr"\\', strict=True))
# These are git's defaults.
_DIFF_COLOURS = {"meta": "bold", "frag": "cyan", "old": "red", "new": "green", "context": "normal"}


def diff_of(path: str, caller_directory: str, *, stat: bool = False) -> Diff:
    """Gives the task's work. With `stat` it only counts, and makes no patches."""
    if not os.path.isdir(path):
        raise refusal(f"the worktree {path} is gone, so there is nothing to compare")
    try:
        base = base_of(path, caller_directory)
        history, new = History(Git(path), base), new_files(Git(path))
        settled = Git(path).with_settings(*_SETTINGS).with_variables(GIT_DIFF_OPTS="")
        with settled.with_scratch_objects() as scratch, seeing_all(scratch) as git:
            start = _without_the_work(git, history)
            links = {
                name for name in new.work if is_snapshot(base.branch) and is_link_of_host(f"{path}/{name}")
            }
            _announce(git, new.work - links)
            patches = () if stat else ("--binary", "--unified=3")
            files = _parse(_as_utf8(git.run("diff", *_OPTIONS, *patches, start, "--")), stat)
    except (SupError, OSError) as error:
        raise refusal(f"cannot compare the worktree {path}: {error}") from error
    return Diff(
        worktree_path=_as_utf8(path),
        base=_as_utf8(base.branch),
        base_recorded=base.is_recorded,
        merge_base=history.bounds[0],
        added=sum(file["added"] for file in files),
        removed=sum(file["removed"] for file in files),
        files=files,
        repositories=sorted(map(_as_utf8, new.repositories)),
        unreadable=sorted(map(_as_utf8, new.unreadable)),
        left_out=sorted(map(_as_utf8, new.left_out)),
    )


def _as_utf8(text: str) -> str:
    return os.fsencode(text).decode("utf-8", "surrogateescape")


def _without_the_work(git: Git, history: History) -> str:
    """Gives a commit with all that the worktree has from others, as from both the base and its upstream."""
    if is_snapshot(history.base.branch):  # The task may have amended it, and its edits are the user's.
        return history.tip
    start, *others = history.bounds
    for other in others:
        if tree := git.merged_tree(start, other):
            parents = ("-p", start, "-p", other)
            start = git.with_variables(**_ANYBODY).run(
                "commit-tree", "--no-gpg-sign", *parents, "-m", "both", tree
            )
    return start


def _announce(git: Git, names: set[str]) -> None:
    """Makes git compare these untracked files too. It reads a file whose entry does not match from the disk."""
    if names:
        empty = git.run("hash-object", "-w", "--stdin")
        git.run(
            "update-index", "-z", "--index-info", input="".join(f"100644 {empty}\t{name}\0" for name in names)
        )


def _parse(output: str, stat: bool) -> list[FileDiff]:
    """Reads git's three parts: the status of each file, then the counts of each, and then the patches."""
    summary, _, patch = output.partition("\0\0")
    fields = iter(summary.removesuffix("\0").split("\0") if summary else ())
    statuses: dict[str, str] = {}
    # `Git.run` has taken the last newline off, and `git apply` refuses a patch without it.
    patches = _patches_by_heading(patch + "\n")
    files = []
    for field in fields:
        if field.startswith(":"):
            letter = field.rpartition(" ")[2][0]
            names = [next(fields) for _ in range(2 if letter == "R" else 1)]
            statuses[names[-1]] = _STATUSES.get(letter, "modified")
            continue
        added, removed, name = field.split("\t", 2)
        old_name, name = (name, name) if name else (next(fields), next(fields))
        heading = f"diff --git {_quoted('a/' + old_name)} {_quoted('b/' + name)}"
        is_binary = added == "-"
        files.append(
            FileDiff(
                path=name,
                old_path=None if old_name == name else old_name,
                status=statuses[name],
                binary=is_binary,
                added=0 if is_binary else int(added),
                removed=0 if is_binary else int(removed),
                patch=None if stat else patches.get(heading, ""),
            )
        )
    return files


def _patches_by_heading(patch: str) -> dict[str, str]:
    patches: dict[str, str] = {}
    for part in re.split(r"(?m)^(?=diff --git )", patch):
        # A file that has become a link has two parts with one heading.
        heading = part.partition("\n")[0]
        patches[heading] = patches.get(heading, "") + part
    return patches


def _quoted(name: str) -> str:
    """Spells a name as the heading of git's patch does."""
    escaped = re.sub(
        r'[\x00-\x1f\x7f"\\]', lambda found: "\\" + _ESCAPES.get(found[0], f"{ord(found[0]):03o}"), name
    )
    return name if escaped == name else f'"{escaped}"'


def describe_changes(path: str) -> list[str]:
    """Lists the worktree's own commits that its base lacks, and then what is not committed."""
    if not os.path.isdir(path):
        return ["the worktree has been removed"]
    try:
        git, base = Git(path), recorded_base(path)
        commits = History(git, base).commits if base else []
        listing = ("--no-walk=unsorted", "--no-merges", "--format=commit %h %s", "--stdin")
        lines = git.log(*listing, input="\n".join(commits) + "\n") if commits else []
        with seeing_all(git) as draft:
            lines += draft.lines("status", "--porcelain", "--untracked-files=no", "--ignore-submodules=none")
        new = new_files(git)
        return lines + [f"?? {name}" for name in sorted(new.work | new.repositories)]
    except (SupError, OSError) as error:
        return [str(error)]


# How the user likes to see a diff


def diff_colours(directory: str) -> dict[str, str]:
    """Gives the escape sequence for each kind of line on a terminal, or nothing if colour is turned off."""
    if Git(directory).run("config", "--get-colorbool", "color.diff", "true") != "true":
        return {}
    return {
        kind: Git(directory).run("config", "--get-color", f"color.diff.{kind}", default)
        for kind, default in _DIFF_COLOURS.items()
    }


def diff_pager(directory: str) -> str | None:
    """Gives the shell line of the pager that `git diff` would use."""
    own = Git(directory).run("config", "--type=bool-or-str", "--default=true", "--get", "pager.diff")
    if own == "false":
        return None
    pager = Git(directory, () if own == "true" else ("-c", f"core.pager={own}")).run("var", "GIT_PAGER")
    return None if pager in ("", "cat") else pager
