"""Repositories to measure in, and comparisons of steps that must come in their order."""

import contextlib
import os
import shlex
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

from benchmarks.homes import SUP
from benchmarks.report import Measure
from benchmarks.timing import command

# Takes the number of the round, and gives the time of each step. It leaves the project as ready for another round.
Steps = Callable[[int], Iterator[float]]

_GIT_SETTINGS = "[user]\nname = bench\nemail = bench@localhost\n[gc]\nauto = 0\n[maintenance]\nauto = false\n"


def shell(line: str) -> float:
    return command("sh", "-ec", line)()


def sup(*words: str) -> float:
    """The merge's id and the like go to stderr, which is shown only if the command fails."""
    return shell(
        f'errors=$({shlex.join([SUP, *words])} 2>&1 >/dev/null) || {{ echo "$errors" >&2; exit 1; }}'
    )


def making_files(folder: str, count: int) -> str:
    """A shell line that writes small files, 25 to a folder. Their content depends on their names."""
    program = (
        f'BEGIN {{ for (i = 0; i < {count}; i++) {{ name = "{folder}/" int(i / 25) "/" i; '
        "for (k = 0; k < 20; k++) print name, k > name; close(name) } }"
    )
    return f"seq 0 {(count - 1) // 25} | sed 's,^,{folder}/,' | xargs mkdir -p; awk '{program}'"


@contextlib.contextmanager
def project(files: int) -> Iterator[None]:
    """Makes the cwd a checkout with so many files and a remote. The folder above it is scratch space."""
    with tempfile.TemporaryDirectory(dir=os.getcwd()) as root:
        Path(root, "gitconfig").write_text(_GIT_SETTINGS)
        Path(root, "project").mkdir()
        ours = {"GIT_CONFIG_GLOBAL": f"{root}/gitconfig", "GIT_CONFIG_NOSYSTEM": "1"}
        with mock.patch.dict(os.environ, ours), contextlib.chdir(f"{root}/project"):
            shell(f"git init -qb main; {making_files('src', files)}; echo out > .gitignore")
            shell("git -c core.bigFileThreshold=1 add .; git commit -qm first")
            shell('git clone -q --bare . ../origin; git remote add origin "$PWD/../origin"; git fetch -q')
            yield


def compared(names: list[str], ours: Steps, theirs: Steps, runs: int) -> Iterator[Measure]:
    """The median of each step. The two sides take turns at going first."""
    rounds: dict[Steps, list[list[float]]] = {ours: [], theirs: []}
    for number in range(runs):
        for side in (ours, theirs) if number % 2 else (theirs, ours):
            rounds[side].append(list(side(number)))
    for name, *sides in zip(names, *(zip(*each, strict=True) for each in rounds.values()), strict=True):
        yield Measure(name, "s", statistics.median(sides[0]), statistics.median(sides[1]))
