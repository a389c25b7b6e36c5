"""Reading the options of `--sbatch`."""

import pytest

from sup.protocol.errors import SupError
from sup.protocol.sbatch import check_sbatch, read_sbatch

# Each has the letter that sbatch gives it, if any.
REFUSED = {
    "chdir": "D", "clusters": "M", "dependency": "d", "export": "", "export-file": "", "get-user-env": "", "help": "h",
    "quiet": "Q", "test-only": "", "usage": "", "version": "V", "wait": "W", "workdir": "", "wrap": "",
    "autocomplete": "", "external": "", "gid": "", "input": "i", "uid": "",
}  # fmt: skip
# These are the other options in the manual of sbatch.
ALLOWED = """
account acctg-freq batch bb bbf begin cluster-constraint comment consolidate-segments constraint container container-id
contiguous core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot distribution exclude
exclusive extra extra-node-info gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint
hold ignore-pbs kill-on-invalid-dep licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu
mem-update mincpus network nice no-kill no-requeue nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu
ntasks-per-node ntasks-per-socket oom-kill-step overcommit oversubscribe parsable partition prefer priority profile
propagate qos reboot requeue reservation resources resv-ports runtime segment signal sockets-per-node spread-job
spread-segments stepmgr switches thread-spec threads-per-core time time-min tmp tres-bind tres-per-task use-min-nodes
verbose wait-all-nodes wckey
"""


def refusal(given):
    with pytest.raises(SupError) as raised:
        read_sbatch(given)
    return raised.value.message


@pytest.mark.parametrize(("name", "letter"), REFUSED.items())
def test_an_option_is_refused_in_every_spelling_and_place(name, letter):
    named = [f"--{name}", f"--{name}=x", f"--{name} x", f"--{name}=", f"'--{name}'", f'-"-{name}"']
    if letter:
        named += [f"-{letter}", f"-{letter}x", f"-{letter} x", f"-H{letter}", f"-vsO{letter}x", f"-{letter}H"]
    for before in ("", "-p gpu", "--exclusive", "--comment", "-k"):
        for spelling in named:
            message = refusal(f"{before} {spelling} -c 4")
            assert "cannot take" in message and f"--{name}" in message, (before, spelling)
    for prefix in (name[:length] for length in range(1, len(name))):
        for spelling in (f"--{prefix}", f"--{prefix}=x", f"--{prefix} x"):
            assert f"cannot take --{prefix}" in refusal(spelling)


def test_the_other_options_pass():
    for name in ALLOWED.split():
        assert read_sbatch(f"--{name} --{name} x --{name}=y") == [f"--{name}", f"--{name}=x", f"--{name}=y"]
    for letter in "ABbCcFGLmNnpqStwx":
        assert read_sbatch(f"-{letter} 1 -{letter}2") == [f"-{letter}1", f"-{letter}2"]


@pytest.mark.parametrize(
    ("given", "options"),
    [
        ("", []),
        ("-p gpu\t-c4\n--gres=gpu:1", ["-pgpu", "-c4", "--gres=gpu:1"]),
        ("-HOsvp gpu", ["-H", "-O", "-s", "-v", "-pgpu"]),
        ("-a 1-9 -J x --err e --export ALL", ["-a1-9", "-Jx", "--err=e", "--export=ALL"]),
        ("-k -koff -Hk", ["-k", "-koff", "-H", "-k"]),
        # A value may look like a refused option.
        ("-pdebug -p -a --comment=--wrap", ["-pdebug", "-p-a", "--comment=--wrap"]),
        ("""--comment 'a  "b"' -C "x|y" -A a\\ b""", ['--comment=a  "b"', "-Cx|y", "-Aa b"]),
        ("--comment '' --extra #1", ["--comment=", "--extra=#1"]),
        ("--comment $HOME;`id`*", ["--comment=$HOME;`id`*"]),
        (["--comment", "it's one word"], ["--comment=it's one word"]),
    ],
)
def test_each_option_becomes_one_word_and_stays_so(given, options):
    assert read_sbatch(given) == options == check_sbatch(options)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("job.sh", "'job.sh' is none"),
        ("-H job.sh", "'job.sh' is none"),
        ("--mem=1G job.sh", "'job.sh' is none"),
        ("-n 1 : -n 2", "':' is none"),
        ("-- job.sh", "'--' is none"),
        ("-", "'-' is none"),
        ("''", "'' is none"),
        ("-Hp", "-p in --sbatch needs a value"),
        ("-p ''", "-p in --sbatch needs a value"),
        ("--comment 'open", "no closing quotation"),
        ("--comment \\", "no escaped character"),
        ("--comment=a\0b", "no NUL"),
        pytest.param(["--comment=" + "x" * 16384], "at most 16384", id="long"),
        ("--dep=afterok:1", "--dep (--dependency): use --after"),
        ("--array", "--array in --sbatch needs a value"),
    ],
)
def test_a_refusal_names_its_cause(given, words):
    assert words in refusal(given)


def test_nothing_is_dropped_from_a_long_line_of_short_words():
    assert "at most" in refusal("-H" + " " * 20000 + "-p gpu")


def test_a_value_without_a_name_is_no_option():
    assert "only options" in refusal("--=x")
