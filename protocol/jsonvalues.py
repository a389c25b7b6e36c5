"""Reads the untyped JSON of other people's protocols. sup's own data has types, and goes through the codec.

An agent may send anything in any field. Each function gives the value if it has the expected shape, and
otherwise an empty one.
"""

from typing import Any

Json = dict[str, Any]


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def at_path(value: object, path: str) -> Any:
    """Follows dotted keys into nested objects, and gives None where one is missing."""
    for key in path.split("."):
        value = as_object(value).get(key)
    return value
