"""Drives `sup ui` through Textual's pilot, and reads what is really on its screen.

The window runs only during these calls, so a test is plain sequential code.
"""

import asyncio
import contextlib
import contextvars
import time

import pytest
from harness import DEADLINE
from textual import events

from sup.supervisor.cli.agent_options import AgentOptions
from sup.supervisor.ui.app import SupApp


class Ui:
    def __init__(self, runner, home, first, size):
        self._runner, self._context = runner, contextvars.copy_context()
        self._stack = contextlib.AsyncExitStack()
        self.bells = 0
        self._run(self._open(home, first, size))
        self.until(lambda: self.window.state.is_loaded)

    async def _open(self, home, first, size):
        self.app = SupApp(home, first, AgentOptions())
        self.app.bell = self._ring
        self.window = self.app.window
        self.pilot = await self._stack.enter_async_context(self.app.run_test(size=size))

    def _ring(self):
        self.bells += 1

    def _run(self, work):
        return self._runner.run(work, context=self._context)

    async def _settle(self):
        """A message passes through up to three queues, and so does the layout that it causes."""
        for _ in range(3):
            await self.pilot.pause(0)

    def close(self):
        self._run(self._stack.aclose())

    def until(self, condition):
        """The condition's first true value."""

        async def watch():
            deadline, pause = time.monotonic() + DEADLINE, 0.01
            while not (value := condition()):
                assert self.app.is_running, "the window has closed"
                assert time.monotonic() < deadline, f"still false, with this on screen:\n{self.text()}"
                await asyncio.sleep(pause := min(2 * pause, 0.15))
            await self._settle()
            return value

        return self._run(watch())

    def _region(self, part):
        return self.app.screen.query_one(part).region if part else self.app.screen.region

    def strips(self, part=None):
        """What a terminal would show of the widget with this selector, or of the whole screen."""
        x, y, width, height = self._region(part)
        shown = self.app.screen._compositor.render_strips()
        return [strip.crop(x, x + width) for strip in shown[y : y + height]]

    def text(self, part=None):
        return "\n".join(strip.text.rstrip() for strip in self.strips(part))

    def lines(self, part):
        """Those that are not blank, without the scroll bar."""
        return [line for line in (line.strip(" ▐▕") for line in self.text(part).splitlines()) if line]

    def sees(self, text, part=None):
        self.until(lambda: self.app.screen.query(part or "*") and text in self.text(part))

    def shows_line(self, line, part="#main"):
        """A whole line, which the echo of a prompt is not."""
        self.until(lambda: line in self.lines(part))

    def shows(self, part, *lines):
        self.until(lambda: self.lines(part) == list(lines))

    def loses(self, text, part=None):
        self.until(lambda: text not in self.text(part))

    def views(self, task):
        self.sees(f"{task.id} ", "#heading")

    def row(self, name):
        """The section of the sidebar that lists the task, and its mark."""
        section = None
        for line in filter(None, self.text("#list").splitlines()):
            mark, *words = line.split()
            if mark.isalpha() and mark[0].isupper():
                section = mark
            elif words[:1] == [name]:
                return section, mark
        return None, None

    def lists(self, name, section, marks):
        self.until(lambda: (row := self.row(name))[0] == section and row[1] in marks)

    def counts(self, running):
        self.until(lambda: ["Running", str(running)] in [line.split()[:2] for line in self.lines("#list")])

    def conversation(self):
        """All the lines of the visible tab, from the top down, as paging through it shows them."""
        document = self.window.view.main.document
        while self._context.run(document.load_earlier):
            pass
        return [strip.text.strip() for block in document.blocks for strip in block.lines(60)]

    def send(self, *messages):
        """All at once, as a terminal delivers fast typing. The pilot's own keys wait for an idle process."""

        async def post():
            for message in messages:
                self.app.post_message(message)
            await self._settle()

        self._run(post())

    def press(self, *keys):
        self.send(*(events.Key(key, key if len(key) == 1 else None) for key in keys))

    def type(self, text):
        self.press(*text)

    def paste(self, text):
        self.send(events.Paste(text))

    def enter(self, text):
        self.send(events.Paste(text), events.Key("enter", None))

    def open(self, *tasks):
        for task in tasks:
            self.enter(f"/open {task.id}")
            self.views(task)

    def spot(self, text, part=None):
        self.sees(text, part)
        x, y = self._region(part).offset
        return next(
            (x + line.index(text), y + at)
            for at, line in enumerate(self.text(part).splitlines())
            if text in line
        )

    def click(self, text, part=None):
        self._run(self.pilot.click(offset=self.spot(text, part)))

    def drag(self, start, end):
        self._run(self.pilot.mouse_down(offset=start))
        self._run(self.pilot.hover(offset=end))
        self._run(self.pilot.mouse_up(offset=end))

    def resize(self, width, height):
        self._run(self.pilot.resize_terminal(width, height))

    @property
    def draft(self):
        return self.window.composer.text


@pytest.fixture
def other(sup):
    """A task to switch to."""
    return sup.client.run("echo elsewhere; sleep 900", name="other")


@pytest.fixture
def open_ui(sup):
    """Opens a window, on the first task's tab and with tabs for the others after it."""
    with asyncio.Runner() as runner, contextlib.ExitStack() as windows:

        def opener(*tasks, size=(110, 30)):
            ui = Ui(runner, sup.home, tasks[0].id if tasks else None, size)
            windows.callback(ui.close)
            if tasks:
                ui.open(*tasks[1:])
                ui.press(f"f{ui.window.state.tabs.index(tasks[0].id) + 1}")
                ui.views(tasks[0])
            return ui

        sup.supervisor_pid()
        yield opener
