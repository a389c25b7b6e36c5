"""Lays a worktree's changes out as a document: a list of the files, and then each file's patch."""

import bisect
import functools
from collections.abc import Iterator

from textual.strip import Strip

from sup.protocol.messages.worktrees import Diff, FileDiff
from sup.protocol.text import counted, shortened
from sup.supervisor.display.patch import PatchLine, changed_name, patch_lines
from sup.supervisor.ui.drawing.document import Document, Drawn
from sup.supervisor.ui.drawing.theme import (
    ADDED,
    BLANK,
    BOLD,
    BUSY,
    DIM,
    FAINT,
    PLAIN,
    RAISED,
    REMOVED,
    WARN,
    Part,
    clickable,
    count_parts,
    line,
    spread,
    wrapped,
)

_LINES_IN_A_BLOCK = 20
_LONGEST_LINE = 2000
_NOTED = ("old mode", "new mode")
_STYLES = {"new": ADDED, "old": REMOVED}


def _lines_of(file: FileDiff) -> list[PatchLine]:
    """Leaves out of git's heading what the file's title says."""
    if file["binary"]:
        return [PatchLine("binary", "a binary file")]
    return [each for each in patch_lines(file) if each.kind != "meta" or each.text.startswith(_NOTED)]


def _with_places(file: FileDiff, lines: list[PatchLine]) -> list[tuple[PatchLine, str]]:
    """Gives each line its `path:line`. A removed line has that of the line which now stands there, or before it."""
    placed, following = list[tuple[PatchLine, str]](), None
    for at in reversed(range(len(lines))):
        each = lines[at]
        following = None if each.kind == "frag" else each.number or following
        if each.kind == "old" and not following:
            following = next((other.number for other in reversed(lines[:at]) if other.number), 1)
        is_code = each.number or each.kind == "old"
        placed.append((each, f"{file['path']}:{following}" if is_code else ""))
    return placed[::-1]


def _draw_lines(lines: list[tuple[PatchLine, str]], digits: int, width: int) -> list[Strip]:
    strips = []
    for (kind, text, number), place in lines:
        link = clickable("cite line", place) if place else PLAIN
        style = _STYLES.get(kind, DIM if number is None else PLAIN)
        mark = text[0] if kind in _STYLES else " "
        shown = text[1:].removesuffix("\r") if kind in ("new", "old", "context") else text
        gutter = line((f"{number or '':>{digits}} ", FAINT))
        for strip in wrapped(shortened(shown, _LONGEST_LINE), style, width - digits - 1, (mark, style)):
            strips.append((gutter + strip).adjust_cell_length(width, PLAIN).apply_style(link))
            gutter = line((" " * (digits + 1), PLAIN))
    return strips


def _facts(file: FileDiff) -> list[Part]:
    status = "" if file["status"] == "modified" else f" {file['status']}"
    return [
        (status, DIM),
        *([(" binary", DIM)] if file["binary"] else count_parts(file["added"], file["removed"])),
    ]


def _draw_entry(index: int, file: FileDiff, width: int) -> list[Strip]:
    return [
        spread([(changed_name(file, "→"), BUSY)], _facts(file), width).apply_style(
            clickable("show file", index)
        )
    ]


def _draw_title(file: FileDiff, width: int) -> list[Strip]:
    name = changed_name(file, "→")
    return [spread([(f" {name}", BOLD)], [*_facts(file), (" ", PLAIN)], width).apply_style(RAISED)]


def _remarks(diff: Diff) -> Iterator[str]:
    if not diff["files"]:
        yield f"The worktree holds nothing beyond {diff['base']}."
    if not diff["base_recorded"]:
        yield f"No base is recorded, so it is your current branch, {diff['base']}."
    for name in diff["repositories"]:
        yield f"{name} is a repository of its own, and is left out."


class DiffPage:
    """Holds the document, and knows where each file starts. Only the blocks in view are laid out."""

    def __init__(self, diff: Diff) -> None:
        self._diff, files = diff, diff["files"]
        blocks = [Drawn(functools.partial(wrapped, remark, WARN)) for remark in _remarks(diff)]
        if len(files) > 1:
            blocks += [Drawn(functools.partial(_draw_entry, index, file)) for index, file in enumerate(files)]
        self.starts: list[int] = []
        for file in files:
            blocks += [Drawn(lambda _: [BLANK])] if blocks else []
            self.starts.append(len(blocks))
            blocks.append(Drawn(functools.partial(_draw_title, file)))
            lines = _lines_of(file)
            digits = max(len(str(max((each.number or 0 for each in lines), default=0))), 3)
            placed = _with_places(file, lines)
            for at in range(0, len(lines), _LINES_IN_A_BLOCK):
                blocks.append(
                    Drawn(functools.partial(_draw_lines, placed[at : at + _LINES_IN_A_BLOCK], digits))
                )
        self.document = Document(*blocks, top=(0, 0))

    def file_at(self, block: int) -> int:
        """Gives the index of the file that a block belongs to, or -1 for the list."""
        return bisect.bisect_right(self.starts, block) - 1

    def keep_place_of(self, earlier: "DiffPage") -> None:
        """Scrolls to where the reader was in the same file, if that is still changed."""
        paths = [file["path"] for file in self._diff["files"]]
        if (top := earlier.document.top) is None:
            self.document.top = None
        elif (index := earlier.file_at(top[0])) >= 0 and (
            path := earlier._diff["files"][index]["path"]
        ) in paths:
            block = self.starts[paths.index(path)] + top[0] - earlier.starts[index]
            is_in_file = block < len(self.document.blocks) and self.file_at(block) == paths.index(path)
            self.document.top = (block, top[1]) if is_in_file else (self.starts[paths.index(path)], 0)

    def heading(self, label: str, first_block: int, width: int) -> Strip:
        diff, index = self._diff, self.file_at(first_block)
        files = diff["files"]
        left = [(f"{label} ", BOLD), (f"against {diff['base']}", DIM)]
        left += [(f" · {files[index]['path']}", PLAIN)] if index >= 0 else []
        place = f"file {index + 1}/{len(files)}" if index >= 0 else counted(len(files), "file")
        return spread(left, [(f" {place}", DIM), *count_parts(diff["added"], diff["removed"])], width)
