"""Commands on tasks of another host, while its link is sound."""

import json
import shlex
import termios

import pytest
from harness import DEADLINE, Terminal, finished, until
from probes import refusal
from repositories import shell
from stand_in_nvidia_smi import Gpus

from sup.protocol.hosts import FIRST_OWN_NUMBER
from sup.protocol.messages.worktrees import DiscardIgnoredFiles
from sup.supervisor.client.queries import processes
from sup.supervisor.client.worktrees import worktree_changes


def test_a_host_is_added_used_and_removed_from_the_command_line(sup, far, monkeypatch):
    monkeypatch.setenv("HOME", str(sup.work))
    assert "no hosts" in sup.cli("host").stdout
    assert "HOST" not in sup.cli("tasks", "--all").stdout
    assert "sup host add" in sup.cli("run", "--on", "box", "true", code=1).stderr
    box = far.host("box")
    said = sup.cli("host", "add", "box", "me@box").stdout
    assert ".sup-far" in said and " was " not in said
    [entry] = sup.json("host")
    assert (entry["name"], entry["destination"], entry["state"]) == ("box", "me@box", "connected")
    assert "box was me@box, and is now you@box." in sup.cli("host", "add", "box", "you@box").stdout

    done = sup.cli("run", "--on", "box", "-f", "echo out; echo err >&2; exit 3", code=3)
    assert (done.stdout, done.stderr.splitlines()[1]) == ("out\n", "err")
    sup.cli("run", "--on", "box", "--name", "train", "sleep", "600")
    near = sup.client.run(["sleep", "600"])
    task = sup.json("show", "train")
    assert (task["host"], task["status"], task["pid"], task["worker_pid"]) == ("box", "running", None, None)
    assert "sleep 600" in sup.cli("show", "train").stdout
    table = sup.cli("tasks").stdout.splitlines()
    assert "HOST" in table[0] and "box" in next(line for line in table if "train" in line)
    assert [each["name"] for each in sup.json("tasks", "--on", "box", "--live")] == ["train"]
    assert [each["id"] for each in sup.json("tasks", "--on", "local")] == [near.id]
    assert [each["id"] for each in sup.json("tasks", "--here")] == [near.id]

    assert "leaves out 1 task on box" in sup.cli("daemon", "stop", "--kill").stdout
    assert "1 live task" in sup.cli("host", "remove", "box", code=1).stderr
    assert "may still run" in sup.cli("host", "remove", "box", "--force").stderr
    assert (sup.client.get("train").status, sup.client.get("train").reason) == ("failed", "lost")
    assert sup.cli("output", "task_1").stdout.startswith("out\n")
    assert json.loads(box.sup("show", "--json", "train").stdout)["status"] == "running"


def test_the_directory_and_the_environment_are_the_far_ones(sup, box, monkeypatch):
    box.set_bashrc('printf "half a line"; read -r -t 0.01 eaten; echo bashrc >> "$HOME/logins"')
    box.drop()
    monkeypatch.setenv("ONLY_HERE", "near")
    (box.home / "my project").mkdir()
    (sup.work / "my project").mkdir()
    monkeypatch.chdir("my project")
    line = 'pwd; echo "$HOME|$ONLY_HERE|$GIVEN|$SSH_CONNECTION|$PYTHONPATH"; printf "[%s]" "$@"'
    argv = ["bash", "-c", line, "-", "a b", "$HOME", ""]
    task = finished(sup, argv, on="box", env={"GIVEN": "s3cret"})
    assert sup.client.output(task).stdout == f"{box.home}/my project\n{box.home}||s3cret||\n[a b][$HOME][]"
    assert "s3cret" not in repr(box.connections())
    assert sup.client.output(finished(sup, "pwd", on="box", cwd="~")).stdout == f"{box.home}\n"

    (sup.work / "absent").mkdir()
    monkeypatch.chdir(sup.work / "absent")
    assert "--cwd" in sup.cli("run", "--on", "box", "true", code=None).stderr
    assert sup.client.get("last").reason == "start_failed"


def test_each_command_works_by_the_local_id(sup, box):
    client = sup.client
    task = client.run(
        "trap 'echo got usr1' USR1; echo up; while :; do read -r x && echo $x; done", on="box", stdin=True
    )
    sup.printed(task, "up\n")
    client.send(task, "hello")
    assert client.wait_match(task, "hel+o", DEADLINE) == "hello"
    assert client.pause(task).status == "paused"
    assert client.resume(task).status == "running"
    assert client.set(task, name="echo").name == client.get("echo").name == "echo"
    assert refusal(client.run, "true", name="echo").code == "name_taken"
    until(lambda: processes(client._connection, task))
    client.restart(task)
    assert client.wait_match(task, "up", DEADLINE) == "up"
    assert refusal(client.wait_match, task, "hello", 0.1).code == "timeout"
    assert client.output(task, attempt="all").stdout == "up\nhello\nup\n"
    assert (client.get(task).attempt, client.output(task).stdout) == (2, "up\n")
    assert client.kill_all()[0].id == task.id
    assert client.get(task).status == "killed"
    kinds = [event["type"] for event in client.events(0, follow=False) if event["id"] == task.id]
    assert kinds[0] == "created" and kinds.count("started") == 2 and kinds.count("ended") == 1

    again = client.rerun(task)
    assert (again.host, again.status) == ("box", "running")
    client.remove(again, force=True)
    assert client.clean(all=True) == [task.id]
    assert client.tasks() == json.loads(box.sup("tasks", "--all", "--json").stdout) == []


@pytest.mark.slow
def test_attach_reaches_a_far_terminal(sup, box):
    task = sup.client.run("read word; echo got $word; exit 5", pty=True, on="box")
    terminal = Terminal(sup, "attach", task.id)
    until(lambda: not terminal.settings()[3] & termios.ICANON)
    terminal.type("typed\r")
    assert "got typed" in terminal.finish(5)


@pytest.mark.slow
def test_children_get_rows_and_notify_runs_here(sup, box, monkeypatch):
    sup.config.write_text("""notify = 'echo "$PWD $NEAR $FAR" >> notes; cat >> notes'\n""")
    monkeypatch.setenv("NEAR", "near")
    parent = sup.client.run(
        "sup run --name kid 'echo from kid; sleep 600'; sleep 600", on="box", env={"FAR": "far"}
    )
    [child] = until(lambda: [task for task in sup.client.tasks() if task.parent == parent.id])
    assert child.host == "box" and int(child.id.removeprefix("task_")) < FIRST_OWN_NUMBER
    sup.printed("kid", "from kid")
    sup.client.signal(parent, "KILL")
    notes = sup.work / "notes"
    until(lambda: notes.exists() and parent.id in notes.read_text())
    assert notes.read_text().startswith(f"{sup.work} near \n")
    assert sup.client.kill(child).status == "killed"


@pytest.mark.slow
def test_a_group_belongs_to_its_host_and_order_holds_across_hosts(sup, box):
    client = sup.client
    sup.cli("group", "gpu", "--on", "box", "--parallel", "1")
    assert "--on box" in refusal(client.run, "true", group="gpu").message
    assert "no host 'bx'" in sup.cli("group", "--on", "bx", code=1).stderr
    assert "too" in refusal(client.run_each, ["a", "a"], "true", on="box", worktree="w-{}").message
    client.group("gpu", parallel=1)
    first = client.run("until [ -e go ]; do sleep 0.05; done", group="gpu")
    second = client.run("echo far > made", on="box", group="gpu", after=first)
    third = client.run(["cat", box.home / "made"], after=second)
    assert (second.status, third.status) == ("queued", "queued")
    assert {task.host for task in client.tasks(group="gpu")} == {None, "box"}
    (sup.work / "go").touch()
    assert client.output(client.wait(third, DEADLINE)).stdout == "far\n"
    doomed = refusal(client.run, "true", on="box", after=finished(sup, "false")).task
    assert client.wait(doomed, DEADLINE).reason == "dependency"

    done = sup.cli(
        "run",
        "--on",
        "box",
        "--each",
        "-",
        "-j",
        "2",
        "-f",
        "echo {}; test {} != b",
        input="a\nb\nc\n",
        code=1,
    )
    assert {"a", "b", "c"} <= {line.split()[-1] for line in done.stdout.splitlines()}
    sup.cli("restart", "-g", client.get("last").group, "--status", "failed")
    assert sorted(task.attempt for task in client.tasks(group=client.get("last").group)) == [1, 1, 2]


def test_a_far_agent_asks_is_answered_and_its_work_is_merged(sup, box, agents, caplog):
    settings = box.home / ".config/sup/config.toml"
    settings.parent.mkdir(parents=True)
    settings.write_text(sup.config.read_text())
    (box.home / ".gitconfig").write_text("[user]\nname = test\nemail = test@localhost\n")
    (project := box.home / "project").mkdir()
    shell("git init -qb main; git -c user.name=a -c user.email=a@b commit -qm first --allow-empty", project)

    task = agents.start(on="box", cwd="~/project", worktree="fix", base="main~0")
    assert "box: main~0 is not a local branch" in caplog.text
    assert agents.tell(task, "ask ls").activity == "needs_input"
    stale = sup.client.get(task).request
    sup.cli("approve", task.id)
    agents.said(task, "once")
    agents.tell(task, "ask ls")
    assert refusal(sup.client.approve, task, request=stale).code == "wrong_state"
    sup.client.deny(task)
    agents.tell(task, "question Which?")
    sup.cli("answer", task.id, "red")
    agents.ask(task, "run 'echo new > file'")
    counted = until(lambda: (record := sup.client.get(task)).changes and record.changes["files"] and record)
    assert (counted.changes["added"], counted.check_outcome, counted.last_words) == (1, "none", "exit 0")
    sup.client.kill(task)  # The next prompt resumes it.
    assert "exit 1" in agents.ask(task, "run 'sup run --on other true'")

    # The far path exists on this machine too, but its repository must have no say here.
    shell("git config pager.diff 'echo far pager'", project)
    (sup.work / ".gitconfig").write_text("[pager]\ndiff = false\n")
    assert "+new" in Terminal(sup, "diff", task.id).finish()
    # A busy machine may not answer in time, and the changes are then left out.
    until(lambda: worktree_changes(sup.connection, task) == ["?? file"])
    assert "main~0 is not a local branch" in sup.cli("show", task.id).stdout
    errand = DiscardIgnoredFiles(task.id)
    assert "uses it" in sup.connection.call(errand, id="same")
    assert refusal(sup.connection.call, errand, id="same").may_take_effect
    shell("git clone -q --bare . ../origin; git remote add origin $PWD/../origin; git fetch -q", project)
    sup.cli("set", task.id, "check=test -e file")
    assert "The check passed" in sup.cli("push", task.id).stdout
    assert sup.client.get(task).pushed_to == "origin/fix" and task.id not in sup.client.clean(all=True)
    sup.cli("merge", task.id)
    assert (project / "file").read_text() == "new\n"
    merged = sup.client.get(task)
    assert (merged.status, merged.merged_into) == ("completed", "main")

    shell("git config sup.worktreeSetup true", project)
    left = finished(sup, "touch work", on="box", cwd="~/project", worktree="left")
    later = finished(sup, "ls work", on="box", cwd="~/project", worktree="later", base="left", after=left)
    assert sup.client.get(later).status == "completed" and left not in sup.client.clean(all=True)
    assert "task_1000000" not in str(list(sup.client.events(0, follow=False)))
    assert "HOST:NAME" in sup.cli("rm", left).stdout
    assert "keeps no worktree" in refusal(sup.client.remove, f"box:{task.id}", discard=True).message
    assert "Removed the worktree box:" in sup.cli("rm", "--discard", "box:left").stdout


@pytest.mark.slow
def test_an_agent_cannot_start_tasks_on_a_host(sup, box, agents):
    for line in ("sup run --on box true", "echo a | sup run --on box --each - true", "sup host remove box"):
        assert "an agent" in agents.transcript(agents.finish(f"run '{line}'"))
    assert sup.client.tasks(on="box") == [] and sup.client.hosts()


@pytest.mark.slow
def test_a_far_agents_words_are_shown_as_they_are_and_sups_own_have_local_ids(sup, agents, box):
    (config := box.home / ".config/sup").mkdir(parents=True)
    (config / "config.toml").write_text(sup.config.read_text())
    words = "`kill -TERM 4242` and `sup daemon stop` for task_1000000001"
    checked = agents.finish("say done", on="box", cwd="~", check="false", max_checks=1)
    (check,) = [task for task in sup.client.tasks() if task.role == "check"]
    assert checked.detail == f"its check failed 1 time; `sup output {check.id}` has its output"
    assert refusal(sup.client.pause, check).message == f"{check.id} has ended (failed)"
    asking = agents.tell(agents.start(on="box", cwd="~"), f"ask {shlex.quote(words)}")
    assert asking.detail.endswith(words)
    told = [event for event in sup.client.events(0, follow=False) if "summary" in event]
    assert (
        [event["summary"] for event in told]
        == [event["detail"] for event in told]
        == [checked.detail, asking.detail]
    )
    assert not any("why" in event for event in told)


@pytest.mark.slow
def test_a_host_tries_the_ready_command_and_its_finished_batch_is_not_listed(sup, box):
    task = sup.client.run("touch up; sleep 600", on="box", ready_cmd="test -e up")
    sup.client.wait_ready(task, DEADLINE)
    assert "test -e up" in sup.cli("show", task.id).stdout
    (line,) = sup.client.run_each(["true"], on="box")
    sup.client.wait(line, DEADLINE)
    until(lambda: any(group["name"] == line.group for group in sup.client.groups()))
    assert line.group not in sup.cli("group").stdout


@pytest.mark.slow
def test_a_far_task_has_the_hosts_sandbox(sup, box, bubblewrap):
    (box.bin / "bwrap").unlink(missing_ok=True)
    (box.bin / "bwrap").symlink_to(bubblewrap)
    identity = "git config --global user.name test; git config --global user.email test@localhost"
    box.run(
        "sh", "-ec", f"{identity}; git init -qb main project; git -C project commit -qm first --allow-empty"
    )
    line = "touch ~/stray new; git add new; git commit -qm inside; exit 3"
    task = sup.client.wait(
        sup.client.run(line, on="box", cwd="~/project", worktree="w", sandbox=True), DEADLINE
    )
    assert (task.exit_code, task.sandbox) == (3, True) and not (box.home / "stray").exists()
    sup.cli("merge", task.id)
    assert box.run("git", "-C", "project", "log", "-1", "--format=%s").stdout == "inside\n"


@pytest.mark.slow
def test_a_far_sweep_draws_on_the_hosts_gpus(sup, box):
    Gpus(box.bin, "NVIDIA A100", "NVIDIA A100").use(0, 900)
    tasks = sup.client.run_each(
        None, "echo {n} {%} $CUDA_VISIBLE_DEVICES", grid={"n": ["a", "b"]}, gpus=1, on="box"
    )
    tasks = sup.client.wait_all(tasks, DEADLINE)
    assert [(task.gpus, sup.client.output(task).stdout) for task in tasks] == [
        (["1"], f"{n} 1 1\n") for n in "ab"
    ]
    assert "never be met" in refusal(sup.client.run, "true", gpus=3, on="box").message
