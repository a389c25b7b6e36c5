"""The first process of the campaign's namespaces: builds the sandbox, starts the conductor, reaps orphans."""

import argparse
import os
import shutil
import signal
import sys
from pathlib import Path

from campaign import sandbox
from campaign.processes import everyone

_MOST_PATIENCE = 86400
_MOST_FAR = 90


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at most 18 digits")
    return int(text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/chaos", description="Runs mixed work under faults. Exits 1 if sup broke a promise."
    )
    numbers = (
        ("--tasks", 1000, "how many to start at least, sub-agents not counted"),
        ("--faults", 100, "how many to inject"),
        ("--far", 25, "the percentage of shell jobs that go to another host; with 0 there is none"),
        ("--seed", 1, "fixes the work and the order of the faults"),
        ("--patience", 60, "seconds without progress or a new fault that count as a hang"),
    )
    add = parser.add_argument
    for flag, default, what in numbers:
        add(flag, type=_count, default=default, metavar="N", help=f"{what} ({default})")
    add(
        "--source",
        type=Path,
        default=Path(__file__).parents[2],
        metavar="DIR",
        help="the checkout to test (this one)",
    )
    add("--keep", type=Path, metavar="DIR", help="a new directory for a copy of the ledger and the homes")
    arguments = parser.parse_args()
    if not all((arguments.source / folder).is_dir() for folder in sandbox.FOLDERS):
        parser.error(f"{arguments.source} is not a checkout of sup")
    if not 1 <= arguments.patience <= _MOST_PATIENCE:
        parser.error(f"--patience must be from 1 to {_MOST_PATIENCE}")
    if arguments.far > _MOST_FAR:
        parser.error(f"--far must be from 0 to {_MOST_FAR}, since some faults need a local task")
    if arguments.keep:
        try:
            arguments.keep.mkdir(parents=True)  # now, so that a bad path does not cost a whole run
        except OSError as error:
            parser.error(f"cannot make {arguments.keep}: {error.strerror}; name a new directory")
    return arguments


def _end_all_others() -> None:
    """Of this namespace. Again and again, since the supervisor and the fork server start each other."""
    while others := [process for process in everyone() if process.pid != 1]:
        for process in others:
            process.send(signal.SIGKILL)


def main() -> int:
    arguments = _arguments()
    if os.getpid() != 1:
        sys.exit("the campaign kills processes by name, so it runs only through scripts/chaos")
    keep = arguments.keep and arguments.keep.resolve()
    with sandbox.entered(arguments.source.resolve()) as environment:
        plan = (arguments.tasks, arguments.faults, arguments.far, arguments.seed, arguments.patience)
        python = os.path.abspath(sandbox.PYTHON)
        conductor = os.posix_spawn(python, [python, "-m", "campaign.conductor", *map(str, plan)], environment)
        try:
            while (ended := os.wait())[0] != conductor:
                pass
        finally:
            _end_all_others()
            for name in ("ledger", sandbox.HOME) if keep else ():
                shutil.copytree(name, keep / name, ignore=shutil.ignore_patterns("socket"))
            for home in Path(sandbox.HOSTS).glob("*/home/.sup-far/*/home") if keep else ():
                shutil.copytree(home, keep / "far-home", ignore=shutil.ignore_patterns("socket"))
    return os.waitstatus_to_exitcode(ended[1])


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
