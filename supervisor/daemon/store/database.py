"""Opens the SQLite file, and commits to it."""

import contextlib
import os
import shutil
import sqlite3
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from sup.protocol import files
from sup.protocol.errors import Code, SupError
from sup.protocol.home import Home
from sup.supervisor.daemon.store.migrations import migrate_from_1, migrate_from_2
from sup.supervisor.daemon.store.schema import (
    COUNTS,
    DATABASE_FORMAT,
    INDEXES,
    SINCE_3,
    TABLES_SINCE_1,
    TABLES_SINCE_2,
)

_JOURNAL_ROOM = 4 * 1024 * 1024
_NOT_DAMAGE = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)


class Database:
    """Holds the file exclusively. Changes that a full disk refuses stay readable, and are tried again."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._uncommitted: dict[Hashable, tuple[str, Sequence[Sequence[object]]]] = {}
        self.failure: str | None = None
        self.after_commit: list[Callable[[], None]] = []  # Each is called once, when a commit has succeeded.
        self._damage: SupError | None = None
        self._room = 0
        try:
            # It is never closed, because closing would delete the journal, and with it the room reserved there.
            self._connection = sqlite3.connect(path)
            self._prepare(path)
            self._journal = os.open(path + "-wal", os.O_RDWR)
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error
        self._reserve_journal()

    def _explain(self, error: sqlite3.Error | OSError) -> SupError:
        kind = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        if isinstance(error, OSError) or kind in _NOT_DAMAGE:
            remedy = (
                "it and its -wal file must be yours to write, with some free space, and open nowhere else"
            )
            return SupError(Code.STORAGE, f"cannot use {self.path}: {error}; {remedy}")
        remedy = (
            f"run {Home(os.path.dirname(self.path)).advice('sup daemon stop')}, and move it and its -wal file aside. "
            "The list of tasks then starts empty, while their processes run on and their output stays"
        )
        if kind == sqlite3.SQLITE_ERROR:
            return SupError(Code.STORAGE, f"cannot open {self.path}: {error}; if it is damaged, {remedy}")
        return SupError(Code.STORAGE, f"{self.path} is damaged: {error}; {remedy}")

    def _reserve_journal(self) -> None:
        """Takes room for the journal, which SQLite reuses from the start, so that it is there on a full disk."""
        if hasattr(os, "posix_fallocate"):
            with contextlib.suppress(OSError):
                free = shutil.disk_usage(self.path).free
                os.posix_fallocate(self._journal, 0, min(_JOURNAL_ROOM, max(free // 4, self._room)))
        self._room = os.fstat(self._journal).st_size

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
        # The first read also opens the journal.
        self._connection.executescript(COUNTS)

    def _upgrade(self, version: int) -> None:
        with self._connection:
            self._connection.execute("BEGIN")
            if version == 1:
                migrate_from_1(self._connection)
            elif version == 2:
                migrate_from_2(self._connection)
            else:
                for statement in (*TABLES_SINCE_1, *TABLES_SINCE_2, *INDEXES, *SINCE_3):
                    self._connection.execute(statement)
            self._connection.execute(f"PRAGMA user_version = {DATABASE_FORMAT}")
        # A migration leaves a journal as large as the database.
        self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @property
    def has_changes(self) -> bool:
        return bool(self._uncommitted)

    def check_whole(self) -> None:
        """Raises if a write has been lost, since from then on the file no longer tells the truth."""
        if self._damage:
            raise self._damage.with_traceback(None)

    def read(self, query: str, *parameters: object) -> list[Any]:
        try:
            return self._connection.execute(query, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from error

    def write(self, key: Hashable, statement: str, *parameters: object) -> None:
        """Runs a statement, and keeps it in case the commit fails. A later write with its key replaces it."""
        self.write_many(key, statement, [parameters])

    def write_many(self, key: Hashable, statement: str, rows: Sequence[Sequence[object]]) -> None:
        self._uncommitted.pop(key, None)
        self._uncommitted[key] = (statement, rows)
        self._execute(statement, rows)

    def _execute(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        try:
            self._connection.executemany(statement, rows)
        except sqlite3.DatabaseError as error:
            self._damage = self._damage or self._explain(error)

    def commit(self) -> bool:
        """Makes the writes safe against a crash of this process. `sync` makes them safe against a power cut."""
        if self._damage:
            self.failure = self._damage.message
            return False
        try:
            self._connection.commit()
        except sqlite3.DatabaseError as error:
            is_full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
            self.failure = f"{error}; free some space" if is_full else self._explain(error).message
            self._connection.rollback()
            for statement, rows in self._uncommitted.values():
                self._execute(statement, rows)
            return False
        self._uncommitted.clear()
        self.failure = None
        while self.after_commit:
            self.after_commit.pop()()
        return True

    def empty_journal(self) -> bool:
        """Drops the journal's old pages, which still hold what has been deleted. It fails on a full disk."""
        try:
            self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.DatabaseError:
            return False
        self._reserve_journal()
        return True

    def discard(self) -> None:
        self._uncommitted.clear()
        self._connection.rollback()

    def sync(self) -> None:
        files.sync(self._journal)
