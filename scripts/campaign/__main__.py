"""The first process of the campaign's namespaces: builds the sandbox, starts the conductor, reaps orphans."""

import argparse
import os
import shutil
import signal
import sys
from pathlib import Path

from campaign import sandbox
from campaign.processes import everyone


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/chaos",
        description="Runs mixed work under faults. Exits 1 if sup broke a promise.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--tasks", type=_count, default=1000, help="how many to start, sub-agents not counted")
    add("--faults", type=_count, default=100, help="how many to inject")
    add("--seed", type=_count, default=1, help="fixes the work and the order of the faults")
    add("--patience", type=_count, default=60, help="seconds without progress that count as a hang")
    add("--source", type=Path, default=Path(__file__).parents[2], help="the checkout to install")
    add("--keep", type=Path, help="a new directory for a copy of the ledger and the home")
    arguments = parser.parse_args()
    if not all((arguments.source / folder).is_dir() for folder in sandbox.FOLDERS):
        parser.error(f"{arguments.source} is not a checkout of sup")
    if not arguments.patience:
        parser.error("--patience must be at least 1")
    if arguments.keep and arguments.keep.exists():
        parser.error(f"{arguments.keep} exists; name a new directory")
    return arguments


def main() -> int:
    arguments = _arguments()
    if os.getpid() != 1:
        sys.exit("the campaign kills processes by name, so it runs only through scripts/chaos")
    keep = arguments.keep and arguments.keep.resolve()
    with sandbox.entered(arguments.source.resolve()) as environment:
        plan = (arguments.tasks, arguments.faults, arguments.seed, arguments.patience)
        python = os.path.abspath(sandbox.PYTHON)
        conductor = os.posix_spawn(python, [python, "-m", "campaign.conductor", *map(str, plan)], environment)
        try:
            while (ended := os.wait())[0] != conductor:
                pass
        finally:
            for process in everyone():  # of this namespace, before their files go
                if process.pid != 1:
                    process.send(signal.SIGKILL)
        if keep:
            for name in ("ledger", sandbox.HOME):
                shutil.copytree(name, keep / name, ignore=shutil.ignore_patterns("socket"))
    return os.waitstatus_to_exitcode(ended[1])


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
