"""`sup wait --match`."""

import itertools
import re

import pytest
from harness import DEADLINE, finished
from hypothesis import given
from hypothesis import strategies as st
from probes import refusal

from sup.protocol.log.sieve import Sieve
from sup.protocol.screen import EscapeFilter
from sup.supervisor import Chunk
from sup.supervisor.client.log.matching import LineSearch


def first_matching_line(pattern, chunks):
    search = LineSearch(pattern)
    return next(filter(None, map(search.feed, chunks)), None) or search.search_the_rest()


def test_it_returns_on_a_line_that_comes_later_or_came_before_also_across_a_crash(sup):
    task = sup.client.run(r"echo starting; read; printf 'on \033[1mport 80\033[0m\n' >&2; cat", stdin=True)
    waiter = sup.spawn("wait", task.id, "--match", r"on port \d+$")
    assert sup.client.wait_match(task, "^start", DEADLINE) == "starting"
    sup.cli("wait", task.id, "--match", "port", "--timeout", "0", code=124)
    sup.kill_supervisor()
    sup.client.send(task, "")
    assert (waiter.communicate(timeout=DEADLINE), waiter.returncode) == (("on port 80\n", ""), 0)
    assert sup.json("wait", task.id, "--match", "start", "--timeout", "0")["status"] == "running"
    sup.client.kill(task)
    assert sup.client.wait_match(task, "port") == "on port 80"


@pytest.mark.slow
def test_a_prompt_matches_without_its_newline_in_a_task_that_was_queued(sup):
    gate = sup.client.run(["cat"], stdin=True)
    task = sup.client.run("printf 'name? '; cat", pty=True, after=gate)
    waiter = sup.spawn("wait", task.id, "--match", r"\? $")
    assert refusal(sup.client.wait_match, task, "name", 0.05).code == "timeout"
    sup.client.send(gate, eof=True)
    assert waiter.communicate(timeout=DEADLINE)[0] == "name? \n"


@pytest.mark.parametrize(("code", "ours"), [(0, 1), (7, 7)])
def test_it_fails_when_the_task_ends_first_though_a_leftover_holds_the_pipe(sup, code, ours):
    task = sup.client.run(f"sleep 900 & echo no; sleep 0.2; exit {code}")
    error = refusal(sup.client.wait_match, task, "ready", DEADLINE)
    assert (error.code, error.task.exit_code) == ("wrong_state", code)
    assert error.message.endswith("without printing 'ready'" + ": exited with code 7" * bool(code))
    assert "without printing 'ready'" in sup.cli("wait", task.id, "--match", "ready", code=ours).stderr


def test_it_waits_through_a_restart(sup):
    task = sup.client.run("test -e tried && echo ready && sleep 900; touch tried", restart="always")
    assert sup.client.wait_match(task, "ready", DEADLINE) == "ready"


@pytest.mark.slow
def test_a_slow_pattern_delays_only_its_caller_who_still_times_out(sup):
    task = sup.client.run(f"echo {'a' * 60}b; cat", stdin=True)
    waiter = sup.spawn("wait", task.id, "--match", "(a+)+$", "--timeout", "0.1")
    sup.client.send(task, "more")
    assert sup.client.wait_match(task, "more", DEADLINE) == "more"
    finished(sup, "true")
    assert waiter.wait(DEADLINE) == 124


def test_the_timeout_holds_against_a_flood(sup):
    task = sup.client.run(["yes"], max_output="64M")
    assert refusal(sup.client.wait_match, task, "never", 0.1).code == "timeout"


class CountingPattern:
    """Adds up the squares of the lengths that it searches, which is what `.*done` costs."""

    pattern, flags = "done", 0
    cost = 0

    def search(self, line):
        self.cost += len(line) ** 2
        return "done" in line


def test_a_line_of_dots_costs_only_a_few_searches_of_itself():
    pattern = CountingPattern()
    chunks = [Chunk("stdout", 0, b".")] * 20_000 + [Chunk("stdout", 0, b"\ndone\n")]
    assert first_matching_line(pattern, chunks) == "done"
    assert pattern.cost < 3 * 20_000**2


def test_a_prompt_at_the_end_of_a_long_line_matches_though_nothing_follows_it(sup):
    task = sup.client.run(["cat"], stdin=True)
    waiter = sup.spawn("wait", task.id, "--match", r".*go on\? $")
    for piece in [b"." * 3000, *[b"."] * 30, b"go on? "]:
        sup.client.send(task, piece)
    assert waiter.communicate(timeout=DEADLINE)[0] == "." * 3030 + "go on? \n"


def test_bad_usage_is_refused(sup):
    id = finished(sup, "true")
    assert "is not a regular expression" in sup.cli("wait", id, "--match", "(", code=2).stderr
    sup.cli("wait", id, id, "--match", "x", code=2)
    sup.cli("wait", "nobody", "--match", "x", code=125)


def test_an_agents_words_match_and_its_prompt_does_not(sup, agents):
    task = agents.start("say begun ; wait go ; chunk FINI ; chunk SHED ; think FINISHED", keep=True)
    assert sup.client.wait_match(task, "begun", DEADLINE) == "begun"
    assert refusal(sup.client.wait_match, task, "FINISHED", 0).code == "timeout"
    (sup.work / "go").touch()
    assert sup.client.wait_match(task, "FINISHED", DEADLINE) == "FINISHED"


@given(st.sets(st.integers(0, 60)))
def test_how_the_output_was_split_changes_no_answer(cuts):
    data = "\x1b[31mone\x1b]0;9\x07\r\ntwo\rpr\x1b[0mêt!\n".encode()
    bounds = [0, *sorted(cuts), len(data)]
    chunks = [Chunk("stdout", 0, data[start:end]) for start, end in zip(bounds, bounds[1:], strict=False)]
    for pattern, line in (("^prêt!", "prêt!"), (r"\Atwo", "two"), (r"\d", None), (r"one\s+two", None)):
        assert first_matching_line(re.compile(pattern), chunks) == line


FILLER = b"-" * 1100
PRINTED = [*"abAk1.{} \n\r\x07\x1bé\u212a", "ab", "\r\n", "\x1b[1m", "\x1b]a", "\x1bP", "\x1b\\", "\udcff"]
ATOMS = [
    *"abAk.^$é\ufffd{}",
    "ab",
    *[r"\.", r"\d", r"\b", r"\Z", r"\x61", r"\1", r"[]a]", r"[^]a]", r"[\]b]", r"[(|]", r"(?i:a)", r"(?#a)"],
]
REPEATS = ["?", "*", "+", "+?", "*+", "{0}", "{,2}", "{2}", "{}"]
GROUPS = ["(", "(?:", "(?>", "(?=", "(?!", "(?<!", "(?P<a>"]
PATTERNS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.lists(inner, min_size=2, max_size=3).map("".join)
        | st.builds("{}|{}".format, inner, inner)
        | st.builds("{}{}".format, inner, st.sampled_from(REPEATS))
        | st.builds("{}{})".format, st.sampled_from(GROUPS), inner)
    ),
    max_leaves=5,
)


@given(
    st.sampled_from(["", "", "(?i)", "(?x)"]),
    PATTERNS,
    st.lists(st.lists(st.sampled_from(PRINTED)), max_size=20),
)
def test_the_sieve_takes_out_no_line_that_matches(flags, text, texts):
    try:
        pattern = re.compile(flags + text)
    except re.error:
        return
    sieve = Sieve(pattern)

    def matches(data):
        return list(filter(pattern.search, re.split("\r\n|[\r\n]", EscapeFilter().feed(data))))

    for end, pieces in itertools.product([b"\n", b"\r"], texts):
        data = end.join([b"", "".join(pieces).encode(errors="surrogateescape"), FILLER, b""])
        assert matches(sieve.thinned(data, follows_escape=False)) == matches(data)


@pytest.mark.parametrize("pattern", [r"^on port \d+$", "(ready|on port) 80", "(?:error)|p[o]rt +80"])
@pytest.mark.parametrize("line", [b"served on time\n", b"\x1b[32mserved\x1b[0m\r\n", "\r 1%|█|".encode()])
def test_a_block_is_searched_line_by_line_only_if_it_has_the_patterns_text(pattern, line):
    block, compiled = line * 200, re.compile(pattern)
    assert len(Sieve(compiled).thinned(block, follows_escape=False)) <= 2 * len(line)
    chunks = [Chunk("stdout", 0, data) for data in (block, block + b"\non p\x1b[1mort 80\n" + block)]
    assert first_matching_line(compiled, chunks) == "on port 80"


def test_the_first_part_of_a_stored_line_is_not_taken_for_the_line(sup):
    task = sup.client.wait(sup.client.run('yes "failures=10" | head -n 100000; printf failures=2'), DEADLINE)
    for pattern in ("failures=1$", r"=1\b", "^fail(?!ures)"):
        assert "without printing" in refusal(sup.client.wait_match, task, pattern).message
    assert sup.client.wait_match(task, "=2$") == "failures=2"
