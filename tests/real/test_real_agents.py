"""Each real agent, started by its preset."""

import psutil
import pytest
from cued_model import Call, Refuse, Stall
from driving import START, asks, finishes_denied_turn, finishes_turn
from harness import DEADLINE, is_alive, until

from sup.supervisor.client.queries import processes
from sup.supervisor.daemon.presets import PRESETS


def pid_in(path):
    return int(until(lambda: path.exists() and path.read_text(), START))


def test_a_prompt_is_answered_and_nothing_stays(sup, agent, model):
    task = sup.client.wait(agent.run(model.cue("The answer is 42.")), START)
    assert (task.status, task.leftovers) == ("completed", 0), processes(sup.connection, task)
    assert sup.client.result(task).endswith("The answer is 42.")


def test_commands_and_edits_wait_for_permission(sup, agent, model):
    task = agent.run(model.cue(agent.recipe.shell("expr 1200 + 34 | tee approved"), "Ran it."), keep=True)
    assert "tee approved" in str(asks(sup, task))
    assert not (sup.work / "approved").exists()
    sup.client.approve(task)
    finishes_turn(sup, task)
    assert (sup.work / "approved").read_text() == "1234\n"
    assert "1234" in model.last_request
    assert sup.client.result(task) == "Ran it."

    sup.client.send(task, model.cue(agent.recipe.shell("touch denied"), "Left it."))
    assert "touch denied" in str(asks(sup, task))
    sup.client.deny(task)
    finishes_denied_turn(sup, task)
    assert not (sup.work / "denied").exists()

    note = sup.work / "note.txt"
    sup.client.send(task, model.cue(agent.recipe.write(str(note), "a new line\n"), "Wrote it."))
    assert "a new line" in str(asks(sup, task)["asked"])
    assert not note.exists()
    sup.client.set_permissions(task, "edits")
    finishes_turn(sup, task)
    assert note.read_text() == "a new line\n"


def test_an_interrupt_ends_a_stream_a_request_and_a_command(sup, agent, model):
    def interrupt():
        sup.client.interrupt(task)
        finishes_turn(sup, task)

    task = agent.run(model.cue(Stall("Thinking aloud.\n\n")), keep=True)
    until(lambda: "Thinking aloud." in sup.client.output(task).stdout, START)
    interrupt()

    sup.client.send(task, model.cue(agent.recipe.shell("touch unanswered")))
    asks(sup, task)
    interrupt()

    sup.client.set_permissions(task, "allow")
    (sup.work / "slow").write_text("echo $$ >pid; exec sleep 600\n")
    sup.client.send(task, model.cue(agent.recipe.shell("sh slow")))
    command = pid_in(sup.work / "pid")
    interrupt()

    assert sup.client.ask(task, model.cue("Still here."), timeout=DEADLINE).endswith("Still here.")
    transcript = sup.client.output(task).stdout
    assert transcript.count("[interrupted]") == 3
    assert "started again" not in transcript
    assert not (sup.work / "unanswered").exists()
    if agent.name != "codex":  # which stops a command only if it has just begun
        until(lambda: not is_alive(command))


def test_a_kill_leaves_nothing_and_resume_goes_on_asking(sup, agent, model):
    task = agent.run(model.cue("The word is marzipan."), keep=True)
    finishes_turn(sup, task)
    (sup.work / "slow").write_text("setsid sleep 600 & echo $! >detached; echo $$ >pid; exec sleep 600\n")
    sup.client.send(task, model.cue(agent.recipe.shell("sh slow")))
    asks(sup, task)
    sup.client.approve(task)
    commands = {pid_in(sup.work / "pid"), pid_in(sup.work / "detached")}
    main = psutil.Process(sup.client.get(task).pid)
    tree = {main.pid, *(child.pid for child in main.children(recursive=True))}
    killed = sup.client.kill(task)
    assert killed.status == "killed"
    assert not [pid for pid in tree | commands if is_alive(pid)]

    sup.client.resume(task)
    sup.client.send(task, model.cue(agent.recipe.shell("touch resumed"), "Back again."))
    asks(sup, task)
    assert "The word is marzipan." in model.last_request
    sup.client.approve(task)
    finishes_turn(sup, task)
    assert (sup.work / "resumed").exists()
    resumed = sup.client.get(task)
    assert (resumed.attempt, resumed.session_id) == (2, killed.session_id)
    assert sup.client.output(task).stdout.count("marzipan") == 1


def test_an_error_of_the_model_fails_the_task(sup, agent, model):
    task = sup.client.wait(agent.run(model.cue(Refuse(400))), START)
    assert task.status == "failed"
    assert "the model says no" in task.detail


def test_without_a_login_it_fails_with_the_remedy(sup, agent, model):
    task = sup.client.wait(agent.run(model.cue(Refuse(401)), logged_in=False), START)
    assert task.status == "failed"
    if agent.name == "opencode" and "the model says no" in task.detail:
        pytest.xfail("OpenCode reports a refused key like any other error, so sup adds no remedy")
    assert PRESETS[agent.name].login in task.detail


def test_what_is_read_unasked_is_as_documented(sup, agent, model):
    (sup.work / "note.txt").write_text("marzipan\n")
    sandboxed = Call("exec_command", {"cmd": "cat note.txt"})
    call = sandboxed if agent.name == "codex" else agent.recipe.shell("cat note.txt")
    task = agent.run(model.cue(call, "Read it."), keep=True)
    if agent.name == "opencode":
        asks(sup, task)
        sup.client.approve(task)
    finishes_turn(sup, task)
    assert "marzipan" in model.last_request


def test_sups_bash_tool_makes_a_child_task_after_one_request(sup, agent, model):
    arguments = {"command": "echo begun; sleep 600", "description": "A step", "run_in_background": True}
    task = agent.run()
    if agent.name == "codex":  # which on a busy machine may begin a turn before it has sup's tools
        until(
            lambda: (
                sup.client.ask(task, model.cue("Ready."), timeout=START) and "mcp__sup" in model.last_request
            ),
            START,
        )
    sup.client.send(task, model.cue(agent.recipe.sup_bash(arguments), "Started it."))
    until(lambda: "sleep 600" in str(asks(sup, task)))  # OpenCode sends the arguments after the request
    assert len(sup.client.tasks()) == 1
    sup.client.approve(task)
    finishes_turn(sup, task)
    (child,) = [other for other in sup.client.tasks() if other.id != task.id]
    assert (child.parent, child.status, child.cwd) == (task.id, "running", str(sup.work))
    assert child.id in model.last_request
    sup.printed(child, "begun")
    assert "[permission r2]" not in sup.client.output(task).stdout
    sup.client.kill(task)
    assert sup.client.get(child).status == "killed"
