"""Runs job scripts as they were written for `sbatch`."""

import json

import pytest
from slurm_user import eventually, gate, outcome

WIDE = """
#SBATCH -J wide --nodes=2   # a comment
#SBATCH -p main --mem-per-cpu=10 -t 9 --comment="two words"
#SBATCH --output=wide-%j.out --open-mode=append --requeue --export=ALL
srun hostname
#SBATCH --dependency=singleton
"""
ARRAY = """
#SBATCH --array=1-5:2%2
srun printenv SLURM_ARRAY_TASK_{ID,COUNT,MIN,MAX,STEP}
"""
# The first attempt is gone before Slurm can signal it, and the second waits for that.
REQUEUES = """
#SBATCH --array=4
echo "run ${SLURM_RESTART_COUNT:-0}"
case $SLURM_RESTART_COUNT in
    "") trap '' TERM; exec scontrol requeue "$SLURM_JOB_ID" ;;
    1) trap 'exit 0' TERM; scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"; sleep 7600 & wait ;;
esac
"""
# Saving takes the rank a second, which it would not get from an srun that has had the signal.
RANK = """
trap 'sleep 1; echo "saved $SLURM_PROCID"; exit 0' TERM
sleep 7600 &
touch "ready.$1.$SLURM_PROCID"
wait
"""


def write(folder, name, text):
    (folder / name).write_text(f"#!/bin/bash{text}")
    (folder / name).chmod(0o755)


@pytest.mark.slow
def test_a_scripts_lines_count_below_the_variables_and_the_options(user, slurm):
    write(user.home, "wide.sh", WIDE)
    options = [
        "--env",
        "SBATCH_PARTITION=gpu",
        "--env",
        "SBATCH_TIMELIMIT=8",
        "--sbatch=-t 7",
        "--memory",
        "1G",
    ]
    said = user.run("-f", *options, "./wide.sh")
    assert sorted(said.stdout.split()) == ["n1", "n2"] and "writes no wide-%j.out" in said.stderr
    [job] = slurm.jobs()
    asked = {"JobName": "wide", "Partition": "gpu", "TimeLimit": "00:07:00", "MinMemoryNode": "1G"}
    assert asked.items() <= slurm.job(job.id).items() and not list(user.home.glob("wide-*"))

    write(user.home, "late.sh", "\n#SBATCH -d singleton\n")
    refusal = user.run("bash", "late.sh", code=None)
    assert refusal.returncode and "late.sh: use --after" in refusal.stderr and len(slurm.calls("sbatch")) == 1


@pytest.mark.slow
def test_a_script_runs_as_it_was_submitted_until_a_restart(user, slurm):
    for name, line in (("one", "echo 1"), ("two", "echo 2"), ("placed", "dirname $0")):
        write(user.home, "job.sh", f"\n#SBATCH --hold\n{line}\n")
        user.run("-n", name, "./job.sh")
    write(user.home, "job.sh", "\n#SBATCH -N1\necho 3\n")
    assert "does not take the edit" in user.cli("restart", "one").stderr
    for name in ("one", "two", "placed"):
        slurm.ask("scontrol", "release", user.detailed(name, "JobHeldUser")["job_id"])
    assert [user.cli("output", "-f", name).stdout for name in ("one", "two")] == ["1\n", "2\n"]
    assert (task := user.wait("placed"))["reason"] == "start_failed" and "has changed" in task["detail"]
    assert "has changed" in user.cli("restart", "placed").stderr
    assert "has changed" in user.cli("rerun", "one").stderr
    for name in ("one", "placed"):
        assert user.wait(name)["status"] == "completed" and user.cli("output", name).stdout == "3\n"


@pytest.mark.slow
def test_the_tasks_of_a_batch_keep_their_scripts_while_they_wait_for_a_slot(on_login):
    user = on_login
    for name in "ab":
        write(user.home, f"{name}.sh", f"\n#SBATCH -N1\n{gate('go')}\necho {name}\n")
    tasks = json.loads(user.run("--json", "--grid", "x=a,b", "-j", "1", "./{x}.sh").stdout)
    write(user.home, "a.sh", "\nfalse\n")
    (user.home / "b.sh").unlink()
    user.open_gate("go")
    assert [user.cli("output", "-f", task["id"]).stdout for task in tasks] == ["a\n", "b\n"]


@pytest.mark.slow
def test_an_array_without_a_limit_makes_its_group_or_takes_it_as_it_is(user):
    user.run("-f", "-g", "new", "--sbatch=--array=0-1", "true")
    user.run("-f", "-g", "narrow", "--sbatch=--array=0%1", "true")
    user.run("-f", "-g", "narrow", "--sbatch=--array=0", "true")
    limits = {group["name"]: group["parallel"] for group in user.host.json("group")}
    assert (limits["new"] or 0, limits["narrow"]) == (0, 1)


def test_an_array_is_a_batch_made_from_the_callers_copy(on_laptop, slurm):
    user = on_laptop
    write(user.home, "array.sh", ARRAY)
    assert "--sbatch=--array=1-5:2%2" in user.run("./array.sh", code=1).stderr
    write(user.host.home, "array.sh", ARRAY.replace("1-5:2%2", "1"))
    assert "make them alike" in user.run("-f", "./array.sh", code=None).stderr
    assert not slurm.calls("sbatch")

    write(user.host.home, "array.sh", ARRAY)
    tasks = json.loads(user.run("--json", "./array.sh").stdout)
    user.cli("wait", "-g", tasks[0]["group"])
    outputs = [user.cli("output", task["id"]).stdout.split() for task in tasks]
    assert outputs == [[index, "3", "1", "5", "2"] for index in "135"]


@pytest.mark.slow
def test_a_refusal_that_will_pass_leaves_the_task_queued_and_a_renamed_job_is_still_followed(on_login, slurm):
    user = on_login
    slurm.ask("scontrol", "update", "PartitionName=gpu", "State=DRAIN")
    task = user.submit("patient", "--sbatch=-p gpu --hold")
    assert task["status"] == "queued" and "Required partition not available" in task["detail"]
    user.submit("unwanted", "--sbatch=-p gpu --hold")
    user.cli("kill", "unwanted")
    user.cli("daemon", "stop")
    user.host.run("bash", "-c", "ulimit -Ss 4096; sup daemon start")
    stack = user.host.run("bash", "-c", "ulimit -Ss 7000; sup run --on slurm -f 'ulimit -s'")
    assert stack.stdout == "7000\n" and user.show("patient")["status"] == "queued"

    slurm.ask("scontrol", "update", "PartitionName=gpu", "State=UP")
    job_id = user.detailed("patient", "JobHeldUser")["job_id"]
    slurm.ask("scontrol", "update", f"JobId={job_id}", "Name=a|b")
    user.cli("kill", "patient")
    eventually(lambda: [job_id] == slurm.ask("squeue", "-ht", "CANCELLED", "-o", "%i").split())


@pytest.mark.slow
def test_the_ranks_of_srun_get_the_stop_signal_and_the_grace(on_login, slurm):
    user = on_login
    write(user.home, "rank.sh", RANK)
    user.submit(
        "timed", "--time-limit", "12s", "--grace", "20s", "--sbatch=-N2", then="srun ./rank.sh timed; true"
    )
    user.submit("killed", "--grace", "20s", "--sbatch=-N2", then="srun ./rank.sh killed; true")
    user.submit(
        "wrapped", "--grace", "20s", "--sbatch=-N2", then="timeout 1h sh -c 'srun ./rank.sh wrapped; :'"
    )
    forwards = 'trap "kill \\$!" TERM; "$@" & wait'
    options = ["--grace", "20s", "--stop-main", "--sbatch=-N2"]
    user.run("-n", "passed", *options, "--", "sh", "-c", forwards, "sh", "srun", "./rank.sh", "passed")
    deaf = f"trap '' TERM; touch ready.deaf; {gate('never')}"
    user.submit("deaf", "--grace", "1s", "--sbatch=-N2", then=f'srun sh -c "{deaf}"')
    eventually(lambda: len(list(user.home.glob("ready.*"))) == 9)
    user.cli("kill", "killed", "deaf")
    user.cli("kill", "wrapped", "passed")
    assert not slurm.running("never") and "SIGKILL after 1 s" in user.show("deaf")["detail"]
    assert outcome(task := user.wait("timed"))[:2] == ("failed", "time_limit") and task["duration"] < 12
    for name in ("killed", "wrapped", "passed", "timed"):
        assert sorted(user.cli("output", "--stdout", name).stdout.splitlines()) == ["saved 0", "saved 1"]


def test_a_job_that_requeues_itself_gets_its_next_attempt(on_login, slurm):
    user = on_login
    write(user.home, "again.sh", REQUEUES)
    user.run("-n", "again", "--restart", "on-limit", "--max-restarts", "0", "./again.sh")
    assert outcome(task := user.wait("again")) == ("completed", "exit", 0) and task["attempt"] == 3
    assert user.cli("output", "--stdout", "--attempt", "all", "again").stdout == "run 0\nrun 1\nrun 2\n"
    eventually(lambda: not slurm.jobs("PENDING"))


@pytest.mark.slow
@pytest.mark.slurm(
    "PreemptType=preempt/partition_prio",
    "PreemptMode=REQUEUE",
    "PartitionName=urgent Nodes=ALL PriorityTier=10",
)
def test_a_job_that_a_preemption_requeues_runs_again_only_with_requeue(on_login, slurm):
    user = on_login
    line = '[ "$SLURM_RESTART_COUNT" ] || sleep 7600'
    user.submit("once", then=line)
    user.submit("again", "--sbatch=--requeue", then=line)
    user.started("once")
    user.started("again")
    slurm.ask("sbatch", "-p", "urgent", "-N2", "--ntasks-per-node=8", "--wrap", "true")
    assert outcome(user.wait("once"))[:2] == ("failed", "preempted") and len(user.runs("once")) == 1
    assert outcome(task := user.wait("again")) == ("completed", "exit", 0) and task["attempt"] == 2


@pytest.mark.parametrize("name", ["USR1", "TERM"])
def test_an_end_after_slurms_warning_is_the_time_limits(on_login, name):
    # Slurm would send the same signal, but only at a look that it takes twice a minute.
    line = f"""[ "$SLURM_RESTART_COUNT" ] && exit
        trap 'exit 0' {name}; scancel --batch --signal={name} $SLURM_JOB_ID; sleep 7600 & wait"""
    on_login.run("--name", "warned", "--restart", "on-limit", f"--sbatch=--signal=B:{name}@50", line)
    task = on_login.wait("warned")
    assert (task["status"], task["attempt"]) == ("completed", 2)


@pytest.mark.slow
def test_ranks_that_exit_0_at_slurms_warning_have_not_completed(on_login):
    write(on_login.home, "rank.sh", RANK.replace("TERM", "USR1"))
    line = "srun ./rank.sh warned"
    job_id = on_login.submit("warned", "--sbatch=-N2 -t 10 --signal=USR1@90", then=line)["job_id"]
    eventually(lambda: len(list(on_login.home.glob("ready.*"))) == 2)
    on_login.slurm.ask("scontrol", "update", f"JobId={job_id}", "EndTime=now+90")
    assert outcome(on_login.wait("warned")) == ("failed", "time_limit", None)
    assert sorted(on_login.cli("output", "--stdout", "warned").stdout.splitlines()) == ["saved 0", "saved 1"]
