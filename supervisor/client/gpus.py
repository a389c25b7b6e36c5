"""Finds out which GPUs a caller has and may use, so that the supervisor need not wait for `nvidia-smi` to refuse."""

import functools
import os
import subprocess
import time
from collections.abc import Mapping

from sup.protocol.errors import Code, SupError
from sup.protocol.gpus import (
    BUS_ORDER,
    ORDER_VARIABLE,
    QUERY,
    QUERY_PATIENCE,
    VISIBLE_VARIABLE,
    Gpu,
    read_listing,
)
from sup.protocol.jobspec import GpuSight

_LISTING_LIFE = 10


def sight_of(own_variables: Mapping[str, str]) -> GpuSight:
    variables = {**os.environ, **own_variables}
    listed = _listing(variables.get("PATH", os.defpath), int(time.monotonic() / _LISTING_LIFE))
    given = variables.get(VISIBLE_VARIABLE)
    if given and "{" in given:
        cause = f"--gpus chooses each task's GPUs, and so does a placeholder in {VISIBLE_VARIABLE}"
        raise SupError(Code.INVALID, f"{cause}; leave out one of them")
    visible = None if given is None else _visible(given, listed, variables.get(ORDER_VARIABLE) == BUS_ORDER)
    return GpuSight(None if listed is None else [gpu.id for gpu in listed], visible)


@functools.lru_cache(maxsize=1)
def _listing(path: str, period: int) -> list[Gpu] | None:
    """Is remembered for a period, since a host is handed a batch's tasks one by one."""
    try:
        done = subprocess.run(
            QUERY,
            env={**os.environ, "PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=QUERY_PATIENCE,
        )
        listed = read_listing(done.returncode, done.stdout, done.stderr)
    except FileNotFoundError:
        return None
    except (OSError, subprocess.TimeoutExpired) as error:
        listed = str(error)
    if isinstance(listed, str):
        raise SupError(
            Code.START_FAILED,
            f"nvidia-smi lists no GPU: {listed.rstrip('.')}; mend that, or leave out --gpus",
        )
    return listed


def _visible(given: str, listed: list[Gpu] | None, is_by_bus: bool) -> list[str]:
    """Reads the variable as CUDA does, which stops at the first entry that names no GPU."""
    found, has_numbers = list[str](), False
    for entry in map(str.strip, given.split(",")):
        if is_number := entry.isdecimal():
            ids = (
                [str(int(entry))]
                if listed is None
                else [gpu.id for gpu in listed if gpu.id == str(int(entry))]
            )
        else:
            ids = [gpu.id for gpu in listed or () if entry.startswith("GPU-") and gpu.uuid.startswith(entry)]
        if len(ids) != 1:
            break
        found, has_numbers = [*found, *ids], has_numbers or is_number
    is_mixed = listed and len({gpu.name for gpu in listed}) > 1 and len(set(found)) < len(listed)
    if has_numbers and is_mixed and not is_by_bus:
        raise SupError(
            Code.INVALID,
            f"the GPUs here differ, so CUDA may mean others by {VISIBLE_VARIABLE}={given} than nvidia-smi "
            f"does; set {ORDER_VARIABLE}={BUS_ORDER} too, or name them by the UUIDs of `nvidia-smi -L`",
        )
    return found
