"""Decides which calls `--permissions edits` allows: edits and reads of the files that the task works on."""

import os
import subprocess
from collections import defaultdict
from pathlib import Path

from sup.protocol.agent.toolcall import MOST_PATHS, command_of, kind_of, paths_of
from sup.protocol.git import git_environment
from sup.protocol.jsonvalues import Json, as_object

_GIT_TIMEOUT = 2.0


class Workspace:
    """Stands for the task's worktree or checkout, or outside git for its directory."""

    def __init__(self, cwd: str, environment: dict[str, str]) -> None:
        self._cwd = Path(cwd)
        self._environment = git_environment(environment)

    def covers(self, call: Json) -> bool:
        """Says whether a call is known to touch only files here. Whatever cannot be found out is asked."""
        kind, paths = kind_of(call), paths_of(call)
        if kind not in ("edit", "read") or command_of(call) or not 0 < len(paths) <= MOST_PATHS:
            return False
        # An argument cannot stand in for a location, but one that points elsewhere is a reason to ask.
        arguments = as_object(call.get("rawInput"))
        paths += [path for key, path in arguments.items() if key.lower().endswith("path") and path]
        try:
            files = [self._resolve(path) for path in paths]
            return all(map(self._holds, files)) and (kind == "edit" or not self._has_ignored(files))
        except (OSError, ValueError, subprocess.SubprocessError):
            return False

    def _resolve(self, path: object) -> Path:
        if not isinstance(path, str) or path.startswith("~") or "://" in path:
            raise ValueError("only the agent knows which file this means")
        return Path(os.path.realpath(self._cwd / path))

    def _holds(self, file: Path) -> bool:
        cwd = Path(os.path.realpath(self._cwd))
        checkout = _checkout_of(cwd)
        root = checkout or cwd
        if not file.is_relative_to(root) or ".git" in (part.lower() for part in file.relative_to(root).parts):
            return False
        # Other tasks' worktrees lie inside the main checkout, and are no part of it.
        return checkout is None or _checkout_of(file) == checkout

    def _has_ignored(self, files: list[Path]) -> bool:
        """Asks git, which takes milliseconds. The worker waits, so that it cannot reap git as one of the task's."""
        by_checkout: dict[Path, list[bytes]] = defaultdict(list)
        for file in files:
            if checkout := _checkout_of(file):
                # The dot keeps git from reading a leading colon as the magic of a pathspec.
                by_checkout[checkout].append(b"./" + bytes(file.relative_to(checkout)))
        for checkout, names in by_checkout.items():
            checked = subprocess.run(
                ["git", "-c", "core.fsmonitor=false", "check-ignore", "--stdin", "-z"],
                input=b"\0".join(names),
                cwd=checkout,
                env=self._environment,
                capture_output=True,
                timeout=_GIT_TIMEOUT,
            )
            if checked.returncode != 1:
                return True
        return False


def _checkout_of(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if os.path.lexists(folder / ".git")), None)
