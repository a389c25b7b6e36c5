"""Handles the prompts, interrupts, answers and waits that only agents have."""

import os

from sup.protocol.errors import TASK, Code, SupError
from sup.protocol.messages import orders
from sup.protocol.messages.agents import (
    AnswerPermission,
    AnswerQuestion,
    ListPresets,
    Preset,
    PromptQueued,
    SendPrompt,
    TakeBack,
    TurnOver,
    WaitForTurn,
)
from sup.protocol.messages.reports import (
    Answer,
    PermissionAnswer,
    TakenPrompts,
    TurnEnded,
    take_from_end,
    taken_form,
)
from sup.protocol.messages.waiting import WaitForPermissionRequest, WaitUntilIdle
from sup.protocol.task import DELIVERING, Reason, Task
from sup.supervisor.daemon.auxiliaries import auxiliaries_of
from sup.supervisor.daemon.handlers.admission import check_room
from sup.supervisor.daemon.handlers.agent_choice import check_may_run_again, default_agent
from sup.supervisor.daemon.handlers.call import Call, check_takes_orders, wrong_state
from sup.supervisor.daemon.handlers.routing import handles
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Conversation, Draining
from sup.supervisor.daemon.slices import Waiting
from sup.supervisor.daemon.store.side_tables import ReplayStep
from sup.supervisor.daemon.store.table import NEW_PERMISSION_REQUEST


def as_agent(row: Row) -> Row:
    if not row.is_agent:
        raise SupError(Code.UNSUPPORTED, f"{TASK} is a shell task, not an agent", row.task)
    return row


@handles(ListPresets)
def list_presets(call: Call, request: ListPresets) -> list[Preset]:
    return [
        Preset(
            name=name,
            command=definition.command,
            path=definition.env.get("PATH"),
            install=definition.install,
            source="settings" if name in call.settings.agents else "preset",
            default=name == default_agent(call),
        )
        for name, definition in call.settings.definitions.items()
    ]


@handles(SendPrompt)
def send_prompt(call: Call, request: SendPrompt) -> Waiting[PromptQueued]:
    row = as_agent(call.target(request.id))
    is_from_merge = call.caller is not None and call.caller.spec.role in DELIVERING
    # A merge resumes its agent by itself, so as to end it again. A prompt that was taken must not resume it twice.
    may_resume = not (row.is_live or is_from_merge or call.table.results.get(Answer, call.id))
    if may_resume and row.state.conversation:
        yield from resume_agent(call, row, row.state.conversation)
    # The last attempt's worker would refuse the prompt.
    while row.is_between_attempts:
        yield from call.await_worker(row)
    check_takes_orders(row)
    if request.interrupt and not may_resume:
        # This comes before the order, since the next turn may have begun by the time of its answer.
        _end_work_of_turn(call, row)
    order = orders.Prompt(
        call.id,
        request.text,
        request.attachments,
        request.interrupt,
        call.asker,
        is_from_merge,
        call.is_person,
    )
    yield from call.send_order(row, order, if_ended=f"`sup resume {TASK}` continues its conversation")
    call.table.apply(row, facts.Described(request.text))
    return PromptQueued(row.task, call.id)


def _end_work_of_turn(call: Call, row: Row) -> None:
    """Ends the turn's foreground commands and waits, whether or not the agent cancels them."""
    if row.is_live and not call.has_taken(ReplayStep.INTERRUPTED):
        call.note_taken(ReplayStep.INTERRUPTED)
        call.table.apply(row, facts.Interrupted(call.asker))


def interrupt_agent(call: Call, row: Row) -> Waiting[Task]:
    """Ends the agent's turn, and waits until that is over. For a one-shot agent that is the task's end."""
    # The cancel goes first, or the agent would take the end of its wait as a reason to go on.
    answer = yield from call.send_order(row, orders.Interrupt(call.id, call.asker))
    turn = answer.result["turn"] if answer.result and "turn" in answer.result else None
    _end_work_of_turn(call, row)
    while row.is_live and (row.is_one_shot or (turn and row.activity and row.activity.turn == turn)):
        yield from call.await_worker(row)
    yield from until_auxiliaries_stop(call, row)
    return row.task


def until_auxiliaries_stop(call: Call, row: Row) -> Waiting[None]:
    for auxiliary in auxiliaries_of(call.table, row):
        while auxiliary.is_active and auxiliary.state.stop:
            yield from call.await_worker(auxiliary)


def resume_agent(call: Call, row: Row, conversation: Conversation) -> Waiting[Task]:
    """Begins another attempt on the same conversation, and waits until the agent has loaded that."""
    if not call.has_taken(ReplayStep.RESUMED):
        if conversation.turns and not conversation.can_resume:
            raise SupError(
                Code.UNSUPPORTED,
                f"{TASK} cannot be resumed: {row.task.agent} cannot load a conversation; start anew with `sup run`",
                row.task,
            )
        check_may_run_again(call, row)
        yield from _end_leftovers(call, row)
        if not row.is_live:
            check_has_worktree(row)
            _check_not_being_delivered(call, row)
            check_room(call, [row])
            call.note_taken(ReplayStep.RESUMED)
            call.table.apply(row, facts.Resumed(call.settings.max_running))
            # This gives the loop a turn, in which the scheduler acts on the change.
            yield []
    while row.is_on_way_to_slurm or row.is_connecting:
        yield from call.await_worker(row)
    task = row.task
    if task.reason == Reason.START_FAILED:
        raise SupError(Code.START_FAILED, f"{TASK} could not be resumed: {task.detail}", task)
    return task


def check_has_worktree(row: Row) -> None:
    """Keeps a task that has been merged from losing its outcome to an attempt that cannot start."""
    path = row.spec.worktree_path
    if path and not row.is_live and row.task.started_at and not os.path.isdir(path):
        remedy = "`sup run --worktree` makes a new one"
        raise SupError(Code.WORKTREE, f"the worktree of {TASK} was merged or removed; {remedy}", row.task)


def _check_not_being_delivered(call: Call, row: Row) -> None:
    """Keeps an agent from coming to life in a worktree that a merge is about to remove, unless the merge asks."""
    for other in call.table.active.values() if row.spec.worktree_path else ():
        if other.spec.role in DELIVERING and other.is_live and other is not call.caller:
            owner = call.table.get(other.delivered_task)
            if owner and owner.spec.worktree_path == row.spec.worktree_path:
                cause = f"{TASK} cannot be resumed while a {other.spec.role} of its worktree is under way"
                raise SupError(Code.WRONG_STATE, f"{cause}; wait for that, or kill it", row.task)


def _end_leftovers(call: Call, row: Row) -> Waiting[None]:
    if isinstance(row.state.phase, Draining):
        call.table.apply(row, facts.LeftoversUnwanted())
    while row.has_processes and not row.is_live:
        yield from call.await_worker(row)
    if not call.table.exists(row):
        raise SupError(Code.NOT_FOUND, f"{row.id} was removed")


@handles(WaitForTurn)
def wait_for_turn(call: Call, request: WaitForTurn) -> Waiting[TurnOver]:
    row = call.row(request.id)
    call.waits_for([row])
    while (turn := call.table.results.get(TurnEnded, request.prompt)) is None and row.is_live:
        yield from call.await_change([row], [row])
    return TurnOver(row.task, turn)


@handles(WaitUntilIdle)
def wait_until_idle(call: Call, request: WaitUntilIdle) -> Waiting[Task]:
    row = as_agent(call.row(request.id))
    call.waits_for([row])
    while row.is_live and not row.is_idle and not _permission_id(row):
        yield from call.await_change([row], [row])
    return row.task


def _permission_id(row: Row) -> str | None:
    return row.activity.permission_id if row.activity else None


@handles(AnswerPermission)
def answer_permission(call: Call, request: AnswerPermission) -> Waiting[PermissionAnswer]:
    call.forbid_agents("answer a permission request")
    order = orders.AnswerPermission(
        call.id,
        request.allow,
        request.permission_id,
        request.option,
        request.always,
        call.asker,
        request.exact,
        request.reason,
    )
    return _pass_answer_on(call, request.id, order)


@handles(AnswerQuestion)
def answer_question(call: Call, request: AnswerQuestion) -> Waiting[PermissionAnswer]:
    call.forbid_agents("answer a question that is meant for the user")
    order = orders.AnswerQuestion(call.id, request.question_id, request.values, call.asker)
    return _pass_answer_on(call, request.id, order)


def _pass_answer_on(call: Call, reference: str, order: orders.Order) -> Waiting[PermissionAnswer]:
    answer = yield from call.send_order(as_agent(call.target(reference)), order)
    if not (answer.result and "outcome" in answer.result):
        raise wrong_state(call.row(reference))
    return answer.result


@handles(TakeBack)
def take_back(call: Call, request: TakeBack) -> Waiting[TakenPrompts]:
    row = as_agent(call.target(request.id))
    order = orders.TakeBack(call.id, request.only_last, call.asker)
    if row.is_live and not row.has_worker and not call.table.results.get(Answer, call.id):
        # No worker has the prompts of a queued task yet, so they are still orders in its row.
        waiting = [each for each in row.state.orders if isinstance(each, orders.Prompt)]
        taken = take_from_end((taken_form(each) for each in reversed(waiting)), request.only_last)
        call.table.apply(row, facts.Ordered(order))
        for prompt in taken["prompts"]:
            call.table.apply(row, facts.Answered(prompt["id"], Answer()))
        call.table.apply(row, facts.Answered(order.id, Answer(result=taken)))
    result = (yield from call.send_order(row, order)).result
    return result if result and "prompts" in result else TakenPrompts(prompts=[], has_more=False)


@handles(WaitForPermissionRequest)
def wait_for_permission_request(call: Call, request: WaitForPermissionRequest) -> Waiting[list[Task]]:
    roots = None
    if request.ids is not None:
        roots = set((yield from call.numbers_of(request.ids)))
        waiting = (row for number, row in call.table.active.items() if number in roots and row.awaits)
        roots |= {row.number for row in call.scheduler.precedence.with_dependencies(waiting)}
    while True:
        asking = [
            row.task
            for row in call.table.active.values()
            if _permission_id(row)
            and (roots is None or any(each.number in roots for each in (row, *call.table.ancestors(row))))
        ]
        if any(f"{task.id} {task.request}" not in request.known for task in asking):
            return asking
        yield [NEW_PERMISSION_REQUEST]
