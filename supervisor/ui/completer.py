"""Finds the commands, agents and files that complete what is being typed."""

import time
from collections.abc import Callable

from sup.protocol.agent.options import option_for
from sup.protocol.task import task_number
from sup.protocol.text import one_line
from sup.supervisor.client.agents import presets
from sup.supervisor.ui.conversation import AgentFeed
from sup.supervisor.ui.state import WindowState
from sup.supervisor.ui.suggestions import Suggestion, file_suggestions, starting_with
from sup.supervisor.ui.taskview import TaskView
from sup.supervisor.ui.workspace import files_in

_FRESH_FILES = 5.0
_MOST_LABELS = 200


def agent_commands(state: WindowState, conversation: AgentFeed | None) -> list[Suggestion]:
    """Lists the agent's own commands. One that has the name of one of sup's gets a second slash."""
    suggestions = []
    for command in conversation.state.commands if conversation else []:
        name = f"/{one_line(command.name)}"
        suggestions.append(Suggestion(f"/{name}" if name in state.actions else name, "", command.description))
    return suggestions


class Completer:
    """Answers at once from what it knows, and lists presets and files in the background."""

    def __init__(self, state: WindowState, view: TaskView, on_listing: Callable[[], None]) -> None:
        self._state, self._view, self._on_listing = state, view, on_listing
        self._files: list[str] = []
        self._listed_directory, self._listed_at = "", 0.0

    def suggest(self, typed: str) -> list[Suggestion]:
        if typed.startswith("@"):
            return self._suggest_files(typed)
        if typed == "/":
            self.list_presets()
        command, space, argument = typed.partition(" ")
        if space and command in ("/mode", "/model") and not argument.endswith(" "):
            return self._suggest_choices(command, argument)
        if typed.endswith(" "):
            return []
        before, _, word = typed.rpartition(" ")
        known = self._state.parser.flags.get(command)
        if known and word.startswith("--") and (word != "--" or command == "/merge"):
            flags = (entry for entry in known if entry[0].startswith(word))
            return [Suggestion(f"{before} {flag}", value, meaning, flag) for flag, value, meaning in flags]
        if before == "/open" and task_number(word) is None:
            return starting_with(typed, self._labels(word))
        agents = [
            Suggestion(f"/agent {one_line(preset['name'])}", "[PATH] [OPTIONS]")
            for preset in self._state.presets
            if preset["installed"]
        ]
        own = [
            Suggestion(each.name, each.usage, each.meaning)
            for each in self._state.actions.values()
            if each.is_command
        ]
        return starting_with(typed, own + agents + agent_commands(self._state, self._view.conversation))

    def _suggest_choices(self, command: str, typed: str) -> list[Suggestion]:
        conversation = self._view.conversation
        if not (option := option_for(conversation.state.options if conversation else [], command[1:])):
            return []
        return [
            Suggestion(
                f"{command} {value}", "", choice.name + " (now)" * (choice.value == option.value), value
            )
            for choice in option.choices
            if typed.casefold() in f"{choice.value} {choice.name}".casefold()
            for value in [one_line(choice.value)]
        ]

    def _labels(self, start: str) -> list[Suggestion]:
        labels = (task.name or task.worktree for task in self._state.tasks.values())
        matches = dict.fromkeys(label for label in labels if label and label.startswith(start))
        return [Suggestion(f"/open {one_line(label)}") for label in list(matches)[:_MOST_LABELS]]

    def list_presets(self) -> None:
        self._state.begin(self._list_presets())

    def _suggest_files(self, typed: str) -> list[Suggestion]:
        task, directory = self._state.task, self._state.directory
        if task and not task.agent:
            return []
        is_elsewhere = directory != self._listed_directory
        if is_elsewhere:
            self._listed_directory, self._files = directory, []
        if is_elsewhere or time.monotonic() - self._listed_at > _FRESH_FILES:
            self._listed_at = time.monotonic()
            self._state.begin(self._list_files(directory))
        return file_suggestions(typed, directory, self._files)

    async def _list_files(self, directory: str) -> None:
        files = await self._state.in_thread(files_in, directory)
        if directory == self._listed_directory:
            self._files, self._listed_at = files, time.monotonic()
            self._on_listing()

    async def _list_presets(self) -> None:
        found = await self._state.call(presets)
        if found != self._state.presets:
            self._state.presets = found
            self._state.changed()
            self._on_listing()
