"""The manual's examples for Slurm run."""

from examples import examples
from far_hosts import write_program
from slurm_user import PATIENCE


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
