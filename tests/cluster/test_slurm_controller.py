"""Runs tasks through a controller that is deaf, stalled, down or forgetful, and counts what sup asks of it."""

import itertools

import pytest
from slurm_user import ORPHANS, eventually, gate, noting, outcome

THRICE = 'cat >~/script; exec <~/script; for _ in 1 2; do "$real" "$@" <~/script >/dev/null; done'


def test_a_lost_reply_or_a_double_submission_runs_the_task_once(user, slurm):
    slurm.lose_next_reply()
    user.submit("unheard", then=f"{gate('go')}; exit 3")
    user.started("unheard")
    user.shown("unheard", job_id=user.runs("unheard")[0])

    # The task is killed before sup has learned its job's id.
    slurm.lose_next_reply()
    user.submit("unwanted", "--sbatch=--hold")
    user.cli("kill", "unwanted")
    eventually(lambda: slurm.jobs("CANCELLED") and not slurm.jobs("PENDING"))

    slurm.before_next("sbatch", THRICE)
    user.submit("thrice", then=f"echo once; {gate('go')}; exit 4")
    user.started("thrice")
    # The two that came too late have ended, which says nothing of the task.
    eventually(lambda: len(slurm.jobs("COMPLETED,FAILED")) == 2)
    user.shown("thrice", status="running", job_id=user.runs("thrice")[0])

    # This controller takes the request only after sbatch has given up.
    slurm.controller().suspend()
    user.submit("stalled", then="exit 5")
    slurm.controller().resume()
    user.open_gate("go")
    for name, code in (("unheard", 3), ("thrice", 4), ("stalled", 5)):
        assert outcome(task := user.wait(name)) == ("failed", "exit", code)
        assert user.runs(name) == [task["job_id"]]
    assert user.cli("output", "thrice").stdout == "once\n" and not user.runs("unwanted")


@pytest.mark.slow
def test_a_late_reply_of_sbatch_does_not_change_a_task_that_runs(on_login, slurm):
    user = on_login
    # The reply names another job, as that of a double does.
    slurm.before_next("sbatch", f'"$real" "$@" >/dev/null; {gate("~/reply")}; echo 999; exit')
    user.submit("early", then=gate("go"))
    job_id = user.started("early")["job_id"]
    # The next query is held up, so that it cannot put the row right.
    slurm.before_next("squeue", f"touch ~/asked; {gate('~/go')}")
    user.open_gate("reply")
    eventually((user.home / "asked").exists)
    task = user.show("early")
    assert (task["job_id"], task["detail"]) == (job_id, None)
    user.open_gate("go")
    user.cli("wait", "early")


@pytest.mark.slow
def test_a_supervisor_that_dies_during_sbatch_does_not_run_the_task_twice(on_login, slurm):
    user = on_login
    slurm.before_next("sbatch", f'"$real" "$@"; touch ~/submitted; {gate("~/go")}; exit')
    client = user.host.spawn("run", "--on", "slurm", "-n", "torn", noting("torn", f"{gate('go')}; exit 3"))
    eventually((user.home / "submitted").exists)
    user.kill_supervisor()
    user.started("torn")
    user.open_gate("go")
    assert outcome(task := user.wait("torn")) == ("failed", "exit", 3) and user.runs("torn") == [
        task["job_id"]
    ]
    assert eventually(lambda: client.poll() is not None) and len(user.tasks()) == 1


@pytest.mark.slow
def test_tasks_run_end_and_are_killed_while_the_controller_is_down(user, slurm):
    user.submit("ending", "--sbatch=--no-requeue", then=f"{gate('go')}; exit 3")
    for name in ("doubtful", "given-up"):
        user.submit(name, then=gate("go"))
    user.submit("lasting", then=gate("end"))
    user.submit("victim", then=f"{ORPHANS} sleep 7000")
    held = user.submit("held", "--sbatch=--hold")
    for name in ("ending", "doubtful", "given-up", "lasting", "victim"):
        user.started(name)
    slurm.stop_controller()

    user.open_gate("go")
    assert outcome(user.wait("ending")) == ("failed", "exit", 3)
    user.detailed("given-up", "waiting for Slurm to answer")
    user.cli("kill", "victim", "held", "given-up")
    assert not slurm.running("sleep 700")
    assert user.submit("late")["status"] == "queued"
    # Calls are made one after another, so the first of these two has failed by then.
    asked = len(slurm.calls("squeue"))
    eventually(lambda: len(slurm.calls("squeue")) >= asked + 2)
    assert {task["name"]: task["status"] for task in user.tasks()} == {
        "ending": "failed",
        "doubtful": "running",
        "given-up": "killed",
        "lasting": "running",
        "victim": "killed",
        "held": "killed",
        "late": "queued",
    }

    # Whether or not scancel has reached it by now, the killed job must not run its task.
    slurm.start_controller()
    slurm.ask("scontrol", "release", held["job_id"], code=None)
    user.open_gate("end")
    user.cli("wait", "doubtful", "lasting", "late")
    eventually(lambda: not slurm.jobs("PENDING,RUNNING"))
    assert len(user.runs("late")) == 1 and not user.runs("held")


@pytest.mark.slow
def test_a_forgotten_job_is_submitted_again_and_its_id_is_left_to_its_new_owner(on_login, slurm):
    user = on_login
    slurm.ask("scontrol", "update", "PartitionName=main", "State=DOWN")
    ids = [user.submit(name)["job_id"] for name in ("forgotten", "unwanted")]
    user.cli("daemon", "stop")
    slurm.kill_controller()
    slurm.start_controller(forgetful=True)
    for _ in ids:
        slurm.ask("sbatch", "-J", "stranger", "--wrap", "sleep 1000")
    strangers = eventually(lambda: len(jobs := slurm.jobs("RUNNING")) == 2 and jobs)
    assert [job.id for job in strangers] == ids
    slurm.ask("scontrol", "update", "PartitionName=main", "State=DOWN")

    user.cli("kill", "unwanted")
    slurm.ask("scontrol", "update", "PartitionName=main", "State=UP")
    task = user.wait("forgotten")
    assert task["status"] == "completed" and user.runs("forgotten") == [task["job_id"]]
    assert task["job_id"] not in ids and not user.runs("unwanted")
    assert set(strangers) <= set(slurm.jobs("RUNNING"))


@pytest.mark.slow
def test_one_squeue_serves_all_jobs_and_backs_off_to_a_minute(on_login, slurm):
    def gaps():
        times = [call.time for call in slurm.calls("squeue") if call.time > slurm.calls("sbatch")[-1].time]
        return [later - earlier for earlier, later in itertools.pairwise(times)]

    user = on_login
    user.cli("run", "-f", "true")
    assert not slurm.calls()
    user.run("-f", "true")
    eventually(lambda: slurm.jobs("COMPLETED"))
    calls = slurm.calls()
    user.cli("run", "-f", "sleep", "5")
    assert slurm.calls() == calls

    user.run("--each", "-", "-j", "6", "--sbatch=--hold", "true", input="a\nb\nc\n")
    user.run("--each", "-", "-j", "6", "sleep", input="1000\n1001\n1002\n")
    # Commands and waiters are served from what sup already knows.
    user.host.spawn("wait", "--all")
    user.host.spawn("tasks", "--watch")
    eventually(lambda: max(gaps(), default=0) > 55, timeout=200)
    assert max(gaps()) < 65 and len(gaps()) <= 12, gaps()
    assert len(slurm.calls("sbatch")) == 7 and len(slurm.calls("scontrol")) == 1
    assert sorted(task["status"] for task in user.tasks("--live")) == ["queued"] * 3 + ["running"] * 3
