"""Guesses what a mistyped word was meant to be."""

import difflib
from collections.abc import Iterable


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word.lower()[:100], list(choices), n=1, cutoff=0)[0]
