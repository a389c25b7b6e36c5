"""Reading what a person types in answer to a form."""

import pytest

from sup.protocol.agent.question import Question, read_answer, read_fields
from sup.protocol.errors import SupError

COLOURS = {"oneOf": [{"const": "r", "title": "Red"}, {"const": "b", "title": "Blue, dark"}]}
SEVERAL = {"type": "array", "items": {"anyOf": COLOURS["oneOf"]}}
DIGITS = {"enum": ["2", "4", "8"]}


def answer(field, *typed, required=False):
    fields = read_fields({"properties": {"a": field}, "required": ["a"] * required})
    return read_answer(Question("q1", "", fields), typed).get("a")


@pytest.mark.parametrize(
    ("field", "typed", "value"),
    [
        (COLOURS, "2", "b"),
        (COLOURS, " RED ", "r"),
        (COLOURS, "", None),
        (SEVERAL, "2, 1,2", ["b", "r"]),
        (SEVERAL, "blue, dark", ["b"]),
        (DIGITS, "8", "8"),
        (DIGITS, "2.", "4"),
        (DIGITS | {"default": "2"}, "", "2"),
        ({"type": "boolean"}, "Y", True),
        ({"type": "boolean", "default": False}, "", False),
        ({"type": "integer", "minimum": -5}, "-5", -5),
        ({"type": "number"}, "0.5", 0.5),
        ({"type": "novel"}, "1", "1"),
        (None, "text", "text"),
    ],
)
def test_a_typed_value_gets_the_type_of_its_field(field, typed, value):
    assert answer(field, typed) == value


@pytest.mark.parametrize(
    ("field", "typed", "remedy"),
    [
        (COLOURS, ["3"], "1. Red, 2. Blue"),
        (COLOURS, [""], "needs a value"),
        (COLOURS, [], "one value a field"),
        (COLOURS, ["1", "2"], "one value a field"),
        (DIGITS, ["2"], "with the dot"),
        (SEVERAL | {"maxItems": 1}, ["1,2"], "at most 1 choices"),
        ({"type": "boolean"}, ["maybe"], "yes or no"),
        ({"type": "integer"}, ["1.5"], "whole number"),
        ({"type": "integer"}, ["9" * 5000], "whole number"),
        ({"type": "number"}, ["nan"], "a number"),
        ({"minLength": 3}, ["ab"], "at least 3 characters"),
    ],
)
def test_a_wrong_value_is_refused_with_what_the_field_takes(field, typed, remedy):
    with pytest.raises(SupError, match=remedy):
        answer(field, *typed, required=True)
