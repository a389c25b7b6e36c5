"""Is the program through which an agent starts whose rules must be rewritten, so that it asks and still denies.

It takes the agent's `OwnRules` and any further launcher as JSON, then the path of the agent's program and that
program's argv. The agent's settings may hold keys, so nothing that the agent prints of them is passed on.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from sup.protocol.codec import Json, as_object, decode
from sup.protocol.definition import OwnRules
from sup.protocol.git import git_environment
from sup.protocol.launching import become
from sup.protocol.sandbox import SANDBOX_VARIABLE

# This holds each variable that sup has set, with the value that it replaced.
_REPLACED = "SUP_REPLACED"


class UnreadableRules(Exception):
    """Says why the user's rules cannot be carried over. Its text has none of the settings' values."""


def without_earlier_rewrite(own: OwnRules, environment: dict[str, str]) -> dict[str, str]:
    """Gives the user's own variables back, since those of an agent further up would hide this project's rules."""
    variables = dict(environment)
    for name, (ours, theirs) in json.loads(variables.pop(_REPLACED, "{}")).items():
        if variables.get(name) == ours:
            del variables[name]
            variables |= {} if theirs is None else {name: theirs}
    if own.former_value and variables.get(own.variable) == own.former_value:
        del variables[own.variable]
    return variables


def place_in_main_checkout(own: OwnRules, cwd: Path, environment: dict[str, str]) -> Path | None:
    """Gives the main checkout's counterpart of a worktree's directory, if uncommitted settings hold there.

    The agent is not asked about a checkout without need, since it may write to the settings that it reads.
    """

    def git(folder: Path, *arguments: str) -> str | None:
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        done = subprocess.run(
            command, env=git_environment(environment), stdin=subprocess.DEVNULL, capture_output=True
        )
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    root = next((folder for folder in (cwd, *cwd.parents) if (folder / ".git").exists()), None)
    if not (own.project_files and root and (root / ".git").is_file() and shutil.which("git")):
        return None
    # For a submodule git lists its own folder, which knows the checkout. A bare repository has none.
    first = (git(root, "worktree", "list", "--porcelain") or "").partition("\n")[0].removeprefix("worktree ")
    first = environment.get(SANDBOX_VARIABLE, first)  # A sandbox's repository knows of no other checkout.
    top = first and git(Path(first), "rev-parse", "--show-toplevel")
    if not top or (checkout := Path(top)) == root:
        return None
    below = cwd.relative_to(root)
    folders = [checkout / each for each in (below, *below.parents) if (checkout / each).is_dir()]
    found = [folder / name for folder in folders for name in own.project_files if (folder / name).exists()]
    status = ["--literal-pathspecs", "status", "--porcelain", "--ignored", "--untracked-files=normal", "--"]
    return folders[0] if found and git(checkout, *status, *map(str, found)) != "" else None


def _read_settings(
    own: OwnRules, path: str, command: list[str], environment: dict[str, str], cwd: Path | None = None
) -> Json:
    if own.in_place_of not in command[1:]:
        raise UnreadableRules(f"its command has no word `{own.in_place_of}`")
    query = [*command[: command.index(own.in_place_of, 1)], *own.query]
    # A program that exits before a pipe has drained loses the end of what it printed.
    with tempfile.TemporaryFile() as printed:
        code = subprocess.run(
            query,
            executable=os.path.abspath(path),
            cwd=cwd,
            env=environment | ({"PWD": str(cwd)} if cwd else {}),
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=subprocess.DEVNULL,
        ).returncode
        printed.seek(0)
        settings = None if code else _object_in(printed.read())
    if settings is None:
        fault = f"exited with code {code}" if code else "printed no JSON object"
        raise UnreadableRules(f"`{shlex.join(query)}` {fault}" + (f" in {cwd}" if cwd else ""))
    return settings


def _object_in(text: str | bytes) -> Json | None:
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _tightened(action: object) -> object:
    """Turns `allow` into `ask`. An action that the agent has masked as a secret might be `deny`, so it is that."""
    if isinstance(action, dict):
        return {pattern: _tightened(each) for pattern, each in action.items()}
    return "ask" if action in ("allow", "ask") else "deny"


def _rules_in(own: OwnRules, settings: object) -> Json:
    rules = as_object(settings).get(own.key) or {}
    return as_object(_tightened(rules if isinstance(rules, dict) else {"*": rules}))


def _denied(action: object) -> list[str]:
    patterns = action if isinstance(action, dict) else {"*": action}
    return [pattern for pattern, each in patterns.items() if each == "deny"]


def _with_denies_of(others: Json, rules: Json) -> Json:
    """Puts the denies that only `others` have behind the rules. Their exceptions would undo the rules' denies."""
    if not rules:
        return others
    joined = dict(rules)
    for tool, action in others.items():
        if lacking := [pattern for pattern in _denied(action) if pattern not in _denied(rules.get(tool))]:
            key = tool
            while key in joined:
                key += "*"
            joined[key] = dict.fromkeys(lacking, "deny")
    return joined


def _aliased(own: OwnRules, rules: Json) -> Json:
    if any(key.endswith(own.alias_suffix) for key in rules):
        raise UnreadableRules(f"the name of a tool under `{own.key}` ends in {own.alias_suffix!r}")
    return {key + own.alias_suffix: action for key, action in rules.items()}


def _profiles_in(own: OwnRules, settings: Json) -> dict[tuple[str, str], Json]:
    return {
        (section, name): rules
        for section in own.profiles
        for name, profile in as_object(settings.get(section)).items()
        if (rules := _rules_in(own, profile))
    }


def rewritten(
    own: OwnRules, settings: Json, environment: dict[str, str], main_settings: Json | None = None
) -> dict[str, str]:
    """Gives the variables by which the agent asks about all that the user's rules do not deny.

    `main_settings` are those of the main checkout, for an agent in a worktree that lacks some of them.
    """
    here = _rules_in(own, settings)
    rules = _with_denies_of(here, _rules_in(own, main_settings))
    # The last match wins, and a key that the settings have too keeps its early place. So each key here is new.
    everything = "*" * (max(map(len, here | rules), default=0) + 1)
    variables = {own.variable: json.dumps({everything: "ask"} | _aliased(own, rules) | own.last)}

    # A profile's rules come after all of those, so they are changed where they stand.
    profiles = _profiles_in(own, settings)
    for profile, theirs in _profiles_in(own, main_settings or {}).items():
        here = profiles.get(profile, {})
        profiles[profile] = here | _aliased(own, _with_denies_of(here, theirs))
    if not profiles:
        return variables
    overlay = _object_in(environment.get(own.settings_variable) or "{}")
    if overlay is None:
        raise UnreadableRules(f"{own.settings_variable} is not plain JSON")
    for (section, name), rules in profiles.items():
        entries = as_object(overlay.get(section))
        overlay[section] = entries | {name: as_object(entries.get(name)) | {own.key: rules | own.last}}
    return variables | {own.settings_variable: json.dumps(overlay)}


def with_rewrite(environment: dict[str, str], variables: dict[str, str]) -> dict[str, str]:
    replaced = {name: [value, environment.get(name)] for name, value in variables.items()}
    return environment | variables | {_REPLACED: json.dumps(replaced)}


def main(given: str, further: str, path: str, *command: str) -> NoReturn:
    own, launcher = decode(OwnRules, json.loads(given)), json.loads(further)
    environment = without_earlier_rewrite(own, dict(os.environ))
    try:
        settings = _read_settings(own, path, list(command), environment)
        place = place_in_main_checkout(own, Path.cwd(), environment)
        main_settings = _read_settings(own, path, list(command), environment, place) if place else None
        environment = with_rewrite(environment, rewritten(own, settings, environment, main_settings))
        if launcher:
            become(launcher[0], [*launcher, path, *command], environment)
        become(path, list(command), environment)
    except UnreadableRules as error:
        sys.exit(
            f"sup cannot keep the rules in the agent's own settings, since {error}; mend that, "
            "or set rewrite_rules = false for the agent, which then follows only its own rules"
        )
    except OSError as error:
        sys.exit(f"cannot start {command[0]}: {error.strerror}")


if __name__ == "__main__":
    main(*sys.argv[1:])
