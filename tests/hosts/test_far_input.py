"""A far task gets a copy of the input of `sup run -f --stdin`, whole or not at all."""

import hashlib
import signal
import subprocess

import pytest
from harness import DEADLINE

pytestmark = pytest.mark.slow


def test_input_is_copied_or_else_refused(sup, box):
    assert "--stdin" in sup.cli("run", "-f", "--on", "box", "cat", input="a", code=2).stderr
    data = "".join(f"{number}\n" for number in range(400_000))
    done = sup.cli("run", "-f", "--on", "box", "--stdin", "sha256sum", input=data)
    assert done.stdout.split()[0] == hashlib.sha256(data.encode()).hexdigest()
    for command in ("restart", "rerun"):
        assert "sup rerun -f task_1" in sup.cli(command, "1", code=1).stderr
    assert sup.cli("rerun", "-f", "1", input="a").stdout.split()[0] == hashlib.sha256(b"a").hexdigest()


def test_a_copy_outlasts_a_broken_link_and_fails_the_task_when_it_is_cut_off(sup, box):
    client = sup.spawn("run", "-f", "--on", "box", "--stdin", "cat; touch ended", stdin=subprocess.PIPE)
    for line in ("a\n", "b\n"):
        print(line, end="", file=client.stdin, flush=True)
        assert client.stdout.readline() == line
        box.drop()
    print("c", file=client.stdin, flush=True)
    assert client.stdout.readline() == "c\n"
    client.send_signal(signal.SIGINT)
    client.stdin.close()
    task = sup.client.wait("task_1", DEADLINE)
    assert (task.status, task.reason) == ("failed", "lost") and not (box.home / "ended").exists()
