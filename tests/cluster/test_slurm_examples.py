"""The manual's examples for Slurm run."""

import pytest
from examples import examples
from far_hosts import write_program
from slurm_user import PATIENCE

pytestmark = pytest.mark.slow


def test_the_guide_runs_a_sweep_from_the_laptop_and_a_job_on_the_login_node(slurm, laptop):
    (project := laptop.home / "project").mkdir()
    (project / "seeds.txt").write_text("1\n2\n3\n")
    start = "cd project; git init -q; git -c user.name=a -c user.email=a@b commit -qm first --allow-empty\n"
    for name in ("python", "make"):
        write_program(
            slurm.login.bin / name, 'echo "$* on $SLURM_CPUS_ON_NODE of $SLURM_JOB_PARTITION$SLURM_JOB_GPUS"'
        )
    lines = examples("docs/guides/machines.md", "Use a Slurm cluster").replace("login1.example.org", "login")
    *from_laptop, on_login = lines.splitlines(keepends=True)
    printed = laptop.run("bash", "-ec", "".join([start, *from_laptop]), timeout=2 * PATIENCE).stdout
    assert sorted(printed.splitlines()[-3:]) == [f"train.py --seed {seed} on 4 of gpu0" for seed in "123"]
    assert slurm.login.run("bash", "-ec", on_login, timeout=PATIENCE).stdout == "check on 1 of main\n"

    limited = "trap 'exit 0' TERM; echo saved > checkpoint; scontrol update JobId=$SLURM_JOB_ID EndTime=now+2"
    write_program(slurm.login.bin / "python", f"cat checkpoint && exit; {limited}; sleep 900 & wait")
    week = "cd project\n" + examples("docs/guides/machines.md", "A week on a cluster")
    assert "\nsaved\n" in laptop.run("bash", "-ec", week, timeout=2 * PATIENCE).stdout
    assert (project / "checkpoint").exists()


def test_a_synced_array_gets_the_hosts_settings_and_its_results_come_back(slurm, laptop):
    (project := laptop.home / "project").mkdir()
    (project / "job.sbatch").write_text(
        "#!/bin/bash\n#SBATCH --array=1-2 -c 2\n"
        'echo "$SLURM_CPUS_PER_TASK $SLURM_JOB_PARTITION $FROM_SETUP" > out$SLURM_ARRAY_TASK_ID\n'
    )
    (project / "job.sbatch").chmod(0o755)
    (settings := laptop.home / ".config/sup/config.toml").parent.mkdir(parents=True, exist_ok=True)
    settings.write_text('[hosts.cluster]\nsetup = "export FROM_SETUP=yes"\nsbatch = "-c 1 -p gpu"\n')
    lines = """
        cd project; git init -q; git -c user.name=a -c user.email=a@b commit -qm first --allow-empty
        sup host add cluster login --slurm
        sup run --on cluster --sync --restart on-limit -g all -j 2 ./job.sbatch
        sup wait -g all; sup get -g all; cat out1 out2"""
    assert laptop.run("bash", "-ec", lines, timeout=2 * PATIENCE).stdout.endswith("2 gpu yes\n" * 2)
