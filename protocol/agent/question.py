"""Declares an agent's question, which is a form of the protocol's elicitation, and reads answers to it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sup.protocol.agent.options import Choice, find_choice
from sup.protocol.codec import Json, as_object, as_objects, as_text, at_path
from sup.protocol.errors import Code, SupError
from sup.protocol.text import counted, shortened

_YES_OR_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_LARGEST_NUMBER = 2**63 - 1

Value = str | int | float | bool | list[str]


@dataclass(frozen=True, kw_only=True)
class Field:
    """Describes one value that a question asks for. The type `array` takes several of the choices."""

    key: str
    title: str
    description: str = ""
    type: str = "string"
    choices: list[Choice] = field(default_factory=list)
    is_required: bool = False
    default: str = ""  # This is in the form in which a person would type it.
    # These bound a number, the length of a text, or the count of choices.
    least: float | None = None
    most: float | None = None


@dataclass(frozen=True)
class Question:
    """Describes a question that has no answer yet."""

    id: str
    message: str
    fields: list[Field]


def read_fields(schema: object) -> list[Field]:
    """Reads a form's JSON schema. A field of an unknown type takes text."""
    required = at_path(schema, "required")
    return [
        _read_field(key, as_object(entry), isinstance(required, list) and key in required)
        for key, entry in as_object(at_path(schema, "properties")).items()
    ]


def _read_field(key: str, entry: Json, is_required: bool) -> Field:
    def bound(*names: str) -> float | None:
        found = next((entry[name] for name in names if isinstance(entry.get(name), int | float)), None)
        return float(found) if found is not None and abs(found) <= _LARGEST_NUMBER else None

    kind, default = as_text(entry.get("type")) or "string", entry.get("default")
    return Field(
        key=key,
        title=as_text(entry.get("title")) or key,
        description=as_text(entry.get("description")),
        type=kind,
        choices=_read_choices(as_object(entry.get("items")) if kind == "array" else entry),
        is_required=is_required,
        default="" if default is None else spell(default),
        least=bound("minimum", "minLength", "minItems"),
        most=bound("maximum", "maxLength", "maxItems"),
    )


def _read_choices(entry: Json) -> list[Choice]:
    if isinstance(values := entry.get("enum"), list):
        return [Choice(str(value), str(value)) for value in values]
    return [
        Choice(value, as_text(each.get("title")) or value, as_text(each.get("description")))
        for each in as_objects(entry.get("oneOf") or entry.get("anyOf"))
        for value in [str(each.get("const", ""))]
    ]


def spell(value: object) -> str:
    """Writes a value as a person would type it."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def read_answer(question: Question, typed: Sequence[str]) -> dict[str, Value]:
    """Reads one typed value a field. A field that is left empty or out has its default, or no value."""
    fields = question.fields
    if len(typed) > len(fields) or (fields and not typed):
        titles = shortened(", ".join(each.title for each in fields), 300)
        raise SupError(
            Code.INVALID,
            f"{question.id} has {counted(len(fields), 'field')} ({titles or 'nothing to fill in'}), and got "
            f"{counted(len(typed), 'value')}; give one value a field, in quotes if it has spaces",
        )
    padded = zip(fields, [*typed, *[""] * len(fields)], strict=False)
    return {each.key: value for each, text in padded if (value := read_value(each, text)) is not None}


def read_value(wanted: Field, typed: str) -> Value | None:
    """Reads what was typed for one field, or raises with what the field takes."""
    text = typed.strip() or wanted.default
    if not text:
        if wanted.is_required:
            raise _refusal(wanted, "needs a value")
        return None
    if wanted.type == "array":
        # A choice may have a comma in its own name.
        parts = (
            [text]
            if find_choice(wanted.choices, text)
            else [part.strip() for part in text.split(",") if part.strip()]
        )
        values = list(dict.fromkeys(_choose(wanted, part, bool(typed.strip())) for part in parts))
        _check_bounds(wanted, len(values), " choices")
        return values
    text = _choose(wanted, text, bool(typed.strip()))
    if wanted.type == "boolean":
        if text.lower() not in _YES_OR_NO:
            raise _refusal(wanted, "takes yes or no")
        return _YES_OR_NO[text.lower()]
    if wanted.type in ("number", "integer"):
        number = _read_number(wanted, text)
        _check_bounds(wanted, number, "")
        return number
    _check_bounds(wanted, len(text), " characters")
    return text


def _choose(wanted: Field, text: str, may_be_number: bool) -> str:
    """Gives the value of the choice with this name or number. A number may have the dot that it is shown with."""
    choices = wanted.choices
    if not choices:
        return text
    named = find_choice(choices, text)
    digits = re.fullmatch(r"([0-9]{1,6})\.?", text) if may_be_number else None
    numbered = choices[int(digits[1]) - 1] if digits and 1 <= int(digits[1]) <= len(choices) else None
    if named and numbered and named != numbered:
        raise _refusal(
            wanted,
            f"has a choice named {text}, and another with that number. Write {choices.index(named) + 1}. "
            f"for {named.name!r}, or {text}. for {shortened(numbered.name, 60)!r}, with the dot",
        )
    if chosen := named or numbered:
        return chosen.value
    listed = shortened(", ".join(f"{number}. {each.name}" for number, each in enumerate(choices, 1)), 500)
    raise _refusal(wanted, f"has no choice {shortened(text, 60)!r}; give a number or a name: {listed}")


def _read_number(wanted: Field, text: str) -> int | float:
    try:
        number = int(text) if wanted.type == "integer" or text.lstrip("+-").isdigit() else float(text)
    except ValueError:
        number = math.nan
    if not abs(number) <= _LARGEST_NUMBER:
        raise _refusal(wanted, "takes a whole number" if wanted.type == "integer" else "takes a number")
    return number


def _check_bounds(wanted: Field, amount: float, unit: str) -> None:
    if wanted.least is not None and amount < wanted.least:
        raise _refusal(wanted, f"takes at least {wanted.least:g}{unit}")
    if wanted.most is not None and amount > wanted.most:
        raise _refusal(wanted, f"takes at most {wanted.most:g}{unit}")


def _refusal(wanted: Field, complaint: str) -> SupError:
    return SupError(Code.INVALID, f"the field {shortened(wanted.title, 60)!r} {complaint}")
