"""Defines the Textual application, which has one window."""

import asyncio
import os
import signal

from textual import events
from textual.app import App

from sup.protocol.errors import SupError
from sup.supervisor.ui.agent_line import RunParser
from sup.supervisor.ui.labels import find_task
from sup.supervisor.ui.theme import ANSI_THEME, THEME
from sup.supervisor.ui.window import Window

# The command line may import only this module of the window, so `find_task` is offered here too.
__all__ = ["SupApp", "find_task"]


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
        self.window = Window(os.fspath(home), first, parser)

    def on_load(self) -> None:
        if not self.is_headless:  # Without a handler, SIGTERM would leave the terminal raw.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)

    async def on_event(self, event: events.Event) -> None:
        """Acts on typing before the next key is routed, since a key may move the focus or open a dialog."""
        window = self.window
        if not isinstance(event, events.Key | events.Paste) or event.is_forwarded or not window.is_active:
            await super().on_event(event)
        elif isinstance(event, events.Key):
            await window.take_key(event)
        elif self.focused is window.search:
            window.search.insert_text_at_cursor(" ".join(event.text.split()))
        else:
            window.set_focus(window.composer)
            window.composer.paste(event.text)

    def get_default_screen(self) -> Window:
        return self.window
