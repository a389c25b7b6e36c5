"""Completion: what is offered, and its scripts in the real shells."""

import os
import select
import shutil
import signal
import subprocess
import termios

import pytest
from harness import DEADLINE, finished, until


def offered(sup, line):
    """Asks in typer's format for bash, which has no descriptions."""
    env = {"_SUP_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    done = sup.cli(env=env)
    assert done.stderr == ""
    return set(done.stdout.split())


def test_each_place_is_offered_what_can_stand_there(sup):
    sup.client.group("gpu", parallel=1)
    finished(sup, "true", name="tests")
    finished(sup, "true", name="t$(touch x)")
    sup.client.run(["sleep", "900"], name="api")
    assert offered(sup, "sup r") == {"run", "rerun", "restart", "resume", "rm"}
    assert offered(sup, "sup kill ") == offered(sup, "sup stop ") == {"task_3", "api"}
    assert offered(sup, "sup logs t") == {"task_1", "task_2", "task_3", "tests"}
    assert offered(sup, "sup group ") == offered(sup, "sup wait -g ") == {"default", "gpu"}
    assert offered(sup, "sup tasks --status failed,k") == {"failed,killed"}
    assert offered(sup, "sup run --agent cl") == {"claude"}


@pytest.mark.slow
def test_tab_neither_starts_a_supervisor_nor_waits_for_a_frozen_one(sup):
    assert offered(sup, "sup kill ") == set()
    assert not sup.home.exists()
    pid = sup.supervisor_pid()
    os.kill(pid, signal.SIGSTOP)
    try:
        assert offered(sup, "sup show l") == {"last"}
    finally:
        os.kill(pid, signal.SIGCONT)
    sup.connection.stop_supervisor()
    assert offered(sup, "sup run --group ") == set()
    sup.cli("daemon", "status", code=1)


def in_home(sup, shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    home = sup.work / "a home"
    # Without this directory, fish starts a process that reads every manual page.
    (home / ".local/share/fish/generated_completions").mkdir(parents=True)
    (home / ".cache/fish/generated_completions").mkdir(parents=True)
    env = {
        name: value for name, value in sup.environment().items() if not name.startswith(("XDG_", "ZDOTDIR"))
    }
    return home, env | {"HOME": str(home), "TERM": "dumb" if shell == "fish" else "xterm", "SHELL": "/bin/sh"}


def after_tab(sup, shell, env, lines):
    """Types each line and one Tab in a new shell, and gives what the lines have become."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 40))
    screen, results = bytearray(), sup.work / "results"
    results.write_text("")

    def has_run(count):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        is_editing = not termios.tcgetattr(ours)[3] & termios.ICANON
        return is_editing and len(results.read_text().splitlines()) == count

    with subprocess.Popen(
        [shell, "-i"], env=env, stdin=theirs, stdout=theirs, stderr=theirs, preexec_fn=lambda: os.login_tty(0)
    ) as process:
        try:
            for count, line in enumerate(lines):
                until(lambda count=count: has_run(count))
                os.write(ours, f"{line}\t >> results\x01echo \r".encode())
            until(lambda: has_run(len(lines)))
        finally:
            print(screen.decode(errors="replace"))
            process.kill()
            os.close(ours)
            os.close(theirs)
    return results.read_text().splitlines()


@pytest.mark.parametrize(
    ("shell", "startup_file", "content"),
    [
        ("bash", ".bashrc", "# caf\xe9"),
        ("zsh", ".zshrc", "bindkey -e"),
        ("zsh", ".zshrc", "bindkey -e; autoload -Uz compinit; compinit -u"),
        ("fish", ".config/fish/config.fish", "# mine"),
    ],
)
@pytest.mark.slow
def test_the_first_tab_works_after_an_install_that_changes_nothing_else(sup, shell, startup_file, content):
    home, env = in_home(sup, shell)
    (startup := home / startup_file).parent.mkdir(parents=True, exist_ok=True)
    startup.write_text(content, "latin-1")
    twice = "sup --install-completion && sup --install-completion; true"
    subprocess.run([shell, "-c", twice], env=env, stdin=subprocess.DEVNULL, timeout=DEADLINE)
    first, *added = startup.read_text("latin-1").splitlines()
    assert first == content and len(added) == (shell != "fish") and all("source" in line for line in added)
    sup.client.group("gpu", parallel=1)
    finished(sup, "true", name="api:old")
    sup.client.run(["sleep", "900"], name="api:new")
    (sup.work / "script.py").touch()
    expected = {
        "sup kill api:": "sup kill api:new",
        "sup inter": "sup interrupt",
        "sup tasks --group=g": "sup tasks --group=gpu",
        "sup run python scr": "sup run python script.py",
    }
    assert after_tab(sup, shell, env, list(expected)) == list(expected.values())


def test_the_first_tab_works_when_zsh_loads_the_script_from_fpath(sup):
    home, env = in_home(sup, "zsh")
    (home / "_sup").write_text(sup.cli("--show-completion", "zsh").stdout)
    (home / ".zshrc").write_text("bindkey -e; fpath+=~; autoload -Uz compinit; compinit -u")
    lines = ["sup tasks --status ru", "sup run --time-l"]
    assert after_tab(sup, "zsh", env, lines) == ["sup tasks --status running", "sup run --time-limit"]


def test_another_shell_is_refused_with_those_that_there_are(sup):
    assert "bash, zsh or fish" in sup.cli("--show-completion", "csh", code=2).stderr
