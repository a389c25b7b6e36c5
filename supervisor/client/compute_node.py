"""Keeps a command inside a Slurm job from starting a supervisor on the node, where it would lock the user out."""

import os

from sup.protocol.errors import Code, SupError
from sup.protocol.home import Home


def check_outside_job(home: Home) -> None:
    """Raises inside a job, if the home is one from which jobs are submitted."""
    if os.path.exists(home.slurm_mark) and _is_inside_job():
        raise SupError(
            Code.FOREIGN_HOME,
            f"this runs inside a Slurm job, and {home.path} belongs to a supervisor outside it; "
            "run sup on the login node, or set SUP_HOME to a directory of this job's own",
        )


def _is_inside_job() -> bool:
    # The shell of `salloc` has a job's id too, but stays on the login node, and lacks this variable.
    if "SLURMD_NODENAME" in os.environ:
        return True
    import psutil  # Few commands need it, and each would pay for the import.

    try:
        return any(parent.name().startswith("slurmstepd") for parent in psutil.Process().parents())
    except psutil.Error:
        return False
