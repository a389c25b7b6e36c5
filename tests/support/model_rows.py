"""Builds rows in any phase, and keeps them in a table that has no database, for tests without I/O."""

from collections import deque
from dataclasses import replace

from sup.protocol.jobspec import AgentSpec, JobSpec
from sup.protocol.messages.queries import TaskDetails
from sup.protocol.messages.reports import AgentReport, Ending, ProcessId, Report
from sup.protocol.task import Activity, Reason, Task
from sup.supervisor.daemon.model import effects, facts
from sup.supervisor.daemon.model.delays import Clock
from sup.supervisor.daemon.model.groups import Groups
from sup.supervisor.daemon.model.row import Origin, Row
from sup.supervisor.daemon.model.scheduler import Scheduler
from sup.supervisor.daemon.model.state import Draining, Ended, Far, Queued, Running, Slot, Starting
from sup.supervisor.daemon.model.transitions import advance, first_state

BOOT = "this-boot"
NOW = 1_800_000_000.0
STARTED_AT = "2027-01-15T07:59:59.000000Z"  # This is one second before NOW.
WORKER, MAIN = ProcessId(100, 1.0), ProcessId(101, 2.0)
SUCCESS = Ending(Reason.EXIT, None, exit_code=0)
FAILURE = Ending(Reason.EXIT, "exited with code 3", exit_code=3)

_ENDED = Ended(ending=replace(FAILURE, ended_at=STARTED_AT), pid=MAIN.pid, started_at=STARTED_AT)
_RUNNING = Running(boot=BOOT, slot=Slot(0), worker=WORKER, main=MAIN, started_at=STARTED_AT)
FAR_RECORD = Task(id="task_1", status="running", created_at=STARTED_AT, started_at=STARTED_AT)
FAR_DETAILS = TaskDetails(0, None, None, 1024, 10.0, 15, None, None, 0, [], False)
PHASES = {
    "queued": Queued(boot=BOOT, awaits=(7,)),
    "starting": Starting(boot=BOOT, slot=Slot(0)),
    "running": _RUNNING,
    "paused": replace(_RUNNING, is_paused=True),
    "restarting": Draining(boot=BOOT, worker=WORKER, main=MAIN, then=Queued(boot=BOOT, restart_at=NOW)),
    "leftovers": Draining(boot=BOOT, worker=WORKER, main=MAIN, then=_ENDED),
    "ended": _ENDED,
    "sent": Far(home_id="h", number=1),
    "far": Far(home_id="h", number=1, record=FAR_RECORD, details=FAR_DETAILS, seq=4),
}


def make_row(phase=None, number=1, parent=None, max_running=2000, state=None, **options):
    spec = JobSpec(command=["true"], cwd="/", **options)
    origin = Origin(
        token=f"{number}-x",
        created_at=STARTED_AT,
        environment="",
        depth=1,
        config=None,
        started_by="the user",
    )
    first = first_state(spec, parent, max_running, BOOT)
    phase = PHASES[phase] if isinstance(phase, str) else phase or first.phase
    return Row(number, spec, origin, replace(first, phase=phase, **state or {}))


def agent(**options):
    return AgentSpec(name="scripted", permissions="ask", **options)


def report(**fields):
    return Report(
        **{"token": "", "count": 1, "worker": WORKER, "main": MAIN, "started_at": STARTED_AT} | fields
    )


def agent_report(**fields):
    idle = dict.fromkeys(["permission_id", "turn"]) | {"activity": Activity.IDLE, "session_id": "s"}
    known = {"permissions": "ask", "is_connected": True, "can_resume": True, "turns": 1, "tools_used": {}}
    return AgentReport(**idle | known | {"announcements": []} | fields)


class Queue:
    """Stands for the supervisor around a scheduler. Its clocks move only when a test moves them."""

    def __init__(self, **parallel):
        self.rows, self.active, self.launched = {}, {}, []
        self.wall, self.steady, self.boot, self.looks = NOW, 0.0, BOOT, 0
        self._effects = deque()
        self._limits = [
            {"name": name, "parallel": limit, "paused": False} for name, limit in parallel.items()
        ]
        self.restart_supervisor()

    def restart_supervisor(self):
        clock = Clock(lambda: self.wall, lambda: self.steady)
        self.scheduler = Scheduler(self, Groups(self._limits), self.boot, clock, self._add_setup)
        self.settle()

    def _add_setup(self, owner):
        number, like = (
            max(self.rows) + 1,
            {"group": owner.spec.group, "worktree_path": owner.spec.worktree_path},
        )
        row = self.rows[number] = self.active[number] = make_row(
            None, number, owner.number, role="setup", **like
        )
        return row

    def get(self, number):
        self.looks += 1
        return self.rows.get(number)

    def ancestors(self, row):
        while row := self.get(row.state.parent):
            yield row

    def stand_in(self, row, number):
        return self.latest(number)

    def latest(self, number):
        return (number in self.rows and self.rows[number].state.replaced_by) or number

    def apply(self, row, fact):
        self.looks += 1
        step = advance(row, fact, self.wall, self.boot)
        row.state = step.state
        self._effects += [(row, effect) for effect in step.effects]
        if row.is_active:
            self.active[row.number] = row
        else:
            self.active.pop(row.number, None)

    def carry_out_effects(self):
        while self._effects:
            match self._effects.popleft():
                case row, effects.Enqueue():
                    self.scheduler.enqueue(row)
                case row, effects.Withdraw(status):
                    self.scheduler.withdraw(row, status)
                case row, effects.WakeDependents():
                    self.scheduler.wake_dependents(row)
                case row, effects.Launch():
                    self.launched.append(row.number)

    def settle(self):
        while True:
            self.carry_out_effects()
            self.scheduler.take_from_backlog()
            self.scheduler.run()
            if not self._effects and self.scheduler.seconds_until_due() != 0:
                return

    def submit(self, after=(), parent=None, **options):
        number = max(self.rows, default=0) + 1
        row = make_row(
            number=number, after=[row.id for row in after], parent=parent and parent.number, **options
        )
        self.rows[number] = self.active[number] = row
        self.scheduler.enqueue(row)
        self.settle()
        return row

    def finish(self, row, ending=SUCCESS, settle=True):
        self.apply(row, facts.Reported(report(ending=ending, final=True)))
        self.apply(row, facts.Gone())
        if settle:
            self.settle()

    def pass_time(self, seconds):
        self.wall, self.steady = self.wall + seconds, self.steady + seconds
        self.settle()

    @property
    def running(self):
        return [row for row in self.active.values() if isinstance(row.state.phase, Starting | Running)]
