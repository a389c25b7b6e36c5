"""Finds what a batch fills in, and the braces that are to stay as they are."""

import re
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import NamedTuple

LINE, COUNT, SLOT = "{}", "{#}", "{%}"
# `${HOME}` and `${#}` are the shell's. In `${}` the braces are the line's, since no shell has that.
_BRACES = re.compile(r"\\\{(?P<literal>[^{}\\\n]*)\\\}|(?:(?<!\$)|(?=\{\}))\{(?P<inside>[^{}\n]*)\}")
SLOT_IN_TEXT = re.compile(r"(?<!\$)\{%\}")
_WITH_PART = re.compile(r"(.*?)(//|/\.|/|\.|)")
_POSITION = re.compile(r"-?[0-9]{1,9}")
# These are GNU parallel's too, and would otherwise give every task the same word.
_NOT_OFFERED = re.compile(r"##|0[%#]|[0-9]*(/?\.\.\.?|\+[./]\.*|=.*=)")
_MODIFIED = re.compile(r"(.+?)(?::\S|![rsa]\Z|[%#/^@\[]|\.+\Z|,,?\Z)")
_FORMAT = re.compile(r":[<>^+]?[0-9.,]*[defgs]\Z")
NAME = re.compile(r"[^\W\d](?:[\w.-]*\w)?")


def _without_extension(path: str) -> str:
    return re.sub(r"\.[^/.]*\Z", "", path)


def _folder_of(path: str) -> str:
    folder, slash, _ = path.rstrip("/").rpartition("/")
    return folder.rstrip("/") or ("/" if slash or path.startswith("/") else ".")


PARTS: dict[str, Callable[[str], str]] = {
    "": lambda path: path,
    ".": _without_extension,
    "/": lambda path: path.rpartition("/")[2],
    "//": _folder_of,
    "/.": lambda path: _without_extension(path.rpartition("/")[2]),
}


class Kind(Enum):
    """Says what a pair of braces stands for."""

    LINE = auto()
    COLUMN = auto()  # It is known by its position.
    NAMED = auto()
    COUNT = auto()
    SLOT = auto()
    LITERAL = auto()  # It is written `\{…\}`, and would be a placeholder without the backslashes.
    UNKNOWN = auto()  # It looks like a placeholder, and is none.


VALUES = (Kind.LINE, Kind.COLUMN, Kind.NAMED)


class Braces(NamedTuple):
    """Describes one pair of braces in a text."""

    start: int
    written: str
    kind: Kind
    key: int = 0  # This is a column's position as it was written, or the index of a name.
    part: str = ""

    @property
    def end(self) -> int:
        return self.start + len(self.written)

    @property
    def escaped(self) -> str:
        return rf"\{self.written[:-1]}\}}"

    @property
    def unescaped(self) -> str:
        return f"{self.written[1:-2]}}}"


def folded(name: str) -> str:
    return " ".join(name.split()).casefold()


class Placeholders:
    """Reads the texts of a batch that has these names. Without any, a `{word}` is plain text, as in awk or jq."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._indexes: dict[str, int] = {}
        for index, name in enumerate(names):
            self._indexes.setdefault(folded(name), index)
        self._indexes.pop("", None)
        self._known: dict[str, list[Braces]] = {}

    def find(self, text: str) -> list[Braces]:
        if text not in self._known:
            self._known[text] = list(filter(None, map(self._read, _BRACES.finditer(text))))
        return self._known[text]

    def _read(self, found: re.Match[str]) -> Braces | None:
        if found["literal"] is not None:
            return Braces(found.start(), found[0], Kind.LITERAL) if self._meaning(found["literal"]) else None
        if not (meaning := self._meaning(found["inside"])):
            return None
        # A template language's `{{name}}` would come out with one pair left around the value.
        around = found.string[max(found.start() - 1, 0) : found.end() + 1]
        if meaning[0] is Kind.NAMED and around == f"{{{found[0]}}}":
            return Braces(found.start(), found[0], Kind.UNKNOWN)
        return Braces(found.start(), found[0], *meaning)

    def _meaning(self, inside: str) -> tuple[Kind, int, str] | None:
        if inside in ("#", "%"):
            return Kind.COUNT if inside == "#" else Kind.SLOT, 0, ""
        split = _WITH_PART.fullmatch(inside)
        assert split
        key, part = split.groups()
        if not key:
            return Kind.LINE, 0, part
        # A number is never a name, or a table of numbers without a header would lose its first row.
        if _POSITION.fullmatch(key):
            return Kind.COLUMN if int(key) else Kind.UNKNOWN, int(key), part
        for name, rest in ((inside, ""), (key, part)):
            if folded(name) in self._indexes:
                return Kind.NAMED, self._indexes[folded(name)], rest
        return (Kind.UNKNOWN, 0, "") if _NOT_OFFERED.fullmatch(inside) or self._is_like_name(key) else None

    def _is_like_name(self, key: str) -> bool:
        """Also knows a name with a format or a modifier, and several words where a name has several."""
        modified = _MODIFIED.match(key)
        if modified and folded(modified[1]) in self._indexes:
            return True
        key = _FORMAT.sub("", key)
        words = key.split() if any(" " in name for name in self._indexes) else [key.strip()]
        return bool(self._indexes and words) and all(map(NAME.fullmatch, words))

    def fill(self, text: str, value_of: Callable[[Braces], str]) -> str:
        """Fills in one pass, so that a value which itself holds a placeholder stays as it is."""
        if "{" not in text:
            return text
        pieces, at = list[str](), 0
        for braces in self.find(text):
            pieces += (
                text[at : braces.start],
                braces.unescaped if braces.kind is Kind.LITERAL else value_of(braces),
            )
            at = braces.end
        return "".join([*pieces, text[at:]])
