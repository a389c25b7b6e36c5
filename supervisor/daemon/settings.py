"""Reads the user's settings file, afresh for each request, over the presets of agents, and checks it."""

import contextlib
import functools
import json
import os
import re
import stat
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from sup.protocol.codec import ShapeError, conforms, decode
from sup.protocol.definition import AgentDefinition, AgentFiles, BackgroundSign
from sup.protocol.errors import Code, SupError
from sup.protocol.hosts import HostSettings, check_host_name
from sup.protocol.job_checks import check_output_cap
from sup.protocol.jobspec import DEFAULT_GRACE, DEFAULT_OUTPUT_CAP, AgentSpec
from sup.protocol.sbatch import Option, read_sbatch
from sup.protocol.task import SLURM
from sup.protocol.text import likely
from sup.protocol.units import parse_duration, parse_size
from sup.supervisor.daemon.presets import PRESETS

_LARGEST_FILE = 1024 * 1024
_LONGEST_SETUP = 8192
Check = Callable[[str, Any], Any]


class SandboxRules(NamedTuple):
    """Holds the paths that the user adds to those of every sandbox."""

    writable: Sequence[str] = ()
    hidden: Sequence[str] = ()


class Settings(NamedTuple):
    """Holds the settings, with the default of each."""

    max_running: int = 2000
    max_depth: int = 8
    grace: float = DEFAULT_GRACE
    max_output: int = DEFAULT_OUTPUT_CAP
    max_subagents: int = 32
    default_agent: str = "builtin"
    notify: list[str] | None = None
    gpus: list[str] | None = None
    sandbox: SandboxRules | None = None
    hosts: Mapping[str, HostSettings] = {}
    # These are the user's own entries, each laid over the preset with its name if there is one.
    agents: Mapping[str, AgentDefinition] = {}

    @property
    def definitions(self) -> dict[str, AgentDefinition]:
        """Gives every agent that can be named."""
        return {**PRESETS, **self.agents}

    @property
    def config_files(self) -> list[str]:
        """Gives the files that configure any agent, since one agent can write another's."""
        return sorted({path for definition in self.definitions.values() for path in definition.config_files})


def _typed(hint: Any, expected: str, convert: Callable[[Any], Any] = lambda value: value) -> Check:
    def check(key: str, value: Any) -> Any:
        try:
            if conforms(value, hint):
                return convert(value)
        except SupError as error:
            raise SupError(Code.SETTINGS, f"{key}: {error}") from error
        raise SupError(Code.SETTINGS, f"{key} is {value!r}, but must be {expected}")

    return check


def _positive(count: int) -> int:
    if count < 1:
        raise SupError(Code.INVALID, f"{count} is too small; the nearest valid value is 1")
    return count


def _table(checks: Mapping[str, Check]) -> Check:
    def check(path: str, table: Any) -> dict[str, Any]:
        prefix = path and path + "."
        for key in _typed(dict, "a table")(path, table):
            if key not in checks:
                raise SupError(Code.SETTINGS, f"unknown key {prefix}{key}; {_advice(key, prefix, checks)}")
        return {key: checks[key](prefix + key, value) for key, value in table.items()}

    return check


def _advice(key: str, prefix: str, keys: Mapping[str, Check]) -> str:
    if prefix and key in Settings._fields:
        return f"move {key} above the first [table], since every key below a table's heading belongs to it"
    spelled = re.sub(r"[- ]", "_", key)
    guess = spelled if spelled in keys else likely(spelled, keys)
    return f"did you mean {prefix}{guess}?" if guess else f"the keys are {', '.join(keys)}"


def _argv(command: list[str]) -> list[str]:
    if not command or not command[0]:
        raise SupError(Code.INVALID, "the command is empty")
    return command


def _paths(patterns: list[str]) -> list[str]:
    for pattern in patterns:
        is_place = pattern.startswith(("/", "~", "$"))
        if (
            not pattern.strip("./")
            or re.search(r"\0|\*\*|(^|/)\.\.(/|$)|^~[^/]", pattern)
            or (is_place and re.search(r"[*?]", pattern))
            or (pattern.startswith("$") and not re.fullmatch(r"\$[A-Za-z_]\w*(/[^$]*)?", pattern, re.ASCII))
        ):
            examples = '".mine", "conf/*.json", "~/mine.toml" or "$MINE_HOME"'
            raise SupError(Code.INVALID, f"{pattern!r} is no file or folder like {examples}")
    return patterns


def _gpus(numbers: list[int]) -> list[str]:
    if len(set(numbers)) < len(numbers) or min(numbers, default=0) < 0:
        raise SupError(Code.INVALID, "name each GPU once, by its number in nvidia-smi, which begins at 0")
    return list(map(str, numbers))


def _places(paths: list[str]) -> list[str]:
    for path in paths:
        if not re.fullmatch(r"(/|~/|\$)[^\0*?]+", path) or not path.strip("/~."):
            raise SupError(
                Code.INVALID, f'{path!r} is no file or folder like "~/.cache/uv", "/data" or "$DATA/x"'
            )
    return paths


def _signs(path: str, given: Any) -> list[BackgroundSign]:
    entries = _typed(list[dict[str, Any]], "an array of tables")(path, given)
    try:
        signs: list[BackgroundSign] = decode(list[BackgroundSign], [_SIGN(path, entry) for entry in entries])
        for sign in signs:
            re.compile(sign.id)
    except (ShapeError, re.error) as error:
        example = '{ means = "idle", when = { method = "_my/idle" } }'
        raise SupError(Code.SETTINGS, f"{path}: {error}; write each sign like {example}") from error
    return signs


def _json(table: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(table, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise SupError(
            Code.INVALID, "JSON has no dates, times or infinite numbers; write a string"
        ) from error
    return table


def _patterns(patterns: list[str]) -> list[str]:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise SupError(Code.INVALID, f"{pattern!r} is no regular expression: {error}") from error
    return patterns


_PATTERNS = _typed(list[str], 'an array of regular expressions, such as ["slow down"]', _patterns)
_PLACES = _typed(list[str], 'an array such as ["~/.cache/uv", "/data"]', _places)
_TEXT = _typed(str, "a string")
_FLAG = _typed(bool, "true or false")
_SIGN = _table(
    dict.fromkeys(("means", "at", "id", "title"), _TEXT)
    | {"when": _typed(dict[str, str], "a table of strings")}
)
_AGENT_FILES = _table(
    dict.fromkeys(("folders", "settings", "copies", "shared"), _PLACES)
    | {
        "login": _typed(
            list[str],
            'an array such as ["~/.mine/auth.json", "auth.lock"]',
            lambda names: _places(names[:1]) + names[1:],
        ),
        "login_variable": _TEXT,
    }
)
_SANDBOX = _table(dict.fromkeys(SandboxRules._fields, _PLACES))
_AGENT = _table(
    {
        "command": _typed(list[str], 'an array such as ["my-agent", "--acp"]', _argv),
        "env": _typed(dict[str, str], 'a table of strings such as { KEY = "value" }'),
        "mode": _TEXT,
        "model": _TEXT,
        "install": _TEXT,
        "login": _TEXT,
        "auth_method": _TEXT,
        "model_variable": _TEXT,
        "secret_variables": _typed(list[str], 'an array such as ["MY_API_KEY"]'),
        "asks_before_tools": _FLAG,
        "has_shell": _FLAG,
        "config_files": _typed(list[str], 'an array such as [".mine", "mine.json"]', _paths),
        "sandbox": _AGENT_FILES,
        "rewrite_rules": _FLAG,
        "usage_is_total": _FLAG,
        "fails_when": _typed(dict[str, str], 'a table such as { "_meta.state" = "error" }'),
        "rate_limited_when": _PATTERNS,
        "rate_limited_unless": _PATTERNS,
        "connect_timeout": _typed(str | float, 'a duration such as "50s"', parse_duration),
        "session_meta": _typed(dict, "a table", _json),
        "background_signs": _signs,
        "open_calls_run_on": _FLAG,
        "reports_cost": _FLAG,
        "budget_path": _TEXT,
        "budget_error": _TEXT,
        "saves_cost_at_exit": _FLAG,
        "background_timeout": _typed(str | float, 'a duration such as "30m"', parse_duration),
    }
)


def _agents(path: str, table: Any) -> dict[str, AgentDefinition]:
    entries = _typed(dict, "a table")(path, table)
    return {name: _definition(f"{path}.{name}", name, entry) for name, entry in entries.items()}


def _setup(line: str) -> str | None:
    if "\0" in line or len(line) > _LONGEST_SETUP:
        raise SupError(
            Code.INVALID, f"it has a NUL or over {_LONGEST_SETUP} characters; put it in a script there"
        )
    return line.strip() or None


def _default_sbatch(given: list[str] | str) -> list[str]:
    words = read_sbatch(given)
    if any(Option(word).checked().name == "array" for word in words):
        raise SupError(Code.INVALID, "--array makes a batch; give it in the job's script, or with --sbatch")
    return words


_HOST = _table(
    {
        "setup": _typed(str, 'a shell line such as ". ~/env/bin/activate"', _setup),
        "sbatch": _typed(list[str] | str, 'options such as "-p gpu -A lab"', _default_sbatch),
    }
)


def _hosts(path: str, table: Any) -> dict[str, HostSettings]:
    entries = _typed(dict, "a table")(path, table)
    for name in entries.keys() - {SLURM}:
        _typed(str, "a name", check_host_name)(f"{path}.{name}", name)
    return {name: HostSettings(**_HOST(f"{path}.{name}", entry)) for name, entry in entries.items()}


def _joined(preset: Any, given: Any) -> Any:
    """Adds to a preset's tables and arrays, since sup relies on what they have."""
    if isinstance(preset, dict) and isinstance(given, dict):
        return preset | {key: _joined(preset.get(key), value) for key, value in given.items()}
    if isinstance(preset, list) and isinstance(given, list):
        return preset + [each for each in given if each not in preset]
    return given


def _definition(path: str, name: str, table: Any) -> AgentDefinition:
    entry, preset = _AGENT(path, table), PRESETS.get(name, AgentDefinition())
    if entry.get("mode", preset.mode) != preset.mode:
        # The preset vouches for the agent only in its own mode.
        preset = replace(preset, asks_before_tools=False, asking_mode=preset.mode if entry["mode"] else None)
    if "rewrite_rules" in entry and not preset.own_rules:
        raise SupError(Code.SETTINGS, f"sup rewrites no rules of this agent; leave out {path}.rewrite_rules")
    if entry.get("rewrite_rules") is False:
        preset = replace(preset, asks_before_tools=False)
    entry["config_files"] = [*preset.config_files, *entry.get("config_files", [])]
    entry["session_meta"] = _joined(preset.session_meta, entry.get("session_meta", {}))
    if "sandbox" in entry:
        entry["sandbox"] = AgentFiles(**_joined(asdict(preset.sandbox or AgentFiles()), entry["sandbox"]))
    definition = replace(preset, **entry | {"env": preset.env | entry.get("env", {})})
    if not definition.command:
        guess = likely(name, PRESETS)
        preset_hint = f"; to change the preset, write [agents.{guess}]" if guess else ""
        raise SupError(
            Code.SETTINGS, f'{path} needs a command, such as command = ["my-agent", "--acp"]{preset_hint}'
        )
    return definition


_FILE = _table(
    {
        "agents": _agents,
        "hosts": _hosts,
        "sandbox": lambda path, table: SandboxRules(**_SANDBOX(path, table)),
        "gpus": _typed(list[int], "an array of nvidia-smi's numbers, such as [0, 1]", _gpus),
        "default_agent": _TEXT,
        "max_subagents": _typed(int, "a whole number such as 32", _positive),
        "notify": _typed(
            list[str] | str,
            'a shell line, or an array such as ["my-notifier"]',
            lambda command: ["/bin/sh", "-c", command] if isinstance(command, str) else _argv(command),
        ),
        "max_running": _typed(int, "a whole number such as 2000", _positive),
        "max_depth": _typed(int, "a whole number such as 8", _positive),
        "grace": _typed(str | float, 'a duration such as "5s"', parse_duration),
        "max_output": _typed(
            str | int, 'a size such as "1G"', lambda size: check_output_cap(parse_size(size))
        ),
    }
)


def load_settings(path: str | None) -> Settings:
    if path is None:
        return Settings()
    try:
        status = os.stat(path)
        if path == os.devnull:
            return Settings()
        if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_FILE:
            raise SupError(Code.SETTINGS, "settings must be a regular file of at most 1 MiB")
        # The codec utf-8-sig would be imported now, and Python's library may have been removed since the start.
        with open(path, encoding="utf-8") as file:
            return _parse(file.read().removeprefix("\ufeff"))
    except (FileNotFoundError, NotADirectoryError):
        return Settings()
    except UnicodeError as error:
        raise SupError(Code.SETTINGS, f"{path}: not UTF-8 text; save it as UTF-8") from error
    except (SupError, OSError, ValueError, RecursionError) as error:
        raise SupError(Code.SETTINGS, f"{path}: {error}") from error


def _settings_or_defaults(path: str | None) -> Settings:
    """Settings that were broken since must not stop a queued task, which has stored what they said before."""
    with contextlib.suppress(SupError):
        return load_settings(path)
    return Settings()


def secret_variables(agent: AgentSpec | None, path: str | None) -> list[str]:
    """Names the variables that an agent's commands and checks go without, since its model reads what they print."""
    definition = _settings_or_defaults(path).definitions.get(agent.name or "") if agent else None
    return (definition and definition.secret_variables) or []


def guarded_definition(agent: AgentSpec, path: str | None) -> AgentDefinition:
    """Adds to a stored definition the guards that its release did not know, and all agents' `config_files`."""
    settings, stored = _settings_or_defaults(path), agent.definition
    now = settings.definitions.get(agent.name or "", stored)
    if stored.has_shell is None and not (stored.background_signs or stored.session_meta):
        stored = replace(
            stored,
            session_meta=now.session_meta,
            background_signs=now.background_signs,
            open_calls_run_on=now.open_calls_run_on,
            rate_limited_when=now.rate_limited_when,
        )
    return replace(
        stored,
        config_files=sorted({*stored.config_files, *settings.config_files, *filter(None, [path])}),
        has_shell=(now if stored.has_shell is None else stored).has_shell is not False,
        own_rules=now.own_rules,
        rewrite_rules=(stored if stored.own_rules else now).rewrite_rules,
    )


@functools.lru_cache(maxsize=4)
def _parse(text: str) -> Settings:
    try:
        return Settings(**_FILE("", tomllib.loads(text)))
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1 if number else -1]
        raise SupError(Code.SETTINGS, f'{error}: {line[:80]!r}; write it like grace = "5s"') from error
