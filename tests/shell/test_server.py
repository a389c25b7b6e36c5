"""The command server: nobody can tell a served command from one in its own process, and none runs twice."""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from harness import DEADLINE, SUP, Sup, Terminal, finished, is_alive, until

from sup.protocol import USES_LINUX
from sup.supervisor.cli.program import parser_for
from sup.supervisor.cli.server.choice import SERVED

pytestmark = pytest.mark.skipif(not USES_LINUX, reason="only Linux has a command server")

# A caller notes each of these modules as it loads it. The first means that the command runs in its own process.
WITNESS = """
import os, sys
if "WITNESS" in os.environ:
    def note(event, arguments):
        if event == "import" and arguments[0] in ("sup.supervisor.cli.program", "typing", "zmq", "typer"):
            with open(os.environ["WITNESS"], "a") as file:
                print(arguments[0], file=file)
    sys.addaudithook(note)
    import sup.supervisor.cli.server.caller as caller
    caller._PATIENCE = 40  # A loaded machine must not decide where a command runs.
elif "sup.supervisor.cli.server" in sys.orig_argv and os.path.exists(change := __file__ + ".server"):
    exec(open(change).read())
"""
# This forbids making block devices, and so changes nothing that /proc shows of root.
LANDLOCK = """
import ctypes, os, sys
libc, rights = ctypes.CDLL(None), ctypes.c_uint64(1 << 11)
os.getuid() and libc.prctl(38, 1, 0, 0, 0)
if libc.syscall(446, libc.syscall(444, ctypes.byref(rights), 8, 0), 0):
    sys.exit(1)
os.execvp(sys.argv[1], sys.argv[1:])
"""


class Served:
    """A home with a supervisor, whose commands tell where they ran."""

    def __init__(self, sup, monkeypatch):
        self.sup, self.patch = sup, sup.home.parent / "patch"
        self.patch.mkdir()
        (self.patch / "sitecustomize.py").write_text(WITNESS)
        self.witness = self.patch / "loaded"
        sup.supervisor_pid()
        monkeypatch.delenv("SUP_NO_SERVER", raising=False)
        monkeypatch.setenv("PYTHONPATH", str(self.patch))
        monkeypatch.setenv("WITNESS", str(self.witness))
        sup.is_served = False

    def change_server(self, source):
        (self.patch / "sitecustomize.py.server").write_text(source)

    def start(self, **options):
        self.server = self.sup.start_server(**options)
        self.witness.write_text("")
        return self.server

    def was_served(self):
        """Says so of all the commands since it was last asked."""
        loaded = self.witness.read_text().split() if self.witness.exists() else []
        self.witness.write_text("")
        assert "sup.supervisor.cli.program" in loaded or not loaded, "a served command loads nothing slow"
        return not loaded

    def shell(self, line, **env):
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": DEADLINE}
        done = subprocess.run(["bash", "-c", line], env=self.sup.environment(env), **options)
        return done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")

    def same_both_ways(self, line, is_served=True):
        served = self.shell(line)
        assert self.was_served() == is_served, line
        assert served == self.shell(line, SUP_NO_SERVER="1"), line
        assert not self.was_served()
        return served

    def seen_by_task(self, prefix, line):
        """Gives what a task prints that was started by `PREFIX sup run LINE`."""
        code, task, complaint = self.shell(f"{prefix} sup run '{line}'")
        assert code == 0, complaint
        return self.sup.client.output(self.sup.client.wait(task.strip())).stdout.strip()

    def busy_command(self, **options):
        """Gives a served command that is held up by a full pipe, and the fork that runs it."""
        command = self.sup.spawn("output", "long", **options)
        assert select.select([command.stdout], [], [], DEADLINE)[0] and self.was_served()
        return command, self.fork_of(command)

    def fork_of(self, command):
        def writes_there(fork):
            with contextlib.suppress(OSError):
                return os.readlink(f"/proc/{fork.pid}/fd/1") == os.readlink(f"/proc/{command.pid}/fd/1")

        return until(lambda: list(filter(writes_there, self.server.children())))[0]


@pytest.fixture
def home(sup, monkeypatch):
    return Served(sup, monkeypatch)


@pytest.fixture
def served(home):
    home.start()
    return home


def can(*command):
    return (
        bool(shutil.which(command[0]))
        and not subprocess.run([*command, "true"], capture_output=True).returncode
    )


def test_each_served_parameter_is_one_of_its_command():
    for name, served in SERVED.items():
        parameters = {parameter.name for parameter in parser_for(name).commands[name].params}
        assert set(served.split()) <= parameters


def test_short_commands_are_served_and_say_the_same(served):
    finished(served.sup, "echo out; echo err >&2", name="one")
    tab = "_SUP_COMPLETE=complete_bash COMP_WORDS='sup logs o' COMP_CWORD=2 sup"
    for line in (
        "sup ls -q",
        "sup logs one",
        "sup show 1",
        "sup stop 1",
        "sup group",
        "sup -h",
        "COLUMNS=50 sup wait -h",
        tab,
    ):
        code, printed, _ = served.same_both_ways(line)
        assert code == 0 and printed
    assert served.same_both_ways("sup kill -9 1")[0] == 2
    assert served.same_both_ways("sup output 9 --json")[0] == 1
    assert served.shell("sup run true; sup run --grace 1 true") == (0, "task_2\ntask_3\n", "")
    assert served.was_served()


@pytest.mark.slow
def test_a_command_that_needs_its_caller_runs_there_once(served):
    served.shell("git init -q && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a")
    for line, printed in {
        "sup run -fn first echo followed": "followed",
        "sup output -fn1 first": "followed",
        "sup run --pty true": "task_2",
        "sup run --each <(echo x) --json echo": "task_3",
        "sup run -n again --worktree w false": "task_4",
        "sup show 4": "changes in the worktree",
        "exec 7< .; sup tasks --search /dev/fd/7": "No tasks",
        "echo hello | sup run --agent none - 2>&1": "none",
        "SHELL= sup --show-completion; :": "_sup_completion()",
    }.items():
        assert printed in served.shell(line)[1] and not served.was_served(), line
    assert len(served.sup.client.tasks()) == 4
    # Whether a task of this name holds work shows only once the new one runs, so the fork asks git.
    served.sup.client.wait("again")
    assert served.shell("sup run -n again true") == (0, "task_5\n", "") and served.was_served()


@pytest.mark.slow
def test_a_fork_takes_over_what_it_can_of_the_caller(served):
    finished(served.sup, "echo é", name="one", description="é")
    assert served.seen_by_task("umask 027; COLOUR=red", "umask; echo $COLOUR") == "0027\nred"
    assert served.seen_by_task("mkdir sub; cd sub;", "pwd; echo $COLOUR") == f"{served.sup.work}/sub"
    assert served.was_served()
    zones = {served.same_both_ways(f"TZ={zone} sup show one") for zone in ("UTC0", "JST-9")}
    assert len(zones) == 2
    assert "\\xe9" in served.same_both_ways("PYTHONIOENCODING=ascii PYTHONUNBUFFERED=1 sup show one")[1]
    assert "was deleted" in served.same_both_ways("mkdir gone; cd gone; rmdir ../gone; sup run true")[2]
    assert served.same_both_ways("sup show one > /dev/full")[0] == 1
    assert served.same_both_ways("exec 9< /dev/null; sup output one")[1] == "é\n"
    assert served.same_both_ways("sup output one <&-", is_served=False)[1] == "é\n"


@pytest.mark.slow
def test_a_caller_in_other_circumstances_is_not_served(served):
    for prefix, line, expected in [
        ("ulimit -Sn 300;", "ulimit -n", "300"),
        ("nice -n 5", "nice", str(min(os.nice(0) + 5, 19))),
        (f"taskset -c {min(os.sched_getaffinity(0))}", "nproc", "1"),
        ("env -u LC_ALL -u LC_CTYPE LANG=POSIX", "echo ${LC_CTYPE-none}", "none"),
    ]:
        assert served.seen_by_task(prefix, line) == expected
        assert not served.was_served() or (expected == "1" and len(os.sched_getaffinity(0)) == 1), prefix
    Path("landlock.py").write_text(LANDLOCK)
    for prefix in [
        "unshare --map-current-user --mount",
        "unshare --map-current-user --pid --fork",
        "setpriv --no-new-privs --bounding-set=-dac_override",
        "setpriv --groups 1,2",
        "choom -n 900 --",
        f"{sys.executable} -E landlock.py",
        "env PYTHONFAULTHANDLER=1",
    ]:
        if can(*prefix.split()):
            assert served.shell(f"{prefix} sup run --help")[0] == 0 and not served.was_served(), prefix
    # None of them has come twice, so none has started a server.
    assert len(list(served.sup.home.glob("servers/*.socket"))) == 1 and not served.sup.is_server_starting()
    assert served.shell("sup tasks")[0] == 0 and served.was_served()


@pytest.mark.slow
def test_an_odd_first_caller_leaves_no_mark_on_other_callers(home):
    secret = {"LANGUAGE_KEY": "hush", "PYTHON_KEY": "hush"}
    odd = home.start(env=secret, command=["nohup", "nice", "ionice", "-c3", SUP])
    for process in (odd, *until(odd.children)):
        assert "hush" not in str(process.environ()) and process.cwd() == "/"
    assert home.seen_by_task("nice", "nice; echo $PYTHON_KEY") == str(min(os.nice(0) + 10, 19))
    assert home.was_served()
    finished(home.sup, "seq 1000000", name="long")
    command, fork = home.busy_command(preexec_fn=lambda: os.nice(10))
    assert fork.ionice() == psutil.Process(command.pid).ionice() != odd.ionice()
    home.start()
    assert home.seen_by_task("", "nice") == str(os.nice(0)) and home.was_served()


@pytest.mark.slow
def test_signals_reach_a_served_command(served):
    finished(served.sup, "seq 1000000", name="long")

    def with_interrupt(handler):
        return {"preexec_fn": lambda: signal.signal(signal.SIGINT, handler), "process_group": 0}

    command, fork = served.busy_command(**with_interrupt(signal.SIG_DFL))
    command.send_signal(signal.SIGTSTP)
    until(lambda: fork.status() == psutil.Process(command.pid).status() == psutil.STATUS_STOPPED)
    command.send_signal(signal.SIGCONT)
    until(lambda: fork.status() != psutil.STATUS_STOPPED)
    command.send_signal(signal.SIGINT)
    assert "nothing was stopped" in command.communicate(timeout=DEADLINE)[1] and command.returncode == 130

    command, fork = served.busy_command(**with_interrupt(signal.SIG_IGN))
    command.send_signal(signal.SIGINT)
    assert command.communicate(timeout=DEADLINE)[0].endswith("\n1000000\n") and command.returncode == 0

    for number in (signal.SIGTERM, signal.SIGKILL):
        command, fork = served.busy_command()
        fork.suspend()
        command.send_signal(number)
        assert command.wait(DEADLINE) == -number
        until(lambda fork=fork: not is_alive(fork.pid))

    command, fork = served.busy_command()
    fork.terminate()
    assert command.wait(DEADLINE) == -signal.SIGTERM and served.was_served()

    command, fork = served.busy_command()
    command.stdout.close()
    assert command.wait(DEADLINE) == 128 + signal.SIGPIPE and command.stderr.read() == ""


@pytest.mark.slow
def test_a_served_command_sees_the_terminal_unless_that_may_stop_it(served):
    finished(served.sup, "true " + "x" * 200)
    table = Terminal(served.sup, "tasks").finish()
    assert served.was_served() and "\x1b[" in table and "x…" in table
    assert "\x1b[" not in Terminal(served.sup, "tasks", NO_COLOR="1").finish()
    Path("background").write_text(f"stty tostop; set -m; {SUP} tasks & wait $!; echo code $?; kill -9 $!")
    ours, theirs = os.openpty()
    with open(ours, "rb", 0) as screen, open(theirs, "rb", 0):
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        command = ["setsid", "--ctty", "--wait", "bash", "background"]
        subprocess.run(command, env=served.sup.environment(), timeout=DEADLINE, **streams)
        assert b"code %d" % (128 + signal.SIGTTOU) in screen.read(4096)


@pytest.mark.slow
def test_a_stopped_or_dead_server_costs_only_time(served):
    sup, server = served.sup, served.server
    frozen = [server, *until(server.children)]
    for process in frozen:
        process.suspend()
    assert served.shell("sup run true") == (0, "task_1\n", "") and not served.was_served()
    for process in frozen:
        process.resume()
    until(lambda: served.shell("sup tasks") and served.was_served())
    server.kill()
    until(lambda: not any(each.name() == "sup-commands" for each in sup.processes()))
    assert served.shell("sup run true") == (0, "task_2\n", "") and not served.was_served()
    until(sup.servers)
    assert served.shell("sup tasks -q")[1].split() == ["task_2", "task_1"] and served.was_served()


@pytest.mark.slow
def test_a_served_request_outlives_its_supervisor_and_its_server(served):
    sup = served.sup
    supervisor = psutil.Process(sup.supervisor_pid())
    fork_server = supervisor.children(recursive=True)
    supervisor.suspend()
    command = sup.spawn("run", "echo once >> runs", env={"KEY": "hush"})
    fork = served.fork_of(command)
    until(lambda: len(fork.net_connections("unix")) > 2)
    for process in (*fork_server, supervisor):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    assert command.communicate(timeout=DEADLINE) == ("task_1\n", "") and served.was_served()
    until(lambda: not is_alive(served.server.pid))
    sup.client.wait("task_1")
    assert Path("runs").read_text() == "once\n" and len(sup.client.tasks()) == 1
    assert "hush" not in str(psutil.Process(sup.supervisor_pid()).environ())


@pytest.mark.slow
def test_an_edited_file_retires_the_server(home, monkeypatch):
    source = Path(__file__).parents[2]
    for folder in ("protocol", "supervisor"):
        shutil.copytree(source / folder, home.patch / "sup" / folder)
    server = home.start()
    assert "List groups" in home.shell("sup group --help")[1] and home.was_served()
    file = home.patch / "sup/supervisor/cli/commands/group.py"
    file.write_text(file.read_text().replace("List groups", "List the groups"))
    assert "List the groups" in home.shell("sup group --help")[1] and not home.was_served()
    until(lambda: not is_alive(server.pid))
    monkeypatch.delenv("WITNESS")
    assert "List groups" in home.shell("PYTHONPATH= sup group --help")[1]


@pytest.mark.slow
def test_a_server_belongs_to_no_task_and_serves_none(home):
    sup = home.sup
    starter = sup.client.run("env -u SUP_TOKEN -u SUP_TASK sup tasks; sleep 900")
    (server,) = until(sup.servers)
    assert sup.client.kill(starter).leftovers == 0 and is_alive(server.pid)
    for line in ("sup run --json true", "env -u SUP_TASK sup run --json true"):
        home.was_served()
        parent = finished(sup, line)
        assert f'"parent": "{parent}"' in sup.client.output(parent).stdout and not home.was_served()


@pytest.mark.slow
def test_a_server_starts_only_beside_a_supervisor_and_leaves_with_it(home):
    sup = home.sup
    assert home.shell("sup tasks", SUP_NO_SERVER="1")[0] == 0 and not (sup.home / "servers").exists()
    # The shell's output ends only when nobody holds the pipe, under any number.
    assert home.shell("sup tasks 7>&1")[0] == 0
    until(sup.servers)
    other = Sup(sup.home.parent / ("long" * 30), sup.home.parent / "other-work", sup.config)
    try:
        assert home.shell("sup --help", SUP_HOME=str(other.home))[0] == 0 and not other.home.exists()
        finished(other, "true", cwd="/")
        server = other.start_server()
        home.was_served()
        assert home.shell("sup tasks -q", SUP_HOME=str(other.home))[1] == "task_1\n"
        assert home.shell("sup tasks -q")[1] == "" and home.was_served()
        shutil.rmtree(other.home)
        until(lambda: not is_alive(server.pid))
    finally:
        other.close()
    assert home.shell("sup daemon stop; sup --help")[0] == 0
    assert not any(each.info["name"] == "sup-commands" for each in sup.processes())


def test_an_idle_server_leaves_and_a_failed_start_is_not_repeated(home):
    home.change_server(
        "import sup.supervisor.cli.server.loop as loop; loop.IDLE_TIME = 0; open(change + 's', 'a')"
    )
    home.shell("sup tasks")
    until((home.patch / "sitecustomize.py.servers").exists)
    until(
        lambda: not any("sup.supervisor.cli.server" in each.info["cmdline"] for each in home.sup.processes())
    )
    (note,) = home.sup.home.glob("servers/*")
    home.change_server("os.write(2, b'failed'); os._exit(1)")
    home.shell("sup tasks")
    until(lambda: note.read_text() == "starting\nfailed")
    written = note.stat().st_mtime_ns
    assert home.shell("sup tasks")[0] == 0 and note.stat().st_mtime_ns == written


@pytest.mark.skipif(os.getuid() != 0, reason="only root can be another user")
def test_another_user_gets_no_answer(served):
    (address,) = served.sup.home.glob("servers/*.socket")
    address.chmod(0o777)
    source = (
        "import os, socket, sys; path = os.open(sys.argv[1], os.O_PATH); os.seteuid(1)\n"
        "link = socket.socket(socket.AF_UNIX); link.connect(f'/proc/self/fd/{path}'); print(link.recv(1))"
    )
    assert subprocess.check_output([sys.executable, "-Ec", source, address], timeout=DEADLINE) == b"b''\n"
    assert served.shell("sup tasks")[0] == 0 and served.was_served()
