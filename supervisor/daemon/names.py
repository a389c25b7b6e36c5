"""Has each name stand for one task in its group: the latest, which replaces those before it."""

import re
from dataclasses import replace
from pathlib import PurePath

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import JobSpec, TerminalSize
from sup.protocol.task import DEFAULT_GROUP
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.attempts import current_spec
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Queued
from sup.supervisor.daemon.stopping import ask_to_stop
from sup.supervisor.daemon.store.queries import named_in, namesakes
from sup.supervisor.daemon.store.table import Table

# These say in which shell, terminal or login a command was typed. A prefix stands here only if no `.env` would use it.
_OF_THE_SESSION = re.compile(
    r"""
    _ | __.* | _OLD_.* | SHLVL | PWD | OLDPWD | SHELL | PS[0-4] | R?PROMPT(_COMMAND)? | HIST(FILE|SIZE|FILESIZE|CONTROL)
    | LINES | COLUMNS | LS_COLORS | LSCOLORS | BASH_FUNC_.* | SHELL_SESSION_.* | MAIL | MOTD_SHOWN | GPG_TTY
    | TERM(_.*|CAP|INFO.*|INATOR_.*|INAL_EMULATOR)? | COLORTERM | COLORFGBG | LC_TERMINAL.* | WINDOW(ID|PATH)? | STY
    | SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY|ASKPASS.*) | KRB5CCNAME | TMUX.* | ZELLIJ.* | BYOBU_.*
    | (WAYLAND_)?DISPLAY | XAUTHORITY | DBUS_.* | (SWAY|I3)SOCK | DESKTOP_(SESSION|STARTUP_ID) | SESSION_MANAGER
    | XDG_(SESSION_.*|SEAT.*|VTNR|ACTIVATION_TOKEN|CURRENT_DESKTOP) | ORIGINAL_XDG_.* | CHROME_DESKTOP | GDK_BACKEND
    | INVOCATION_ID | JOURNAL_STREAM | SYSTEMD_EXEC_PID | MANAGERPID | MEMORY_PRESSURE_.* | SECURITYSESSIONID
    | (VTE|GNOME|GIO|KONSOLE|KITTY|ALACRITTY|WEZTERM|GHOSTTY|ITERM|XTERM|TILIX|WARP|WT|WSL|XPC|VSCODE)_.*
    | GIT_ASKPASS | (USER_)?ZDOTDIR | INSIDE_EMACS | NVIM | VIM(RUNTIME|_TERMINAL)?
    | _?(STARSHIP|ATUIN|DIRENV|P9K|POSH|MCFLY|ZSH|tide)_.* | FNM_MULTISHELL_PATH
    | MAKE(LEVEL|FLAGS|_TERM.*) | MFLAGS | INIT_CWD | npm_(command|lifecycle_.*)
    """,
    re.VERBOSE,
)


def take_names(table: Table, among: range | None) -> None:
    """Has the tasks with these numbers, or else all active ones, replace the ended tasks of their names."""
    for new, old in namesakes(table, among):
        is_later = (new.is_live or new.number > old.number) and not new.state.replaced_by
        is_same_place = new.group != DEFAULT_GROUP or new.spec.host == old.spec.host
        if (
            is_later
            and is_same_place
            and not (old.is_live or old.state.replaced_by)
            and _may_hide(table, new, old)
        ):
            table.apply(old, facts.Replaced(new.number))


def _may_hide(table: Table, new: Row, old: Row) -> bool:
    """Keeps what an agent starts from hiding the outcome of a task that is not that agent's."""
    agent = next((row for row in table.ancestors(new) if row.is_agent), None)
    return agent is None or agent in table.ancestors(old)


def check_is_not_foreign(table: Table, found: Row, directory: str) -> None:
    """Refuses a name that has led to another project's task, though the caller's project has one of that name.

    The caller's project is their directory with all below it, or else the nearest above that has a task of that name.
    """
    places = [PurePath(place) for place in (found.spec.cwd, found.spec.submitted_from) if place]
    for project in (here := PurePath(directory), *here.parents):
        if any(place.is_relative_to(project) for place in places):
            return
        if own := named_in(table, found.name or "", str(project), or_below=project == here):
            ours, theirs = (
                row.id
                if row.group == DEFAULT_GROUP or own.group == found.group
                else f"{row.group}/{row.name}"
                for row in (own, found)
            )
            raise SupError(
                Code.INVALID,
                f"{found.name} could mean 2 tasks; write {ours} for the one of this directory ({own.status}), "
                f"or {theirs} for the one of {places[-1]} ({found.status})",
            )


def in_doubt(table: Table, among: range) -> list[Row]:
    """Gives the replaced tasks of these names that count only because their worktrees may hold work."""
    return [old for _, old in namesakes(table, among) if old.state.holds_work and not old.is_live]


def in_the_way(table: Table, new: Row) -> list[Row]:
    """Gives the tasks that a new one with `--replace` must see stopped. A host that has both sees to it itself."""
    if not (new.spec.replace and new.name):
        return []
    latest = table.named(new.name, new.group)
    is_replaced = (
        latest and latest.is_active and (new.group != DEFAULT_GROUP or latest.spec.cwd == new.spec.cwd)
    )
    holders = dict.fromkeys(
        [*table.live_named(new.name, new.group), *([latest] if latest and is_replaced else [])]
    )
    return [old for old in holders if old is not new and not (old.far and old.spec.host == new.spec.host)]


def stop_replaced(table: Table, new: Row) -> None:
    """Stops what a task with `--replace` waits for. It follows that task's commit, and is done again after a crash."""
    numbers = new.state.phase.replaces if isinstance(new.state.phase, Queued) else ()
    old_rows = [old for old in map(table.active.get, numbers) if old and old.state.replaced_by != new.number]
    for old in old_rows:
        table.apply(old, facts.Replaced(new.number))
    ask_to_stop(table, table.with_descendants(old_rows), new.id)


def is_same_job(table: Table, old: Row, new: Row) -> bool:
    """Compares the command, the directory and the options, and `--after` by name."""

    def order_of(row: Row) -> set[tuple[str, str]]:
        return {(other.group, other.name or other.id) for other in table.earlier(row)}

    return _as_asked(old) == _as_asked(new) and order_of(old) == order_of(new)


def changed_variables(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """Names the variables in which two environments differ by more than the terminal that they came from."""

    def meaning(name: str, value: str | None) -> object:
        # A nested shell reads the profile again, and so repeats the directories that it adds.
        return list(dict.fromkeys(value.split(":"))) if value and name.endswith(("PATH", "_DIRS")) else value

    return sorted(
        name
        for name in old.keys() | new.keys()
        if meaning(name, old.get(name)) != meaning(name, new.get(name))
        and not _OF_THE_SESSION.fullmatch(name)
    )


def _as_asked(row: Row) -> JobSpec:
    """Leaves out of a job what its caller did not choose, but only happened to have."""
    spec = current_spec(row)
    return replace(
        spec.with_surroundings_of(JobSpec(command=[], cwd="/")),
        description=row.spec.description,
        group=row.group,
        pty=spec.pty and TerminalSize(0, 0),
        agent=spec.agent and replace(spec.agent, tool_server=None, brings_check=False),
        after=[],
        replace=False,
        submitted_from=None,
        input=None,
        setup=None,
        notices=[],
    )
