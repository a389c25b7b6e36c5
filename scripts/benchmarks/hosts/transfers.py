"""Times `--sync`, `sup get` and the removal of a far task, beside git and tar through the same kind of `ssh`."""

import os
import shlex
from collections.abc import Iterator, Sequence

from benchmarks.projects import compared, making_files, project, shell, sup
from benchmarks.report import Measure


def measures(ssh: Sequence[str], quick: bool) -> Iterator[Measure]:
    """Unlike `sup get`, tar does not wait until the disk has the files."""
    small, large, size = (20, 300, 10**7) if quick else (50, 20_000, 6 * 10**8)
    many, few = (1, 1) if quick else (9, 3)
    for files, runs in ((small, many), (large, few)):
        with project(files):
            yield from _round_trip(shlex.join(ssh), files, runs)
    with project(small):
        yield from _large_file(shlex.join(ssh), size, few)


def _run(line: str) -> float:
    return sup("run", "--on", "box", "--sync", line) + sup("wait", "last")


def _round_trip(ssh: str, files: int, runs: int) -> Iterator[Measure]:
    def ours(number: int) -> Iterator[float]:
        shell(making_files(f"ours{number}", files))
        yield _run("true")
        sup("rm", "last")
        shell(f"rm -r ours{number}")
        _run(making_files("out", files))
        yield sup("get", "last")
        _check_has_come(f"out/0/{min(files, 25) - 1}")
        yield sup("rm", "last")
        shell(f"rm -r out; echo ours{number} >> src/0/0; git commit -qam edit")
        yield _run("true")
        sup("rm", "last")

    def theirs(number: int) -> Iterator[float]:
        shell(making_files(f"tar{number}", files))
        yield shell(f"tar c src tar{number} | {ssh} box 'mkdir copy; tar x -C copy'")
        shell(f"rm -r tar{number}; {ssh} box {shlex.quote(f'cd copy; rm -r tar{number}; {making}')}")
        yield shell(f"{ssh} box tar c -C copy out | tar x")
        yield shell(f"{ssh} box rm -r copy")
        shell(f"rm -r out; echo git{number} >> src/0/0; git commit -qam edit")
        yield shell(f"{pushing}; {ssh} box git -C pushed worktree add -qd ../copy main")
        shell(f"{ssh} box git -C pushed worktree remove ../copy")

    making, pushing = (
        making_files("out", files),
        f"GIT_SSH_COMMAND={shlex.quote(ssh)} git push -q box:pushed main",
    )
    shell(f"{ssh} box 'rm -rf pushed; git init -q --bare pushed'; {pushing}")
    _run("true")
    steps = [
        f"--sync of {files} untracked files, beside tar",
        f"get of {files} files, beside tar",
        "rm of that task, beside ssh rm",
        f"--sync of {files} files, beside git push",
    ]
    return compared(steps, ours, theirs, runs)


def _large_file(ssh: str, size: int, runs: int) -> Iterator[Measure]:
    making = f"head -c {size} /dev/zero > large"

    def ours(_: int) -> Iterator[float]:
        yield sup("get", "last")
        _check_has_come("large")
        os.remove("large")

    def theirs(_: int) -> Iterator[float]:
        yield shell(f"{ssh} box cat large > large; sync large")
        os.remove("large")

    shell(f"{ssh} box '{making}'")
    _run(making)
    return compared([f"get of {size / 1e6:g} MB, beside ssh cat"], ours, theirs, runs)


def _check_has_come(name: str) -> None:
    if not os.path.getsize(name):
        raise RuntimeError(f"{name} has come empty")
