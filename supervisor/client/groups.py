"""Lists, changes and removes groups."""

from sup.protocol.hosts import far_host
from sup.protocol.job_checks import check_range
from sup.protocol.messages.groups import ChangeGroup, GroupStatus, ListGroups, RemoveGroup
from sup.supervisor.client.connection import Connection


def groups(connection: Connection) -> list[GroupStatus]:
    return connection.call(ListGroups())


def group(
    connection: Connection,
    name: str,
    *,
    parallel: int | None = None,
    paused: bool | None = None,
    on: str | None = None,
) -> GroupStatus:
    """Returns the group, after any change. A limit, or 0 for none, makes it."""
    check_range("parallel", parallel)
    return connection.call(ChangeGroup(name, parallel, paused, far_host(on)))


def remove_group(connection: Connection, name: str, *, on: str | None = None) -> None:
    connection.call(RemoveGroup(name, far_host(on)))
