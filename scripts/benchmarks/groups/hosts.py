"""Tasks on another host beside plain `ssh`, through a real sshd in namespaces."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report import Measure

_SCRIPTS = Path(__file__).resolve().parents[2]
_SUPPORT = _SCRIPTS.parent / "tests" / "support"


def measures(quick: bool) -> Iterator[Measure]:
    sys.path.append(str(_SUPPORT))
    from cluster_launch import Unavailable, entrance

    try:
        argv = [*entrance(), sys.executable, "-m", "benchmarks.hosts.network", *["--quick"] * quick]
    except Unavailable as cause:
        sys.exit(f"cannot measure hosts: {cause}")
    environment = os.environ | {"PYTHONPATH": f"{_SCRIPTS}:{_SUPPORT}"}
    with subprocess.Popen(argv, env=environment, stdout=subprocess.PIPE) as network:
        assert network.stdout
        yield from (Measure(**json.loads(line)) for line in network.stdout)
    if network.returncode:
        raise RuntimeError("the hosts could not be measured")
