"""What each fact does to a task in each phase, against an expectation that shares nothing with the code."""

from copy import deepcopy
from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_rows import (
    BOOT,
    FAILURE,
    FAR_DETAILS,
    FAR_RECORD,
    MAIN,
    NOW,
    PHASES,
    STARTED_AT,
    SUCCESS,
    WORKER,
    agent,
    agent_report,
    make_row,
    report,
)

from sup.protocol.budget import Use
from sup.protocol.checks import Tally
from sup.protocol.jobspec import KeptScript, TerminalSize
from sup.protocol.messages import orders, reports
from sup.protocol.messages.reports import Answer, Ending, ProcessId
from sup.protocol.task import Activity, Reason
from sup.protocol.why import Cause, Why
from sup.supervisor.daemon.model import effects, facts
from sup.supervisor.daemon.model.attempts import spec_for_attempt
from sup.supervisor.daemon.model.state import (
    Draining,
    Need,
    Phase,
    Queued,
    Slot,
    SlurmJob,
    StopPlan,
    StopWish,
)
from sup.supervisor.daemon.model.transitions import ImpossibleFact, advance

FACTS = {
    "scheduled": facts.Scheduled(Slot(0)),
    "kept_waiting": facts.KeptWaiting("waiting"),
    "dependency_done": facts.DependenciesCompleted(frozenset({7})),
    "dependency_failed": facts.DependencyFailed(7, "was removed"),
    "boot_ended": facts.BootEnded(),
    "dependency_again": facts.DependenciesRestarted((7,)),
    "dependency_replaced": facts.DependencyReplaced(7, 8),
    "replaced": facts.Replaced(8),
    "delivered": facts.Delivered("task_9", "main", None),
    "found_no_work": facts.FoundNoWork(),
    "counted": facts.Counted(Tally()),
    "home_moved": facts.HomeMoved(),
    "hold_lifted": facts.HoldLifted(),
    "slot_inherited": facts.SlotInherited(Slot(0, 9)),
    "overtaken": facts.Overtaken(5, BOOT),
    "claimed": facts.Claimed(WORKER, None, None),
    "found_old": facts.FoundOld(),
    "needs": facts.Needs(Need.ANSWER),
    "stop_begun": facts.StopBegun(Ending(Reason.REQUESTED, None)),
    "report_running": facts.Reported(report()),
    "report_paused": facts.Reported(report(paused=True)),
    "report_ending": facts.Reported(report(ending=SUCCESS)),
    "never_started": facts.NeverStarted(Ending(Reason.START_FAILED, "no worker")),
    "gone": facts.Gone(),
    "job_changed": facts.JobChanged(SlurmJob(id="12")),
    "job_ended": facts.JobEnded(Ending(Reason.LOST, "its node failed")),
    "stop_asked": facts.StopAsked("s", "the user", 5),
    "ordered": facts.Ordered(orders.Pause("p")),
    "answered": facts.Answered("p", Answer()),
    "leftovers_unwanted": facts.LeftoversUnwanted(),
    "resumed": facts.Resumed(2000),
    "interrupted": facts.Interrupted("the user"),
    "spent": facts.Charged(Use(1, 0.5)),
    "described": facts.Described("a prompt"),
    "changed": facts.Changed(name="renamed"),
    "setup_begun": facts.SetupBegun(9),
    "set_up": facts.SetUp(),
    "script_changed": facts.ScriptChanged(KeptScript(name="./job", digest="0", text=None)),
    "stop_planned": facts.StopPlanned(StopPlan(by="the user", grace=1.0, after=(), is_restart=True)),
    "restarted": facts.Restarted((), 2000),
    "seen": facts.Seen(),
    "resized": facts.Resized(TerminalSize(80, 24)),
    "backgrounded": facts.Backgrounded(),
    "reparented": facts.Reparented(None),
    "handed_over": facts.HandedOver("h", 1),
    "refused": facts.Refused(Ending(Reason.START_FAILED, "no such directory")),
    "mirrored": facts.Mirrored(FAR_RECORD, FAR_DETAILS, []),
    "stop_confirmed": facts.StopConfirmed(()),
    "given_up": facts.GivenUp(Ending(Reason.LOST, "its host was removed")),
}
# A cell is the phase that follows. `=` stays in the phase, and `-` cannot happen.
GRID = """
fact                queued     starting   running    paused     restarting leftovers  ended      sent       far
scheduled           starting   -          -          -          -          -          -          -          -
kept_waiting        =          -          -          -          -          -          -          -          -
dependency_done     =          -          -          -          -          -          =          -          -
dependency_failed   ended      -          -          -          -          -          =          -          -
dependency_again    =          -          -          -          -          -          -          -          -
dependency_replaced =          -          -          -          -          -          -          -          -
replaced            =          =          =          =          =          =          =          =          =
delivered           =          =          =          =          =          =          =          =          =
found_no_work       =          =          =          =          =          =          =          =          =
counted             =          =          =          =          =          =          =          =          =
home_moved          =          -          -          -          =          -          -          -          -
setup_begun         =          -          -          -          -          -          -          -          -
boot_ended          =          =          =          =          =          =          =          =          =
set_up              =          =          =          =          =          =          =          =          =
script_changed      =          =          =          =          =          =          =          =          =
hold_lifted         =          -          -          -          -          -          -          -          -
slot_inherited      -          =          =          =          -          -          -          -          -
overtaken           starting   =          starting   starting   starting   starting   starting   -          -
claimed             -          running    =          =          =          =          -          -          -
found_old           -          -          =          =          =          =          -          -          -
needs               =          =          =          =          =          =          =          =          =
stop_begun          -          -          =          =          =          =          -          -          -
report_running      -          running    =          running    =          =          -          -          -
report_paused       -          paused     paused     =          =          =          -          -          -
report_ending       -          leftovers  leftovers  leftovers  =          =          -          -          -
never_started       -          ended      -          -          -          -          -          -          -
gone                -          ended      ended      ended      queued     ended      -          -          -
job_changed         -          =          =          =          -          -          -          -          -
job_ended           -          ended      ended      ended      -          -          -          -          -
stop_asked          ended      =          =          =          =          =          =          =          =
stop_planned        -          =          =          =          -          -          -          -          -
restarted           -          -          -          -          -          restarting queued     -          -
ordered             =          =          =          =          =          =          -          -          -
answered            =          =          =          =          =          =          =          =          =
leftovers_unwanted  -          -          -          -          =          =          -          -          -
resumed             -          -          -          -          -          -          queued     -          -
interrupted         =          =          =          =          =          =          =          =          =
spent               =          =          =          =          =          =          =          =          =
described           =          =          =          =          =          =          =          =          =
changed             =          =          =          =          =          =          =          =          =
seen                =          =          =          =          =          =          =          =          =
resized             =          =          =          =          =          =          =          =          =
backgrounded        =          =          =          =          =          =          =          =          =
reparented          =          =          =          =          =          =          =          =          =
handed_over         sent       -          -          -          -          -          sent       -          -
refused             ended      -          -          -          -          -          -          ended      -
mirrored            -          -          -          -          -          -          -          far        =
stop_confirmed      -          -          -          -          -          -          -          =          =
given_up            -          -          -          -          -          -          -          far        =
"""
(_, *COLUMNS), *LINES = map(str.split, GRID.strip().splitlines())
EXPECTED = {(phase, fact): cell for fact, *cells in LINES for phase, cell in zip(COLUMNS, cells, strict=True)}


def phase_of(row):
    if isinstance(row.state.phase, Draining):
        return "restarting" if row.is_live else "leftovers"
    if row.far:
        return "far" if row.far.record else "sent"
    return "paused" if row.status == "paused" else type(row.state.phase).__name__.lower()


def apply(row, *happened, now=NOW, boot=BOOT):
    """Applies the facts to the row, and returns the last transition."""
    for fact in happened:
        step = advance(row, FACTS[fact] if isinstance(fact, str) else fact, now, boot)
        row.state = step.state
    return step


def types_of(step):
    return [event.change.type for event in step.events]


def ends(ending, **fields):
    return facts.Reported(report(ending=ending, **fields))


def test_the_expectation_covers_every_phase_and_every_fact():
    assert {type(phase) for phase in PHASES.values()} == set(get_args(Phase))
    assert {type(fact) for fact in FACTS.values()} == set(facts.Fact.__subclasses__())
    assert set(EXPECTED) == {(phase, fact) for phase in PHASES for fact in FACTS}


@pytest.mark.parametrize("phase", PHASES)
def test_each_fact_leads_where_expected_and_leaves_the_given_row_alone(phase):
    row, outcomes = make_row(phase, agent=agent()), {}
    before = deepcopy(row.state)
    for name, fact in FACTS.items():
        try:
            after = phase_of(advance(row, fact, NOW, BOOT).row)
            outcomes[name] = "=" if after == phase else after
        except ImpossibleFact:
            outcomes[name] = "-"
        assert row.state == before
    assert outcomes == {fact: EXPECTED[phase, fact] for fact in FACTS}


@pytest.mark.parametrize("fact", ["resumed", "interrupted", "spent"])
def test_a_shell_task_has_no_conversation_to_act_on(fact):
    with pytest.raises(ImpossibleFact):
        apply(make_row("ended"), fact)


def test_only_a_request_kills_and_only_a_clean_exit_completes():
    statuses = {
        (reason, code): apply(make_row("running"), ends(Ending(reason, None, exit_code=code))).row.status
        for reason in Reason
        for code in (0, 3)
    }
    assert statuses.pop(("exit", 0)) == "completed"
    assert statuses.pop(("requested", 0)) == statuses.pop(("requested", 3)) == "killed"
    assert set(statuses.values()) == {"failed"}


def test_one_report_of_a_whole_life_gives_each_event_the_record_as_it_then_was():
    step = apply(make_row("starting"), ends(FAILURE))
    assert [(event.change.type, event.task.status, event.task.pid) for event in step.events] == [
        ("started", "running", MAIN.pid),
        ("ended", "failed", MAIN.pid),
    ]
    assert step.events[1].notification.summary == "exited with code 3"
    assert step.effects == [effects.Withdraw("failed"), effects.TellParent()]


@pytest.mark.parametrize("phase", ["starting", "running", "paused", "restarting", "leftovers"])
@pytest.mark.parametrize("fact", ["claimed", "report_running", "report_paused", "report_ending"])
def test_a_repeated_report_changes_nothing(phase, fact):
    row = make_row(phase)
    first, again = apply(row, fact), apply(row, fact)
    assert (again.state, again.events, again.effects) == (first.state, [], [])


def test_the_worker_stays_in_the_record_until_it_is_gone():
    row = make_row("running")
    assert apply(row, ends(SUCCESS, leftovers=2)).row.task.worker_pid == WORKER.pid
    assert (row.is_live, row.is_active, row.task.leftovers) == (False, True, 2)
    assert types_of(apply(row, "gone")) == ["leftovers"]
    assert (row.task.worker_pid, row.task.pid, row.task.leftovers, row.is_active) == (
        None,
        MAIN.pid,
        0,
        False,
    )


def test_a_task_that_ended_before_the_kill_arrived_keeps_its_outcome():
    row = make_row("running")
    step = apply(row, "stop_asked")
    assert (types_of(step), step.effects) == (["stopping"], [effects.Deliver(), effects.Stop(5)])
    assert types_of(apply(row, facts.StopAsked("t", "task_9", 0))) == []
    apply(row, ends(SUCCESS), "gone")
    assert (row.status, row.state.stop.by, row.state.orders) == ("completed", "the user", ())


@pytest.mark.parametrize(
    ("is_at_rest", "is_prompted", "status"),
    [(True, False, "completed"), (True, True, "failed"), (False, False, "failed")],
)
def test_a_reboot_fails_only_an_agent_that_had_work_and_says_how_to_go_on(is_at_rest, is_prompted, status):
    row = make_row("running", agent=agent(keep=True))
    apply(row, facts.Reported(report(agent=agent_report(is_at_rest=is_at_rest))))
    if is_prompted:
        apply(row, facts.Ordered(orders.Prompt("p", "go", [], False, "the user")))
    task = apply(row, "gone", boot="later").row.task
    assert task.status == status and task.detail.endswith("; `sup send` continues it")


def test_the_thaw_that_a_kill_needs_is_no_resumption():
    row = make_row("paused")
    assert types_of(apply(row, "stop_asked", "report_running")) == []
    assert row.status == "paused"


@pytest.mark.parametrize(
    ("boot", "cause"), [(BOOT, "its worker died"), ("later", "the machine or container restarted")]
)
def test_a_task_without_an_exit_record_is_lost(boot, cause):
    task = apply(make_row("running"), facts.Gone(1, ("5 (sudo)",)), boot=boot).row.task
    assert (task.status, task.reason, task.detail, task.leftovers) == (
        "failed",
        "lost",
        f"lost when {cause}",
        1,
    )


def test_an_order_is_kept_once_and_settled_once():
    row = make_row("running")
    apply(row, "ordered", "ordered")
    assert row.state.orders == (orders.Pause("p"),)
    assert apply(row, "answered").results == [("p", Answer())]
    assert apply(row, "answered").results == []


def test_an_order_that_caused_the_end_is_answered_by_the_exit_record_and_a_later_one_is_refused():
    row = make_row("running", state={"orders": (orders.Signal("a", 9), orders.Pause("b"))})
    assert apply(row, ends(FAILURE, answers={"a": Answer()})).results == [("a", Answer())]
    ((order_id, answer),) = apply(row, "gone").results
    assert (order_id, answer.error.code) == ("b", "wrong_state")


@pytest.mark.parametrize(
    ("policy", "ending", "attempt", "restarts"),
    [
        (None, FAILURE, 1, False),
        ("on-failure", FAILURE, 1, True),
        ("on-failure", SUCCESS, 1, False),
        ("on-limit", Ending(Reason.TIME_LIMIT, None), 1, True),
        ("on-limit", Ending(Reason.PREEMPTED, None), 1, True),
        ("on-limit", Ending(Reason.MEMORY, None), 1, False),
        ("on-limit", FAILURE, 1, False),
        ("on-limit", SUCCESS, 1, False),
        ("always", SUCCESS, 1, True),
        ("always", Ending(Reason.REQUESTED, None), 1, False),
        ("always", Ending(Reason.START_FAILED, None), 1, False),
        ("always", Ending(Reason.START_FAILED, None), 2, True),
    ],
)
def test_the_policy_decides_on_a_restart(policy, ending, attempt, restarts):
    step = apply(make_row("running", restart=policy, state={"attempt": attempt}), ends(ending))
    assert types_of(step) == ["restarting" if restarts else "ended"]


def test_a_requeue_needs_no_policy_and_uses_up_no_restart_but_yields_to_a_kill():
    requeued = Ending(Reason.PREEMPTED, Why(Cause.REQUEUED))
    row = apply(make_row("running"), ends(requeued)).row
    assert (row.status, row.state.restarts) == ("queued", 0)
    assert not apply(make_row("running", state={"stop": StopWish("the user", 5)}), ends(requeued)).row.is_live


def test_neither_a_kill_nor_a_reboot_is_followed_by_a_restart():
    stopped = make_row("running", restart="always", state={"stop": StopWish("the user", 5)})
    assert apply(stopped, ends(FAILURE)).row.status == "failed"
    assert apply(make_row("running", restart="always"), ends(FAILURE), boot="later").row.status == "failed"
    assert apply(make_row("running", restart="always"), "gone").row.status == "queued"


def test_the_back_off_doubles_up_to_a_minute_and_starts_over_after_an_attempt_that_lasted():
    row, waits = make_row(restart="always"), []
    # The wall clock jumps by hours, and only the steady one says how long an attempt lasted.
    for jump, lasted in enumerate([1] * 9 + [60]):
        now = NOW + 3600 * (jump % 3 - 1)
        ending = ends(FAILURE, final=True, session_held_at=MAIN.start + lasted)
        apply(row, "scheduled", ending, "gone", now=now)
        waits.append(row.state.phase.restart_at - now)
    assert waits == [0.5, 1, 2, 4, 8, 16, 32, 60, 60, 0.5]
    assert row.state.attempt == 10


def test_an_attempt_that_may_have_succeeded_is_not_repeated():
    row = make_row("running", restart="always")
    apply(row, facts.Gone(cause="lost, because its exit record is damaged"))
    assert (row.status, row.task.detail) == ("failed", "lost, because its exit record is damaged")


def test_restarts_give_up_at_their_limit():
    row = make_row(restart="on-failure")
    while row.is_live:
        apply(row, "scheduled", ends(FAILURE, final=True), "gone")
    assert (row.task.attempt, row.task.detail) == (6, "exited with code 3; gave up after 5 restarts")


def test_a_restart_waits_for_the_leftovers_which_it_has_ended():
    row = make_row("running", restart="always")
    step = apply(row, ends(FAILURE, leftovers=1))
    assert [type(order) for order in row.state.orders] == [orders.Stop]
    assert effects.Enqueue() not in step.effects and row.state.stop is None
    assert effects.Enqueue() in apply(row, "gone").effects


def test_a_kill_between_attempts_ends_the_task_once_its_leftovers_are_gone():
    row = make_row("restarting", restart="always")
    assert apply(row, "stop_asked").row.status == "queued"
    step = apply(row, "gone")
    assert (row.status, row.task.detail) == ("killed", "killed by the user while it waited to restart")
    assert effects.Enqueue() not in step.effects


@pytest.mark.parametrize(
    ("ending", "foreground", "expected"),
    [
        (SUCCESS, False, "done"),
        (FAILURE, False, "failed"),
        (Ending(Reason.REFUSAL, "no"), False, "refused"),
        (Ending(Reason.REQUESTED, "killed"), False, None),
        (FAILURE, True, None),
    ],
)
def test_an_end_notifies_unless_somebody_knows_of_it(ending, foreground, expected):
    (event,) = apply(make_row("running", foreground=foreground), ends(ending)).events
    assert (event.notification and event.notification.kind) == expected


def test_an_announcement_is_acted_on_once_however_often_it_is_reported():
    row = make_row("starting", agent=agent(keep=True))
    assert (row.task.activity, row.task.detail) == ("busy", "connecting")
    asks = reports.NeedsInput(1, "r1", "rm x")
    asking = agent_report(activity=Activity.NEEDS_INPUT, permission_id="r1", announcements=[asks])
    assert types_of(apply(row, facts.Reported(report(agent=asking)))) == [
        "started",
        "needs_input",
        "activity",
    ]
    done = reports.TurnEnded(2, "p1", "cancelled", None, {}, is_last=False)
    step = apply(row, facts.Reported(report(agent=agent_report(announcements=[asks, done]))))
    assert (types_of(step), step.results) == (["turn_ended", "activity"], [("p1", done)])
    assert (step.events[0].notification, step.effects) == (None, [effects.StopForeground()])
    assert (row.task.request, row.task.seen) == (None, False)


def test_an_agent_that_was_started_again_has_a_new_pid_and_no_second_start():
    step = apply(make_row("running", agent=agent()), facts.Reported(report(main=ProcessId(202, 9.0))))
    assert (step.row.task.pid, step.row.task.started_at, step.events) == (202, STARTED_AT, [])


def test_a_resumed_agent_goes_on_with_its_conversation_and_not_its_first_prompt():
    row = make_row("running", agent=agent(prompt="first"))
    apply(row, "stop_asked", ends(SUCCESS, agent=agent_report(permissions="edits")), "gone", "resumed")
    assert (row.task.attempt, row.task.reason, row.state.stop, row.is_one_shot) == (2, None, None, False)
    # An attempt that fails to connect must not make the conversation look empty.
    unconnected = agent_report(
        is_connected=False, can_resume=False, turns=0, session_id=None, permissions="edits"
    )
    apply(row, "scheduled", facts.Reported(report(agent=unconnected)))
    expected = replace(row.spec.agent, prompt=None, keep=True, session="s", permissions="edits")
    assert spec_for_attempt(row).agent == expected


def test_a_row_that_catches_up_launches_nothing_and_drops_what_an_earlier_attempt_was_asked():
    row = make_row("running", agent=agent())
    step = apply(row, "ordered", "stop_asked", "overtaken")
    assert (row.state.attempt, row.state.stop, row.state.orders, row.is_one_shot) == (5, None, (), False)
    assert step.effects == [effects.Enqueue()]
    row = make_row("restarting", restart="on-failure")
    apply(row, facts.Overtaken(6, BOOT), ends(FAILURE))
    assert row.task.detail == "exited with code 3; gave up after 5 restarts"
    row = make_row("queued", restart="always")
    apply(row, facts.Overtaken(1, "an earlier boot"), "gone")
    assert row.task.detail == "lost when the machine or container restarted"


def test_an_agent_that_never_ran_gets_its_prompt_when_it_is_resumed():
    row = make_row(agent=agent(prompt="first"))
    apply(row, "stop_asked", "resumed")
    assert spec_for_attempt(row).agent.prompt == "first"


@given(
    st.lists(st.sampled_from(sorted(FACTS.keys() - {"overtaken", "handed_over"})), min_size=20, max_size=60),
    st.sampled_from([None, "always"]),
)
def test_any_history_keeps_the_promises(history, policy):
    row, launched = make_row(agent=agent(), restart=policy), []
    for name in history:
        was_live, stop = row.is_live, row.state.stop
        try:
            step = apply(row, name)
        except ImpossibleFact:
            continue
        if effects.Launch() in step.effects:
            assert stop is None and row.state.attempt not in launched
            launched.append(row.state.attempt)
        assert types_of(step).count("ended") == (was_live and not row.is_live)
        assert (row.task.reason is None) == (row.task.ended_at is None) == row.is_live
        assert not (isinstance(row.state.phase, Queued) and row.state.stop)


@pytest.mark.parametrize(("limit", "told"), [(None, [3]), (5, [6]), (11, [3, 12])])
def test_a_crash_loop_notifies_once(limit, told):
    row, notified = make_row("running", restart="always", max_restarts=limit), []
    for attempt in range(1, (limit or 20) + 2):
        row.state = replace(row.state, phase=PHASES["running"])
        step = advance(row, facts.Reported(report(ending=FAILURE)), NOW, BOOT)
        row.state = step.state
        notified += [attempt for event in step.events if event.notification]
    assert notified == told


def test_a_far_task_keeps_its_status_until_its_host_gives_another():
    row = make_row("far", host="box")
    step = apply(row, "stop_asked")
    assert (row.status, row.state.stop.grace, step.effects) == ("running", 5, [effects.Deliver()])
    killed = replace(FAR_RECORD, status="killed", reason="requested", ended_at=STARTED_AT)
    step = apply(row, facts.Mirrored(killed, FAR_DETAILS, []))
    assert (row.task.status, row.state.stop, step.effects) == ("killed", None, [effects.Withdraw("killed")])
    assert types_of(apply(row, "given_up")) == [] and row.status == "killed"
