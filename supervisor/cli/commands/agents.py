"""Implements the commands that talk to an agent, and the part of `sup show` that only an agent has.

They are `approve`, `deny`, `answer`, `presets`, `mcp`, and `send`, `interrupt` and `set`, which take a shell task too.
"""

from typing import Annotated

import typer

from sup.protocol.agent.permission import PermissionRequest
from sup.protocol.agent.question import Question
from sup.protocol.agent.state import Allowed
from sup.protocol.agent.summary import Setting
from sup.protocol.agent.toolcall import plan_of, summarize_tools, title_of, what_is_asked
from sup.protocol.agent.transcript import Transcript
from sup.protocol.codec import Json
from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import INPUT_LIMIT
from sup.protocol.messages.reports import PermissionAnswer
from sup.protocol.task import Status, Task
from sup.protocol.text import shortened, visible
from sup.protocol.why import OLD_WORKER_CAUSES
from sup.supervisor.cli.parameters import JsonOption, TaskArgument, refuse_together
from sup.supervisor.cli.submit import read_input
from sup.supervisor.cli.terminal.streams import (
    is_terminal,
    print_answer,
    print_fields,
    print_json,
    print_section,
    say,
)
from sup.supervisor.cli.waiting import detachable
from sup.supervisor.client import agents, control, queries
from sup.supervisor.client.agents import as_typed
from sup.supervisor.client.connection import Connection
from sup.supervisor.display.conversation import (
    Offer,
    consent_words,
    context_share,
    cost_words,
    offers,
    plan_lines,
    question_lines,
)

RequestOption = Annotated[str | None, typer.Option(metavar="R", help="Answer this request, or fail.")]
OptionOption = Annotated[
    int | None, typer.Option(metavar="N", help="Pick the option of this number in `sup show`.")
]
PairsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="KEY=VALUE...",
        help="name, priority, permissions, always=none, mode, model or option.KEY.",
        show_default=False,
    ),
]


def approve(
    id: TaskArgument,
    request: RequestOption = None,
    option: OptionOption = None,
    always: Annotated[
        bool,
        typer.Option("--always", help="Also this agent's later requests of this kind, or for this tool."),
    ] = False,
    exact: Annotated[bool, typer.Option("--exact", help="With --always: only this command or file.")] = False,
) -> None:
    """Allow what an agent asks permission for.

    \b
    Example:
      sup approve task_1 --request r2
    """
    _print_answer(
        agents.approve(Connection(), id, request=request, option=option, always=always, exact=exact)
    )


def deny(
    id: TaskArgument,
    request: RequestOption = None,
    option: OptionOption = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Send this as its next prompt.")] = None,
) -> None:
    """Refuse an agent's request, or decline its question.

    \b
    Example:
      sup deny task_1 --reason 'use the staging database'
    """
    _print_answer(agents.deny(Connection(), id, request=request, option=option, reason=reason))


def answer(
    id: TaskArgument,
    values: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="VALUE...",
            help="One for each field: a choice's number or name, or text.",
            show_default=False,
        ),
    ] = None,
    request: RequestOption = None,
) -> None:
    """Answer an agent's question, which `sup show` prints.

    \b
    Example:
      sup answer task_1 2
    """
    _print_answer(agents.answer(Connection(), id, *values or [], request=request))


def _print_answer(answer: PermissionAnswer) -> None:
    option = f" ({answer['option']})" if answer["option"] else ""
    say(f"{answer['request']} {answer['outcome']}{option}: {answer['title']}")
    if "rule" in answer:
        say(f"From now on this agent is allowed {answer['rule']}.")


def presets(json: JsonOption = False) -> None:
    """List the agents that --agent takes, installed or not.

    \b
    Example:
      sup presets
    """
    found = agents.presets(Connection())
    if json:
        print_json(found)
        return
    width = max(len(preset["name"]) for preset in found)
    for preset in found:
        remedy = preset["install"] or f"{preset['command'][0]} is not on PATH"
        state = "installed" if preset["installed"] else f"missing    {remedy}"
        default = " (default)" if preset["default"] else ""
        say(f"{preset['name']:<{width}}  {state}{default}")


def send(
    id: TaskArgument,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="TEXT", help="The line or prompt; - reads it from stdin.", show_default=False),
    ] = None,
    eof: Annotated[bool, typer.Option("--eof", help="Then close the task's stdin.")] = False,
    files: Annotated[
        list[str] | None,
        typer.Option("--file", metavar="PATH", help="Attach a file or an image; repeatable."),
    ] = None,
    interrupt: Annotated[
        bool, typer.Option("--interrupt", help="End the agent's current turn first.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Print the agent's answer.")] = False,
) -> None:
    """Prompt an agent, or write a line to a --stdin or --pty task.

    An agent that has ended is resumed, and then stays until it is killed.

    \b
    Example:
      sup send docs --wait "rewrite the install page"
      sup send repl 'print(6 * 7)'
      sup send sorter - --eof < names.txt
    """
    if not words and not eof and not files:
        raise SupError(Code.INVALID, "give the text to send, - to read it from stdin, or --eof")
    refuse_together(wait=wait, eof=eof)
    connection = Connection()
    task = queries.get(connection, id)
    text: str | bytes | None = " ".join(words) if words else None
    if words == ["-"]:
        text = read_input()
        if text and task.type == "shell":
            text = _as_lines(text, eof, queries.details(connection, task).has_terminal)
    if wait:
        with detachable(connection, [task.id]):
            print_answer(agents.ask(connection, task, text, files=files or [], interrupt=interrupt))
    else:
        agents.send(connection, task, text, eof=eof, files=files or [], interrupt=interrupt)


def _as_lines(data: bytes, eof: bool, has_terminal: bool) -> bytes:
    """Ends the last line unless the input ends there, and on a terminal ends each as the Enter key does."""
    if not eof and not data.endswith(b"\n"):
        data += b"\n"
    # Too much input stays as it is, to be refused. It has not been read to its end.
    return as_typed(data) if has_terminal and len(data) <= INPUT_LIMIT else data


def interrupt(
    id: TaskArgument,
    clear: Annotated[
        bool, typer.Option("--clear", help="Drop an agent's queued prompts, and print them.")
    ] = False,
) -> None:
    """End an agent's turn, or press Ctrl-C in a shell task.

    \b
    Example:
      sup interrupt tests
    """
    connection = Connection()
    if clear:
        # The prompts go first, since a one-shot agent ends with the interrupt.
        id = queries.id_of(connection, id)
        for prompt in agents.take_back(connection, id):
            lines = [*prompt["text"].splitlines(), *(f"[attached {uri}]" for uri in prompt["files"])]
            print_section("dropped prompt", lines)
    task = control.interrupt(connection, id)
    say(f"{task.id} interrupted{_after_interrupt(task)}")


def _after_interrupt(task: Task) -> str:
    if task.type != "agent":
        return "; it is paused, and notices when resumed" if task.status == Status.PAUSED else ""
    if not task.live:
        return f"; it ended ({task.status})"
    return f"; it is {task.activity}" + (f", {task.detail}" if task.detail else "")


def set_values(id: TaskArgument, pairs: PairsArgument = None, json: JsonOption = False) -> None:
    """Rename a task or steer an agent. Alone, list what can be set.

    \b
    Example:
      sup set task_1 name=login mode=plan
    """
    connection, values = Connection(), _read_pairs(pairs or [])
    # The id is taken first, since the old name may be about to go.
    task = control.set_values(connection, id, values) if values else queries.get(connection, id)
    options = agents.options(connection, task)
    if json:
        print_json(options)
        return
    changed = {key.lower() for key in values}
    shown = [option for option in options if not values or option["key"].lower() in changed]
    width = max((len(option["key"]) for option in shown), default=0)
    for option in shown:
        say(f"{option['key']:<{width}}  {option['value'] or '(none)'}")
        if not values:
            _print_choices(option, width)


def _read_pairs(pairs: list[str]) -> dict[str, str]:
    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise SupError(
                Code.INVALID, f"{shortened(pair, 60)!r} has no '='; write KEY=VALUE, as in mode=plan"
            )
        if key in values:
            raise SupError(Code.INVALID, f"{shortened(key, 60)} is given twice; give it one value")
        values[key] = value
    return values


def _print_choices(option: Setting, width: int) -> None:
    for choice in option["choices"]:
        says_more = choice["name"] and choice["name"].lower() != choice["value"].lower()
        say(f"{'':<{width}}    - {choice['value']}" + (f" ({choice['name']})" if says_more else ""))


def mcp() -> None:
    """Serve tasks as tools, over the Model Context Protocol on stdio.

    \b
    Example:
      claude mcp add sup -- sup mcp
    """
    from sup.supervisor.tools.server import serve

    serve()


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
    print_section("allowed in your name", _allowed_lines(task, state.allowed))
    print_section("denied", state.denials)
    if task.cause in OLD_WORKER_CAUSES:
        return  # Nobody can answer its requests, and its detail names the step.
    for asked in state.permission_requests:
        _print_request(task, asked, transcript.call_of(asked))
    for question in state.questions:
        _print_question(task, question)


def _allowed_lines(task: Task, tallies: list[Allowed]) -> list[str]:
    lines = []
    for tally in tallies:
        which = ", most recently" if tally["count"] > len(tally["latest"]) else ""
        lines += [f"{tally['count']} by {tally['by']}{which}:", *(f"  {title}" for title in tally["latest"])]
    whole = f"""the whole list: sup output {task.id} --json | grep '"outcome": "allowed"'"""
    return [*lines, whole] if lines else []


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
