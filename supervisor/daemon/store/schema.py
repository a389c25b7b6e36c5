"""Declares the tables of the database. A change needs a new format number, and a step in `migrations.py`."""

DATABASE_FORMAT = 3

# `tasks` has the state, and beside it the columns that queries select by. `specs` is written once a task.
# `end_order` grows with each end, and orders ended tasks, since the clock behind `ended_at` can be set back.
TABLES_SINCE_2 = (
    """CREATE TABLE tasks (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT, type TEXT NOT NULL, queue TEXT, cwd TEXT NOT NULL, search TEXT NOT NULL,
        environment TEXT NOT NULL, parent INTEGER, status TEXT NOT NULL, active INTEGER NOT NULL,
        ended_at TEXT, end_order INTEGER, auxiliary INTEGER NOT NULL, host TEXT, far_key TEXT,
        state TEXT NOT NULL
    )""",
    "CREATE TABLE specs (number INTEGER PRIMARY KEY, origin TEXT NOT NULL, spec TEXT NOT NULL)",
    """CREATE TABLE replays (
        age INTEGER PRIMARY KEY, request TEXT NOT NULL, step TEXT NOT NULL, tasks TEXT NOT NULL,
        UNIQUE (request, step)
    )""",
    """CREATE TABLE results (
        age INTEGER PRIMARY KEY, task INTEGER NOT NULL, id TEXT NOT NULL, kind TEXT NOT NULL,
        result TEXT NOT NULL, UNIQUE (id, kind)
    )""",
    "CREATE TABLE worktrees (path TEXT PRIMARY KEY, task INTEGER NOT NULL, task_name TEXT, name TEXT)",
    # Such a group was made for a batch, and goes with its last task. No earlier task is in it.
    "CREATE TABLE batch_groups (name TEXT PRIMARY KEY, first_task INTEGER NOT NULL)",
    "CREATE TABLE hosts (name TEXT PRIMARY KEY, host TEXT NOT NULL, cursor INTEGER NOT NULL, heard_at TEXT)",
    "CREATE TABLE identity (only INTEGER PRIMARY KEY, id TEXT NOT NULL)",
    "CREATE TABLE home (only INTEGER PRIMARY KEY, place TEXT NOT NULL)",
)
INDEXES = (
    "CREATE INDEX tasks_by_name ON tasks (name) WHERE name IS NOT NULL",
    "CREATE INDEX tasks_by_parent ON tasks (parent) WHERE parent IS NOT NULL",
    "CREATE INDEX tasks_by_environment ON tasks (environment)",
    "CREATE INDEX tasks_active ON tasks (active) WHERE active",
    "CREATE INDEX tasks_by_end ON tasks (end_order)",
    "CREATE INDEX tasks_by_far_key ON tasks (far_key) WHERE far_key IS NOT NULL",
    "CREATE INDEX results_by_task ON results (task)",
)
# A damaged event belongs to no task.
TASK_OF_EVENT = "CASE WHEN json_valid(event) THEN json_extract(event, '$.id') END"
ERASE_TEXTS = """
UPDATE events SET event = json_remove(
    json_replace(event, '$.name', NULL, '$.detail', NULL, '$.error', NULL, '$.summary', ''), '$.why', '$.label'
)"""
# `replaced` says that waits and counts leave the task out. Once a wait or a kill has reported a task's end,
# `reported` has the highest number that any task had then. `needs_user` marks an ended agent that needs something,
# and a merge or a push that has failed. `record` spares a listing the loading of rows that are not active. It may be
# null, and must be made so by a release that adds to the record or words it anew.
SINCE_3 = (
    "ALTER TABLE tasks ADD COLUMN replaced INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE tasks ADD COLUMN reported INTEGER",
    "ALTER TABLE tasks ADD COLUMN service INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE tasks ADD COLUMN submitted_from TEXT",
    "ALTER TABLE tasks ADD COLUMN needs_user INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE tasks ADD COLUMN priority INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE tasks ADD COLUMN record TEXT",
    "CREATE INDEX live_tasks ON tasks (status, priority DESC) WHERE end_order IS NULL",
    "CREATE INDEX tasks_needing_user ON tasks (end_order) WHERE needs_user",
    "CREATE INDEX agents_by_directory ON tasks (cwd) WHERE type = 'agent'",
    "CREATE INDEX tasks_by_latest_name ON tasks (name, queue) WHERE name IS NOT NULL AND NOT replaced",
    "CREATE TABLE removed_steps (number INTEGER PRIMARY KEY, replaced_by INTEGER, earlier TEXT NOT NULL)",
    f"CREATE INDEX events_by_task ON events ({TASK_OF_EVENT})",
)
TABLES_SINCE_1 = (
    "CREATE TABLE environments (digest TEXT PRIMARY KEY, variables TEXT NOT NULL)",
    "CREATE TABLE groups (name TEXT PRIMARY KEY, parallel INTEGER NOT NULL, paused INTEGER NOT NULL)",
    "CREATE TABLE events (seq INTEGER PRIMARY KEY, event TEXT NOT NULL)",
)
_KIND = "queue, host, status, type, auxiliary, replaced"
_KIND_KEY = _KIND.replace("host", "ifnull(host, '')")


def _count(row: str, amount: int) -> str:
    values = ", ".join(f"{row}.{column}" for column in _KIND.split(", "))
    return f"INSERT INTO counts VALUES ({values}, {amount}) ON CONFLICT ({_KIND_KEY}) DO UPDATE SET n = n + {amount};"


# This table lives in memory. It has the number of tasks of each kind, under the names of their columns.
COUNTS = f"""
CREATE TEMP TABLE counts AS SELECT {_KIND}, count(*) AS n FROM tasks GROUP BY {_KIND};
CREATE UNIQUE INDEX counts_by_kind ON counts ({_KIND_KEY});
CREATE TEMP TRIGGER count_added AFTER INSERT ON tasks BEGIN {_count("new", 1)} END;
CREATE TEMP TRIGGER count_removed AFTER DELETE ON tasks BEGIN {_count("old", -1)} END;
CREATE TEMP TRIGGER count_changed AFTER UPDATE OF status, replaced ON tasks
    WHEN (old.status, old.replaced) != (new.status, new.replaced) BEGIN {_count("old", -1)} {_count("new", 1)} END;
"""
