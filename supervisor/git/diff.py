"""Compares a worktree with its base, without changing the worktree or the repository."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping

from sup.protocol.errors import Code, SupError
from sup.protocol.messages.worktrees import Diff, FileDiff
from sup.supervisor.git.git import (
    NO_HOOKS,
    branch_tip,
    commit_of,
    common_directory,
    git_directory,
    git_entries,
    git_lines,
    run_git,
)
from sup.supervisor.git.marker import base_of, read_marker

# The user's settings must not make a patch that `git apply` refuses, nor a write to the repository.
_SETTINGS = (
    *NO_HOOKS,
    *("-c", "core.quotePath=false", "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"),
    *("-c", "core.safecrlf=false", "-c", "diff.autoRefreshIndex=true", "-c", "diff.suppressBlankEmpty=false"),
)
_OPTIONS = (
    *("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/", "--find-renames"),
    *("--submodule=short", "--ignore-submodules=dirty", "--raw", "--numstat", "-z"),
)
_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}
_ESCAPES = dict(zip('\a\b\t\n\v\f\r"\\', 'abtnvfr"\\', strict=True))


def diff_of(path: str, caller_directory: str, *, stat: bool = False) -> Diff:
    """Compares the worktree's files with its merge base. With `stat` it only counts, and makes no patches."""
    if not os.path.isdir(path):
        raise SupError(Code.WORKTREE, f"the worktree {path} is gone, so there is nothing to compare")
    try:
        directory = git_directory(path)
        base = base_of(path, caller_directory)
        start = _merge_base(path, directory, base.branch)
        with _scratch_index(path, directory) as variables:
            repositories = _announce_new_files(path, variables)
            arguments = (*_OPTIONS, *(() if stat else ("--binary", "--unified=3")), start, "--")
            files = _parse(_as_utf8(run_git(path, *_SETTINGS, "diff", *arguments, variables=variables)), stat)
    except (SupError, OSError) as error:
        raise SupError(Code.WORKTREE, f"cannot compare the worktree {path}: {error}") from error
    return Diff(
        worktree_path=_as_utf8(path),
        base=_as_utf8(base.branch),
        base_recorded=base.is_recorded,
        merge_base=start,
        added=sum(file["added"] for file in files),
        removed=sum(file["removed"] for file in files),
        files=files,
        repositories=[_as_utf8(name) for name in repositories],
    )


def _as_utf8(text: str) -> str:
    return os.fsencode(text).decode("utf-8", "surrogateescape")


def _merge_base(path: str, directory: str, base: str) -> str:
    if (tip := branch_tip(path, base)) is None:
        raise SupError(
            Code.WORKTREE, f"its base {base} is gone; make it again with `git branch {base} COMMIT`"
        )
    # While the base is being merged in, the files already hold its changes.
    is_merging = os.path.exists(os.path.join(directory, "MERGE_HEAD"))
    start = _common_ancestor(path, tip, "HEAD", *(["MERGE_HEAD"] if is_merging else []))
    if start is None:
        remedy = f"compare the files with `git diff {base}` there"
        raise SupError(Code.WORKTREE, f"it has no commit in common with its base {base}; {remedy}")
    # After a squash the base has the work up to a commit, and git does not know that.
    marker = read_marker(path)
    merged = commit_of(path, marker.merged) if marker and marker.merged else None
    if merged and _is_ancestor(path, start, merged) and _is_ancestor(path, merged, "HEAD"):
        return merged
    return start


def _common_ancestor(path: str, *commits: str) -> str | None:
    try:
        return git_lines(path, "merge-base", *commits)[0]
    except SupError:
        return None


def _is_ancestor(path: str, commit: str, descendant: str) -> bool:
    return _common_ancestor(path, commit, descendant) == commit


@contextlib.contextmanager
def _scratch_index(path: str, directory: str) -> Iterator[Mapping[str, str]]:
    """Gives the variables under which git writes to a copy of the index, and to an object store of its own."""
    with tempfile.TemporaryDirectory(prefix="sup-diff-") as scratch:
        index, objects = os.path.join(scratch, "index"), os.path.join(scratch, "objects")
        # The copy keeps its time, by which git tells the files that may have changed unnoticed.
        shutil.copy2(os.path.join(directory, "index"), index)
        os.makedirs(os.path.join(objects, "info"))
        with open(os.path.join(objects, "info", "alternates"), "wb") as file:
            file.write(os.fsencode(os.path.join(common_directory(path), "objects")) + b"\n")
        yield {"GIT_INDEX_FILE": index, "GIT_OBJECT_DIRECTORY": objects, "GIT_DIFF_OPTS": ""}


def _announce_new_files(path: str, variables: Mapping[str, str]) -> list[str]:
    """Makes git compare the untracked files too, and returns the repositories among them, which it cannot."""
    names = git_entries(path, *NO_HOOKS, "ls-files", "-z", "--others", "--exclude-standard")
    repositories = [name for name in names if name.endswith("/")]
    if len(names) > len(repositories):
        but = [f":(exclude,literal){name}" for name in repositories]
        run_git(path, *_SETTINGS, "add", "--intent-to-add", "--", ".", *but, variables=variables)
    return repositories


def _parse(output: str, stat: bool) -> list[FileDiff]:
    """Reads git's three parts: the status of each file, then the counts of each, and then the patches."""
    summary, _, patch = output.partition("\0\0")
    fields = iter(summary.removesuffix("\0").split("\0") if summary else ())
    statuses: dict[str, str] = {}
    # `run_git` has taken the last newline off, and `git apply` refuses a patch without it.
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
