"""Checks decoded JSON against a type annotation."""

import math
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

Json = dict[str, Any]


def conforms(value: object, hint: Any) -> bool:
    origin, parameters = get_origin(hint), get_args(hint)
    if hint is Any:
        return True
    if origin is UnionType:
        return any(conforms(value, choice) for choice in parameters)
    if origin is list:
        return isinstance(value, list) and all(conforms(item, parameters[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(conforms(item, parameters[1]) for item in value.values())
    if isinstance(value, bool):
        return hint is bool
    if isinstance(value, int):
        return hint in (int, float) and abs(value) < 2**63
    if isinstance(value, float):
        return hint is float and math.isfinite(value)
    return isinstance(value, hint or NoneType)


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
