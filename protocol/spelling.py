"""Guesses what a mistyped word was meant to be."""

import re
from collections.abc import Iterable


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
