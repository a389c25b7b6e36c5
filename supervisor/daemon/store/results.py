"""Keeps what came of a task's orders, for the requests that wait for it. They are deleted with the task."""

import json
from typing import TypeVar

from sup.protocol import codec
from sup.protocol.messages.reports import Answer, OptionsSet, ToolDecided, TurnEnded
from sup.supervisor.daemon.model.draft import Result
from sup.supervisor.daemon.store.database import Database

_KEPT_FOR_A_TASK = 10_000
_PRUNE_EVERY = 1000
_KINDS = {Answer: "answer", TurnEnded: "turn_ended", ToolDecided: "decided", OptionsSet: "options_set"}
_PRUNE = """
DELETE FROM results WHERE task = ?1 AND age <=
    (SELECT age FROM results WHERE task = ?1 ORDER BY age DESC LIMIT 1 OFFSET ?2)
"""

_Result = TypeVar("_Result", bound=Result)


class Results:
    """Stores results by the id of their order. A prompt has two: its answer, and later the end of its turn."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._count = 0

    def add(self, task: int, order_id: str, result: Result) -> None:
        kind, statement = _KINDS[type(result)], "INSERT OR REPLACE INTO results VALUES (NULL, ?, ?, ?, ?)"
        self._database.write(
            ("result", order_id, kind), statement, task, order_id, kind, codec.encode(result)
        )
        self._count += 1
        # A task that gets many orders is the one that this is most likely to hit.
        if self._count % _PRUNE_EVERY == 0:
            self._database.write(("old results", task), _PRUNE, task, _KEPT_FOR_A_TASK)

    def get(self, kind: type[_Result], order_id: str) -> _Result | None:
        found = self._database.read(
            "SELECT result FROM results WHERE id = ? AND kind = ?", order_id, _KINDS[kind]
        )
        return codec.decode(kind, json.loads(found[0][0])) if found else None

    def remove_all_of(self, task: int) -> None:
        self._database.write(("results", task), "DELETE FROM results WHERE task = ?", task)
