"""Keeps the settings of groups."""

from sup.protocol.messages.groups import GroupSettings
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
        self._database.write(("batch group", name), "DELETE FROM batch_groups WHERE name = ?", name)

    def tie_to_tasks(self, name: str, first_task: int) -> None:
        """Notes that the group was made for a batch, and lasts only as long as it has tasks."""
        self._database.write(
            ("batch group", name), "INSERT INTO batch_groups VALUES (?, ?)", name, first_task
        )

    def count_tied(self) -> int:
        return int(self._database.read("SELECT count(*) FROM batch_groups")[0][0])

    def is_spent(self, name: str) -> bool:
        query = (
            "SELECT 1 FROM batch_groups WHERE name = ?1 AND NOT EXISTS "
            "(SELECT 1 FROM tasks WHERE number >= first_task AND queue = ?1)"
        )
        return bool(self._database.read(query, name))
