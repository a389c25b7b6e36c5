"""Compares a worktree with its base, without changing the worktree or the repository."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator

from sup.protocol.errors import SupError
from sup.protocol.messages.worktrees import Diff, FileDiff
from sup.supervisor.git.git import Git, refusal
from sup.supervisor.git.marker import Marker, base_of, read_marker

# The user's settings must not make a patch that `git apply` refuses, nor a write to the repository.
_SETTINGS = (
    *("core.quotePath=false", "core.splitIndex=false", "core.sparseCheckout=false"),
    *("core.safecrlf=false", "diff.autoRefreshIndex=true", "diff.suppressBlankEmpty=false"),
)
_OPTIONS = (
    *("--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/", "--find-renames"),
    *("--submodule=short", "--ignore-submodules=dirty", "--raw", "--numstat", "-z"),
)
_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}
_ESCAPES = dict(zip('\a\b\t\n\v\f\r"\\', 'abtnvfr"\\', strict=True))
# These are git's defaults.
_DIFF_COLOURS = {"meta": "bold", "frag": "cyan", "old": "red", "new": "green", "context": "normal"}


def diff_of(path: str, caller_directory: str, *, stat: bool = False) -> Diff:
    """Compares the worktree's files with its merge base. With `stat` it only counts, and makes no patches."""
    if not os.path.isdir(path):
        raise refusal(f"the worktree {path} is gone, so there is nothing to compare")
    try:
        base = base_of(path, caller_directory)
        start = _merge_base(Git(path), base.branch)
        with _without_a_trace(Git(path)) as git:
            repositories = _announce_new_files(git)
            patches = () if stat else ("--binary", "--unified=3")
            files = _parse(_as_utf8(git.run("diff", *_OPTIONS, *patches, start, "--")), stat)
    except (SupError, OSError) as error:
        raise refusal(f"cannot compare the worktree {path}: {error}") from error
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


def _merge_base(git: Git, base: str) -> str:
    if (tip := git.tip(base)) is None:
        raise refusal(f"its base {base} is gone; make it again with `git branch {base} COMMIT`")
    # While the base is being merged in, the files already hold its changes.
    is_merging = os.path.exists(os.path.join(git.own_directory(), "MERGE_HEAD"))
    start = git.ask("merge-base", tip, "HEAD", *(["MERGE_HEAD"] if is_merging else []))
    if start is None:
        remedy = f"compare the files with `git diff {base}` there"
        raise refusal(f"it has no commit in common with its base {base}; {remedy}")
    # After a squash the base has the work up to a commit, and git does not know that.
    marker = read_marker(git.directory)
    if (
        marker
        and marker.merged
        and git.contains(marker.merged, start)
        and git.contains("HEAD", marker.merged)
    ):
        return marker.merged
    return start


@contextlib.contextmanager
def _without_a_trace(git: Git) -> Iterator[Git]:
    """Gives a git that writes to a copy of the index, and to an object store of its own."""
    with (
        git.without_hooks().with_settings(*_SETTINGS).draft_index() as draft,
        tempfile.TemporaryDirectory(prefix="sup-objects-") as objects,
    ):
        os.mkdir(os.path.join(objects, "info"))
        with open(os.path.join(objects, "info", "alternates"), "wb") as file:
            file.write(os.fsencode(os.path.join(git.common_directory(), "objects")) + b"\n")
        yield draft.with_variables(GIT_OBJECT_DIRECTORY=objects, GIT_DIFF_OPTS="")


def _announce_new_files(git: Git) -> list[str]:
    """Makes git compare the untracked files too, and returns the repositories among them, which it cannot."""
    names = git.names("ls-files", "--others", "--exclude-standard")
    repositories = [name for name in names if name.endswith("/")]
    if len(names) > len(repositories):
        git.run("add", "--intent-to-add", "--", ".", *(f":(exclude,literal){name}" for name in repositories))
    return repositories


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
        marker = read_marker(path)
        status = ("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none")
        files = Git(path, ("--no-optional-locks",)).lines(*status)
        return (_own_commits(path, marker) if marker else []) + files
    except SupError as error:
        return [error.message]


def _own_commits(path: str, marker: Marker) -> list[str]:
    base = Git(path).tip(marker.base_branch) if marker.base_branch else None
    # Where the base is not known, only the first parents tell the worktree's commits from those merged in.
    bounds = [f"^{base}"] if base else ["--first-parent", f"^{marker.first_commit}"]
    bounds += [f"^{marker.merged}"] if marker.merged else []
    return Git(path).lines(
        "log", "--ignore-missing", "--no-merges", "--format=commit %h %s", "HEAD", *bounds, "--"
    )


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
