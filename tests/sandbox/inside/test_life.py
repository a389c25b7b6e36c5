"""A sandboxed task starts, ends and is stopped as any other, or does not start at all."""

import os
import shutil
import signal
import sys
from pathlib import Path

import psutil
from agents import script
from far_hosts import write_program
from harness import DEADLINE, Terminal, is_alive, until
from probes import refusal
from repositories import shell

BOXED = {"worktree": "w", "sandbox": True}


def test_exit_codes_signals_and_usage_are_the_commands_own(sup):
    burn = [
        sys.executable,
        "-c",
        "import time\nbig = b'x' * 99_000_000\nwhile time.process_time() < 0.3: pass",
    ]
    tasks = [sup.client.run(line, **BOXED) for line in ("exit 139", "kill -SEGV $$", burn)]
    coded, signalled, burnt = sup.client.wait_all(tasks, DEADLINE)
    assert [(each.exit_code, each.signal) for each in (coded, signalled)] == [(139, None), (None, "SIGSEGV")]
    assert 0.29 < burnt.cpu_seconds < 0.58 and burnt.peak_memory > 99_000_000 and burnt.sandbox


def test_it_inherits_no_more_than_another_task(sup, inside):
    line = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; umask; echo $LC_CTYPE"
    variables = {"LANG": "C", "LC_ALL": "", "LC_CTYPE": ""}
    outside = inside(line, sandbox=False, env=variables)
    assert inside(line, env=variables) == outside
    assert inside("echo $(($$ == $(cut -d' ' -f6 /proc/$$/stat)))") == "1"  # It leads a Unix session.


def test_the_grace_period_the_stop_signal_and_interrupts_reach_it(sup):
    def start(handlers, **options):
        task = sup.client.run(f"{handlers}; echo up; while :; do sleep 0.05; done", **BOXED, **options)
        sup.printed(task, "up")
        return task

    child = "(trap 'sleep 0.2; echo child; exit' TERM; echo in; while :; do sleep 0.05; done) & :"
    clean = start(f"trap 'echo int' INT; trap 'echo usr' USR1; trap 'exit 7' TERM; {child}", grace=30)
    sup.printed(clean, "in\n")
    sup.client.interrupt(clean)
    sup.printed(clean, "int")
    os.kill(sup.client.get(clean).pid, signal.SIGUSR1)
    sup.printed(clean, "usr")
    assert sup.client.kill(clean).exit_code == 7 and "child" in sup.client.output(clean).stdout
    assert sup.client.kill(start("trap '' TERM", grace=0.2)).signal == "SIGKILL"
    alone = start("trap 'kill $!; exit 3' HUP; sleep 100 & :", stop_signal="HUP", stop_main=True)
    assert sup.client.kill(alone).exit_code == 3


def test_pause_limits_restarts_and_readiness(sup):
    hog = sup.client.run(
        [sys.executable, "-c", "big = b'x' * 99_000_000; input()"], memory="50M", stdin=True, **BOXED
    )
    slow = sup.client.run("sleep 100", time_limit=0.2, **BOXED)
    again = sup.client.run("test -e ~/tried || { touch ~/tried; exit 1; }", restart="on-failure", **BOXED)
    server = sup.client.run("touch ~/up; exec sleep 100", ready_cmd="touch ~/probed; test -e ~/up", **BOXED)
    until(lambda: sup.client.get(server).ready)
    sup.client.pause(server)
    until(lambda: psutil.Process(server.pid).status() == psutil.STATUS_STOPPED)
    os.kill(server.pid, signal.SIGKILL)
    ended = sup.client.wait_all([hog, slow, again, server], DEADLINE)
    assert [(task.reason, task.attempt) for task in ended] == [
        ("memory", 1),
        ("time_limit", 1),
        ("exit", 2),
        ("signal", 1),
    ]
    assert not (sup.work / "probed").exists()


def test_leftovers_live_on_and_are_counted_alone(sup):
    task = sup.client.run("setsid sleep 100 & timeout 100 cat $(mkfifo pipe; echo pipe) & exit", **BOXED)
    until(lambda: sup.client.get(task).leftovers in (2, 3) and Path(task.cwd, "pipe").exists())
    Path(task.cwd, "pipe").write_text("late\n")
    until(lambda: sup.client.get(task).leftovers == 1)
    assert sup.client.output(task).stdout == "late\n" and sup.client.kill(task).leftovers == 0


def test_a_terminal_works_with_job_control_and_pipes_carry_input(sup):
    task = sup.client.run(["sh", "-i"], pty=True, env={"PS1": "ready> "}, **BOXED)
    terminal = Terminal(sup, "attach", task.id)
    terminal.shows("ready>")
    terminal.type("tty; sh -c 'echo be$0; exec sleep 100' gun\n")
    terminal.shows("begun")
    terminal.type("\x03")
    terminal.type("exit 5\n")
    assert "/dev/" in terminal.finish(5)
    assert sup.cli("run", "-f", "--worktree", "w", "cat", input="piped").stdout == "piped"


def test_it_outlives_the_supervisor_but_not_its_worker(sup):
    waiting = sup.client.run(
        "until test -e go; do sleep 0.05; done; git commit --allow-empty -m late; exit 4", **BOXED
    )
    doomed = sup.client.run("setsid sleep 100 & echo up; sleep 100", **BOXED)
    sup.printed(doomed, "up")
    tree = psutil.Process(doomed.worker_pid).children(recursive=True)
    sup.kill_supervisor()
    Path(waiting.cwd, "go").touch()
    os.kill(doomed.worker_pid, signal.SIGKILL)
    assert sup.client.wait(waiting, DEADLINE).exit_code == 4 and shell("git log -1 --format=%s w") == "late"
    assert sup.client.wait(doomed, DEADLINE).reason == "lost"
    until(lambda: not any(is_alive(process.pid) for process in tree))


def test_an_agent_has_no_tools_and_keeps_its_conversation(sup, agents):
    task = agents.start(script("say begun", "ignore-cancel", "hang"), keep=True, grace=0.2, **BOXED)
    agents.said(task, "begun")
    sup.client.interrupt(task)
    assert agents.ask(task, "recall") == "1\n"
    sup.client.kill(task)
    assert agents.ask(task, "recall") == "2\n"
    offered = "test $SUP_SANDBOX && grep -c 'supervisor[.]tools' ~/.scripted/*.received"
    assert agents.ask(task, ("run", offered)).split()[0] == "0"


def test_later_tasks_in_the_worktree_are_sandboxed_unless_the_user_says_not(sup, agents, inside):
    probe = 'echo "in:$SUP_SANDBOX"'
    earlier = sup.client.wait(sup.client.run(probe, worktree="w"), DEADLINE)
    inside("mkdir below")
    assert "sandboxed" in sup.cli("run", "--worktree", "w", "true").stderr
    later = [sup.client.rerun(earlier), sup.client.run(probe, cwd=f"{earlier.cwd}/below")]
    later += sup.client.run_each([probe], worktree="w")
    for task in sup.client.wait_all(later, DEADLINE):
        assert task.sandbox and sup.client.output(task).stdout == f"in:{os.getcwd()}\n"
    assert sup.cli("run", "-f", "--worktree", "w", "--no-sandbox", probe).stdout == "in:\n"
    starter = agents.finish(script(("run", "sup run --worktree w --no-sandbox true 2>&1")))
    assert "an agent may not" in agents.transcript(starter)
    assert "sup's tools" in refusal(sup.client.run, "hello", agent="builtin", worktree="w").message


def test_it_never_falls_back(sup, inside, home, monkeypatch):
    assert "--worktree" in refusal(sup.client.run, "true", sandbox=True).message
    assert "Slurm" in refusal(sup.client.run, "true", on="slurm", **BOXED).message
    shell("printf 'echo' > ~/script; chmod +x ~/script")
    assert "#!" in refusal(sup.client.run, [home / "script"], **BOXED).message
    inside("echo work > file")
    (programs := home / "programs").mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(programs))
    for complaint, remedy in (
        (None, "apt install bubblewrap"),
        ("setting up uid map: Permission denied", "AppArmor"),
        ("Can't mount proc on /newroot/proc", "container"),
    ):
        if complaint:
            write_program(programs / "bwrap", f'echo "bwrap: {complaint}" >&2; exit 1')
        mark = ["/bin/sh", "-c", ": > ran"]
        assert remedy in refusal(sup.client.run, mark, worktree="new", sandbox=True).message
        assert (
            remedy
            in refusal(sup.client.run_each, ["a"], ["/bin/echo", "{}"], worktree="new", sandbox=True).message
        )
        later = refusal(sup.client.run, mark, worktree="w")
        assert remedy in later.message and remedy in refusal(sup.client.diff, later.task).message
    assert not list(home.rglob("ran")) and not Path(".sup/worktrees/new").exists()
