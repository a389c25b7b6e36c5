"""Opens the SQLite file, and commits to it."""

import contextlib
import os
import shutil
import sqlite3
from collections.abc import Hashable, Sequence
from typing import Any

from sup.protocol.errors import Code, SupError
from sup.supervisor.daemon.store.migration import migrate_from_1
from sup.supervisor.daemon.store.schema import DATABASE_FORMAT, INDEXES, OTHER_TABLES, TASK_TABLES

_JOURNAL_ROOM = 4 * 1024 * 1024


class Database:
    """Holds the file exclusively. Changes that a full disk refuses stay readable, and are tried again."""

    def __init__(self, path: str) -> None:
        self._uncommitted: dict[Hashable, tuple[str, Sequence[object]]] = {}
        self.failure: str | None = None
        try:
            # It is never closed, because closing would delete the journal, and with it the room reserved there.
            self._connection = sqlite3.connect(path)
            self._prepare(path)
            self._journal = os.open(path + "-wal", os.O_RDWR)
        except (sqlite3.Error, OSError) as error:
            raise SupError(
                Code.STORAGE,
                f"cannot open {path}: {error}; free some space or, if it is damaged, move its directory aside",
            ) from error
        if hasattr(os, "posix_fallocate"):
            # SQLite reuses its journal from the start, so this room is there when the disk is full.
            with contextlib.suppress(OSError):
                os.posix_fallocate(self._journal, 0, min(_JOURNAL_ROOM, shutil.disk_usage(path).free // 4))

    def _prepare(self, path: str) -> None:
        self._connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if version > DATABASE_FORMAT:
            raise SupError(
                Code.VERSION,
                f"{path} has format {version}, and this sup reads {DATABASE_FORMAT}; upgrade sup",
            )
        self._connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 500;"
            "PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;"
        )
        if version < DATABASE_FORMAT:
            self._upgrade(version)
        # With this, only a commit writes to the disk, and so only a commit can find it full.
        self._connection.execute("PRAGMA cache_spill = OFF")
        # The first read opens the journal.
        self.read("SELECT 1 FROM tasks LIMIT 1")

    def _upgrade(self, version: int) -> None:
        with self._connection:
            self._connection.execute("BEGIN")
            if version == 1:
                migrate_from_1(self._connection)
            else:
                for statement in (*TASK_TABLES, *OTHER_TABLES, *INDEXES):
                    self._connection.execute(statement)
            self._connection.execute(f"PRAGMA user_version = {DATABASE_FORMAT}")
        # A migration leaves a journal as large as the database.
        self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @property
    def has_changes(self) -> bool:
        return bool(self._uncommitted)

    def read(self, query: str, *parameters: object) -> list[Any]:
        return self._connection.execute(query, parameters).fetchall()

    def write(self, key: Hashable, statement: str, *parameters: object) -> None:
        """Runs a statement, and keeps it in case the commit fails. A later write with its key replaces it."""
        self._uncommitted.pop(key, None)
        self._uncommitted[key] = (statement, parameters)
        self._connection.execute(statement, parameters)

    def commit(self) -> bool:
        """Makes the writes safe against a crash of this process. `sync` makes them safe against a power cut."""
        try:
            self._connection.commit()
        except sqlite3.OperationalError as error:
            self.failure = str(error)
            self._connection.rollback()
            for statement, parameters in self._uncommitted.values():
                self._connection.execute(statement, parameters)
            return False
        self._uncommitted.clear()
        self.failure = None
        return True

    def discard(self) -> None:
        self._uncommitted.clear()
        self._connection.rollback()

    def sync(self) -> None:
        getattr(os, "fdatasync", os.fsync)(self._journal)
