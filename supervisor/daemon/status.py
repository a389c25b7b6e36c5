"""Describes the supervisor's process, for `sup daemon status`."""

import os
import resource

from sup.protocol import USES_LINUX
from sup.protocol.home import Home, Owner
from sup.protocol.messages.daemon import DaemonStatus

_SHOWN_LIMITS = ("NOFILE", "NPROC", "AS", "CPU", "FSIZE", "CORE", "STACK", "MEMLOCK")


def daemon_status(home: Home, owner: Owner, fork_server_pid: int | None, live_tasks: int) -> DaemonStatus:
    return DaemonStatus(
        pid=owner.pid,
        version=owner.version,
        host=owner.host,
        pid_namespace=owner.pid_namespace,
        started_at=owner.started_at,
        home=home.path,
        socket=home.socket,
        fork_server_pid=fork_server_pid,
        live_tasks=live_tasks,
        niceness=os.nice(0),
        groups=os.getgroups(),
        hard_limits={name.lower(): _hard_limit(name) for name in _SHOWN_LIMITS},
        sandbox=_sandbox(),
    )


def _hard_limit(name: str) -> int | None:
    limit = resource.getrlimit(getattr(resource, "RLIMIT_" + name))[1]
    return None if limit == resource.RLIM_INFINITY else limit


def _sandbox() -> dict[str, str]:
    """Lists what tasks inherit from whoever started the supervisor, and cannot shed."""
    if not USES_LINUX:
        return {}
    with open("/proc/self/status") as file:
        fields = dict(line.partition(":")[::2] for line in file)
    with open("/proc/self/cgroup") as file:
        cgroup = file.read().strip().rpartition(":")[2]
    shown = {"no_new_privileges": "NoNewPrivs", "seccomp": "Seccomp", "cpus": "Cpus_allowed_list"}
    return {name: fields.get(field, "").strip() for name, field in shown.items()} | {"cgroup": cgroup}
