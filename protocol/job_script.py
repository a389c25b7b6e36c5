"""Finds the script that a command runs, and reads its `#SBATCH` lines as `sbatch` does."""

import itertools
import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from sup.protocol.job_checks import invalid
from sup.protocol.sbatch import Option, options_in
from sup.protocol.sbatch_calls import leaves_a_job

_HEAD = 256 * 1024
_WORDS_LOOKED_AT = 32
_SHELL = re.compile(r"(ba|da|k|z|t?c)?sh")
_SHELL_AS_INTERPRETER = re.compile(rf"#! *\S*/(env +(-S +)?)?{_SHELL.pattern}\s")
_RUN_PROGRAMS = ("env", "exec", "time")
_RUNS_NEXT_WORD = re.compile(rf"{_SHELL.pattern}|python[\d.]*|perl|Rscript|julia|env|exec|time|source|\.")
_OPTION_OR_ASSIGNMENT = re.compile(r"[-+].*|\w+=.*|pipefail", re.DOTALL)
_WRITTEN_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|<>()'"\\])+""")
_SCRIPT_NAME = re.compile(r"\S*\.(sbatch|slurm)|\S*\$\S*\.sh")
_DIRECTIVE = re.compile(r"#(?:SBATCH|SLURM)(.*)")
_FOREIGN_DIRECTIVE = re.compile(r"#(PBS|BSUB)\s")


class Script(NamedTuple):
    """Holds the start of a text file, under the name that a command has for it."""

    name: str
    text: str
    is_executable: bool = True

    @property
    def _header(self) -> list[str]:
        """Gives the lines before the first command, since `sbatch` reads no further."""
        lines = []
        for line in self.text.split("\n"):
            if line.strip() and not line.lstrip().startswith("#"):
                break
            lines.append(line)
        return lines

    @property
    def is_whole(self) -> bool:
        """A file that is not text is left unread."""
        return 0 < len(os.fsencode(self.text)) < _HEAD

    @property
    def has_options(self) -> bool:
        return any(map(_DIRECTIVE.match, self._header))

    @property
    def has_array(self) -> bool:
        return any(re.match(r"#SBATCH\s(.*\s)?(--array|-a)", line) for line in self._header)

    @property
    def foreign_directive(self) -> str | None:
        """Names another scheduler whose lines it has, which `sbatch` would translate."""
        return next((found[1] for found in map(_FOREIGN_DIRECTIVE.match, self._header) if found), None)

    def options(self) -> list[Option]:
        source, words = f"the #SBATCH lines of {self.name}", []
        for number, found in enumerate(map(_DIRECTIVE.match, self._header), 1):
            try:
                words += shlex.split(found[1], comments=True) if found else []
            except ValueError as error:
                raise invalid(f"line {number} of {self.name} cannot be read: {str(error).lower()}") from error
        return list(options_in(words, source))


def script_of(command: Sequence[str], directory: str, path: str | None) -> Script | None:
    """Gives the script that the command begins with, by itself or after its interpreter."""
    words, directory = _after_cd(_words_of(command), directory)
    for word in words:
        if not (_RUNS_NEXT_WORD.fullmatch(os.path.basename(word)) or _OPTION_OR_ASSIGNMENT.fullmatch(word)):
            folders = [] if "/" in word else (path or os.defpath).split(":")
            # A program is looked for on the PATH alone, and an interpreter's script first in the directory.
            folders = folders if folders and word == command[0] else ["", *folders]
            found = (_read(word, os.path.join(directory, folder), is_run=True) for folder in folders)
            return next(filter(None, found), None)
    return None


def _runner_of(script: Script, command: Sequence[str]) -> str:
    words = first_words(command)
    runners = [
        word for word in words[: words.index(script.name)] if not _OPTION_OR_ASSIGNMENT.fullmatch(word)
    ]
    return os.path.basename(runners[-1]) if runners else "exec"


def is_for_shell(script: Script, command: Sequence[str]) -> bool:
    if (runner := _runner_of(script, command)) in _RUN_PROGRAMS:
        return bool(_SHELL_AS_INTERPRETER.match(script.text))
    return bool(_SHELL.fullmatch(runner))


def with_script_at(command: Sequence[str], name: str, path: str) -> list[str] | None:
    """Gives the command with this path for the script that it begins with, or None if its word is not found."""
    if name not in (words := first_words(command)):
        return None
    at = len(_words_of(command)) - len(words) + words.index(name)
    if not _is_line(command):
        return [*command[:at], path, *command[at + 1 :]]
    line, before = command[2], _words_of(command)[:at]
    for found in itertools.islice(_WRITTEN_WORD.finditer(line), at + 1):
        up_to = [_words_of([*command[:2], line[:end]]) for end in found.span()]
        if up_to == [before, [*before, name]]:
            return [
                *command[:2],
                line[: found.start()] + shlex.quote(path) + line[found.end() :],
                *command[3:],
            ]
    return None


def check_can_run(script: Script, command: Sequence[str]) -> None:
    """Refuses a script that would fail as soon as its turn in the queue has come."""
    runner, name = _runner_of(script, command), shlex.quote(script.name)
    is_program = runner in _RUN_PROGRAMS
    if is_program and "/" in script.name and not script.is_executable:
        raise invalid(
            f"{script.name} is not executable; run `chmod +x {name}`, or put its interpreter before it"
        )
    if (is_program or _SHELL.fullmatch(runner)) and script.text.partition("\n")[0].endswith("\r"):
        raise invalid(f"{script.name} has Windows line endings; convert it, as with `dos2unix {name}`")
    if command[0] == script.name and script.has_options and not script.text.startswith("#!"):
        raise invalid(f"{script.name} names no interpreter; begin it with a line such as #!/bin/bash")


def scripts_named_in(command: Sequence[str], directory: str) -> list[Script]:
    """Gives every file with `#SBATCH` lines that the command names."""
    words, directory = _after_cd(_words_of(command), directory)
    found = (_read(word, directory) for word in dict.fromkeys(words))
    return [script for script in found if script and script.has_options]


def runs(command: Sequence[str], script: Script) -> bool:
    """Says whether the script is a command of the line, and not just an argument of one."""
    pairs = itertools.pairwise(_words_of(command))
    before = (os.path.basename(one) for one, other in pairs if other == script.name)
    return any(word in ("&&", "||", ";") or _RUNS_NEXT_WORD.fullmatch(word) for word in before)


def unseen_scripts(command: Sequence[str], directory: str) -> list[str]:
    """Gives the words that look like a job script's name, and lead to no file, as for a variable in them."""
    words, directory = _after_cd(_words_of(command), directory)
    likely = [
        word
        for at, word in enumerate(words)
        if _SCRIPT_NAME.fullmatch(word) or (not at and word.endswith(".sh"))
    ]
    return [word for word in likely if not _read(word, directory)]


def check_waits_for_jobs(script: Script | None, command: Sequence[str]) -> None:
    codes = {"the command": command[2][:_HEAD]} if _is_line(command) else {}
    if script:
        runner = _runner_of(script, command)
        is_left_to_shell = runner in _RUN_PROGRAMS and not script.text.startswith("#!")
        if is_left_to_shell or runner in ("source", ".") or is_for_shell(script, command):
            codes[script.name] = script.text
    for name, code in codes.items():
        if leaves_a_job(code):
            raise invalid(
                f"{name} runs `sbatch`, and would count as completed before that job has run; add --wait "
                "there, replace a script's call of itself with --restart on-limit, or write `command sbatch` "
                "if the task does not need that job"
            )


def first_words(command: Sequence[str]) -> list[str]:
    return _after_cd(_words_of(command), "")[0]


def _after_cd(words: list[str], directory: str) -> tuple[list[str], str]:
    while len(words) > 3 and words[0] == "cd" and words[2] in ("&&", ";"):
        words, directory = words[3:], _path_of(words[1], directory)
    return words, directory


def _path_of(name: str, directory: str) -> str:
    name = re.sub(r"\A\$(HOME\b|\{HOME\})", "~", re.sub(r"\A\$(PWD\b|\{PWD\})", ".", name))
    return os.path.join(directory, os.path.expanduser(name)) if "\0" not in name else ""


def _is_line(command: Sequence[str]) -> bool:
    return len(command) >= 3 and bool(
        _SHELL.fullmatch(os.path.basename(command[0])) and re.fullmatch(r"-\w*c", command[1])
    )


def _words_of(command: Sequence[str]) -> list[str]:
    """Gives the first words of an argv, or of the line that it has for a shell."""
    if not _is_line(command):
        return list(command[:_WORDS_LOOKED_AT])
    lexer, words = shlex.shlex(command[2][:_HEAD], posix=True, punctuation_chars=True), list[str]()
    lexer.whitespace_split = True
    try:
        while len(words) < _WORDS_LOOKED_AT and (word := lexer.get_token()) is not None:
            words.append(word)
    except ValueError:
        pass  # The words so far are enough, and the shell will judge the rest.
    return words


def _read(name: str, directory: str, is_run: bool = False) -> Script | None:
    """Gives None for a file that is missing. Any other failure raises, since the file may have options."""
    path = _path_of(name, directory)
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    try:
        with open(path, "rb") as file:
            # A command's other words may be many large files of data.
            is_wanted = file.peek().lstrip().startswith(b"#") or (is_run and b"\0" not in file.peek())
            head = file.read(_HEAD) if is_wanted else b""
            return Script(name, os.fsdecode(head), os.access(path, os.X_OK))
    except OSError as error:
        raise invalid(f"cannot look for #SBATCH lines in {name}: {error.strerror}") from error
