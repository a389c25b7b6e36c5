"""Worktrees, their diff, merge and push, and the sandbox, beside plain git and bubblewrap."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.homes import private_home
from benchmarks.projects import compared, making_files, project, shell, sup
from benchmarks.report import Measure
from benchmarks.timing import command, seconds
from sup.protocol.checks import git_program
from sup.supervisor import Client
from sup.supervisor.sandbox.bubblewrap import bubblewrap

_COMMITTING = "git add -A; git commit -qm work"


def measures(quick: bool) -> Iterator[Measure]:
    small, large, batch = (20, 300, 3) if quick else (50, 20_000, 50)
    many, few = (1, 1) if quick else (9, 3)
    for files, runs in ((small, many), (large, few)):
        with private_home() as client, project(files):
            yield from _small_change(client, files, runs)
            yield from _sandbox(files, runs)
    with private_home(), project(small):
        yield from _batch(batch, few)
        yield from _large_change(large, few)


def _run(name: str, line: str, *options: str) -> float:
    return sup("run", "--name", name, "--worktree", name, *options, line) + sup("wait", name)


def _removing(name: str) -> str:
    return f"git worktree remove ../{name}; git branch -qD {name}"


def _merging(name: str) -> str:
    return f"(cd ../{name}; {_COMMITTING}); git merge -q --no-edit {name}; {_removing(name)}"


def _check_merged(name: str) -> None:
    if not os.path.exists(name) or os.path.exists(f".sup/worktrees/{name}"):
        raise RuntimeError(f"{name} was not merged, or its worktree was kept")


def _small_change(client: Client, files: int, runs: int) -> Iterator[Measure]:
    def editing(name: str) -> str:
        return f"echo {name} >> src/0/0; echo new > {name}"

    def move_base(name: str) -> None:
        shell(f"echo {name} >> src/0/1; git commit -qam other")

    def ours(number: int) -> Iterator[float]:
        shell("git push -q origin main")
        yield _run(name := f"ours{number}", editing(name))
        yield sup("diff", name)
        yield seconds(lambda: client.diff(name))
        yield command(*git_program("look"), path := os.path.abspath(f".sup/worktrees/{name}"), "", "", "1")()
        yield sup("push", name)
        Path(path, name).write_text("more\n")
        move_base(name)
        yield sup("merge", name)
        _check_merged(name)
        _run(name := f"{name}-spare", "true")
        yield sup("rm", name)

    def theirs(number: int) -> Iterator[float]:
        name = f"git{number}"
        yield shell(f"git worktree add -qb {name} ../{name}; cd ../{name}; {editing(name)}")
        yield from (shell(f"cd ../{name}; git add -N .; git diff main") for _ in range(2))
        yield shell(f"cd ../{name}; git status --porcelain; git diff --numstat main")
        yield shell(f"cd ../{name}; {_COMMITTING}; git push -q origin {name}")
        Path("..", name, name).write_text("more\n")
        move_base(name)
        yield shell(_merging(name))
        shell(f"git worktree add -qb {name} ../{name}")
        yield shell(_removing(name))

    steps = ["run --worktree and wait", "diff", "Client.diff", "an agent's look", "push", "merge", "rm"]
    return compared([f"{step}, {files} files" for step in steps], ours, theirs, runs)


def _sandbox(files: int, runs: int) -> Iterator[Measure]:
    if not shutil.which("bwrap"):
        sys.exit("cannot measure the sandbox: there is no `bwrap` on PATH")

    def committing(name: str) -> str:
        return f"echo new > {name}; {_COMMITTING}; echo more > {name}"

    def ours(number: int) -> Iterator[float]:
        _run(name := f"inside{number}", committing(name), "--sandbox")
        yield _run(name, "true", "--sandbox")
        yield sup("merge", name)
        _check_merged(name)

    def theirs(number: int) -> Iterator[float]:
        name = f"outside{number}"
        shell(f"git worktree add -qb {name} ../{name}; cd ../{name}; {committing(name)}")
        yield command(*bubblewrap(), "true")()
        yield shell(_merging(name))

    steps = ["run --sandbox and wait", "merge from a sandbox"]
    return compared([f"{step}, {files} files" for step in steps], ours, theirs, runs)


def _batch(count: int, runs: int) -> Iterator[Measure]:
    Path("../values").write_text("".join(f"{number}\n" for number in range(count)))

    def ours(_: int) -> Iterator[float]:
        options = ("--each", "../values", "-g", "batch", "--parallel", "2", "--worktree", "task{}")
        yield sup("run", *options, "true") + sup("wait", "-g", "batch")
        yield sup("clean", "--all")
        if os.path.exists(".sup/worktrees/task0"):
            raise RuntimeError("the worktrees of the batch were kept")

    def theirs(_: int) -> Iterator[float]:
        yield shell("for n in $(cat ../values); do git worktree add -qb plain$n ../plain$n; done")
        yield shell(f"for n in $(cat ../values); do {_removing('plain$n')}; done")

    return compared([f"a batch with {count} worktrees", "clean of those"], ours, theirs, runs)


def _large_change(files: int, runs: int) -> Iterator[Measure]:
    def undo() -> None:
        shell("git reset -q --hard origin/main")

    def ours(number: int) -> Iterator[float]:
        _run(name := f"ours{number}", making_files(name, files))
        yield sup("diff", name)
        yield sup("merge", name)
        _check_merged(name)
        undo()

    def theirs(number: int) -> Iterator[float]:
        name = f"git{number}"
        shell(f"git worktree add -qb {name} ../{name}; cd ../{name}; {making_files(name, files)}")
        yield shell(f"cd ../{name}; git add -N .; git diff main")
        yield shell(_merging(name))
        undo()

    return compared([f"{step} of {files} new files" for step in ("diff", "merge")], ours, theirs, runs)
