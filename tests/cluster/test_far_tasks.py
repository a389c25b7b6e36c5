"""Runs tasks on a host through a real ssh and sshd, through a cut network, a full disk and a dead master."""

import contextlib
import sys

import psutil
import pytest
from harness import DEADLINE, until

# A supervisor that is started with this gives a silent link up after 2 seconds, in place of 10.
IMPATIENT = """
import os
if "SUP_DAEMON" in os.environ:
    from sup.supervisor.daemon.runners.far import link
    link._TICK, link._PING_INTERVAL, link._TICKS_TO_OPEN = 0.4, 0.4, 60
"""
LOG_IN_AGAIN = """
from sup.supervisor.client import connection, hosts
from sup.supervisor.hosts import ssh
ssh.MASTER_PATIENCE = 1
hosts.log_in(connection.Connection(), "box")
"""
TRAIN = "echo once >> ran; echo before; until [ -e go ]; do sleep 0.05; done; seq 200000; touch done; exit 7"


@pytest.mark.slow
def test_tasks_outlive_a_cut_a_full_disk_and_a_dead_master(laptop, box):
    def link():
        [host] = laptop.json("host")
        return host

    def relays():
        return set(box.running("sup.supervisor.relay")) - set(box.running("bash -c"))

    (laptop.home / "sitecustomize.py").write_text(IMPATIENT)
    laptop.environment |= {"PYTHONPATH": str(laptop.home), "SUP_HOME": str(laptop.home / "sup")}
    laptop.cli("host", "add", "box")
    laptop.run("mkdir", "-p", "sup/tasks")
    laptop.administer("mount", "-t", "tmpfs", "-o", "size=3m,mode=700", "small", laptop.home / "sup/tasks")
    laptop.run("fallocate", "-l", "2500k", "sup/tasks/ballast")
    laptop.cli("run", "--on", "box", "--name", "train", TRAIN)
    laptop.cli("run", "--on", "box", "--name", "victim", "sleep", "1000")
    [stale] = relays()

    box.cut()
    assert "not confirmed" in laptop.cli("kill", "victim", code=1).stderr
    (box.home / "go").touch()
    until((box.home / "done").exists)
    away = laptop.json("show", "train")
    assert away["status"] == "running" and away["unreachable_since"]
    # sshd has noticed nothing.
    assert stale.is_running() and box.running("sleep 1000")

    # The kill gets through, but an end is not shown while there is no room for the output.
    box.mend()
    until(lambda: "no room" in (link()["detail"] or ""))
    assert not box.running("sleep 1000") and laptop.json("show", "train")["status"] == "running"
    laptop.run("rm", "sup/tasks/ballast")
    laptop.cli("wait", "train", code=7)
    laptop.cli("wait", "victim", code=143)
    assert (box.home / "ran").read_text() == "once\n"
    until(lambda: not stale.is_running())

    # Links now go through a master, whose connection then dies while it runs on.
    laptop.cli("host", "login", "box")
    laptop.cli("daemon", "stop")
    until(lambda: link()["state"] == "connected")
    for process in box.running("sshd: u"):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.suspend()
    waiter = laptop.spawn("run", "--on", "box", "-f", "echo again | tee -a ran")
    until(lambda: link()["state"] == "unreachable")
    printed = laptop.cli("output", "train").stdout
    assert printed == "before\n" + "".join(f"{number}\n" for number in range(1, 200001))
    laptop.run(sys.executable, "-c", LOG_IN_AGAIN)
    assert waiter.communicate(timeout=DEADLINE)[0] == "again\n"
    assert (box.home / "ran").read_text() == "once\nagain\n"
    assert len(relays()) == 1
