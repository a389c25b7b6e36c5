"""Which of Slurm's commands is called when, on a clock that only the test moves."""

import itertools
import random
from types import SimpleNamespace

import pytest

from sup.supervisor.daemon.runners.slurm import controller
from sup.supervisor.daemon.runners.slurm.commands import Config, Entry, SlurmCall, SlurmReply
from sup.worker.system import loop

DOWN = SlurmReply(1, "", "Unable to contact slurm controller")
FULL = SlurmReply(1, "", "sbatch: error: QOSMaxSubmitJobPerUserLimit")
# A power of two keeps the sums of times exact.
CALL_TIME = 1 / 64


class Job:
    def __init__(self, number, kind):
        self.kind, self.deferrals = kind, []
        self.hear_deferred = self.deferrals.append
        self.name = f"sup-{number}-abc"
        self.config = None
        self.outcomes, self.listings, self.troubles, self.cancellations = [], [], [], 0
        self.hear_submitted, self.hear_trouble = self.outcomes.append, self.troubles.append

    def submission(self, config):
        self.config = config
        return SlurmCall(["sbatch", self.name])

    def hear_queue(self, entries, config):
        self.listings.append(entries)

    def hear_cancelled(self):
        self.cancellations += 1


class Bed:
    """Is the loop, the clock and Slurm. A program that is in `failures` does nothing, and has that outcome."""

    def __init__(self):
        self.now = 0.0
        self.calls, self.queue, self.failures, self.timers = [], {}, {}, {}
        self.call_time = CALL_TIME
        self._is_calling = False
        self._numbers = itertools.count(1)
        self.pace = controller.Pace()
        self.controller = controller.Controller(self, self._call, self.pace)

    def schedule(self, deadline, callback):
        self.timers[ticket := object()] = (deadline, callback)
        return ticket

    def unschedule(self, ticket):
        del self.timers[ticket]

    def run(self, seconds):
        end = self.now + seconds
        while due := [ticket for ticket, (deadline, _) in self.timers.items() if deadline <= end]:
            self.now, callback = self.timers.pop(min(due, key=lambda ticket: self.timers[ticket][0]))
            callback()
        self.now = end

    def submit(self, to=None, kind=()):
        job = Job(next(self._numbers), kind)
        (to or self.controller).track(job)
        (to or self.controller).submit(job)
        return job

    def programs(self):
        return [argv[0] for _, argv in self.calls]

    def pauses(self):
        """Those from the end of each call to the start of the next."""
        return [
            later - earlier - self.call_time for (earlier, _), (later, _) in itertools.pairwise(self.calls)
        ]

    def _call(self, command, done):
        def finish():
            self._is_calling = False
            done(self.failures.get(command.argv[0]) or SlurmReply(0, self._answer(*command.argv), ""))

        assert not self._is_calling, "two calls at once"
        self._is_calling = True
        self.calls.append((self.now, command.argv))
        self.schedule(self.now + self.call_time, finish)

    def _answer(self, program, *arguments):
        if program == "sbatch":
            self.queue[id := str(len(self.queue) + 1)] = [arguments[0], "PENDING"]
            return id
        if program == "scancel":
            for id in filter(str.isdecimal, arguments):
                self.queue[id][1] = "CANCELLED"
            return ""
        if program == "squeue":
            return "".join(
                f"{id}|{name}|{state}|0||N/A|0|None||\n" for id, (name, state) in self.queue.items()
            )
        return "KillWait = 7 sec\n"


@pytest.fixture
def bed(monkeypatch):
    bed = Bed()
    for module in (controller, loop):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: bed.now))
    return bed


def test_queries_back_off_from_2_to_60_seconds_and_a_new_job_starts_that_afresh(bed):
    for first_calls in (["scontrol", "sbatch"], ["sbatch"]):
        bed.calls.clear()
        job = bed.submit()
        bed.run(200)
        assert bed.programs() == first_calls + ["squeue"] * 8
        assert bed.pauses()[-8:] == [2, 2, 4, 8, 16, 32, 60, 60]
        assert job.config == Config(kill_wait=7)


def test_controllers_take_turns_and_keep_to_two_calls_a_second_together(bed):
    other = controller.Controller(bed, bed._call, bed.pace)
    jobs = [bed.submit(to) for to in (bed.controller, other) for _ in range(20)]
    bed.run(4)
    assert jobs[0].outcomes and jobs[20].outcomes
    bed.run(200)
    assert all(job.outcomes for job in jobs)
    assert min(bed.pauses()) + CALL_TIME == 0.5


def test_a_cluster_that_does_not_answer_holds_up_no_other(bed):
    bed.submit(controller.Controller(bed, lambda command, done: None, bed.pace))
    job = bed.submit()
    bed.run(2)
    assert job.outcomes


def test_jobs_are_submitted_in_order_and_one_query_serves_them_all(bed):
    jobs = [bed.submit() for _ in range(50)]
    bed.run(200)
    assert [argv[1] for _, argv in bed.calls if argv[0] == "sbatch"] == [job.name for job in jobs]
    bed.calls.clear()
    for job in jobs:
        job.listings.clear()
    bed.run(60)
    assert bed.programs() == ["squeue"]
    assert [job.listings for job in jobs] == [[[Entry(str(id), "PENDING")]] for id in range(1, 51)]


def test_a_long_line_of_submissions_does_not_hold_queries_back(bed):
    first, *_ = [bed.submit() for _ in range(100)]
    bed.run(15)
    assert first.listings and bed.controller.backlog


@pytest.mark.parametrize("failures", [{}, {"squeue": DOWN}])
@pytest.mark.parametrize("lifetime", [0, CALL_TIME / 2, 1, 30])
def test_without_jobs_nothing_is_called_and_no_timer_is_set(bed, lifetime, failures):
    bed.failures = failures
    bed.controller.ask_soon()
    assert not bed.timers
    job = bed.submit()
    bed.run(lifetime)
    bed.controller.forget(job)
    bed.calls.clear()
    bed.run(CALL_TIME)
    assert not (bed.calls or bed.timers or bed.controller.trouble)


def test_a_job_that_is_withheld_is_not_submitted(bed):
    withheld, other = bed.submit(), bed.submit()
    bed.controller.withhold(withheld)
    bed.run(10)
    assert bed.queue == {"1": [other.name, "PENDING"]}


@pytest.mark.parametrize("seed", range(5))
def test_no_second_holds_more_than_two_calls_whatever_happens(bed, seed):
    chance, jobs = random.Random(seed), [bed.submit()]
    steps = [
        lambda: jobs.append(bed.submit()),
        lambda: bed.controller.forget(chance.choice(jobs)),
        lambda: bed.controller.cancel(chance.choice(jobs).name),
        lambda: bed.failures.update({chance.choice(("sbatch", "scancel", "scontrol", "squeue")): DOWN}),
        bed.failures.clear,
        bed.controller.ask_soon,
    ]
    for _ in range(300):
        chance.choice(steps)()
        bed.run(chance.choice((0, CALL_TIME, 0.25, 1)))
    assert set(bed.programs()) == {"sbatch", "scancel", "scontrol", "squeue"}
    assert all(third - first > 1 for (first, _), (third, _) in zip(bed.calls, bed.calls[2:], strict=False))


def test_a_wish_during_a_query_gets_another(bed):
    bed.submit()
    bed.run(200)
    bed.calls.clear()
    bed.controller.ask_soon()
    bed.run(CALL_TIME / 2)
    bed.controller.ask_soon()
    bed.run(1)
    assert bed.programs() == ["squeue", "squeue"]


@pytest.mark.parametrize(
    ("failure", "words"),
    [(DOWN, DOWN.errors), (SlurmReply(-1, "", "no answer"), "no answer"), (SlurmReply(3, "", ""), "code 3")],
)
def test_a_failed_query_is_no_empty_queue_and_holds_submissions_back(bed, failure, words):
    bed.failures["squeue"] = failure
    first = bed.submit()
    bed.run(3)
    second = bed.submit()
    bed.run(200)
    assert words in bed.controller.trouble and bed.pauses()[-7:] == [2, 4, 8, 16, 32, 60, 60]
    assert not (first.listings or second.outcomes)
    assert set(first.troubles) == set(second.troubles) == {bed.controller.trouble}
    bed.failures.clear()
    bed.run(60)
    assert bed.controller.trouble is None
    assert first.listings[0] == [Entry("1", "PENDING")] and second.outcomes == [SlurmReply(0, "2", "")]


def test_an_unclear_submission_is_looked_for_and_not_repeated_blindly(bed):
    bed.failures["sbatch"] = DOWN
    job = bed.submit()
    bed.run(2)
    assert bed.programs() == ["scontrol", "sbatch", "squeue"]
    assert (job.outcomes, job.listings) == ([DOWN], [[]])


@pytest.mark.parametrize(
    ("failure", "tries"),
    [(SlurmReply(1, "", "Access denied"), 1), (SlurmReply(-1, "", "cannot run"), 3), (DOWN, 3)],
)
def test_a_job_is_submitted_with_slurms_defaults_if_the_settings_cannot_be_read(bed, failure, tries):
    bed.failures["scontrol"] = failure
    job = bed.submit()
    bed.run(10)
    assert bed.programs().count("scontrol") == tries and job.config == Config()


def test_one_scancel_takes_the_live_jobs_of_the_names_by_their_present_ids(bed):
    jobs = [bed.submit() for _ in range(4)]
    bed.run(100)
    # The second job has ended, the third has lost its id to another job, and the first has a double.
    bed.queue["2"][1], bed.queue["3"][0], bed.queue["5"] = "FAILED", "other", [jobs[0].name, "RUNNING"]
    bed.calls.clear()
    for job in jobs[:3]:
        bed.controller.cancel(job.name)
    bed.run(1)
    assert bed.programs() == ["squeue", "scancel"]
    assert [id for id, (_, state) in bed.queue.items() if state == "CANCELLED"] == ["1", "5"]
    assert [job.cancellations for job in jobs] == [1, 1, 1, 0]


@pytest.mark.parametrize("program", ["squeue", "scancel"])
def test_a_cancellation_outlasts_its_job_and_a_failure(bed, program):
    job = bed.submit()
    bed.run(1)
    bed.failures[program] = DOWN
    bed.controller.cancel(job.name)
    bed.controller.forget(job)
    bed.run(200)
    assert bed.queue["1"][1] == "PENDING" and len(bed.calls) < 20
    bed.failures.clear()
    bed.run(61)
    assert bed.queue["1"][1] == "CANCELLED" and not bed.timers


def test_a_cancellation_that_keeps_failing_backs_off(bed):
    job = bed.submit()
    job.hear_cancelled = bed.controller.ask_soon
    bed.run(5)
    bed.failures["scancel"] = SlurmReply(1, "", "Access/permission denied")
    bed.controller.cancel(job.name)
    bed.run(600)
    assert 10 <= bed.programs().count("scancel") <= 20


def test_queries_leave_most_turns_to_a_long_line_of_submissions(bed):
    for _ in range(200):
        bed.submit()
    bed.run(120)
    assert bed.programs().count("sbatch") >= 190 and bed.programs().count("squeue") <= 15


def test_a_refusal_that_will_pass_holds_the_jobs_of_its_kind_and_only_one_is_tried_again(bed):
    bed.failures["sbatch"] = FULL
    jobs = [bed.submit() for _ in range(50)]
    bed.run(5)
    jobs.append(bed.submit())
    bed.run(300)
    assert all(job.deferrals[0] == FULL.words for job in jobs) and not any(job.outcomes for job in jobs[1:])
    assert 8 <= len(jobs[0].outcomes) <= 10
    bed.failures.clear()
    other = bed.submit(kind=("-pother",))
    bed.run(100)
    assert [name for name, _ in bed.queue.values()] == [job.name for job in (other, *jobs)]


def test_the_end_of_a_job_cuts_a_hold_short(bed):
    running = bed.submit()
    bed.run(5)
    bed.failures["sbatch"] = FULL
    held, killed = bed.submit(), bed.submit()
    bed.run(70)
    bed.failures.clear()
    bed.controller.forget(killed)
    bed.controller.forget(running)
    bed.run(3)
    assert [name for name, _ in bed.queue.values()] == [running.name, held.name]


def test_a_listing_that_can_wait_follows_the_submissions(bed):
    for _ in range(4):
        bed.submit()
    bed.controller.ask_when_free()
    bed.run(3)
    assert bed.programs() == ["scontrol", *["sbatch"] * 4, "squeue"]
    assert bed.controller.listed_at == bed.calls[-1][0]


def test_a_job_that_is_killed_as_it_is_refused_does_not_take_the_others_with_it(bed):
    bed.failures["sbatch"] = FULL
    killed, *others = (bed.submit() for _ in range(3))
    killed.hear_deferred = lambda words: bed.controller.withhold(killed)
    bed.run(5)
    bed.failures.clear()
    bed.run(100)
    assert [name for name, _ in bed.queue.values()] == [job.name for job in others]
