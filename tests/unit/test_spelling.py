"""Checks which mistyped words get a guess, and which get none."""

import pytest

from sup.protocol.text import likely

NAMES = ["api", "worker", "db", "train1", "frontend", "Build"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("ap", "api"), ("aip", "api"), ("wroker", "worker"), ("workers", "worker"), ("wotker", "worker")]
    + [("front", "frontend"), ("build", "Build"), ("API", "api"), ("train", "train1")]
    + [(typed, None) for typed in ("", "a", "dc", "app", "train2", "backend", "web", "api")],
)
def test_only_a_slip_or_a_short_form_gets_a_guess(typed, meant):
    assert likely(typed, NAMES) == meant
