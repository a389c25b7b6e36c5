"""Any sequence of a client's operations, on a real supervisor, against a model of a few lines each."""

from dataclasses import dataclass

from harness import DEADLINE, is_alive, until
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from probes import is_stopped, refusal

from sup.supervisor import SupError

GROUP = "queue"
ACTIVE = ("running", "paused")
# Counted back from the latest task, which is the likeliest to be live.
PICKS = st.integers(0, 4)
has_tasks = precondition(lambda machine: machine.tasks)


@dataclass(eq=False)
class Model:
    """Of `cat` with its input open."""

    id: str
    name: str | None
    group: str | None
    priority: int
    after: "Model | None"
    status: str = "queued"
    reason: str | None = None
    written: str = ""
    read: str = ""
    cursor: str | None = None
    replaced_by: "Model | None" = None

    @property
    def live(self):
        return self.reason is None

    def end(self, status, reason):
        if self.live:
            self.status, self.reason = status, reason


class Machine(RuleBasedStateMachine):
    def __init__(self, sup, ids):
        super().__init__()
        self.sup, self.client, self.ids = sup, sup.client, ids
        self.tasks = []
        self.slots, self.is_held, self.restarts = 1, False, 0
        self.client.group(GROUP, parallel=1, paused=False)

    def teardown(self):
        self.client.kill_all(grace=0)
        self.client.clean(all=True)

    def pick(self, back):
        return self.tasks[-1 - back % len(self.tasks)]

    def is_taken(self, name, group):
        return name and any(task.live and (task.name, task.group) == (name, group) for task in self.tasks)

    def add(self, record, *facts):
        assert record.id == f"task_{len(self.ids) + 1}"
        self.ids.append(record.id)
        new = Model(record.id, *facts)
        for old in self.tasks:
            if new.name and (old.name, old.group) == (new.name, new.group) and not old.replaced_by:
                old.replaced_by = new
        self.tasks.append(new)

    def schedule(self):
        for task in self.tasks:
            while task.status == "queued" and task.after and task.after.status in ("failed", "killed"):
                if task.after.replaced_by is None or task.after.replaced_by is task:
                    break
                task.after = task.after.replaced_by
            if task.status == "queued" and task.after and task.after.status in ("failed", "killed"):
                task.end("failed", "dependency")
        for task in sorted(self.tasks, key=lambda task: -task.priority):
            running = sum(other.group == GROUP and other.status in ACTIVE for other in self.tasks)
            has_slot = not task.group or (running < self.slots and not self.is_held)
            if task.status == "queued" and has_slot and (not task.after or not task.after.live):
                task.status = "running"

    def is_allowed(self, allowed, call, *arguments, **options):
        if allowed:
            call(*arguments, **options)
        else:
            assert refusal(call, *arguments, **options).code == "wrong_state"
        return allowed

    @rule(
        name=st.sampled_from([None, "a", "b"]),
        group=st.sampled_from([None, GROUP]),
        priority=st.integers(0, 1),
        after=st.none() | PICKS,
    )
    def run(self, name, group, priority, after):
        after = self.pick(after) if self.tasks and after is not None else None
        options = {"name": name, "group": group, "priority": priority, "after": after and after.id}
        if self.is_taken(name, group):
            assert refusal(self.client.run, ["cat"], **options).code == "name_taken"
        else:
            try:
                record = self.client.run(["cat"], stdin=True, **options)
            except SupError as error:
                assert error.task.reason == "dependency"
                record = error.task
            self.add(record, name, group, priority, after)

    @has_tasks
    @rule(back=PICKS)
    def rerun(self, back):
        old = self.pick(back)
        name = None if self.is_taken(old.name, old.group) else old.name
        self.add(self.client.rerun(old.id), name, old.group, old.priority, None)

    @has_tasks
    @rule(back=PICKS, text=st.text("aé😀", max_size=4), limit=st.integers(1, 9))
    def send_and_read(self, back, text, limit):
        task = self.pick(back)
        if task.status != "paused" and self.is_allowed(
            task.status in ACTIVE, self.client.send, task.id, text
        ):
            task.written += text + "\n"
            until(lambda: self.client.output(task.id).stdout == task.written)
        output = self.client.output(task.id, cursor=task.cursor, limit=limit)
        task.read, task.cursor = task.read + output.stdout, output.cursor
        assert task.read + self.client.output(task.id, cursor=task.cursor).stdout == task.written

    @has_tasks
    @rule(back=PICKS, gently=st.booleans())
    def finish(self, back, gently):
        task = self.pick(back)
        if gently and task.status == "running":
            self.client.send(task.id, eof=True)
            task.end("completed", "exit")
        elif self.is_allowed(task.status in ACTIVE, self.client.signal, task.id, "KILL"):
            task.end("failed", "signal")
        if task.live:
            assert refusal(self.client.wait, task.id, 0).code == "timeout"
        else:
            assert self.client.wait(task.id, DEADLINE).status == task.status

    @has_tasks
    @rule(back=PICKS)
    def pause(self, back):
        task = self.pick(back)
        if self.is_allowed(task.status in ACTIVE, self.client.pause, task.id):
            task.status = "paused"

    @has_tasks
    @rule(back=PICKS)
    def resume(self, back):
        task = self.pick(back)
        if self.is_allowed(task.live, self.client.resume, task.id):
            task.status = "running"

    @has_tasks
    @rule(back=PICKS, by_name=st.booleans())
    def kill(self, back, by_name):
        task = self.pick(back)
        killed = self.client.kill(
            f"{task.group or 'default'}/{task.name}" if by_name and task.name and task.live else task.id
        )
        task.end("killed", "requested")
        assert (killed.id, killed.status) == (task.id, task.status)
        assert not (killed.pid and is_alive(killed.pid))

    @has_tasks
    @rule(back=PICKS, force=st.booleans())
    def remove(self, back, force):
        task = self.pick(back)
        if self.is_allowed(force or not task.live, self.client.remove, task.id, force=force):
            task.end("killed", "requested")
            self.tasks.remove(task)
            assert refusal(self.client.get, task.id).code == "not_found"

    @has_tasks
    @rule()
    def clean(self):
        ended = [task for task in self.tasks if task.status in ("completed", "killed") or task.replaced_by]
        assert self.client.clean() == [task.id for task in ended]
        self.tasks = [task for task in self.tasks if task not in ended]

    @rule(slots=st.integers(1, 2), is_held=st.booleans())
    def change_group(self, slots, is_held):
        self.slots, self.is_held = slots, is_held
        self.client.group(GROUP, parallel=slots, paused=is_held)

    # Once an example, since a start costs as much as all its other steps.
    @precondition(lambda machine: len(machine.tasks) > 2 and not machine.restarts)
    @rule(crash=st.booleans())
    def restart_supervisor(self, crash):
        self.restarts += 1
        self.sup.kill_supervisor() if crash else self.client._connection.stop_supervisor()

    @invariant()
    def the_table_and_the_processes_are_as_in_the_model(self):
        self.schedule()
        records = {record.id: record for record in self.client.tasks()}
        assert {record.id: (record.name, record.status, record.reason) for record in records.values()} == {
            task.id: (task.name, task.status, task.reason) for task in self.tasks
        }
        for task in self.tasks:
            if task.status in ACTIVE:
                pid = records[task.id].pid or until(lambda task=task: self.client.get(task.id).pid)
                until(lambda task=task, pid=pid: is_stopped(pid) == (task.status == "paused"))


def test_any_sequence_of_operations_does_what_the_model_says(sup):
    ids = []
    # Shrinking would start thousands of processes; the steps of a failure are printed as they are.
    chosen = settings(
        max_examples=10,
        stateful_step_count=40,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(sup, ids), settings=chosen)
    assert ids
