"""Settles which GPUs a new task may get, or says why it could never get what it asks for."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from sup.protocol.errors import TASK, Code, SupError
from sup.protocol.gpus import VISIBLE_VARIABLE
from sup.protocol.job_checks import check_gpus, invalid
from sup.protocol.jobspec import GpuSight, GpuWish, JobSpec
from sup.protocol.text import counted
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.model.gpus import sharing_with
from sup.supervisor.daemon.model.row import Row

_ASKS_SLURM = re.compile(r"--gres=|--gpus|-G")


def with_gpus(call: Call, spec: JobSpec, variables: Mapping[str, str]) -> JobSpec:
    sight, spec = spec.gpu_sight or GpuSight(None, None), replace(spec, gpu_sight=None, gpu_wish=None)
    amount = None if spec.gpus is None else check_gpus(spec.gpus)
    if spec.is_for_slurm:
        return _for_slurm(spec, amount) if amount else spec
    parent = None if spec.no_parent else call.caller
    shared = sharing_with(parent) if parent and parent.has_processes else None
    # A child that has been pointed at other GPUs, or at none, has no use for its parent's.
    if shared and set(pinned := _entries(variables) or ("",)) <= set(shared.choices):
        shared = replace(shared, amount=min(shared.amount, len(pinned)), choices=pinned)
    else:
        shared = None
    if amount is None:
        return replace(spec, gpu_wish=None if spec.sandbox else shared)
    if not shared:
        return replace(spec, gpu_wish=GpuWish(amount, _choices(call, amount, sight)))
    if amount > shared.amount:
        cause = f"--gpus {amount:g} is more than the {shared.amount:g} that it may have of its parent {call.asker}"
        raise SupError(Code.LIMIT, f"{cause}; ask for less, or give the parent more, or none at all")
    return replace(spec, gpu_wish=replace(shared, amount=amount, is_shared=False))


def _entries(variables: Mapping[str, str]) -> tuple[str, ...] | None:
    given = variables.get(VISIBLE_VARIABLE)
    return None if given is None else tuple(dict.fromkeys(map(str.strip, given.split(","))))


def within_pool(call: Call, old: Row) -> GpuWish | None:
    """Gives an earlier task's wish without the GPUs that the settings have lost since."""
    if not (wish := old.spec.gpu_wish) or (pool := call.settings.gpus) is None:
        return wish
    choices = tuple(each for each in wish.choices if each in pool)
    if len(choices) < math.ceil(wish.amount):
        cause = f"gpus in {call.config} leaves too few of the GPUs that {TASK} may have ({', '.join(wish.choices)})"
        raise SupError(Code.LIMIT, f"{cause}; start it anew with `sup run`", old.task)
    return replace(wish, choices=choices)


def check_gpus_still_allowed(call: Call, row: Row, variables: Mapping[str, str]) -> None:
    """Refuses a restart that might land on a GPU which the user has ruled out since."""
    if not (wish := within_pool(call, row)):
        return
    cause = f"{TASK} may get any of the GPUs {', '.join(wish.choices)}"
    if row.spec.gpu_wish and wish != row.spec.gpu_wish and row.origin.config != call.config:
        cause = f"{TASK} goes by the settings in {row.origin.config}, and not by gpus in {call.config}"
        raise SupError(Code.LIMIT, f"{cause}; `sup rerun {TASK}` keeps to yours", row.task)
    if VISIBLE_VARIABLE not in row.spec.env and not set(wish.choices) <= set(
        _entries(variables) or wish.choices
    ):
        cause += f", whatever your {VISIBLE_VARIABLE} says"
        raise SupError(Code.LIMIT, f"{cause}; unset that, or start it anew with `sup run`", row.task)


def _choices(call: Call, amount: float, sight: GpuSight) -> tuple[str, ...]:
    pool = sight.listed if call.settings.gpus is None else call.settings.gpus
    if pool is None:
        remedy = (
            f"list them in {call.config}, as in gpus = [0, 1], or run it on a host that has some, with --on"
        )
        raise SupError(Code.UNSUPPORTED, f"there is no nvidia-smi on PATH, so sup knows of no GPU; {remedy}")
    if unknown := [each for each in pool if sight.listed is not None and each not in sight.listed]:
        raise SupError(
            Code.SETTINGS,
            f"{call.config}: gpus has {unknown[0]}, which nvidia-smi does not list; take it out",
        )
    choices = tuple(each for each in pool if sight.visible is None or each in sight.visible)
    if len(choices) < math.ceil(amount):
        cause = f"--gpus {amount:g} can never be met, since sup has {counted(len(pool), 'GPU')} here"
        if len(choices) < len(pool):
            raise SupError(
                Code.LIMIT,
                f"{cause} and your {VISIBLE_VARIABLE} allows {len(choices)} of them; unset that, or ask for fewer",
            )
        raise SupError(
            Code.LIMIT,
            f"{cause}; ask for fewer"
            + (f", or add to gpus in {call.config}" if pool != sight.listed else ""),
        )
    return choices


def _for_slurm(spec: JobSpec, amount: float) -> JobSpec:
    """Asks for them on one node, where Slurm's own `--gpus` might spread them over several."""
    if amount < 1:
        raise invalid(
            "Slurm gives out whole GPUs; use --gpus 1, or ask for your cluster's shards with --sbatch"
        )
    if other := next(filter(_ASKS_SLURM.match, spec.sbatch or ()), None):
        raise invalid(f"--gpus would overrule {other} in --sbatch; ask for the GPUs in one of them")
    return replace(spec, sbatch=[*(spec.sbatch or ()), f"--gres=gpu:{amount:g}"])
