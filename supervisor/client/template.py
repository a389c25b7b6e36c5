"""Turns the command and the options of a batch into a template, or says why a line would not stay data in it."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import RunOptions
from sup.protocol.placeholders import LINE
from sup.protocol.shell_syntax import Context, scan
from sup.protocol.template import Template
from sup.protocol.text import one_line, shortened
from sup.supervisor.client.submit import Command, job_spec, variables_of, wants_agent

_LITERAL = r"\{\}"
_QUOTES = {
    Context.SINGLE_QUOTES: ("'", "'"),
    Context.DOLLAR_QUOTES: ("'", "$'"),
    Context.DOUBLE_QUOTES: ('"', '"'),
}
_THROUGH_VARIABLE = 'begin with `line={};`, and use "$line" there'
_REFUSALS = {
    Context.BACKTICKS: ("inside backticks", "write `$(… {})`"),
    Context.HERE_DOCUMENT: ("in a here-document", "begin with `line={};`, and use $line there"),
    Context.COMMENT: ("in a comment", "move {} before the #"),
    Context.AFTER_DOLLAR: ("after a $", r"write `\${}` for a dollar sign before the line"),
    Context.PARAMETER: ("inside ${…}", _THROUGH_VARIABLE),
    Context.ARITHMETIC: ("in arithmetic or a subscript", "compute with a program, as in `$(expr {} + 1)`"),
    Context.COMPARISON: ("in a [[ … ]] that does arithmetic", "use single brackets, as in `[ {} -gt 3 ]`"),
    Context.DESCRIPTOR: ("after >& or <&", "write `> {} 2>&1`"),
}
_EXEC = r"-(?:exec|ok)(?:dir)?"


def template_of(command: Command, options: RunOptions) -> Template:
    """Builds the template. If nothing else takes the line, it is the last argument, or the whole command."""
    if command is None:
        job, is_shell_line = job_spec(LINE, options), False
    elif wants_agent(options):
        is_used = not isinstance(command, str) or _takes_line([command], options)
        job, is_shell_line = job_spec(command if is_used else f"{command} {LINE}", options), False
    elif isinstance(command, str):
        is_used = not command.strip() or _takes_line([], options) or _has_line(command)
        line = checked_shell_line(command, "the command") if is_used else _with_last_argument(command)
        job, is_shell_line = job_spec(line, options), True
    else:
        job, is_shell_line = job_spec(command, options), False
        _check_find(job.command)
        if job.command and not _takes_line(job.command, options):
            job = replace(job, command=[*job.command, LINE])
    if job.agent and (check := job.agent.check):
        check = [*check[:-1], checked_shell_line(check[-1], "the check")]
        job = replace(job, agent=replace(job.agent, check=check))
    if probe := job.ready_cmd:
        job = replace(job, ready_cmd=[*probe[:-1], checked_shell_line(probe[-1], "--ready-cmd")])
    return Template(job=job, is_shell_line=is_shell_line)


def _takes_line(words: Sequence[str], options: RunOptions) -> bool:
    variables = variables_of(options)
    texts = [*words, *variables, *variables.values(), options.get("name"), options.get("worktree")]
    return any(LINE in os.fsdecode(text) for text in [*texts, options.get("cwd")] if text) or _has_line(
        options.get("check") or ""
    )


def _has_line(shell_line: str) -> bool:
    return any(context is not Context.ESCAPED for context in scan(shell_line).contexts.values())


def _with_last_argument(command: str) -> str:
    line = f"{command.rstrip()} {LINE}"
    is_argument = not re.search(r"(?<!\\)[;&|()]\Z|\\\Z|<<", command.rstrip())
    if not is_argument or scan(line).contexts[len(line) - len(LINE)] is not Context.WORD:
        raise SupError(
            Code.INVALID, "the line cannot be added to the end of this command; write {} where it belongs"
        )
    return checked_shell_line(line, "the command")


def checked_shell_line(line: str, what: str) -> str:
    """Returns the shell line once each `{}` that is left in it may be replaced with a quoted word."""
    if LINE not in line:
        return line
    contexts, unsure_from = scan(line)
    for context in contexts.values():
        if context in _QUOTES:
            raise _inside_quotes(line, contexts, what)
        if context in _REFUSALS:
            where, remedy = _REFUSALS[context]
            raise SupError(
                Code.INVALID, f"{what} has {{}} {where}, where the line would not stay text; {remedy}"
            )
        if context is Context.UNSURE:
            start = one_line(shortened(line[unsure_from:], 20))
            raise SupError(
                Code.INVALID,
                f"sup cannot be sure that {{}} stays text in {what} from `{start}` on; {_THROUGH_VARIABLE}",
            )
    for position, context in reversed(contexts.items()):
        if context is Context.ESCAPED:
            line = line[: position - 1] + _LITERAL + line[position + len(LINE) :]
    if _LITERAL not in line and re.search(rf"\bfind\s[^|\n]*\s{_EXEC}\s(?:(?!;).)*\{{\}}", line):
        raise _ambiguous_find()
    return line


def _inside_quotes(line: str, contexts: dict[int, Context], what: str) -> SupError:
    """Shows the line with each `{}` taken out of its quotes."""
    unquoted = line
    for position, context in reversed(contexts.items()):
        if context in _QUOTES:
            closing, opening = _QUOTES[context]
            before, after = unquoted[:position], unquoted[position + len(LINE) :]
            is_first = before.endswith(opening) and not before.endswith("\\" + opening)
            before = before.removesuffix(opening) if is_first else before + closing
            unquoted = before + LINE + (after[1:] if after.startswith(closing) else opening + after)
    remedy = f"sup quotes it for you, so write: {one_line(shortened(unquoted, 500))}"
    if re.search(r"\s-[a-z]*[ce]\s+['\"]", line):
        remedy += (
            ". Where the quotes hold code, pass the line as an argument, as in `sh -c 'wc \"$1\"' sh {}`"
        )
    elif re.search(rf"\s{_EXEC}\s", line):
        remedy += f". For find's own braces, write {_LITERAL}"
    return SupError(
        Code.INVALID, f"{what} has {{}} inside quotes, where the line would not stay text; {remedy}"
    )


def _check_find(argv: list[str]) -> None:
    """Refuses `find {} -exec rm -r {} ;`, which would act on the line and not on what was found."""
    has_find = is_in_exec = False
    for word in argv:
        has_find |= os.path.basename(word) == "find"
        if is_in_exec and LINE in word:
            raise _ambiguous_find()
        is_in_exec = word != ";" and (is_in_exec or (has_find and bool(re.fullmatch(_EXEC, word))))


def _ambiguous_find() -> SupError:
    return SupError(
        Code.INVALID,
        f"after find's -exec, {{}} may mean the line or the file that was found; give a shell line in which "
        f"find's own is {_LITERAL}, as in 'find {{}} -exec wc {_LITERAL} +'",
    )
