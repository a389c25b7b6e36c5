"""How what is typed and clicked becomes the answer to a question."""

import pytest

from sup.protocol.agent.question import Question, read_answer, read_fields
from sup.protocol.errors import SupError
from sup.supervisor.ui.view.request import Form

OTHER = {"type": "string", "title": "Other"}
ONE = {"pick": {"enum": ["red", "blue", "a: b"]}, "own": OTHER}
SEVERAL = {"pick": {"type": "array", "items": {"enum": ["red", "blue", "green"]}}, "own": OTHER}


def form_of(properties, required=()):
    return Form(Question("q1", "Which?", read_fields({"properties": properties, "required": list(required)})))


def answer_to(form):
    assert form.is_complete
    return read_answer(form.question, form.values)


@pytest.mark.parametrize(
    ("properties", "typed", "answer"),
    [
        (ONE, "2", {"pick": "blue"}),
        (ONE, "Red", {"pick": "red"}),
        (ONE, "a: b", {"pick": "a: b"}),
        (ONE, "2: but darker", {"pick": "blue", "own": "but darker"}),
        (ONE, "2 shades: of grey", {"own": "2 shades: of grey"}),
        (SEVERAL, "1 3", {"pick": ["red", "green"]}),
        (SEVERAL, "blue, 1: and pink", {"pick": ["blue", "red"], "own": "and pink"}),
        (SEVERAL, "red, if you must", {"own": "red, if you must"}),
        ({"sure": {"type": "boolean"}}, "2", {"sure": False}),
        ({"count": {"type": "integer", "default": 3}}, "", {"count": 3}),
        ({}, "", {}),
    ],
)
def test_one_line_is_a_choice_an_own_answer_or_both(properties, typed, answer):
    form = form_of(properties)
    form.enter(typed)
    assert answer_to(form) == answer


def test_clicks_tick_several_choices_and_a_step_can_be_reopened():
    form = form_of(SEVERAL | {"count": {"enum": ["2", "1"]}})
    form.enter("wrong")
    form.back()
    for number in (3, 2, 1, 2):
        form.choose(number)
    form.enter("and pink")
    form.choose(1)
    assert answer_to(form) == {"pick": ["red", "green"], "own": "and pink", "count": "2"}


@pytest.mark.parametrize(
    ("properties", "required", "typed", "explanation"),
    [
        (ONE, [], "", "nothing is answered"),
        (ONE, ["pick"], "pink", "has no choice"),
        ({"count": {"type": "integer"}}, [], "many", "whole number"),
        ({"pick": {"enum": ["2", "1"]}, "own": OTHER}, [], "1", "with the dot"),
    ],
)
def test_a_bad_value_leaves_the_step_open(properties, required, typed, explanation):
    form = form_of(properties, required)
    with pytest.raises(SupError, match=explanation):
        form.enter(typed)
    assert (form.entered, form.is_complete) == ([], False)
