"""Makes the lines of a batch from a list, a table and a grid."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.protocol.job_checks import invalid
from sup.protocol.placeholders import NAME, folded
from sup.protocol.task import LINE_NAME
from sup.protocol.template import BatchLine, check_count
from sup.protocol.text import Word
from sup.supervisor.client.paths import as_sent

_MOST_CELLS = 1_000_000
_TOTAL = re.compile(r"((grand )?totals?|sum|average):?", re.IGNORECASE)

Value = Word | int | float
Item = Value | Mapping[str, Value]
Grid = Mapping[str, Iterable[Value]]


class Table(NamedTuple):
    """Holds rows whose cells have names. Only a table that was read from a file has that file's name."""

    header: list[str]
    rows: list[BatchLine]
    file: str | None = None
    first_line: int = 0  # The header is on this line.
    has_semicolons: bool = False


class Source:
    """Holds a batch's lines before the grid has multiplied them, and words what is wrong with their columns."""

    def __init__(self, items: Iterable[Item] | Table | None, grid: Grid | None = None) -> None:
        self._grid = {_grid_name(name): _values(name, values) for name, values in (grid or {}).items()}
        if items is None and not self._grid:
            raise invalid("a batch needs lines or a grid")
        read = items if isinstance(items, Table) or items is None else _read(items)
        self._table = read if isinstance(read, Table) else None
        self._lines = read.rows if isinstance(read, Table) else [BatchLine(0, None)] if read is None else read
        self.is_plain = isinstance(read, list)
        self.has_no_header = self._table is not None and not self._table.header and not self._lines
        self.columns = len(self._table.header) if self._table else 0
        self.names = [*(self._table.header if self._table else ()), *self._grid]
        for index, name in enumerate(self._grid, self.columns):
            if folded(name) in map(folded, [*self.names[:index], *[LINE_NAME] * self.is_plain]):
                raise invalid(
                    f"the batch has two values that are named {name}; give that of --grid another name"
                )

    def lines(self, *, are_commands: bool = False) -> list[BatchLine]:
        """Gives every combination, in which the last name of the grid changes fastest."""
        lines = [
            line for line in self._lines if not (are_commands and (line.text or "").lstrip().startswith("#"))
        ]
        check_count(count := len(lines) * math.prod(map(len, self._grid.values())))
        check_cells(len(self.names), count)
        points = list(itertools.product(*self._grid.values())) if lines else []
        return [line._replace(cells=line.cells + point) for line in lines for point in points]

    @property
    def way_to_plain_lines(self) -> str:
        file = self._table and self._table.file
        return f". For each line as it stands, use `--each - <{file}`" if file else ""

    def check_column(self, index: int) -> None:
        """Raises if a column that the batch uses could be read in two ways."""
        if not (table := self._table) or index >= self.columns:
            return
        name = table.header[index]
        if sum(folded(each) == folded(name) for each in table.header) > 1:
            raise invalid(f"{table.file or 'the table'} has two columns that are named {name}; rename one")
        for row in table.rows if table.file else ():
            if table.has_semicolons and re.fullmatch(
                r"[-+]?[\d.]*\d,\d+([eE][-+]?\d+)?%?", cell := row.cells[index] or ""
            ):
                cause = (
                    f"line {row.number} of {table.file} has {cell} for {name}, perhaps with a decimal comma"
                )
                raise invalid(
                    f"{cause}; write a point, or to keep the comma, save the table with commas or tabs"
                )
            if folded(row.cells[index] or "") == folded(name) and self._is_header(row):
                raise self._header_below(row)

    def check_outer_rows(self) -> None:
        """Raises if a file's first row looks like the units of its columns, or its last like their totals."""
        if not (self._table and self._table.file and len(rows := self._table.rows) > 1):
            return
        first, *others = ((row.cells[0] or "").strip() for row in rows)
        if not first and all(others):
            cause = f"line {rows[0].number} of {self._table.file} alone has no first cell, as a row of units would"
            raise invalid(f"{cause}; delete it, or fill that cell in")
        if _TOTAL.fullmatch(others[-1]) and not any(map(_TOTAL.fullmatch, [first, *others[:-1]])):
            cause = f"line {rows[-1].number} of {self._table.file} looks like a row of totals"
            raise invalid(f"{cause}; delete it, or if it is data, move it up")

    def _is_header(self, row: BatchLine) -> bool:
        assert self._table
        pairs = zip(self._table.header, row.cells, strict=True)
        return all(folded(name) == folded(cell or "") for name, cell in pairs if name)

    def _header_below(self, row: BatchLine) -> SupError:
        assert self._table
        file, first = self._table.file, self._table.first_line
        cause = f"line {row.number} of {file} looks like its header, which sup takes from line {first}"
        return invalid(f"{cause}; delete any title above the header, and any repeat of it")

    def check_no_piped_table(self, words: list[str]) -> None:
        """Refuses a `{name}` that the first of the plain lines has as a cell, since that would stay as it is."""
        first = (self._lines[0].text or "") if self.is_plain and self._lines else ""
        cells = {folded(cell) for cell in re.split('[,;\t"]', first)}
        for name in re.findall(rf"(?<![$\\]){{({NAME.pattern})}}", " ".join(words)):
            if folded(name) in cells - set(map(folded, self.names)):
                cause = f"the command has {{{name}}}, and the first line looks like a header with that name"
                raise invalid(f"{cause}; sup reads a table only from a file whose name ends in .csv or .tsv")

    def explain_unknown(self, name: str) -> SupError | None:
        """Finds the header further down, if a title stands above it."""
        rows = self._table.rows[:20] if self._table and self._table.file else []
        wanted = folded(name.rstrip("./"))
        # A title has no separator, so the header may have been read as one cell.
        row = next(
            (
                row
                for row in rows
                if wanted in map(folded, re.split(r'[,;\t"]', ",".join(filter(None, row.cells))))
            ),
            None,
        )
        return row and self._header_below(row)

    def explain_no_column(self, listed: str) -> SupError:
        if not (self._table and self._table.file):
            return invalid(f"the command names none of the lines' keys; write one of {listed}")
        cause = f"the command names no column of {self._table.file}, whose first row may be data"
        remedy = f"if that is the header, write one of {listed}, and otherwise put a row of names above it"
        return invalid(f"{cause}; {remedy}{self.way_to_plain_lines}")


def _text(value: Value) -> str:
    return as_sent(str(value) if isinstance(value, int | float) else value)


def _check_no_nul(text: str, where: str) -> str:
    if "\0" in text:
        remedy = "save the list as UTF-8 text, with one entry on each line"
        raise invalid(f"{where} has a NUL, as UTF-16 and `-print0` give; {remedy}")
    return text


def _grid_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise invalid(
            f"{name!r} cannot be a name of the grid; use letters, digits, dots and dashes, as in lr=0.1,0.01"
        )
    return name


def _values(name: str, given: Iterable[Value]) -> list[str]:
    if isinstance(given, str | bytes | os.PathLike | int | float):
        raise invalid(f"give the values of {name} as a list")
    values: list[str] = []
    for value in given:
        values.append(_check_no_nul(_text(value), name))
        check_count(len(values))
    if not values:
        raise invalid(f"the grid has no values for {name}; give some, as in {name}=1,2")
    return values


def _read(items: Iterable[Item]) -> list[BatchLine] | Table:
    """Gives the lines that are not blank, without their ends. It stops reading at the first that is too many."""
    if isinstance(items, str | bytes | os.PathLike | Mapping):
        raise invalid("give the lines as a list or an open file, and not as one string, path or mapping")
    lines: list[BatchLine] = []
    mappings: dict[int, dict[str, str]] = {}
    for number, item in enumerate(items, 1):
        if isinstance(item, Mapping):
            if not all(isinstance(key, str) for key in item):
                raise invalid(
                    f"line {number} has a key that is no string, as a row with too many cells gives"
                )
            cells = ((as_sent(key), value) for key, value in item.items() if value is not None)
            mappings[number] = {key: _check_no_nul(_text(value), f"line {number}") for key, value in cells}
        elif (text := _text(item).removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")).strip():
            lines.append(BatchLine(number, _check_no_nul(text, f"line {number}")))
        check_count(len(lines) + len(mappings))
        if lines and mappings:
            raise invalid(f"at line {number}, the lines are part mappings and part plain; give one kind")
    if not mappings:
        return lines
    header = list(dict.fromkeys(key for mapping in mappings.values() for key in mapping))
    check_cells(len(header), len(mappings))
    return Table(
        header, [BatchLine(number, None, tuple(map(each.get, header))) for number, each in mappings.items()]
    )


def check_cells(columns: int, rows: int) -> None:
    if columns * rows > _MOST_CELLS:
        raise SupError(
            Code.LIMIT,
            f"a batch may have at most {_MOST_CELLS:,} values; leave out some columns, or split it",
        )
