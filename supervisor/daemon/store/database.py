"""The SQLite file. Changes that cannot be committed, on a full disk, stay readable and are tried again."""

import contextlib
import os
import sqlite3
from collections.abc import Hashable, Sequence
from typing import Any

from sup.protocol.errors import Code, SupError

DATABASE_FORMAT = 1
_JOURNAL_ROOM = 4 * 1024 * 1024
_SCHEMA = f"""
BEGIN;
CREATE TABLE tasks (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT, type TEXT NOT NULL, queue TEXT, cwd TEXT NOT NULL, search TEXT NOT NULL,
    environment TEXT NOT NULL, parent INTEGER, status TEXT NOT NULL, active INTEGER NOT NULL,
    ended_at TEXT, record TEXT NOT NULL, private TEXT NOT NULL
);
CREATE INDEX tasks_by_name ON tasks (name) WHERE name IS NOT NULL;
CREATE INDEX tasks_by_parent ON tasks (parent) WHERE parent IS NOT NULL;
CREATE INDEX tasks_by_environment ON tasks (environment);
CREATE INDEX tasks_active ON tasks (active) WHERE active;
CREATE INDEX tasks_by_end ON tasks (ended_at);
CREATE TABLE environments (digest TEXT PRIMARY KEY, variables TEXT NOT NULL);
CREATE TABLE groups (name TEXT PRIMARY KEY, parallel INTEGER NOT NULL, paused INTEGER NOT NULL);
CREATE TABLE events (seq INTEGER PRIMARY KEY, event TEXT NOT NULL);
CREATE TABLE memos (age INTEGER PRIMARY KEY, request TEXT UNIQUE NOT NULL, value TEXT NOT NULL);
PRAGMA user_version = {DATABASE_FORMAT};
COMMIT;
"""


def free_space(path: str) -> int:
    # Not shutil, which loads three compression libraries.
    disk = os.statvfs(path)
    return disk.f_bavail * disk.f_frsize


class Database:
    def __init__(self, path: str) -> None:
        self._uncommitted: dict[Hashable, tuple[str, Sequence[object]]] = {}
        self.failure: str | None = None
        try:
            # Never closed: closing would delete the journal, and with it the room reserved there.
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
                os.posix_fallocate(self._journal, 0, min(_JOURNAL_ROOM, free_space(path) // 4))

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
            "PRAGMA cache_spill = OFF; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;"
        )
        if not version:
            self._connection.executescript(_SCHEMA)
        self.read("SELECT 1 FROM tasks LIMIT 1")  # opens the journal

    @property
    def has_changes(self) -> bool:
        return bool(self._uncommitted)

    def read(self, query: str, *parameters: object) -> list[Any]:
        return self._connection.execute(query, parameters).fetchall()

    def write(self, key: Hashable, statement: str, *parameters: object) -> None:
        """A later write with the same key must make this one needless."""
        self._uncommitted.pop(key, None)
        self._uncommitted[key] = (statement, parameters)
        self._connection.execute(statement, parameters)

    def commit(self) -> bool:
        """Safe against a crash of this process; `sync` makes it safe against one of the machine."""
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
