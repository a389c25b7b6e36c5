"""The tab of a group."""

import pytest

from sup.supervisor.client import submit
from sup.supervisor.ui import following

pytest_plugins = ["ui_driver"]


def rows(ui):
    return [line.split()[1:] for line in ui.lines("#members")[1:]]


def log(ui):
    return [" ".join(line.split()) for line in ui.lines("#merged")]


@pytest.mark.slow
def test_a_group_has_rows_a_merged_log_and_keys(sup, open_ui):
    sup.client.group("sweep", parallel=2)
    options = {"group": "sweep", "stdin": True}
    left, right = (
        submit.start(sup.connection, ["cat"], options, values={"lr": lr}).task for lr in ("[b]", "2")
    )
    ui = open_ui()
    ui.click("0/2", "#list")
    for task, text in ((right, "first"), (left, "\x1b[2Jsecond"), (right, "third")):
        sup.client.send(task, text)
        ui.sees(text[-5:], "#merged")
    assert log(ui) == ["lr=2 │ first", "lr=[b] │ second", "lr=2 │ third"]
    assert rows(ui) == [["1", "running", "lr=[b]", "second"], ["2", "running", "lr=2", "third"]]
    ui.enter("hello")
    ui.sees("this is a group's tab")
    ui.press("ctrl+c", "down", "ctrl+k")
    ui.sees("Kill task_2 (lr=2)?")
    ui.press("y")
    ui.sees("1 running, 1 killed", "#group-heading")
    ui.press("ctrl+r")
    ui.sees("running · attempt 2", "#members")
    ui.press("enter")
    ui.views(right)
    ui.sees("lr=2", "#values")
    assert len(sup.client.tasks()) == 2


@pytest.mark.slow
def test_a_group_has_the_tasks_that_the_window_did_not_load_and_reads_back(sup, open_ui, monkeypatch):
    monkeypatch.setattr(following, "ENDED_TASKS", 3)
    tasks = sup.client.run_each(map(str, range(1, 41)), "echo got {}; test {} != 5", parallel=1, group="many")
    sup.client.wait_all(tasks)
    ui = open_ui(size=(80, 24))
    ui.enter("/group many")
    ui.sees("39 completed, 1 failed", "#group-heading")
    ui.until(lambda: log(ui)[-2:] == ["39 │ got 39", "40 │ got 40"])
    ui.press("tab", *["pageup"] * 12)
    ui.until(lambda: log(ui)[:2] == ["1 │ got 1", "2 │ got 2"])
    sup.client.remove(tasks[0])
    ui.sees("38 completed", "#group-heading")
    ui.click("got 3", "#members")
    ui.press("ctrl+n", "enter")
    ui.views(tasks[4])
    assert ui.window.group_view.members is None
    ui.enter("/group")
    ui.sees("38 completed", "#group-heading")
    ui.close()
    open_ui().sees("38 completed", "#group-heading")
