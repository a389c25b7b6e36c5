"""Selects rows for listings and for cleaning up, with indexes, so that a long history slows neither."""

from dataclasses import dataclass

from sup.protocol.replies import PageEnd
from sup.protocol.text import visible
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.table import Table

# A `+` before a column keeps SQLite from using that column's index, where another serves the order better.


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Says which tasks a listing is about. Each field that is set narrows it."""

    statuses: frozenset[str] = frozenset()
    type: str | None = None
    under: str | None = None
    search: str | None = None
    group: str | None = None

    def as_sql(self) -> tuple[str, list[str]]:
        conditions, values = ["1"], list(self.statuses)
        if self.statuses:
            conditions.append(f"+status IN ({', '.join('?' * len(values))})")
        for condition, value in (
            ("type = ?", self.type),
            ("instr(cwd || '/', ?) = 1", None if self.under is None else _as_prefix(self.under)),
            ("instr(search, ?)", visible(self.search).casefold() if self.search else None),
            ("queue = ?", self.group),
        ):
            if value is not None:
                conditions.append(condition)
                values.append(value)
        return " AND ".join(conditions), values


def _as_prefix(directory: str) -> str:
    return visible(directory).rstrip("/") + "/"


def live_rows(table: Table, wanted: Filter) -> list[Row]:
    """Gives the live matches, oldest first."""
    where, values = wanted.as_sql()
    return table.select(f"ended_at IS NULL AND {where} ORDER BY number", *values)


def ended_rows(table: Table, wanted: Filter, before: PageEnd | None, limit: int) -> list[Row]:
    """Gives a page of the ended matches, latest first."""
    where, values = wanted.as_sql()
    older = "(ended_at, number) < (?, ?)" if before else "ended_at IS NOT NULL"
    order = "ORDER BY ended_at DESC, number DESC LIMIT ?"
    return table.select(f"{older} AND {where} {order}", *(before or ()), *values, limit)


def count_rows(table: Table, wanted: Filter) -> int:
    where, values = wanted.as_sql()
    return (
        int(table.read(f"SELECT count(*) FROM tasks WHERE {where}", *values)[0][0]) if values else table.size
    )


def rows_ended_by(table: Table, moment: str, after: int, limit: int) -> list[Row]:
    """Gives the next rows after this number that had ended by the moment."""
    return table.select("number > ? AND +ended_at <= ? ORDER BY number LIMIT ?", after, moment, limit)


def rows_under(table: Table, directory: str) -> list[Row]:
    """Gives the rows that were started in or below a directory, the active ones first."""
    return table.select("instr(cwd || '/', ?) = 1 ORDER BY active DESC", _as_prefix(directory))
