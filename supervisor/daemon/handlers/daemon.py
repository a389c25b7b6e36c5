"""Requests about the supervisor itself."""

import os
import resource

from sup.protocol.jsonvalues import Json
from sup.supervisor.daemon.handlers.call import Call

_SHOWN_LIMITS = ("NOFILE", "NPROC", "AS", "CPU", "FSIZE", "CORE", "STACK", "MEMLOCK")


def status(call: Call) -> Json:
    supervisor = call.supervisor
    hard_limits = {
        name.lower(): resource.getrlimit(getattr(resource, "RLIMIT_" + name))[1] for name in _SHOWN_LIMITS
    }
    return supervisor.lock.note | {
        "home": supervisor.home.path,
        "socket": supervisor.home.socket,
        "fork_server_pid": supervisor.spares.server.pid if supervisor.spares.server else None,
        "live_tasks": sum(row.task.live for row in call.table.active.values()),
        "niceness": os.nice(0),
        "groups": os.getgroups(),
        "hard_limits": {
            name: None if limit == resource.RLIM_INFINITY else limit for name, limit in hard_limits.items()
        },
        "sandbox": _sandbox(),
    }


def _sandbox() -> dict[str, str]:
    """What tasks inherit from whoever started the supervisor, and cannot shed."""
    if not os.path.exists("/proc/self/status"):
        return {}
    with open("/proc/self/status") as file:
        fields = dict(line.partition(":")[::2] for line in file)
    with open("/proc/self/cgroup") as file:
        cgroup = file.read().strip().rpartition(":")[2]
    shown = {"no_new_privileges": "NoNewPrivs", "seccomp": "Seccomp", "cpus": "Cpus_allowed_list"}
    return {name: fields.get(field, "").strip() for name, field in shown.items()} | {"cgroup": cgroup}


def stop(call: Call) -> Json:
    call.supervisor.stop()
    return status(call)
