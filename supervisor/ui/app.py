"""Defines the Textual application, which feeds its one window with keys and news."""

import asyncio
import logging
import os
import signal

from textual import events
from textual.app import App

from sup.protocol.errors import LOGGER, SupError
from sup.supervisor.ui.actions.agents import go_back
from sup.supervisor.ui.actions.table import ACTIONS, GROUP_KEYS, KEYS, submit
from sup.supervisor.ui.drawing.theme import ANSI_THEME, THEME
from sup.supervisor.ui.drawing.widgets import keep_running, run_binding
from sup.supervisor.ui.following import TableCopy
from sup.supervisor.ui.input.words import RunParser
from sup.supervisor.ui.window import Window


class _NoticeHandler(logging.Handler):
    """Shows what any client of this process logs for the user, as about a new worktree or a silent supervisor."""

    def __init__(self, window: Window) -> None:
        super().__init__()
        self._window = window

    def emit(self, record: logging.LogRecord) -> None:
        self._window.call_later(self._window.toasts.note, record.getMessage().removeprefix("sup: "))


class SupApp(App[SupError]):
    """Runs the window. Its result is the error that ended it, if one did."""

    TITLE = "sup"
    CSS_PATH = "window.tcss"
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, home: str | os.PathLike[str], first: str | None, parser: RunParser) -> None:
        super().__init__()
        self.register_theme(THEME)
        self.theme = THEME.name
        self.ansi_theme_dark = ANSI_THEME
        self.animation_level = "none"
        self.window = Window(os.fspath(home), ACTIONS, parser)
        self._table, self._notices = TableCopy(self.window, first), _NoticeHandler(self.window)

    def get_default_screen(self) -> Window:
        return self.window

    def on_load(self) -> None:
        if not self.is_headless:  # Without a handler, SIGTERM would leave the terminal raw.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)

    def on_mount(self) -> None:
        logging.getLogger(LOGGER).addHandler(self._notices)
        for work in (self._table.follow, self._table.count_groups):
            self.window.call_later(
                keep_running, self.window, work
            )  # So it begins once the window is laid out.

    def on_unmount(self) -> None:
        logging.getLogger(LOGGER).removeHandler(self._notices)

    async def on_event(self, event: events.Event) -> None:
        """Acts on typing before the next key is routed, since a key may move the focus or open a dialog."""
        window = self.window
        if not isinstance(event, events.Key | events.Paste) or event.is_forwarded or not window.is_active:
            await super().on_event(event)
        elif isinstance(event, events.Key):
            await self._take_key(event)
        elif self.focused is window.sidebar.search:
            window.sidebar.search.insert_text_at_cursor(" ".join(event.text.split()))
        else:
            window.set_focus(window.composer)
            window.composer.paste(event.text)

    async def _take_key(self, event: events.Key) -> None:
        window, key, search = self.window, event.key, self.window.sidebar.search
        if window.focused is None or (event.is_printable and window.focused is not search):
            window.set_focus(window.composer)
        if window.focused is window.composer:
            await self._take_input_key(event)
        # The list and the panes scroll themselves.
        elif key in KEYS and (window.focused is search or key not in ("pageup", "pagedown")):
            window.action_do(key)
        elif not (window.focused is search and await window.sidebar.take_key(event)):
            await run_binding(window, key)

    async def _take_input_key(self, event: events.Key) -> None:
        window, composer = self.window, self.window.composer
        key = "f10" if event.character == "?" and not composer.text else event.key
        if composer.take_menu_key(key):
            return
        if window.state.group and not composer.text and key in GROUP_KEYS:
            window.action_do(GROUP_KEYS[key].name)
        elif key in KEYS:
            window.action_do(key)
        elif key == "enter":
            if window.state.is_loaded:
                submit(window, composer.take_line())
        elif not (key == "up" and not composer.text and go_back(window)):
            await composer.take_key(event)
