"""Collects the answer to an agent's question, a field at a time."""

import re
from typing import NamedTuple

from sup.protocol.agent.options import Choice, find_choice
from sup.protocol.agent.question import Field, Question, read_value
from sup.protocol.errors import Code, SupError

_YES_OR_NO = [Choice("yes", "yes"), Choice("no", "no")]
_NUMBERS = re.compile(r"[0-9]+\.?(?:[ ,]+[0-9]+\.?)+")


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
