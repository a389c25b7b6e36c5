"""Reads what `--each` and `--grid` give: a list, a table as a spreadsheet saves it, and the values of a name."""

import csv
import io
import os
import re
import sys
from collections.abc import Iterator

from sup.protocol.errors import Code, SupError
from sup.protocol.job_checks import invalid
from sup.protocol.template import BatchLine, check_count
from sup.protocol.text import counted
from sup.protocol.units import format_size
from sup.protocol.wire import REQUEST_LIMIT
from sup.supervisor.cli.terminal.streams import complain
from sup.supervisor.client.batch_lines import Table, check_cells

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs"}
_Row = tuple[int, list[str]]


def name_of(file: str) -> str:
    return "stdin" if file == "-" else file


def read_lines(file: str) -> Iterator[bytes] | Table:
    if file == "-" and os.isatty(0):
        complain("type one line for each task, and end with Ctrl-D")
    source = sys.stdin.fileno() if file == "-" else file
    try:
        with open(
            source, encoding="utf-8-sig", errors="surrogateescape", newline="", closefd=source is file
        ) as stream:
            text = stream.read(REQUEST_LIMIT + 1)
    except OSError as error:
        remedy = "--each takes a file with one line for each task, or - for stdin"
        raise invalid(f"cannot read {name_of(file)}: {error.strerror}; {remedy}") from error
    if len(text) > REQUEST_LIMIT:
        raise SupError(
            Code.TOO_LARGE, f"{name_of(file)} has over {format_size(REQUEST_LIMIT)}; split the list"
        )
    if file.lower().endswith((".csv", ".tsv")):
        return _table(file, text)
    if text.startswith("PK\3\4"):
        raise invalid(f"{name_of(file)} is a spreadsheet or an archive; save it as a .csv file")
    # A file's name may have a CR, which therefore ends a line only where nothing else does.
    return (line.encode("utf-8", "surrogateescape") for line in text.split("\n" if "\n" in text else "\r"))


def _table(file: str, text: str) -> Table:
    if found := re.search("[\0\udc80-\udcff]", text):
        number = len(text[: found.end()].splitlines())
        raise invalid(
            f"line {number} of {file} is not UTF-8 text; save the file with that encoding, as in CSV UTF-8"
        )
    # Excel reads the separator from such a first line, so some programs write one.
    if hint := re.match(r'"?sep=(.)"?(?=[\r\n])', text):
        text = text[hint.end() :]
    separator = hint[1] if hint else _separator_of(file, text)
    rows = _rows(file, text, separator)
    first_line, header = next(rows, (0, []))
    lines: list[BatchLine] = []
    for number, cells in rows:
        if any(map(str.strip, cells[len(header) :])):
            raise invalid(
                f"line {number} of {file} has {counted(len(cells), 'cell')}, and its header on line {first_line} has "
                f"{len(header)}; delete any title above the header, and quote a cell that has a {separator!r}"
            )
        lines.append(BatchLine(number, None, (*cells[: len(header)], *[None] * (len(header) - len(cells)))))
        check_count(len(lines))
        check_cells(len(header), len(lines))
    return Table([name.strip() for name in header], lines, file, first_line, separator == ";")


def _separator_of(file: str, text: str) -> str:
    """Goes by what the header has outside quotes, and if that is more than one, by the rows below."""
    unquoted = re.sub(r'"[^"]*"', '"', text[:100_000])
    header = next((line for line in unquoted.splitlines() if line.strip(" ,;\t")), "")
    usual = "\t" if file.lower().endswith(".tsv") else ","
    present = [each for each in _SEPARATORS if each in header]
    if len(present) < 2 or usual == "\t" in present:
        return present[0] if len(present) == 1 else usual
    even = [
        each
        for each in present
        if len({len(cells) for _, cells in _rows(file, text, each, is_strict=False)}) == 1
    ]
    if len(even) != 1:
        cause = f"the header of {file} has both {' and '.join(map(_SEPARATORS.__getitem__, present))}"
        raise invalid(f"{cause}; put quotes around the names, or delete any title above them")
    return even[0]


def _rows(file: str, text: str, separator: str, is_strict: bool = True) -> Iterator[_Row]:
    """Gives each row that is not empty, with the line on which it begins."""
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=is_strict
    )
    start = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        remedy = 'a cell that begins with a quote must end with one, and a quote within it is written ""'
        if "field limit" in str(error):
            remedy = f"put so long a text in a file, and its name in the cell. If it is not so long, {remedy}"
        raise invalid(f"cannot read line {start} of {file}: {error}; {remedy}") from error


def read_grid(assignments: list[str]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for assignment in assignments:
        name, equals, listed = assignment.partition("=")
        if not equals or name in grid:
            raise invalid(f"--grid takes each name once, with all its values, as in --grid {name}=1,2")
        try:
            (grid[name],) = csv.reader([listed], skipinitialspace=True, strict=True)
        except (csv.Error, ValueError) as error:
            raise invalid(
                f"cannot read --grid {name}; write a value with a comma in quotes, as in '{name}=\"a,b\",c'"
            ) from error
        if '"' not in listed and any(
            each.count(a) != each.count(b) for each in grid[name] for a, b in ("[]", "()")
        ):
            raise invalid(
                f'--grid {name} has a comma inside brackets; quote each value, as in \'{name}="[1,2]","[3]"\''
            )
        if span := re.fullmatch(r"\{?(\d+)\.\.(\d+)\}?", listed):
            raise invalid(f"--grid takes no range; write --grid {name}=$(seq -s, {span[1]} {span[2]})")
        if grid[name].count("") > listed.count('""'):
            raise invalid(f'--grid {name} has an empty value; leave out the comma, or write "" for it')
    return grid
