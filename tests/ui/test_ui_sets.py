"""The window beside a group, a batch and a service."""

from datetime import date

import pytest

from sup.protocol.task import Task, timestamp
from sup.supervisor.ui.sidebar.panel import draw_bar
from sup.supervisor.ui.sidebar.rows import fold_of, sidebar_rows, thin_out

pytest_plugins = ["ui_driver"]


def batch_task(number):
    if number > 9000:
        return Task(id=f"task_{number}", group="sweep", status="queued", priority=int(number == 15_000))
    status = "failed" if number == 7 else "completed"
    return Task(id=f"task_{number}", group="sweep", status=status, seen=False, ended_at=timestamp(number))


def test_a_batch_of_20000_takes_a_few_rows_which_count_the_rest():
    tasks = [batch_task(number) for number in range(1, 20_001)]

    def rows(unfolded):
        thinned = thin_out(tasks, lambda _: True, {"task_100"}, unfolded, is_search=False)
        return [row for row in sidebar_rows(thinned, lambda _: True, "", unfolded, date.today()) if row.task]

    shown = [int(row.task.id[5:]) for row in rows({}) if not row.folded]
    assert shown == [15_000, *range(9001, 9005), 7, 100, *range(8992, 9001)]
    assert [row.folded for row in rows({}) if row.folded] == [11_000 - 5, 9000 - 11]
    opened = rows({fold_of("sweep"): 1, "queue": 2})
    assert 600 < len(opened) < 700 and sum(row.folded or 1 for row in opened) == 20_000


def test_a_bar_is_full_only_at_the_end():
    def bar(**counts):
        return draw_bar(dict.fromkeys(["completed", "failed", "killed", "running", "queued"], 0) | counts, 12)

    assert bar(completed=19_999, queued=1).text == " ━━━━━━━━━─ "
    assert bar(failed=1, queued=19_999).text == " ━───────── "
    assert bar(completed=2, killed=1).text == " ━━━━━━━━━━ "


@pytest.mark.slow
def test_a_batch_shows_its_progress_and_makes_one_notice(sup, open_ui):
    sup.client.group("sweep", parallel=2, paused=True)
    ui = open_ui()
    sup.cli("run", "--each", "-", "-g", "sweep", "test {} != 3", input="\n".join(map(str, range(30))))
    ui.sees("0/30", "#list")
    ui.sees("▸ 25 more", "#list")
    sup.client.group("sweep", paused=False)
    ui.sees("✗1 30/30", "#list")
    ui.sees("29 completed, 1 failed")
    assert (len(ui.window.toasts.toasts), ui.bells) == (1, 1)
    ui.click("▸ 20 more of sweep", "#list")
    ui.loses("more of sweep", "#list")
    ui.enter("/seen")
    ui.loses("30/30", "#list")
    sup.client.clean(all=True)
    ui.shows("#list", "Running 0")


def test_a_service_shows_that_it_is_ready_and_restarts_in_its_tab(sup, open_ui):
    web = sup.client.run("echo listening; sleep 900", name="web", ready="listening")
    ui = open_ui(web)
    ui.sees("ready", "#heading")
    ui.lists("web", "Running", "●")
    assert " ready " in sup.cli("tasks").stdout
    ui.enter("/restart")
    ui.shows("#main", "listening", "─ attempt 2", "listening")
    ui.sees("ready · attempt 2", "#heading")
