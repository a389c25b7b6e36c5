"""Which Pythons `scripts/test --pythons` chooses."""

import runpy

from harness import TESTS

matrix = runpy.run_path(str(TESTS / "pythons" / "matrix.py"))


def series(names):
    return {matrix["Series"](int(name[2:4]), name.endswith("t")) for name in names.split()}


def chosen(installed, offered):
    plan = matrix["plan"](dict.fromkeys(series(installed), "python"), series(offered))
    return " ".join(f"{one}{'' if python else '(fetch)'}" for one, python in plan)


def test_every_series_up_to_the_newest_and_a_free_threaded_one_are_tried():
    assert chosen("3.11 3.12 3.13", "3.11 3.13t 3.14 3.14t 3.15 3.16") == (
        "3.11 3.12 3.13 3.14(fetch) 3.14t(fetch) 3.15(fetch) 3.16(fetch)"
    )


def test_what_cannot_be_had_is_still_listed():
    assert chosen("3.12", "") == "3.11(fetch) 3.12 3.13(fetch) 3.14(fetch) 3.15(fetch) 3.15t(fetch)"


def test_conda_forges_build_is_tried_even_where_all_are_installed():
    everything = "3.11 3.12 3.13 3.14 3.15 3.15t"
    assert chosen(everything, everything) == everything + " 3.15(fetch)"
