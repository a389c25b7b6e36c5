"""How `sup ui` shares a small or a large screen among the conversation, its tool calls and a request."""

import pytest
from agents import script

pytest_plugins = ["ui_driver"]


def numbers(start, stop):
    return "\n".join(map(str, range(start, stop)))


@pytest.mark.slow
def test_calls_are_lines_of_the_conversation_and_unfold_at_its_full_width(agents, other, open_ui):
    task = agents.start(
        script(
            "plan completed:Look in_progress:Mend pending:Test",
            "say first ; tool read notes.txt",
            ("diff", "a.py", "old", "n" * 70),
            "say second ; tool execute make failed",
        ),
        name="worker",
    )
    ui = open_ui(task, size=(80, 24))
    ui.sees("─ done", "#main")
    assert [" ".join(line.split()) for line in ui.lines("#main")[-6:-1]] == [
        "first",
        "✓ notes.txt",
        "✓ Edit a.py +1 -1",
        "second",
        "✗ make failed",
    ]
    assert not ui.window.sidebar.display and not ui.window.view.side.display
    ui.sees("▶ 1 ^s tasks", "#tabs")
    ui.click("Todo 1/3 Mend", "#notice")
    ui.shows("#notice", "Todo 1/3", "✓ Look", "▶ Mend", "○ Test")
    ui.click("Edit a.py", "#main")
    ui.shows_line("+" + "n" * 70)

    ui.resize(110, 40)
    ui.lists("worker", "Today", "·")
    ui.shows_line("+" + "n" * 70)
    ui.press("ctrl+o")
    ui.loses("-old", "#main")
    ui.shows_line("-old", "#tools")

    ui.resize(109, 40)
    ui.until(lambda: not ui.window.sidebar.display and not ui.window.view.side.display)
    ui.press("ctrl+s")
    ui.click("other", "#list")
    ui.views(other)
    assert not ui.window.sidebar.display


@pytest.mark.slow
def test_a_long_request_takes_the_whole_screen(agents, open_ui):
    task = agents.start(keep=True)
    ui = open_ui(task, size=(80, 24))
    agents.tell(task, ("ask-edit", "a.py", numbers(0, 45), numbers(100, 145)), "say over")
    ui.shows_line("-11", "#question")
    assert "^q quit" not in ui.text() and "Allow" in ui.text("#choices")
    ui.press(*["pagedown"] * 9)
    ui.shows_line("+144", "#question")
    ui.click("show the conversation")
    ui.sees("Edit a.py", "#main")
    ui.resize(160, 45)
    ui.press("ctrl+o")
    ui.until(lambda: len(ui.lines("#question")) > 33 and not ui.window.sidebar.display)
    ui.press("ctrl+y")
    ui.shows_line("over")
    ui.sees("Running", "#list")
    ui.sees("^q quit", "#footer")
