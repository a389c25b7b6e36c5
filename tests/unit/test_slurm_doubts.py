"""Deciding when to submit a Slurm job again, and when its exit record cannot be taken at its word."""

import pytest

from sup.protocol.errors import SupError
from sup.protocol.messages.reports import Ending, Report, SlurmReport
from sup.protocol.sbatch import read_sbatch
from sup.protocol.task import Reason
from sup.supervisor.daemon.runners.slurm import endings
from sup.supervisor.daemon.runners.slurm.commands import Config, Entry, SlurmReply
from sup.supervisor.daemon.runners.slurm.job import Submissions


def record(exit_code=0, has_steps=True):
    slurm = SlurmReport(job_id="1", node="n1", segments={}, has_steps=has_steps)
    ending = Ending(Reason.EXIT, None, exit_code=exit_code)
    return Report(token="t", count=1, worker=(1, 1), ending=ending, slurm=slurm)


@pytest.mark.parametrize("exit_code", [0, 143])
@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("CANCELLED", Reason.REQUESTED),
        ("TIMEOUT", Reason.TIME_LIMIT),
        ("PREEMPTED", Reason.PREEMPTED),
        ("NODE_FAIL", Reason.LOST),
        ("COMPLETED", Reason.EXIT),
        ("FAILED", Reason.EXIT),
        ("OUT_OF_MEMORY", Reason.EXIT),
    ],
)
def test_slurm_overrules_the_record_of_a_job_with_several_nodes(exit_code, state, reason):
    assert endings.with_record(record(exit_code), Entry("1", state), "", None).reason == reason


def test_only_such_a_record_waits_while_its_job_is_completing():
    completing = Entry("1", "COMPLETING")
    assert endings.patience_for_word(record(has_steps=False), completing, False) == 0
    assert endings.patience_for_word(record(137, has_steps=False), completing, False) == 20
    assert endings.patience_for_word(record(), completing, False) == 300
    assert endings.patience_for_word(record(), completing, True) == 20
    assert endings.patience_for_word(record(), None, False) == 20


@pytest.mark.parametrize("name", ["standby", "temporary", "communications"])
def test_the_users_own_words_do_not_make_a_refusal_pass_for_trouble(name):
    submissions = Submissions(count=1)
    submissions.note_failure(SlurmReply(1, "", f"sbatch: error: invalid partition specified: {name}"))
    assert name in submissions.refusal and not submissions.is_another_due(False, 0, Config())


@pytest.mark.parametrize(
    ("submissions", "had_id", "is_due"),
    [
        (Submissions(), False, False),
        (Submissions(count=9), False, True),
        (Submissions(known_at=0), False, True),
        (Submissions(count=1, known_at=900), True, True),
        (Submissions(count=1, known_at=700), True, False),
        (Submissions(count=5, known_at=900), True, False),
    ],
)
def test_a_missing_job_is_submitted_again_unless_it_may_have_been_cancelled(submissions, had_id, is_due):
    assert submissions.is_another_due(had_id, 1000, Config()) == is_due


@pytest.mark.parametrize("given", [4, ["-c", 4], b"-c4"])
def test_options_that_are_not_text_are_refused(given):
    with pytest.raises(SupError, match="a list of strings"):
        read_sbatch(given)
