"""Runs the chosen groups and prints their tables. Exits 1 if a target was missed."""

import argparse
import importlib
import os
import pkgutil
import platform
import sys
from collections.abc import Collection

from benchmarks import groups
from benchmarks.peers.catalog import PEERS
from benchmarks.peers.contest import PARTS
from benchmarks.report import print_table
from sup.protocol import VERSION


def _add_choice(parser: argparse.ArgumentParser, flag: str, what: str, known: Collection[str]) -> None:
    def names(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return text.split(",")

    description = f"in the group peers, only these {what}: {', '.join(known)}"
    parser.add_argument(flag, type=names, default=list(known), metavar="NAME,...", help=description)


def main() -> int:
    known = [module.name for module in pkgutil.iter_modules(groups.__path__)]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(known)}; all by default")
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it works")
    _add_choice(parser, "--beside", "peers", PEERS)
    _add_choice(parser, "--only", "measures", PARTS)
    arguments = parser.parse_args()
    for name in arguments.groups:
        if name not in known:
            parser.error(f"there is no group {name!r}; choose from {', '.join(known)}")
    is_narrowed = any(getattr(arguments, name) is not parser.get_default(name) for name in ("beside", "only"))
    if is_narrowed and "peers" not in (arguments.groups or known):
        parser.error("--beside and --only are for the group peers; name that too")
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
        group = importlib.import_module(f"{groups.__name__}.{name}")
        choices = (arguments.beside, arguments.only) if name == "peers" else ()
        missed += print_table(group.measures(arguments.quick, *choices))
    return 1 if missed else 0


sys.exit(main())
