"""`--gpus` on real processes, with a stand-in for `nvidia-smi`."""

import os

import pytest
from agents import script
from examples import examples, run_script
from harness import DEADLINE, until
from probes import refusal
from stand_in_nvidia_smi import Gpus

SHOW = "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER"
HOLD = "exec sleep 100"


@pytest.fixture
def gpus(sup, monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{sup.work.parent}/nvidia:{os.environ['PATH']}")
    return Gpus(sup.work.parent / "nvidia", "NVIDIA A100", "NVIDIA A100")


def test_two_sweeps_never_share_a_gpu(sup, gpus):
    alone = "mkdir in-$CUDA_VISIBLE_DEVICES && sleep 0.05 && rmdir in-$CUDA_VISIBLE_DEVICES && echo {n}"
    tasks = [task for _ in "ab" for task in sup.client.run_each(None, alone, grid={"n": range(4)}, gpus=1)]
    tasks = sup.client.wait_all(tasks, DEADLINE)
    assert {(task.status, *task.gpus) for task in tasks} == {("completed", "0"), ("completed", "1")}
    assert sup.cli("run", "-f", "--gpus", "2", SHOW).stdout == "0,1 PCI_BUS_ID\n"


def test_a_gpu_stays_taken_by_a_leftover_and_through_a_crash(sup, gpus):
    leaver = sup.client.run("sleep 100 & exit", gpus=2)
    until(lambda: sup.client.get(leaver).leftovers)
    asked, waiter = gpus.queries, sup.client.run(SHOW, gpus=0.5)
    sup.kill_supervisor()
    assert "has given to task_1" in refusal(sup.client.resume, waiter).message
    # Only the caller has asked, since sup's own count is what the task waits for.
    assert (
        sup.client.get(waiter).detail == "waiting for 0.5 of a GPU, behind task_1"
        and gpus.queries <= asked + 1
    )
    sup.client.kill(leaver)
    assert sup.client.wait(waiter, DEADLINE).gpus == ["0"]


def test_a_gpu_that_somebody_else_uses_is_passed_over_and_waited_for(sup, gpus):
    gpus.use(0, 101)
    gpus.use(1, 100)
    assert sup.client.run(HOLD, gpus=1).gpus == ["1"]
    first, second = (sup.client.run(HOLD, gpus=1) for _ in "ab")
    assert first.detail.startswith("waiting: GPU 0 is busy outside sup")
    assert sup.client.resume(second).gpus == ["0"]
    sup.client.kill(second)
    gpus.fail("Failed to initialize NVML: Driver/library version mismatch")
    until(lambda: "version mismatch" in sup.client.get(first).detail)
    gpus.use(0, "[N/A]")
    gpus.fail("")
    until(lambda: sup.client.get(first).gpus == ["0"])


def test_the_pool_is_the_settings_and_the_callers(sup, gpus, monkeypatch):
    def given(amount=1, **variables):
        return sup.client.wait(sup.client.run("true", gpus=amount, env=variables), DEADLINE).gpus

    assert given(CUDA_VISIBLE_DEVICES="1,0", amount=2) == ["0", "1"]
    assert given(CUDA_VISIBLE_DEVICES="GPU-11") == given(CUDA_VISIBLE_DEVICES="1,-1,0") == ["1"]
    assert "allows 0 of them" in refusal(given, CUDA_VISIBLE_DEVICES="").message
    assert "never be met" in refusal(given, 3).message
    for amount in (0, 1.5, -1, float("nan"), True):
        assert refusal(given, amount).code == "invalid"
    assert "no GPU" in refusal(sup.client.run, "true", gpus=1, worktree="w", sandbox=True).message
    sup.config.write_text("gpus = [1]")
    assert given() == ["1"]
    sup.config.write_text("gpus = [1, 2]")
    assert "gpus has 2" in refusal(given).message
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert given(2) == ["1", "2"]
    sup.config.write_text("")
    assert "gpus = [0, 1]" in refusal(given).message


def test_numbers_that_cuda_may_read_in_another_order_are_refused(sup, gpus):
    gpus.use(0, 0, "NVIDIA T400")
    run = ("run", "-f", "--gpus", "1", "--env", "CUDA_VISIBLE_DEVICES=1")
    assert "CUDA_DEVICE_ORDER=PCI_BUS_ID" in sup.cli(*run, SHOW, code=2).stderr
    assert "set CUDA_VISIBLE_DEVICES" in sup.cli("run", "--gpus", "0,1", SHOW, code=2).stderr
    assert sup.cli(*run, "--env", "CUDA_DEVICE_ORDER=PCI_BUS_ID", SHOW).stdout == "1 PCI_BUS_ID\n"


@pytest.mark.slow
def test_children_and_checks_use_their_parents(sup, agents, gpus):
    sup.client.run(HOLD, gpus=1)
    inner = (
        f"sup run --grid n=1,2 --gpus 0.5 -f '{SHOW} {{n}}'; ! sup run --gpus 2 true; sup run '{HOLD}' >child"
    )
    parent = sup.client.wait(sup.client.run(f"set -e; {inner}", gpus=1), DEADLINE)
    assert sorted(sup.client.output(parent).stdout.splitlines()) == ["1 PCI_BUS_ID 1", "1 PCI_BUS_ID 2"]
    agent = agents.start(script("touch new"), gpus=1, check=f"{SHOW} > checked")
    assert (parent.status, agent.detail) == ("completed", "waiting for 1 GPU")
    sup.client.kill((sup.work / "child").read_text().strip())
    assert sup.client.wait(agent, DEADLINE).status == "completed"
    assert (sup.work / "checked").read_text() == "1 PCI_BUS_ID\n"


def test_the_examples_run(sup, gpus):
    printed = run_script(sup, examples("docs/gpus.md"), python='echo "$CUDA_VISIBLE_DEVICES: $*"')
    assert ": train.py --lr 0.01 --bs 128\n" in printed


@pytest.mark.slow
def test_a_child_may_be_narrowed_to_some_of_its_parents(sup, gpus):
    inner = f"""set -e
        CUDA_VISIBLE_DEVICES=1 sup run -f '{SHOW}'
        sup run -f --gpus 1 --env CUDA_VISIBLE_DEVICES=1 '{SHOW}'
        sup run -f --grid g=1 --env 'CUDA_VISIBLE_DEVICES={{g}}' '{SHOW}'"""
    assert sup.cli("run", "-f", "--gpus", "2", inner).stdout == "1 PCI_BUS_ID\n" * 3


def test_a_gpu_that_has_been_ruled_out_is_not_used_again(sup, gpus):
    first = sup.client.wait(sup.client.run("true", gpus=1), DEADLINE)
    narrowed = sup.cli("restart", first.id, "--update-env", env={"CUDA_VISIBLE_DEVICES": "1"}, code=None)
    assert "whatever your CUDA_VISIBLE_DEVICES says" in narrowed.stderr
    sup.config.write_text("gpus = [1]\n")
    assert sup.client.wait(sup.client.restart(first), DEADLINE).gpus == ["1"]
    (other := sup.work / "other.toml").write_text("gpus = [0]\n")
    assert (
        "goes by the settings" in sup.cli("restart", first.id, env={"SUP_CONFIG": str(other)}, code=1).stderr
    )
    assert (first.gpus, sup.client.rerun(first).gpus) == (["0"], ["1"])


@pytest.mark.slow
def test_a_task_for_which_the_settings_leave_too_few_says_so_and_so_does_a_wait(sup, gpus):
    sup.client.group("slow", parallel=1, paused=True)
    task = sup.client.run("true", gpus=2, group="slow")
    sup.config.write_text("gpus = [1]\n")
    sup.client.group("slow", paused=False)
    assert "leaves it too few" in refusal(sup.client.resume, task).message
    assert "leaves it too few" in (waiter := sup.spawn("wait", task.id)).stderr.readline()
    sup.config.write_text("")
    assert waiter.wait(DEADLINE) == 0
