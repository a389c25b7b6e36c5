"""Answers the agent in view, interrupts it, takes its queued prompts back, and changes its settings."""

import os
from urllib.parse import unquote

from sup.protocol.agent.options import option_for
from sup.protocol.agent.question import Question
from sup.protocol.agent.state import ConversationState
from sup.protocol.errors import Code, SupError
from sup.protocol.messages.reports import TakenPrompt
from sup.protocol.task import Task
from sup.protocol.text import visible
from sup.supervisor.client import agents, control
from sup.supervisor.display.conversation import consent_words, offers
from sup.supervisor.ui.drawing.overlays import Page
from sup.supervisor.ui.drawing.theme import clipped
from sup.supervisor.ui.input.words import mentioned_files
from sup.supervisor.ui.state import Work
from sup.supervisor.ui.view.request import Form
from sup.supervisor.ui.window import Window


def allow(window: Window, task: Task, scope: str) -> Work:
    """Allows the request on screen: once, or by `exact`, `always`, `all` or the number of an option."""
    if scope == "all":
        return window.state.call(control.set_permissions, task, "allow")
    asked = window.view.request.asked
    if asked is None:
        raise SupError(Code.WRONG_STATE, f"{task.id} is not asking for anything")
    if isinstance(asked, Question):
        raise SupError(Code.WRONG_STATE, "this is a question; answer it in the input, or decline with ctrl+r")
    return window.state.call(
        agents.approve,
        task,
        request=asked.id,
        option=int(scope) if scope.isdecimal() else None,
        always=scope in ("always", "exact"),
        exact=scope == "exact",
    )


def deny(window: Window, task: Task, text: str) -> Work:
    """Refuses what is on screen. The text is the next prompt, unless it is the number of a refusing option."""
    asked, conversation = window.view.request.asked, window.view.conversation
    if not (asked and conversation):
        raise SupError(Code.WRONG_STATE, f"{task.id} is not asking for anything")
    if not isinstance(asked, Question):
        for offer in offers(asked, conversation.transcript.call_of(asked)):
            if offer.option and not offer.allows and text == str(offer.option):
                return window.state.call(agents.deny, task, request=asked.id, option=offer.option)
    return window.state.call(agents.deny, task, request=asked.id, reason=text or None)


def fill_in(window: Window, task: Task, entry: str | int) -> Work:
    """Gives a question a typed line or the number of a clicked choice, and sends the answer once it is whole."""
    if not (form := window.view.request.form):
        return None
    if isinstance(entry, int):
        form.choose(entry)
    else:
        form.enter(entry)
    window.view.draw()
    return _send_answer(window, task, form) if form.is_complete else None


async def _send_answer(window: Window, task: Task, form: Form) -> None:
    try:
        await window.state.call(agents.answer, task, *form.values, request=form.question.id)
    except SupError:
        form.back()
        window.view.draw()
        raise


def reopen_field(window: Window) -> None:
    if form := window.view.request.form:
        form.back()
        window.view.draw()


def go_back(window: Window) -> bool:
    """Reopens a question's last field, or else takes the last queued prompt back. Says whether it did either."""
    task, form, conversation = window.state.task, window.view.request.form, window.view.conversation
    if form and form.entered:
        reopen_field(window)
        return True
    if task and task.live and conversation and conversation.state.queue:
        window.state.begin(_take_last_back(window, task))
        return True
    return False


async def _take_last_back(window: Window, task: Task) -> None:
    async with window.state.in_order[task.id]:
        await _take_back(window, task, last=True)


async def interrupt(window: Window, task: Task, keeps_queue: bool = False) -> None:
    """Ends the turn, and returns the queue to the input, so that a correction does not run behind it."""
    async with window.state.in_order[task.id]:
        try:
            if not keeps_queue:
                await _take_back(window, task, last=False)
        finally:
            await window.state.call(control.interrupt, task)


async def _take_back(window: Window, task: Task, last: bool) -> None:
    if prompts := await window.state.call(agents.take_back, task, last=last):
        window.composer.put_first(task.id, _as_draft(prompts, task.cwd))


def _as_draft(prompts: list[TakenPrompt], directory: str) -> str:
    """Writes prompts as they would be typed, with a mention of each attachment that their text lacks."""
    texts = []
    for prompt in prompts:
        mentioned = {os.path.realpath(path) for path in mentioned_files(prompt["text"], directory)}
        paths = [unquote(uri.removeprefix("file://")) for uri in prompt["files"]]
        mentions = [f'@"{path}"' for path in paths if os.path.realpath(path) not in mentioned]
        texts.append(" ".join(filter(None, [prompt["text"], *mentions])))
    draft = visible("\n".join(texts).replace("\r\n", "\n"))
    return "/" + draft if draft.startswith("/") else draft


# Settings


def pick(window: Window, name: str | None) -> None:
    window.state.picked_agent = name
    window.view.draw_welcome()


def toggle_edits(window: Window) -> Work:
    if not (task := window.state.task):
        pick(window, window.view.welcome.next_agent())
    elif task.agent:
        return window.state.call(
            control.set_permissions, task, "edits" if task.permissions == "ask" else "ask"
        )
    return None


def _agent_state(window: Window) -> ConversationState:
    task, conversation = window.viewed(), window.view.conversation
    if not conversation:
        raise SupError(Code.INVALID, f"{task.id} is no agent")
    return conversation.state


def set_value(window: Window, value: str, key: str) -> Work:
    return window.state.call(control.set_values, window.viewed(), {key: value})


def rules(window: Window, verb: str) -> Work:
    state, permissions = _agent_state(window), window.viewed().permissions
    if verb:
        return set_value(window, "none", key="always")
    policy = [(permissions or "", consent_words(permissions, state))]
    listed = [(f"{number}.", f"allow {rule.scope}") for number, rule in enumerate(state.rules, 1)]
    title = "Rules: /rules revoke ends them all" if listed else "Rules: none. /allow always makes one"
    window.app.push_screen(Page(("Permissions: /set permissions=HOW changes them", policy), (title, listed)))
    return None


def choose(window: Window, value: str, key: str) -> Work:
    option = option_for(_agent_state(window).options, key)
    if value:
        return set_value(window, value, key)
    if not (option and option.choices):
        raise SupError(Code.UNSUPPORTED, f"{window.viewed().id} has offered no {key} to choose")
    window.composer.begin(f"/{key}")
    return None


def assign(window: Window, assignment: str) -> Work:
    key, _, value = assignment.partition("=")
    return (
        set_value(window, value.strip(), key.strip())
        if assignment
        else _show_settings(window, window.viewed())
    )


async def _show_settings(window: Window, task: Task) -> None:
    entries = []
    for setting in await window.state.call(agents.options, task):
        value = setting["value"] or "(none)"
        others = ", ".join(choice["value"] for choice in setting["choices"] if choice["value"] != value)
        entries.append((clipped(setting["key"], 30), f"{value}  (or {others})" if others else value))
    window.app.push_screen(Page(("Settings: /set KEY=VALUE changes one", entries)))
