"""Keeps the settings of groups."""

from sup.protocol.replies import GroupSettings
from sup.supervisor.daemon.store.database import Database


class StoredGroups:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[GroupSettings]:
        return [
            GroupSettings(name=name, parallel=parallel or None, paused=bool(paused))
            for name, parallel, paused in self._database.read("SELECT name, parallel, paused FROM groups")
        ]

    def save(self, group: GroupSettings) -> None:
        name, statement = group["name"], "INSERT OR REPLACE INTO groups VALUES (?, ?, ?)"
        self._database.write(("group", name), statement, name, group["parallel"] or 0, group["paused"])

    def remove(self, name: str) -> None:
        self._database.write(("group", name), "DELETE FROM groups WHERE name = ?", name)
