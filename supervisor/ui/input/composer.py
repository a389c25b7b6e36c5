"""Defines the input, into which prompts and commands are typed, and suggests how to complete them."""

import time
from collections.abc import Callable

from textual import events
from textual.widgets import TextArea

from sup.protocol.agent.options import option_for
from sup.protocol.task import task_number
from sup.protocol.text import one_line, visible
from sup.supervisor.client.agents import presets
from sup.supervisor.ui.drawing.theme import BOLD, CHOSEN, DIM, PLAIN, clickable, spread
from sup.supervisor.ui.drawing.widgets import LineBox, run_binding
from sup.supervisor.ui.input.words import (
    Suggestion,
    dropped_image,
    file_suggestions,
    looks_like_command,
    mention_at_end,
    starting_with,
)
from sup.supervisor.ui.state import NEW, WindowState
from sup.supervisor.ui.view.conversation import AgentFeed
from sup.supervisor.ui.view.tab import TaskView
from sup.supervisor.ui.workspace import files_in

_FRESH_FILES = 5.0
_MOST_LABELS = 200
_SHOWN_SUGGESTIONS = 7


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
        if before == "/group":
            names = [name for name in self._state.groups if name.startswith(word)][:_MOST_LABELS]
            return [Suggestion(f"/group {one_line(name)}") for name in names]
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


class Composer(TextArea):
    """Edits the input. One widget serves every tab, and takes on that tab's draft and history."""

    def __init__(self, state: WindowState, view: TaskView) -> None:
        super().__init__(id="input", highlight_cursor_line=False, compact=True)
        self.cursor_blink = False  # Blinking would wake an idle window.
        self.menu = LineBox("suggestions", self._draw_menu)
        self.menu.display = False
        self.tab = ""  # There is no tab until the table has come.
        self._saved = state.saved
        self.completer = Completer(state, view, self.offer)
        self._offered: list[Suggestion] = []
        self._choice = 0
        # This holds how far back in the history the input is, and the draft that was put aside.
        self._recalled: tuple[int, str] | None = None

    def turn_to(self, tab: str) -> None:
        self.keep_draft()
        self._end_recall()
        draft, self.tab = self.draft_of(tab), tab
        self.set_text(draft)

    def draft_of(self, tab: str) -> str:
        return self.text if tab == self.tab else self._saved.get(f"draft {tab}", "")

    def give_back(self, tab: str, text: str) -> None:
        """Returns what could not be sent to its tab's draft, unless there is a new one. The history has it too."""
        if not self.draft_of(tab):
            self.put_first(tab, text)

    def put_first(self, tab: str, text: str) -> None:
        """Puts text before a tab's draft."""
        draft = "\n".join(filter(None, (text, self.draft_of(tab))))
        self._saved.set(f"draft {tab}", draft or None)
        if tab == self.tab:
            self.set_text(draft)

    def keep_draft(self) -> None:
        if self.tab:
            self._saved.set(f"draft {self.tab}", self.text or None)

    def set_text(self, text: str) -> None:
        if text != self.text:
            self.load_text(text)
            self.move_cursor(self.document.end)
        self.history.clear()  # Otherwise undo would bring back another tab's text.
        self.close_menu()

    def on_text_area_changed(self) -> None:
        self.keep_draft()

    def take_menu_key(self, key: str) -> bool:
        """Handles a key that the suggestions take while they are shown, and says whether it was one."""
        if not self._offered:
            return False
        if key in ("up", "down"):
            self._choice = (self._choice + (1 if key == "down" else -1)) % len(self._offered)
            self._draw_menu()
        elif key == "tab" or (key == "enter" and self._offered[self._choice].text != self._typed()):
            self.take(self._choice)
        elif key == "escape":
            self.close_menu()
        else:
            return False
        return True

    async def take_key(self, event: events.Key) -> None:
        if event.key in ("up", "down") and self._recall(1 if event.key == "up" else -1):
            return
        if event.key in ("ctrl+j", "shift+enter", "alt+enter"):
            self._type("\n")
        elif event.is_printable and event.character:
            self._type(event.character)
        else:
            await run_binding(self, event.key)
        self.offer()

    def paste(self, text: str) -> None:
        self._type(dropped_image(text) or visible(text.replace("\r\n", "\n").replace("\r", "\n")))
        self.close_menu()

    def add_word(self, word: str) -> None:
        before = self.get_text_range((0, 0), self.cursor_location)
        self._type(" " * bool(before[-1:].strip()) + f"{one_line(word)} ")
        self.close_menu()

    def _type(self, text: str) -> None:
        self.replace(text, *self.selection, maintain_selection_offset=False)

    def take_line(self) -> str:
        """Empties the input into the history, and gives what it held."""
        text = self.text
        self._end_recall()
        if text.strip():
            self._saved.add_history(self.tab, text)
        self.set_text("")
        self.keep_draft()
        return text

    def _recall(self, steps: int) -> bool:
        at_edge = self.navigator.is_first_wrapped_line if steps > 0 else self.navigator.is_last_wrapped_line
        back, draft = self._recalled or (0, self.text)
        entries = [*self._saved.history(self.tab), draft]
        if not at_edge(self.cursor_location) or not 0 <= back + steps < len(entries):
            return False
        self._recalled = (back + steps, draft) if back + steps else None
        self.set_text(entries[-1 - back - steps])
        return True

    def _end_recall(self) -> None:
        """Leaves the history. A draft that was put aside joins it, so that one key too many loses nothing."""
        if self._recalled and self._recalled[1].strip():
            self._saved.add_history(self.tab, self._recalled[1])
        self._recalled = None

    def _typed(self) -> str:
        """Gives the command or the mention that ends at the cursor."""
        before = self.get_text_range((0, 0), self.cursor_location)
        return mention_at_end(before) or (before if before.startswith("/") and "\n" not in before else "")

    def offer(self) -> None:
        typed = self._typed()
        self._offered, self._choice = self.completer.suggest(typed) if typed else [], 0
        self._offered.sort(key=lambda suggestion: suggestion.text != typed)
        self._draw_menu()

    def begin(self, command: str) -> None:
        """Types the start of a command into an empty input, so that its choices are suggested."""
        if not self.text:
            self.set_text(f"{command} ")
            self.offer()

    def close_menu(self) -> None:
        self._offered = []
        self._draw_menu()

    def take(self, index: int) -> None:
        text = self._offered[index].text
        completion = text if text.endswith("/") else text + " "
        row, column = self.cursor_location
        start = (row, column - len(self._typed()))
        self.replace(completion, start, (row, column), maintain_selection_offset=False)
        self.offer()

    def _draw_menu(self) -> None:
        first = max(self._choice - _SHOWN_SUGGESTIONS + 1, 0)
        shown = [
            (label or text, usage, meaning)
            for text, usage, meaning, label in self._offered[first : first + _SHOWN_SUGGESTIONS]
        ]
        column = max((len(text + usage) for text, usage, _ in shown), default=0)
        lines = []
        for index, (text, usage, meaning) in enumerate(shown, first):
            parts = [(f" {text} ", BOLD), (usage.ljust(column - len(text) + 2), DIM), (meaning, DIM)]
            style = (CHOSEN if index == self._choice else PLAIN) + clickable("take suggestion", index)
            lines.append(spread(parts, [], self.menu.size.width or self.size.width).apply_style(style))
        if not lines and self.tab == NEW and looks_like_command(self.text):
            hint = [(" /run CMD", BOLD), (" runs a command. This goes to an agent.", DIM)]
            lines = [spread(hint, [], self.menu.size.width or self.size.width)]
        self.menu.show_all(lines)
