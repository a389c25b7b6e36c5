"""Finds out whether a check's script has replaced PYTHONPATH, so that a Python ran another checkout's code.

Each Python is told to keep its compiled files in one folder. `python_path.sitecustomize` takes that back, so the folder
lists just what the Pythons without that module have imported.
"""

import contextlib
import fnmatch
import os
from pathlib import Path

from sup.protocol.errors import SupError
from sup.supervisor.git.changes import new_files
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
        self._folder = Path(self._path, sitecustomize.CACHE_FOLDER)
        self._setters: list[str] = []
        with contextlib.suppress(SupError, OSError):  # A Slurm node may lack git.
            # A merge has committed all new work, and would take this search of left-out files for the check's use.
            untracked = ["--untracked"] if new_files(Git(path)).work else []
            options = ("-lz", "-I", "--no-color", *untracked, "--no-recurse-submodules")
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
                if not compiled.is_dir():
                    compiled.unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # This stops at the `.gitignore`, at the latest.
                    os.removedirs(compiled if compiled.is_dir() else compiled.parent)
        ours = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(self._folder)}
        theirs = "\n".join(self.environment.get(name, "") for name in ours)
        self.environment = self.environment | ours | {sitecustomize.CACHE_VARIABLE: theirs}

    def _imported(self) -> dict[Path, str]:
        """Gives each compiled file with its source. An empty folder stands for those that a check has deleted."""
        found: dict[Path, str] = {}
        if not self._folder.is_symlink():
            for folder, folders, files in os.walk(self._folder):
                source = folder.removeprefix(str(self._folder))
                if source and not (folders or files):
                    found[Path(folder)] = source
                for name in fnmatch.filter(files, "*.pyc"):
                    found[Path(folder, name)] = f"{source}/{name.partition('.')[0]}.py"
        return found

    def _is_stray(self, source: str) -> bool:
        is_sups = is_within(source, os.path.dirname(sitecustomize.__file__))
        return not is_sups and os.path.exists(self._worktree.copy_of(source))

    def check(self) -> None:
        if self._setters and (sources := list(filter(self._is_stray, self._imported().values()))):
            cause = f"it tested {min(sources)} in place of the worktree's code, since a script replaces PYTHONPATH"
            raise refusal(f"{cause}; look in {' and '.join(self._setters[:3])}, and {ADDING_TO_PATH}")
