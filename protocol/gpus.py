"""Says how sup asks `nvidia-smi` about GPUs, and how CUDA is told which to use. A GPU is known by its index there."""

import csv
from typing import NamedTuple

VISIBLE_VARIABLE, ORDER_VARIABLE, BUS_ORDER = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "PCI_BUS_ID"
QUERY = [
    "nvidia-smi",
    "--query-gpu=index,uuid,memory.used,memory.total,name",
    "--format=csv,noheader,nounits",
]
# Without a persistence daemon, the driver takes some seconds to wake a machine's GPUs.
QUERY_PATIENCE = 30.0


class Gpu(NamedTuple):
    id: str
    uuid: str
    is_in_use: bool  # A GPU that shares the machine's memory reports none, and so never is.
    name: str


def read_listing(code: int | None, output: bytes, errors: bytes) -> list[Gpu] | str:
    """Gives the GPUs, or else what has gone wrong. `nvidia-smi` prints most of its complaints on stdout."""
    lines = output.decode(errors="replace").splitlines()
    rows = [row for row in csv.reader(lines, skipinitialspace=True) if len(row) >= 5 and row[0].isdecimal()]
    # It exits with an error if one GPU has fallen off the bus, and still lists the others.
    if rows or (code == 0 and not output.strip()):
        return [
            Gpu(
                id,
                uuid,
                used.isdecimal() and total.isdecimal() and 10 * int(used) > int(total),
                ",".join(name),
            )
            for id, uuid, used, total, *name in rows
        ]
    said = next(filter(str.strip, [*lines, *errors.decode(errors="replace").splitlines()]), "it said nothing")
    return "it did not answer" if code is None else said.strip()[:200]


def variables_for(gpus: tuple[str, ...]) -> dict[str, str]:
    """CUDA numbers the fastest GPU first unless it is told otherwise, and `nvidia-smi` goes by the bus."""
    return {VISIBLE_VARIABLE: ",".join(gpus), ORDER_VARIABLE: BUS_ORDER}
