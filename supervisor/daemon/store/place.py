"""Remembers where the home was, so that a supervisor can tell when it has been moved or copied."""

import os

from sup.protocol.text import visible
from sup.supervisor.daemon.store.database import Database


class Place:
    """Compares the home with the one that the database was last opened in."""

    def __init__(self, database: Database, home: str) -> None:
        self._database = database
        # The inode tells a restored copy from the directory that was at this path before.
        self._here = f"{os.stat(home).st_ino} {visible(home)}"
        known = [place for (place,) in database.read("SELECT place FROM home")]
        self.is_unknown = not known
        self.is_new = bool(known) and known != [self._here]

    def remember(self) -> None:
        if self.is_new or self.is_unknown:
            self._database.write("place", "INSERT OR REPLACE INTO home VALUES (1, ?)", self._here)
