"""What must hold of `sup ui`: looking at a task, or ceasing to, never affects its work."""

import random
from pathlib import Path

import pytest
from harness import DEADLINE, is_alive

from sup.supervisor.ui.drawing.theme import SPINNER

pytest_plugins = ["ui_driver"]


def test_a_busy_agent_goes_on_after_a_switch_away(agents, other, open_ui):
    task = agents.start("say before ; wait go ; say after ; hang")
    ui = open_ui(task, other)
    ui.shows_line("before")
    ui.press("f2")
    ui.shows_line("elsewhere")
    Path("go").touch()
    agents.said(task, "after")
    assert agents.client.get(task).activity == "busy"
    assert not agents.received(task, "session/cancel")


@pytest.mark.slow
def test_closing_the_viewed_agent_asks_and_then_stops_it(sup, agents, other, open_ui):
    task = agents.start("say here ; hang", name="busy")
    ui = open_ui(task, other)
    ui.shows_line("here")
    ui.enter("/agent close")
    ui.sees("Stop and close it?")
    ui.press("n")
    ui.loses("Stop and close it?")
    assert sup.client.get(task).activity == "busy"
    ui.enter("/agent close")
    ui.click("y close")
    ui.lists("busy", "Today", "■")
    assert sup.client.get(task).status == "killed" and not is_alive(task.pid)
    ui.views(other)
    assert "busy" not in ui.text("#tabs") and sup.client.get(other).live


def test_stop_ends_the_turn_and_cancels_its_pending_calls(sup, agents, open_ui):
    task = agents.start("tool read finished ; tool execute slow in_progress ; hang", keep=True)
    ui = open_ui(task)
    ui.shows_line("▶ slow", "#tools")
    ui.enter("/stop")
    ui.shows_line("─ interrupted")
    ui.sees("cancelled", "#tools")
    assert [line.split() for line in ui.lines("#tools")] == [["✓", "finished"], ["⊘", "slow", "cancelled"]]
    ui.enter("say again")
    ui.shows_line("again")


@pytest.mark.slow
def test_text_calls_draft_and_scroll_position_outlast_a_switch(agents, other, open_ui):
    task = agents.start("tool read notes.txt ; stream 300 ; wait go ; stream 50 ; say end ; hang")
    ui = open_ui(task, other)
    ui.shows_line("299")
    ui.press("pageup", "pageup")
    ui.type("half a thought")
    ui.loses("299", "#main")
    before = ui.lines("#main")
    ui.press("f2")
    ui.shows_line("elsewhere")
    assert ui.draft == ""
    Path("go").touch()
    agents.said(task, "end")
    ui.press("f1")
    ui.shows_line("✓ notes.txt", "#tools")
    assert ui.lines("#main") == before
    ui.sees("half a thought", "#input")
    ui.press("ctrl+end")
    ui.shows_line("end")


def test_busy_agents_spin_under_running(agents, open_ui):
    ui = open_ui()
    ui.counts(0)
    for name in ("one", "two"):
        agents.start("hang", name=name)
    ui.counts(2)
    for name in ("one", "two"):
        ui.lists(name, "Running", SPINNER)
        ui.lists(name, "Running", SPINNER.replace(ui.row(name)[1], ""))


@pytest.mark.slow
def test_a_check_stays_until_the_tab_is_opened(sup, agents, other, open_ui):
    ui = open_ui(other)
    task = agents.start("say finished", name="quiet")
    ui.lists("quiet", "Review", "✓")
    ui.counts(1)
    ui.close()
    ui = open_ui()
    ui.lists("quiet", "Review", "✓")
    assert not sup.client.get(task).seen
    ui.click("quiet", "#list")
    ui.shows_line("finished")
    ui.lists("quiet", "Today", "·")
    assert sup.client.get(task).seen


def test_a_failure_shows_its_error_and_no_longer_counts(agents, other, open_ui):
    agents.start("wait go ; error 500 'the model is overloaded'", name="doomed")
    ui = open_ui(other)
    ui.counts(2)
    Path("go").touch()
    ui.sees("the model is overloaded", "Toasts")
    ui.lists("doomed", "Attention", "✗")
    ui.counts(1)
    ui.click("doomed", "#list")
    ui.shows_line("✗ the model is overloaded", "#notice")
    ui.sees("failed · agent error", "#heading")
    ui.lists("doomed", "Today", "✗")


def test_deleting_a_running_agent_asks_and_then_stops_it(sup, agents, other, open_ui):
    task = agents.start("say here ; hang", name="doomed")
    ui = open_ui(task)
    ui.shows_line("here")
    ui.enter("/delete")
    ui.sees("Stop and delete it?")
    assert is_alive(task.pid)
    ui.press("y")
    ui.loses("doomed")
    assert not is_alive(task.pid)
    assert [(left.id, left.status) for left in sup.client.tasks()] == [(other.id, "running")]


@pytest.mark.slow
def test_hiding_resizing_and_quitting_stop_nothing_and_keep_tabs_and_drafts(sup, agents, other, open_ui):
    task, hidden = agents.start("say here ; hang", name="kept"), sup.client.run("sleep 900", name="hidden")
    ui = open_ui(task, other, hidden)
    ui.shows_line("here")
    ui.type("first")
    ui.press("f3", *"third", "ctrl+x", *"second")
    ui.loses("hidden", "#tabs")
    ui.resize(20, 5)
    ui.press("ctrl+q")
    ui.close()
    ui = open_ui()
    ui.views(other)
    assert (ui.window.state.tabs, ui.draft) == ([task.id, other.id], "second")
    ui.press("f1")
    assert ui.draft == "first"
    ui.click("hidden", "#list")
    assert ui.draft == "third"
    assert [record.status for record in sup.client.tasks()] == ["running"] * 3
    assert not agents.received(task, "session/cancel")


@pytest.mark.slow
def test_200_rapid_switches_neither_mix_nor_lose_nor_double_text(sup, agents, open_ui):
    """Each line is the time of day, so no two agents say the same."""
    tasks = [agents.start("clock 0 0.05", name=name, keep=True) for name in "abc"]
    ui = open_ui(*tasks, size=(80, 16))
    for task in tasks:
        ui.until(lambda task=task: agents.transcript(task).count("\n") > 1)
    glimpsed = {name: set() for name in "abc"}
    choices, place, typed = random.Random(5), 0, dict.fromkeys("abc", "")
    for _ in range(50):
        keys = []
        for _ in range(4):
            place = (place + choices.choice((1, 2))) % 3
            keys += [f"f{place + 1}", name := tasks[place].name]
            typed[name] += name
        ui.press(*keys)
        glimpsed[name].update(ui.lines("#main"))
    for number, task in enumerate(tasks, 1):
        sup.client.interrupt(task)
        ui.press(f"f{number}")
        ui.shows_line("─ interrupted")
        said = agents.transcript(task).splitlines()[1:-1]
        assert set() < glimpsed[task.name] - {"▌ clock 0 0.05"} <= set(said)
        assert list(filter(None, ui.conversation()))[1:-1] == said
        assert ui.draft == typed[task.name]


@pytest.mark.slow
def test_a_turn_that_ends_during_a_switch_is_shown_once(sup, agents, other, open_ui):
    """Its end is in the log when the keys arrive, and the news of it before, among or after them."""
    task = agents.start(name="racer", keep=True)
    ui = open_ui(task, other)
    for turn, (start, *keys) in enumerate(
        [("f1", "f2"), ("f2", "f1"), ("f1", "f2", "f1"), ("f2", "f1", "f2")]
    ):
        ui.press(start)
        sup.client.send(task, f"wait go{turn} ; say end{turn}")
        ui.lists("racer", "Running", SPINNER)
        Path(f"go{turn}").touch()
        agents.rest(task)
        ui.press(*keys)
        ui.counts(1)
        if keys == ["f2"] and not sup.client.get(task).seen:
            ui.lists("racer", "Review", "✓")
        ui.press("f1")
        ui.shows_line(f"end{turn}")
        ui.lists("racer", "Today", "○")
        assert "racer" not in ui.text("Toasts")
        assert [ui.conversation().count(line) for line in (f"end{turn}", "─ done")] == [1, turn + 1]


@pytest.mark.slow
def test_only_a_task_out_of_view_notifies_that_it_is_done(sup, agents, other, open_ui):
    task = agents.start("wait first", name="helper", keep=True)
    ui = open_ui(task, other)
    Path("first").touch()
    ui.lists("helper", "Today", "○")
    assert (ui.bells, ui.text("Toasts")) == (0, "")
    ui.press("f2")
    sup.client.send(task, "tool read a ; tool read b ; tool edit c ; say over")
    ui.sees("done; used read ×2, edit", "Toasts")
    assert ui.bells == 1
    ui.views(other)
    ui.click("helper", "Toasts")
    ui.shows_line("over")
    ui.loses("done; used")
    ui.press("f2")
    sup.client.send(task, "stop refusal")
    ui.sees("refused", "Toasts")
    assert ui.bells == 2


@pytest.mark.slow
def test_a_permission_request_notifies_and_waits_in_its_own_tab(sup, agents, other, open_ui):
    ui = open_ui(other)
    task = agents.start("ask 'make deploy'", name="asker", keep=True)
    ui.sees("asks: Run: make deploy", "Toasts")
    ui.lists("asker", "Answer", "◆")
    assert ui.bells == 1
    assert "Allow this?" not in ui.text()
    ui.press("ctrl+y", "ctrl+g")
    ui.sees("make deploy", "#permission")
    ui.loses("asks: Run", "Toasts")
    ui.press("ctrl+r")
    ui.shows_line("no")
    assert agents.conversation(task)["denials"] == ["Run: make deploy"]


def test_escape_interrupts_the_visible_agent_alone(sup, agents, other, open_ui):
    tasks = [agents.start("say here ; hang", keep=True) for _ in range(3)]
    ui = open_ui(*tasks, other)
    for task in tasks:
        agents.said(task, "here")
    ui.press("f4", "escape", "f2", "escape", "f3")
    ui.counts(3)
    assert [sup.client.get(task).activity for task in tasks] == ["busy", "idle", "busy"]
    assert [len(agents.received(task, "session/cancel")) for task in tasks] == [0, 1, 0]
    assert sup.client.get(other).status == "running"


@pytest.mark.slow
def test_two_windows_agree_and_an_answer_in_one_clears_the_other(agents, other, open_ui):
    task = agents.start("say hello ; ask 'rm -r build'", name="asker", keep=True)
    one, two = open_ui(task), open_ui(task)
    for ui in (one, two):
        ui.sees("rm -r build", "#permission")
    one.click("Allow once ^y")
    for ui in (one, two):
        ui.shows_line("─ done · execute")
        ui.lists("asker", "Today", "○")
        assert "Allow this?" not in ui.text()
    assert "once" in two.lines("#main")
    assert one.text("#body") == two.text("#body")


def test_the_window_outlives_a_killed_supervisor(sup, agents, open_ui):
    task = agents.start("say before ; wait go ; say during", name="steady", keep=True)
    ui = open_ui(task)
    ui.shows_line("before")
    ui.type("say after")
    sup.kill_supervisor()
    Path("go").touch()
    ui.shows_line("during")
    ui.press("enter")
    ui.shows_line("after")
    sup.client.wait(sup.client.run("true", name="later"), DEADLINE)
    ui.lists("later", "Unseen", "✓")
    assert [ui.conversation().count(line) for line in ("before", "during", "after")] == [1, 1, 1]
    assert sup.client.get(task).pid == task.pid
