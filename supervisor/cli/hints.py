"""Words the errors for a command or an option that sup does not have. A hint is given only where it is likely."""

import contextlib
from collections.abc import Collection, Mapping

from sup.protocol.errors import SupError
from sup.protocol.spelling import likely
from sup.protocol.text import one_line, shortened
from sup.protocol.units import parse_signal, signal_name

_LONGEST_WORD = 60


def _by_word(table: Mapping[str, str]) -> dict[str, str]:
    return {word: meaning for words, meaning in table.items() for word in words.split()}


# These are the words of other tools.
_COMMAND_HINTS = _by_word(
    {
        "status": "`sup tasks` lists the tasks, `sup show ID` describes one, "
        "and `sup daemon status` describes the supervisor",
        "list jobs": "`sup tasks` lists the tasks",
        "top watch monitor monit": "`sup tasks --watch` and `sup ui` keep the table up to date",
        "add submit enqueue exec spawn launch create new": "`sup run CMD` starts a task",
        "start": "`sup run CMD` starts a task, and `sup resume ID` starts a queued or paused one",
        "tail follow": "`sup output ID --tail N` prints the last lines, and `-f` follows them",
        "log cat": "`sup output ID` prints a task's output",
        "info inspect describe get": "`sup show ID` describes a task",
        "retry reload": "`sup restart ID` runs a task again under the same id, and `sup rerun ID` as a new one",
        "cancel abort terminate": "`sup kill ID` ends a task",
        "signal": "`sup kill ID -s SIGNAL` sends a signal",
        "suspend freeze": "`sup pause ID` freezes a task",
        "continue unpause": "`sup resume ID` thaws a task",
        "remove delete del": "`sup rm ID` deletes a task",
        "prune purge clear gc": "`sup clean` deletes the ended tasks",
        "parallel queue groups": "`sup group` lists the queues, and `sup group NAME --parallel N` limits one",
        "fg": "`sup attach ID` connects to a task's terminal, and `sup output ID -f` follows its output",
        "agent agents": "`sup run --agent NAME PROMPT` starts an agent, and `sup presets` lists them",
        "rename renice": "`sup set ID name=NAME priority=N` changes a task",
        "shutdown": "`sup daemon stop` stops the supervisor",
        "completion completions": "`sup --install-completion` sets up completion",
        "help": "`sup --help` lists the commands, and `sup COMMAND --help` describes one",
        "version": "`sup --version` prints the version",
    }
)
# Each of these holds only for a command that has the option with which the meaning begins.
_OPTION_HINTS = _by_word(
    {
        "--retries --retry": "--restart on-failure --max-restarts N",
        "--timeout --time": "--time-limit",
        "--time-limit": "--timeout",
        "--dir --directory --chdir --workdir --working-directory": "--cwd",
        "--label": "--name",
        "--queue": "--group",
        "--depends-on --dependency": "--after",
        "--tty": "--pty",
        "--lines": "--tail",
        "--jobs --concurrency": "--parallel",
        "--follow": "--watch",
        "--watch": "--follow",
    }
)


def unknown_command(word: str, commands: Collection[str], is_top_level: bool) -> str:
    problem = f"No such command {shortened(word, _LONGEST_WORD)!r}."
    hints = _COMMAND_HINTS if is_top_level else {}
    guesses = [] if word.lower() in hints else _guesses(word, commands)
    if guesses:
        return f"{problem} Did you mean {' or '.join(guesses)}?"
    hint = hints.get(word.lower()) or hints.get(likely(word, hints) or "")
    return f"{problem} {hint}." if hint else problem


def unknown_option(flag: str, flags: Collection[str]) -> str:
    problem = f"No such option: {one_line(shortened(flag, _LONGEST_WORD))}"
    meaning = _OPTION_HINTS.get(flag)
    if meaning and meaning.split()[0] in flags:
        return f"{problem}. Did you mean {meaning}?"
    names = [each.removeprefix("--") for each in flags if each.startswith("--")]
    name = flag.lstrip("-")
    guesses = [name] if name in names else _guesses(name, names)
    return f"{problem}. Did you mean {' or '.join('--' + each for each in guesses)}?" if guesses else problem


def _guesses(word: str, choices: Collection[str]) -> list[str]:
    """Gives the likely choice, and every other that the word is the start of."""
    guess = likely(word, choices)
    if guess is None:
        return []
    return [choice for choice in choices if choice == guess or choice.startswith(word.lower())]


def kill_hint(word: str) -> str | None:
    """Gives the advice for a word that kill(1) would take for a signal, such as `-9` or `-HUP`."""
    name = "KILL" if word in ("-f", "--force") else None
    with contextlib.suppress(SupError):
        name = signal_name(parse_signal(word.removeprefix("-").removeprefix("-"))).removeprefix("SIG")
    if name == "KILL":
        return "to kill at once, use --grace 0; to send one signal, use -s NAME"
    if name == "TERM":
        return f"leave {word} out to end the task, as a kill begins with TERM; to send only that, use -s TERM"
    if name:
        # A real-time signal has no name that -s takes.
        spelled = word.lstrip("-") if "+" in name else name
        return f"to send this signal, use -s {spelled}; to end the task, leave {word} out"
    return None
