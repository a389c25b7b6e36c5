"""The manual's examples for other machines run, through the stand-in `ssh`. tests/cluster has those for Slurm."""

from examples import examples, run_script
from far_hosts import write_program


def test_the_readme_runs_a_job_on_another_machine(sup, far):
    box = far.host("box")
    (box.home / "project").mkdir()
    write_program(box.bin / "python", 'echo "$1 in $PWD"')
    assert run_script(sup, examples("README.md", "Another machine")).endswith(
        f"train.py in {box.home}/project\n"
    )


def test_the_guide_uploads_a_project_and_runs_a_job_and_a_batch_on_it(sup, far):
    box = far.host("box")
    (sup.work / "train.py").write_text('echo "trained with $*"')
    (sup.work / "rates.txt").write_text("0.1\n0.03\n")
    write_program(box.bin / "python", 'exec sh "$@"')
    lines = examples("docs/guides/machines.md", "Add a host", "Run a job there", "Close the laptop")
    assert "\ntrained with \n" in run_script(sup, lines, rsync=f"cp -a $2 {box.home}/${{3#box:}}")
    outputs = [sup.client.output(id).stdout for id in sup.client.select(group="gpu")]
    assert outputs == ["trained with --rate 0.1\n", "trained with --rate 0.03\n"]
