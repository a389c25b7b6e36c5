"""Starts, stops and asks about the supervisor itself."""

import os

from sup.protocol.launch import check_files, supervisor_command
from sup.protocol.messages.daemon import DaemonStatus, GetDaemonStatus
from sup.supervisor.client.connection import Connection, StartPolicy
from sup.supervisor.client.obstacles import check_outside_job


def daemon_status(connection: Connection, start: bool = False) -> DaemonStatus:
    return connection.call(GetDaemonStatus(), StartPolicy.ALWAYS if start else StartPolicy.NEVER)


def become_daemon(connection: Connection) -> None:
    """Replaces this process with the home's supervisor."""
    connection.check_open()
    connection.home.create()
    check_files(connection.home)
    check_outside_job(connection.home)
    command, environment = supervisor_command(connection.home, "foreground", "0")
    os.execve(command[0], command, environment)
