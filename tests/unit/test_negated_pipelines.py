"""With `pipefail`, a negated pipeline passes when its first command fails, so a check may have none."""

import pytest

from sup.protocol.shell_syntax import has_negated_pipeline

NEGATED = [
    "! a | b",
    "x && ! a 2>&1 | b",
    "! a |& b",
    "if ! a | b; then c; fi",
    "x\n! a &>f | b",
    "! (a | b)",
    "! { x; a | b; }",
    "!(a | b)",
    "x=$(! a | b)",
    "a || ! b | c",
]
OTHERS = [
    "! grep x f || y",
    "! grep 'a|b' f",
    '! grep "a | b" f',
    "! grep $(a | b) f",
    "! a; b | c",
    "! a && b | c",
    "a | { ! b; }",
    "find . ! -name x | wc",
    "[ ! -e x ] | cat",
    "[[ ! $x =~ a|b ]]",
    "! a >| f",
    "! { a; }; b | c",
    "echo '! a | b'",
    "a # ! b | c",
    "(! a) | b",
    "! a \\| b",
]


@pytest.mark.parametrize("line", NEGATED + OTHERS)
def test_only_a_negated_pipeline_is_taken_for_one(line):
    assert has_negated_pipeline(line) == (line in NEGATED)
