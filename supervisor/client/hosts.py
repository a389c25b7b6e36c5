"""Installs sup on other machines, and removes them. The supervisor keeps the links."""

from collections.abc import Callable

from sup.protocol.errors import Code, SupError, after_taking_effect
from sup.protocol.hosts import Destination
from sup.protocol.messages.hosts import (
    AddHost,
    ConnectHost,
    GetDestination,
    HostState,
    HostStatus,
    ListHosts,
    PrepareHost,
    RemoveHost,
)
from sup.protocol.task import Task
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.submit import own_environment
from sup.supervisor.hosts.install import LoginNeeded, install
from sup.supervisor.hosts.ssh import close_master, control_path, login


def hosts(connection: Connection) -> list[HostStatus]:
    return connection.call(ListHosts())


def add_host(
    connection: Connection,
    name: str,
    destination: str | None = None,
    *,
    python: str | None = None,
    slurm: bool = False,
) -> HostStatus:
    """Installs this version of sup on the host, and returns once a link is open."""
    return install_host(
        connection, name, destination, python, slurm, tell=lambda sentence: None, may_ask=False
    )


def install_host(
    connection: Connection,
    name: str,
    address: str | None,
    python: str | None,
    slurm: bool,
    tell: Callable[[str], None],
    may_ask: bool,
) -> HostStatus:
    """Does what `add_host` does, says what it put where, and with `may_ask` lets ssh ask for a password."""
    far_home, known = connection.call(PrepareHost(name)), _destination_of(connection, name)
    is_same = address in (None, known.address)
    destination = Destination(
        address=address or known.address,
        python=python or (known.python if is_same else None),
        # Without this, a forgotten option would put a cluster's work on its login node.
        slurm=slurm or known.slurm,
    )
    master = control_path(connection.home, name)
    if not is_same:
        close_master(master)  # Whatever went through it would still reach the old destination.
    try:
        installation = install(destination, far_home, master, tell)
    except LoginNeeded:
        if not may_ask:
            raise
        login(destination.address, master)
        installation = install(destination, far_home, master, tell)
    was_known = any(host["name"] == name for host in hosts(connection))
    status = connection.call(AddHost(name, destination, installation, own_environment()))
    if was_known and not is_same:
        tell(f"{name} was {known.address}, and is now {destination.address}.")
    with after_taking_effect("The host has been added all the same"):
        return _connected(status)


def log_in(connection: Connection, name: str) -> HostStatus | None:
    """Opens a connection in the user's terminal, for the links to use. Gives None for a host not yet added."""
    connection.call(PrepareHost(name))
    login(_destination_of(connection, name).address, control_path(connection.home, name))
    if all(host["name"] != name for host in hosts(connection)):
        return None
    return _connected(connection.call(ConnectHost(name, own_environment())))


def _destination_of(connection: Connection, name: str) -> Destination:
    try:
        return connection.call(GetDestination(name))
    except SupError as error:
        if error.code != Code.NOT_FOUND:
            raise
        return Destination(address=name)


def remove_host(connection: Connection, name: str, *, force: bool = False) -> list[Task]:
    """Forgets the host. With `force` its live tasks become `lost`, though they may still run, and are returned."""
    lost = connection.call(RemoveHost(name, force))
    close_master(control_path(connection.home, name))
    return lost


def _connected(status: HostStatus) -> HostStatus:
    if status["state"] != HostState.CONNECTED:
        raise SupError(Code.HOST, f"no link to {status['name']} could be opened: {status['detail']}")
    return status
