"""The codec, and that every declared message can pass through it."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_type_hints

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sup.protocol import codec
from sup.protocol.codec import Key, ShapeError, UnknownKeyError, decode, encode
from sup.protocol.errors import Code, Fault
from sup.protocol.events import Event
from sup.protocol.messages import Request
from sup.protocol.messages.control import Killed
from sup.protocol.messages.reports import ProcessId
from sup.protocol.messages.worktrees import Errand
from sup.supervisor.daemon.handlers.routing import HANDLERS


@dataclass
class Circle:
    radius: float
    kind: Literal["circle"] = "circle"


@dataclass
class Dot:
    kind: Literal["dot"] = "dot"


@dataclass
class Drawing:
    title: str | None
    author: Annotated[str | None, Key("by")] = None
    owner: ProcessId | None = None
    shapes: list[Circle | Dot] = field(default_factory=list)


@given(
    st.builds(
        Drawing,
        st.none() | st.text("a\0é\udcff"),
        st.none() | st.text(),
        st.none() | st.builds(ProcessId, st.integers(1, 99), st.floats(0, 9)),
        st.lists(st.builds(Circle, st.floats(0, 9)) | st.builds(Dot)),
    )
)
def test_a_value_comes_back_as_it_was(drawing):
    assert decode(Drawing, json.loads(encode(drawing).encode("ascii")), strict=True) == drawing


def test_only_a_field_that_defaults_to_none_is_left_out_and_a_key_may_differ_from_its_name():
    assert encode(Drawing(None)) == '{"title":null,"shapes":[]}'
    assert json.loads(encode(Drawing("t", "me")))["by"] == "me"


def test_a_missing_or_null_key_gets_its_default():
    assert decode(Drawing, {}) == decode(Drawing, {"shapes": None}) == Drawing(None)


def test_an_unknown_key_is_an_error_only_for_a_strict_reader_and_a_public_dict_keeps_it():
    assert decode(Drawing, {"later": 1}) == Drawing(None)
    with pytest.raises(UnknownKeyError, match="shapes.0 has no key 'later'"):
        decode(Drawing, {"shapes": [{"kind": "dot", "later": 1}]}, strict=True)
    event = {"seq": 1, "time": "t", "type": "later", "id": None, "more": [1]}
    assert list(decode(Event, event).items()) == list(event.items())


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ([], "the value must be an object"),
        ({"by": 1}, "by must be a string"),
        ({"owner": [1]}, "owner must be an array of 2"),
        ({"owner": [True, 1]}, "owner.0 must be a whole number"),
        ({"shapes": [{"kind": "dot"}, {"kind": "circle"}]}, "shapes.1.radius must be a number"),
        ({"shapes": [{"kind": ["square"]}]}, "shapes.0.kind must be one of circle, dot"),
    ],
)
def test_an_error_names_the_part_that_is_wrong(value, complaint):
    with pytest.raises(ShapeError) as caught:
        decode(Drawing, value)
    assert str(caught.value) == complaint


def requests_below(kind):
    for each in kind.__subclasses__():
        yield from [each] if each.op else requests_below(each)


def test_each_request_has_its_own_name_and_a_handler_that_takes_it():
    declared = list(requests_below(Request))
    assert sorted(kind.op for kind in declared) == sorted(HANDLERS)
    for kind in declared:
        taken = get_type_hints(HANDLERS[kind.op].function)["request"]
        assert taken is kind or (taken == Errand[Any] and issubclass(kind, Errand))
        # This raises TypeError for a type that the codec cannot read.
        assert not codec.conforms(object(), kind.reply_type)


@given(st.integers(0, 80), st.integers(0, 80))
def test_the_pieces_of_a_long_value_make_up_its_whole(first, second):
    faults = [Fault(Code.INVALID, f'"{number}"') for number in range(first)]
    for value in (faults, Killed([], faults), {"a": list(range(second)), "b": None, "c": faults}):
        pieces = list(codec.encode_in_pieces(value, codec.as_dict))
        assert "".join(pieces) == encode(value)
        assert max(piece.count("message") for piece in pieces) <= 25
