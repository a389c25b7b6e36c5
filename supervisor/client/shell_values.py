"""Finds the words of a batch's command that a shell reads, and makes sure that a value stays text in them."""

import os
import re
from collections.abc import Iterator

from sup.protocol.errors import SupError
from sup.protocol.job_checks import invalid
from sup.protocol.placeholders import COUNT, LINE, VALUES, Braces, Kind, Placeholders
from sup.protocol.shell_syntax import Context, scan
from sup.protocol.text import one_line, shortened

_LITERAL = r"\{\}"
_QUOTES = {
    Context.SINGLE_QUOTES: ("'", "'"),
    Context.DOLLAR_QUOTES: ("'", "$'"),
    Context.DOUBLE_QUOTES: ('"', '"'),
}
_THROUGH_VARIABLE = 'begin with `value={};`, and use "$value" there'
# Bash runs a `$(…)` in any text that it takes for arithmetic, even a variable's, and `printf` gives only digits.
_THROUGH_NUMBER = "for a whole number, begin with `n=$(printf %d {}) || exit;`, and use $n there"
_NUMBER_OR_ARGUMENT = f"{_THROUGH_NUMBER}; other text belongs in the arguments of a script that checks it"
_AS_ARGUMENT = "pass it as an argument, as in `sh -c 'wc \"$1\"' sh {}`"
_REFUSALS = {
    Context.BACKTICKS: ("inside backticks", "write `$(… {})`"),
    Context.HERE_DOCUMENT: ("in a here-document", "begin with `value={};`, and use $value there"),
    Context.COMMENT: ("in a comment", "move {} before the #"),
    Context.AFTER_DOLLAR: ("after a $", r"write `\${}` for a dollar sign before it"),
    Context.PARAMETER: ("inside ${…}", _THROUGH_VARIABLE),
    Context.ARITHMETIC: ("in arithmetic or a subscript", _THROUGH_NUMBER),
    Context.COMPARISON: ("in a [[ … ]] that does arithmetic", "use single brackets, as in `[ {} -gt 3 ]`"),
    Context.DESCRIPTOR: ("after >& or <&", "write `> {} 2>&1`"),
}
_EVALUATING = r"(?:let|(?:declare|typeset|local)(?:\s+-\w+)*?\s+-\w*i\w*)\s"
_MAY_COMPUTE = re.compile(
    rf"\(\(|\$\[|\w\[(?![@*]\])|=\([^)]*\[|\$\{{[^}}]*:(?![-=+?])|\[\[.*\s-(?:eq|ne|[lg][te]|[vR])\s|\b{_EVALUATING}",
    re.DOTALL,
)
_WORD = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s;&|<>()'"\\])+"""
_COMMAND_START = r"(?:\A|[;&|(){!\n]|\b(?:then|do|else|elif|if|while|until|time|command|builtin)|\w=\S*)\s*"
_COMPUTING_COMMAND = re.compile(rf"{_COMMAND_START}{_EVALUATING}")
_PIECE = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[<>]&|.""", re.DOTALL)
_READS_AGAIN = re.compile(r"""\s-[a-z]*[ce]\s+['"]|(?<![\w./-])(?:eval|ssh|su|watch|trap)\s""")
_SCANNED_SHELLS = ("sh", "bash", "dash", "ash")
_SHELLS = (*_SCANNED_SHELLS, "zsh", "ksh", "mksh", "fish", "csh", "tcsh")
_WITH_ARGUMENT = re.compile(r"[-+][A-NP-Za-np-z]*[oO][A-Za-z]*|--rcfile|--init-file")
_SHELL_NAME = re.compile(rf"""(?:(?<![\w.-])(?:{"|".join(_SHELLS)})|\$\{{?(?:SHELL|BASH)\}}?)['"]?(?=\s)""")
_NEXT_WORD = re.compile(rf"(?:[ \t]|\\\n)+({_WORD})", re.DOTALL)
_EXEC = r"-(?:exec|ok)(?:dir)?"


def shell_words(argv: list[str], placeholders: Placeholders) -> list[int]:
    """Finds the scripts in a command such as `timeout 5 sh -c SCRIPT`, unless one is meant to be a value alone."""
    found = []
    for at, shell in enumerate(map(os.path.basename, argv)):
        if shell not in _SHELLS or (index := _script_after(argv, at)) is None:
            continue
        values = [each for each in placeholders.find(argv[index]) if each.kind in VALUES]
        if values and values[0].written == argv[index]:
            continue
        if values and shell not in _SCANNED_SHELLS:
            raise _refusal(
                f"sup cannot be sure that {{}} stays text in `{shell} -c`; {_safe(_AS_ARGUMENT, argv[index])}",
                values[0],
            )
        found.append(index)
    return found


def _script_after(argv: list[str], at: int) -> int | None:
    takes_script = False
    while (at := at + 1) < len(argv) and re.fullmatch(r"[-+][\w-]+", argv[at]):
        takes_script |= bool(re.fullmatch(r"-[A-Za-z]*c[A-Za-z]*", argv[at]))
        at += bool(_WITH_ARGUMENT.fullmatch(argv[at]))
    return at if takes_script and at < len(argv) else None


class ShellLine:
    """Scans a line as the shell will get it, but for a `{}` in the place of each value."""

    def __init__(self, line: str, placeholders: Placeholders) -> None:
        self._line = line
        self._text, self._values, at = "", dict[int, Braces](), 0
        for braces in placeholders.find(line):
            self._text += line[at : braces.start]
            if braces.kind in VALUES:
                self._values[len(self._text)] = braces
            self._text += (
                LINE if braces.kind in VALUES else braces.unescaped if braces.kind is Kind.LITERAL else COUNT
            )
            at = braces.end
        self._text += line[at:]
        contexts, self._unsure_from = scan(self._text)
        self.contexts = {braces: contexts.get(at, Context.UNSURE) for at, braces in self._values.items()}

    def checked(self, what: str) -> str:
        """Returns the line once each value in it may be replaced with a quoted word."""
        self._check_commands(what)
        for braces, context in self.contexts.items():
            if context not in (Context.WORD, Context.ESCAPED):
                raise self._refusal_for(braces, context, what)
        line = self._line
        for braces, context in reversed(self.contexts.items()):
            if context is Context.ESCAPED:
                line = line[: braces.start - 1] + braces.escaped + line[braces.end :]
        if _LITERAL not in line and re.search(rf"\bfind\s[^|\n]*\s{_EXEC}\s(?:(?!;).)*\{{\}}", line):
            raise _ambiguous_find()
        return line

    def _check_commands(self, what: str) -> None:
        """Refuses a value in a word that a command of the line would read as code once more."""
        live = {at: each for at, each in self._values.items() if self.contexts[each] is not Context.ESCAPED}
        for script in _inner_scripts(self._text) if live else ():
            inner = [each for at, each in live.items() if script.start(1) <= at < script.end()]
            if inner and script[1] != LINE:
                cause = f"{what} has {{}} in the script of another shell, which would run it"
                raise _refusal(f"{cause}; {_safe(_AS_ARGUMENT, script[1])}", inner[0])
        for found in _COMPUTING_COMMAND.finditer(self._text) if live else ():
            end = _end_of_command(self._text, found.end())
            if inner := [each for at, each in live.items() if found.end() <= at < end]:
                raise self._refusal_for(inner[0], Context.ARITHMETIC, what)

    def _refusal_for(self, braces: Braces, context: Context, what: str) -> SupError:
        if context in _QUOTES:
            cause = f"{what} has {braces.written} inside quotes, where it would not stay text"
            return invalid(f"{cause}; {self._remedy_for_quotes(braces)}")
        if context is Context.UNSURE:
            start = one_line(shortened(self._text[self._unsure_from :], 20))
            cause = f"sup cannot be sure that {braces.written} stays text in {what} from `{start}` on"
            remedy = _THROUGH_VARIABLE
        else:
            where, remedy = _REFUSALS[context]
            cause = f"{what} has {braces.written} {where}, where it would not stay text"
        remedy = _safe(remedy, self._text) if "value=" in remedy else remedy
        return invalid(f"{cause}; {remedy.replace(LINE, braces.written)}")

    def _remedy_for_quotes(self, first: Braces) -> str:
        """Shows the line with each value taken out of its quotes, where that would be safe."""
        if _MAY_COMPUTE.search(self._text):
            return _NUMBER_OR_ARGUMENT.replace(LINE, first.written)
        unquoted = self._line
        for braces, context in reversed(self.contexts.items()):
            if context in _QUOTES:
                closing, opening = _QUOTES[context]
                before, after = unquoted[: braces.start], unquoted[braces.end :]
                is_first = before.endswith(opening) and not before.endswith("\\" + opening)
                before = before.removesuffix(opening) if is_first else before + closing
                unquoted = (
                    before + braces.written + (after[1:] if after.startswith(closing) else opening + after)
                )
        remedy = f"sup quotes it for you, so write: {one_line(shortened(unquoted, 500))}"
        if _READS_AGAIN.search(self._line):
            as_text = "Where they hold only text, close them before {}, which sup quotes for you"
            return f"where the quotes hold code, {_AS_ARGUMENT}. {as_text}".replace(LINE, first.written)
        if re.search(rf"\s{_EXEC}\s", self._line):
            return f"{remedy}. For find's own braces, write {_LITERAL}"
        return (
            remedy if first.written == LINE else f"{remedy}. For the braces themselves, write {first.escaped}"
        )


def _safe(remedy: str, code: str) -> str:
    """Keeps the remedy unless it might lead a value into the code's arithmetic."""
    return _NUMBER_OR_ARGUMENT if _MAY_COMPUTE.search(code) else remedy


def _inner_scripts(text: str) -> Iterator[re.Match[str]]:
    for shell in _SHELL_NAME.finditer(text):
        words, at = list[re.Match[str]](), shell.end()
        while word := _NEXT_WORD.match(text, at):
            words.append(word)
            at = word.end()
        if index := _script_after([shell[0], *(word[1].strip("'\"") for word in words)], 0):
            yield words[index - 1]


def _end_of_command(text: str, start: int) -> int:
    depth = 0
    for piece in _PIECE.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(piece[0], 0)
        if depth < 0 or (not depth and piece[0] in ";&|\n"):
            return piece.start()
    return len(text)


def _refusal(words: str, braces: Braces) -> SupError:
    return invalid(words.replace(LINE, braces.written))


def with_last_argument(command: str, placeholders: Placeholders) -> str:
    line = f"{command.rstrip()} {LINE}"
    is_argument = not re.search(r"(?<!\\)[;&|()]\Z|\\\Z|<<", command.rstrip())
    if not is_argument or list(ShellLine(line, placeholders).contexts.values())[-1] is not Context.WORD:
        raise invalid("the line cannot be added to the end of this command; write {} where it belongs")
    return line


def check_find(argv: list[str]) -> None:
    """Refuses `find {} -exec rm -r {} ;`, which would act on the line and not on what was found."""
    has_find = is_in_exec = False
    for word in argv if _LITERAL not in " ".join(argv) else ():
        has_find |= os.path.basename(word) == "find"
        if is_in_exec and LINE in word:
            raise _ambiguous_find()
        is_in_exec = word != ";" and (is_in_exec or (has_find and bool(re.fullmatch(_EXEC, word))))


def _ambiguous_find() -> SupError:
    return invalid(
        f"after find's -exec, {{}} may mean the line or the file that was found; write find's own as {_LITERAL}, "
        f"as in 'find {{}} -exec wc {_LITERAL} +'"
    )
