"""What a far task gets from its host's start-up files, and from `[hosts.NAME]` in the settings."""

import json
import shlex
import subprocess

import pytest
from far_hosts import write_program
from harness import DEADLINE, finished, until
from probes import refusal
from repositories import shell

from sup.protocol.jobspec import JobSpec
from sup.protocol.slurm_request import request_of
from sup.supervisor.daemon.settings import load_settings
from sup.worker.host_setup import with_checks


def set_up(sup, line):
    sup.config.write_text(f"hosts.box.setup = {json.dumps(line)}\n")


@pytest.mark.slow
def test_each_submission_reads_the_start_up_files_as_they_are_then(sup, box):
    def printed():
        return sup.cli("run", "--on", "box", "-f", 'echo "$OLD|$NEW"; mine; greet', code=None)

    box.set_bashrc("export OLD=old")
    box.drop()
    assert printed().stdout == "old|\n"
    write_program(box.home / "mine", "echo mine")
    box.set_bashrc("export NEW=$MORE")
    (box.home / "more").write_text("MORE=new")
    profile = box.home / ".profile"
    profile.write_text(
        "echo noise; . ./more; sleep 600 & PATH=~:$PATH; greet() { echo hello; }; export -f greet\n"
    )
    assert printed().stdout == "|new\nmine\nhello\n"
    assert sup.client.output(finished(sup, ["~/mine", "x"], on="box")).stdout == "mine\n"
    assert sup.client.output(finished(sup, ["printenv", "PWD"], on="box", cwd="/usr")).stdout == "/usr\n"

    profile.write_text("exec cat\n")
    assert "box: its login shell ended early" in printed().stderr


@pytest.mark.slow
def test_a_setup_gives_its_variables_and_leaves_the_command_as_it_is(sup, box):
    (box.home / "tools").mkdir()
    write_program(box.home / "tools/only-here", 'echo "$$ $PWD $A $B $SUP_TASK"; : >up; cat; exec sleep 600')
    (box.home / "activate").write_text('false\nexport PATH=~/tools:$PATH A="from setup" B=too SUP_TASK=0\n')
    set_up(sup, "echo noise; cat; . ~/activate; cd /")
    options = {
        "on": "box",
        "env": {"B": "given"},
        "stdin": True,
        "ready_cmd": "command -v only-here && ls up",
    }
    task = sup.client.run(["only-here"], **options)
    sup.client.send(task, "input")
    sup.printed(task, "input\n")
    sup.client.wait_ready(task, timeout=DEADLINE)
    pid = json.loads(box.sup("show", "--json", task.id).stdout)["pid"]
    output = sup.client.output(task)
    assert (output.stdout, output.stderr) == (
        f"{pid} {box.home} from setup given {task.id}\ninput\n",
        "noise\n",
    )
    sup.client.signal(task, "PIPE")
    assert sup.client.wait(task, DEADLINE).signal == "SIGPIPE"
    assert sup.client.get(finished(sup, "exit 127", on="box")).exit_code == 127


@pytest.mark.slow
def test_a_setup_that_does_not_succeed_fails_the_attempt(sup, box):
    def ending(*command):
        done = sup.cli(*command, code=None)
        task = sup.client.get("last")
        assert done.returncode and task.id in done.stderr, done.stderr
        assert task.reason == "start_failed" and not (box.home / "ran").exists()
        return task.detail

    set_up(sup, "(exit 3) && true; true")
    assert "setup exited with code 3" in ending("run", "-f", "--on", "box", "touch", "ran")
    set_up(sup, "(exit 4); true")
    assert "setup exited with code 4" in ending("rerun", "-f", "task_1")
    set_up(sup, "exit 0")
    assert "ended early" in ending("rerun", "-f", "task_1")
    set_up(sup, "PATH=/nowhere")
    assert ending("rerun", "-f", "task_1") == "command not found: touch"

    set_up(sup, "test -e mended")
    ending("run", "-f", "--on", "box", "exit 1")
    (box.home / "mended").touch()
    sup.client.restart("last")
    assert sup.client.wait("last", DEADLINE).reason == "exit"

    assert (
        "outside the sandbox" in refusal(sup.client.run, "true", on="box", worktree="w", sandbox=True).message
    )
    sup.config.write_text("hosts.box.sbatch = '-p gpu'\n")
    assert "runs its tasks itself" in refusal(sup.client.run, "true", on="box").message
    sup.config.write_text("hosts.bxo.setup = 'true'\n")
    assert "did you mean [hosts.box]" in sup.cli("run", "--on", "box", "true").stderr


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("echo a; false && echo b; echo c", "a"),
        ("true && false && echo a\necho b", ""),
        ("false && echo a || true; if false && true; then echo b; fi; echo c", "c"),
        ("true && echo 'a;' b\\; # c; echo d\ntrue &&\ncat <<E\nf;\nE\necho g", "a; b; f; g"),
    ],
)
def test_a_setup_stops_at_a_failure_before_two_ampersands(line, printed):
    done = subprocess.run(["/bin/sh", "-c", with_checks(line, "/bin/sh")], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (printed.split(), "")


@pytest.mark.slow
def test_a_setup_serves_an_agent_and_its_check_and_the_hosts_notify_runs(sup, box, agents):
    (box.home / "tools").mkdir()
    write_program(box.home / "tools/my-agent", f"exec {shlex.join(agents.command)}")
    write_program(box.home / "tools/my-check", "touch ~/checked")
    (box.home / ".config/sup").mkdir(parents=True)
    (box.home / ".config/sup/config.toml").write_text(
        "notify = 'echo $SUP_SUMMARY >> ~/heard'\nagents.scripted.command = ['my-agent']\n"
    )
    shell(
        "git init -q project; cd project; git -c user.name=u -c user.email=u@h commit -q --allow-empty -m a",
        box.home,
    )
    agents.configure(hosts={"box": {"setup": "printf '{half a line'; PATH=~/tools:$PATH"}})
    options = {"on": "box", "cwd": "~/project", "worktree": "fix", "check": "my-check"}
    task = agents.finish("run 'touch new'", **options)
    assert sup.client.get(task).status == "completed" and (box.home / "checked").exists()
    until(lambda: (box.home / "heard").exists() and (box.home / "heard").read_text().startswith("done"))

    agents.configure(hosts={"box": {"setup": "false"}})
    sup.cli("rerun", "task_1", code=None)
    failed = sup.client.wait("last", DEADLINE)
    assert failed.reason == "start_failed" and "the host's setup exited with code 1" in failed.detail


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("hosts.box.set_up = 'x'", "did you mean hosts.box.setup"),
        ("hosts.box.setup = ['x']", "must be a shell line"),
        ("hosts.local.setup = 'x'", "reserved"),
        ("hosts.slurm.sbatch = '--wrap x'", "hosts.slurm.sbatch: "),
    ],
)
def test_wrong_settings_of_a_host_are_refused(tmp_path, text, words):
    (tmp_path / "config.toml").write_text(text)
    assert words in refusal(load_settings, str(tmp_path / "config.toml")).message


def test_default_options_come_first_and_give_way_to_a_tasks_own_memory():
    spec = JobSpec(
        command=["x"], cwd="/", sbatch=["-pb"], default_sbatch=["-pa", "--mem-per-cpu=1G"], memory=2**30
    )
    assert request_of(spec, None, {}).words_for(spec) == ["--mem=1024M", "-pb"]


@pytest.mark.slow
def test_what_cannot_be_done_across_machines_is_refused(sup, box):
    assert "one host" in sup.cli("run", "--on", "box", "--on=other", "true", code=2).stderr
    up = sup.client.run("true")
    train = finished(sup, ["echo", "--on", "x"], on="box", after=up)
    refused = sup.cli("restart", up.id, train, code=1).stderr
    assert f"`sup wait {up.id} && sup restart {train}`" in refused and sup.client.get(train).attempt == 1
