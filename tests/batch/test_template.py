"""Where the line goes, and what is refused, before any supervisor is asked."""

import io
import shutil
import subprocess
from pathlib import Path

import pytest
from probes import refusal

from sup.protocol.jobspec import checked
from sup.protocol.template import BatchLine
from sup.supervisor.cli.commands.batch import BatchBar
from sup.supervisor.client.batch_lines import Source
from sup.supervisor.client.batches import plan_batch
from sup.supervisor.client.template import template_of


def job(command, line="a b", **options):
    template, (first,) = plan_batch(Source([line]), command, options)
    return template.job_for(first, 3)


def numbered(items):
    return [line[:2] for line in Source(items).lines()]


def commands(command, lines=None, grid=None, **options):
    template, lines = plan_batch(Source(lines, grid), command, options)
    return [template.job_for(line, count).command for count, line in enumerate(lines, 1)]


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
        ("echo \\{}", {}, ["bash", "-c", "echo {} 'a b'"]),
        ("make && ls", {"env": {"X": "{}"}}, ["bash", "-c", "make && ls"]),
        (None, {}, ["bash", "-c", "a b"]),
        (["wc", "{.}"], {}, ["wc", "a b"]),
        (
            ["nice", "sh", "-c", "cat {} > {.}.x", "{}"],
            {},
            ["nice", "sh", "-c", "cat 'a b' > 'a b'.x", "a b"],
        ),
        (["sh", "-c", "{}"], {}, ["sh", "-c", "a b"]),
        (
            ["awk", "{print}", "\\{\\}\\{1\\}", "\\{a\\}", "{a,b}"],
            {},
            ["awk", "{print}", "{}{1}", "\\{a\\}", "{a,b}", "a b"],
        ),
        ("echo '\\{.\\}' ${1} {}", {}, ["bash", "-c", "echo '{.}' ${1} 'a b'"]),
    ],
)
def test_where_the_line_goes_in_a_command(command, options, expected):
    assert job(command, **options).command == expected


def test_an_agent_gets_it_as_it_is_and_its_check_in_quotes():
    assert job(None, agent="x").agent.prompt == "a b"
    assert job("fix", agent="x").agent.prompt == "fix a b"
    assert "UTF-8" in refusal(checked, job('fix "{}"', "\udcff", agent="x").agent).message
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
        ("let x={}", "printf %d {}"),
        ('declare -i "x={}"', "printf %d {}"),
        ("echo ${sizes[{}]}", "printf %d {}"),
        ("echo ${text:{}:2}", "printf %d {}"),
        ("cat <<EOF\n$(( {} ))\nEOF", "printf %d {}"),
        ("bash -ec 'echo '{}", "as an argument"),
        (["env", "A=1", "bash", "-o", "pipefail", "-c", 'echo "{}"'], "write: echo {}"),
        (["zsh", "-c", "echo {}"], "as an argument"),
        (["echo", "{1}"], "write {} for the whole line, or \\{1\\}"),
        (["echo", "{0}", "{}"], "\\{0\\}"),
        (["echo", "{..}"], "stands for nothing"),
        (["grep", "a\\{2\\}", "{}"], "{2,2}"),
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


PATHS = [
    "a.txt",
    "dir/a.b.c",
    "/x",
    "/x/",
    "x/",
    ".bashrc",
    "d/.rc",
    "d.x/f",
    "a.",
    "/",
    "a//b",
    "../a.b",
    "..",
    "//a",
]


@pytest.mark.skipif(not shutil.which("parallel"), reason="needs GNU parallel")
@pytest.mark.slow
def test_columns_and_parts_are_those_of_gnu_parallel(tmp_path):
    words = ["echo", "{1}|{1.}|{1/}|{1//}|{1/.}|{-1}|{2/.}|{#}"]
    lines = [f"{path}\tb/c.d" for path in PATHS]
    command = ["parallel", "--will-cite", "--dry-run", "-k", "--colsep", r"\t", *words]
    theirs = subprocess.run(
        command,
        input="\n".join(lines),
        capture_output=True,
        text=True,
        env={"HOME": tmp_path, "PATH": "/usr/bin:/bin"},
    )
    assert list(map(" ".join, commands(words, lines))) == theirs.stdout.replace("''", "").splitlines()


def test_the_parts_of_a_path():
    assert commands(["{.}", "{/}", "{//}", "{/.}"], ["d.x/a.tar.gz", ".rc", "/x/"]) == [
        ["d.x/a.tar", "a.tar.gz", "d.x", "a.tar"],
        ["", ".rc", ".", ""],
        ["/x/", "", "/", ""],
    ]


def test_a_grid_multiplies_lines_and_mappings():
    assert commands(["{a}{B}", "${a}"], ["x"], {"a": [1, 2], "b": ["p", "{a}"]}) == [
        [f"{a}{b}", "${a}", "x"] for a in (1, 2) for b in ("p", "{a}")
    ]
    rows = [{"note": "n", "Sample ID": "d/s.fq"}]
    template, (line,) = plan_batch(Source(rows, {"lr": [0.1]}), ["{sample id/.}", "{lr}", "\\{lr\\}"], {})
    filled = template.job_for(line, 1)
    assert filled.command == ["s", "0.1", "{lr}"]
    assert list(filled.values.items()) == [("Sample ID", "d/s.fq"), ("lr", "0.1"), ("note", "n")]


@pytest.mark.parametrize(
    ("command", "options", "advice"),
    [
        (["echo", "{lr}", "{sed}"], {}, "did you mean {seed}?"),
        (["echo", "{lr}"], {}, "put {seed} where"),
        ("run {lr} {seed} > o-${lr}.txt", {}, "write {lr} for the batch's value"),
        (["echo", "{lr}{seed}", "{}"], {}, "write one of {lr}, {seed}"),
        (["echo", "{lr}{seed}", "{lr:.3f}"], {}, "stands for nothing"),
        (["echo", "{seed}", "{{lr}}"], {}, "one pair of braces"),
        (["echo", "{lr}"], {"time_limit": "{seed}"}, "--time-limit is the same for a whole batch"),
        (["echo", "{lr}{seed}"], {"name": "n{%}"}, "use {#}"),
        (["echo", "{lr}{seed}{%}\\{%\\}"], {}, "$SUP_SLOT"),
        (None, {}, "give a command"),
        (["echo", "{lr}{seed}{x}"], {"lines": [{"x": 1}, {"y": 2}]}, "no value for {x}"),
        (["echo", "{lr}{seed}{3}"], {"lines": ["a\tb"]}, "it has 2 columns"),
        (["echo", "{lr}{seed}"], {"lines": [{"LR": 1}]}, "two values that are named lr"),
    ],
)
def test_nothing_that_looks_like_a_placeholder_passes(command, options, advice):
    assert advice in refusal(commands, command, grid={"lr": [1], "seed": [2]}, **options).message


def test_a_grid_past_the_limit_is_not_expanded():
    grid = {name: range(1000) for name in "abcdefgh"}
    assert refusal(commands, ["{a}{b}{c}{d}{e}{f}{g}{h}"], grid=grid).code == "limit"
    assert refusal(commands, ["{a}"], grid={"a": range(10**12)}).code == "limit"


def test_lines_keep_their_numbers_and_their_spaces():
    assert numbered(io.StringIO("\ufeffa\r\n\n \t\n b \n", newline="")) == [(1, "a"), (4, " b ")]
    assert [text for _, text in numbered([0, 0.5, Path("a"), b"\xff"])] == ["0", "0.5", "a", "\udcff"]
    assert "line 2 has a NUL" in refusal(numbered, ["a", "b\0"]).message
    assert refusal(numbered, "rates.txt").code == "invalid"
    assert len(numbered(range(20_000))) == 20_000
    assert refusal(numbered, range(10**12)).code == "limit"


@pytest.mark.slow
def test_what_would_grow_too_large_is_refused_without_being_filled_in():
    template = template_of(["echo", "{}" * 100_000], {}, Source(["a"]))
    assert "limit is 32 MiB" in refusal(template.check_size, [BatchLine(1, "x" * 500)] * 20_000).message


def test_the_time_left_follows_from_the_pace_and_counts_down(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 0)
    bar = BatchBar(40)
    bar.update(done=10, failed=1, worked=60)
    monkeypatch.setattr("time.monotonic", lambda: 30)
    assert bar.words() == "10/40 done, 1 failed, about 2m30s left"
    monkeypatch.setattr("time.monotonic", lambda: 200)
    assert bar.words() == "10/40 done, 1 failed"


@pytest.mark.parametrize(
    "command",
    [
        "if ! let x={}; then :; fi",
        "time let x={}",
        "let x=$(echo 1)+{}",
        '"sh" -c "echo "{}',
        '$SHELL -c "echo "{}',
        "bash -oc pipefail 'echo '{}",
        ["bash", "-c", 'n="{}"; echo $((n+1))'],
        "bash -c 'echo $(( {} + 1 ))'",
        ["zsh", "-c", "echo $(( {} + 1 ))"],
        'eval "echo {}"',
        'ssh box "echo {}"',
    ],
)
def test_no_advice_leads_a_value_into_code(command):
    message = refusal(job, command).message
    assert "so write" not in message and ("((" not in str(command) or "printf %d" in message)


@pytest.mark.parametrize("braces", ["{lr..}", "{lr/..}", "{lr%.gz}", "{rl:03d}", "{lr[0]}"])
def test_a_name_with_another_tools_modifier_is_refused(braces):
    assert "stands for nothing" in refusal(commands, ["x", "{lr}", braces], grid={"lr": [1]}).message
