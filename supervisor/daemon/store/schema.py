"""Declares the tables of the database. A change needs a new format number, and a step in migration.py."""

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
TABLES_SINCE_1 = (
    "CREATE TABLE environments (digest TEXT PRIMARY KEY, variables TEXT NOT NULL)",
    "CREATE TABLE groups (name TEXT PRIMARY KEY, parallel INTEGER NOT NULL, paused INTEGER NOT NULL)",
    "CREATE TABLE events (seq INTEGER PRIMARY KEY, event TEXT NOT NULL)",
)
