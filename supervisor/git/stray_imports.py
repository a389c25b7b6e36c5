"""Finds out whether a check's script has replaced PYTHONPATH, so that a Python ran another checkout's code.

Each Python is told to keep its compiled files in one folder. `python_path.sitecustomize` takes that back, so the folder
lists just what the Pythons without that module have imported.
"""

import contextlib
import os
from pathlib import Path

from sup.protocol.errors import SupError
from sup.supervisor.git.editable import ADDING_TO_PATH
from sup.supervisor.git.git import Git, is_within, refusal
from sup.supervisor.git.python_path import sitecustomize


class StrayImports:
    """Watches one run of a check, which must have `environment`."""

    def __init__(self, path: str, environment: dict[str, str]) -> None:
        self.environment = environment
        self._worktree = sitecustomize.Worktree(*environment[sitecustomize.VARIABLE].rsplit("\n", 1))
        # A sandbox can write here, and it counts as a cache. It stays, so that libraries are compiled only once.
        self._path = os.path.realpath(path)
        self._folder = Path(self._path, "__pycache__", "sup")
        self._setters: list[str] = []
        with contextlib.suppress(SupError, OSError):  # A Slurm node may lack git.
            options = ("-lz", "-I", "--no-color", "--untracked", "--no-recurse-submodules")
            search = (*options, "PYTHONPATH", "--", ":!*.md", ":!*.rst")
            setters = Git(path).without_hooks().attempt("grep", *search).output.split("\0")[:-1]
            if setters and self._folder.resolve() == self._folder:
                self._begin()
                self._setters = setters

    def _begin(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(ignoring := self._folder / ".gitignore"):
            ignoring.write_text("*\n")
        for compiled, source in self._imported().items():
            # A merge must see which of the worktree's own files its check reads.
            if self._is_stray(source) or (is_within(source, self._path) and "/site-packages/" not in source):
                compiled.unlink(missing_ok=True)
        ours = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(self._folder)}
        theirs = "\n".join(self.environment.get(name, "") for name in ours)
        self.environment = self.environment | ours | {sitecustomize.CACHE_VARIABLE: theirs}

    def _imported(self) -> dict[Path, str]:
        """Gives each compiled file with its source."""
        return {
            each: str("/" / each.parent.relative_to(self._folder) / f"{each.name.partition('.')[0]}.py")
            for each in self._folder.rglob("*.pyc")
        }

    def _is_stray(self, source: str) -> bool:
        is_sups = is_within(source, os.path.dirname(sitecustomize.__file__))
        return not is_sups and os.path.exists(self._worktree.copy_of(source))

    def check(self) -> None:
        if self._setters and (sources := list(filter(self._is_stray, self._imported().values()))):
            cause = f"it tested {min(sources)} in place of the worktree's code, since a script replaces PYTHONPATH"
            raise refusal(f"{cause}; look in {' and '.join(self._setters[:3])}, and {ADDING_TO_PATH}")
