"""Stopping a task ends its whole tree, and nothing else."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from harness import bad_child, is_alive, until
from probes import (
    alive,
    another_home,
    bystander,
    is_stopped,
    needs_linux,
    needs_proc,
    outcome,
    ready_pids,
    refusal,
    start,
)

from sup.supervisor.client.daemon import daemon_status
from sup.supervisor.client.queries import processes
from sup.worker.system.processes import LISTS_CHILDREN, ProcFiles, Psutil

# Each of the first three can be found in one way only, where there is no subreaper.
BY_DESCENT = "child [ setsid clear-env ready sleep ]"
BY_SESSION = "orphan [ setpgid clear-env ready sleep ]"
BY_TOKEN = "orphan [ setsid ready sleep ]"
SCATTERED = f"{BY_DESCENT} {BY_SESSION} {BY_TOKEN} child [ ready sleep ] ready sleep"


def test_kill_ends_a_shells_jobs_and_those_in_sessions_of_their_own(either_sup):
    sup = either_sup
    line = "sleep 901 & echo pid $!; (setsid sleep 903 & echo pid $!); sleep 902 & echo pid $!; wait"
    task = sup.client.run(line)
    pids = ready_pids(sup, task, 3)
    sup.cli("kill", task.id)
    assert alive([task.pid, *pids]) == []
    assert outcome(sup.client.get(task)) == ("killed", "requested", None, "SIGTERM")


def test_an_obedient_tree_ends_by_sigterm_without_waiting_out_the_grace(either_sup):
    task, pids = start(either_sup, SCATTERED, 5, grace="1h")
    assert {process.pid for process in processes(either_sup.connection, task)} == set(pids)
    killed = either_sup.client.kill(task)
    assert alive(pids) == []
    assert (killed.detail, killed.leftovers) == ("killed by the user", 0)


def test_a_tree_that_ignores_sigterm_gets_its_grace_and_then_sigkill(either_sup):
    task, pids = start(either_sup, f"ignore-term {SCATTERED}", 5)
    began = time.monotonic()
    killed = either_sup.client.kill(task, grace=0.3)
    assert time.monotonic() - began >= 0.3
    assert alive(pids) == []
    assert outcome(killed) == ("killed", "requested", None, "SIGKILL")
    assert killed.detail == "killed by the user with SIGKILL after 0.3 s"


def test_a_stubborn_child_is_remembered_when_its_only_link_dies_first(either_sup):
    task, pids = start(either_sup, "child [ ignore-term setsid clear-env ready sleep ] ready sleep", 2)
    either_sup.client.kill(task, grace=0.2)
    assert alive(pids) == []


@needs_linux
def test_a_subreaper_keeps_what_shed_descent_session_and_token(sup):
    task, pids = start(sup, "orphan [ setsid clear-env ready sleep ] sleep")
    sup.client.kill(task)
    assert alive(pids) == []


def test_processes_that_stopped_themselves_are_woken_to_take_sigterm(either_sup):
    task, pids = start(either_sup, "child [ setsid ready stop sleep ] ready stop sleep", 2, grace="1h")
    until(lambda: all(map(is_stopped, pids)))
    assert either_sup.client.kill(task).signal == "SIGTERM"
    assert alive(pids) == []


def test_a_tree_that_forks_without_pause_is_ended(either_sup):
    task, _ = start(either_sup, "ignore-term child [ ready breed 10 ] ready breed 10", 2)
    either_sup.client.kill(task, grace=0.1)
    assert bad_children(either_sup) == []


@needs_linux
def test_a_process_that_keeps_changing_its_pid_is_ended(sup):
    with witness() as has_writers:
        task, _ = start(sup, "ignore-term hold witness child [ hop 20 ready hop 10000000 ] sleep")
        assert sup.client.kill(task, grace=0).leftovers == 0
        assert not has_writers()


@needs_linux
def test_a_leftover_that_keeps_changing_its_pid_is_counted_and_ended(sup):
    with witness() as has_writers:
        task, _ = start(sup, "hold witness hop 20 ready hop 10000000")
        assert sup.client.wait(task, 30).leftovers
        assert sup.client.kill(task, grace=0).leftovers == 0
        assert not has_writers()


@contextlib.contextmanager
def witness():
    """A named pipe, which tells whether any process holds it open, however briefly each one lives."""
    os.mkfifo("witness")
    with open(os.open("witness", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        yield lambda: pipe.read(1) is None


def bad_children(sup):
    return [process for process in sup.processes() if process.is_running() and is_task(process)]


def is_task(process):
    try:
        return "SUP_TOKEN" in process.environ()
    except psutil.Error:
        return False


def test_a_flood_and_closed_pipes_do_not_get_in_the_way(either_sup):
    client = either_sup.client
    flooding = client.run(bad_child("ignore-term", "flood", 10**12), max_output="1M")
    silent, _ = start(either_sup, "ready close-pipes touch closed sleep")
    until(lambda: client.get(flooding).dropped_bytes and os.path.exists("closed"))
    assert client.get(silent).status == "running"
    assert [task.status for task in client.kill_all(grace=0.1)] == ["killed", "killed"]
    assert alive([flooding.pid, silent.pid]) == []


def test_a_killed_task_is_killed_even_if_it_exits_0_and_a_finished_one_stays_finished(sup):
    polite = sup.client.run('trap "echo bye; exit 0" TERM; (echo up; exec sleep 900) & wait')
    finished = sup.client.wait(sup.client.run(["true"]))
    sup.printed(polite, "up")
    assert f"{finished.id} had already finished" in sup.cli("kill", polite.id, finished.id).stdout
    assert outcome(sup.client.get(finished)) == ("completed", "exit", 0, None)
    killed = sup.client.get(polite)
    assert (*outcome(killed), killed.detail) == ("killed", "requested", 0, None, "killed by the user")
    assert sup.client.output(polite).stdout == "up\nbye\n"
    sup.cli("wait", polite.id, code=1)


def test_a_task_that_ended_before_the_request_reached_its_worker_keeps_its_outcome(sup):
    task, _ = start(sup, "ready wait-for go exit 7")
    os.kill(task.worker_pid, signal.SIGSTOP)
    until(lambda: is_stopped(task.worker_pid))
    (sup.work / "go").touch()
    until(lambda: not is_alive(task.pid))
    assert outcome(sup.client.kill(task)) == ("failed", "exit", 7, None)


def test_a_second_kill_can_shorten_the_grace(sup):
    task, _ = start(sup, "ignore-term ready sleep", grace="1h")
    events = sup.client.events()
    patient = sup.spawn("kill", task.id)
    next(event for event in events if event["type"] == "stopping")
    assert sup.client.kill(task, grace=0).signal == "SIGKILL"
    assert patient.wait(30) == 0


def test_sigterm_to_a_worker_stops_its_task(either_sup):
    task, pids = start(either_sup, SCATTERED, 5)
    os.kill(task.worker_pid, signal.SIGTERM)
    assert either_sup.client.wait(task, 30).reason == "lost"
    assert alive(pids) == []


def test_bystanders_are_unharmed_even_with_the_same_task_id(either_sup):
    sup = either_sup
    with another_home(sup) as other:
        task, _ = start(sup, f"ignore-term {SCATTERED}", 5)
        twin, twins = start(other, SCATTERED, 5)
        sibling, siblings = start(sup, SCATTERED, 5)
        assert twin.id == task.id
        with bystander(env=sup.environment({"SUP_TASK": task.id})):
            sup.client.pause(task)
            sup.client.kill(task, grace=0)
        assert alive(twins + siblings) == twins + siblings
        assert not any(map(is_stopped, twins + siblings))
        assert other.client.get(twin).status == sup.client.get(sibling).status == "running"


def test_pause_freezes_the_whole_tree_and_resume_thaws_it(either_sup):
    client = either_sup.client
    task, pids = start(either_sup, SCATTERED, 5, grace="1h")
    assert client.pause(task).status == "paused"
    until(lambda: all(map(is_stopped, pids)))
    assert client.resume(task).status == "running"
    until(lambda: not any(map(is_stopped, pids)))
    client.pause(task)
    assert outcome(client.kill(task)) == ("killed", "requested", None, "SIGTERM")
    assert alive(pids) == []


def test_a_shell_with_job_control_does_not_notice_a_pause(either_sup):
    client = either_sup.client
    job = " ".join(f"'{word}'" for word in bad_child("ready", "wait-for", "go"))
    task = client.run(f"set -m; {job}; echo status $?", pty=True)
    pids = [task.pid, *ready_pids(either_sup, task, 1)]
    for _ in range(5):
        client.pause(task)
        until(lambda: all(map(is_stopped, pids)))
        client.resume(task)
    (either_sup.work / "go").touch()
    assert client.wait(task, 30).status == "completed"
    assert "status 0" in client.output(task).stdout


def test_paused_time_does_not_count_toward_the_time_limit(sup):
    paused = sup.client.pause(sup.client.run(["sleep", "900"], time_limit=1.5))
    clock = sup.client.run(["sleep", "900"], time_limit=1.5)
    assert sup.client.wait(clock, 30).reason == "time_limit"
    assert sup.client.resume(paused).status == "running"
    assert outcome(sup.client.wait(paused, 30)) == ("failed", "time_limit", None, "SIGTERM")


def test_leftovers_are_counted_captured_kept_by_clean_and_ended_by_kill(either_sup):
    client = either_sup.client
    task, pids = start(either_sup, "orphan [ setsid ready wait-for go say late sleep ] exit 3")
    ended = client.wait(task, 30)
    assert (*outcome(ended), ended.leftovers) == ("failed", "exit", 3, None, 1)
    (either_sup.work / "go").touch()
    either_sup.printed(task, "late")
    assert client.clean(all=True) == []
    assert "ended 1 leftover" in either_sup.cli("kill", task.id).stdout
    assert alive(pids) == []
    after = client.get(task)
    assert (*outcome(after), after.leftovers) == ("failed", "exit", 3, None, 0)


def test_leftovers_also_end_by_kill_all_by_the_time_limit_and_by_themselves(either_sup):
    client = either_sup.client
    held = client.run("sleep 900 & echo pid $!")
    limited = client.run("sleep 900 & echo pid $!", time_limit=1)
    brief, _ = start(either_sup, "child [ ready wait-for go ]")
    assert [task.leftovers for task in client.wait_all([held, brief], 30)] == [1, 1]
    (either_sup.work / "go").touch()
    until(lambda: not alive([limited.worker_pid, brief.worker_pid]))
    assert [client.get(task).leftovers for task in (held, limited, brief)] == [1, 0, 0]
    client.kill_all()
    assert alive(ready_pids(either_sup, held, 1) + ready_pids(either_sup, limited, 1)) == []
    assert {task.status for task in client.tasks()} == {"completed"}


def test_child_tasks_go_too_even_below_a_finished_parent(sup):
    line = (
        "sup run sup run -n grandchild sleep 900; sup run --no-parent -n free sleep 900; echo up; sleep 900"
    )
    root = sup.client.run(line)
    sup.printed(root, "up")
    middle = next(task for task in sup.client.tasks() if task.parent == root.id)
    assert sup.client.wait(middle, 30).status == "completed"
    sup.client.kill(root)
    grandchild = sup.client.get("grandchild")
    assert (grandchild.parent, grandchild.status, is_alive(grandchild.pid)) == (middle.id, "killed", False)
    assert [sup.client.get(task).status for task in (middle, "free")] == ["completed", "running"]


def test_a_task_that_is_being_killed_cannot_start_another(sup):
    task = sup.client.run("trap 'sup run sleep 900; exit' TERM; (echo up; exec sleep 900) & wait", grace="1h")
    sup.printed(task, "up")
    sup.client.kill(task)
    assert "may start no more tasks" in sup.client.output(task).stderr
    assert len(sup.client.tasks()) == 1


def test_kill_all_from_inside_a_task_spares_it_and_names_it(sup):
    victim = sup.client.run(["sleep", "900"])
    killer = sup.client.run(["sup", "kill", "--all"])
    assert sup.client.wait(killer, 30).status == "completed"
    assert sup.client.get(victim).detail == f"killed by {killer.id}"


def test_a_supervisor_started_from_inside_a_task_outlives_that_task(either_sup):
    sup = either_sup
    starter = sup.client.run("sup daemon stop; sup run --no-parent -n free sleep 900; echo up; sleep 900")
    until(lambda: b"up\n" in b"".join(log.read_bytes() for log in sup.home.glob("tasks/1/log*")))
    before, free = daemon_status(sup.connection), sup.client.get("free")
    assert "SUP_TOKEN" not in psutil.Process(before["pid"]).environ()
    sup.client.pause(starter)
    assert sup.client.kill(starter, grace=0).status == "killed"
    spared = [before["pid"], before["fork_server_pid"], free.worker_pid, free.pid]
    assert alive(spared) == spared
    assert not any(map(is_stopped, spared))
    until(lambda: not is_alive(starter.worker_pid))


@pytest.mark.slow
def test_a_task_that_only_started_the_supervisor_has_no_leftovers(either_sup):
    task = either_sup.client.run("sup daemon stop; sup daemon start")
    until(lambda: not is_alive(task.worker_pid))
    ended = either_sup.client.wait(task, 30)
    assert (ended.status, ended.leftovers) == ("completed", 0)


@needs_linux
def test_another_homes_supervisor_and_tasks_are_ordinary_descendants(sup):
    with another_home(sup) as other:
        task = sup.client.run(f"SUP_HOME={other.home} sup run sleep 900; sleep 900")
        sup.printed(task, "task_1")
        assert other.client.get("task_1").parent is None
        sup.client.kill(task)
        assert other.processes() == []


def test_an_ended_task_cannot_be_paused(sup):
    task = sup.client.wait(sup.client.run("sleep 900 & echo pid $!"), 30)
    assert refusal(sup.client.pause, task).code == "wrong_state"
    assert not is_stopped(*ready_pids(sup, task, 1))


needs_children = pytest.mark.skipif(
    not LISTS_CHILDREN, reason="this system does not list a process's children"
)


@needs_children
def test_a_cleanup_may_leave_the_process_group(sup):
    cleanup = "timeout 20 sh -c 'until [ -e go ]; do sleep 0.02; done; touch cleaned'"
    other = "trap 'touch asked; exit' TERM; echo up; sleep 900 & wait"
    task = sup.client.run(f'trap "{cleanup}; exit" TERM; setsid sh -c "{other}" & wait', grace="1h")
    sup.printed(task, "up")
    killer = sup.spawn("kill", task.id)
    until((sup.work / "asked").exists)
    (sup.work / "go").touch()
    assert killer.wait() == 0 and (sup.work / "cleaned").exists()


@needs_children
def test_descendants_are_listed_parents_first_whichever_thread_started_them():
    program = """
import subprocess, threading

thread = threading.Thread(target=subprocess.run, args=[["sh", "-c", "exec 3<&0; cat <&3 & echo $$ $!; wait"]])
thread.start()
thread.join()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=-1, stdout=-1) as process:
        below = map(int, process.stdout.readline().split())
        assert list(ProcFiles().pids_from(process.pid)) == [process.pid, *below]
    assert list(ProcFiles().pids_from(process.pid)) == [process.pid]


@needs_children
def test_a_stop_a_pause_and_a_memory_limit_read_no_process_outside_the_tree(tmp_path):
    """Many stops at once would starve the supervisor if each of them read every process."""
    program = """
import os, subprocess
from sup.worker.child import Child, Usage
from sup.worker.system.linux import become_subreaper
from sup.worker.system.processes import system
from sup.worker.system.tree import Tree, identity_of

become_subreaper()
tree = Tree("home", "token", identity_of(system.process(os.getpid())))
read, process = set(), system.process
system.process = lambda pid: read.add(pid) or process(pid)
with subprocess.Popen("cat", stdin=-1) as cat:
    assert [member.pid for member in Child(cat.pid, tree, Usage(), True).members()] == [cat.pid]
    tree.freeze()
    tree.thaw()
    print(read == set(tree.candidates()) == {os.getpid(), cat.pid})
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) == b"True\n"


def test_a_pause_reaches_the_ranks_that_slurm_starts_for_an_srun(sup):
    (sup.work / "srun").symlink_to("/bin/sh")
    task = sup.client.run("./srun -c 'echo $SUP_TOKEN up; read line'", stdin=True)
    token = sup.client.wait_match(task, " up$", 30).split()[0]
    with subprocess.Popen(
        [sys.executable, "-c", "print(flush=True); input()"],
        stdin=-1,
        stdout=-1,
        env=os.environ | {"SUP_TOKEN": token},
    ) as rank:
        try:
            rank.stdout.readline()
            sup.client.pause(task)
            until(lambda: is_stopped(rank.pid))
        finally:
            rank.kill()


@needs_proc
@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL], ids=["stopped", "zombie"])
def test_the_psutil_reader_agrees_with_the_proc_one(tmp_path, number):
    program = tmp_path / "a) b (c"
    program.symlink_to("/bin/sh")
    files, library = ProcFiles(), Psutil()
    environment = {"FIRST": "a=b", "NOT_SECOND": "x"}
    command = [str(program), "-c", "echo; read line"]
    with subprocess.Popen(command, env=environment, stdin=-1, stdout=-1, process_group=0) as process:
        try:
            process.stdout.readline()
            for reader in (files, library):
                assert process.pid in reader.pids()
                assert reader.command(process.pid) == command
                assert reader.variable(process.pid, "FIRST", "SECOND") == ["a=b", None]
            os.kill(process.pid, number)
            os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            ours, theirs = files.process(process.pid), library.process(process.pid)
            assert ours._replace(start=0, memory=0) == theirs._replace(start=0, memory=0)
            assert (ours.name, ours.parent, ours.process_group) == (program.name, os.getpid(), process.pid)
            assert (ours.stopped, ours.dead) == (number == signal.SIGSTOP, number == signal.SIGKILL)
            assert ours.memory == pytest.approx(theirs.memory, abs=2**21)
            # psutil knows the boot time to a second only.
            assert files.clock() - ours.start == pytest.approx(library.clock() - theirs.start, abs=2)
        finally:
            process.kill()
    for reader in (files, library):
        gone = process.pid
        assert (reader.process(gone), reader.command(gone), reader.variable(gone, "A")) == (None, [], [None])
