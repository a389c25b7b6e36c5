"""Turns Slurm's `--array` into a batch. Only the caller's side can, since it numbers the tasks."""

import os
import re
from dataclasses import replace
from typing import NamedTuple

from sup.protocol.errors import tell_user
from sup.protocol.hosts import far_host
from sup.protocol.job_checks import invalid
from sup.protocol.job_script import script_of
from sup.protocol.jobspec import JobSpec, RunOptions
from sup.protocol.messages.groups import ListGroups
from sup.protocol.messages.hosts import ListHosts
from sup.protocol.sbatch import Option, options_in_variables
from sup.protocol.slurm_checks import with_request_checked
from sup.protocol.slurm_request import INDEX_VARIABLE, SlurmRequest
from sup.protocol.task import DEFAULT_GROUP, SLURM
from sup.protocol.template import BatchLine, Template, check_count
from sup.supervisor.client.batch_lines import Source
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.paths import as_local
from sup.supervisor.client.submit import Command, job_spec, variables_of
from sup.supervisor.client.template import template_of

_INDEX = "index"
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?", re.ASCII)


class Array(NamedTuple):
    text: str
    indexes: list[int]
    limit: int  # So many may run at once. It is 0 for any number.

    def parallel(self, connection: Connection, given: int | None, options: RunOptions) -> int | None:
        """Lets a group that exists have its own limit, unless the array has one. A new group has the array's."""
        if given is not None:
            return given
        if self.limit or (name := options.get("group")) is None:
            return self.limit
        host = far_host(options.get("on"))
        is_known = any(
            (each["name"], each.get("host")) == (name, host) for each in connection.call(ListGroups())
        )
        return None if is_known or name == DEFAULT_GROUP else 0

    def plan(self, command: Command, options: RunOptions) -> tuple[Template, list[BatchLine]]:
        first, *others = self.indexes
        step = others[0] - first if others else 1
        is_even = self.indexes == list(range(first, self.indexes[-1] + 1, step))
        variables = {
            INDEX_VARIABLE: f"{{{_INDEX}}}",
            "SLURM_ARRAY_TASK_COUNT": str(len(self.indexes)),
            "SLURM_ARRAY_TASK_MIN": str(first),
            "SLURM_ARRAY_TASK_MAX": str(self.indexes[-1]),
            "SLURM_ARRAY_TASK_STEP": str(step if is_even else 1),
        }
        source = Source(None, {_INDEX: self.indexes})
        template = template_of(command, options | {"env": variables_of(options) | variables}, source)
        template.check_size(lines := source.lines())
        return replace(template, job=replace(template.job, array=self.text)), lines


def read_array(option: Option) -> Array:
    ranges, has_limit, limit = option.value.partition("%")
    fault = invalid(
        f"--array in {option.source} cannot be {option.value!r}; write it as in 0-15, 1,3,7 or 0-99:2%4"
    )
    if has_limit and not re.fullmatch(r"[0-9]{1,9}", limit):
        raise fault
    indexes: set[int] = set()
    for part in ranges.removeprefix("[").removesuffix("]").split(","):
        if not (found := _RANGE.fullmatch(part)) or not (step := int(found[3] or 1)):
            raise fault
        if not (span := range(int(found[1]), int(found[2] or found[1]) + 1, step)):
            raise fault
        check_count(len(span))
        indexes.update(span)
        check_count(len(indexes))
    return Array(option.value, sorted(indexes), int(limit or 0))


def _is_slurm_host(connection: Connection, name: str) -> bool:
    return any(host["slurm"] for host in connection.call(ListHosts()) if host["name"] == name)


def check_own_script(connection: Connection, job: JobSpec, directory: str) -> None:
    """Serves a batch with `--sync`, whose host has no file of the snapshot until the first task's turn comes."""
    if _is_slurm_host(connection, job.host or ""):
        here = replace(job, host=None, cwd=directory, sbatch=job.sbatch or [])
        for notice in with_request_checked(here, {}, is_batch=True).notices:
            tell_user(notice)


def array_of(connection: Connection, command: Command, options: RunOptions) -> Array | None:
    """Gives the array that a job for Slurm asks for. For a host it goes by the caller's own copy of the script."""
    on = options.get("on")
    if not (on == SLURM or far_host(on)):
        return None
    spec = job_spec(command, options)
    variables = spec.env if spec.host else dict(os.environ) | spec.env
    # The directory on a host is most often a copy of the caller's.
    given = os.fsdecode(options.get("cwd") or ".")
    is_hosts = given.startswith(("/", "~")) and not options.get("sync")
    directory = as_local(spec.cwd) if not spec.host else "." if is_hosts else os.path.expanduser(given)
    script = script_of(spec.command, directory, variables.get("PATH"))
    above = [*options_in_variables(variables), *map(Option, spec.sbatch or ())]
    if not (script and script.has_options) and not SlurmRequest(above).find("array"):
        return None
    if spec.host and not _is_slurm_host(connection, spec.host):
        return None
    option = SlurmRequest([*(script.options() if script else ()), *above]).find("array")
    return option and read_array(option)
