"""Whether a long history slows the commands, and whether killing many tasks takes linear time."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator

from benchmarks.homes import SUP, await_command_server, private_home
from benchmarks.report import Measure
from benchmarks.timing import Trial, command, medians
from sup.protocol.home import Home
from sup.protocol.messages.queries import ListTasks
from sup.supervisor import Client
from sup.supervisor.client.queries import listing

_NUMBERS = "WITH RECURSIVE copies(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM copies WHERE n < :count) "
# A running supervisor would take minutes to make as many, so the traces of one real task are copied.
_COPIES = (
    """INSERT INTO tasks SELECT n, name, type, queue, cwd, replace(search, 'task_1', 'task_' || n), environment,
        parent, status, active, strftime('%Y-%m-%dT%H:%M:%fZ', ended_at, -n || ' seconds'),
        :count + 2 - n, auxiliary, host, far_key, state, replaced, reported, service, submitted_from,
        needs_user, priority, replace(record, 'task_1', 'task_' || n)
        FROM copies, tasks WHERE number = 1""",
    "INSERT INTO specs SELECT n, origin, spec FROM copies, specs WHERE number = 1",
    """INSERT INTO events SELECT (n - 1) * last + seq, json_set(event, '$.seq', (n - 1) * last + seq,
        '$.id', 'task_' || n) FROM copies, events, (SELECT max(seq) AS last FROM events)""",
)
_SETTLE_TIME = 1


def measures(quick: bool) -> Iterator[Measure]:
    yield from _long_history(count=2000 if quick else 100_000, runs=7 if quick else 41)
    yield _kill_all(few=10 if quick else 100, runs=1 if quick else 3)


def _long_history(count: int, runs: int) -> Iterator[Measure]:
    with private_home() as empty, private_home() as full:
        fill_history(full, count)
        for client in (empty, full):
            await_command_server(client.home)

        def sup(client: Client, *words: str) -> Trial:
            return command("env", f"SUP_HOME={client.home}", SUP, *words)

        def run(client: Client) -> Trial:
            def trial() -> float:
                elapsed = sup(client, "run", "true")()
                client.remove(client.wait("last"))
                return elapsed

            return trial

        listed = medians(sup(full, "tasks"), sup(empty, "tasks"), runs=runs)
        started = medians(run(full), run(empty), runs=runs)
    yield Measure(f"sup tasks, {count:,} ended against none", "ms", listed[0], listed[1], max_ratio=1.2)
    yield Measure(f"sup run true, {count:,} ended against none", "ms", started[0], started[1], max_ratio=1.2)


def fill_history(client: Client, count: int) -> None:
    client.wait(client.run(["true"]))
    client._connection.stop_supervisor()
    home = Home(client.home)
    with contextlib.closing(sqlite3.connect(home.database)) as database, database:
        for statement in _COPIES:
            database.execute(_NUMBERS + statement, {"count": count})
    for number in range(2, count + 1):
        os.mkdir(home.task_directory(number))
    if (
        listing(client._connection, ListTasks(ended_limit=1, with_total=True)).more + 1 != count
        or client.get(f"task_{count}").status != "completed"
    ):
        raise RuntimeError("the supervisor does not see the copied tasks; has the table changed?")


def _kill_all(few: int, runs: int) -> Measure:
    with private_home() as client:

        def kill(count: int) -> Trial:
            def trial() -> float:
                for _ in range(count):
                    client.run(["sleep", "3600"])
                time.sleep(_SETTLE_TIME)
                elapsed = command(SUP, "kill", "--all")()
                if left := client.tasks(live=True):
                    raise RuntimeError(f"{len(left)} of {count} tasks outlived `sup kill --all`")
                client.clean(all=True)
                return elapsed

            return trial

        large, small = medians(kill(10 * few), kill(few), runs=runs, warm_ups=0)
    return Measure(f"sup kill --all, {10 * few:,} against {few}", "ms", large, small, max_ratio=12)
