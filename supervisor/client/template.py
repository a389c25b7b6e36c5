"""Turns the command and the options of a batch into a template, or says which placeholder cannot be filled in."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from sup.protocol.errors import SupError
from sup.protocol.job_checks import invalid
from sup.protocol.jobspec import JobSpec, RunOptions
from sup.protocol.placeholders import LINE, SLOT, VALUES, Braces, Kind, Placeholders, folded
from sup.protocol.template import Template
from sup.protocol.text import shortened, suggestion
from sup.supervisor.client.batch_lines import Source
from sup.supervisor.client.shell_values import ShellLine, check_find, shell_words, with_last_argument
from sup.supervisor.client.submit import Command, job_spec, variables_of, wants_agent

_COMMAND, _VARIABLE_NAME = "the command", "a name in --env"
_FILLED_AT_START = (_COMMAND, "--env", "--ready", "--ready-cmd")
_FILLED_AT_ONCE = (
    _VARIABLE_NAME,
    "--name",
    "--description",
    "--cwd",
    "--worktree",
    "--agent",
    "--model",
    "--check",
)
# A line that only these use is still the last argument.
_ASIDE = ("--description", "--ready", "--ready-cmd")
_SHELL_OPTIONS = ("--check", "--ready-cmd")
_BASIC_EXPRESSIONS = re.compile(r"\b(grep|sed|expr)\b")

_Use = tuple[str, Braces]


def template_of(command: Command, options: RunOptions, source: Source) -> Template:
    """Builds the template. If nothing else takes a plain line, it is the last argument, or the whole command."""
    placeholders = Placeholders(source.names)
    if command is None and not source.is_plain and not wants_agent(options):
        raise invalid(f"give a command that has the values, as in {_listed(source.names)}")
    # The options come first, since a placeholder in one that takes none would be reported as a wrong value.
    uses = list(_uses_in_options(options, placeholders))
    _check_places(uses)
    job = job_spec(LINE if command is None and source.is_plain else command, options)
    scripts = [] if job.agent or command is None else shell_words(job.command, placeholders)
    if isinstance(command, str) and not job.agent and job.command:
        scripts = [len(job.command) - 1]
    job = _with_checked_lines(job, scripts, placeholders)
    words = [job.agent.prompt or ""] if job.agent else job.command
    uses += [(_COMMAND, braces) for word in words for braces in placeholders.find(word)]
    for place, braces in uses:
        _check_meaning(place, braces, source)
    _check_counts(words, uses)
    source.check_no_piped_table(words)
    if {":::", "::::", ":::+"}.intersection(words) and "parallel" not in map(os.path.basename, words):
        raise invalid("sup has no `:::`; give those values with --grid NAME=A,B, and use {NAME}")
    _check_no_dollar(" ".join(job.command[at] for at in scripts), job, source)
    used = list(dict.fromkeys(braces.key for _, braces in uses if braces.kind is Kind.NAMED))
    _check_all_used(used, source)
    source.check_outer_rows()
    takes_line = any(each.kind in (Kind.LINE, Kind.COLUMN) and place not in _ASIDE for place, each in uses)
    if source.is_plain and not takes_line:
        job = _with_line_at_end(job, isinstance(command, str), placeholders)
    in_worktree = {braces.kind for place, braces in uses if place == "--worktree"} - {Kind.LITERAL}
    job = replace(
        job,
        fills_slot=any(braces.kind is Kind.SLOT for _, braces in uses),
        needs_fresh_worktree=bool(in_worktree),
    )
    return Template(
        job=job, shell_words=scripts, names=source.names, columns=source.columns, used=sorted(used)
    )


def _uses_in_options(options: RunOptions, placeholders: Placeholders) -> Iterator[_Use]:
    texts = [
        pair
        for name, value in variables_of(options).items()
        for pair in ((_VARIABLE_NAME, name), ("--env", value))
    ]
    for name, given in options.items():
        for each in given if isinstance(given, list | tuple) else [given]:
            if isinstance(each, str | os.PathLike):
                texts.append((f"--{name.replace('_', '-')}", os.fsdecode(each)))
    for place, text in texts:
        line = ShellLine(text, placeholders).checked(_title(place)) if place in _SHELL_OPTIONS else text
        yield from ((place, braces) for braces in placeholders.find(line))


def _title(place: str) -> str:
    return "the check" if place == "--check" else place


def _check_places(uses: list[_Use]) -> None:
    for place, braces in uses:
        if braces.kind is Kind.SLOT and place in _FILLED_AT_ONCE:
            instead = "$SUP_SLOT, which counts from 0" if place == "--check" else "{#}, the task's count"
            raise invalid(
                f"{place} is needed before the task has a slot, so it cannot have {SLOT}; use {instead}"
            )
        if place not in _FILLED_AT_START + _FILLED_AT_ONCE:
            raise invalid(
                f"{place} is the same for a whole batch, so it cannot have {braces.written}; queue a batch for each"
            )


def _with_checked_lines(job: JobSpec, scripts: list[int], placeholders: Placeholders) -> JobSpec:
    def checked(argv: list[str], what: str, indexes: list[int]) -> list[str]:
        return [
            ShellLine(word, placeholders).checked(what) if at in indexes else word
            for at, word in enumerate(argv)
        ]

    if job.agent and (check := job.agent.check):
        job = replace(job, agent=replace(job.agent, check=checked(check, "the check", [len(check) - 1])))
    if probe := job.ready_cmd:
        job = replace(job, ready_cmd=checked(probe, "--ready-cmd", [len(probe) - 1]))
    check_find(job.command)
    return replace(job, command=checked(job.command, _COMMAND, scripts))


def _listed(names: list[str]) -> str:
    return shortened(", ".join(f"{{{name}}}" for name in names if name and not name.isdecimal()), 200)


def _check_meaning(place: str, braces: Braces, source: Source) -> None:
    key = braces.written[1:-1]
    if braces.kind is Kind.NAMED:
        source.check_column(braces.key)
    elif braces.kind is Kind.UNKNOWN:
        raise source.explain_unknown(key) or _unknown(place, braces, source)
    elif (
        braces.kind in VALUES and not source.is_plain and not (braces.kind is Kind.COLUMN and source.columns)
    ):
        cause = f"{place} has {braces.written}, but the batch has names and no plain lines"
        remedy = f"write one of {_listed(source.names)}, or {braces.escaped} for the braces themselves"
        raise invalid(f"{cause}; {remedy}{source.way_to_plain_lines}")


def _unknown(place: str, braces: Braces, source: Source) -> SupError:
    key, names = braces.written[1:-1], [name for name in source.names if name]
    if folded(key) in map(folded, names):
        return invalid(f"{place} has {{{braces.written}}}; write {braces.written}, with one pair of braces")
    guess = suggestion(braces.written, [f"{{{name}}}" for name in names])
    offered = _listed(names) if names else "{}, {.}, {/}, {//}, {/.}, {#}, {%} and columns from {1}"
    remedy = f"{guess}write one of {offered}, or {braces.escaped} for the braces themselves"
    return invalid(f"{place} has {braces.written}, which stands for nothing in this batch; {remedy}")


def _check_counts(words: list[str], uses: list[_Use]) -> None:
    r"""Refuses `grep 'a\{2\}'`, which would lose the backslashes that make it a count."""
    for _, braces in uses if _BASIC_EXPRESSIONS.search(" ".join(words)) else ():
        if braces.kind is Kind.LITERAL and (count := braces.unescaped[1:-1]).isdigit():
            remedy = rf"write \{{{count},{count}\}} or {{{count},{count}}}, which sup leaves alone"
            raise invalid(
                f"{braces.written} may be a count of a regular expression, or plain braces; {remedy}"
            )


def _check_no_dollar(command: str, job: JobSpec, source: Source) -> None:
    """Refuses `${sample}` for a column's name, unless the shell may have such a variable."""
    for name in re.findall(r"(?<!\\)\$\{(\w+)\}", command):
        is_set = (
            name in job.env or name in os.environ or re.search(rf"(?<![\w{{/-]){name}(=| in |;)", command)
        )
        if name in source.names and not name.isdecimal() and not is_set:
            raise invalid(
                f"${{{name}}} is a shell's variable, which is not set; write {{{name}}} for the batch's value, "
                f"or ${name} for the variable"
            )


def _check_all_used(used: list[int], source: Source) -> None:
    if source.columns and not any(index < source.columns for index in used):
        raise source.explain_no_column(_listed(source.names[: source.columns]))
    for index, name in enumerate(source.names):
        if index >= source.columns and index not in used:
            raise invalid(
                f"nothing has the values of --grid {name}, so all would be alike; put {{{name}}} where they belong"
            )


def _with_line_at_end(job: JobSpec, is_shell_line: bool, placeholders: Placeholders) -> JobSpec:
    if job.agent:
        return replace(job, agent=replace(job.agent, prompt=f"{job.agent.prompt} {LINE}"))
    if not (job.command and is_shell_line):
        return replace(job, command=job.command and [*job.command, LINE])
    line = ShellLine(with_last_argument(job.command[-1], placeholders), placeholders).checked(_COMMAND)
    return replace(job, command=[*job.command[:-1], line])
