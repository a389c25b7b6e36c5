"""Gives a new job what the caller's settings have under `[hosts.NAME]` for the place where it is to run."""

from dataclasses import replace

from sup.protocol.errors import Code, SupError
from sup.protocol.hosts import HostSettings
from sup.protocol.jobspec import JobSpec
from sup.protocol.task import SLURM, Role
from sup.protocol.text import likely
from sup.supervisor.daemon.handlers.call import Call


def settings_of_host(call: Call, name: str) -> HostSettings:
    entries, hosts = call.settings.hosts, call.far_hosts.by_name
    if name not in entries and (slip := likely(name, entries.keys() - {*hosts, SLURM})):
        notice = f"[hosts.{slip}] in {call.config} names no host; did you mean [hosts.{name}]?"
        call.notices += [] if notice in call.notices else [notice]
    entry = entries.get(name, HostSettings())
    if entry.sbatch and name in hosts and not hosts[name].stored.destination.slurm:
        raise SupError(
            Code.SETTINGS,
            f"{call.config}: hosts.{name}.sbatch is for Slurm, and {name} runs its tasks itself; take it out, "
            f"or add a login node again with `sup host add {name} --slurm`",
        )
    return entry


def with_host_settings(call: Call, spec: JobSpec, relayed: HostSettings | None = None) -> JobSpec:
    """A mirrored home leaves a job as it is, unless its relay brings the settings of the user's machine."""
    if call.parts.is_mirrored and not spec.host:
        entry = relayed if call.is_relay else None
    else:
        name = spec.host or (SLURM if spec.is_for_slurm else None)
        entry = settings_of_host(call, name) if name else None
    if entry is None or spec.role not in (None, Role.CHECK):
        return spec
    return replace(spec, host_setup=entry.setup, default_sbatch=entry.sbatch)
