"""`sup ui` as a process, on a real terminal and without what it needs."""

import contextlib
import os
import select
import signal
import termios

import pytest
from harness import DEADLINE, until


class Terminal:
    def __init__(self, sup, *arguments, env=None, **redirected):
        self.ours, self.theirs = os.openpty()
        termios.tcsetwinsize(self.ours, (24, 80))
        self.modes, self.received = termios.tcgetattr(self.theirs), b""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs) | redirected
        self.process = sup.spawn(*arguments, env={"TERM": "xterm-256color"} | (env or {}), **streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.ours)
        os.close(self.theirs)

    def read(self):
        while select.select([self.ours], [], [], 0)[0]:
            self.received += os.read(self.ours, 65536)
        return self.received

    def shows(self, data):
        until(lambda: data in self.read())

    def exit_code(self):
        until(lambda: self.read() and self.process.poll() is not None)
        return self.process.returncode


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_it_rings_takes_function_keys_and_ends_without_stopping_anything(sup, ending):
    task = sup.client.run("sed -u 's/^/got_/'", stdin=True)
    with Terminal(sup, "ui", task.id) as terminal:
        terminal.shows(b"stdin")
        control_t, f1 = b"\x14", b"\x1bOP"
        os.write(terminal.ours, control_t + b"draft" + f1 + b"line\r")
        terminal.shows(b"got_line")
        terminal.received = b""
        sup.client.run("true")
        terminal.shows(b"\a")
        until(
            lambda: (
                terminal.read() and (memory := sup.home / "ui.json").exists() and "line" in memory.read_text()
            )
        )
        terminal.process.send_signal(ending)
        if ending == signal.SIGTERM:
            assert terminal.exit_code() == 0
            assert termios.tcgetattr(terminal.theirs) == terminal.modes
        terminal.process.wait(DEADLINE)
    sup.client.send(task, "more")
    assert sup.printed(task, "more") == "got_line\ngot_more\n"


@pytest.mark.slow
def test_attach_hands_over_the_terminal_and_comes_back(sup):
    task = sup.client.run("sed -u 's/^/got_/'", pty=True)
    with Terminal(sup, "ui", task.id) as terminal:

        def enter(keys, answer):
            terminal.received = b""
            os.write(terminal.ours, keys)
            terminal.shows(answer)

        def attach():
            enter(b"/attach\r", b"detaches")
            until(lambda: not termios.tcgetattr(terminal.theirs)[3] & termios.ICANON)

        terminal.shows(b"stdin")
        attach()
        enter(b"/quit\r", b"got_/quit")
        enter(b"\x1c", b"stdin")
        attach()
        terminal.process.terminate()
        assert terminal.exit_code() == 0
        assert termios.tcgetattr(terminal.theirs) == terminal.modes
    assert sup.client.get(task).status == "running"


def test_without_textual_it_says_how_to_install_it(sup, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['textual'] = None")
    without = {"PYTHONPATH": str(tmp_path)}
    said = sup.cli("ui", env=without, code=1).stderr
    assert "pip install" in said and "sup tasks --watch" in said
    sup.client.run("sleep 900", name="sleeper")
    with Terminal(sup, "tasks", "--watch", env=without) as terminal:
        terminal.shows(b"sleeper")


@pytest.mark.slow
def test_it_refuses_a_pipe_a_deleted_directory_an_unknown_task_and_a_newer_saved_state(sup):
    assert "needs a terminal" in sup.cli("ui", code=1).stderr
    sup.supervisor_pid()
    os.mkdir("gone")
    with contextlib.chdir("gone"):
        os.rmdir("../gone")
        with Terminal(sup, "ui") as terminal:
            assert terminal.exit_code() == 1 and b"cd to another" in terminal.read()
    (sup.home / "ui.json").write_text('{"format": 2}')
    for arguments, explanation in ((["nobody"], b"nobody"), ([], b"newer format")):
        with Terminal(sup, "ui", *arguments) as terminal:
            assert terminal.exit_code() == 1
            assert explanation in terminal.read() and b"Traceback" not in terminal.read()


@pytest.mark.slow
def test_it_draws_on_the_terminal_when_stderr_is_a_file(sup):
    task = sup.client.run(["cat"], stdin=True)
    with open(sup.work / "log", "w") as log, Terminal(sup, "ui", task.id, stderr=log) as terminal:
        terminal.shows(b"stdin")
        terminal.process.terminate()
        assert terminal.exit_code() == 0
    assert (sup.work / "log").read_text() == ""
