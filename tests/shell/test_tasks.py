"""`sup tasks` and `sup show`."""

import re

from harness import Terminal, finished, until
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from sup.protocol.text import cell_width, fit_ends
from sup.supervisor.client.queries import mark_seen, processes

HOSTILE = "[red]x[/] \x1b]0;title\x07\x1b[2J\r\n\u202e'; DROP TABLE tasks; --"
CONTROLS = "[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]"


def ids(sup, *arguments, **options):
    return [
        int(id.removeprefix("task_")) for id in sup.cli("tasks", "-q", *arguments, **options).stdout.split()
    ]


def test_an_empty_table_says_so_in_every_format(sup):
    assert sup.cli("ps").stdout == "No tasks.\n"
    assert sup.json("ls") == ids(sup) == []


def test_live_tasks_come_first_then_the_latest_ended_and_the_rest_is_counted(sup):
    sup.client.run(["sleep", "900"])
    for code in range(12):
        finished(sup, f"exit {code}")
    heading, *rows, footer = sup.cli("tasks").stdout.splitlines()
    assert heading.split() == ["ID", "STATUS", "EXIT", "AGE", "TIME", "COMMAND"]
    assert re.fullmatch(r"task_1 +running +[\d.]+s +[\d.]+s +sleep 900", rows[0])
    assert [row.split()[:3] for row in rows[1:]] == [
        [f"task_{n + 2}", "failed", str(n)] for n in range(11, 1, -1)
    ]
    assert footer.startswith("2 more") and "--all" in footer
    assert len(sup.cli("tasks", "--all").stdout.splitlines()) == 1 + 13
    assert ids(sup) == [1, *range(13, 1, -1)]
    assert len(sup.json("tasks")) == 13
    assert ids(sup, "--limit", "3") == [1, 13, 12]


def test_a_limit_on_live_tasks_says_how_many_more_there_are(sup):
    finished(sup, "true")
    for _ in range(3):
        sup.client.run(["sleep", "900"])
    assert sup.cli("tasks", "--live", "--limit", "1").stdout.splitlines()[-1].startswith("2 more")


def test_filters_select_and_combine(sup):
    for directory in ("a/deep", "ab"):
        (sup.work / directory).mkdir(parents=True)
    sup.client.run(["sleep", "900"], cwd="a", name="Träin")
    finished(sup, "exit 1", cwd="a/deep", description="100% sure")
    finished(sup, "true", cwd="ab")
    assert ids(sup, "--live") == [1]
    assert ids(sup, "--status", "failed,running") == [1, 2]
    assert ids(sup, "--here", cwd=sup.work / "a") == [1, 2]
    assert ids(sup, "--type", "shell", "--status", "completed") == [3]
    assert ids(sup, "--type", "agent") == []
    assert ids(sup, "--search", "TRÄIN") == [1]
    for text, found in [("%", ["task_2"]), ("p 9", ["task_1"]), ("t_ue", []), ("' OR 1 --", [])]:
        assert [task.id for task in sup.client.tasks(search=text)] == found
    assert "did you mean failed" in sup.cli("tasks", "--status", "faild", code=2).stderr


def test_children_stand_under_their_parent(sup):
    parent = sup.client.run("read; sup run 'sup run sleep 900'; sleep 900", stdin=True)
    sup.client.run(["sleep", "900"])
    sup.client.send(parent, "")
    until(lambda: len(sup.client.tasks()) == 4)
    rows = sup.cli("tasks").stdout.splitlines()[1:]
    assert [re.match(r" *\S+", row)[0] for row in rows] == ["task_1", "  task_3", "    task_4", "task_2"]


def test_the_table_fits_80_columns_and_text_stays_text(sup):
    finished(sup, ["true", HOSTILE, b"\xff"], name="[bold]" + "名" * 60)
    finished(sup, ["true"], description=HOSTILE)
    finished(sup, ["true", "語" * 200], name="e\u0301" * 30)
    finished(sup, ["true", "🚀" * 200])
    finished(sup, "kill -SEGV $$ # " + "x" * 5000)
    piped = sup.cli("tasks").stdout
    coloured = Terminal(sup, "tasks").finish()
    assert "\x1b[31m" in coloured and "SIGSEGV" in piped
    for table in (piped, re.sub(r"\x1b\[\d+m", "", coloured), Terminal(sup, "tasks", NO_COLOR="1").finish()):
        assert not re.search(CONTROLS, table)
        assert "[red]x[/]" in table and "[bold]" in table
        assert len(table.splitlines()) == (6 if table is piped else 7)
        assert (max(map(cell_len, table.splitlines())) <= 80) == (table is not piped)
    assert sup.json("show", "1")["command"] == ["true", HOSTILE, "\udcff"]
    assert not re.search(CONTROLS, sup.cli("show", "1").stdout + sup.cli("show", HOSTILE, code=1).stderr)


def test_a_queued_tasks_reason_leaves_room_for_its_command(sup):
    sup.client.group("gpu", parallel=1, paused=True)
    sup.client.run(["python", "train.py", "--epochs", "100"], group="gpu", name="train")

    def row(columns):
        return Terminal(sup, "tasks", COLUMNS=str(columns), NO_COLOR="1").finish().splitlines()[1]

    assert row(120).endswith("  [waiting: group gpu is paused] python train.py --epochs 100")
    assert re.search(r"  \[group gpu.*\] python .*….*chs 100$", row(80)) and len(row(80)) <= 80
    assert re.search(r"  python .*….*s 100$", row(64)) and len(row(64)) <= 64


def test_a_terminal_folds_a_long_queue_in_the_order_of_starting_and_a_pipe_gets_it_all(sup):
    finished(sup, "exit 3")
    sup.client.group("gpu", parallel=1, paused=True)
    for number in range(2, 16):
        sup.client.run(["echo", str(number)], group="gpu", priority=int(number == 14))
    sup.client.run(["sleep", "900"])

    def table(*options):
        return Terminal(sup, "tasks", *options, NO_COLOR="1").finish().splitlines()[1:]

    *rows, fold, ended, counts = table()
    assert [row.split()[0] for row in rows] == [f"task_{number}" for number in (16, 14, *range(2, 11))]
    assert (fold, counts) == ("… and 4 more queued", "1 running, 14 queued, 1 failed")
    assert ended.startswith("task_1 ")
    assert table("--live", "-g", "gpu")[-2:] == [fold, "14 queued"]
    assert len(table("--all")) == 16 + 1 and len(table("-q")) == 16 - 1
    assert ids(sup, "--limit", "3") == [2, 14, 16]
    assert [task.id for task in sup.client.tasks(limit=1)] == ["task_16"]
    piped = sup.cli("tasks").stdout.splitlines()[1:]
    assert [row.split()[0] for row in piped] == [f"task_{number}" for number in (*range(2, 17), 1)]


def test_the_record_has_the_duration_so_far_and_none_before_the_start(sup):
    running = sup.client.run(["cat"], stdin=True)
    assert sup.client.run("true", after=[running]).duration is None
    first = sup.json("show", running.id)["duration"]
    assert 0 < first < running.duration
    sup.client.send(running, eof=True)
    ended = sup.client.wait(running, 30)
    assert first < ended.duration == sup.json("show", running.id)["duration"]


@given(st.text("ab 語🚀e\u0301", max_size=40), st.integers(1, 30))
def test_a_text_that_is_cut_in_the_middle_fits_and_keeps_its_ends(text, width):
    start, mark, end = (cut := fit_ends(text, width)).partition("…")
    assert cell_len(cut) <= width and text.startswith(start) and text.endswith(end)
    assert mark or cut == text


def test_a_mark_on_a_letter_takes_no_cell():
    assert [cell_width(text) for text in ("กิน", "日本", "e\u0301")] == [2, 4, 1]


def test_watch_follows_changes_and_gives_the_screen_back(sup):
    terminal = Terminal(sup, "tasks", "--watch")
    piped = sup.spawn("tasks", "--watch")
    terminal.shows("No tasks.")
    assert piped.stdout.readline() == "No tasks.\n"
    task = sup.client.run(["cat"], stdin=True, description="[red]cat[/]")
    terminal.shows("[red]cat[/]")
    sup.client.send(task, eof=True)
    terminal.shows("completed")
    assert "\x1b" not in next(line for line in piped.stdout if "completed" in line)
    ending = terminal.interrupt().rpartition("completed")[2]
    assert "\x1b[?1049l" in ending and "\x1b[?25h" in ending


def test_show_gives_a_live_tasks_tree_and_never_its_environment(sup):
    task = sup.client.run("sleep 901 & wait", env={"KEY": "hunter2"})
    until(lambda: "sleep 901" in [process.command for process in processes(sup.connection, task)])
    shown = sup.cli("show", task.id).stdout
    assert re.search(
        rf"{task.pid} +\d+% +[\d.]+ [KM]iB  bash -c .*\n +\d+ +\d+% +[\d.]+ [KM]iB    sleep 901", shown
    )
    assert "hunter2" not in shown + repr(sup.json("show", task.id)) + repr(
        list(sup.client.events(0, follow=False))
    )


def test_show_gives_a_failures_last_errors_and_a_terminal_marks_it_seen(sup):
    id = finished(sup, r"seq 100 >&2; printf '\033[31mboom\033]0;t\007\n' >&2; exit 3")
    shown = sup.cli("show", id).stdout
    assert "exited with code 3" in shown
    assert shown.partition("stderr:")[2].split() == [*map(str, range(92, 101)), "boom"]
    sup.cli("output", id)
    assert sup.client.get(id).seen is False
    Terminal(sup, "show", id).finish()
    assert sup.client.get(id).seen is True


def test_a_viewer_may_mark_a_task_as_seen_after_it_was_removed(sup):
    task = sup.client.wait(sup.client.run("true"))
    sup.client.remove(task)
    assert mark_seen(sup.connection, task) is None
