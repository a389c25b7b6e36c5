"""What a task printed, as `sup output` and the API give it back."""

import os
import random
import re
import signal
import time
from datetime import datetime

import pytest
from harness import Terminal, finished, until
from hypothesis import given
from hypothesis import strategies as st

from sup.protocol.screen import TerminalFilter
from sup.supervisor import SupError


def test_both_streams_come_in_order_and_each_alone(sup):
    task = sup.client.run("echo a; read; echo b >&2; read; echo c; read; printf d >&2", stdin=True)
    for count in (1, 2, 3):
        until(lambda count=count: len(list(sup.client.stream(task))) == count)
        sup.client.send(task, "")
    sup.client.wait(task, 30)
    done = sup.cli("output", task.id)
    assert (done.stdout, done.stderr) == ("a\nb\nc\nd", "")
    assert sup.cli("logs", task.id, "--stdout").stdout == "a\nc\n"
    assert sup.cli("output", task.id, "--stderr").stdout == "b\nd"
    assert sup.cli("output", task.id, "--tail", "2").stdout == "c\nd"
    assert sup.cli("output", task.id, "--tail", "1", "--stdout").stdout == "c\n"
    record = sup.json("output", task.id)
    assert (record["stdout"], record["stderr"], record["status"]) == ("a\nc\n", "b\nd", "completed")
    assert sup.json("output", task.id, "--cursor", record["cursor"])["stdout"] == ""


def test_a_pipe_gets_the_raw_bytes_and_json_gets_text(sup):
    data = random.Random(1).randbytes(300_000) + b"\r\n\x1b]0;title\x07\xe2\x82"
    (sup.work / "data").write_bytes(data)
    id = finished(sup, ["cat", "data"])
    assert sup.cli("output", id, text=False).stdout == data
    assert sup.json("output", id)["stdout"] == data.decode(errors="replace")


def test_timestamps_start_each_line_once_and_are_utc(sup):
    began = time.time()
    task = sup.client.run(r"printf 'one\ntw'; read; printf 'o\n\nthree'", stdin=True)
    sup.printed(task, "tw")
    sup.client.send(task, "")
    sup.client.wait(task, 30)
    lines = sup.cli("output", task.id, "--timestamps", env={"TZ": "XYZ-9"}).stdout.split("\n")
    assert [line.partition(" ")[2] for line in lines] == ["one", "two", "", "three"]
    assert all(
        began - 1 < datetime.fromisoformat(line.split()[0]).timestamp() < time.time() for line in lines
    )


def test_follow_starts_at_the_tail_shows_partial_lines_and_ends_with_the_task(sup):
    task = sup.client.run("seq 5; read; printf half; read; seq 3; exit 4", stdin=True)
    sup.printed(task, "5\n")
    follower = sup.spawn("output", task.id, "--tail", "1", "-f")
    assert follower.stdout.readline() == "5\n"
    sup.client.send(task, "")
    assert follower.stdout.read(4) == "half"
    sup.client.send(task, "")
    assert follower.stdout.read() == "1\n2\n3\n"
    assert follower.wait(30) == 0


def test_ctrl_c_or_a_closed_pipe_ends_the_follower_only(sup):
    task = sup.client.run("seq 100000; echo ready; sleep 900")
    sup.printed(task, "ready")
    terminal = Terminal(sup, "output", task.id, "-f", "--tail", "1")
    terminal.shows("ready")
    assert f"sup kill {task.id}" in terminal.interrupt()
    follower = sup.spawn("output", task.id, "-f")
    assert follower.stdout.readline() == "1\n"
    follower.stdout.close()
    assert (follower.wait(30), follower.stderr.read()) == (128 + signal.SIGPIPE, "")
    assert sup.client.get(task).status == "running"


def test_a_cursor_never_splits_a_character(sup):
    text = "aé€😀\n" * 2
    task = sup.client.run(["cat"], stdin=True)
    read, cursor = "", None
    for count, byte in enumerate(text.encode(), 1):
        sup.client.send(task, bytes([byte]))
        until(lambda count=count: sum(len(chunk.data) for chunk in sup.client.stream(task)) == count)
        output = sup.client.output(task, cursor=cursor)
        read, cursor = read + output.stdout, output.cursor
    assert read == text
    sup.client.kill(task)
    for limit in (1, 2, 3, 5):
        read, cursor = "", None
        while (output := sup.client.output(task, cursor=cursor, limit=limit)).cursor != cursor:
            read, cursor = read + output.stdout, output.cursor
        assert read == text


def test_a_cursor_of_another_task_or_of_none_is_refused(sup):
    first, second = finished(sup, "echo a"), finished(sup, "echo b")
    for cursor in (sup.client.output(first).cursor, "12", f"{second}.-1.0.0..", f"{second}.z.0.0.."):
        with pytest.raises(SupError, match="not a cursor"):
            sup.client.output(second, cursor=cursor)


def test_past_the_cap_the_middle_goes_and_readers_are_told(sup):
    whole = "".join(f"{number}\n" for number in range(1, 200_001))
    id = sup.cli("run", "--max-output", "64K", "seq", "200000").stdout.strip()
    dropped = sup.client.wait(id, 30).dropped_bytes
    assert sum(file.stat().st_size for file in sup.home.glob("tasks/1/log*")) <= 64 * 1024
    done = sup.cli("output", id)
    gap = len(os.path.commonprefix([whole, done.stdout]))
    assert gap > 0 and len(done.stdout) > 32 * 1024
    assert done.stdout == whole[:gap] + whole[gap + dropped :]
    assert f"{dropped} bytes" in done.stderr
    assert sup.client.output(id).dropped_bytes == dropped
    assert sup.client.output(id, tail=2).stdout == "199999\n200000\n"
    assert sup.client.output(finished(sup, ["seq", "200000"], max_output=0)).stdout == whole


def test_a_follower_of_a_capped_flood_accounts_for_every_byte(sup):
    task = sup.client.run("read; head -c 5000000 /dev/zero", max_output="64K", stdin=True)
    chunks = sup.client.stream(task, follow=True)
    sup.client.send(task, "")
    assert sum(len(chunk.data) + chunk.dropped for chunk in chunks) == 5_000_000


def test_python_prints_promptly_and_a_pty_serves_the_rest(sup):
    program = "import sys, time; print('line', sys.stdout.isatty()); {} time.sleep(900)"
    assert sup.printed(sup.client.run(["python", "-c", program.format("")]), "\n") == "line False\n"
    # -E ignores PYTHONUNBUFFERED, so this one buffers in a pipe as a C program does.
    progress = program.format(r"print('10%\r20%', end='', flush=True);")
    id = sup.cli("run", "--pty", "python", "-E", "-c", progress).stdout.strip()
    assert sup.printed(id, "20%") == "line True\r\n10%\r20%"


def test_a_terminal_gets_colours_but_no_titles_queries_or_modes(sup):
    id = finished(
        sup, ["printf", r"\033[31mred\033]0;title\007\033[6n\033[?1049h\033c\033]52;c;eA==\033\\ a\rb\n"]
    )
    assert Terminal(sup, "output", id).finish() == "\x1b[31mred a\rb\n\x1b[0m"
    assert Terminal(sup, "output", id, NO_COLOR="1").finish() == "red a\rb\n"


PIECES = [
    b"\x1b",
    b"[",
    b"]",
    b"0;",
    b"6n",
    b"31m",
    b"?1049h",
    b"\x07",
    b"\\",
    b"P",
    b"\n",
    b"\xc2",
    b"\x9b",
    b"x",
]


@given(st.lists(st.sampled_from(PIECES), max_size=30))
def test_no_way_of_splitting_output_gets_a_sequence_past_the_filter(pieces):
    terminal = TerminalFilter(colour=True)
    shown = "".join(map(terminal.feed, pieces))
    assert not re.search("[\x1b\x07\x9b]", re.sub(r"\x1b\[[0-9;]*m", "", shown))
