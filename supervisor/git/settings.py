"""Reads git's config: sup's own settings, and how the user likes to see a diff."""

from sup.supervisor.git.git import Git

# These are git's defaults.
_DIFF_COLOURS = {"meta": "bold", "frag": "cyan", "old": "red", "new": "green", "context": "normal"}


def setup_line(directory: str) -> str | None:
    return _setting(directory, "sup.worktreeSetup")


def worktree_folder(directory: str) -> str | None:
    """Gives the folder as it was set, but with its `~` expanded."""
    return _setting(directory, "sup.worktreeDir", "--type=path")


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


def _setting(directory: str, name: str, *options: str) -> str | None:
    # An included file may be a tracked one, whose text comes from whoever can push.
    value = Git(directory).run("config", "--no-includes", "--default=", *options, "--get", name)
    return value if value.strip() else None
