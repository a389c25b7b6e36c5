"""Writes sup's own types as JSON, and checks JSON against them as it reads it back.

A dataclass is an object with a key for each field. A field that defaults to None is left out while it
is None. A key that is missing or null gets the field's default, so a new field needs only a default to
read what an earlier release wrote. The members of a union of dataclasses are told apart by a `Literal`
field if each has one, and are otherwise tried in order.

Other people's protocols stay untyped, since an agent may send anything in any field. The functions at the end give
such a value if it has the expected shape, and otherwise an empty one.
"""

import dataclasses
import functools
import json
import math
import operator
import typing
from collections.abc import Callable, Collection, Iterator
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypeVar, get_args, get_origin, overload

# No whole number is this large, since SQLite could not store it.
INTEGER_BOUND = 2**63

_PIECE = 25

_T = TypeVar("_T")
_Reader = Callable[[Any], Any]
_NOUNS = {str: "a string", bool: "true or false", int: "a whole number", float: "a number", NoneType: "null"}
Json = dict[str, Any]


class Key(NamedTuple):
    """In `Annotated`, gives the key of a field that a released format knows by another name."""

    name: str


@dataclasses.dataclass(frozen=True)
class Unchecked:
    """In `Annotated`, has a value read as it is, because another program chose it and it must not be refused."""


class Sparse:
    """Is the base of a dataclass with many fields, of which any may be left out while it has its default."""


class ShapeError(ValueError):
    """Says which part of a value does not fit its type."""

    def __init__(self, complaint: str) -> None:
        super().__init__(complaint)
        self.path: list[str] = []

    def __str__(self) -> str:
        return f"{'.'.join(self.path) or 'the value'} {self.args[0]}"


class UnknownKeyError(ShapeError):
    """Names a key that a strict reading does not know."""


class _Field(NamedTuple):
    name: str
    key: str
    hint: Any
    is_required: bool
    omitted: object  # The field is left out while it has this very value.


def marker(hint: object, kind: type[_T]) -> _T | None:
    """Finds the marker of this kind in an `Annotated` hint."""
    markers = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    return next((found for found in markers if isinstance(found, kind)), None)


@functools.cache
def _fields(kind: type) -> list[_Field]:
    return [
        _Field(
            name=field.name,
            key=(marker(field.type, Key) or field).name,
            hint=field.type,
            is_required=field.default is field.default_factory is dataclasses.MISSING,
            omitted=field.default
            if field.default is None or issubclass(kind, Sparse)
            else dataclasses.MISSING,
        )
        for field in dataclasses.fields(kind)
    ]


@functools.cache
def _writer(kind: type) -> Callable[[object], Json]:
    keys, names = [each.key for each in _fields(kind)], [each.name for each in _fields(kind)]
    omitted = [each.omitted for each in _fields(kind)]
    # With fewer than two names, attrgetter would not give a tuple.
    values = operator.attrgetter(*names, "__class__", "__class__")
    return lambda value: {
        key: item
        for key, item, left_out in zip(keys, values(value), omitted, strict=False)
        if item is not left_out
    }


def as_dict(value: object) -> dict[str, Any]:
    """Gives a dataclass's fields by their keys, and leaves nested values as they are."""
    kind: type = type(value)
    return _writer(kind)(value)


# ASCII escapes carry the lone surrogates that stand for bytes which are not UTF-8.
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=as_dict)


def encode(value: object) -> str:
    """Writes the value as compact JSON, in ASCII."""
    return _ENCODER.encode(value)


def encode_in_pieces(value: object, lay_out: Callable[[object], Json]) -> Iterator[str]:
    """Writes the value as `encode` does, with `lay_out` for `as_dict`. Only a long list makes for several pieces."""
    return _pieces(value, json.JSONEncoder(separators=(",", ":"), check_circular=False, default=lay_out))


def _pieces(value: Any, encoder: json.JSONEncoder) -> Iterator[str]:
    value = encoder.default(value) if dataclasses.is_dataclass(value) else value
    if _is_long(value):
        for at in range(0, len(value), _PIECE):
            yield ("," if at else "[") + encoder.encode(value[at : at + _PIECE])[1:-1]
        yield "]"
    elif isinstance(value, dict) and any(map(_is_long, value.values())):
        for at, (key, item) in enumerate(value.items()):
            yield f"{',' if at else '{'}{encoder.encode(key)}:"
            yield from _pieces(item, encoder)
        yield "}"
    else:
        yield encoder.encode(value)


def _is_long(value: object) -> bool:
    return isinstance(value, list) and len(value) > _PIECE


@overload
def decode(hint: type[_T], value: object, *, strict: bool = False) -> _T: ...
@overload
def decode(hint: object, value: object, *, strict: bool = False) -> Any: ...
def decode(hint: Any, value: object, *, strict: bool = False) -> Any:
    """Builds the type from parsed JSON, or raises ShapeError. Unknown keys are errors only if `strict`."""
    return _reader(hint, strict)(value)


def reader(hint: object) -> Callable[[object], Any]:
    """Gives a function that decodes the type. Making it costs far more than calling it."""
    return _reader(hint, False)


def conforms(value: object, hint: object) -> bool:
    """Says whether parsed JSON or TOML fits the type."""
    try:
        decode(hint, value)
    except ShapeError:
        return False
    return True


@functools.cache
def _reader(hint: Any, strict: bool) -> _Reader:
    """Takes a hint apart once, since that costs far more than reading a value."""
    origin, parameters = get_origin(hint) or hint, get_args(hint)
    if hint is Any or marker(hint, Unchecked) is not None:
        return lambda value: value
    if origin in (Annotated, NotRequired):
        return _reader(parameters[0], strict)
    if origin in (UnionType, typing.Union):
        return _union_reader(parameters, strict)
    if origin is Literal:
        return _choice_reader({choice: choice for choice in parameters})
    if origin is list:
        return _list_reader(parameters[0] if parameters else Any, strict)
    if origin is dict:
        return _dict_reader(parameters[1] if parameters else Any, strict)
    if origin is tuple and parameters[-1] is ...:
        read_list = _list_reader(parameters[0], strict)
        return lambda value: tuple(read_list(value))
    if origin is tuple:
        return _tuple_reader([_reader(item, strict) for item in parameters], tuple)
    if typing.is_typeddict(hint):
        return _typed_dict_reader(hint)
    if dataclasses.is_dataclass(origin):
        return _dataclass_reader(origin, strict)
    if hint is None or hint in _NOUNS:
        return _scalar_reader(hint or NoneType)
    if issubclass(hint, Enum):
        return _choice_reader({member.value: member for member in hint})
    if issubclass(hint, tuple):
        return _tuple_reader([_reader(item, strict) for item in hint.__annotations__.values()], hint._make)
    raise TypeError(f"the codec cannot read {hint!r}")


def _scalar_reader(kind: type) -> _Reader:
    def read(value: object) -> object:
        if type(value) is int:
            fits = kind in (int, float) and abs(value) < INTEGER_BOUND
        else:
            fits = type(value) is kind and (type(value) is not float or math.isfinite(value))
        if not fits:
            raise ShapeError(f"must be {_NOUNS[kind]}")
        return value

    return read


def _choice_reader(choices: dict[str, Any]) -> _Reader:
    def read(value: object) -> object:
        if not isinstance(value, str) or value not in choices:
            raise ShapeError(f"must be one of {', '.join(choices)}")
        return choices[value]

    return read


def _read_part(read: _Reader, key: object, value: object) -> Any:
    try:
        return read(value)
    except ShapeError as error:
        error.path.insert(0, str(key)[:40])
        raise


def _object(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ShapeError("must be an object")
    return value


def _all_fit_as_they_are(items: Collection[Any], hint: Any) -> bool:
    """Checks plain items, such as an environment's, all at once. Any others are read one by one."""
    if hint not in (str, int) or set(map(type, items)) != {hint}:
        return False
    return hint is str or max(map(abs, items)) < INTEGER_BOUND


def _list_reader(hint: Any, strict: bool) -> _Reader:
    read_item = _reader(hint, strict)

    def read(value: object) -> object:
        if not isinstance(value, list):
            raise ShapeError("must be an array")
        if not value or _all_fit_as_they_are(value, hint):
            return list(value)
        return [_read_part(read_item, index, item) for index, item in enumerate(value)]

    return read


def _dict_reader(hint: Any, strict: bool) -> _Reader:
    read_item = _reader(hint, strict)

    def read(value: object) -> object:
        given = _object(value)
        if not given or _all_fit_as_they_are(given.values(), hint):
            return dict(given)
        return {key: _read_part(read_item, key, item) for key, item in given.items()}

    return read


def _tuple_reader(readers: list[_Reader], make: Callable[[Any], object]) -> _Reader:
    def read(value: object) -> object:
        if not isinstance(value, list) or len(value) != len(readers):
            raise ShapeError(f"must be an array of {len(readers)}")
        return make(map(_read_part, readers, range(len(value)), value))

    return read


def _typed_dict_reader(kind: Any) -> _Reader:
    """Keeps keys that it does not know, because these dicts reach users, and a later release may add keys."""
    readers = {key: _reader(hint, False) for key, hint in kind.__annotations__.items()}

    def read(value: object) -> object:
        given = _object(value)
        return given | {
            key: _read_part(read_item, key, given.get(key))
            for key, read_item in readers.items()
            if key in given or key in kind.__required_keys__
        }

    return read


def _dataclass_reader(kind: Any, strict: bool) -> _Reader:
    fields = {
        each.key: (each.name, _plain_type(each.hint), _reader(each.hint, strict)) for each in _fields(kind)
    }
    required = [(each.name, each.key) for each in _fields(kind) if each.is_required]

    def read(value: object) -> object:
        given, arguments = _object(value), {}
        if strict and (unknown := given.keys() - fields.keys()):
            raise UnknownKeyError(f"has no key {min(unknown)[:40]!r}")
        for key, item in given.items():
            if item is not None and key in fields:
                name, plain, read_field = fields[key]
                arguments[name] = item if type(item) is plain else _read_part(read_field, key, item)
        for name, key in required:
            if name not in arguments:
                arguments[name] = _read_part(fields[key][2], key, None)
        return kind(**arguments)

    return read


def _plain_type(hint: Any) -> type | None:
    """Gives the type that a value need only have in order to fit, if there is one. Most fields have one."""
    hint = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    return next((kind for kind in (str, bool) if hint in (kind, kind | None)), None)


def _union_reader(members: tuple[Any, ...], strict: bool) -> _Reader:
    present = [member for member in members if member is not NoneType]
    readers = [_reader(member, strict) for member in present]
    tags = [tag for member in present if (tag := _tag_field(member))]
    if len(present) == 1:
        read = readers[0]
    elif len(tags) == len(present):
        by_tag = {get_args(tag.hint)[0]: reader for tag, reader in zip(tags, readers, strict=True)}
        read = functools.partial(_read_tagged, tags[0].key, _choice_reader(by_tag))
    else:
        read = functools.partial(_read_first_fit, readers)
    return read if len(present) == len(members) else lambda value: None if value is None else read(value)


def _tag_field(member: Any) -> _Field | None:
    fields = _fields(member) if isinstance(member, type) and dataclasses.is_dataclass(member) else []
    return next(
        (field for field in fields if get_origin(field.hint) is Literal and len(get_args(field.hint)) == 1),
        None,
    )


def _read_tagged(key: str, choose_reader: _Reader, value: object) -> object:
    return _read_part(choose_reader, key, _object(value).get(key))(value)


def _read_first_fit(readers: list[_Reader], value: object) -> object:
    for read in readers[:-1]:
        try:
            return read(value)
        except ShapeError:
            continue
    return readers[-1](value)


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
