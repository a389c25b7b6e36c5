"""Finds conflict markers, as against such lines that a file is meant to have."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from sup.supervisor.git.git import Git

_USUAL_SIZE = 7


def files_with_markers(
    git: Git, tree: str, sides: Sequence[str], conflicts: Collection[str] = ()
) -> set[str]:
    """Lists the files of a tree with more marker lines than the commits that it was made of can account for."""
    suspects = _gaining_markers(git, sides[0], tree) | set(conflicts)
    if not suspects:
        return set()
    ancestor = git.ask("merge-base", *sides) if len(sides) > 1 else None
    # A file that was renamed brings its lines along from a name that is gone.
    gone = {
        commit: _gaining_markers(git, tree, commit, "--diff-filter=A")
        for commit in filter(None, (*sides, ancestor))
    }
    found = set()
    for name in suspects:
        pattern = _pattern(git, name, name in conflicts)
        *of_sides, shared = (
            _lines(git, commit, {name, *gone[commit]}, pattern) if commit else Counter[str]()
            for commit in (*sides, ancestor)
        )
        meant = sum(of_sides, Counter[str]()) - shared
        for lines in of_sides:
            meant |= lines
        if _lines(git, tree, [name], pattern) - meant:
            found.add(name)
    return found


def markers_from_merges(git: Git, base: str) -> set[str]:
    """Lists the files that still have the markers which a merge commit beyond the base was made with."""
    found = set()
    for line in git.run("rev-list", "--merges", "--parents", "HEAD", f"^{base}", "--").splitlines():
        commit, *parents = line.split()
        if committed := files_with_markers(git, commit, parents):
            found |= committed & files_with_markers(git, "HEAD", parents)
    return found


def _gaining_markers(git: Git, old: str, new: str, *options: str) -> set[str]:
    return git.changed(old, new, "--text", f"-G^[<>]{{{_USUAL_SIZE}}}", *options)


def _pattern(git: Git, name: str, had_conflict: bool) -> re.Pattern[str]:
    setting = git.run("check-attr", "-z", "conflict-marker-size", "--", name).split("\0")[2]
    size = int(setting) if setting.isdecimal() and int(setting) else _USUAL_SIZE
    # Git lengthens the markers of a conflict within a conflict.
    ends = rf"(?:<{{{size},}}|>{{{size},}})(?: [^\r\n]*)?"
    # Alone, a line of equal signs is far more often a heading's underline.
    middle = rf"|={{{size}}}|\|{{{size}}} [^\r\n]*" if had_conflict else ""
    return re.compile(rf"^({ends}{middle})\r?$", re.MULTILINE)


def _lines(git: Git, tree: str, names: Collection[str], pattern: re.Pattern[str]) -> Counter[str]:
    texts = (git.attempt("cat-file", "blob", f"{tree}:{name}").output for name in names)
    return Counter(line for text in texts for line in pattern.findall(text))
