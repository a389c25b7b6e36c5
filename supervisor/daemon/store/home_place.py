"""Finds out whether the home has been moved, copied or restored."""

import contextlib
import os
import re

from sup.protocol.text import visible
from sup.protocol.wire import new_id
from sup.supervisor.daemon.store.database import Database

_STAMP = re.compile(r"stamp\.[0-9a-f]{24}")


class HomePlace:
    """Compares the home with the one that the database was last opened in.

    Each supervisor makes an empty file, its stamp, and notes when that last changed. No copy can have the same
    change time, even where it gets the same inode, and an older database names a stamp that is gone.
    """

    def __init__(self, database: Database, home: str) -> None:
        self._database = database
        self._home = home
        self._old_stamps = list(filter(_STAMP.fullmatch, os.listdir(home)))
        known = [place for (place,) in database.read("SELECT place FROM home")]
        self.is_new = bool(known) and known[0] not in map(self._describe, self._old_stamps)

    def remember(self) -> None:
        """Notes a new stamp in the next commit. The old ones stay until then, in case of a crash."""
        stamp = f"stamp.{new_id()}"
        # If there is no room for it, the next supervisor comes to the same verdict as this one.
        with contextlib.suppress(OSError):
            open(os.path.join(self._home, stamp), "xb").close()
            self._database.write("place", "INSERT OR REPLACE INTO home VALUES (1, ?)", self._describe(stamp))
            self._database.after_commit.append(self._delete_old_stamps)

    def _describe(self, stamp: str) -> str:
        status = os.lstat(os.path.join(self._home, stamp))
        return f"{stamp} {status.st_ino} {status.st_ctime_ns} {visible(self._home)}"

    def _delete_old_stamps(self) -> None:
        for stamp in self._old_stamps:
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(self._home, stamp))
