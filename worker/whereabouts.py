"""Follows a worker's home when that is moved. It goes by open directories, so a copy is never taken for it."""

import contextlib
import os

from sup.protocol.files import Directory
from sup.protocol.home import Home


class Whereabouts:
    """Holds the home and the task's directory open, and finds out where they are now."""

    def __init__(self, home: str, task: Directory) -> None:
        self._task = task
        self._home = Directory(home)
        self._home.hold()

    def home(self) -> Home | None:
        """Gives the home that has the task's directory, or else the first home, or None if both are deleted."""
        with contextlib.suppress(OSError):
            path = self._task.present_path()
            home = Home(os.path.dirname(os.path.dirname(path)))
            if path == os.path.join(home.tasks, os.path.basename(self._task.path)):
                return home
        with contextlib.suppress(OSError):
            return Home(self._home.present_path())
        return None

    def close(self) -> None:
        self._home.release()
