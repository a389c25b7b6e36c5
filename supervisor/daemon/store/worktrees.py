"""Remembers the worktrees that have outlasted their tasks, so that `sup clean` can look at them again."""

import json

from sup.protocol.task import task_number
from sup.protocol.text import visible
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.database import Database


class KeptWorktrees:
    """Stores each path as JSON, since a path need not be UTF-8, with the last task that was removed from it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, path: str, row: Row) -> None:
        values = (json.dumps(path), row.number, row.name, visible(row.spec.worktree or ""))
        self._database.write(
            ("worktree", path), "INSERT OR REPLACE INTO worktrees VALUES (?, ?, ?, ?)", *values
        )

    def forget(self, path: str) -> None:
        self._database.write(("worktree", path), "DELETE FROM worktrees WHERE path = ?", json.dumps(path))

    def all(self) -> list[str]:
        return [
            json.loads(path) for (path,) in self._database.read("SELECT path FROM worktrees ORDER BY task")
        ]

    def meant_by(self, reference: str) -> list[str]:
        """Finds worktrees by the id or the name that their last task had, or by their own name."""
        query = "SELECT path FROM worktrees WHERE task = ?1 OR (?1 IS NULL AND ?2 IN (task_name, name))"
        found = self._database.read(query, task_number(reference), visible(reference))
        return [json.loads(path) for (path,) in found]
