"""Tables as spreadsheets save them, grids as people type them, and what their values reach."""

import os
from pathlib import Path

import pytest
from harness import DEADLINE
from probes import refusal

from sup.supervisor.cli.batch_files import read_grid, read_lines
from sup.supervisor.client.batch_lines import Source
from sup.supervisor.client.batches import plan_batch


def rows_of(tmp_path, data, name="t.csv", command=("{name}", "{note}")):
    (tmp_path / name).write_bytes(data)
    template, lines = plan_batch(Source(read_lines(str(tmp_path / name))), list(command), {})
    return [template.job_for(line, 1).command for line in lines]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("t.csv", b'name,note\nann,"a, b\nc"\nbob,\n'),
        ("T.CSV", b'\xef\xbb\xbf"Name";"NOTE"\r\n"ann";"a, b\r\nc"\r\n;\r\n\r\nbob;'),
        ("t.csv", b'sep=|\r\nname|note\r\nann|"a, b\nc"\r\nbob|'),
        ("t.csv", b',,\r,name , note,\r0,ann, "a, b\rc",\r1,bob,,,\r'),
        ("t.csv", b'name;note;size, in m\nann;"a, b\nc";1\nbob;;2\n'),
        ("t.tsv", b'note\tname\n"a, b\nc"\tann\n\tbob\n'),
    ],
)
def test_a_table_gives_the_same_tasks_however_it_was_saved(tmp_path, name, data):
    assert rows_of(tmp_path, data, name) == [["ann", "a, b\nc"], ["bob", ""]]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"People\nname,note\nann,a\n", "title"),
        (b"People,\n\nname,note\nann,a\n", "line 3 of"),
        (b"People\nname;note\nann;a\n", "title"),
        (b"name,note\nann,a\nname,note\nbob,b\n", "repeat"),
        (b"name,note\nann,a,b\n", "quote a cell"),
        (b"name,note\n,[m]\nann,1\nbob,2\n", "units"),
        (b"name,note\nann,1\nbob,2\nTotal,3\n", "totals"),
        (b"name,note\nann\n", "no value for {note}"),
        (b'name,note\nann,"a\nbob,b\n', "line 2"),
        (b"name,note\nann,Gr\xf6\xdfe\n", "line 2 of"),
        ("name,note\nann,a\n".encode("utf-16"), "UTF-8"),
        (b"name;note\nann;0,1\n", "decimal comma"),
        (b"name,note,Note\nann,a,b\n", "two columns"),
        (b"name,notes\nann,a\n", "did you mean {notes}"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, data, cause):
    assert cause in refusal(rows_of, tmp_path, data).message


@pytest.mark.parametrize("command", [["echo"], ["echo", "{}"], ["echo", "{1}", "{2}"]])
def test_a_table_whose_first_row_may_be_data_is_refused(tmp_path, command):
    assert "--each - <" in refusal(rows_of, tmp_path, b"1,2\n3,4\n", command=command).message


def test_a_lone_cr_ends_a_line_only_where_nothing_else_does(tmp_path):
    assert rows_of(tmp_path, b"a\rb\r\nc\n", "list", ["{}"]) == [["a\rb"], ["c"]]
    assert rows_of(tmp_path, b"a\rb\r", "list", ["{}"]) == [["a"], ["b"]]


def test_the_values_of_a_grid():
    assert read_grid(['a=1, "2,3",""', "b=x=y"]) == {"a": ["1", "2,3", ""], "b": ["x=y"]}
    for wrong in (["a"], ["a=1", "a=2"], ["a=1,"], ['a="1']):
        assert refusal(read_grid, wrong).code == "invalid"


def test_values_choose_the_agent_and_the_model_and_each_attempt_has_its_slot(sup, agents):
    agents.define("other", "--models", "m", "n", env={"WHO": "other"})
    agents.define("scripted", "--models", "m", "n")
    grid = ("--grid", "a=scripted,other", "--grid", "m=m,n", "--agent", "{a}", "--model", "{m}", "-j", "1")
    printed = sup.cli("run", *grid, "--env", "S={%}", "run 'echo is $WHO {m} {%}$S'").stdout.split()
    tasks = sup.client.wait_all(printed, DEADLINE)
    assert [(task.agent, task.values["m"]) for task in tasks] == [
        (a, m) for a in ("scripted", "other") for m in "mn"
    ]
    assert sup.client.result(tasks[0]).startswith("is m 11\n")
    assert sup.client.result(tasks[3]).startswith("is other n 11\n")
    assert agents.received(tasks[3], "session/set_config_option")[0]["value"] == "n"
    assert (
        "no agent 'nobody'"
        in sup.cli("run", "--grid", "a=other,nobody", "-j", "1", "--agent", "{a}", "x", code=1).stderr
    )
    assert len(sup.client.tasks()) == 4


def test_comments_in_a_list_of_commands_are_skipped_and_odd_bytes_reach_a_command(sup):
    Path("list").write_bytes(b"# first\n  # second\ntouch caf\xe9\n")
    assert len(sup.json("run", "--each", "list")) == 1
    sup.cli("wait", "last")
    assert b"caf\xe9" in os.listdir(b".")
