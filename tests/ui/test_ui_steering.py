"""Consent, questions and steering in `sup ui`."""

import json
from pathlib import Path

import pytest
from agents import script, update

from sup.protocol.agent.options import Choice, Option
from sup.protocol.agent.permission import PermissionOption, PermissionRequest, Rule
from sup.protocol.agent.question import Field, Question
from sup.protocol.agent.state import ConversationState
from sup.protocol.task import Task
from sup.supervisor.ui.actions.table import ACTIONS
from sup.supervisor.ui.bars import draw_footer, facts_of
from sup.supervisor.ui.state import When
from sup.supervisor.ui.view.request import Form, draw_buttons, form_subject, permission_buttons

pytest_plugins = ["ui_driver"]


@pytest.mark.slow
def test_a_rule_names_its_scope_is_listed_and_can_be_revoked(agents, open_ui):
    plan = {"kind": "switch_mode", "title": "Ready?", "rawInput": {"plan": "# Steps\n\nFirst **this**"}}
    task = agents.start(script("ask make ; ask make ; ask ls", ("ask-call", json.dumps(plan))), keep=True)
    ui = open_ui(task, size=(80, 24))
    ui.click("More answers", "#choices")
    ui.sees("Allow every command", "#choices")
    ui.click("this exact command", "#choices")
    ui.shows_line("Run: ls", "#question")
    ui.sees("asks, except by 1 rule", "#footer")
    assert sum(line.startswith("─ allowed") for line in ui.conversation()) == 1
    ui.enter("/rules")
    ui.sees("allow the command `make`", "#page")
    ui.press("escape")
    ui.enter("/rules revoke")
    ui.sees("asks first", "#footer")
    ui.enter("/deny say use find")
    ui.shows("#question", "Ready?", "Steps", "First this")
    assert "everything" not in ui.text("#choices")
    ui.press("ctrl+y")
    ui.shows_line("use find")


@pytest.mark.slow
def test_a_question_is_answered_by_clicks_and_typing_or_declined(agents, other, open_ui):
    own = {"type": "string", "title": "Other"}
    stores = [{"const": "SQLite", "description": "One file"}, {"const": "Postgres"}]
    fields = {"a": {"title": "Store", "oneOf": stores}, "a_own": own, "b": {"enum": ["x", "y"]}, "b_own": own}
    form = json.dumps({"properties": fields})
    task = agents.start(script(("question", "Two things", form), "question Colour?"), keep=True)
    ui = open_ui(task, other, size=(80, 24))
    ui.shows_line("1. SQLite  One file", "#question")
    ui.enter("2")
    ui.shows_line("✓ Store: Postgres", "#question")
    ui.press("up")
    ui.click("One file", "#question")
    ui.press("f2", "f1")
    ui.sees("Question 2 of 2", "#permission")
    ui.enter("neither")
    agents.said(task, json.dumps({"action": "accept", "content": {"a": "SQLite", "b_own": "neither"}}))

    ui.shows_line("2. blue", "#question")
    ui.press("ctrl+y")
    ui.sees("this is a question", "Toasts")
    ui.enter("green")
    ui.sees("has no choice", "Toasts")
    assert ui.draft == "green"
    ui.press("ctrl+r")
    ui.shows_line('{"action": "decline"}')


@pytest.mark.slow
def test_queued_prompts_come_back_to_the_input(sup, agents, open_ui):
    Path("notes.txt").write_text("some notes")
    task = agents.start("say here ; hang", keep=True)
    ui = open_ui(task)
    ui.shows_line("here")
    sup.client.send(task, "/from outside", files=["notes.txt"])
    ui.enter("see @notes.txt")
    ui.enter("third")
    ui.shows_line("queued third", "#notice")
    ui.press("up")
    ui.loses("third", "#notice")
    ui.until(lambda: ui.draft == "third")
    ui.press("escape")
    ui.shows_line("─ interrupted")
    assert ui.draft == f'//from outside @"{sup.work}/notes.txt"\nsee @notes.txt\nthird'
    ui.press("ctrl+c")
    ui.enter("say again ; hang")
    ui.shows_line("again")
    ui.press("escape", *"recall", "enter")
    ui.shows_line("2")


@pytest.mark.slow
def test_name_mode_and_model_change_and_the_status_line_follows(sup, agents, open_ui):
    agents.define(
        "rich", "--modes", "careful", "auto", "--models", "small", "large", "--efforts", "low", "high"
    )
    usage = update("usage_update", used=50, size=200, cost={"amount": 1.5, "currency": "USD"})
    task = agents.start(script(usage), "rich", keep=True)
    ui = open_ui(task, size=(160, 45))
    ui.sees("rich · small · careful mode · asks first · context 25% · 1.50 USD", "#footer")
    ui.enter("/model")
    ui.shows("#suggestions", "small   Model small (now)", "large   Model large")
    ui.press("down", "enter", "enter")
    ui.sees("large · careful", "#footer")
    ui.type("/mode au")
    ui.press("tab", "enter")
    ui.sees("auto mode · the agent decides what to ask", "#footer")
    ui.enter("/name helper")
    ui.sees("helper", "#tabs")
    ui.enter("/set option.effort=high")
    ui.sees("option.effort set to high", "#main")
    ui.enter("/set")
    ui.sees("high  (or low)", "#page")


@pytest.mark.parametrize("width", [80, 100, 160])
def test_the_status_line_keeps_what_matters(width):
    state = ConversationState()
    state.mode, state.asking_mode, state.rules = "acceptEdits", "default", [Rule("execute")]
    state.options = [Option("model", "claude-sonnet-4-5")]
    state.context, state.cost = {"used": 9, "size": 10}, {"amount": 12.5, "currency": "USD"}
    task = Task(agent="claude", status="running", permissions="edits")
    facts = facts_of(task, state, "/a/long/way/down/to/the/project", "feature/some-branch")
    lines = draw_footer(ACTIONS, facts, [When.AGENT, When.LOG], width)
    assert [strip.cell_length for strip in lines] == [width, width]
    for name in ("model", "mode", "consent", "context", "cost"):
        assert sum(facts[name][0] in strip.text for strip in lines) == 1


@pytest.mark.parametrize("text", ["", "[/x] \x1b[2J\x9b\u202e\n"])
@pytest.mark.parametrize("width", [8, 70])
def test_any_words_in_a_request_are_drawn_as_text(text, width):
    field = Field(key="a", title=text, description=text, choices=[Choice(text, text, text)])
    lines = [
        strip for block in form_subject(Form(Question("q1", text, [field]))) for strip in block.lines(width)
    ]
    asked = PermissionRequest("r1", "c", [PermissionOption("a", text, "odd")])
    lines += draw_buttons(permission_buttons(asked, {}), width)
    assert all(strip.text.isprintable() for strip in lines)
    assert any("/allow 1" in strip.text for strip in lines)


def test_an_options_text_is_shown_whole():
    text = "Yes, and do not ask again for " + "some long path " * 8 + "here"
    options = [PermissionOption("a", "Yes", "allow_once"), PermissionOption("b", text, "allow_always")]
    lines = draw_buttons(permission_buttons(PermissionRequest("r1", "c", options), {}), 60)
    assert text in " ".join(" ".join(strip.text for strip in lines).split())
    assert max(strip.cell_length for strip in lines) <= 60
