"""JSON: writing it, and checking what was decoded against a type annotation."""

import functools
import json
import math
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

Json = dict[str, Any]
# No whole number is this large, since SQLite could not store it.
INTEGER_BOUND = 2**63
_Test = Callable[[object], bool]
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def to_json(value: Json) -> bytes:
    # ASCII escapes carry the lone surrogates that stand for bytes which are not UTF-8.
    return _ENCODER.encode(value).encode("ascii")


def conforms(value: object, hint: Any) -> bool:
    return _test_for(hint)(value)


@functools.cache
def _test_for(hint: Any) -> _Test:
    """Taking a hint apart is the dear part, and a request has a value for each variable of an environment."""
    origin, inner = get_origin(hint), [_test_for(parameter) for parameter in get_args(hint)]
    if hint is Any:
        return lambda value: True
    if origin is UnionType:
        return functools.reduce(_either, inner)
    if origin is list:
        return lambda value: isinstance(value, list) and all(map(inner[0], value))
    if origin is dict:
        return lambda value: isinstance(value, dict) and all(map(inner[1], value.values()))
    if hint in (int, float):
        return lambda value: _is_number(value, fractional=hint is float)
    kind = hint or NoneType
    return lambda value: isinstance(value, kind)


def _either(first: _Test, second: _Test) -> _Test:
    return lambda value: first(value) or second(value)


def _is_number(value: object, fractional: bool) -> bool:
    if isinstance(value, float):
        return fractional and math.isfinite(value)
    return isinstance(value, int) and not isinstance(value, bool) and abs(value) < INTEGER_BOUND


# An agent may send anything in any field. These give the value if it has the shape, else an empty one.


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def at_path(value: object, path: str) -> Any:
    for key in path.split("."):
        value = as_object(value).get(key)
    return value
