"""Taking up a conversation again."""

import os
import signal

from harness import is_alive, until
from probes import alter_row, kill_together


def test_a_conversation_goes_on_after_an_end_a_crash_and_a_reboot(sup, agents):
    agents.define("claude", "--modes", "auto", "default")
    first = task = agents.finish("say first", "claude")
    agents.tell(task, "stderr 'out of cheese'", "ask deploy")
    sup.client.send(task, "say queued")
    os.kill(sup.client.get(task).pid, signal.SIGKILL)
    task = sup.client.wait(task, 40)
    assert (task.status, task.reason, task.signal, task.attempt) == ("failed", "signal", "SIGKILL", 2)
    assert "out of cheese" in task.detail and "out of cheese" in sup.client.output(task).stderr
    sup.cli("resume", task.id)
    agents.said(task, "queued")

    task = agents.tell(task, "ask again")
    assert task.request == "r2"
    sup.connection.stop_supervisor()
    kill_together(task.worker_pid, task.pid)
    until(lambda: not is_alive(task.worker_pid))
    alter_row(sup, task, phase={"boot": "an-earlier-boot pid:[1]"})
    assert sup.client.wait(task, 40).reason == "lost"
    assert agents.conversation(task)["requests"] == []
    task = sup.client.resume(task)
    assert (task.id, task.attempt, task.session_id) == (first.id, 4, first.session_id)
    assert (task.status, task.activity, task.reason, task.signal) == ("running", "idle", None, None)
    assert agents.ask(task, "recall") == "4\n"
    transcript = agents.transcript(task)
    assert transcript.count("say first") == 1 and "replayed" not in transcript
    assert [sent["modeId"] for sent in agents.received(task, "session/set_mode")] == ["default"] * 4
    assert all("mcpServers" in sent for sent in agents.received(task, "session/load"))


def test_a_conversation_begun_elsewhere_is_taken_up_by_its_id(sup, agents):
    agents.define("scripted", "--reopen", "resume")
    agents.state.mkdir()
    (agents.state / "elsewhere").write_text('"one"\n"two"\n')
    unknown = agents.start("recall", session="nowhere")
    task = agents.finish("recall", session="elsewhere")
    assert (task.status, task.session_id, sup.client.result(task)) == ("completed", "elsewhere", "2\n")
    assert len(agents.received(task, "session/resume")) == 1
    unknown = sup.client.wait(unknown, 40)
    assert unknown.reason == "start_failed" and "cannot take up the conversation nowhere" in unknown.detail


def test_an_agent_killed_before_its_first_prompt_resumes_in_a_new_session(sup, agents):
    task = agents.rest(agents.start())
    sup.client.kill(task)
    assert sup.client.resume(task).session_id != task.session_id
    assert agents.ask(task, "recall") == "0\n"
