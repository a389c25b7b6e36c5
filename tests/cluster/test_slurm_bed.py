"""Shows that the test bed does to plain Slurm what the other tests say that it does."""

from harness import until


def test_plain_jobs_run_and_are_recorded_through_a_lost_reply_and_a_dead_controller(slurm):
    slurm.login2.run("sbatch", "-w", "n2", "--wrap", "hostname > where; ls /sys/fs/cgroup >> where; exit 3")
    until(lambda: slurm.jobs("FAILED"))
    assert (slurm.home / "where").read_text() == "n2\n"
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
