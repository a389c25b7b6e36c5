"""Wording Slurm's commands, reading what they print, and giving a task the variables of its job."""

import math
import shlex

import pytest

from sup.supervisor.daemon.runners.slurm import commands
from sup.supervisor.daemon.runners.slurm.commands import Config, Entry, SlurmReply
from sup.worker.slurm.worker import job_environment

NAME = "sup-7-0123456789ab"


def test_a_job_has_its_name_and_output_and_the_users_options_come_last():
    argv = commands.sbatch(["-Jmine"], NAME, "/home/100%j/out")
    assert (argv[0], argv[-1]) == ("sbatch", "-Jmine")
    assert {"--parsable", f"--job-name={NAME}", "--output=/home/100%%j/out"} <= set(argv)


def test_the_script_quotes_every_word():
    odd = "a 'b' \"$c\" `d`\n#SBATCH --requeue"
    first, _, rest = commands.script(["/my python", odd, ""], {"X": odd}).partition("\n")
    assert first == "#!/bin/sh"
    assert shlex.split(rest) == ["export", f"X={odd}", "exec", "/my python", odd, ""]


def test_slurm_gets_no_secret_and_no_variable_that_steers_its_commands():
    needed = {"PATH": "/bin", "HOME": "/home/u", "SLURM_CONF": "/slurm.conf"}
    others = dict.fromkeys(("API_KEY", "SUP_TOKEN", "SBATCH_WAIT", "SQUEUE_PARTITION", "SLURM_CLUSTERS"), "1")
    assert commands.variables_for_slurm(needed | others) == needed


def test_each_attempt_has_a_name_that_is_found_in_the_queue_and_hides_the_token():
    names = {commands.job_name(7, token, attempt) for token in ("c0ffee", "decade") for attempt in (1, 2)}
    assert len(names) == 4 and commands.job_name(7, "c0ffee", 1) in names and "c0ffee" not in str(names)
    assert (
        set(commands.read_queue("".join(f"1|{name}|RUNNING|0|n1|N/A|0|None||\n" for name in names))) == names
    )


@pytest.mark.parametrize(
    ("exit_code", "output", "id"),
    [
        (0, "42\n", "42"),
        (0, "42;cluster\n", "42"),
        (0, "You have 9 hours left\nSubmitted batch job 42\n", "42"),
        (0, "9 hours left\n", None),
        (0, "", None),
        (1, "42\n", None),
    ],
)
def test_the_id_is_read_from_an_sbatch_that_succeeded(exit_code, output, id):
    assert commands.read_job_id(SlurmReply(exit_code, output, "")) == id


@pytest.mark.parametrize(
    ("exit_code", "errors", "is_refusal"),
    [
        (1, "Invalid partition name specified", True),
        (1, "Requested node configuration is not available", True),
        (255, "sbatch: unrecognized option '--gpu-count'", True),
        (1, "Socket timed out on send/recv operation", False),
        (1, "Unable to contact slurm controller (connect failure)", False),
        (1, "Zero Bytes were transmitted or received", False),
        (1, "Communication connection failure", False),
        (1, "Unexpected message received", False),
        (1, "Slurm backup controller in standby mode", False),
        (1, "Rate limit exceeded, please retry later", False),
        (1, "Resource temporarily unavailable", False),
        (1, "Protocol authentication error", False),
        (1, "MaxJobCount limit reached", False),
        (1, "The partition is temporarily closed", True),
        (1, " \n", False),
        (-1, "cannot run sbatch: Too many open files", False),
        (0, "sbatch: warning: the account is nearly used up", False),
    ],
)
def test_only_a_reason_that_would_come_again_is_a_refusal(exit_code, errors, is_refusal):
    assert SlurmReply(exit_code, "", errors).is_refusal == is_refusal


def test_slurms_words_become_one_short_line():
    assert SlurmReply(1, "", "one\ntwo\n").words == "one; two"
    assert len(SlurmReply(1, "", "x" * 5000).words) <= 1000


def test_one_users_jobs_are_listed_in_every_state_and_cancelled_by_id():
    assert {"--noheader", "--all", "--states=all", "--user=7"} <= set(commands.squeue(7))
    assert commands.scancel(7, ["1", "2"]) == ["scancel", "--quiet", "--user=7", "1", "2"]


@pytest.mark.parametrize(
    ("state", "exit_code", "nodes", "reason", "signal"),
    [
        ("PENDING", "0", "", "ReqNodeNotAvail, UnavailableNodes:n[1-2] | a note", 0),
        ("RUNNING", "", "n[1,3]", "None", 0),
        # Slurm 22.05 prints a wait status, and later releases print a code and a signal.
        ("FAILED", "768", "n1", "NonZeroExitCode", 0),
        ("FAILED", "35072", "n1", "NonZeroExitCode", 0),
        ("FAILED", "139", "n1", "JobLaunchFailure", 11),
        ("FAILED", "4021", "n1", "JobLaunchFailure", 53),
        ("FAILED", "137:0", "n1", "NonZeroExitCode", 0),
        ("FAILED", "0:9", "n1", "RaisedSignal:9(Killed)", 9),
    ],
)
def test_the_fields_that_are_asked_for_are_read(state, exit_code, nodes, reason, signal):
    values = dict(JobID="42", Name=NAME, State=state, exit_code=exit_code, NodeList=nodes, Reason=reason)  # noqa: C408
    values |= {"PreemptTime": "N/A", "RestartCnt": "2", "STDOUT": "/tasks/7/slurm.1"}
    fields = [field.split(":") for field in commands.squeue(7)[-1].removeprefix("--Format=").split(",")]
    line = "".join(values[name] + suffix for name, suffix in fields)
    entry = Entry("42", state, signal, nodes, "" if reason == "None" else reason, 2)
    assert commands.read_queue(line + "\n") == {NAME: [entry]}


def test_doubles_are_kept_and_other_lines_are_left_out():
    names = [NAME, "mine", f"my-{NAME}", "a|b", NAME]
    listing = "Welcome\n" + "".join(
        f"{id}|{name}|PENDING|0||N/A|0|None|/out|\n" for id, name in enumerate(names)
    )
    assert commands.read_queue(listing) == {NAME: [Entry("0", "PENDING"), Entry("4", "PENDING")]}


@pytest.mark.parametrize("name", ["train", "a|b", "", "sup-8-abc"])
def test_a_job_is_known_by_its_output_whatever_its_name(name):
    listing = f"1|{name}|PENDING|0||N/A|0|a | b|/my|home/tasks/7/slurm.1.{NAME}|\n"
    assert commands.read_queue(listing) == {NAME: [Entry("1", "PENDING", reason="a | b")]}


@pytest.mark.parametrize(
    ("first_line", "will_pass"),
    [
        ("QOSMaxSubmitJobPerUserLimit", True),
        ("AssocGrpSubmitJobsLimit", True),
        ("MaxSubmitJobsPerAccount", True),
        ("Batch job submission failed: Required partition not available (inactive or drain)", True),
        ("Batch job submission failed: System submissions disabled", True),
        ("QOSMaxWallDurationPerJobLimit", False),
        ("invalid partition specified: MaxSubmitJobs", False),
    ],
)
def test_a_refusal_that_will_pass_is_told_from_a_lasting_one(first_line, will_pass):
    errors = f"sbatch: error: {first_line}\nsbatch: error: Job violates accounting/QOS policy (job submit limit, ...)"
    reply = SlurmReply(1, "", errors)
    assert (reply.is_deferral, reply.is_refusal) == (will_pass, not will_pass)


def test_only_a_final_state_is_over():
    over = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
    others = """COMPLETING CONFIGURING EXPEDITING PENDING REQUEUED REQUEUE_FED REQUEUE_HOLD RESIZING RESV_DEL_HOLD
        REVOKED RUNNING SIGNALING SPECIAL_EXIT STAGE_OUT STOPPED SUSPENDED NOT_INVENTED_YET"""
    assert [state for state in f"{over} {others}".split() if Entry("1", state).is_over] == over.split()


@pytest.mark.parametrize(
    ("output", "config"),
    [
        ("", Config(30, 300)),
        ("KillOnBadExit = 1\nKillWait        = 5 sec\nMinJobAge       = 20 sec\n", Config(5, 20)),
        ("KillWait = 0 sec\nMinJobAge = 0 sec\n", Config(0, math.inf)),
    ],
)
def test_the_settings_are_read(output, config):
    assert commands.read_config(output) == config


def variables(text):
    return dict(word.split("=") for word in text.split())


@pytest.mark.parametrize(
    ("stored", "given", "node", "result"),
    [
        ("A=1 HOSTNAME=login", "", "HOSTNAME=n1 SLURM_JOB_ID=2", "A=1 HOSTNAME=n1 SLURM_JOB_ID=2"),
        ("PATH=/mine PWD=/work", "", "PATH=/bin PWD=/ SHLVL=1 _=python LC_CTYPE=C", "PATH=/mine PWD=/work"),
        ("", "TMPDIR=/mine", "TMPDIR=/tmp", "TMPDIR=/mine"),
        ("", "SLURM_JOB_ID=1 CUDA_VISIBLE_DEVICES=0", "SLURM_JOB_ID=2 CUDA_VISIBLE_DEVICES=3", None),
        ("ROCR_VISIBLE_DEVICES=0", "ZE_AFFINITY_MASK=0", "ROCR_VISIBLE_DEVICES=3 ZE_AFFINITY_MASK=3", None),
        ("SLURM_HINT=nomultithread", "", "SLURM_JOB_ID=2", "SLURM_HINT=nomultithread SLURM_JOB_ID=2"),
        ("", "SLURM_ARRAY_TASK_MAX=9", "SLURM_ARRAY_TASK_MAX=3", "SLURM_ARRAY_TASK_MAX=9"),
        # These two were queued from inside another job.
        ("SLURM_JOB_ID=1 SLURM_NTASKS=8 CUDA_VISIBLE_DEVICES=0", "", "SLURM_JOB_ID=2", None),
        ("SLURM_JOB_ID=1 SLURM_CONF=/c A=1", "", "SLURM_JOB_ID=2", "SLURM_JOB_ID=2 SLURM_CONF=/c A=1"),
    ],
)
def test_the_jobs_variables_are_laid_over_the_stored_ones(stored, given, node, result):
    """A result of None stands for the node's variables alone."""
    stored, given = variables(f"{stored} {given}"), variables(given)
    assert job_environment(stored, given, variables(node), ["PATH", "SLURM_CONF"]) == variables(
        result or node
    )


@pytest.mark.parametrize(("on_node", "result"), [("/tmp", "/mine"), ("/scratch/7", "/scratch/7")])
def test_the_users_tmpdir_gives_way_only_to_one_that_the_site_has_made(on_node, result):
    assert job_environment({"TMPDIR": "/mine"}, {}, {"TMPDIR": on_node}, []) == {"TMPDIR": result}
