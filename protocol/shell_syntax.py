"""Finds out where in a shell line a quoted word stays text, for both bash and a POSIX shell.
It also finds negated pipelines.

It is no parser. It follows quotes, comments, substitutions and here-documents, and at anything that it cannot
be sure of, or that the two shells read differently, it gives up on the rest of the line.
"""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from sup.protocol.placeholders import COUNT, LINE


class Context(Enum):
    """Says where a `{}` stands."""

    WORD = auto()  # Only here is a quoted word sure to stay text.
    ESCAPED = auto()
    SINGLE_QUOTES = auto()
    DOLLAR_QUOTES = auto()
    DOUBLE_QUOTES = auto()
    BACKTICKS = auto()
    HERE_DOCUMENT = auto()
    COMMENT = auto()
    AFTER_DOLLAR = auto()
    PARAMETER = auto()
    ARITHMETIC = auto()
    COMPARISON = auto()
    DESCRIPTOR = auto()
    UNSURE = auto()


class Scan(NamedTuple):
    contexts: dict[int, Context]  # This has each `{}` by its position.
    unsure_from: int | None


class _Kind(Enum):
    LINE = auto()
    SUBSTITUTION = auto()
    PARENTHESES = auto()
    TEST = auto()
    DOUBLE_QUOTES = auto()


@dataclass
class _Frame:
    """Stands for a construct that has been opened."""

    kind: _Kind
    start: int
    word: int | None = None  # This is where the word that is being read began.
    evaluates_word: bool = False  # Bash expands the word after `>&` twice.
    is_arithmetic: bool = False
    expects_command: bool = True
    is_negated: bool = False
    braces: int = 0  # So many groups have been opened since the `!`.


class _HereDocument(NamedTuple):
    delimiter: str
    is_quoted: bool
    strips_tabs: bool


class _Unsure(Exception):
    """Ends the scan."""


_OPERATORS = " \t\n;&|()<>"
_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v", "-R")
_PARAMETER = re.compile(r"""\$\{(?![\s|])(?:[^{}'"`\\()\n]|\$\{\w+\})*\}""")
_SUBSCRIPT = re.compile(r"""\[[^][\s'"`\\(){}<>;&|]*\]""")
_NAME = re.compile(r"\{?\w+")
_PLAIN_ARRAY = re.compile(r"""\([^][{}'"`\\()<>;&|#\n]*\)(?=[ \t\n;])""")
_BACKTICKS = re.compile(r"`(?:[^`\\]|\\.)*`", re.DOTALL)
_DELIMITER = re.compile(r"""<<(-?)[ \t]*(\\|'|"|)([\w.][\w.-]*)(['"]?)(?=[ \t\n;&|<>])""", re.ASCII)
_IN_ARITHMETIC = re.compile(r"""\$\{#?\w+\}|\$#|[^{}'"`\\#\n]""")
_DEEPEST = 100
_BEFORE_COMMAND = ("!", "{", "if", "then", "elif", "else", "while", "until", "do", "time")
_LOOKS_NEGATED = re.compile(
    r"(?:^|[;&|({\n]|\b(?:if|then|elif|else|while|until|do))\s*![\s(](?:[<>]&|[^;&|\n])*\|(?!\|)"
)


def scan(line: str) -> Scan:
    return _Scanner(line).run()


def has_negated_pipeline(line: str) -> bool:
    """Says whether a `!` stands before a pipeline. Where the scan gives up, the line's looks decide."""
    scanner = _Scanner(line)
    unsure_from = scanner.run().unsure_from
    if scanner.has_negated_pipeline or unsure_from is None:
        return scanner.has_negated_pipeline
    return any(found.end() > unsure_from for found in _LOOKS_NEGATED.finditer(line))


@dataclass
class _Scanner:
    given: str
    at: int = 0
    has_negated_pipeline: bool = False
    contexts: dict[int, Context] = field(default_factory=dict)
    pending: list[_HereDocument] = field(default_factory=list)

    def __post_init__(self) -> None:
        # A count is digits, and the shell reads it as it would any others.
        self.text = re.sub(r"(?<!\$)\{#\}", "111", self.given)
        self.frames = [_Frame(_Kind.LINE, 0)]

    def run(self) -> Scan:
        unsure_from = None
        try:
            while self.at < len(self.text):
                if self.frames[-1].kind is _Kind.DOUBLE_QUOTES:
                    self._read_in_quotes()
                else:
                    self._read_in_command()
            self._end_word()
        except _Unsure:
            unsure_from = self.at
        # What has not been closed may go on in any way.
        for frame in self.frames:
            if frame.kind is _Kind.TEST or frame.evaluates_word:
                unsure_from = min(frame.start, self.at if unsure_from is None else unsure_from)
        if unsure_from is not None:
            self._mark(unsure_from, len(self.text), Context.UNSURE)
        return Scan(dict(sorted(self.contexts.items())), unsure_from)

    def _sees(self, *prefixes: str) -> bool:
        return self.text.startswith(prefixes, self.at)

    def _is_inside(self, kind: _Kind) -> bool:
        return any(frame.kind is kind for frame in self.frames)

    def _mark(self, start: int, end: int, context: Context) -> None:
        while (start := self.text.find(LINE, start, end)) >= 0:
            if self.contexts.get(start, Context.WORD) is Context.WORD:
                self.contexts[start] = context
            start += len(LINE)

    def _skip_to(self, end: int, context: Context) -> None:
        self._mark(self.at, end, context)
        self.at = end

    def _give_up_in(self, closer: str, context: Context) -> _Unsure:
        """Gives a better reason than doubt for what comes before the construct's likely end."""
        self._mark(self.at, self.text.find(closer, self.at) + len(closer), context)
        return _Unsure()

    def _open(self, kind: _Kind, length: int) -> None:
        if len(self.frames) > _DEEPEST:
            raise _Unsure
        self.frames.append(_Frame(kind, self.at))
        self.at += length

    # Inside double quotes

    def _read_in_quotes(self) -> None:
        if self._sees('"'):
            self.frames.pop()
            self.at += 1
        elif self._sees(LINE):
            self._skip_to(self.at + 2, Context.DOUBLE_QUOTES)
        elif self._sees("\\"):
            self.at += 1 if self._sees("\\{") else 2
        elif self._sees("$"):
            self._read_dollar()
        elif self._sees("`"):
            self._read_backticks()
        else:
            self.at += 1

    # Outside quotes

    def _read_in_command(self) -> None:
        frame, character = self.frames[-1], self.text[self.at]
        if self._sees("\\\n"):
            # In the middle of a word or an operator, this joins two halves into anything.
            if self.text[self.at - 1 : self.at] not in (" ", "\t") or frame.word is not None:
                raise _Unsure
            self.at += 2
        elif character in _OPERATORS:
            self._read_operator()
        elif character == "#" and frame.word is None:
            self._read_comment()
        else:
            if frame.word is None:
                frame.word = self.at
            self._read_in_word(frame, character)

    def _read_in_word(self, frame: _Frame, character: str) -> None:
        if self._sees(LINE):
            self._skip_to(self.at + 2, Context.WORD)
        elif self._sees("\\{}"):
            self._skip_to(self.at + 3, Context.ESCAPED)
        elif character == "\\":
            self.at += 2
        elif character == "'":
            self._skip_to(self.text.find("'", self.at + 1) + 1 or len(self.text), Context.SINGLE_QUOTES)
        elif character == '"':
            self._open(_Kind.DOUBLE_QUOTES, 1)
        elif character == "$":
            self._read_dollar()
        elif character == "`":
            self._read_backticks()
        elif character == "[" and self._may_be_subscript(frame) and not _SUBSCRIPT.match(self.text, self.at):
            raise self._give_up_in("]", Context.ARITHMETIC)
        else:
            self.at += 1

    def _may_be_subscript(self, frame: _Frame) -> bool:
        return bool(_NAME.fullmatch(self.text, frame.word or 0, self.at))

    def _end_word(self) -> str:
        frame = self.frames[-1]
        if frame.word is None:
            return ""
        start, word, frame.word = frame.word, self.text[frame.word : self.at], None
        self._note_word(frame, word)
        if frame.evaluates_word:
            self._mark(start, self.at, Context.DESCRIPTOR)
            frame.evaluates_word = False
        # The `)` of a pattern cannot be told from the end of a substitution, and an alias may stand for a quote.
        if word == "alias" or (word == "case" and self._is_inside(_Kind.SUBSTITUTION)):
            raise _Unsure
        if word == "[[":
            self.frames.append(_Frame(_Kind.TEST, start))
        elif word == "]]" and frame.kind is _Kind.TEST:
            if self.frames.pop().is_arithmetic:
                self._mark(frame.start, self.at, Context.COMPARISON)
        elif word in _COMPARISONS:
            for each in self.frames:
                each.is_arithmetic = True
        return word

    def _note_word(self, frame: _Frame, word: str) -> None:
        if frame.expects_command and frame.kind is not _Kind.TEST:
            frame.is_negated |= word == "!"
            if frame.is_negated:
                frame.braces = max(frame.braces + (word == "{") - (word == "}"), 0)
        frame.expects_command &= word in _BEFORE_COMMAND

    def _note_operator(self) -> None:
        frame, before = self.frames[-1], self.text[self.at - 1 : self.at]
        is_redirection = before in ("<", ">") or self._sees("&>") or (before == "|" and self._sees("&"))
        if frame.kind is _Kind.TEST or is_redirection or not self._sees(";", "&", "|", "\n"):
            return
        if self._sees("|") and not self._sees("||") and before != "|":
            for each in reversed(self.frames):
                self.has_negated_pipeline |= each.is_negated
                if each.kind is not _Kind.PARENTHESES:
                    break
        elif not frame.braces:
            frame.is_negated = False
        frame.expects_command = True

    def _read_operator(self) -> None:
        word = self._end_word()
        self._note_operator()
        if self._sees("\n") and self.pending:
            self._read_here_documents()
        elif self._sees("<(", ">("):
            self.frames[-1].word = self.at
            self._open_substitution()
        elif self._sees("("):
            self._read_opening(word)
        elif self._sees(")"):
            self._read_closing()
        elif self._sees("<<<"):
            self.at += 3
        elif self._sees("<<"):
            self._read_delimiter()
        elif self._sees(">&", "<&"):
            self.frames[-1].evaluates_word = True
            self.at += 2
        else:
            self.at += 1

    def _read_opening(self, word: str) -> None:
        if self._sees("(("):
            self._read_arithmetic(self.at + 2)
        elif word.endswith(tuple("?*+@!")):
            raise _Unsure  # This is a pattern or a subshell, as `extglob` has it.
        elif word.endswith("="):
            # Bash has a parser of its own for arrays, which misreads quotes and skips to the next line on an error.
            if not (found := _PLAIN_ARRAY.match(self.text, self.at)) or self._is_inside(_Kind.TEST):
                raise _Unsure
            self.at = found.end()
        else:
            self._open(_Kind.PARENTHESES, 1)

    def _read_closing(self) -> None:
        kind = self.frames[-1].kind
        if kind is _Kind.TEST or self.frames[-1].evaluates_word or (self.pending and kind is not _Kind.LINE):
            raise _Unsure
        if kind is not _Kind.LINE:
            self.frames.pop()
        self.at += 1

    def _open_substitution(self) -> None:
        if self.pending or self.text.startswith("(", self.at + 2):
            raise _Unsure
        self._open(_Kind.SUBSTITUTION, 2)

    def _read_comment(self) -> None:
        if self.text[self.at - 1 : self.at] not in " \t\n;&" or self._is_inside(_Kind.TEST):
            raise _Unsure
        end = self.text.find("\n", self.at)
        # When bash expands braces it knows no comments, and a quote in one would mislead it.
        if len(self.frames) > 1 and re.search(r"""['"`\\()]""", self.text[self.at : end]):
            raise _Unsure
        self._skip_to(len(self.text) if end < 0 else end, Context.COMMENT)

    # Expansions

    def _read_dollar(self) -> None:
        is_in_quotes = self.frames[-1].kind is _Kind.DOUBLE_QUOTES
        if self._sees("${}"):
            self._skip_to(self.at + 3, Context.DOUBLE_QUOTES if is_in_quotes else Context.AFTER_DOLLAR)
        elif self._sees("$\\\n", "$$(", "$${", "$$[", "$$'"):
            raise _Unsure
        elif self._sees("$$"):
            self.at += 2
        elif self._sees("$(("):
            self._read_arithmetic(self.at + 3)
        elif self._sees("$("):
            self._open_substitution()
        elif self._sees("$["):
            raise self._give_up_in("]", Context.ARITHMETIC)
        elif self._sees("${"):
            found = _PARAMETER.match(self.text, self.at)
            if not found or "$[" in found[0] or found[0].count("[") != found[0].count("]"):
                raise self._give_up_in("}", Context.PARAMETER)
            self.at = found.end()
        elif self._sees("$'") and not is_in_quotes:
            self._read_dollar_quotes()
        else:
            self.at += 1

    def _read_dollar_quotes(self) -> None:
        end = self.text.find("'", self.at + 2) + 1 or len(self.text)
        inside = self.text[self.at : end - 1]
        self._mark(self.at, end, Context.DOLLAR_QUOTES)
        # Bash goes on after `\'`, where a shell that has no such quotes stops.
        if (len(inside) - len(inside.rstrip("\\"))) % 2:
            raise _Unsure
        self.at = end

    def _read_backticks(self) -> None:
        found = _BACKTICKS.match(self.text, self.at)
        self._mark(self.at, found.end() if found else len(self.text), Context.BACKTICKS)
        if not found or re.search(r"\n|<<", found[0]) or any(found[0].count(quote) % 2 for quote in "'\""):
            raise _Unsure
        if self._is_inside(_Kind.DOUBLE_QUOTES) and re.search("['\"]", found[0]):
            raise _Unsure
        self.at = found.end()

    def _read_arithmetic(self, position: int) -> None:
        depth = 0
        while (found := _IN_ARITHMETIC.match(self.text, position)) and (depth or found[0] != ")"):
            depth += (found[0] == "(") - (found[0] == ")")
            position = found.end()
        # Where bash sees arithmetic in `((`, another shell sees commands in two subshells.
        doubtful = r"\b(case|alias)\b|\$\[" + (r"|\$\(.*<<" if self._sees("$") else r"|<<|\[\[|[<>]&")
        if not self.text.startswith("))", position) or re.search(doubtful, self.text[self.at : position]):
            raise self._give_up_in("))", Context.ARITHMETIC)
        self.at = position + 2

    # Here-documents

    def _read_delimiter(self) -> None:
        found = _DELIMITER.match(self.text, self.at)
        if not found or len(self.frames) > 1 or found[4] != found[2].strip("\\"):
            raise _Unsure
        if COUNT in self.given[self.at : found.end()]:
            raise _Unsure
        self.pending.append(_HereDocument(found[3], bool(found[2]), bool(found[1])))
        self.at = found.end()

    def _read_here_documents(self) -> None:
        if len(self.frames) > 1:
            raise _Unsure
        while self.pending:
            document = self.pending.pop(0)
            indent = "\t*" if document.strips_tabs else ""
            closing = re.compile(rf"\n{indent}{re.escape(document.delimiter)}(?=\n|\Z)")
            found = closing.search(self.text, self.at)
            end = found.end() if found else len(self.text)
            body = self.given[self.at : end]
            self._mark(self.at, end, Context.HERE_DOCUMENT)
            # A count may complete the delimiter, and a shell may read a substitution past it.
            if COUNT in body and re.search(r"\d", document.delimiter):
                raise _Unsure
            if not document.is_quoted and re.search(r"\\\n|`|\$[({[]", _PARAMETER.sub("", body)):
                raise _Unsure
            self.at = end
