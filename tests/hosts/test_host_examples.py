"""The manual's examples for other machines run, through the stand-in `ssh`. tests/cluster has those for Slurm."""

import pytest
from examples import examples, run_script
from far_hosts import write_program
from repositories import shell

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def project(sup, far):
    write_program(far.host("box").bin / "python", 'exec sh "$@"')
    shell("git init -q; git -c user.name=a -c user.email=a@b commit -qm first --allow-empty", sup.work)
    (sup.work / "train.py").write_text('mkdir -p results; echo "trained with $*" | tee results/rate$2')
    (sup.work / "rates.txt").write_text("0.1\n0.03\n")


def test_the_readme_runs_a_job_on_another_machine(sup):
    assert "\ntrained with \n" in run_script(sup, examples("README.md", "Another machine"))
    assert (sup.work / "results/rate").exists()


def test_the_guide_runs_a_job_and_a_batch_and_fetches_their_results(sup):
    run_script(sup, examples("docs/guides/machines.md", "Add a host", "Run a job there", "Close the laptop"))
    (sup.work / "train.py").write_text("echo edited > results/rate")
    run_script(sup, examples("docs/guides/machines.md", "The next day"))
    assert (sup.work.parent / "second-try/results/rate").read_text() == "edited\n" and not sup.client.tasks()
    assert (
        shell("cat results/rate0.1; ls results", sup.work)
        == "trained with --rate 0.1\nrate\nrate0.03\nrate0.1"
    )
