"""Asks for what sup or Slurm cannot do."""

import pytest
from harness import Terminal
from slurm_user import outcome

pytestmark = pytest.mark.slow

# sbatch takes a long option by any start that is unique, and short ones in a row.
OWNED = [
    "--input=x",
    "-i x",
    "--chdir /",
    "-D/",
    "--export=NONE",
    "--export-file x",
    "--wrap true",
    "--wait",
    "-vW",
    "--dep=afterok:1",
    "-p main -d singleton",
]


def test_options_that_sup_needs_for_itself_are_refused_in_any_spelling(on_login, slurm):
    for words in OWNED:
        assert "--sbatch" in on_login.run(f"--sbatch={words}", "true", code=2).stderr, words
    assert "quot" in on_login.run("--sbatch=--comment 'open", "true", code=2).stderr
    # A word that is no option would be the batch script.
    on_login.run("--sbatch=-p main other.sh", "true", code=None)
    assert all(task["reason"] == "start_failed" for task in on_login.tasks()) and not slurm.jobs()
    # These only look like them.
    on_login.run("--sbatch=--comment=--wrap --wait-all-nodes=1 -pmain", "-f", "true")


def test_what_cannot_work_on_slurm_is_refused_with_the_reason(user, slurm):
    refusal = user.run("--each", "-", "echo", input="a\nb\n", code=None)
    assert refusal.returncode and "-j" in refusal.stderr and "-g" in refusal.stderr and not user.tasks()

    for name, options, words in (
        ("partition", ["--sbatch=-p nowhere"], "invalid partition specified: nowhere"),
        # This name is also a word of the message by which a backup controller asks for patience.
        ("standby", ["--sbatch=-p standby"], "invalid partition specified: standby"),
        ("memory", ["--memory", "1T"], "Memory specification can not be satisfied"),
        ("option", ["--sbatch=--no-such-option"], "unrecognized option"),
    ):
        assert words in user.run("-n", name, "--restart", "on-failure", *options, "true", code=1).stderr
        assert (
            outcome(task := user.show(name)) == ("failed", "start_failed", None) and words in task["detail"]
        )
    assert len(slurm.calls("sbatch")) == 4

    # Plain sbatch would run this in /tmp, and call it a success.
    (user.home / "gone").mkdir()
    task = user.submit("homeless", "--cwd", str(user.home / "gone"), "--sbatch=--hold")
    (user.home / "gone").rmdir()
    slurm.ask("scontrol", "release", task["job_id"])
    assert (
        outcome(task := user.wait("homeless")) == ("failed", "start_failed", None)
        and "gone" in task["detail"]
    )
    user.run("-n", "typo", "no-such-program", code=None)
    assert "command not found: no-such-program" in user.wait("typo")["detail"]

    # Slurm takes this, and never runs it.
    user.submit("wide", "--sbatch=-c 64")
    assert user.detailed("wide", "waiting in Slurm: PartitionConfig")["status"] == "queued"
    assert "Slurm decides" in user.cli("restart", "wide").stdout
    assert "environment is fixed" in user.cli("restart", "--update-env", "wide", code=1).stderr

    user.submit("screen", "--pty", then="tty; sleep 1000")
    user.cli("wait", "--match", "/dev/pts", "screen")
    terminal = Terminal(user.host, "attach", "screen")
    assert "Slurm" in terminal.finish(1)


def test_only_a_slurm_host_takes_sbatch_and_the_name_slurm_is_reserved(laptop, box):
    assert "reserved" in laptop.cli("host", "add", "slurm", "box", code=None).stderr
    laptop.cli("host", "add", "box")
    assert [host["name"] for host in laptop.json("host")] == ["box"]
    for place in ([], ["--on", "box"]):
        refusal = laptop.cli("run", *place, "--sbatch=-p gpu", "touch", "ran", code=None)
        assert refusal.returncode and "--sbatch" in refusal.stderr
    # The laptop has no Slurm.
    assert "sbatch" in laptop.cli("run", "--on", "slurm", "touch", "ran", code=1).stderr
    assert not (laptop.home / "ran").exists() and not (box.home / "ran").exists()
