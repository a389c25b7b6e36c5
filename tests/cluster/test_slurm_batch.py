"""Runs 200 jobs through one fault after another, and checks the table against what the jobs wrote down."""

from collections import Counter

import pytest
from slurm_user import eventually, outcome, supervisors

COUNT = 200
LIMIT = 12
# Some jobs last until their node has been given up, if it is the one that is cut off.
JOB = """
echo "$SLURM_JOB_ID $(hostname)" >> began/$1
echo "out $1"; echo "err $1" >&2
sleep 1
while [ -e "stall-$(hostname)" ]; do touch stalled/$1; sleep 0.2; done
echo "end $1"
echo $(($1 % 3)) >> ended/$1
exit $(($1 % 3))
"""


@pytest.mark.slow
@pytest.mark.slurm("SlurmdTimeout=15", "SelectTypeParameters=CR_CPU_Memory,CR_LLN")
def test_200_jobs_run_at_most_once_and_every_row_is_true(on_laptop, slurm):
    def written(folder):
        return {int(path.name): path.read_text().split() for path in (user.home / folder).iterdir()}

    def go_on(count):
        goal = min(len(written("began")) + count, COUNT - LIMIT)
        eventually(lambda: len(written("began")) >= goal)

    user = on_laptop
    (user.home / "job.sh").write_text(JOB)
    for folder in ("began", "stalled", "ended"):
        (user.home / folder).mkdir()
    batch = ["--each", "-", "-g", "sweep", "-j", str(LIMIT), "--name", "job-{}", "sh", "job.sh", "{}"]
    user.run(*batch, input="\n".join(map(str, range(COUNT))))
    waiter = user.host.spawn("wait", "-g", "sweep", "--ended")

    go_on(10)
    slurm.stop_controller()
    calls = len(slurm.calls())
    eventually(lambda: len(slurm.calls()) > calls)
    slurm.start_controller()

    go_on(10)
    (user.home / "stall-n2").touch()
    eventually(lambda: written("stalled"))
    slurm.n2.cut()
    eventually(lambda: any(task["reason"] == "lost" for task in user.tasks("--status", "failed")))
    slurm.n2.mend()
    (user.home / "stall-n2").unlink()

    go_on(5)
    user.host.cut()
    go_on(10)
    user.kill_supervisor()
    go_on(10)
    user.host.mend()

    go_on(5)
    slurm.lose_next_reply()
    [supervisor] = supervisors(user.host)
    supervisor.kill()
    go_on(5)
    slurm.kill_controller()
    slurm.start_controller()

    waiter.communicate(timeout=300)
    tasks = {int(task["name"].removeprefix("job-")): task for task in user.tasks("-g", "sweep")}
    outputs = user.host.json("output", *(tasks[number]["id"] for number in range(COUNT)))
    began, ended = written("began"), written("ended")
    assert all(len(words) == 2 for words in began.values()), "a job ran twice"
    for number, output in enumerate(outputs):
        task = tasks[number]
        if task["reason"] == "exit":
            code = number % 3
            assert outcome(task) == ("failed" if code else "completed", "exit", code), task
            assert ended[number] == [str(code)] and began[number] == [task["job_id"], task["node"]], task
            assert (output["stdout"], output["stderr"]) == (
                f"out {number}\nend {number}\n",
                f"err {number}\n",
            )
        elif number in began:
            assert outcome(task) == ("failed", "lost", None) and began[number][1] == "n2", task
        else:
            # Slurm gave it to the node that was cut off.
            assert task["reason"] in ("lost", "start_failed") and task["node"] in ("n2", None), task["detail"]
    reasons = Counter(task["reason"] for task in tasks.values())
    assert reasons["lost"] and reasons["exit"] >= COUNT - 8, reasons
    eventually(lambda: not slurm.running("job.sh"))
