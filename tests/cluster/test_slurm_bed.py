"""Shows that the test bed does to plain Slurm what the other tests say that it does."""

import pytest
from harness import until

pytestmark = pytest.mark.slow


def test_plain_jobs_run_and_are_recorded_through_a_lost_reply_and_a_dead_controller(slurm):
    script = "echo $(hostname) $CUDA_VISIBLE_DEVICES $(ls /sys/fs/cgroup) > where; exit 3"
    slurm.login2.run("sbatch", "-w", "n2", "--gres=gpu:1", "--wrap", script)
    until(lambda: slurm.jobs("FAILED"))
    assert (slurm.home / "where").read_text() == "n2 0\n"
    slurm.lose_next_reply()
    assert "timed out" in slurm.login.run("sbatch", "-J", "unheard", "--wrap", "sleep 1000", code=1).stderr
    [job] = until(lambda: slurm.jobs("RUNNING"))
    assert job.name == "unheard" and [call.arguments[0] for call in slurm.calls("sbatch")] == ["-w", "-J"]
    slurm.stop_controller()
    slurm.start_controller()
    assert slurm.jobs("RUNNING") == [job]
    slurm.kill_controller()
    slurm.start_controller(forgetful=True)
    assert slurm.jobs() == []


@pytest.mark.slurm(file_delay=4)
def test_a_cached_home_shows_the_changes_of_other_hosts_late(slurm):
    def seen():
        script = "cat new; ls folder; stat -c %s old"
        return slurm.login.run("sh", "-c", script, code=None).stdout.split()

    slurm.login.run("sh", "-c", "mkdir folder; echo a > old")
    assert seen() == ["2"]
    slurm.n1.run("sh", "-c", "echo new > new; touch folder/listed; echo b >> old")
    assert seen() == ["2"]
    until(lambda: seen() == ["new", "listed", "4"])

    program = (
        "import os, time; os.write(os.open('unsynced', 0o101), b'held'); print(flush=True); time.sleep(1000)"
    )
    slurm.n1.start("python3", "-c", program).stdout.readline()
    assert (slurm.home / "unsynced").read_text() == ""
    until(lambda: (slurm.home / "unsynced").read_text() == "held")

    assert "No locks available" in slurm.n1.run("flock", "-n", "old", "true", code=None).stderr
    slurm.login.start("flock", "old", "sh", "-c", "echo; exec sleep 1000").stdout.readline()
    slurm.login.run("flock", "-n", "old", "true", code=1)
    slurm.login2.run("flock", "-n", "old", "true")
    assert slurm.login.cli("run", "-f", "echo", "local").stdout == "local\n"
