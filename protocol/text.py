"""Measures and cuts users' text, keeps it from acting on a terminal, and guesses what a mistyped word meant."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence

# These are controls, line separators, direction overrides, and bytes that were not UTF-8.
_UNSAFE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
Word = str | bytes | os.PathLike[str]


LONGEST_SUBJECT = 72  # This is the custom for the first line of a commit's message.


def _spelled(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else ascii(match[0])[1:-1]


def visible(text: str) -> str:
    """Spells out every control character but newline and tab."""
    return text if text.isascii() and text.isprintable() else re.sub(_UNSAFE, _spelled, text)


def one_line(text: str) -> str:
    """Makes text safe to show on a single line."""
    return visible(text).replace("\n", "\\n").replace("\t", " ")


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def character_width(character: str) -> int:
    """Says how many cells of a terminal a character takes."""
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}es" if noun.endswith("s") else f"{count} {noun}s"


def sample(found: Sequence[str], noun: str) -> str:
    shown = found if len(found) <= 3 else [*found[:3], "…"]
    return f"{counted(len(found), noun)} ({', '.join(shown)})"


def cell_width(text: str) -> int:
    """Counts terminal cells without rich, which plain commands must not load. The window counts as Textual does."""
    # The mark of a cut would otherwise send each cell of a long table the slow way.
    is_narrow = text.isascii() or text.replace("…", "").isascii()
    return len(text) if is_narrow else sum(map(character_width, text))


def fit(text: str, width: int) -> str:
    """Cuts the text to at most `width` cells, with an ellipsis where it was cut."""
    if cell_width(text[: 2 * width + 1]) <= width and len(text) <= 2 * width:
        return text
    text = text[:width]
    while text and cell_width(text) > width - 1:
        text = text[:-1]
    return text + "…"


def fit_ends(text: str, width: int) -> str:
    """Cuts the text in the middle, which suits a command, since its parameters are at the end."""
    if fit(text, width) == text:
        return text
    end = text[len(text) - (width - 1) // 2 :] if width > 2 else ""
    while end and (cell_width(end) > (width - 1) // 2 or not character_width(end[0])):
        end = end[1:]
    return fit(text, width - cell_width(end)) + end


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Words the guess as a clause of a message, which is empty if no guess is likely."""
    guess = likely(word, choices)
    return f"did you mean {guess}? If not, " if guess else ""


def likely(word: str, choices: Iterable[str]) -> str | None:
    """Picks the choice that the word is a slip or a short form of, or None, since a wrong guess misleads.

    Of choices that are equally likely, the first wins.
    """
    typed = word.casefold()
    folded = [(choice.casefold(), choice) for choice in choices if choice != word]
    for resembles in (str.__eq__, _is_slip_of, _is_start_of):
        for candidate, choice in folded:
            if resembles(typed, candidate):
                return choice
    return None


def _is_slip_of(typed: str, meant: str) -> bool:
    """Says whether one letter was added, dropped or changed, or two neighbours were swapped."""
    # Names that differ in a number, such as run1 and run2, are different on purpose, and so are very short ones.
    if max(len(typed), len(meant)) < 3 or re.findall(r"\d+", typed) != re.findall(r"\d+", meant):
        return False
    same = 0
    while same < len(typed) and typed[same] == meant[same : same + 1]:
        same += 1
    ours, theirs = typed[same:], meant[same:]
    is_swap = ours[:2] == theirs[:2][::-1] and ours[2:] == theirs[2:]
    is_change = ours[1:] == theirs[1:] and len(meant) > 3
    return is_swap or is_change or ours[1:] == theirs or ours == theirs[1:]


def _is_start_of(typed: str, meant: str) -> bool:
    return len(typed) >= 2 and meant.startswith(typed) and not typed[-1].isdigit()
