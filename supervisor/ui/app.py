"""The application, which is one window."""

import asyncio
import os
import signal

from textual import events
from textual.app import App

from sup.protocol.errors import SupError
from sup.supervisor.ui.look import ANSI_THEME, THEME
from sup.supervisor.ui.window import Window


class SupApp(App[SupError]):
    """Its result is the fault that ended it, if one did."""

    TITLE = "sup"
    CSS_PATH = "window.tcss"
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, home: str | os.PathLike[str], first: str | None = None) -> None:
        super().__init__()
        self.register_theme(THEME)
        self.theme = THEME.name
        self.ansi_theme_dark = ANSI_THEME
        self.animation_level = "none"
        self.window = Window(os.fspath(home), first)

    def on_load(self) -> None:
        if not self.is_headless:  # or the terminal would stay raw
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)

    async def on_event(self, event: events.Event) -> None:
        """The input acts before the next key is routed, since a key may move the focus or open a dialog."""
        composer = self.window.composer
        if (
            not isinstance(event, events.Key | events.Paste)
            or event.is_forwarded
            or self.focused is not composer
        ):
            await super().on_event(event)
        elif isinstance(event, events.Key):
            await composer.on_key(event)
        else:
            composer.on_paste(event)

    def get_default_screen(self) -> Window:
        return self.window
