"""The kill and crash trials, inside a cell. Each returns a verdict for each of its rows."""

import contextlib
import os
import select
import signal
import time
from pathlib import Path

import psutil

from benchmarks.peers.driver import GRACE, Driver, Outcome, Refused, happens, new_name, until
from benchmarks.peers.probes import command

# Whether it passed (None: nothing to pass), and what was seen.
Verdict = tuple[bool | None, str]
Verdicts = dict[str, Verdict]
_PATIENCE = GRACE + 3
_SLEEP = "sleep 3600"
_LOOP = "touch ready; while :; do sleep 0.05; done"
_COUNTER = """echo 1; echo 2
until [ -e go ]; do sleep 0.05; done
for n in 3 4 5 6; do sleep 0.1; echo $n; done
touch finished; exit 7"""
_ALL_LINES = list("123456")


def _submit(driver: Driver, script: str) -> str:
    # From a file, so that no manager's quoting rules matter.
    path = Path(f"{new_name()}.sh").absolute()
    path.write_text(f'cd "${{0%/*}}"\n{script}\n')
    return driver.submit(command("sh", str(path)))


def _sleepers() -> int:
    return sum(process.info["cmdline"] == _SLEEP.split() for process in psutil.process_iter(["cmdline"]))


def _submit_sleepers(driver: Driver, script: str, count: int) -> str:
    task = _submit(driver, script)
    until(lambda: _sleepers() == count, "the task to run")
    return task


def _submit_loop(driver: Driver, traps: str) -> tuple[str, int]:
    """The task, and a descriptor of its shell."""
    task = _submit(driver, f"{traps}\necho $$ > pid; {_LOOP}")
    until(Path("ready").exists, "the task to run")
    return task, os.pidfd_open(int(Path("pid").read_text()))


def _ends(descriptor: int) -> bool:
    return bool(select.select([descriptor], [], [], _PATIENCE)[0])


def _kill_sleepers(driver: Driver, task: str) -> Verdict:
    with contextlib.suppress(Refused):
        driver.kill(task)
    return (
        (True, "")
        if happens(lambda: not _sleepers(), _PATIENCE, every=0.1)
        else (False, f"{_sleepers()} left")
    )


def _settled_outcome(driver: Driver, task: str) -> Outcome | None:
    """What it says of an ended task once that has stayed the same for a second."""
    outcome = driver.outcome(task)
    while True:
        time.sleep(1)
        outcome, earlier = driver.outcome(task), outcome
        if outcome == earlier:
            return outcome


def _told_from_success(driver: Driver, task: str) -> Verdict:
    outcome = _settled_outcome(driver, task)
    if outcome is None:
        return False, "no record"
    if outcome == _settled_outcome(driver, _submit(driver, "exit 0")):
        return False, "same as a success"
    return True, str(outcome)


def _crash(driver: Driver) -> None:
    descriptor = os.pidfd_open(driver.pid)
    signal.pidfd_send_signal(descriptor, signal.SIGKILL)
    select.select([descriptor], [], [])
    with contextlib.suppress(ChildProcessError):
        os.waitpid(driver.pid, 0)  # to its successor, a zombie would look alive


def background_child(driver: Driver) -> Verdicts:
    task = _submit_sleepers(driver, f"{_SLEEP} & {_SLEEP}", 2)
    return {"kill `sleep & sleep`": _kill_sleepers(driver, task)}


def detached_child(driver: Driver) -> Verdicts:
    task = _submit_sleepers(driver, f"(setsid {_SLEEP} &); {_SLEEP}", 2)
    return {"kill with an orphaned `setsid` child": _kill_sleepers(driver, task)}


def ignores_term(driver: Driver) -> Verdicts:
    task = _submit_sleepers(driver, f"trap '' TERM; exec {_SLEEP}", 1)
    return {"kill a task that ignores TERM": _kill_sleepers(driver, task)}


def ignores_all(driver: Driver) -> Verdicts:
    Path("signals").touch()
    traps = "; ".join(f"trap 'echo {name} >> signals' {name}" for name in ("TERM", "INT", "HUP"))
    task, shell = _submit_loop(driver, f"exec 2> /dev/null; {traps}")
    driver.kill(task)
    has_ended = _ends(shell)
    sent = [*dict.fromkeys(Path("signals").read_text().split()), *["KILL"] * has_ended]
    return {
        "kill one that survives TERM, INT and HUP": (has_ended, "" if has_ended else "alive"),
        "signals that it got": (None, ", ".join(sent)),
    }


def _counted(driver: Driver, task: str) -> tuple[Verdict, Verdict]:
    outcome, lines = _settled_outcome(driver, task), driver.output(task).split()
    return (
        (True, "") if lines == _ALL_LINES else (False, f"{len(lines)} of {len(_ALL_LINES)} lines"),
        (True, "") if outcome and outcome.exit_code == 7 else (False, str(outcome or "forgotten")),
    )


def undisturbed(driver: Driver) -> Verdicts:
    """The control for `crash`: it shows that the driver can see what that trial looks for."""
    Path("go").touch()
    task = _submit(driver, _COUNTER)
    until(Path("finished").exists, "the task to finish")
    output, exit_code = _counted(driver, task)
    return {"no fault: whole output and exit 7": exit_code if output[0] else output}


def crash(driver: Driver) -> Verdicts:
    task = _submit(driver, _COUNTER)

    def has_begun() -> bool:
        with contextlib.suppress(FileNotFoundError):
            return "2" in driver.output(task)
        return False

    until(has_begun, "the first lines")
    _crash(driver)
    Path("go").touch()
    survived = happens(Path("finished").exists, _PATIENCE)
    driver.start()
    output, exit_code = _counted(driver, task)
    return {
        "manager killed: the task finishes": (survived, ""),
        "manager killed: whole output": output,
        "manager killed: exit 7 reported": exit_code,
    }


def kill_after_crash(driver: Driver) -> Verdicts:
    task = _submit_sleepers(driver, f"exec {_SLEEP}", 1)
    _crash(driver)
    driver.start()
    died = happens(lambda: not _sleepers(), 0.5)
    return {
        "manager killed: kill still works": (False, "task died") if died else _kill_sleepers(driver, task)
    }


def exits_cleanly(driver: Driver) -> Verdicts:
    task, shell = _submit_loop(driver, "trap 'exit 0' TERM INT HUP")
    driver.kill(task)
    verdict = _told_from_success(driver, task) if _ends(shell) else (False, "alive")
    return {"a killed task that exits 0 is no success": verdict}


def kills_its_group(driver: Driver) -> Verdicts:
    _submit_sleepers(driver, f"exec {_SLEEP}", 1)
    task, shell = _submit_loop(driver, "trap 'kill -9 0' USR1")
    signal.pidfd_send_signal(shell, signal.SIGUSR1)
    _ends(shell)
    verdict = _told_from_success(driver, task)
    unharmed = _sleepers() == 1 and psutil.Process(driver.pid).status() != psutil.STATUS_ZOMBIE
    return {"`kill -9 0` harms nothing else": (unharmed, ""), "`kill -9 0` is no success": verdict}


TRIALS = (
    background_child,
    detached_child,
    ignores_term,
    ignores_all,
    exits_cleanly,
    kills_its_group,
    undisturbed,
    crash,
    kill_after_crash,
)
