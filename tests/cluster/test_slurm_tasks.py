"""Runs tasks as Slurm's jobs while nothing goes wrong."""

import json
import re
import shlex

import pytest
from slurm_user import ORPHANS, PATIENCE, eventually, gate, noting, outcome, supervisors

SECRET = "only-for-the-task"
# These would hide jobs from squeue, or pass for the job's own variables.
MISLEADING = {
    "SQUEUE_PARTITION": "nowhere",
    "SQUEUE_STATES": "failed",
    "SLURM_JOB_ID": "999",
    "CUDA_VISIBLE_DEVICES": "7",
}
REPORT = 'echo "$SLURM_JOB_ID $(hostname) $PWD $CUDA_VISIBLE_DEVICES $SLURM_CPUS_PER_TASK $TOKEN"'


def variables(values):
    return [f"--env={name}={value}" for name, value in values.items()]


def test_a_job_gets_its_request_and_its_environment_and_gives_its_true_exit_code(user, slurm):
    request = ["--memory", "16G", "--time-limit", "2h", "--grace", "1m"]
    request += ["--sbatch", "-p gpu -c 4 --gres=gpu:1 -w n2 --comment 'two $words;'"]
    request += variables(MISLEADING | {"TOKEN": SECRET, "SBATCH_PARTITION": "nowhere"})
    line = noting("train", f"{REPORT}; echo warning >&2; {gate('go')}; printf last; exit 137")
    follower = user.host.spawn("run", "--on", user.on, "-n", "train", "-f", *request, line)
    task = user.started("train")
    [job] = slurm.jobs()
    assert re.fullmatch(r"sup-\d+-\w+", job.name)
    assert (task["host"], task["job_id"], task["node"]) == (user.on, job.id, "n2")
    assert task["pid"] is task["worker_pid"] is None
    assert re.search(rf"\b{job.id}\b.*\bn2\b", user.cli("show", "train").stdout, re.DOTALL)
    asked = {"MinMemoryNode": "16G", "TimeLimit": "02:00:00", "Partition": "gpu"}
    assert asked.items() <= slurm.job(job.id).items()
    assert slurm.ask("squeue", "-ho", "%k") == "two $words;\n"

    kept = b"".join(path.read_bytes() for path in slurm.folder.glob("state/hash.*/job.*/*"))
    assert b"PATH=" in kept and SECRET.encode() not in kept and SECRET not in str(slurm.calls())
    for path in filter(lambda path: path.is_file(), user.home.glob("**/tasks/*/**/*")):
        assert SECRET.encode() not in path.read_bytes() or not path.stat().st_mode & 0o077, path

    first = f"{job.id} n2 {user.home} 0 4 {SECRET}\n"
    assert follower.stdout.readline() == first
    user.open_gate("go")
    stdout, stderr = follower.communicate(timeout=PATIENCE)
    assert (follower.returncode, stdout) == (137, "last") and "warning\n" in stderr
    task = user.show("train")
    assert outcome(task) == ("failed", "exit", 137) and (task["job_id"], task["node"]) == (job.id, "n2")
    assert user.cli("output", "--stderr", "train").stdout == "warning\n"
    assert user.runs("train") == [job.id] and not list(user.home.glob("slurm-*"))

    user.submit("signalled", then="kill -9 $$")
    assert (
        outcome(task := user.wait("signalled")) == ("failed", "signal", None) and task["signal"] == "SIGKILL"
    )


@pytest.mark.slow
def test_a_followed_job_gets_a_copy_of_its_callers_input(user):
    assert "--stdin" in user.cli("run", "-f", "--on", user.on, "sort", input="a\n", code=2).stderr
    assert user.cli("run", "-f", "--on", user.on, "--stdin", "sort", input="b\na\n").stdout == "a\nb\n"


def test_a_running_job_takes_input_a_pause_a_restart_and_a_kill_that_leaves_nothing(user, slurm):
    line = f'{ORPHANS} while read -r line; do echo "heard $line"; done'
    user.submit("server", "--stdin", then=line)
    user.started("server")
    user.cli("send", "server", "$one 'é'")
    assert user.cli("wait", "--match", "heard", "server").stdout == "heard $one 'é'\n"

    paused = user.cli("pause", "server")
    assert "Slurm" in paused.stdout + paused.stderr and user.show("server")["status"] == "paused"
    assert [process.status() for process in slurm.running("sleep 7001") if process.name() == "sleep"] == [
        "stopped"
    ]
    user.cli("resume", "server")
    user.cli("send", "server", "two")
    user.cli("wait", "--match", "heard two", "server")

    earlier = slurm.running("sleep 700")
    user.cli("restart", "server")
    eventually(lambda: len(user.runs("server")) == 2)
    task = user.shown("server", status="running", attempt=2)
    assert task["job_id"] == user.runs("server")[1] != user.runs("server")[0]
    assert not any(process.is_running() for process in earlier)

    user.cli("kill", "server")
    assert not slurm.running("sleep 700") and outcome(user.show("server"))[:2] == ("killed", "requested")
    assert (
        user.cli("output", "--stdout", "--attempt", "all", "server").stdout == "heard $one 'é'\nheard two\n"
    )

    # Leftovers would hold the allocation.
    user.submit("careless", then=f"{ORPHANS} echo done")
    assert outcome(user.wait("careless")) == ("completed", "exit", 0)
    eventually(lambda: not slurm.jobs("RUNNING,COMPLETING"))
    assert not slurm.running("sleep 700") and not slurm.running("sup.worker.slurm")


@pytest.mark.slow
def test_a_pending_job_is_queued_with_its_reason_and_a_group_bounds_the_submitted(user, slurm):
    slurm.ask("sbatch", "-J", "hog", "--exclusive", "-N2", "--wrap", gate("free"))
    eventually(lambda: slurm.jobs("RUNNING"))
    (user.host.home / "seeds.txt").write_text("a\nb\nc\nd\ne\n")
    batch = ["--each", "seeds.txt", "-g", "sweep", "-j", "2", "--name", "seed-{}", *variables(MISLEADING)]
    user.run(*batch, "echo $SLURM_JOB_ID >> seed-{}.runs; echo {}")
    task = user.detailed("seed-a", "waiting in Slurm: Resources")
    assert task["status"] == "queued" and task["job_id"] and task["node"] is task["started_at"] is None
    user.detailed("seed-b", "waiting in Slurm")
    assert len(slurm.jobs("PENDING")) == len(slurm.calls("sbatch")) == 2
    assert "Resources" in user.cli("show", "seed-a").stdout
    assert "Slurm" in user.cli("resume", "seed-a", code=1).stderr

    user.cli("kill", "seed-a")
    eventually(lambda: [job.id for job in slurm.jobs("CANCELLED")] == [task["job_id"]])
    user.open_gate("free")
    assert user.cli("wait", "-g", "sweep", code=1).stderr.count("killed") == 1
    assert [task["status"] for task in user.tasks("-g", "sweep")].count("completed") == 4
    assert [len(user.runs(f"seed-{seed}")) for seed in "abcde"] == [0, 1, 1, 1, 1]
    assert user.cli("output", "seed-e").stdout == "e\n"


@pytest.mark.slow
def test_sup_itself_keeps_the_order_the_restarts_and_the_limits(user, slurm):
    user.submit("first", then=gate("go"))
    user.submit("second", "--after", "first")
    user.cli("run", "-n", "here", "--after", "second", "true")
    user.submit("flaky", "--restart", "on-failure", then='[ "$(wc -l < flaky.runs)" = 3 ]')
    # It must not have failed before the task after it is submitted.
    user.submit("slow", "--time-limit", "2s", "--sbatch=--hold", then="sleep 1000")
    user.submit("spared", "--after", "slow")
    slurm.ask("scontrol", "release", user.detailed("slow", "waiting in Slurm")["job_id"])
    user.submit(
        "greedy", "--memory", "50M", then="python3 -c 'import time; x = b\"x\" * 10**8; time.sleep(99)'"
    )

    assert outcome(task := user.wait("slow"))[:2] == ("failed", "time_limit") and task["duration"] < 30
    assert outcome(user.wait("spared")) == ("failed", "dependency", None)
    assert outcome(user.wait("greedy"))[:2] == ("failed", "memory")
    assert outcome(task := user.wait("flaky")) == ("completed", "exit", 0) and task["attempt"] == 3
    assert len(set(user.runs("flaky"))) == 3 and user.show("second")["job_id"] is None
    user.open_gate("go")
    user.cli("wait", "first", "second", "here")
    assert len(slurm.calls("sbatch")) == 7 and not user.runs("spared")


@pytest.mark.slow
def test_an_agent_is_prompted_approved_and_checked_but_has_no_tools(user, slurm):
    user.define_agent()
    said = user.run("-n", "helper", "--agent", "scripted", "--keep", "run 'echo in job $SLURM_JOB_ID'")
    assert "none of sup's tools" in said.stderr
    job_id = user.shown("helper", activity="idle")["job_id"]
    assert f"in job {job_id}\n" in user.cli("output", "helper").stdout
    assert user.cli("send", "--wait", "helper", "hello there").stdout == "heard: hello there\n"
    user.cli("send", "helper", "ask 'make clean'")
    user.shown("helper", activity="needs_input")
    assert "make clean" in user.cli("approve", "helper").stdout
    user.cli("wait", "--match", "^once$", "helper")
    user.cli("kill", "helper")
    assert not slurm.running("scripted_agent")
    [trace] = user.home.glob("agent/*.received")
    messages = map(json.loads, trace.read_text().splitlines())
    assert [each["params"]["mcpServers"] for each in messages if each.get("method") == "session/new"] == [[]]

    user.run("-n", "checked", "--agent", "scripted", "--check", noting("check", "test -e made"), "touch made")
    task = user.wait("checked")
    [check_job] = user.runs("check")
    assert task["status"] == "completed" and check_job not in (task["job_id"], job_id)


@pytest.mark.slow
@pytest.mark.parametrize("is_stopped", [False, True])
def test_sup_inside_a_job_starts_no_supervisor_on_the_node(on_login, slurm, is_stopped):
    user = on_login
    commands = [
        "sup tasks",
        "sup run touch nested",
        "sup daemon start",
        "env -u SUP_HOME -u SUP_TASK sup tasks",
    ]
    tries = "; ".join(f"{command}; echo $?" for command in commands)
    user.submit("nosy", then=f"{gate('go')}; {tries}; touch tried; {gate('end')}")
    user.started("nosy")
    if is_stopped:
        user.cli("daemon", "stop")
    user.open_gate("go")
    eventually((user.home / "tried").exists)
    assert not supervisors(slurm.n1) and not supervisors(slurm.n2) and not (user.home / "nested").exists()
    user.open_gate("end")
    user.cli("wait", "nosy")
    assert user.cli("output", "--stdout", "nosy").stdout.split() == ["1"] * len(commands)
    assert user.cli("output", "--stderr", "nosy").stdout.count("Slurm") >= len(commands)


@pytest.mark.slow
def test_a_job_gets_no_variable_of_an_earlier_one_and_needs_no_sbatch_on_its_own_path(on_login):
    def printed(*options):
        return on_login.run("-f", *options, 'echo "$LD_LIBRARY_PATH|$PATH"').stdout

    path = on_login.host.environment["PATH"]
    assert printed("--env=LD_LIBRARY_PATH=/first") == f"/first|{path}\n"
    assert printed() == f"|{path}\n"
    assert printed("--env=PATH=/usr/bin") == "|/usr/bin\n"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a b%j \u00e9", "back\\slash%j"])
def test_the_home_may_have_characters_that_slurm_reads_in_a_files_name(on_login, name):
    home = on_login.home / name
    assert on_login.run("-f", "echo", "hello", env={"SUP_HOME": home}).stdout == "hello\n"
    assert any(home.glob("tasks/1/slurm.1.*"))


@pytest.mark.slow
def test_the_ready_command_is_tried_in_the_job(user):
    line = 'test -e "up-$SLURM_JOB_ID"'
    user.run("--name", "db", "--ready-cmd", line, 'touch "up-$SLURM_JOB_ID"; sleep 600')
    user.cli("wait", "db", "--ready")
    user.cli("kill", "db")


@pytest.mark.slow
def test_an_agents_own_rules_are_read_on_its_node(user):
    user.define_agent()
    config = user.home / ".config/sup/config.toml"
    agent = shlex.join(json.loads(config.read_text().partition("=")[2]))
    settings = """'{"permission": {"job'$SLURM_JOB_ID'": "deny"}}'"""
    command = ["sh", "-c", f"case $1 in acp) exec {agent};; *) echo {settings};; esac", "sh", "acp"]
    config.write_text(f"agents.opencode.command = {json.dumps(command)}\n")
    user.run("-n", "ruled", "--agent", "opencode", "run 'printenv OPENCODE_PERMISSION'")
    assert f'"job{user.wait("ruled")["job_id"]} *": "deny"' in user.cli("output", "ruled").stdout
