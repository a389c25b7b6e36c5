"""Where the line goes, and what is refused, before any supervisor is asked."""

import io
from pathlib import Path

import pytest
from probes import refusal

from sup.protocol.template import BatchLine
from sup.supervisor.cli.commands.batch import BatchBar
from sup.supervisor.client.batches import numbered
from sup.supervisor.client.template import template_of


def job(command, line="a b", **options):
    return template_of(command, options).job_for(line, 3)


@pytest.mark.parametrize(
    ("command", "options", "expected"),
    [
        (["cp", "{}", "{#}-{}.bak", "${#}"], {}, ["cp", "a b", "3-a b.bak", "${#}"]),
        (["wc", "{#}"], {}, ["wc", "3", "a b"]),
        (["wc"], {"description": "{}"}, ["wc", "a b"]),
        (["make"], {"env": {"X": "{}"}}, ["make"]),
        (["make"], {"cwd": Path("{}")}, ["make"]),
        (["make"], {"name": "{}"}, ["make"]),
        (["make"], {"worktree": "{}"}, ["make"]),
        ("wc -l <{}", {}, ["bash", "-c", "wc -l <'a b'"]),
        ("cd x && wc\n", {}, ["bash", "-c", "cd x && wc 'a b'"]),
        ("echo \\{}", {}, ["bash", "-c", "echo \\{\\} 'a b'"]),
        ("make && ls", {"env": {"X": "{}"}}, ["bash", "-c", "make && ls"]),
        (None, {}, ["bash", "-c", "a b"]),
    ],
)
def test_where_the_line_goes_in_a_command(command, options, expected):
    assert job(command, **options).command == expected


def test_an_agent_gets_it_as_it_is_and_its_check_in_quotes():
    assert job(None, agent="x").agent.prompt == "a b"
    assert job("fix", agent="x").agent.prompt == "fix a b"
    assert job('fix "{}"', "\udcff", agent="x").agent.prompt == 'fix "?"'
    agent = job("fix it", agent="x", check="mypy {}").agent
    assert (agent.prompt, agent.check[-1]) == ("fix it", "mypy 'a b'")
    assert "the check has {} inside quotes" in refusal(job, "fix", agent="x", check="mypy '{}'").message


def test_it_is_filled_in_one_pass():
    filled = job(["echo", "{}{#}"], "{#}{}\\1", name="n{}", env={"A{#}": "{}"})
    assert (filled.command[1], filled.name, filled.env) == ("{#}{}\\13", "n{#}{}\\1", {"A3": "{#}{}\\1"})


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("cat '{}' \"{}\"", "write: cat {} {}"),
        ('echo "a {} b" \'{}.txt\' "{}{}"', 'write: echo "a "{}" b" {}\'.txt\' {}{}'),
        ("echo $'a\\t{}'", "write: echo $'a\\t'{}"),
        ("sh -c 'cat {}'", "sh -c 'wc \"$1\"' sh {}"),
        ("echo `cat {}`", "inside backticks"),
        ("cat <<EOF\n{}\nEOF", "here-document"),
        ("true # {}", "comment"),
        ("echo ${}", "after a $"),
        ("echo ${x:-{}}", "inside ${"),
        ("echo $(( {} + 1 ))", "arithmetic"),
        ("a[{}]=1", "subscript"),
        ("[[ {} -gt 3 ]]", "[ {} -gt 3 ]"),
        ("echo >&{}", "after >&"),
        ("echo $(case a in a) echo;; esac) {}", "cannot be sure"),
        ("echo $'\\'' {}", "cannot be sure"),
        ("echo # note", "write {} where it belongs"),
        ("echo;", "write {} where it belongs"),
        ("echo 'open", "write {} where it belongs"),
        ("find {} -exec rm -r {} \\;", "find's own"),
        (["find", "{}", "-exec", "rm", "-r", "{}", ";"], "find's own"),
    ],
)
def test_what_would_not_stay_text_is_refused_with_advice(command, advice):
    error = refusal(job, command)
    assert error.code == "invalid"
    assert advice in error.message


@pytest.mark.parametrize(
    "command",
    [
        "[[ -f {} ]] && [[ $n -gt 3 ]] && cat {}",
        'for f in {}/*.py; do wc "$f" "${HOME}"; done > "out-{#}.txt" 2>&1',
        "find {} -name '*.tmp' -exec cp \\{\\} {} \\;",
        "diff <(sort {}) <(sort {}.old) | awk '{print $1}'",
        'flags=(-a -b); ls "${flags[@]}" {}',
    ],
)
def test_everyday_shell_lines_are_accepted(command):
    assert "'a b'" in job(command).command[-1]


def test_lines_keep_their_numbers_and_their_spaces():
    assert numbered(io.StringIO("\ufeffa\r\n\n \t\n b \n", newline="")) == [(1, "a"), (4, " b ")]
    assert [line.text for line in numbered([0, 0.5, Path("a"), b"\xff"])] == ["0", "0.5", "a", "\udcff"]
    assert "line 2 has a NUL" in refusal(numbered, ["a", "b\0"]).message
    assert refusal(numbered, "rates.txt").code == "invalid"
    assert len(numbered(range(20_000))) == 20_000
    assert refusal(numbered, range(10**12)).code == "limit"


def test_what_would_grow_too_large_is_refused_without_being_filled_in():
    template = template_of(["echo", "{}" * 100_000], {})
    assert "limit is 32 MiB" in refusal(template.check_size, [BatchLine(1, "x" * 500)] * 20_000).message


def test_the_time_left_follows_from_the_pace_and_counts_down(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 0)
    bar = BatchBar(40)
    bar.update(done=10, failed=1, worked=60)
    monkeypatch.setattr("time.monotonic", lambda: 30)
    assert bar.words() == "10/40 done, 1 failed, about 2m30s left"
    monkeypatch.setattr("time.monotonic", lambda: 200)
    assert bar.words() == "10/40 done, 1 failed"
