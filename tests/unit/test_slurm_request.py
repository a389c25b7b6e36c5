"""Finding a job's script, reading its lines, and laying them below the variables and the options."""

import signal
import subprocess
from dataclasses import replace

import pytest

from sup.protocol.errors import SupError
from sup.protocol.job_script import Script, check_can_run, script_of, scripts_named_in
from sup.protocol.jobspec import JobSpec
from sup.protocol.kept_script import script_to_keep, with_script_copied
from sup.protocol.sbatch import Option
from sup.protocol.sbatch_calls import leaves_a_job
from sup.protocol.slurm_checks import with_request_checked
from sup.protocol.slurm_request import SlurmRequest, request_of
from sup.supervisor.client.arrays import read_array
from sup.worker.slurm.steps import names_srun


def asked(lines="", variables=None, **options):
    spec = JobSpec(command=["./job"], cwd="/", **options)
    script = Script("job", "#!/bin/sh\n" + lines.replace("@", "#SBATCH "))
    return " ".join(request_of(spec, script, variables or {}).words_for(spec))


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("@-N 2 # two\n\n  # more\n@--qos long\r\n", "-N2 --qos=long"),
        ("#@-N2\n @-N3\n#SBATCH-N4\necho\n@-N5", "-N4"),
        ("@--comment='a # b' -C x\\ y", "--comment=a # b -Cx y"),
        (
            "@-o x --err=y --open-mode=truncate --export=ALL -i /dev/null --requeue -J name",
            "--requeue -Jname",
        ),
    ],
)
def test_lines_are_read_as_sbatch_reads_them(lines, words):
    assert asked(lines) == words


@pytest.mark.parametrize(
    ("lines", "variables", "options", "words"),
    [
        ("@-t 1", {"SBATCH_TIMELIMIT": "2"}, {}, "--time=2"),
        ("@-t 1", {"SBATCH_TIMELIMIT": "2"}, {"time_limit": 7200, "grace": 61}, "--time=120"),
        ("@--time-min=1", {}, {"time_limit": 61, "sbatch": ["-t9"]}, "--time-min=1 -t9"),
        ("@-p a", {"SBATCH_PARTITION": "b"}, {"sbatch": ["-pc"]}, "--partition=b -pc"),
        ("@--mem-per-cpu=1G --mem-bind=local", {}, {"memory": 2**30 + 1}, "--mem-bind=local --mem=1025M"),
        ("", {}, {"memory": 2**30, "sbatch": ["--mem-per-cpu=2G"]}, "--mem-per-cpu=2G"),
        ("@--requeue", {"SBATCH_NO_REQUEUE": "1"}, {}, "--no-requeue"),
        ("@--export=NONE", {"SBATCH_EXPORT": "NIL"}, {"sbatch": ["--export=ALL"]}, ""),
        ("", {"SBATCH_EXCLUSIVE": "", "SBATCH_WAIT": "0", "SLURM_CLUSTERS": ""}, {}, "--exclusive"),
        ("@--gpus-per-node=2", {}, {"gpus": 1, "sbatch": ["--gres=gpu:1"]}, "--gres=gpu:1"),
        ("@-G2 --gres=gpu:a:2,disk:9", {}, {"gpus": 1, "sbatch": ["--gres=gpu:1"]}, "--gres=gpu:1,disk:9"),
        ("@-a 1-9", {}, {"env": {"SLURM_ARRAY_TASK_ID": "4"}}, "--array=4"),
    ],
)
def test_a_higher_layer_prevails(lines, variables, options, words):
    assert asked(lines, variables, **options) == words


@pytest.mark.parametrize(
    ("lines", "variables", "words"),
    [
        ("@-D /x", {}, "-D (--chdir) in the #SBATCH lines of job: use --cwd"),
        ("@-N1\n@hetjob", {}, "'hetjob' is none"),
        ("@--comment 'open", {}, "line 2 of job"),
        ("@--array=1-2", {}, "makes a batch"),
        ("#PBS -l nodes=2", {}, "--ignore-pbs"),
        ("", {"SLURM_CLUSTERS": "other"}, "--env SLURM_CLUSTERS="),
        ("", {"SBATCH_WAIT": "yes"}, "use -f"),
    ],
)
def test_what_cannot_be_honoured_is_refused(lines, variables, words):
    with pytest.raises(SupError) as raised:
        asked(lines, variables)
    assert words in raised.value.message


@pytest.mark.parametrize(
    ("command", "counts"),
    [
        (["./job", "x"], True),
        (["bash", "-eu", "job"], True),
        (["python3", "-u", "job"], True),
        (["bash", "-c", "A='b c' ./job>log; echo 'open"], True),
        (["bash", "-c", "true && ./job"], False),
        (["cat", "job"], False),
        (["job"], False),
    ],
)
def test_only_the_script_that_a_command_begins_with_counts(tmp_path, command, counts):
    (tmp_path / "job").write_text("#!/bin/sh\n#SBATCH -N2\n")
    (tmp_path / "job").chmod(0o700)
    assert bool(script_of(command, str(tmp_path), "/nowhere")) == counts
    assert len(scripts_named_in(command, str(tmp_path))) == 1
    spec = with_request_checked(JobSpec(command=command, cwd=str(tmp_path), sbatch=[]), {"PATH": "/nowhere"})
    assert (("write ./job" if command == ["job"] else "do not count") in str(spec.notices)) != counts


@pytest.mark.parametrize(
    ("text", "indexes", "limit"),
    [("3", [3], 0), ("0-15:4%2", [0, 4, 8, 12], 2), ("6,0,5-7", [0, 5, 6, 7], 0)],
)
def test_an_array_gives_its_indexes_and_its_limit(text, indexes, limit):
    assert read_array(Option(f"--array={text}")) == (text, indexes, limit)


@pytest.mark.parametrize("text", ["", "x", "3-1", "1-3:0", "1,", "1%", "1%2%3", "-1", "0-999999999"])
def test_a_wrong_array_is_refused(text):
    with pytest.raises(SupError):
        read_array(Option(f"--array={text}"))


def test_a_script_is_found_after_a_cd_and_outranks_the_settings_counts(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/job.sh").write_text("#!/bin/sh\n#SBATCH --gpus=4 -c 8\n")
    defaults = ["--gres=gpu:1,nvme:1", "--cpus-per-gpu=4"]
    for line in ("cd sub && ./job.sh", 'bash "$PWD/sub/job.sh"'):
        job = JobSpec(command=["bash", "-c", line], cwd=str(tmp_path), sbatch=[], default_sbatch=defaults)
        words = request_of(job, script_of(job.command, job.cwd, None), {}).words_for(job)
        assert words == ["--gres=nvme:1", "--gpus=4", "-c8"]
    unseen = replace(job, command=["bash", "-c", "$WORK/job.sh"])
    assert "does not find $WORK/job.sh" in with_request_checked(unseen, {}).notices[0]


def test_a_job_that_only_submits_another_is_refused(tmp_path):
    (tmp_path / "job").write_text("#!/bin/sh\nsbatch next\n")
    for command in (["sh", "job"], ["sh", "-c", "make && sbatch next"]):
        with pytest.raises(SupError, match="add --wait"):
            with_request_checked(JobSpec(command=command, cwd=str(tmp_path), sbatch=[]), {})
    with pytest.raises(SupError, match="only the `sbatch`"):
        with_request_checked(JobSpec(command=["sbatch", "job.sh"], cwd="/", sbatch=[]), {})


@pytest.mark.parametrize(
    ("given", "number", "submitted"),
    [
        ("--signal=SIGUSR1@90", signal.SIGUSR1, f"--signal=B:{int(signal.SIGURG)}@90"),
        ("--sig=R:15", signal.SIGTERM, f"--signal=RB:{int(signal.SIGURG)}"),
        ("--signal=B:USR1@90", None, "--signal=B:USR1@90"),
        ("--signal=typo", None, "--signal=typo"),
    ],
)
def test_a_warning_for_the_ranks_goes_through_the_worker(given, number, submitted):
    request = SlurmRequest([Option(given)])
    assert (request.warning_for_ranks, request.with_relayed_warning().options) == (
        number,
        [Option(submitted)],
    )


def test_only_the_named_signal_shortly_before_the_end_is_a_warning_of_the_limit():
    request = SlurmRequest([Option("--signal=B:USR1@600")])
    assert request.is_warning(signal.SIGUSR1, 700)
    assert not request.is_warning(signal.SIGUSR1, 3600) and not request.is_warning(signal.SIGUSR2, 1)


@pytest.mark.parametrize(
    ("command", "text", "is_executable", "words"),
    [
        (["./job"], "#!/bin/sh\n", False, "chmod"),
        (["sh", "-c", "cd x && A=1 ./job | tee"], "#!/bin/sh\n", False, "chmod"),
        (["./job"], "#!/usr/bin/python3\r\n", True, "Windows"),
        (["bash", "-e", "./job"], "#SBATCH -N2\r\n", False, "Windows"),
        (["./job"], "#SBATCH -N2\n", True, "no interpreter"),
    ],
)
def test_a_script_that_would_fail_on_the_node_is_refused_at_once(command, text, is_executable, words):
    script = Script("./job", text, is_executable)
    check_can_run(script, ["python3", "./job"])
    with pytest.raises(SupError, match=words):
        check_can_run(script, command)


@pytest.mark.parametrize(
    ("line", "submits"),
    [
        ("sbatch $0", True),
        ("true && command sbatch tidy.sh", False),
        ("trap 'sbatch $0' USR1", True),
        ("if [ $# = 0 ]; then :; else /usr/bin/sbatch $0; fi", True),
        ('echo "usage (sbatch job.sh N)"', False),
        ("[ -e done ] || id=$(sbatch --parsable next.sh)", True),
        ("sbatch --time=5 \\\n  --wait next.sh", False),
        ("# usage: cd here; sbatch job.sh", False),
        ("echo run it with sbatch job.sh", False),
        ('echo "when done, do sbatch a; sbatch b, or \\`sbatch c\\`"', False),
        ("echo 'next:\n  sbatch a' $(date) then sbatch b", False),
        ("cat <<-'EOF' >&2\nIt's run so:\n  sbatch job\n\tEOF", False),
        ("cat <<EOF\nIt's\nEOF\nsbatch 'a'", True),
        ("cat <<EOF | sbatch\ntrain\nEOF", True),
        ("sbatch --wait <<EOF\ntrain\nEOF", False),
        ('# It\'s next.\necho "id #$(sbatch "$next")"', True),
        ('id="$(sbatch -J "a b" --wait)"', False),
        ("sbatch a; sbatch --wait b", True),
        ("for x in 1 2; do LR=$x sbatch a; done", True),
        ("ls *.sh | xargs -n 1 sbatch", True),
        ("case $1 in\n  a) sbatch a;;\nesac", True),
        ("bash -c 'sbatch a'", True),
        ("n=$((1<<bits))\nsbatch a", True),
        ("sbatch --version; which sbatch; SUBMIT=/usr/bin/sbatch", False),
        ('if [ -z "$SLURM_JOB_ID" ]; then\n  exec sbatch "$0"\nfi', False),
        ('[[ -z "${SLURM_JOB_ID:-}" ]] && exec sbatch "$0"', False),
        ('if [ -z "$SLURM_JOB_ID" ]; then exit; else sbatch next; fi', True),
    ],
)
def test_a_script_that_submits_a_job_of_its_own_is_known(line, submits):
    assert leaves_a_job(f"#!/bin/sh\n{line}\n") == submits


def test_shell_code_is_looked_at_whenever_it_is_read(tmp_path):
    (tmp_path / "job").write_text("sbatch = 1\n")
    job = JobSpec(command=["python3", "job"], cwd=str(tmp_path), sbatch=[])
    assert with_request_checked(job, {}) == job
    with pytest.raises(SupError, match="add --wait"):
        script_to_keep(replace(job, command=["sh", "job"]), {})


def test_a_script_without_a_first_comment_is_kept_whole(tmp_path):
    (tmp_path / "a.sbatch").write_text("exit 3\n")
    job = with_request_checked(JobSpec(command=["sh", "a.sbatch"], cwd=str(tmp_path), sbatch=[]), {})
    assert subprocess.call(with_script_copied(job, {}, str(tmp_path)).command, cwd=tmp_path) == 3


def test_an_array_that_would_not_count_is_refused(tmp_path):
    (tmp_path / "job").write_text("#!/bin/sh\n#SBATCH --array=0-3\n")
    job = JobSpec(command=["bash", "-c", "module load x && ./job"], cwd=str(tmp_path), sbatch=[])
    with pytest.raises(SupError, match="has --array"):
        with_request_checked(job, {})
    for line in ("sbatch --wait ./job", "cp ./job log; true"):
        assert with_request_checked(replace(job, command=["bash", "-c", line]), {}).notices


def submitted_and_edited(folder, command, text, **options):
    (folder / "task").mkdir()
    (script := folder / "job").write_text(text)
    script.chmod(0o700)
    spec = with_request_checked(JobSpec(command=command, cwd=str(folder), sbatch=[], **options), {})
    assert with_script_copied(spec, {}, str(folder / "task"))
    script.write_text(f"{text}echo edited\n")
    return with_script_copied(spec, {}, str(folder / "task")).command


@pytest.mark.parametrize(
    "command",
    [["./job", "job"], ["sh", "-e", "job", "job"], ["sh", "-c", "cd . && A='; job ' sh j'o'b job|cat"]],
)
def test_a_job_script_runs_as_it_was_submitted(tmp_path, command):
    text = "#!/usr/bin/env sh\n#SBATCH -N1\necho ${1?usage: $0 X} | awk -F, '{print $0}'\n"
    command = submitted_and_edited(tmp_path, command, text)
    assert subprocess.check_output(command, cwd=tmp_path) == b"job\n"


@pytest.mark.parametrize(
    ("command", "line", "after"),
    [
        (["./job"], "cd $(dirname $0)", []),
        (["python3", "job"], "import sibling", []),
        (["./job"], "true", ["task_1"]),
        (["sh", "-c", "./job 1 && ./job 2"], "true", []),
    ],
)
def test_an_edited_script_for_which_no_copy_can_stand_in_does_not_start(tmp_path, command, line, after):
    with pytest.raises(SupError, match="has changed since"):
        submitted_and_edited(tmp_path, command, f"#!/bin/sh\n#SBATCH -N1\n{line}\n", after=after)
    assert "edited" in (tmp_path / "job").read_text()


@pytest.mark.parametrize(("line", "has_steps"), [("./job", True), ("a; srun b", True), ("./misrun", False)])
def test_an_srun_is_expected_before_it_is_seen(tmp_path, line, has_steps):
    (tmp_path / "job").write_text("#!/bin/sh\nprepare\nsrun train\n")
    assert names_srun(JobSpec(command=["sh", "-c", line], cwd=str(tmp_path)), {}) == has_steps
