"""What people type at the command line, and what they get in a pipe."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from harness import Terminal, finished

from sup.supervisor import SupError


def test_an_age_that_may_mean_months_deletes_nothing(sup):
    id = finished(sup, "true")
    assert "30d for months" in sup.cli("clean", "--older-than", "1M", code=2).stderr
    with pytest.raises(SupError, match="ambiguous"):
        sup.client.clean(older_than="0M")
    assert sup.client.clean(older_than="2 hours") == []
    assert sup.client.clean(older_than="0 min") == [id]


def test_parallel_0_says_that_it_stops_nothing(sup):
    done = sup.cli("group", "gpu", "--parallel", "0")
    assert "no limit" in done.stderr and "`sup group gpu --pause`" in done.stderr
    assert sup.cli("group", "gpu", "--parallel", "1").stderr == ""


def test_a_pipe_gets_whole_names_groups_and_commands(sup):
    name, group, word = "n" * 100, "g" * 60, "w" * 300
    sup.client.group(group, parallel=1)
    sup.client.run(["sh", "-c", "sleep 900; :", word], name=name, group=group)
    sup.client.run(["true", word], group=group)
    heading, running, queued = sup.cli("tasks", env={"COLUMNS": "40"}).stdout.splitlines()
    assert heading.split() == ["ID", "NAME", "GROUP", "STATUS", "EXIT", "AGE", "TIME", "COMMAND"]
    assert running.split()[1:3] == [name, group] and running.endswith(word)
    assert queued.endswith(f"[{sup.client.get(2).detail}] true {word}")
    assert word in sup.cli("show", "1").stdout.partition("processes:")[2]


def test_watch_counts_the_rows_that_the_screen_has_no_room_for(sup):
    sup.client.group("gpu", parallel=1, paused=True)
    for _ in range(12):
        sup.client.kill(sup.client.run("true", group="gpu"))
    for _ in range(20):
        sup.client.run("true", group="gpu")
    terminal = Terminal(sup, "tasks", "--watch")
    terminal.shows("20 queued, 12 killed")
    assert "… and 10 more queued" in terminal.text() and "\n2 more;" in terminal.text()
    assert len(set(re.findall(r"task_\d+", terminal.text()))) == 20
    terminal.resize(80, 10)
    terminal.shows("\n25 more;")
    terminal.interrupt()


def test_show_gives_local_times_and_what_the_task_was_given(sup):
    options = ["--time-limit", "1:00:30", "--memory", "2 GB", "--restart", "on-failure", "--grace", "2 sec"]
    sup.cli("run", *options, "--max-output", "0", "--env", "KEY=hunter2", "--env", "B=1", "sleep", "900")
    shown = sup.cli("show", "1", env={"TZ": "IST-5:30"}).stdout
    fields = {line[:14].strip(): line[14:] for line in shown.partition("\n\n")[0].splitlines()}
    started = datetime.fromisoformat(sup.client.get(1).started_at).astimezone(UTC) + timedelta(hours=5.5)
    expected = {
        "started at": f"{started:%Y-%m-%d %H:%M:%S} IST",
        "slot": "0",
        "time limit": "1h30s",
        "memory limit": "2 GiB",
        "max output": "no limit",
        "grace": "2s",
        "restart": "on-failure, at most 5 times (0 so far)",
        "env": "B, KEY",
    }
    assert {name: fields[name] for name in expected} == expected
    assert "hunter2" not in shown


def test_the_help_of_run_has_headings(sup):
    sections = dict(re.findall(r"^(\S.*):\n((?:  .*\n)+)", sup.cli("run", "--help").stdout, re.M))
    assert "--priority" in sections["Queueing"] and "--keep" in sections["Agents"]
    assert "--memory" in sections["Limits and stopping"] and "--help" in sections["Options"]
