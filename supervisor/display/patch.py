"""Reads a file's patch into lines of known kinds, which `sup diff` and the window each draw in their own way."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from sup.protocol.messages.worktrees import FileDiff

# All but the last are the names that git has for the colours of a diff.
LineKind = Literal["meta", "frag", "new", "old", "context", "binary"]
_HUNK = re.compile(r"@@ -[0-9,]+ \+([0-9]+)")


class PatchLine(NamedTuple):
    kind: LineKind
    text: str  # This begins with git's mark.
    number: int | None = None  # This is the line's number in the new file, if it is there.


def patch_lines(file: FileDiff) -> Iterator[PatchLine]:
    """Yields the lines of the patch, with one that stands for any binary data."""
    number, is_data = None, False
    for text in (file["patch"] or "").removesuffix("\n").split("\n"):
        if text.startswith("diff --git "):  # A file that has changed its type has two patches.
            number, is_data = None, False
        if is_data:
            continue
        if is_data := text == "GIT binary patch":
            yield PatchLine("binary", "Binary files differ")
        elif hunk := _HUNK.match(text):
            number = int(hunk[1])
            yield PatchLine("frag", text)
        elif number is None:
            yield PatchLine("meta", text)
        elif text.startswith(("-", "\\")):
            yield PatchLine("old" if text[0] == "-" else "context", text)
        else:
            yield PatchLine("new" if text.startswith("+") else "context", text, number)
            number += 1


def changed_name(file: FileDiff, arrow: str) -> str:
    return f"{file['old_path']} {arrow} {file['path']}" if file["old_path"] else file["path"]
