"""`--memory`, the kernel's choice of a victim, and what `tasks --watch` shows of usage."""

import re
import sys
from pathlib import Path

from agents import script
from harness import DEADLINE, Terminal, is_alive, until
from probes import kill_both_daemons, needs_linux, refusal


def python(program):
    return [sys.executable, "-S", "-c", "import os, signal, sys, time\n" + program]


def test_a_task_over_its_limit_ends_alone_with_no_supervisor_to_see_it(sup):
    program = "while not os.path.exists('go'): time.sleep(0.01)\nkept = b'x' * (120 << 20); time.sleep(900)"
    id = sup.cli("run", "--memory", "60M", *python(program)).stdout.strip()
    modest = sup.client.run(["sleep", "900"], memory="60M")
    pid = sup.client.get(id).pid
    kill_both_daemons(sup)
    (sup.work / "go").touch()
    until(lambda: not is_alive(pid))
    assert "over its memory limit of 60" in sup.cli("wait", id, code=143).stderr
    task = sup.client.get(id)
    assert (task.status, task.reason) == ("failed", "memory")
    assert sup.client.get(modest).status == "running"


def test_the_limit_is_on_the_sum_of_a_tree_that_grows_later_and_ignores_sigterm(either_sup):
    program = """
signal.signal(signal.SIGTERM, signal.SIG_IGN)
time.sleep(0.3)  # past the first sample
for _ in range(3):
    if not os.fork():
        os.setsid()
        if os.fork():
            os._exit(0)
        kept = b'x' * (30 << 20)
        break
time.sleep(900)
"""
    task = either_sup.client.wait(either_sup.client.run(python(program), memory="80M", grace=900), DEADLINE)
    assert (task.reason, task.signal, task.leftovers) == ("memory", "SIGKILL", 0)


@needs_linux
def test_shared_pages_count_once(sup):
    program = "kept = b'x' * (40 << 20); os.fork(); os.fork(); os.fork(); time.sleep(900)"
    task = sup.client.run(python(program), memory="100M", time_limit=1.5)
    assert sup.client.wait(task, DEADLINE).reason == "time_limit"


def test_leftovers_are_limited_and_the_task_keeps_its_outcome(sup):
    program = "os.fork() and os._exit(0)\nprint(os.getpid()); kept = b'x' * (60 << 20); time.sleep(900)"
    task = sup.client.run(python(program), memory="30M")
    pid = int(sup.printed(task, "\n"))
    until(lambda: not is_alive(pid))
    assert sup.client.wait(task, DEADLINE).status == "completed"


def test_an_agent_is_limited_with_what_it_runs(sup, agents):
    hog = f"{sys.executable} -S -c \"kept = b'x' * (200 << 20); __import__('time').sleep(900)\""
    task = agents.finish(script(("run", hog)), memory="150M")
    assert (task.status, task.reason) == ("failed", "memory")


def test_a_limit_that_makes_no_sense_is_refused(sup):
    assert "like 500M" in sup.cli("run", "--memory", "200", "true", code=2).stderr
    for memory in (0, -1, "lots"):
        assert refusal(sup.client.run, "true", memory=memory).code == "invalid"


@needs_linux
def test_the_kernel_prefers_a_task_to_sups_own_processes(sup):
    def adjustment(pid):
        return int(Path(f"/proc/{pid}/oom_score_adj").read_text())

    task = sup.client.run(["sleep", "900"])
    own = adjustment(sup.supervisor_pid())
    assert (adjustment(task.worker_pid), adjustment(task.pid)) == (own, min(own + 200, 1000))


def test_watch_shows_cpu_and_memory_as_they_change(sup):
    program = "sys.stdin.readline(); kept = b'x' * (100 << 20)\nwhile True: pass"
    task = sup.client.run(python(program), stdin=True)
    terminal = Terminal(sup, "tasks", "--watch")
    until(lambda: re.search(r"CPU +MEMORY.*\d%  +\d\d?(\.\d)? MiB", terminal.text(), re.S))
    sup.client.send(task, "")
    until(lambda: re.search(r" [1-9]\d*%  +1\d\d(\.\d)? MiB", terminal.text()))
    terminal.interrupt()
