"""Finds the commands, agents and files that complete what is being typed."""

import time
from collections.abc import Callable

from sup.protocol.text import one_line
from sup.supervisor.client.results import PresetStatus
from sup.supervisor.ui.command_list import COMMANDS, agent_commands
from sup.supervisor.ui.operations import Operations
from sup.supervisor.ui.suggestions import Suggestion, file_suggestions, starting_with
from sup.supervisor.ui.taskview import TaskView
from sup.supervisor.ui.workspace import files_in

_FRESH_FILES = 5.0


class Completer:
    """Answers at once from what it knows, and lists presets and files in the background."""

    def __init__(self, view: TaskView, operations: Operations, on_files: Callable[[], None]) -> None:
        self._view, self._operations, self._on_files = view, operations, on_files
        self._presets: list[PresetStatus] = []
        self._files: list[str] = []
        self._listed_directory, self._listed_at = "", 0.0

    def suggest(self, typed: str) -> list[Suggestion]:
        if typed.startswith("@"):
            return self._suggest_files(typed)
        if typed == "/":
            self._operations.begin(self._list_presets())
        if typed.endswith(" "):
            return []
        agents = [
            Suggestion(f"/agent {one_line(preset['name'])}", "[PATH]")
            for preset in self._presets
            if preset["installed"]
        ]
        return starting_with(typed, COMMANDS + agents + agent_commands(self._view.conversation))

    def _suggest_files(self, typed: str) -> list[Suggestion]:
        task, directory = self._view.record, self._view.directory
        if task and not task.agent:
            return []
        is_elsewhere = directory != self._listed_directory
        if is_elsewhere:
            self._listed_directory, self._files = directory, []
        if is_elsewhere or time.monotonic() - self._listed_at > _FRESH_FILES:
            self._listed_at = time.monotonic()
            self._operations.begin(self._list_files(directory))
        return file_suggestions(typed, directory, self._files)

    async def _list_files(self, directory: str) -> None:
        files = await self._operations.call(files_in, directory)
        if directory == self._listed_directory:
            self._files, self._listed_at = files, time.monotonic()
            self._on_files()

    async def _list_presets(self) -> None:
        self._presets = await self._operations.call(self._operations.client.presets)
