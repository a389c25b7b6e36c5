"""`sup attach`, on a real terminal."""

import shutil
import signal
import sys
import termios

import pytest
from harness import DEADLINE, Terminal, finished, until
from probes import kill_both_daemons, refusal

from sup.supervisor.cli.terminal.modes import ScreenModes
from sup.supervisor.client.agents import type_keys

DETACH = "\x1c"


def attached(sup, task, *options):
    terminal = Terminal(sup, "attach", task.id, *options)
    until(lambda: not terminal.settings()[3] & termios.ICANON)
    return terminal


def test_keys_and_ctrl_c_reach_a_python_prompt_that_outlives_the_terminal(sup):
    task = sup.client.run([sys.executable, "-q"], pty=True, env={"HOME": str(sup.work), "TERM": "dumb"})
    sup.printed(task, ">>> ")
    terminal = attached(sup, task)
    terminal.shows(">>> ")
    terminal.type("import time; kept = 6 * 7; print('a' + 'sleep'); time.sleep(900)\r")
    terminal.shows("asleep")
    # Python can miss a signal that comes just before it sleeps.
    until(lambda: terminal.type("\x03") or "KeyboardInterrupt" in terminal.text())
    terminal.hang_up()
    assert terminal.process.wait(DEADLINE) == 128 + signal.SIGHUP
    assert sup.client.get(task).status == "running"
    sup.client.send(task, "\nexit(kept)")
    assert sup.client.wait(task, DEADLINE).exit_code == 42


def test_the_size_passes_through_and_keys_go_on_after_a_crash(sup):
    task = sup.client.run("while read word; do echo $word $(stty size); done; exit 5", pty=True)
    terminal = attached(sup, task)
    terminal.resize(100, 30)
    until(lambda: terminal.type("first\r") or "first 30 100" in terminal.text())
    kill_both_daemons(sup)
    terminal.type("second\r")
    terminal.shows("second 30 100")
    terminal.type("\x04")
    assert "exited with code 5" in terminal.finish(5)


def test_the_detach_key_is_not_passed_on_and_what_came_before_it_is(sup):
    task = sup.client.run("stty raw -echo; echo ready; cat", pty=True)
    sup.printed(task, "ready")
    terminal = attached(sup, task, "--detach-key", "ctrl-q")
    terminal.type(f"a{DETACH}\x03\x1ab\x11c")
    assert f"detached from {task.id}" in terminal.finish()
    assert sup.printed(task, "b") == f"ready\na{DETACH}\x03\x1ab"


@pytest.mark.parametrize("ending", ["detach", "kill", signal.SIGTERM])
def test_the_terminal_is_restored(sup, ending):
    task = sup.client.run(r"printf '\033=\033[?1049h\033[?25l\033[?1000h\033[6nup'; cat", pty=True)
    sup.printed(task, "up")
    terminal = attached(sup, task)
    terminal.shows("\x1b=\x1b[?1049h\x1b[?25l\x1b[?1000h")
    if ending == "detach":
        terminal.type(DETACH)
    elif ending == "kill":
        sup.client.kill(task)
    else:
        terminal.process.send_signal(ending)
    shown = terminal.finish(
        {"detach": 0, "kill": 143}.get(ending) if isinstance(ending, str) else 128 + ending
    )
    assert "\x1b[?1000l\x1b[?25h\x1b[?1049l" in shown
    assert "\x1b[6n" not in shown  # the terminal would answer an old question as if it were typed
    assert sup.client.get(task).live == (ending != "kill")


def test_it_stays_through_a_restart_with_its_size(sup):
    task = sup.client.run("echo size $(stty size); read", pty=True, restart="always")
    terminal = Terminal(sup, "attach", task.id)
    terminal.resize(90, 20)
    until(lambda: terminal.type("\r") or "size 20 90" in terminal.text())
    terminal.type(DETACH)
    terminal.finish()


@pytest.mark.skipif(not shutil.which("vim"), reason="needs vim")
def test_vim_redraws_for_a_second_terminal(sup):
    task = sup.client.run(["vim", "-u", "NONE", "-i", "NONE", "-n", "notes"], pty=True, env={"TERM": "xterm"})
    sup.printed(task, "notes")
    first = attached(sup, task)
    first.type("ihello there")
    first.shows("there")
    first.type(DETACH)
    first.finish()
    second = attached(sup, task)
    second.shows("hello there")
    second.type("\x1b:wq\r")
    second.finish()
    assert (sup.work / "notes").read_text() == "hello there\n"


def test_what_cannot_be_attached_is_refused(sup):
    assert "run it with --pty" in sup.cli("attach", sup.client.run(["sleep", "900"]).id, code=1).stderr
    task = sup.client.run("sup attach $SUP_TASK; cat", pty=True)
    sup.printed(task, "cannot be attached to itself")
    assert "needs a terminal" in sup.cli("attach", task.id, code=1).stderr
    assert "like ctrl-q" in sup.cli("attach", task.id, "--detach-key", "q", code=2).stderr


def test_a_queued_task_can_be_attached_and_starts_with_the_terminals_size(sup):
    gate = sup.client.run(["cat"], stdin=True)
    task = sup.client.run("echo size $(stty size)", pty=True, after=gate)
    assert refusal(type_keys, sup.connection, task, size=(90, 20)).code == "wrong_state"
    assert "size 20 90" in sup.printed(sup.client.resume(task), "\n")
    task = sup.client.run("echo begun; read; exit 4", pty=True, after=gate)
    terminal = attached(sup, task)
    terminal.shows(f"attached to {task.id}, which is waiting for {gate.id}")
    sup.client.send(gate, eof=True)
    terminal.shows("begun")
    terminal.type("\r")
    terminal.finish(4)


def test_a_full_screen_program_that_does_not_redraw_is_shown_as_it_last_drew_itself(sup):
    drawing = r"\033[?1049hstale\033[H\033[2J\033[3J\033[5;9H\033[6n\033]11;?\007\033[1mfresh"
    task = sup.client.run(f"printf '{drawing}'; cat", pty=True)
    sup.printed(task, "fresh")
    terminal = attached(sup, sup.client.pause(task))
    terminal.shows("\x1b[2J\x1b[5;9H\x1b[1mfresh")
    terminal.type(DETACH)
    shown = terminal.finish()
    assert "which is paused" in shown and "stale" not in shown


def test_a_task_that_has_ended_shows_its_last_output_and_gives_its_exit_code(sup):
    shown = Terminal(sup, "attach", finished(sup, "echo last words; exit 7", pty=True)).finish(7)
    assert "last words" in shown and "attached" not in shown


def test_the_attachment_that_closes_a_circle_fails(sup):
    first = sup.client.run("echo once; read; sup attach second; echo gave $?; cat", pty=True)
    second = sup.client.run(f"sup attach {first.id}", pty=True, name="second")
    sup.printed(second, "once")
    sup.client.send(first, "go")
    shown = sup.printed(first, "gave 1")
    assert "would echo each other" in shown and shown.count("once") == 2
    assert sup.client.get(second).live


@pytest.mark.parametrize("key", ["92;133u", "92;69:1u", "1105::92;197u", "27;5;92~"])
def test_the_detach_key_works_in_its_long_spellings(sup, key):
    task = sup.client.run(r"printf '\033[>1uup'; cat", pty=True)
    sup.printed(task, "up")
    terminal = attached(sup, task)
    terminal.shows("\x1b[>1u")
    terminal.type(f"\x1b[{key}")
    assert "detached from" in terminal.finish()


@pytest.mark.parametrize("size", [1, 5, 100])
def test_each_screen_keeps_its_keyboard_flags_however_the_output_is_cut(size):
    modes, output = ScreenModes(), b"\x1b[>4;2m\x1b[>1u\x1b[?1049h\x1b[>3u\x1b[>8u\x1b[<u\x1b[=4;2u"
    for start in range(0, len(output), size):
        modes.feed(output[start : start + size])
    assert modes.setting() == b"\x1b[>4;2m\x1b[>1u\x1b[?1049h\x1b[>7u"
    assert modes.undoing().endswith(b"\x1b[?1049l\x1b[<99u")
