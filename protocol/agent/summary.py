"""Sums up an agent's conversation for users, as the `conversation` object of `sup show --json`."""

from typing import TypedDict

from sup.protocol.agent.options import Choice, Option
from sup.protocol.agent.permission import PermissionRequest
from sup.protocol.agent.question import Field
from sup.protocol.agent.state import Allowed, ContextUse, Cost, PlanEntry, Tokens
from sup.protocol.agent.toolcall import title_of, what_is_asked
from sup.protocol.agent.transcript import Transcript
from sup.protocol.codec import Json


class CallSummary(TypedDict):
    """Describes a tool call that has not finished."""

    title: str
    status: str


class OptionSummary(TypedDict):
    """Describes an answer on offer. Users choose one by its place in the list."""

    name: str
    kind: str


class PermissionSummary(TypedDict):
    """Describes a pending permission request, with the lines that a person must read to answer it."""

    id: str
    title: str
    asked: list[str]
    options: list[OptionSummary]


class ChoiceSummary(TypedDict):
    """Describes one value on offer."""

    value: str
    name: str
    description: str


class FieldSummary(TypedDict):
    """Describes one value that a question asks for."""

    key: str
    title: str
    description: str
    type: str
    required: bool
    default: str | None
    choices: list[ChoiceSummary]


class QuestionSummary(TypedDict):
    """Describes a pending question."""

    id: str
    message: str
    fields: list[FieldSummary]


class Setting(TypedDict):
    """Describes one key of `sup set`. One without choices takes any value, or cannot be changed."""

    key: str
    value: str | None
    choices: list[ChoiceSummary]


class ConversationSummary(TypedDict):
    """Says what an agent is doing, what it waits for, and what it has used."""

    plan: list[PlanEntry]
    pending_tools: list[CallSummary]
    queued_prompts: list[str]
    requests: list[PermissionSummary]
    questions: list[QuestionSummary]
    rules: list[str]
    turns: int
    mode: str | None
    model: str | None
    context: ContextUse | None
    tools_used: dict[str, int]
    denials: list[str]
    allowed: list[Allowed]
    tokens: Tokens | None
    cost: Cost | None


def summarize(transcript: Transcript) -> ConversationSummary:
    """Picks what users see out of a transcript's state, and words its tool calls."""
    state = transcript.state
    return ConversationSummary(
        plan=state.plan,
        pending_tools=[
            CallSummary(title=title_of(call), status=call["status"]) for call in transcript.open_calls()
        ],
        queued_prompts=[prompt.text for prompt in state.queue],
        requests=[_summarize_asked(asked, transcript.call_of(asked)) for asked in state.permission_requests],
        questions=[
            QuestionSummary(id=each.id, message=each.message, fields=list(map(_summarize_field, each.fields)))
            for each in state.questions
        ],
        rules=[rule.scope for rule in state.rules]
        + [f"{own} (the agent's own rule)" for own in state.own_rules],
        turns=state.turns,
        mode=state.mode,
        model=state.model,
        context=state.context,
        tools_used=state.tools_used,
        denials=state.denials,
        allowed=state.allowed,
        tokens=state.tokens,
        cost=state.cost,
    )


def _summarize_asked(asked: PermissionRequest, call: Json) -> PermissionSummary:
    return PermissionSummary(
        id=asked.id,
        title=title_of(call),
        asked=what_is_asked(call),
        options=[OptionSummary(name=option.name, kind=option.kind) for option in asked.options],
    )


def _summarize_field(field: Field) -> FieldSummary:
    return FieldSummary(
        key=field.key,
        title=field.title,
        description=field.description,
        type=field.type,
        required=field.is_required,
        default=field.default or None,
        choices=_summarize_choices(field.choices),
    )


def summarize_option(option: Option) -> Setting:
    return Setting(key=option.key, value=option.value or None, choices=_summarize_choices(option.choices))


def _summarize_choices(choices: list[Choice]) -> list[ChoiceSummary]:
    return [ChoiceSummary(value=each.value, name=each.name, description=each.description) for each in choices]
