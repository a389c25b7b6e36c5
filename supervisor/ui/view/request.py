"""Shows what an agent asks above the input, and collects the answer to a question, a field at a time.

Nothing is cut, because the user must be able to read all that they answer.
"""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from rich.style import Style
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.strip import Strip

from sup.protocol.agent.options import Choice, find_choice
from sup.protocol.agent.permission import PermissionRequest
from sup.protocol.agent.question import Field, Question, read_value, spell
from sup.protocol.agent.state import ConversationState
from sup.protocol.agent.toolcall import asked_beyond_title, diff_of, plan_of, title_of, what_is_asked
from sup.protocol.codec import Json
from sup.protocol.errors import Code, SupError
from sup.protocol.task import Task
from sup.supervisor.display.conversation import Offer, field_heading, offers
from sup.supervisor.ui.drawing.document import Block, Document, Drawn
from sup.supervisor.ui.drawing.markdown import markdown_blocks
from sup.supervisor.ui.drawing.theme import (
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
from sup.supervisor.ui.drawing.widgets import LineBox, Pager
from sup.supervisor.ui.view.conversation import AgentFeed

_YES_OR_NO = [Choice("yes", "yes"), Choice("no", "no")]
_NUMBERS = re.compile(r"[0-9]+\.?(?:[ ,]+[0-9]+\.?)+")
_BORDER = 2
_MARGINS = 7  # These are the columns of the margins, the border, the padding and the scroll bar.
_REST_OF_SCREEN = 6  # These are the rows of the tab bar, the input and the footer.
_SHARE = 2 / 3
_LOW_SCREEN = 28
_SHORT_SUBJECT = 3  # A longer one may need ctrl+o for itself.


class FormStep(NamedTuple):
    """Holds a field, and the field after it for an answer that is none of its choices, if there is one."""

    field: Field
    other: Field | None

    @property
    def choices(self) -> list[Choice]:
        return _YES_OR_NO if self.field.type == "boolean" else self.field.choices

    @property
    def takes_several(self) -> bool:
        return self.field.type == "array" and bool(self.choices)


def _is_other(field: Field, before: Field) -> bool:
    is_free_text = field.type == "string" and not (field.choices or field.is_required)
    return (
        is_free_text and field.title.casefold() == "other" and bool(before.choices) and not before.is_required
    )


def _steps_of(fields: list[Field]) -> list[FormStep]:
    steps: list[FormStep] = []
    for field in fields:
        if steps and not steps[-1].other and _is_other(field, steps[-1].field):
            steps[-1] = FormStep(steps[-1].field, field)
        else:
            steps.append(FormStep(field, None))
    return steps


class Form:
    """Holds what has been entered so far. Each value is in the form that `sup answer` takes."""

    def __init__(self, question: Question) -> None:
        self.question = question
        self.steps = _steps_of(question.fields)
        self.entered: list[list[str]] = []  # Each step has a value for each of its fields.
        self.ticked: frozenset[int] = frozenset()  # These are the numbers of the choices that were clicked.
        self.is_complete = False

    @property
    def step(self) -> FormStep | None:
        return self.steps[len(self.entered)] if len(self.entered) < len(self.steps) else None

    @property
    def values(self) -> list[str]:
        return [value for values in self.entered for value in values]

    def enter(self, typed: str) -> None:
        """Takes a line for the present step, or raises with what that takes."""
        if step := self.step:
            values = self._read(step, typed.strip())
            is_last = len(self.entered) == len(self.steps) - 1
            is_blank = not any([*self.values, *values, *(field.default for field in self.question.fields)])
            if is_last and is_blank:
                raise SupError(Code.INVALID, "nothing is answered; give an answer, or decline with ctrl+r")
            self.entered.append(values)
        self.ticked, self.is_complete = frozenset(), self.step is None

    def choose(self, number: int) -> None:
        """Takes a click on a choice."""
        step = self.step
        if step and step.takes_several:
            self.ticked ^= {number}
        elif step and number <= len(step.choices):
            self.enter(f"{number}.")

    def back(self) -> None:
        self.entered, self.ticked, self.is_complete = self.entered[:-1], frozenset(), False

    def _read(self, step: FormStep, text: str) -> list[str]:
        chosen, own = self._split(step, text) if step.other else (text, "")
        chosen = _as_value(step, chosen)
        if self.ticked:
            chosen = ", ".join(filter(None, [*(f"{number}." for number in sorted(self.ticked)), chosen]))
        read_value(step.field, chosen)
        if not step.other:
            return [chosen]
        read_value(step.other, own)
        return [chosen, own]

    def _split(self, step: FormStep, text: str) -> tuple[str, str]:
        """Tells a choice from an answer of one's own. `2: a note` is both."""
        head, _, note = text.partition(": ")
        if _names_choices(step, text):
            return text, ""
        return (head, note.strip()) if _names_choices(step, head) else ("", text)


def _as_value(step: FormStep, text: str) -> str:
    if step.field.type == "boolean":
        return {"1": "yes", "2": "no"}.get(text.removesuffix("."), text)
    if step.takes_several and _NUMBERS.fullmatch(text) and not find_choice(step.choices, text):
        return ", ".join(text.replace(",", " ").split())
    return text


def _names_choices(step: FormStep, text: str) -> bool:
    numbers = {f"{number}{dot}" for number in range(1, len(step.choices) + 1) for dot in ("", ".")}
    parts = _as_value(step, text).split(",") if step.takes_several else [text]
    return bool(find_choice(step.choices, text)) or all(
        part.strip() in numbers or find_choice(step.choices, part.strip()) for part in parts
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
    return [_text(title, BOLD), *(_text(text, PLAIN) for text in asked_beyond_title(call))]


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


def _pending(state: ConversationState) -> list[PermissionRequest | Question]:
    pending: list[PermissionRequest | Question] = [*state.questions]
    pending += [asked for asked in state.permission_requests if asked.is_shown]
    return sorted(pending, key=lambda asked: (len(asked.id), asked.id[1:]))


class RequestPanel(Vertical):
    """Takes the rows that a request needs. One that is too long for its share can have the whole screen."""

    def __init__(self, redraw: Callable[[], None]) -> None:
        super().__init__(id="permission")
        self.subject, self.buttons = Pager("question"), LineBox("choices", redraw)
        self.asked: PermissionRequest | Question | None = None  # This is what is on screen.
        self.form: Form | None = None  # This is the form of a question on screen, while it waits for a value.
        self._forms: dict[str, Form] = {}
        self._key: object = None  # A new key starts at the top.
        self._version: object = None  # The subject is laid out anew only when this or the key changes.
        self._captions: tuple[str, str | None] = ("", None)
        self._width, self._is_too_long = 0, False
        self._wants_screen: bool | None = None  # This is the user's choice, once there is one.
        self.has_screen = False
        self.has_more_buttons = False
        self._unfolded: object = None  # This is the key of the request whose buttons are all shown.

    def compose(self) -> ComposeResult:
        yield from (self.subject, self.buttons)

    @property
    def is_too_long(self) -> bool:
        return self.display and self._is_too_long

    def toggle(self) -> None:
        if self.has_more_buttons:
            self._unfolded = self._key
        else:
            self._wants_screen = not self.has_screen

    def show(
        self, task: Task | None, conversation: AgentFeed | None, tab_width: int, is_narrow: bool
    ) -> None:
        pending = _pending(conversation.state) if task and task.activity and conversation else []
        self.asked, self.form, self.display = next(iter(pending), None), None, bool(pending)
        if not (task and conversation and (asked := self.asked)):
            self.has_screen = self.has_more_buttons = False
            return
        version: object
        if isinstance(asked, Question):
            if task.id not in self._forms or self._forms[task.id].question != asked:
                self._forms[task.id] = Form(asked)
            form = self._forms[task.id]
            self.form = None if form.is_complete else form
            title, step, version = form_title(form), len(form.entered), form.ticked
            subject, buttons = functools.partial(form_subject, form), form_buttons(form)
        else:
            call = conversation.transcript.call_of(asked)
            title, step, version = "Allow this?", 0, call
            subject, buttons = functools.partial(call_subject, call), permission_buttons(asked, call)
        title += f" ({len(pending) - 1} more after it)" if pending[1:] else ""
        if not self.has_screen:  # Otherwise the sidebar has made way, and the request might seem to fit.
            self._width = max(tab_width - _MARGINS, 8)
        screen = self.screen.size
        width = max(screen.width - _MARGINS, 8) if is_narrow and self.has_screen else self._width
        rows, key = draw_buttons(buttons, width + 1), (task.id, asked.id, step)
        # Every answer to a plan or a question is a choice of its own, so only a call's are folded.
        is_call = not (isinstance(asked, Question) or plan_of(conversation.transcript.call_of(asked)))
        is_low = screen.height < _LOW_SCREEN and len(rows) > 2
        is_short = (
            len(Document(*subject()).window(width, _SHORT_SUBJECT + 1)) <= _SHORT_SUBJECT
            if is_call and is_low
            else False
        )
        self.has_more_buttons = is_short and key != self._unfolded
        if self.has_more_buttons:
            plain = [button for button in buttons if not button.keys.startswith("/")]
            buttons = [*plain, Button("More answers", "^o", clickable("ctrl+o"))]
            rows = draw_buttons(buttons, width + 1)
        # Buttons that would crowd out their subject scroll with it.
        is_crowded = len(rows) > max(screen.height // 3, 2)
        if (key, (version, is_crowded)) != (self._key, self._version):
            below = [Drawn(functools.partial(draw_buttons, buttons))] if is_crowded else []
            self._lay_out(key, [*subject(), *below])
            self._version = version, is_crowded
        self._fit(title, buttons, [] if is_crowded else rows, width, is_narrow)

    def _lay_out(self, key: object, blocks: list[Block]) -> None:
        self.subject.document = Document(
            *blocks, top=self.subject.document.top if key == self._key else (0, 0)
        )
        if key != self._key:
            self._key, self._wants_screen = key, None

    def _fit(self, title: str, buttons: list[Button], rows: list[Strip], width: int, is_narrow: bool) -> None:
        screen = self.screen.size
        room = max(int((screen.height - _REST_OF_SCREEN) * _SHARE) - _BORDER - len(rows), 2)
        height = len(Document(*self.subject.document.blocks).window(width, room + 1))
        self._is_too_long = height > room
        self.has_screen = self._is_too_long and (
            is_narrow if self._wants_screen is None else self._wants_screen
        )
        # Unless it has the screen, the user has asked for the conversation.
        if self._is_too_long and is_narrow:
            room = max(room // 2, 2)
        self.subject.styles.height = "1fr" if self.has_screen else min(height, room)
        size = "show the conversation" if self.has_screen else "whole screen"
        hint = f"pgup pgdn scroll · [@click=screen.do('ctrl+o')]^o {size}[/]" if self._is_too_long else None
        if (title, hint) != self._captions:
            self._captions = self.border_title, self.border_subtitle = title, hint
        self.buttons.show_all(
            draw_buttons(buttons, max(screen.width - _MARGINS, 8) + 1) if rows and self.has_screen else rows
        )
        self.subject.redraw()
