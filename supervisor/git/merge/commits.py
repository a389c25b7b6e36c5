"""Makes the commits of a merge, with the user's identity, hooks and signature, and without conflict markers."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence

from sup.supervisor.git.copies import read_copies
from sup.supervisor.git.git import refusal, shielded
from sup.supervisor.git.merge.checkout import MergeGit, untracked

_USUAL_SIZE = 7


def check_identity(git: MergeGit) -> None:
    if any(git.attempt("var", name).code for name in ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT")):
        remedy = (
            "set them with `git config --global user.name NAME` and `git config --global user.email ADDRESS`"
        )
        raise refusal(f"the merge needs a commit, and git lacks your user.name or user.email; {remedy}")


def commit(git: MergeGit, message: str) -> None:
    """Commits the index."""
    check_identity(git)
    done = git.attempt("commit", "--quiet", "--cleanup=whitespace", "--file=-", input=message)
    if done.code:
        raise refusal(f"a hook or git itself refused the commit: {done.complaint or 'it gave no reason'}")


def commit_work(git: MergeGit, message: str) -> bool:
    """Commits all that is uncommitted, and says whether there was any. A failure leaves the index as it was."""
    if files := git.unmerged():
        raise refusal("the worktree has conflicts of its own; resolve them and `git add` the files", files)
    new = untracked(git)
    if files := new.intersection(read_copies(git.directory)):
        cause = "files that sup copied into the worktree are no longer ignored there, and may be secret"
        raise refusal(f"{cause}; ignore or delete them, or `git add` them to have them merged", files)
    edited, behind = _changed_submodules(git)
    if folders := {name for name in new if name.endswith("/")} | edited:
        cause = "a merge cannot take the files of a repository inside the worktree"
        raise refusal(f"{cause}; commit them in a submodule, or ignore or move the folder", folders)
    before = git.head()
    with git.draft_index() as draft:
        draft.run("add", "--all", "--", ".", *(f":(exclude,literal){name}" for name in behind))
        if (tree := draft.run("write-tree")) == git.tree_of(before):
            git.without_hooks().run("reset", "--quiet")
            return False
        if files := files_with_markers(git, tree, [before]):
            remedy = "remove them, or if they are meant to be there, commit them yourself"
            raise refusal(f"uncommitted files in the worktree have conflict markers; {remedy}", files)
        try:
            commit(draft, message)
        finally:
            # A stop may come after the commit, during its last hook. The real index must follow even then.
            with shielded():
                if git.head() != before:
                    git.without_hooks().run("reset", "--quiet")
    return True


def _changed_submodules(git: MergeGit) -> tuple[set[str], set[str]]:
    """Lists the submodules with uncommitted files, and those that are behind the commit which the index names.

    A merge does not update a submodule, so to commit one that is behind would undo the base's change.
    """
    edited, behind = set(), set()
    for entry in git.status("--porcelain=v2"):
        if not re.match(r"1 .. S", entry):
            continue
        # After the `S` there is a letter each for another commit, edits and new files.
        _, _, state, *_, staged, name = entry.split(" ", 8)
        submodule = MergeGit(os.path.join(git.directory, name))
        if state[2:] != "..":
            edited.add(name)
        elif state[1] == "C" and (not submodule.commit_of(staged) or submodule.contains(staged, "HEAD")):
            behind.add(name)
    return edited, behind


def join(git: MergeGit, squashed: str, message: str) -> str:
    """Makes a commit that adds the squashed one to the branch's history, and changes no file.

    Without it, a later merge of the same branch would meet its own work in the base as a conflict.
    """
    is_signed = git.ask("config", "--type=bool", "commit.gpgSign") == "true"
    options = ["-S"] if is_signed else []
    return git.run("commit-tree", *options, "-p", "HEAD", "-p", squashed, "HEAD^{tree}", input=message)


# Conflict markers, as against such lines that a file is meant to have


def files_with_markers(
    git: MergeGit, tree: str, sides: Sequence[str], conflicts: Collection[str] = ()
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


def markers_from_merges(git: MergeGit, base: str) -> set[str]:
    """Lists the files that still have the markers which a merge commit beyond the base was made with."""
    found = set()
    for line in git.run("rev-list", "--merges", "--parents", "HEAD", f"^{base}", "--").splitlines():
        commit, *parents = line.split()
        if committed := files_with_markers(git, commit, parents):
            found |= committed & files_with_markers(git, "HEAD", parents)
    return found


def _gaining_markers(git: MergeGit, old: str, new: str, *options: str) -> set[str]:
    return git.changed(old, new, "--text", f"-G^[<>]{{{_USUAL_SIZE}}}", *options)


def _pattern(git: MergeGit, name: str, had_conflict: bool) -> re.Pattern[str]:
    setting = git.run("check-attr", "-z", "conflict-marker-size", "--", name).split("\0")[2]
    size = int(setting) if setting.isdecimal() and int(setting) else _USUAL_SIZE
    # Git lengthens the markers of a conflict within a conflict.
    ends = rf"(?:<{{{size},}}|>{{{size},}})(?: [^\r\n]*)?"
    # Alone, a line of equal signs is far more often a heading's underline.
    middle = rf"|={{{size}}}|\|{{{size}}} [^\r\n]*" if had_conflict else ""
    return re.compile(rf"^({ends}{middle})\r?$", re.MULTILINE)


def _lines(git: MergeGit, tree: str, names: Collection[str], pattern: re.Pattern[str]) -> Counter[str]:
    texts = (git.attempt("cat-file", "blob", f"{tree}:{name}").output for name in names)
    return Counter(line for text in texts for line in pattern.findall(text))
