"""Draws what an agent asks, uncut, because the user must be able to read all that they answer."""

import functools
from typing import NamedTuple

from rich.style import Style
from textual.strip import Strip

from sup.protocol.agent.options import Choice
from sup.protocol.agent.permission import PermissionRequest
from sup.protocol.agent.question import read_value, spell
from sup.protocol.agent.toolcall import diff_of, plan_of, title_of, what_is_asked
from sup.protocol.jsonvalues import Json
from sup.supervisor.display.consent import Offer, offers
from sup.supervisor.display.conversation import field_heading
from sup.supervisor.ui.document import Block, Drawn
from sup.supervisor.ui.form import Form, FormStep
from sup.supervisor.ui.markdown import markdown_blocks
from sup.supervisor.ui.theme import (
    BAD,
    BOLD,
    BUSY,
    DIM,
    GOOD,
    PLAIN,
    RAISED,
    WARN,
    clickable,
    diff_lines,
    line,
    wrapped,
)


class Button(NamedTuple):
    label: str
    keys: str
    link: Style
    colour: Style = PLAIN


def draw_buttons(buttons: list[Button], width: int) -> list[Strip]:
    """Fills lines with buttons. One that is longer than a line is wrapped."""
    lines: list[Strip] = []
    for label, keys, link, colour in buttons:
        *first, last = wrapped(label, colour + BOLD, width - len(keys) - 3, (" ", PLAIN))
        strips = [*first, last + line((f" {keys} ", DIM))]
        strips = [strip.apply_style(RAISED + link) for strip in strips]
        if lines and not first and lines[-1].cell_length + 1 + strips[0].cell_length <= width:
            lines[-1] += line((" ", PLAIN)) + strips[0]
        else:
            lines += strips
    return lines


def _text(text: str, style: Style) -> Block:
    return Drawn(functools.partial(wrapped, text, style))


def call_subject(call: Json) -> list[Block]:
    title, asked = title_of(call), what_is_asked(call)
    if plan := plan_of(call):
        return [_text(title, BOLD), *markdown_blocks(plan)]
    if diff_of(call):
        asked = asked[2:] if asked[0].removeprefix("--- ") in title else asked[1:]
        return [_text(title, BOLD), *(Drawn(functools.partial(diff_lines, [text])) for text in asked)]
    return [_text(title, BOLD), *(_text(text, PLAIN) for text in asked if "\n".join(asked) not in title)]


def permission_buttons(asked: PermissionRequest, call: Json) -> list[Button]:
    buttons = [_offer_button(offer, asked.id) for offer in offers(asked, call)]
    if not plan_of(call):
        buttons.append(Button("Allow everything", "/allow all", clickable("ctrl+y", "all", asked.id), WARN))
    return buttons


def _offer_button(offer: Offer, request: str) -> Button:
    verb = "allow" if offer.allows else "deny"
    word = str(offer.option or ("exact" if offer.exact else "always" if offer.always else ""))
    keys, colour = (f"/{verb} {word}", PLAIN) if word else ("^y", GOOD) if offer.allows else ("^r", BAD)
    return Button(offer.label, keys, clickable("ctrl+y" if offer.allows else "ctrl+r", word, request), colour)


def form_subject(form: Form) -> list[Block]:
    """Draws the question, the answers so far, and the field that is to be answered now."""
    blocks = [_text(form.question.message, BOLD)]
    for done, values in zip(form.steps, form.entered, strict=False):
        blocks.append(_text(f"✓ {done.field.title}: {_in_words(done, values)}", DIM))
    if not (step := form.step):
        return blocks
    field = step.field
    if step.other:
        blocks += [_text(f"{field.title}: {field.description}", PLAIN)] if field.description else []
    else:
        blocks.append(_text(field_heading(field), PLAIN))
    for number, choice in enumerate(step.choices, 1):
        tick = ("[x] " if number in form.ticked else "[ ] ") if step.takes_several else ""
        link = clickable("fill in", number, form.question.id)
        blocks.append(Drawn(functools.partial(_draw_choice, f"{tick}{number}. ", choice, link)))
    if step.other:
        blocks.append(_text("Or type your own answer. “1: TEXT” adds a note to a choice.", DIM))
    return blocks


def _in_words(step: FormStep, values: list[str]) -> str:
    value = read_value(step.field, values[0])
    return "; ".join(filter(None, ["" if value is None else spell(value), *values[1:]])) or "skipped"


def _draw_choice(number: str, choice: Choice, link: Style, width: int) -> list[Strip]:
    lines = wrapped(choice.name, BOLD, width, (number, BUSY + BOLD))
    beside = lines[-1] + line((f"  {choice.description}", DIM))
    if beside.cell_length <= width:
        lines[-1] = beside
    elif choice.description:
        lines += wrapped(choice.description, DIM, width, (" " * len(number), PLAIN))
    return [strip.adjust_cell_length(width, PLAIN).apply_style(link) for strip in lines]


def form_buttons(form: Form) -> list[Button]:
    step, request, buttons = form.step, form.question.id, []
    enter = clickable("fill in", "", request)
    if not form.steps or form.ticked:
        buttons.append(Button("Done" if step else "Accept", "enter", enter, GOOD))
    elif step and (step.field.default or (len(form.steps) > 1 and not step.field.is_required)):
        buttons.append(Button("Take the default" if step.field.default else "Skip", "enter", enter))
    if step and form.entered:
        buttons.append(Button("Back", "↑", clickable("go back")))
    return [*buttons, Button("Decline", "^r", clickable("ctrl+r", "", request), BAD)]


def form_title(form: Form) -> str:
    count = len(form.steps)
    return f"Question {min(len(form.entered) + 1, count)} of {count}" if count > 1 else "Question"


def form_placeholder(form: Form) -> str:
    if not (step := form.step):
        return "Enter accepts; ^r declines"
    if not step.choices:
        return "Your answer"
    numbers = "Numbers, as in 1 3" if step.takes_several else "A number"
    return numbers + (", or your own answer" if step.other else ", or a name")
