"""Words the values that a batch has given its tasks, and keeps those labels apart where they must be cut."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from sup.protocol.task import LINE_NAME, Task, task_number
from sup.protocol.text import cell_width, fit, fit_ends, one_line

# Rather than cut a value to less than this, a label gives up the names.
_NARROWEST_NAMED_VALUE = 8
_ROOM_FOR_A_VALUE = 10

Values = Mapping[str, str]


def values_label(values: Values) -> str:
    """Words values whole and on one safe line, as in `lr=0.1 bs=32`. A plain list's line has no name."""
    return _safe(" ".join([_heading(name) + value for name, value in values.items()]))


def is_own_command(task: Task) -> bool:
    """Says whether the task's line is all of its command, as in a batch that was given no command."""
    return task.command[-2:] == ["-c", task.values.get(LINE_NAME)]


def _heading(name: str) -> str:
    return "" if name == LINE_NAME else f"{name}="


def _safe(text: str) -> str:
    return text if text.isprintable() else one_line(text)


def _fits(text: str, width: int) -> bool:
    return len(text) <= width if text.isascii() else fit(text, width) == text


def _numbered(label: str, task: Task, width: int) -> str:
    number = f"#{task_number(task.id)}"
    return f"{fit_ends(label, room)} {number}" if (room := width - len(number) - 1) > 0 else number


class Labels:
    """Labels the tasks that are shown together. What a label loses first is what the others have too.

    Labels that are still alike end in their task's number. Those of equal values do so only if `is_unique`.
    """

    def __init__(self, tasks: Iterable[Task], is_unique: bool = False) -> None:
        self._tasks, self._is_unique = [task for task in tasks if task.values], is_unique
        self._by_width: dict[int, dict[str, str]] = {}

    @cached_property
    def _batches(self) -> dict[tuple[str | None, ...], list[Task]]:
        batches = defaultdict(list)
        for task in self._tasks:
            batches[task.group, *task.values].append(task)
        return dict(batches)

    def is_alone(self, task: Task) -> bool:
        return len(self._batches.get((task.group, *task.values), ())) < 2

    def of(self, task: Task, width: int) -> str:
        """Gives a label of at most `width` cells, which is empty for a task without values."""
        if not task.values or width < 1:
            return ""
        if width not in self._by_width:
            self._by_width[width] = self._fit_all(width)
        if (label := self._by_width[width].get(task.id)) is not None:
            return label
        # This task has come later, so nothing says which part of its label matters.
        return label if _fits(label := values_label(task.values), width) else _numbered(label, task, width)

    def _fit_all(self, width: int) -> dict[str, str]:
        labels: dict[str, str] = {}
        for tasks in self._batches.values():
            fitted = _fitted([task.values for task in tasks], width)
            labels.update(zip([task.id for task in tasks], fitted, strict=True))
        uses, first = Counter(labels.values()), dict[str, Values]()
        alike = [task for task in self._tasks if uses[labels[task.id]] > 1]
        unclear = {
            labels[task.id]
            for task in alike
            if self._is_unique or first.setdefault(labels[task.id], task.values) != task.values
        }
        return labels | {
            task.id: _numbered(labels[task.id], task, width) for task in alike if labels[task.id] in unclear
        }


def _fitted(rows: Sequence[Values], width: int) -> list[str]:
    """Labels rows that have the same names."""
    whole = []
    for row in rows:
        if not _fits(label := values_label(row), width):
            break
        whole.append(label)
    else:
        return whole
    columns = _chosen_columns(rows, width)
    headings = [_safe(_heading(name)) for name in columns]
    needs = [max(map(cell_width, cells)) for cells in columns.values()]
    room = width - (len(columns) - 1)
    named_room = room - sum(map(cell_width, headings))
    if sum(min(need, _NARROWEST_NAMED_VALUE) for need in needs) <= named_room:
        room = named_room
    else:
        headings = [""] * len(columns)
    parts = [
        [heading + cell for cell in (cells if need <= share else _cut(cells, share))]
        for heading, cells, need, share in zip(
            headings, columns.values(), needs, _shares(needs, room), strict=True
        )
    ]
    labels = map(" ".join, zip(*parts, strict=True))
    return [label if _fits(label, width) else fit_ends(label, width) for label in labels]


def _chosen_columns(rows: Sequence[Values], width: int) -> dict[str, list[str]]:
    """Picks the first columns that tell the rows apart, and then further ones for as long as they fit whole."""
    names, telling = list(rows[0]), []
    kinds, count = [0] * len(rows), 1
    for name in names:
        if count == len(rows):
            break
        numbers: dict[tuple[int, str], int] = {}
        kinds = [
            numbers.setdefault((kind, row[name]), len(numbers)) for kind, row in zip(kinds, rows, strict=True)
        ]
        if len(numbers) > count:
            count = len(numbers)
            telling.append(name)
    # Where nothing tells the rows apart, several cut values say more than one whole.
    needed, columns, used = telling or names[: max(width // _ROOM_FOR_A_VALUE, 1)], {}, -1
    for name in dict.fromkeys(needed + names):
        if name not in needed and used + len(_heading(name) + rows[0][name]) >= width:
            break
        cells = [_safe(row[name]) for row in rows]
        used += 1 + cell_width(_safe(_heading(name))) + max(map(cell_width, cells))
        if name not in needed and used > width:
            break
        columns[name] = cells
    return {name: columns[name] for name in names if name in columns}


def _shares(needs: list[int], room: int) -> list[int]:
    """Divides the room evenly, and gives what the narrow columns leave to the wide ones."""
    shares = [0] * len(needs)
    for done, index in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        shares[index] = max(min(needs[index], room // (len(needs) - done)), 1)
        room -= shares[index]
    return shares


def _cut(cells: list[str], width: int) -> list[str]:
    """Takes off as much as it must of the start and the end that all cells share, and then the middle."""
    start = len(os.path.commonprefix(cells))
    if start == max(map(len, cells)):
        return [fit_ends(cells[0], width)] * len(cells)
    end = len(os.path.commonprefix([cell[start:][::-1] for cell in cells]))
    differing = max(cell_width(cell[start : len(cell) - end]) for cell in cells)
    spare = max(width - differing - bool(start) - bool(end), 0)
    if cell_width(cells[0]) > len(cells[0]):  # Each character that is kept may take two cells.
        spare //= 2
    kept_end = min(end, max(spare // 2, spare - start))
    start, end = max(start - (spare - kept_end), 0), end - kept_end
    before, after = ("…" if count and width > 4 else "" for count in (start, end))
    cut = (before + cell[start : len(cell) - end] + after for cell in cells)
    return [cell if _fits(cell, width) else fit_ends(cell, width) for cell in cut]
