"""Prints the part of `sup show` that only an agent has."""

from sup.protocol.agent.permission import PermissionRequest
from sup.protocol.agent.question import Question
from sup.protocol.agent.toolcall import plan_of, summarize_tools, title_of, what_is_asked
from sup.protocol.agent.transcript import Transcript
from sup.protocol.jsonvalues import Json
from sup.protocol.task import Task
from sup.protocol.text import visible
from sup.supervisor.cli.terminal import is_terminal, print_fields, print_section
from sup.supervisor.display.conversation import (
    Offer,
    consent_words,
    context_share,
    cost_words,
    offers,
    plan_lines,
    question_lines,
)


def print_conversation(task: Task, transcript: Transcript) -> None:
    state = transcript.state
    tokens, context = state.tokens, state.context
    print_fields(
        {
            "consent": consent_words(task.permissions, state),
            "model": state.model,
            "mode": state.mode,
            "tools used": summarize_tools(state.tools_used) or None,
            "tokens": tokens and f"{tokens['input']} in, {tokens['output']} out",
            "context": context
            and f"{context_share(context)} ({context['used']} of {context['size']} tokens)",
            "cost": state.cost and cost_words(state.cost),
        }
    )
    print_section(
        f"always allowed, until `sup set {task.id} always=none`", [rule.scope for rule in state.rules]
    )
    print_section("the agent's own rules, which sup cannot revoke", state.own_rules)
    print_section("todo", plan_lines(state.plan))
    print_section(
        "pending tool calls", [f"{title_of(call)} ({call['status']})" for call in transcript.open_calls()]
    )
    print_section("queued prompts", [prompt.text for prompt in state.queue])
    print_section("denied", state.denials)
    for asked in state.permission_requests:
        _print_request(task, asked, transcript.call_of(asked))
    for question in state.questions:
        _print_question(task, question)


def _print_request(task: Task, asked: PermissionRequest, call: Json) -> None:
    title, plan = title_of(call), plan_of(call)
    subject = _rendered(plan) if plan and is_terminal() else what_is_asked(call)
    ways = [(_command_for(task, asked, offer), offer.label) for offer in offers(asked, call)]
    width = max(len(command) for command, _ in ways)
    answers = [f"{command:<{width}}  {label}" for command, label in ways]
    print_section(
        f"permission request {asked.id}", [title, *(line for line in subject if line != title), "", *answers]
    )


def _rendered(markdown: str) -> list[str]:
    """Lays Markdown out as plain lines. Links keep their addresses, and HTML stays text, so nothing is hidden."""
    # Few commands need rich, which is slow to import.
    from rich.console import Console
    from rich.markdown import Markdown

    console = Console(color_system=None)
    document = Markdown(visible(markdown), hyperlinks=False)
    if any(
        part.type.startswith("html") for token in document.parsed for part in [token, *(token.children or [])]
    ):
        return markdown.splitlines()
    lines = console.render_lines(
        document, console.options.update_width(max(console.width - 2, 20)), pad=False
    )
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def _command_for(task: Task, asked: PermissionRequest, offer: Offer) -> str:
    words = ["sup", "approve" if offer.allows else "deny", task.id, "--request", asked.id]
    words += ["--always"] * offer.always + ["--exact"] * offer.exact
    return " ".join(words + (["--option", str(offer.option)] if offer.option else []))


def _print_question(task: Task, question: Question) -> None:
    how = [
        f"`sup answer {task.id}{' VALUE' * len(question.fields)}` answers it, and `sup deny {task.id}` declines it."
    ]
    if len(question.fields) > 1:
        how.append(
            "The values go to the fields in order. Write '' to skip a field, or leave out the last ones."
        )
    print_section(f"question {question.id}", [*question_lines(question.message, question.fields), "", *how])
