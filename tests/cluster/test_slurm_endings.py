"""Has Slurm end jobs, or lose them with their node, and checks that each row is true."""

import pytest
from slurm_user import ORPHANS, eventually, gate, outcome

# When Slurm signals the child first, this shell exits 0, as if all had gone well.
OBLIGING = "sleep 7600 & wait"
PREEMPTION = [
    "PreemptType=preempt/partition_prio",
    "PreemptMode=CANCEL",
    "PartitionName=urgent Nodes=ALL PriorityTier=10",
]


def test_scancel_from_outside_is_a_kill_and_never_a_success(user, slurm):
    numbers = [str(number) for number in range(12)]
    batch = ["--each", "-", "-g", "victims", "-j", "12", "--name", "v{}", "--restart", "always"]
    user.run(*batch, f"echo $SLURM_JOB_ID >> v{{}}.runs; {OBLIGING}", input="\n".join(numbers))
    for number in numbers[:4]:
        user.submit(f"after{number}", "--after", f"v{number}")
    user.submit("messy", then=f"{ORPHANS} {OBLIGING}")
    user.submit("gentle", then=f"{ORPHANS} {OBLIGING}")
    # Slurm's SIGKILL comes after 5 seconds, long before the end of this grace.
    user.submit("stubborn", "--grace", "10m", then=f"trap '' TERM; {ORPHANS} echo begun; {OBLIGING}")
    user.submit("held", "--sbatch=--hold")
    held = user.detailed("held", "waiting in Slurm")
    running = [*(f"v{number}" for number in numbers), "messy", "stubborn"]
    eventually(lambda: all(map(user.runs, [*running, "gentle"])))
    user.cli("wait", "--match", "begun", "stubborn")

    slurm.ask("scancel", held["job_id"], *(user.runs(name)[0] for name in running))
    slurm.ask("scancel", "--batch", "--signal=TERM", *user.runs("gentle"))
    user.cli("wait", "--all", code=None)
    outcomes = {task["name"]: outcome(task)[:2] for task in user.tasks()}
    assert outcomes == dict.fromkeys([*running, "gentle", "held"], ("killed", "requested")) | {
        f"after{number}": ("failed", "dependency") for number in numbers[:4]
    }
    assert user.show("stubborn")["signal"] == "SIGKILL" and not slurm.running("sleep 7")
    assert len(slurm.calls("sbatch")) == 16


@pytest.mark.slow
def test_a_cancelled_job_is_no_success_when_its_other_node_hears_first(on_login, slurm):
    user = on_login
    user.submit("whole", "--sbatch=-N2", then="srun hostname")
    assert outcome(user.wait("whole")) == ("completed", "exit", 0)
    assert sorted(user.cli("output", "whole").stdout.split()) == ["n1", "n2"]

    step = "srun -N1 -n1 -w n2 sh -c 'echo begun; sleep 7600'"
    user.submit("wide", "--sbatch=-N2", then=f"{step}; echo finished")
    user.submit("after", "--after", "wide")
    user.cli("wait", "--match", "begun", "wide")
    task = user.show("wide")
    assert task["node"] == "n1"
    [slurmd] = [process for process in slurm.n1.running("/usr/sbin/slurmd") if process.name() == "slurmd"]
    slurmd.suspend()
    slurm.ask("scancel", task["job_id"])
    eventually(lambda: not slurm.running("sup.worker.slurm"))
    slurmd.resume()
    assert outcome(user.wait("wide")) == ("killed", "requested", None)
    assert "finished" in user.cli("output", "wide").stdout and user.wait("after")["reason"] == "dependency"


@pytest.mark.slow
def test_a_second_kill_cuts_short_the_grace_of_a_job_that_slurm_has_suspended(on_login, slurm):
    user = on_login
    user.submit("frozen", "--grace", "1h", then=OBLIGING)
    slurm.ask("scontrol", "suspend", user.started("frozen")["job_id"])
    eventually(lambda: [process.status() for process in slurm.running("sup.worker.slurm")] == ["stopped"])
    user.host.spawn("kill", "frozen")
    orders = user.home / ".local/state/sup/tasks/1/orders.1"
    eventually(lambda: orders.exists() and "3600" in orders.read_text())
    user.cli("kill", "--grace", "0", "frozen")
    assert outcome(user.show("frozen"))[:2] == ("killed", "requested") and not slurm.running("sleep 7")


@pytest.mark.slow
def test_a_job_that_is_requeued_and_held_is_not_restarted_and_is_taken_out_of_the_queue(on_login, slurm):
    user = on_login
    user.submit("bounced", "--restart", "on-limit", then=OBLIGING)
    job_id = user.started("bounced")["job_id"]
    slurm.ask("scontrol", "requeuehold", job_id)
    assert outcome(user.wait("bounced"))[:2] == ("killed", "requested")
    eventually(lambda: slurm.jobs("CANCELLED"))
    assert user.runs("bounced") == [job_id]


@pytest.mark.slow
@pytest.mark.slurm("Prolog=/bin/false")
def test_a_job_that_its_node_cannot_launch_has_failed_and_was_not_killed(on_login):
    on_login.submit("unborn", "--sbatch=-w n2 --no-requeue")
    on_login.submit("held", "--sbatch=-w n1")
    assert outcome(on_login.wait("held")) == ("failed", "start_failed", None) and not on_login.runs("held")
    assert outcome(task := on_login.wait("unborn")) == ("failed", "start_failed", None)
    assert "starting on n2" in task["detail"] and not on_login.runs("unborn")


@pytest.mark.slow
def test_slurms_time_limit_is_a_time_limit(on_laptop, slurm):
    user = on_laptop
    user.submit(
        "long", "--time-limit", "1h", "--sbatch=-t 10", then=f"trap 'exit 0' TERM; {ORPHANS} {OBLIGING}"
    )
    user.submit("after", "--after", "long")
    job_id = user.started("long")["job_id"]
    assert slurm.job(job_id)["TimeLimit"] == "00:10:00"
    # The shortest limit is a minute, and Slurm looks at the limits only twice a minute.
    slurm.ask("scontrol", "update", f"JobId={job_id}", "EndTime=now+2")
    task = user.wait("long")
    assert outcome(task)[:2] == ("failed", "time_limit") and "Slurm" in task["detail"]
    assert user.wait("after")["reason"] == "dependency" and not slurm.running("sleep 7")
    eventually(lambda: slurm.jobs("TIMEOUT"))


@pytest.mark.slow
@pytest.mark.slurm(*PREEMPTION)
def test_a_preempted_job_fails_and_runs_again_only_if_asked_to(user, slurm):
    user.submit("once", then=f"trap 'exit 0' TERM; {OBLIGING}")
    user.submit("after", "--after", "once")
    user.submit(
        "again", "--restart", "on-limit", then=f'[ "$(wc -l < again.runs)" = 2 ] || {{ {OBLIGING}; }}'
    )
    user.started("once")
    user.started("again")
    slurm.ask("sbatch", "-p", "urgent", "-N2", "--ntasks-per-node=8", "--wrap", "true")
    assert outcome(user.wait("once"))[:2] == ("failed", "preempted")
    assert user.wait("after")["reason"] == "dependency"
    assert outcome(task := user.wait("again")) == ("completed", "exit", 0) and task["attempt"] == 2
    assert len(user.runs("once")) == 1 and len(set(user.runs("again"))) == 2


@pytest.mark.slow
@pytest.mark.slurm(*PREEMPTION, "PartitionName=gentle Nodes=ALL GraceTime=60")
def test_a_step_that_exits_0_when_it_is_warned_of_preemption_is_no_success(on_login, slurm):
    user = on_login
    step = f"trap 'exit 0' TERM; sleep 3; echo begun; {OBLIGING}"
    user.submit("warned", "--sbatch=-p gentle", then=f'srun sh -c "{step}"')
    # This one has no step to be warned through, and finishes its work within the grace time.
    user.submit("quick", "--sbatch=-p gentle", then=gate("go"))
    user.started("quick")
    user.cli("wait", "--match", "begun", "warned")
    slurm.ask("sbatch", "-p", "urgent", "-N2", "--ntasks-per-node=8", "--wrap", "true")
    assert outcome(user.wait("warned")) == ("failed", "preempted", None)
    user.open_gate("go")
    assert outcome(user.wait("quick")) == ("completed", "exit", 0)


@pytest.mark.slow
@pytest.mark.slurm("SlurmdTimeout=10")
@pytest.mark.parametrize(("fault", "requeue"), [("cut", "--requeue"), ("crash", "--no-requeue")])
def test_a_job_on_a_failed_node_is_lost_told_to_stop_and_not_run_again(on_laptop, slurm, fault, requeue):
    user = on_laptop
    user.submit(
        "stranded",
        "--restart",
        "always",
        f"--sbatch=-w n2 {requeue}",
        then=f"echo begun; {ORPHANS} {OBLIGING}",
    )
    user.submit("bystander", "--sbatch=-w n1", then=gate("go"))
    user.cli("wait", "--match", "begun", "stranded")
    getattr(slurm.n2, fault)()

    task = user.wait("stranded")
    assert outcome(task) == ("failed", "lost", None) and "may still be running" in task["detail"]
    assert task["node"] == "n2" and user.cli("output", "stranded").stdout == "begun\n"
    # The node is still cut off from Slurm, but it can read the home.
    eventually(lambda: not slurm.running("sleep 7"))
    slurm.n2.mend() if fault == "cut" else slurm.n2.boot()
    user.open_gate("go")
    user.cli("wait", "bystander")
    assert outcome(user.show("stranded"))[:2] == ("failed", "lost")
    assert len(user.runs("stranded")) == 1 and len(slurm.calls("sbatch")) == 2


@pytest.mark.slow
def test_a_job_whose_worker_is_killed_is_lost_and_one_that_cannot_start_says_so(on_login, slurm):
    user = on_login
    user.submit("orphaned", "--sbatch=-w n1", then=f"echo begun; {gate('go')}; kill -9 $PPID")
    user.cli("wait", "--match", "begun", "orphaned")
    user.open_gate("go")
    task = user.wait("orphaned")
    assert outcome(task) == ("failed", "lost", None) and user.cli("output", "orphaned").stdout == "begun\n"

    # A node that lacks the home cannot open the job's output, which Slurm reports with no word of why.
    slurm.n2.administer("mount", "-t", "tmpfs", "-o", "ro", "empty", user.home)
    user.submit("unborn", "--sbatch=-w n2")
    task = user.wait("unborn", timeout=150)
    assert outcome(task) == ("failed", "start_failed", None) and "Slurm" in task["detail"]


@pytest.mark.slow
@pytest.mark.slurm("MinJobAge=2")
def test_an_exit_code_outlasts_slurms_memory_of_the_job(on_login, slurm):
    user = on_login
    for name, code in (("good", 0), ("bad", 3)):
        user.submit(name, then=f"{gate('go')}; echo {name}; exit {code}")
        user.submit(f"after-{name}", "--after", name)
    user.submit("cancelled", then=f"trap 'exit 0' TERM; {OBLIGING}")
    user.submit("after-cancelled", "--after", "cancelled")
    job_id = user.started("cancelled")["job_id"]
    user.cli("daemon", "stop")
    user.open_gate("go")
    slurm.ask("scancel", job_id)
    eventually(lambda: not slurm.jobs())

    assert outcome(user.wait("bad")) == ("failed", "exit", 3) and user.cli("output", "bad").stdout == "bad\n"
    user.cli("wait", "good", "after-good")
    assert user.wait("cancelled")["status"] != "completed"
    assert user.wait("after-bad")["reason"] == user.wait("after-cancelled")["reason"] == "dependency"
