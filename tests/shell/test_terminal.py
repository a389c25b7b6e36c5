"""A task with a terminal is typed at and answered as it would be in the user's own."""

import signal
import sys
import termios

import pytest
from harness import DEADLINE, Terminal, until
from probes import refusal

from sup.supervisor.client.agents import type_keys

# This prints each line of keys, and asks for the cursor's position when it gets a question mark.
KEY_PRINTER = r"""
import os, tty
tty.setraw(0); print("ready"); line = b""
while key := os.read(0, 1):
    line += key
    if key == b"?": os.write(1, b"\x1b[3;4H\x1b[6n")
    if key in b"R\r": print(len(line) if len(line) > 99 else line); line = b""
"""


def key_printer(sup):
    task = sup.client.run([sys.executable, "-S", "-c", KEY_PRINTER], pty=True)
    sup.printed(task, "ready")
    return task


def test_every_line_ends_as_the_enter_key_ends_it(sup):
    task = key_printer(sup)
    sup.client.send(task, "a\nb")
    sup.cli("send", task.id, "-", input=b"c\r\nd\ne", text=False)
    sup.client.send(task, b"f\n\r")
    sup.client.send(task, "x" * 20_000)
    lines = sup.printed(task, "20001").split()
    assert lines == ["ready", *(rf"b'{letter}\r'" for letter in "abcde"), r"b'f\n\r'", "20001"]


def test_a_line_that_the_terminal_would_cut_is_refused_whole(sup):
    longest = 4095 if sys.platform == "linux" else 1023
    task = sup.client.run("stty -echo; echo ready; wc -c", pty=True)
    sup.printed(task, "ready")
    for text in ("x" * (longest + 1), "é" * longest, f"short\n{'x' * 6000}\nshort"):
        assert refusal(sup.client.send, task, text).code == "too_large"
    sup.client.send(task, b"x" * longest)
    assert "nothing was sent" in sup.cli("send", task.id, "y", code=1).stderr
    sup.client.send(task, "")
    sup.client.send(task, "\n".join(["x" * longest] * 50), eof=True)
    sup.client.wait(task, DEADLINE)
    assert sup.client.output(task).stdout.split() == ["ready", str(51 * (longest + 1))]


def test_a_typed_line_that_the_terminal_cuts_gets_one_warning(sup):
    task = sup.client.run("stty -echo; echo ready; wc -l", pty=True)
    sup.printed(task, "ready")
    for keys in (b"short\r", b"x" * 1000, b"x" * 4000, b"x", b"\r", b"y" * 5000 + b"\r", b"short\r\x04"):
        type_keys(sup.connection, task, keys)
    sup.client.wait(task, DEADLINE)
    printed = sup.client.output(task).stdout
    assert (printed.count("this line is cut"), printed.split()[-1]) == (2, "4")


def test_a_question_gets_one_answer_whoever_is_attached(sup):
    task = key_printer(sup)
    sup.client.send(task, b"1?")
    sup.printed(task, r"b'1?\x1b[3;4R'")
    terminal = Terminal(sup, "attach", task.id)
    until(lambda: not terminal.settings()[3] & termios.ICANON)
    terminal.type("2?")
    terminal.shows("\x1b[6n")
    terminal.type("\x1b[7;7R\x1b[7;7Rend\r")
    # On a busy machine the worker may have answered first.
    assert sup.printed(task, r"b'end\r'").count("R'") == 2
    terminal.process.kill()
    terminal.hang_up()
    sup.client.send(task, b"3?")
    sup.printed(task, r"b'3?\x1b[3;4R'")


def test_following_keeps_stderr_apart(sup):
    done = sup.cli("run", "-f", "echo out; echo err >&2")
    assert (done.stdout, done.stderr) == ("out\n", "task_1\nerr\n")


def test_following_delivers_a_password_and_does_not_show_it(sup):
    script = "read -p 'name: ' name; read -sp 'secret: ' word; echo; echo $name has ${#word}; cat; exit 3"
    terminal = Terminal(sup, "run", "-f", "--pty", script)
    terminal.shows("name: ")
    terminal.type("ada\r")
    terminal.shows("secret: ")
    terminal.type("hunter2\r")
    terminal.shows("ada has 7")
    terminal.type("\x04")
    shown = terminal.finish(3)
    assert "hunter2" not in shown and shown.count("ada") == 2


@pytest.mark.parametrize("ending", ["ctrl-c", signal.SIGTERM])
def test_following_restores_the_terminal_and_leaves_the_task_running(sup, ending):
    terminal = Terminal(sup, "run", "-f", "--pty", "echo ready; cat")
    terminal.shows("ready")
    assert terminal.settings() != terminal.first_settings
    if ending == "ctrl-c":
        assert "nothing was stopped" in terminal.interrupt()
    else:
        terminal.process.send_signal(ending)
        terminal.finish(-ending)
    sup.client.send("task_1", "still here")
    sup.printed("task_1", "still here\r\nstill here")


def test_following_leaves_the_terminal_to_the_shell_while_in_the_background(sup):
    shell = sup.client.run(["bash", "--norc", "-i"], pty=True, env={"TERM": "dumb", "HISTFILE": ""})

    def enter(line, expected):
        sup.client.send(shell, line)
        return sup.printed(shell, expected)

    inner = "echo be''gun; while read -s word; do echo got ${#word}; done"
    enter(f"sup run -f --pty --no-parent $'{inner}' &".replace("''", r"\'\'"), "begun")
    enter("fg", "fg\r\n")
    until(lambda: sup.client.send(shell, "") and "got 0" in sup.client.output(shell).stdout)
    enter("first", "got 5")
    sup.client.send(shell, b"\x1a")
    sup.printed(shell, "Stopped")
    enter("bg; echo $((6 * 7))x", "42x")
    enter("fg; echo", "fg; echo\r\n")
    until(lambda: sup.client.send(shell, "a") and "got 1" in sup.client.output(shell).stdout)
    printed = enter("second", "got 6")
    assert "first" not in printed and "second" not in printed
