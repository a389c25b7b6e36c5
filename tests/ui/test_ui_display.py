"""What `sup ui` shows of conversations, output and long jobs, and that no text can act on the screen."""

import json
import shutil
import sys
from datetime import date, datetime
from pathlib import Path

import pytest
from agents import script, update
from harness import DEADLINE
from hypothesis import given
from hypothesis import strategies as st

from sup.protocol.home import Home
from sup.protocol.task import Task, timestamp
from sup.supervisor.ui.bars import tab_bar
from sup.supervisor.ui.drawing import markdown
from sup.supervisor.ui.drawing.document import Document, Drawn
from sup.supervisor.ui.drawing.markdown import StreamedMessage
from sup.supervisor.ui.drawing.printout import Printout
from sup.supervisor.ui.drawing.theme import BLANK
from sup.supervisor.ui.sidebar.rows import Thinned, sidebar_rows

pytest_plugins = ["ui_driver"]

HOSTILE = "[/x][@click=app.quit]a[/] \x1b[2J\x1b]0;title\x07\x9b\u202e"


def style_of(ui, text, part):
    return next(segment.style for strip in ui.strips(part) for segment in strip if text in segment.text)


@pytest.mark.slow
def test_an_agents_tab_has_markdown_todos_and_a_tool_log(agents, open_ui):
    task = agents.start(
        script(
            "plan completed:Look in_progress:Mend",
            "diff first.py stale fresh",
            *(f"tool read file{number}" for number in range(2)),
            "diff last.py before after",
            ("chunk", "# Title\n\nSome **str"),
            ("chunk", "ong** words\n\n```python\nx = 1\n```\n"),
        )
    )
    ui = open_ui(task)
    ui.sees("─ done · edit ×2, read ×2", "#main")
    assert ui.lines("#main")[-4:-1] == ["Title", "Some strong words", "x = 1"]
    assert style_of(ui, "strong", "#main").bold
    ui.shows("#todo", "Todo 1/2", "✓ Look", "▶ Mend")
    assert ui.lines("#tools")[-2:] == ["-before", "+after"]
    assert "fresh" not in ui.text("#tools")
    ui.click("Edit first.py", "#tools")
    ui.shows_line("+fresh", "#tools")

    x, y = ui.spot("│", "#panes")
    ui.drag((x, y), (x - 15, y))
    ui.until(lambda: abs(ui.window.view.side.region.x - (x - 14)) <= 1)
    ui.resize(80, 24)
    ui.sees("Edit last.py", "#main")
    ui.sees("^q quit", "#footer")


def test_a_shell_tab_has_colours_and_progress_lines(sup, open_ui):
    steps = r"printf '\033[1;31mred\033[0m\nstep 1/2'; read x; printf '\rstep 2/2\nbar 0\n\033[Abar 9\n'; cat"
    ui = open_ui(sup.client.run(steps, stdin=True))
    ui.shows_line("step 1/2")
    red = style_of(ui, "red", "#main")
    assert red.bold and red.color != style_of(ui, "step", "#main").color
    ui.enter("go")
    ui.shows_line("bar 9")
    assert ui.lines("#main") == ["red", "step 2/2", "bar 9"]


def test_wide_characters_take_two_columns_of_a_progress_line(sup, open_ui):
    lines = r"Downloading 50%%\rDone\nabcdef!\r日本語\n日本語abc\rxy\n日本語\rxyz\n日本\033[3D-\n日本語\tx\n"
    ui = open_ui(sup.client.run(["printf", lines + "語" * 100]), size=(80, 24))
    redrawn = ["Doneloading 50%", "日本語!", "xy本語abc", "xyz 語", "-本", "日本語  x"]
    ui.shows("#main", *redrawn, *["語" * 39] * 2, "語" * 22)


def test_a_full_screen_program_overwrites_no_row_with_another():
    printout = Printout()
    printout.write(b"\x1b[H\x1b[2J\x1b[1;1Hfirst row\r\x1b[2dsecond\r\x1b[3;1H\x1b[Kthird", 1)
    assert [block.draw(80)[0].text for block in printout.blocks] == ["first row", "second", "third"]


@pytest.mark.parametrize("count", range(1, 6))
def test_five_tabs_fit_a_small_terminal(count):
    tasks = [Task(id=f"task_{number}", name="long" * 9, status="failed") for number in range(count)]
    for task in tasks:
        bar = tab_bar(tasks, task.id, 0, 60)
        assert bar.text.count("…") == count and bar.cell_length <= 60


def test_markdown_keeps_line_breaks_and_shows_html_and_controls_as_text():
    source = ["one", "*two <b>three</b>* &#x202e;"]
    drawn = [strip.text.rstrip() for strip in markdown.Piece(False, False, source).draw(40)]
    assert drawn == ["one", "two <b>three</b> \\u202e"]


def test_a_flood_is_skipped_and_scrolling_up_brings_it_back(sup, open_ui):
    ui = open_ui(sup.client.run("echo 0; read x; seq 12000", stdin=True))
    ui.shows_line("0")
    ui.enter("go")
    ui.shows_line("12000")
    assert len(ui.window.view.main.document.blocks) < 12000
    ui.press(*["pageup"] * 10)
    ui.sees("↓ end", "#heading")
    numbers = list(map(int, ui.lines("#main")))
    assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    assert ui.conversation() == [str(number) for number in range(12001)]


@pytest.mark.slow
def test_a_long_conversation_opens_at_its_end_and_all_of_it_can_be_read(agents, open_ui):
    chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "filler\n"}}
    message = json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": {"update": chunk}})
    turns = [script(f"say turn{number}", ("raw", message, 400)) for number in range(4)]
    task = agents.start(turns[0], keep=True)
    for turn in turns[1:]:
        agents.tell(task, turn)
    ui = open_ui(task)
    ui.shows_line("─ done")
    assert not any(
        "turn0" in strip.text for block in ui.window.view.main.document.blocks for strip in block.lines(60)
    )
    said = [line for line in ui.conversation() if line.isalnum()]
    assert said == [line for number in range(4) for line in (f"turn{number}", *["filler"] * 400)]


@pytest.mark.slow
def test_queues_restarts_and_memory_ends_show(sup, open_ui):
    sup.client.group("gpu", parallel=1)
    first = sup.client.run("sleep 900", name="train", group="gpu")
    second = sup.client.run("echo started; sleep 900", name="eval", group="gpu", priority=3)
    ui = open_ui(second)
    ui.lists("eval", "Running", "◌")
    ui.counts(1)
    ui.sees("train gpu", "#list")
    ui.sees("queued · group gpu 0/2 · priority 3", "#heading")
    ui.sees("waiting for a slot in gpu", "#notice")
    ui.enter("/resume")
    ui.shows_line("started")
    sup.client.pause(first)
    ui.lists("train", "Running", "‖")

    ui.open(sup.client.run("echo boom; exit 3", name="flaky", restart="on-failure", max_restarts=1))
    ui.sees("gave up after 1 restart", "#notice")
    ui.sees("failed · exit 3 · attempt 2", "#heading")
    ui.sees("↻2", "#list")
    assert ui.lines("#main") == ["boom", "─ attempt 2", "boom"]

    fill = "import time; x = b'x' * 60_000_000; time.sleep(900)"
    ui.open(sup.client.run([sys.executable, "-S", "-c", fill], memory="20M"))
    ui.sees("failed · memory", "#heading")
    ui.sees("over its memory limit", "#notice")


@pytest.mark.slow
def test_a_long_queue_is_folded_and_buries_nothing(sup, open_ui):
    sup.client.group("gpu", parallel=1)
    running, first, *_ = (sup.client.run("sleep 900", group="gpu") for _ in range(101))
    ui = open_ui(size=(80, 24))
    ui.counts(1)
    ui.click("95 more", "#list")
    ui.loses("95 more", "#list")
    ui.enter("/tasks")
    ui.sees("queued", "#table")
    assert [line.split()[1] for line in ui.lines("#table")[1:3]] == [running.id, first.id]


def test_a_change_to_a_group_does_not_break_the_feed(sup, other, open_ui):
    ui = open_ui(other)
    ui.shows_line("elsewhere")
    sup.client.group("gpu", parallel=1)
    sup.client.remove_group("gpu")
    sup.client.run("sleep 900", name="later")
    ui.lists("later", "Running", "▶")
    assert not ui.window.toasts.toasts


def test_the_output_of_leftovers_is_followed(sup, open_ui):
    lines = "for n in 1 2 3; do until test -e go$n; do sleep 0.02; done; echo left $n; done"
    task = sup.client.run(f"echo main; read; ({lines}; sleep 900) &", stdin=True)
    ui = open_ui(task)
    ui.shows_line("main")
    sup.client.send(task, "")
    assert sup.client.wait(task, DEADLINE).leftovers
    for number in (1, 2, 3):
        (sup.work / f"go{number}").touch()
        ui.shows_line(f"left {number}")


def test_missing_output_is_marked_in_each_kind_of_tab(sup, agents, open_ui):
    cut, agent = sup.client.wait(sup.client.run("echo kept; echo gone"), DEADLINE), agents.finish("say hello")
    live = sup.client.run("echo one; cat", stdin=True)
    sup.printed(live, "one")
    (segment,) = sup.home.glob("tasks/1/log*")
    segment.write_bytes(segment.read_bytes().partition(b"gone")[0])
    for number in (2, 3):
        shutil.rmtree(sup.home / "tasks" / str(number))
    ui = open_ui(cut)
    ui.shows("#main", "kept", "… 5 B of output were dropped here")
    ui.open(agent)
    ui.sees("bytes were dropped here", "#main")
    ui.open(live)
    ui.sees("the output of task_3 is missing", "#main")
    sup.client.send(live, "two")
    ui.sees("8 B of output were dropped here", "#main")


def test_a_stopped_supervisor_is_reported_and_not_started(sup, other, open_ui):
    ui = open_ui(other)
    ui.shows_line("elsewhere")
    sup.connection.stop_supervisor()
    ui.sees("The supervisor was stopped", "#footer")
    assert not Home(sup.home).is_locked()
    sup.client.run("true", name="later")
    ui.lists("later", "Unseen", "✓")
    ui.loses("was stopped")


@pytest.mark.slow
def test_markup_and_escapes_stay_text_everywhere(sup, agents, other, open_ui):
    def is_harmless():
        return all(line.isprintable() for line in ui.text().split("\n"))

    folder = Path(HOSTILE.replace("/", ""))
    folder.mkdir()
    ui = open_ui(other, size=(200, 40))
    shell = sup.client.run(["printf", "%s", HOSTILE], cwd=folder)
    task = agents.start(
        script(
            ("say", HOSTILE + " &#27;[2J <b>"),
            ("think", HOSTILE),
            ("plan", f"pending:{HOSTILE}"),
            ("diff", HOSTILE, HOSTILE, "new"),
            update(
                "available_commands_update",
                availableCommands=[{"name": HOSTILE.replace(" ", ""), "description": HOSTILE}],
            ),
            update("current_mode_update", currentModeId=HOSTILE),
            ("ask", HOSTILE),
            ("error", 500, HOSTILE),
        ),
        description=HOSTILE,
    )
    sup.client.wait_idle(task, DEADLINE)
    sup.client.send(task, HOSTILE)
    ui.sees("asks: Run: [/x][@click", "Toasts")
    assert is_harmless()
    ui.open(shell)
    ui.sees("[/x][@click=app.quit]a[/]", "#main")
    assert is_harmless()
    ui.open(task)
    ui.type("/[")
    for part in (
        "#list",
        "#tabs",
        "#heading",
        "#main",
        "#todo",
        "#tools",
        "#notice",
        "#question",
        "#suggestions",
    ):
        ui.sees("[/x][@click", part)
    assert "<b>" in ui.text("#main") and is_harmless()
    ui.press("ctrl+c")
    for line, part in (
        ("/tasks", "#table"),
        ("/agent", "#page"),
        ("/delete", "#confirm"),
        (f"/open {HOSTILE}", "#input"),
    ):
        ui.enter(line)
        ui.sees("[/x][@click", part)
        assert is_harmless()
        ui.press("escape" if part != "#input" else "ctrl+y")
    ui.sees("failed", "#heading")
    assert is_harmless()


@pytest.mark.parametrize("content", ["{", '{"tabs": 7, "split": "x", "active": [], "history new": 1}'])
def test_a_damaged_memory_is_ignored(sup, open_ui, content):
    (sup.home / "ui.json").write_text(content)
    ui = open_ui()
    ui.press("up")
    ui.sees("Type a prompt", "#main")


def test_ended_tasks_are_sorted_by_day():
    days = {
        20: "Today",
        19: "Yesterday",
        18: "This week",
        16: "This week",
        15: "Past week",
        9: "Past week",
        8: "Older",
    }
    tasks = [
        Task(
            id=f"task_{day}",
            status="completed",
            seen=True,
            ended_at=timestamp(datetime(2026, 3, day, 23, 59).timestamp()),
        )
        for day in days
    ]
    rows = sidebar_rows(Thinned(tasks, 0, {}), lambda _: True, "", (), today=date(2026, 3, 20))
    assert [(row.task.id, row.section) for row in rows if row.task] == [
        (f"task_{day}", name) for day, name in days.items()
    ]


@given(
    st.lists(st.sampled_from(["word ", "**b**", "\n", "\n\n", "```\n", "- ", "# ", "|", "日本"]), max_size=30)
)
def test_a_message_looks_the_same_however_it_was_cut(chunks):
    def drawn(parts):
        blocks = []
        message = StreamedMessage(blocks, is_thought=False)
        for part in parts:
            message.add(part)
            blocks[-1].lines(30)
        return [strip.text for block in blocks for strip in block.lines(30)]

    assert drawn(chunks) == drawn(["".join(chunks)])


def test_only_blocks_in_view_are_laid_out_and_not_kept_for_ever():
    drawn = []
    document = Document(*(Drawn(lambda _, n=n: drawn.append(n) or [BLANK]) for n in range(1000)))
    document.window(80, 10)
    assert sorted(drawn) == list(range(990, 1000))
    for lines in (-990, 990):
        document.scroll(lines, 80, 10)
    assert drawn.count(999) > 1
