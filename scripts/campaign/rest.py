"""Between the acts, with no fault under way: brings the work to an end, and looks at what is left."""

import os
import signal
import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path

from campaign import ledger, sandbox
from campaign.clients import output_of
from campaign.evidence import Case, Evidence, Footprint, Stray
from campaign.host import LINK_ROLES, Host, await_link, is_far, link_role
from campaign.jobs import Job
from campaign.ledger import FAULTS, note
from campaign.printout import printout
from campaign.processes import Process, everyone
from sup.supervisor import Client, SupError, Task

_SUPS_OWN = ("sup-supervisor", "sup-forks", "sup-worker")
_WARM_UP = "warm-up"
# Longer than a supervisor keeps a second spare worker for.
_LULL = 1.1


def end_work(jobs: dict[str, Job], patience: float) -> None:
    """Waits for the tasks that end by themselves, and kills those whose client did not live to."""
    with Client() as client:
        await_link(client)
        for task in client.tasks(live=True):
            key = _key_of(task)
            # A second kill would hide the loss of one that was stored.
            if key in jobs and jobs[key].needs_its_client and not ledger.read(key, "stored"):
                note(key, "kill", "in-time")
                client.kill(task)
        try:
            while live := client.tasks(live=True):
                client.wait_all(live, timeout=patience)
        except SupError as error:
            for task in client.tasks(live=True):
                note(_key_of(task), "stuck", task.status, task.detail, error.code)
        client.kill_all()
        # Use up the spare workers of the rush, so that every rest has one.
        for place in (None, *(host["name"] for host in client.hosts())):
            while _spares_when_calm(far=bool(place)) > 1:
                time.sleep(_LULL)
                client.wait(client.run(["true"], description=_WARM_UP, on=place))


def _key_of(task: Task) -> str:
    """The tasks of a batch have only names, and a replacement has the name of the task before it."""
    return task.description or task.name or ""


def _sups_own(far: bool) -> list[Process]:
    return [process for process in everyone() if process.name in _SUPS_OWN and is_far(process) == far]


def _spares_when_calm(far: bool = False) -> int:
    """Waits until there is a spare worker, and no thread of sup's has anything to do."""
    calm_looks = 0
    while calm_looks < 3:
        time.sleep(0.02)
        own = _sups_own(far)
        spares = sum(process.name == "sup-worker" and not process.task() for process in own)
        calm_looks = calm_looks + 1 if spares and all(process.is_asleep for process in own) else 0
    return spares


def stop_daemon() -> None:
    with Client() as client:
        client._connection.stop_supervisor()


def leave_host(host: Host, evidence: Evidence) -> None:
    """Reads the host's own table and log, and stops its supervisor."""
    evidence.far_rows = {row.id: row for row in host.rows()}
    host.stop_daemon()
    evidence.supervisor_log += host.log()


def idle_roles(has_host: bool) -> list[str]:
    """One process of each of these is there at a rest."""
    return [*_SUPS_OWN, *([*(f"far {name}" for name in _SUPS_OWN), *LINK_ROLES] if has_host else [])]


def _role_of(process: Process) -> str | None:
    if process.name in _SUPS_OWN:
        return "far " * is_far(process) + process.name
    return link_role(process)


def collect_strays(bystanders: set[Process], roles: list[str], patience: float) -> list[Stray]:
    """Whatever should not be there. It is killed, so that it is reported once."""
    expected = {1, os.getpid(), *(process.pid for process in bystanders if process.is_alive)}

    def extra() -> list[Process]:
        found = [process for process in everyone() if process.pid not in expected]
        for role in roles:
            if idle := [process for process in found if _role_of(process) == role and not process.task()]:
                found.remove(idle[0])
        return found

    # Only sup's own processes may take a moment to go: a task's are gone when its kill returns.
    strays = [process for process in extra() if not _role_of(process) and process.is_alive]
    deadline = time.monotonic() + patience
    while (late := [process for process in extra() if _role_of(process)]) and time.monotonic() < deadline:
        time.sleep(0.05)
    strays += late
    found = [
        Stray(process.pid, process.birth, f"{process.name}: {process.read('cmdline')}") for process in strays
    ]
    for process in strays:
        process.send(signal.SIGKILL)
    return found


def footprint() -> Footprint:
    _spares_when_calm()
    daemons = [process for name in _SUPS_OWN[:2] for process in _sups_own(far=False) if process.name == name]
    memory = int(daemons[0].status("RssAnon").split()[0]) * 1024
    return Footprint(daemons[0].pid, sum(len(process.descriptors()) for process in daemons), memory)


def gather(jobs: dict[str, Job], evidence: Evidence) -> None:
    """Puts each job's notes beside its rows and its output."""
    rows: dict[str | None, list[Task]] = defaultdict(list)
    with Client() as client:
        tasks = {task.id: task for task in client.tasks()}
        for task in tasks.values():
            is_check = task.role == "check" and task.parent in tasks
            rows[f"{_key_of(tasks[task.parent])}.check" if is_check else _key_of(task)].append(task)
        for job in jobs.values():
            for member in job.family:
                own = rows.pop(key := member.key, [])
                output = printout(key, output_of(client, own[0], False)) if own else None
                parent = evidence.cases.get(job.key)
                case = Case(member, ledger.read(key), own, output, _over_at(own), parent)
                evidence.cases[key] = case
                evidence.hangs += [f"{key} never ended: {stuck.text}" for stuck in case.noted("stuck")]
    evidence.unknown_rows = [task for key, tasks in rows.items() if key != _WARM_UP for task in tasks]
    evidence.faults = ledger.read(FAULTS)
    evidence.supervisor_log = Path(sandbox.HOME, "supervisor.log").read_text(errors="replace")


def _over_at(rows: list[Task]) -> float:
    if not rows or not rows[0].ended_at:
        return time.monotonic()
    return datetime.fromisoformat(rows[0].ended_at).timestamp() - time.time() + time.monotonic()
