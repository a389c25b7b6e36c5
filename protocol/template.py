"""Makes each job of a batch from one template, by putting a line's values in the place of its placeholders."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.protocol.job_checks import invalid
from sup.protocol.jobspec import JobSpec, Setup
from sup.protocol.placeholders import PARTS, SLOT, SLOT_IN_TEXT, VALUES, Braces, Kind, Placeholders
from sup.protocol.task import LINE_NAME
from sup.protocol.text import counted, one_line, shortened
from sup.protocol.units import format_size

MOST_LINES = 20_000
LARGEST_BATCH = 32 * 1024 * 1024


class BatchLine(NamedTuple):
    """Holds what one task is made from."""

    number: int  # This is its place in the file, where blank lines count too. A grid alone has 0.
    text: str | None  # Only a line of a plain list has this.
    # It has a cell for each of the template's names. None is for one that a short row lacks.
    cells: tuple[str | None, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TaskPlace:
    """Says where one job runs. Only the client can work that out, since it takes the disk and git."""

    cwd: str
    linked_cwd: str | None = None
    worktree: str | None = None
    worktree_path: str | None = None
    setup: Setup | None = None  # This is left out where the template's serves.


def quoted(line: str) -> str:
    """Quotes even a plain word, which a shell might take for a keyword, an assignment or a descriptor."""
    return "'" + line.replace("'", "'\\''") + "'"


@dataclass(frozen=True, kw_only=True)
class Template:
    """Holds a job with placeholders."""

    job: JobSpec
    # A shell reads these words of the command, so they get their values in quotes, as a check always does.
    shell_words: list[int] = field(default_factory=list)
    # The first of these names are so many columns of a table, and the rest are a grid's.
    names: list[str] = field(default_factory=list)
    columns: int = 0
    used: list[int] = field(
        default_factory=list
    )  # These are the indexes of the names that it has placeholders for.

    @cached_property
    def placeholders(self) -> Placeholders:
        return Placeholders(self.names)

    def fill(self, text: str, line: BatchLine, count: int, quotes: bool = False) -> str:
        def value_of(braces: Braces) -> str:
            if braces.kind not in VALUES:
                return str(count) if braces.kind is Kind.COUNT else braces.written
            value = PARTS[braces.part](self._value(braces, line))
            return quoted(value) if quotes else value

        filled = self.placeholders.fill(text, value_of)
        if self.job.fills_slot and SLOT in filled:
            meant = [each for each in self.placeholders.find(text) if each.kind is Kind.SLOT]
            if len(SLOT_IN_TEXT.findall(filled)) != len(meant):
                raise invalid(
                    f"a literal {SLOT} cannot be told from the slot; use $SUP_SLOT for that, from 0"
                )
        return filled

    def _value(self, braces: Braces, line: BatchLine) -> str:
        if braces.kind is Kind.LINE:
            return line.text or ""
        if braces.kind is Kind.NAMED:
            if (cell := line.cells[braces.key]) is None:
                raise invalid(f"it has no value for {braces.written}; add one, even if it is empty")
            return cell
        cells = line.cells[: self.columns] if line.text is None else line.text.split("\t")
        literal = f"or {braces.escaped} for the braces themselves"
        if len(cells) == 1 and line.text is not None:
            cause = f"it has no tab, so {braces.written} is no column of it"
            raise invalid(f"{cause}; write {{{braces.part}}} for the whole line, {literal}")
        cell = cells[braces.key - (braces.key > 0)] if abs(braces.key) <= len(cells) else None
        if cell is None:
            known = counted(sum(each is not None for each in cells), "column")
            raise invalid(
                f"it has {known}, and so no {braces.written}; add that column, or write a lower number, {literal}"
            )
        return cell

    def values_of(self, line: BatchLine) -> dict[str, str]:
        """Puts those first that the job uses, since a label has room for few."""
        values = {} if line.text is None else {LINE_NAME: line.text}
        for index in (*self.used, *range(len(self.names))):
            if (cell := line.cells[index]) is not None and self.names[index]:
                values.setdefault(self.names[index], cell)
        return values

    def label(self, line: BatchLine) -> str:
        named = (f"{self.names[index]}={line.cells[index] or ''}" for index in self.used)
        return one_line(shortened(" ".join(filter(None, [line.text, *named])), 60))

    def where(self, line: BatchLine) -> str:
        return f"line {line.number} ({self.label(line)})" if line.number else self.label(line)

    def refusal(self, line: BatchLine, error: SupError) -> SupError:
        return SupError(error.code, f"{self.where(line)}: {error.message}. Nothing was queued")

    def agent_for(self, line: BatchLine, count: int) -> tuple[str | None, str | None]:
        """Gives the agent's name and model, from which the supervisor completes the template."""
        name, model = (self.job.agent.name, self.job.agent.model) if self.job.agent else (None, None)
        return name and self.fill(name, line, count), model and self.fill(model, line, count)

    def job_for(self, line: BatchLine, count: int, place: TaskPlace | None = None) -> JobSpec:
        job = with_texts(
            self.job,
            self.shell_words,
            lambda text, quotes: self.fill(text, line, count, quotes),
            self.values_of(line),
        )
        if place is None:
            return job
        return replace(
            job,
            env=job.env if job.host else {"PWD": place.linked_cwd or place.cwd} | job.env,
            cwd=place.cwd,
            linked_cwd=place.linked_cwd,
            worktree=place.worktree,
            worktree_path=place.worktree_path,
            setup=place.setup or job.setup,
        )

    def check_size(self, lines: list[BatchLine]) -> None:
        """Refuses a batch that is too large, without filling anything in."""
        check_count(len(lines))
        # The index -1 is for the line's own text. A quote in a value takes four characters in a shell line.
        sizes, quotes = Counter[int](), Counter[int]()
        for line in lines:
            for index, value in enumerate((line.text, *line.cells), -1):
                sizes[index] += len(value or "")
                quotes[index] += 2 + 3 * (value or "").count("'")
        size = sizes.total() + len(lines) * sum(map(len, [*self.job.after, *self.names]))
        for text, is_quoted in texts_of(self.job, self.shell_words):
            size += (len(text) + 1) * len(lines)
            for braces in (each for each in self.placeholders.find(text) if each.kind in VALUES):
                position = braces.key - 1 if braces.key > 0 else self.columns + braces.key
                index = braces.key if braces.kind is Kind.NAMED else position if self.columns else -1
                size += sizes[index] + is_quoted * quotes[index]
        if size > LARGEST_BATCH:
            raise SupError(
                Code.TOO_LARGE,
                f"filled in, the batch's commands, prompts, variables and values would have {format_size(size)}, and "
                f"the limit is {format_size(LARGEST_BATCH)}; put the long part in a file, or split the batch",
            )


def with_texts(
    job: JobSpec,
    shell_words: list[int],
    change: Callable[[str, bool], str],
    values: dict[str, str] | None = None,
) -> JobSpec:
    """Changes each text of a job that may have placeholders. `change` is told whether a shell will read it."""

    def text(given: str | None) -> str | None:
        return given and change(given, False)

    def shell(argv: list[str] | None) -> list[str] | None:
        return argv and [*argv[:-1], change(argv[-1], True)]

    # An agent's command comes from its definition.
    agent = job.agent and replace(job.agent, prompt=text(job.agent.prompt), check=shell(job.agent.check))
    return replace(
        job,
        command=job.command
        if agent
        else [change(word, at in shell_words) for at, word in enumerate(job.command)],
        name=text(job.name),
        description=text(job.description),
        ready=text(job.ready),
        ready_cmd=shell(job.ready_cmd),
        env={change(name, False): change(value, False) for name, value in job.env.items()},
        agent=agent,
        values=job.values if values is None else values,
    )


def texts_of(job: JobSpec, shell_words: list[int]) -> list[tuple[str, bool]]:
    found: list[tuple[str, bool]] = []

    def note(text: str, quotes: bool) -> str:
        found.append((text, quotes))
        return text

    with_texts(job, shell_words, note)
    return found


def with_slot(job: JobSpec, slot: int) -> JobSpec:
    """Fills in `{%}` for an attempt, which counts from 1 as in GNU parallel."""
    return (
        with_texts(job, [], lambda text, _: SLOT_IN_TEXT.sub(str(slot + 1), text)) if job.fills_slot else job
    )


def check_count(count: int) -> None:
    if count > MOST_LINES:
        raise SupError(
            Code.LIMIT,
            f"a batch may have at most {MOST_LINES:,} tasks; split the list, as with `split -l {MOST_LINES}`, "
            "or make the grid smaller",
        )
