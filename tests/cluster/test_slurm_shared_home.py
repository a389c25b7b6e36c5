"""Runs tasks in a home that several hosts share, and whose files may show late."""

import os
import shutil

import pytest
from harness import TESTS
from slurm_user import ORPHANS, User, eventually, gate, outcome, supervisors

pytestmark = pytest.mark.slow

LINES = "".join(f"{number}\n" for number in range(1, 200001))


@pytest.mark.slurm(file_delay=3)
def test_late_files_and_failing_locks_change_no_outcome_and_cut_no_log(user, slurm):
    user.define_agent()
    user.run("-n", "helper", "--agent", "scripted", "ask 'make clean'")
    user.submit("reader", "--stdin", then=f"{ORPHANS} cat")
    user.submit("flaky", "--restart", "on-failure", then='echo try; [ "$(wc -l < flaky.runs)" = 2 ]')
    # The login node has seen the start of this log, and that there is no exit record, when the rest is written.
    user.submit("flood", then=f"echo begun; {gate('go')}; seq 200000; exit 7")
    follower = user.host.spawn("output", "-f", "flood")
    assert follower.stdout.readline() == "begun\n"
    user.open_gate("go")
    assert follower.stdout.read() == LINES
    assert outcome(task := user.show("flood")) == ("failed", "exit", 7) and not task["dropped_bytes"]

    assert user.run("-f", "seq", "200000").stdout == LINES
    user.cli("send", "reader", "hello")
    user.cli("wait", "--match", "hello", "reader")
    user.cli("kill", "reader")
    assert not slurm.running("sleep 700") and user.show("reader")["status"] == "killed"
    user.shown("helper", activity="needs_input")
    user.cli("approve", "helper")
    user.cli("wait", "helper", "flaky")
    assert user.cli("output", "--result", "helper").stdout == "once\n"
    assert user.cli("output", "flaky", "--attempt", "all").stdout == "try\ntry\n"


@pytest.mark.slurm(file_delay=30)
def test_a_job_that_slurm_calls_over_waits_for_its_files(on_login, slurm):
    user = on_login
    user.submit("quick", then="seq 200000; exit 7")
    # This job runs although the login node cannot yet see that it has started.
    user.submit("unseen", then="sleep 7000")
    eventually(lambda: user.runs("unseen"))
    killer = user.host.spawn("kill", "unseen")
    assert outcome(user.wait("quick")) == ("failed", "exit", 7)
    assert user.cli("output", "quick").stdout == LINES
    task = user.wait("unseen")
    assert task["status"] == "killed" and not slurm.running("sleep 7000")
    assert eventually(lambda: killer.poll() is not None) and killer.returncode == 0
    assert len(user.runs("quick")) == 1 and len(slurm.calls("sbatch")) == 2


@pytest.mark.slurm(file_delay=1)
def test_jobs_outlive_a_login_node_and_another_takes_them_over(on_login, slurm):
    user, elsewhere = on_login, User(slurm, slurm.login2, "slurm")
    user.submit("train", then=f"{gate('go')}; echo trained; exit 3")
    user.started("train")
    refusal = elsewhere.cli("tasks", code=1).stderr
    assert "login" in refusal.replace("login2", "") and not supervisors(slurm.login2)

    # A job does not run on the login node, so it does not hold the home there.
    user.cli("daemon", "stop")
    eventually(lambda: not elsewhere.cli("tasks", code=None).returncode)
    assert elsewhere.show("train")["status"] == "running"
    elsewhere.submit("pending", "--sbatch=--hold")

    slurm.login2.crash()
    slurm.login2.boot()
    assert {task["name"]: task["status"] for task in elsewhere.tasks()} == {
        "train": "running",
        "pending": "queued",
    }
    slurm.ask("scontrol", "release", elsewhere.show("pending")["job_id"])
    user.open_gate("go")
    assert outcome(elsewhere.wait("train")) == ("failed", "exit", 3)
    assert elsewhere.cli("output", "train").stdout == "trained\n"
    elsewhere.cli("wait", "pending")
    assert len(user.runs("train")) == len(user.runs("pending")) == 1


def test_a_pending_job_keeps_its_build_through_upgrades(on_laptop, slurm):
    def builds():
        return set(user.home.glob(".sup-far/*/builds/*"))

    def upgrade(number):
        earlier = builds()
        for build in earlier:
            os.utime(build, (0, 0))
        user.cli("daemon", "stop")
        (source / "protocol" / "upgrade.py").write_text(f"NUMBER = {number}\n")
        user.host.environment["PYTHONPATH"] = str(source.parent)
        user.run("-f", "true")
        assert builds() - earlier

    def relink_a_day_later():
        for build in builds():
            os.utime(build, (0, 0))
        user.cli("daemon", "stop")
        user.run("-f", "true")

    user = on_laptop
    source = user.host.home / "newer" / "sup"
    for package in ("protocol", "supervisor", "worker"):
        shutil.copytree(TESTS.parent / package, source / package)
    (source / "__init__.py").touch()
    job_id = user.submit("patient", "--sbatch=--hold", then="echo survived")["job_id"]
    [first] = builds()
    upgrade(1)
    upgrade(2)
    assert first.exists()
    slurm.ask("scontrol", "release", job_id)
    user.cli("wait", "patient")
    assert user.cli("output", "patient").stdout == "survived\n" and user.runs("patient") == [job_id]
    relink_a_day_later()
    eventually(lambda: len(builds()) == 1 and not first.exists())
