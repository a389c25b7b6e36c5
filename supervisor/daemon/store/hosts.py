"""Keeps the hosts of this home, and the home's own random id."""

import json
from dataclasses import dataclass, field

from sup.protocol import codec
from sup.protocol.hosts import Destination, Installation
from sup.protocol.messages.groups import GroupSettings
from sup.protocol.wire import new_id
from sup.supervisor.daemon.store.database import Database
from sup.worker.system.diagnostics import warn


@dataclass(kw_only=True)
class StoredHost:
    """Holds how to reach a host, and how far its mirror has got. The keys are a stored format."""

    name: str
    destination: Destination
    installation: Installation
    environment: dict[str, str]  # `ssh` runs with this, and needs the PATH and the agent's socket in it.
    config: str | None
    home_id: str | None = None  # This is the id of the far home, which is another once that has been wiped.
    groups: list[GroupSettings] = field(default_factory=list)
    cursor: int = 0
    heard_at: str | None = None


class StoredHosts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[StoredHost]:
        hosts = []
        for name, text, cursor, heard_at in self._database.read("SELECT * FROM hosts ORDER BY name"):
            try:
                hosts.append(
                    codec.decode(StoredHost, json.loads(text) | {"cursor": cursor, "heard_at": heard_at})
                )
            except (ValueError, TypeError):
                warn(f"the entry of the host {name} is damaged; `sup host add` makes it anew")
        return hosts

    def save(self, host: StoredHost) -> None:
        values = (host.name, codec.encode(host), host.cursor, host.heard_at)
        self._database.write(("host", host.name), "INSERT OR REPLACE INTO hosts VALUES (?, ?, ?, ?)", *values)

    def save_progress(self, host: StoredHost) -> None:
        """Saves only what changes with each event. It is committed together with the rows that it covers."""
        statement = "UPDATE hosts SET cursor = ?, heard_at = ? WHERE name = ?"
        self._database.write(("progress", host.name), statement, host.cursor, host.heard_at, host.name)

    def remove(self, name: str) -> None:
        self._database.write(("host", name), "DELETE FROM hosts WHERE name = ?", name)

    def home_id(self) -> str:
        if found := self._database.read("SELECT id FROM identity"):
            return str(found[0][0])
        self._database.write("identity", "INSERT INTO identity VALUES (1, ?)", fresh := new_id())
        return fresh

    def far_home_name(self, host: str) -> str:
        """Names this home's directory on a host. The host's name is in it, since hosts may share a disk."""
        return f"{self.home_id()[:16]}-{host}"
