"""Implements `sup diff`."""

import math
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated

import typer

from sup.protocol.messages.worktrees import Diff
from sup.protocol.task import Task
from sup.protocol.text import cell_width, counted, fit, one_line, sample, visible
from sup.supervisor.cli.parameters import JsonOption, TaskArgument
from sup.supervisor.cli.terminal.streams import complain, is_terminal, print_json, wants_colour
from sup.supervisor.client import queries, worktrees
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.paths import as_local
from sup.supervisor.display.patch import changed_name, patch_lines
from sup.supervisor.git.diff import diff_colours, diff_pager

_RESET = "\x1b[m"
_WIDEST_BAR = 40
_NARROWEST_BAR = 10


def diff(
    id: TaskArgument,
    stat: Annotated[bool, typer.Option("--stat", help="Only count the changed lines of each file.")] = False,
    json: JsonOption = False,
) -> None:
    """Show what a task's worktree holds beyond its base.

    \b
    Example:
      sup diff login --stat
    """
    connection = Connection()
    task = queries.get(connection, id)
    found = worktrees.diff(connection, task, stat=stat)
    tell_whose_repository(task)
    if not found["base_recorded"]:
        complain(
            f"no base is recorded, or that branch is gone, so this compares with your branch {found['base']}"
        )
    for name in found["repositories"]:
        complain(f"{one_line(name)} is a repository of its own, so its files are left out")
    for name in found["unreadable"]:
        complain(f"{one_line(name)} cannot be read, so its files are left out")
    if names := found["left_out"]:
        complain(
            f"left out {sample(list(map(one_line, names)), 'new file')} of a check or a merge; `git add` takes one"
        )
    if names := found.get("ignored", []):
        files = sample(list(map(one_line, names)), "ignored file")
        complain(f"left out {files}, which the check sees and the base will lack; `git add -f` takes one")
    if json:
        print_json(found)
    elif not is_terminal():
        _print_in_pipe(found, stat)
    elif not found["files"]:
        complain(f"the worktree holds nothing beyond {found['base']}")
    else:
        # A far worktree's path means nothing here, and its host must not choose whose pager is run.
        path = "/" if task.is_far else as_local(found["worktree_path"])
        colours = diff_colours(path) if wants_colour() else {}
        _page(_stat_lines(found, colours) if stat else _painted_patch(found, colours), diff_pager(path))


def tell_whose_repository(task: Task) -> None:
    if task.is_far and task.worktree_path and not task.snapshot:
        complain(
            f"this acts on the repository on {task.host}, and not on yours, since {task.id} had no --sync"
        )


def _print_in_pipe(found: Diff, stat: bool) -> None:
    if stat:
        sys.stdout.writelines(f"{line}\n" for line in _stat_lines(found, {}))
        return
    for file in found["files"]:
        sys.stdout.buffer.write((file["patch"] or "").encode("utf-8", "surrogateescape"))


def _painted(text: str, colour: str | None) -> str:
    return f"{colour}{text}{_RESET}" if colour and text else text


def _painted_patch(found: Diff, colours: Mapping[str, str]) -> Iterator[str]:
    """Colours the patch here, because in git's own output a file's escape sequences look just like git's."""
    for file in found["files"]:
        for line in patch_lines(file):
            yield _painted(visible(line.text), colours.get(line.kind))


def _stat_lines(found: Diff, colours: Mapping[str, str]) -> Iterator[str]:
    if not (files := found["files"]):
        return
    most = max(file["added"] + file["removed"] for file in files)
    digits = max(len(str(most)), len("Bin") if any(file["binary"] for file in files) else 0)
    names = [one_line(changed_name(file, "=>")) for file in files]
    name_width, bar_width = max(map(cell_width, names)), _WIDEST_BAR
    if is_terminal():
        room = shutil.get_terminal_size().columns - digits - len("  |   ")
        name_width = max(min(name_width, room - _NARROWEST_BAR), 1)
        bar_width = max(min(bar_width, room - name_width), 1)
    scale = min(1.0, bar_width / max(most, 1))
    for file, whole_name in zip(files, names, strict=True):
        name = fit(whole_name, name_width)
        count = "Bin" if file["binary"] else file["added"] + file["removed"]
        bar = _painted("+" * math.ceil(file["added"] * scale), colours.get("new"))
        bar += _painted("-" * math.ceil(file["removed"] * scale), colours.get("old"))
        yield f" {name}{' ' * (name_width - cell_width(name))} | {count:>{digits}} {bar}".rstrip()
    totals = f"{counted(found['added'], 'insertion')}(+), {counted(found['removed'], 'deletion')}(-)"
    yield f" {counted(len(files), 'file')} changed, {totals}"


def _page(lines: Iterable[str], pager: str | None) -> None:
    """Shows the lines as git would, in a pager that outlasts Ctrl-C."""
    text = "".join(f"{line}\n" for line in lines)
    if pager:
        environment = {"LESS": "FRX", "LV": "-c", **os.environ}
        signal.signal(signal.SIGINT, lambda *_: None)
        data = text.encode(sys.stdout.encoding, "backslashreplace")
        # The shell gives 127 for a pager that is not installed, and git then does without one too.
        if subprocess.run(pager, shell=True, input=data, env=environment).returncode != 127:
            return
    sys.stdout.write(text)
