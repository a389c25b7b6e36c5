"""Runs the chosen groups and prints their tables. Exits 1 if a target was missed."""

import argparse
import importlib
import os
import pkgutil
import platform
import sys

from benchmarks import groups
from benchmarks.report import print_table
from sup.protocol import VERSION


def main() -> int:
    known = [module.name for module in pkgutil.iter_modules(groups.__path__)]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(known)}; all by default")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it works")
    arguments = parser.parse_args()
    for name in arguments.groups:
        if name not in known:
            parser.error(f"there is no group {name!r}; choose from {', '.join(known)}")
    if sys.platform != "linux":
        parser.error("the benchmarks read /proc, so they need Linux")
    print(
        f"sup {VERSION}, Python {platform.python_version()}, {platform.system()} {platform.machine()}, "
        f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}"
    )
    if arguments.quick:
        print("Quick sizes: these figures are not the ones that the targets are about.")
    missed = 0
    for name in arguments.groups or known:
        print(f"\n{name}", flush=True)
        missed += print_table(importlib.import_module(f"{groups.__name__}.{name}").measures(arguments.quick))
    return 1 if missed else 0


sys.exit(main())
