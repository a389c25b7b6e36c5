"""Makes the commits of a merge, with the user's identity, hooks and signature."""

from sup.supervisor.worktrees.copies import read_copies
from sup.supervisor.worktrees.merge_files import draft_index, untracked
from sup.supervisor.worktrees.merge_git import Git, refusal
from sup.supervisor.worktrees.merge_markers import files_with_markers


def check_identity(git: Git) -> None:
    if any(git.attempt("var", name).code for name in ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT")):
        remedy = (
            "set them with `git config --global user.name NAME` and `git config --global user.email ADDRESS`"
        )
        raise refusal(f"the merge needs a commit, and git lacks your user.name or user.email; {remedy}")


def commit(git: Git, message: str) -> None:
    """Commits the index."""
    check_identity(git)
    done = git.attempt("commit", "--quiet", "--cleanup=whitespace", "--file=-", input=message)
    if done.code:
        raise refusal(f"a hook or git itself refused the commit: {done.complaint or 'it gave no reason'}")


def commit_work(git: Git, message: str) -> bool:
    """Commits all that is uncommitted, and says whether there was any. A failure leaves the index as it was."""
    if files := git.unmerged():
        raise refusal("the worktree has conflicts of its own; resolve them and `git add` the files", files)
    new = untracked(git)
    if files := new.intersection(read_copies(git.directory)):
        cause = "files that sup copied into the worktree are no longer ignored there, and may be secret"
        raise refusal(f"{cause}; ignore or delete them, or `git add` them to have them merged", files)
    if folders := {name for name in new if name.endswith("/")} | _edited_submodules(git):
        cause = "a merge cannot take the files of a repository inside the worktree"
        raise refusal(f"{cause}; commit them in a submodule, or ignore or move the folder", folders)
    with draft_index(git) as draft:
        draft.run("add", "--all")
        if (tree := draft.run("write-tree")) == git.tree_of("HEAD"):
            is_needed = False
        elif files := files_with_markers(git, tree, ["HEAD"]):
            remedy = "remove them, or if they are meant to be there, commit them yourself"
            raise refusal(f"uncommitted files in the worktree have conflict markers; {remedy}", files)
        else:
            is_needed = True
            commit(draft, message)
    git.without_hooks().run("reset", "--quiet")
    return is_needed


def _edited_submodules(git: Git) -> set[str]:
    options = ("--porcelain=v2", "--no-renames", "--untracked-files=normal", "--ignore-submodules=none")
    entries = Git(git.directory, ("--no-optional-locks",)).names("status", *options)
    changed = (entry.split(" ", 8) for entry in entries if entry.startswith("1 "))
    # The third word is `S` for a submodule, and then a letter each for a new commit, edits and new files.
    return {words[8] for words in changed if words[2].startswith("S") and words[2][2:] != ".."}


def join(git: Git, squashed: str, message: str) -> str:
    """Makes a commit that adds the squashed one to the branch's history, and changes no file.

    Without it, a later merge of the same branch would meet its own work in the base as a conflict.
    """
    is_signed = git.attempt("config", "--type=bool", "commit.gpgSign").output.strip() == "true"
    options = ["-S"] if is_signed else []
    return git.run("commit-tree", *options, "-p", "HEAD", "-p", squashed, "HEAD^{tree}", input=message)
