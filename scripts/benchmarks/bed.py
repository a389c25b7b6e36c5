"""Runs a part of a group inside the namespaces of the cluster tests, and carries its measures out of them."""

import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report import Measure

_SCRIPTS = Path(__file__).resolve().parents[1]
_SUPPORT = _SCRIPTS.parent / "tests" / "support"


def tell(measure: Measure) -> None:
    print(json.dumps(dataclasses.asdict(measure)), file=sys.__stdout__, flush=True)


def measures_of(module: str, subject: str, quick: bool) -> Iterator[Measure]:
    """Gives what the module tells. It can import all of tests/support."""
    sys.path.append(str(_SUPPORT))
    from cluster_launch import Unavailable, entrance

    try:
        argv = [*entrance(), sys.executable, "-m", module, *["--quick"] * quick]
    except Unavailable as cause:
        sys.exit(f"cannot measure {subject}: {cause}")
    environment = os.environ | {"PYTHONPATH": f"{_SCRIPTS}:{_SUPPORT}"}
    with subprocess.Popen(argv, env=environment, stdout=subprocess.PIPE) as inside:
        assert inside.stdout
        yield from (Measure(**json.loads(line)) for line in inside.stdout)
    if inside.returncode:
        raise RuntimeError(f"{subject} could not be measured")
