"""A short crash campaign finds nothing, and its checker finds what is planted."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import SUPPORT, TESTS

from sup.supervisor import Chunk, Task

ROOT = TESTS.parent
sys.path.append(str(ROOT / "scripts"))

from campaign.checks import MEMORY_SLACK, Checker  # noqa: E402
from campaign.evidence import Case, Evidence, Footprint, Stray  # noqa: E402
from campaign.jobs import OUTPUT_CAP, Job  # noqa: E402
from campaign.ledger import Note, numbered_lines  # noqa: E402
from campaign.printout import printout  # noqa: E402
from campaign.sandbox import FOLDERS  # noqa: E402

NO_NAMESPACES = 77


def chaos(*arguments, **options):
    # Killing the script ends its namespace, and with that all its processes.
    command = [ROOT / "scripts" / "chaos", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def campaign(*arguments):
    done = chaos(*arguments)
    if done.returncode == NO_NAMESPACES:
        pytest.skip(done.stderr)
    assert not done.stderr, done.stdout + done.stderr
    return done


def test_a_short_campaign_has_every_fault_and_no_violation():
    done = campaign("--tasks", 120, "--faults", 32)
    assert done.returncode == 0 and "\nviolations: 0\n" in done.stdout, done.stdout
    assert int(re.search(r"^tasks: (\d+)", done.stdout, re.M)[1]) >= 120
    for what in ("runs on a reused worker", "restarts on request", "replacements", "far tasks"):
        assert re.search(f"^{what}: [1-9]", done.stdout, re.M), done.stdout
    for fault in (
        "kill supervisor",
        "kill worker",
        "stop fork server",
        "kill client",
        "upgrade",
        "fill disk",
        "cut link",
        "kill relay",
        "reboot host",
    ):
        assert re.search(rf"^faults: 32 .*{fault} \d", done.stdout, re.M)


@pytest.mark.slow
def test_a_sup_that_breaks_each_promise_is_caught_at_each(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    with open(tmp_path / "supervisor/daemon/handlers/__init__.py", "a") as handlers:
        handlers.write((SUPPORT / "planted_faults.py").read_text())
    with open(tmp_path / "worker/main.py", "a") as worker:
        worker.write((SUPPORT / "planted_worker_faults.py").read_text())
    done = campaign("--tasks", 40, "--faults", 0, "--far", 0, "--patience", 8, "--source", tmp_path)
    assert done.returncode == 1
    for finding in (
        "row: job3 .* task_999 was printed",
        r"outcome: job8 \(crash\) .* says completed",
        "twice: job0 .* started 2 times",
        "output: .* line 1 of run 0 follows line -1",
        "process: .* sleep 900",
        "bystander: a task of another home was sent SIGHUP",
        "waiter: the client of job6 .* hangs",
        "descriptors: ",
        "memory: ",
    ):
        assert re.search(f"^VIOLATION {finding}", done.stdout, re.M), done.stdout


def test_without_namespaces_it_says_so_and_runs_nothing(tmp_path):
    (tmp_path / "unshare").symlink_to(shutil.which("false"))
    done = chaos(env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert (done.returncode, done.stdout) == (NO_NAMESPACES, "")
    assert "needs pid and mount namespaces" in done.stderr


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--tasks", "-1"), ("--far", "91"), ("--patience", "9" * 11), ("--keep", f"{__file__}/below")],
)
def test_a_bad_value_is_refused_before_the_run(flag, value):
    done = chaos(flag, value)
    if done.returncode == NO_NAMESPACES:
        pytest.skip(done.stderr)
    assert (done.returncode, done.stdout) == (2, "") and "Traceback" not in done.stderr


def lines(first, count):
    return Chunk("stdout", 0, numbered_lines("job", 0, first, count))


def notes(text, pid=5):
    """A second apart, from 10 on."""
    return [
        Note(f"{10 + index} {pid} 1 {words}") for index, words in enumerate(filter(None, text.split(";")))
    ]


def case(client="", task="start; writing 96; wrote 96; exit 0", output=None, job=None, **row):
    """By default, a task that printed three lines and completed."""
    fields = {"id": "task_1", "status": "completed", "reason": "exit", "exit_code": 0, "pid": 5, "attempt": 1}
    record = Task(**fields | {"dropped_bytes": 0} | row)
    printed = printout("job", [lines(0, 3)] if output is None else output)
    return Case(job or Job("job", "count"), notes(client, 4) + notes(task), [record], printed, over_at=20)


def found(*cases, faults="", **sightings):
    evidence = Evidence({one.job.key: one for one in cases}, notes(faults), **sightings)
    return {violation.kind for violation in Checker(evidence).violations()}


LOST = {"status": "failed", "reason": "lost", "exit_code": None}
KILLED = {"status": "killed", "reason": "requested", "exit_code": None, "signal": "SIGTERM"}
UNSTARTED = {"task": "", "output": [], "status": "failed", "exit_code": None, "pid": None}
HOLED = [lines(0, 1), Chunk("gap", None, b"", 32), lines(2, 1)]
WORKER_KILLED, DISK_FULL, REINSTALL = "killed task_1", "x; full 0", "x; install 0"


@pytest.mark.parametrize(
    ("kind", "planted"),
    [
        ("row", case("id task_2")),
        ("outcome", case(status="running", reason=None, exit_code=None)),
        ("outcome", case(status="failed", exit_code=3)),
        ("outcome", case(status="failed", reason="signal", exit_code=None, signal="SIGKILL")),
        ("outcome", case("kill in-time", "start; writing 96; term; exit 0")),
        ("outcome", case("kill late", **KILLED)),
        ("outcome", case(**KILLED | {"status": "failed", "reason": "time_limit"})),
        ("outcome", case("calling run", **UNSTARTED, reason="dependency")),
        ("twice", case(task="start; start; writing 96; exit 0")),
        ("twice", case(attempt=2)),
        ("twice", case("calling restart", attempt=3)),
        ("outcome", case("calling restart; restarted 2")),
        ("outcome", case(status="failed", reason="check", exit_code=None)),
        ("twice", case("told task_2; told task_2")),
        ("output", case(output=[lines(0, 2)])),
        ("output", case(output=[lines(0, 2), lines(1, 1)])),
        ("output", case(output=[lines(0, 4)])),
        ("output", case(output=[lines(0, 2), Chunk("stdout", 0, numbered_lines("other", 0, 2, 1))])),
        ("output", case("followed 64 0 1")),
        ("output", case("sent 128")),
        ("process", case(leftovers=1)),
        ("waiter", case("answer failed exit 1 None")),
        ("waiter", case("status 1")),
        ("waiter", case("early 5")),
        ("error", case("calling kill; error internal it broke")),
    ],
)
def test_no_fault_excuses_it(kind, planted):
    assert found(planted) == {kind}
    assert kind in found(planted, faults=f"killed task_2; {DISK_FULL}; {REINSTALL}")


@pytest.mark.parametrize(
    ("kind", "planted", "excuse"),
    [
        ("outcome", case(**LOST), WORKER_KILLED),
        ("outcome", case("calling run", **UNSTARTED, reason="start_failed"), DISK_FULL),
        ("output", case(output=HOLED, dropped_bytes=32), DISK_FULL),
        ("process", case("survivor 6 nothing"), WORKER_KILLED),
        ("error", case("id task_1; calling run; error storage full"), DISK_FULL),
        ("error", case("calling kill; error unavailable away"), REINSTALL),
    ],
)
def test_only_its_own_fault_excuses_it(kind, planted, excuse):
    others = {WORKER_KILLED, DISK_FULL, REINSTALL} - {excuse}
    assert found(planted, faults=";".join(sorted(others))) == {kind}
    assert found(planted, faults=excuse) == set()


def test_an_excuse_goes_no_further_than_the_design():
    assert found(case(output=HOLED), faults=DISK_FULL) == {"output"}
    assert found(case(output=HOLED, dropped_bytes=32), faults="x;" * 11 + "full 20.5") == {"output"}
    assert found(case(output=[lines(0, 2)], **LOST), faults=WORKER_KILLED) == set()
    assert found(case(output=[lines(0, 2)]), faults=WORKER_KILLED) == {"output"}
    refused = case("calling pause; error wrong_state ended", **LOST)
    assert found(refused, faults=WORKER_KILLED) == set()
    assert found(refused, faults=f"x; x; {WORKER_KILLED}") == {"error"}
    assert found(case(**LOST | {"exit_code": 0}), faults=WORKER_KILLED) == {"outcome"}
    assert found(case("calling wait; error unavailable away"), faults=REINSTALL) == {"error"}
    for tie, expected in [("nothing", set()), ("token", {"process"}), ("session", {"process"})]:
        lost = case(task=f"start; writing 96; child {tie}", **LOST)
        assert found(lost, faults=WORKER_KILLED, strays=[Stray(5, "1", "sleep")]) == expected


@pytest.mark.parametrize(("share", "expected"), [(0.25, {"output"}), (0.75, set()), (1.25, {"output"})])
def test_a_flood_keeps_most_of_its_cap_and_no_more(share, expected):
    kept = lines(0, int(OUTPUT_CAP * share) // 32)
    size = len(kept.data) + OUTPUT_CAP
    task = f"start; writing {size}; wrote {size}; exit 0"
    assert found(case("", task, [kept], Job("job", "flood"), dropped_bytes=OUTPUT_CAP)) == expected


def test_a_child_that_never_ran_is_judged_by_the_life_of_its_parent():
    parent = case()
    child = case(job=Job("child", "count"), id="task_2", parent="task_1", reason="start_failed", **UNSTARTED)
    child.parent = parent
    assert not child.notes and found(parent, child) == {"outcome"}
    assert found(parent, child, faults=DISK_FULL) == set()


def test_a_traceback_is_excused_only_as_an_import_in_a_reinstall():
    def log(function, error):
        return f'Traceback (most recent call last):\n  File "x.py", line 1, in {function}\n{error}\n'

    for excusable in (log("main", "ModuleNotFoundError: sup"), log("<module>", "AttributeError: half")):
        assert found(supervisor_log=excusable, faults=REINSTALL) == set()
        assert found(supervisor_log=excusable) == {"error"}
        assert found(supervisor_log=f"now [7] {excusable}", faults=REINSTALL) == {"error"}
    assert found(supervisor_log=log("main", "KeyError: 1"), faults=REINSTALL) == {"error"}


def test_queues_and_dependencies_are_judged_by_when_the_tasks_ran():
    def pair(queue):
        return [case(job=Job(key, "queued", queue=queue)) for key in ("job", "other")]

    assert found(*pair("wide")) == set()
    assert found(*pair("narrow")) == {"queue"}
    assert found(case(), case("after job", job=Job("other", "dependent"))) == {"queue"}


def test_a_batch_is_stored_whole_and_keeps_to_its_slots():
    def batch(started):
        members = Job("job", "batch", queue="job").members
        unstarted = {
            "client": "calling run; kill in-time",
            **UNSTARTED,
            "status": "killed",
            "reason": "requested",
        }
        return [
            case(job=job) if index < started else case(job=job, **unstarted)
            for index, job in enumerate(members)
        ]

    assert (found(*batch(2)), found(*batch(3))) == (set(), {"queue"})
    partial = batch(2)
    partial[-1].rows = []
    assert found(*partial) == {"row"}


def test_a_far_task_must_match_its_host_and_be_whole_when_it_ends():
    def far(client="", **row):
        return case(client, job=Job("job", "count", host="box"), host="box", pid=None, **row)

    [theirs], [other] = case().rows, case(**LOST).rows
    whole = " ".join(map(str, far().output[:3]))
    assert found(far(f"copied {whole}"), far_rows={"task_1": theirs}) == set()
    assert found(far(), far_rows={"task_1": other}) == found(far(), far_rows={}) == {"mirror"}
    assert found(far("copied 64 0 1")) == {"output"}
    assert found(far(output=HOLED, dropped_bytes=32), faults=DISK_FULL) == {"output"}
    for client, kind in (("stored", "waiter"), ("calling pause; error unavailable away", "error")):
        assert found(far(client)) == {kind}
        assert found(far(client), faults="away 5") == set()


def test_the_footprint_may_grow_by_the_slack_and_by_no_descriptor():
    before = Footprint(7, 30, 0)
    assert found(footprints=[before, Footprint(7, 30, MEMORY_SLACK)]) == set()
    assert found(footprints=[before, Footprint(7, 31, MEMORY_SLACK + 1)]) == {"descriptors", "memory"}


@pytest.mark.parametrize(
    ("amount", "given", "expected"),
    [(0.5, "0 0", set()), (1, "0 1", set()), (1, "1 1", {"gpu"}), (0.5, "0 0 0", {"gpu"}), (2, "0", {"gpu"})],
)
def test_gpus_are_judged_by_what_the_tasks_were_given(amount, given, expected):
    cases = [
        case(task=f"start {gpu}; writing 96; wrote 96; exit 0", job=Job(f"job{index}", "count", gpus=amount))
        for index, gpu in enumerate(given.split())
    ]
    assert found(*cases) == expected
