"""Defines the input, into which prompts and commands are typed."""

from collections.abc import Callable

from textual import events
from textual.widgets import TextArea

from sup.protocol.text import visible
from sup.supervisor.ui.keys import ACTIONS, run_binding
from sup.supervisor.ui.saved_state import SavedState
from sup.supervisor.ui.suggestions import Suggestion, dropped_image, mention_at_end
from sup.supervisor.ui.theme import BOLD, CHOSEN, DIM, PLAIN, clickable, spread
from sup.supervisor.ui.widgets import Lines

_SHOWN_SUGGESTIONS = 7


class Composer(TextArea):
    """Edits the input. One widget serves every tab, and takes on that tab's draft and history."""

    def __init__(
        self,
        saved: SavedState,
        suggest: Callable[[str], list[Suggestion]],
        submit: Callable[[str], None],
        go_back: Callable[[], bool],
    ) -> None:
        super().__init__(id="input", highlight_cursor_line=False, compact=True)
        self.cursor_blink = False  # Blinking would wake an idle window.
        self.menu = Lines("suggestions", self._draw_menu)
        self.menu.display = False
        self.tab = ""  # There is no tab until the table has come.
        self._saved, self._suggest, self._submit = saved, suggest, submit
        self._go_back = go_back  # `up` in an empty input tries this before the history.
        self._offered: list[Suggestion] = []
        self._choice = 0
        # This holds how far back in the history the input is, and the draft that was put aside.
        self._recalled: tuple[int, str] | None = None

    def turn_to(self, tab: str) -> None:
        self.keep_draft()
        self._end_recall()
        self.tab = tab
        self.set_text(self._saved.get(f"draft {tab}", ""))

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

    async def take_key(self, event: events.Key) -> None:
        key = event.key
        if self._offered and key in ("up", "down"):
            self._choice = (self._choice + (1 if key == "down" else -1)) % len(self._offered)
            self._draw_menu()
        elif self._offered and (
            key == "tab" or (key == "enter" and self._offered[self._choice].text != self._typed())
        ):
            self.take(self._choice)
        elif self._offered and key == "escape":
            self.close_menu()
        elif key == "enter":
            self._send()
        elif key in ACTIONS or (event.character == "?" and not self.text):
            await self.screen.run_action(ACTIONS.get(key, "help"))
        elif key == "up" and not self.text and self._go_back():
            pass
        elif not (key in ("up", "down") and self._recall(1 if key == "up" else -1)):
            await self._edit(event)

    async def _edit(self, event: events.Key) -> None:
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

    def _type(self, text: str) -> None:
        self.replace(text, *self.selection, maintain_selection_offset=False)

    def _send(self) -> None:
        if not self.tab:
            return
        text = self.text
        self._end_recall()
        if text.strip():
            self._saved.add_history(self.tab, text)
        self.set_text("")
        self.keep_draft()
        self._submit(text)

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
        self._offered, self._choice = self._suggest(typed) if typed else [], 0
        self._offered.sort(key=lambda suggestion: suggestion.text != typed)
        self._draw_menu()

    def begin(self, command: str) -> None:
        """Types the start of a command into an empty input, so that its choices are suggested."""
        if not self.text:
            self.set_text(command)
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
            style = (CHOSEN if index == self._choice else PLAIN) + clickable(f"take({index})")
            lines.append(spread(parts, [], self.menu.size.width or self.size.width).apply_style(style))
        self.menu.show_all(lines)
