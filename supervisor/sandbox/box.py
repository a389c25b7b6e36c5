"""Says what a worktree's sandbox has of the user's files, and gives the command that runs a program in it."""

import contextlib
import os
import pwd
import re
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from sup import protocol
from sup.protocol.definition import AgentFiles
from sup.protocol.errors import Code, SupError
from sup.protocol.files import replace_file
from sup.protocol.git import common_directory_of, own_directory_of
from sup.protocol.home import Home, config_path
from sup.protocol.sandbox import SANDBOX_FOLDER, SANDBOX_VARIABLE
from sup.supervisor.daemon.settings import SandboxRules, Settings, load_settings
from sup.supervisor.sandbox.bubblewrap import bubblewrap
from sup.supervisor.sandbox.layout import Access, Layout

# The repository lies apart from the home and the project, so that its commits outlive an `rm -rf` of those.
INNER_REPOSITORY = Path("/run/sup/repository")
_LOGIN = Path("/run/sup/login")
_KEYS = (
    *("~/.ssh", "~/.gnupg", "$GNUPGHOME", "~/.password-store", "${XDG_DATA_HOME:-~/.local/share}/keyrings"),
    *("~/.aws", "~/.azure", "~/.kube", "~/.docker", "~/.netrc", "~/.git-credentials", "~/.pypirc"),
    *("${CARGO_HOME:-~/.cargo}/credentials.toml", "~/.local/state/sup"),
    *(f"${{XDG_CONFIG_HOME:-~/.config}}/{name}" for name in ("gh", "gcloud", "git/credentials")),
)
# Tools write to these as they build or install, and would fail if they could not.
_CACHES = (
    *(
        "${XDG_CACHE_HOME:-~/.cache}",
        "${XDG_STATE_HOME:-~/.local/state}",
        "~/.cache",
        "~/.local/state",
        "~/.npm",
    ),
    *("${XDG_DATA_HOME:-~/.local/share}/pnpm/store", "~/.yarn/berry", "~/.bun/install/cache"),
    *("${GOPATH:-~/go}/pkg", "~/.m2/repository", "~/.gradle", "~/.nuget/packages"),
    *(
        f"${{CARGO_HOME:-~/.cargo}}/{name}"
        for name in ("registry", "git", ".package-cache", ".package-cache-mutate", ".global-cache")
    ),
)
# These lead to servers that act as the user.
_UNSET = (
    *("SSH_AUTH_SOCK", "TMUX", "TMUX_PANE", "STY", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY"),
    *("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"),
)
# A hook may write to the repository as git does, but not to what makes git run programs or to other checkouts' files.
_NOT_FOR_HOOKS = ("config", "config.worktree", "hooks", "info", "modules", "worktrees", "HEAD", "index")
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}|\$(\w+)")


def _expanded(pattern: str, home: str) -> Path | None:
    """Gives None for a path that begins with a variable which is not set."""
    path = _VARIABLE.sub(lambda found: os.environ.get(found[1] or found[3]) or found[2] or "unset", pattern)
    path = home + path[1:] if path[:2] in ("~", "~/") else path
    return Path(path) if os.path.isabs(path) else None


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _entry(path: Path) -> Path:
    """Resolves the links that lead to a folder's entry, but not the entry itself."""
    return _real(path.parent) / path.name


class Sandbox:
    """Stands for the sandbox of one worktree. All that runs in it shares one private home and repository."""

    def __init__(self, worktree: str) -> None:
        self.worktree = _real(worktree)
        self.own = _real(own_directory_of(worktree))
        self.common = _real(common_directory_of(str(self.own)))
        self.folder = self.own / SANDBOX_FOLDER
        self.repository = self.folder / "repository"
        self.main = self.common.parent if self.common.name == ".git" else self.common
        self._home = os.path.expanduser("~")

    @cached_property
    def settings(self) -> Settings:
        return load_settings(config_path())

    def for_task(
        self, command: Sequence[str] = (), agent: str | None = None, options: Sequence[str] = ()
    ) -> list[str]:
        """Gives the words that go before a command. Its git has the private repository."""
        layout = self._layout(command)
        layout.set(self.common / "worktrees", Access.HIDDEN)
        layout.set(self.own, Access.READ)
        layout.set(self.folder, Access.HIDDEN)
        layout.set(self.own / "modules", Access.WRITE)
        layout.set(self.worktree / ".git", Access.READ, self.folder / "link")
        layout.set(INNER_REPOSITORY, Access.WRITE, self.repository)
        definition = self.settings.definitions.get(agent or "")
        variables = self._add_agent(layout, definition.sandbox) if definition and definition.sandbox else []
        return self._command(layout, [*variables, *options])

    def for_git(self, writable: Iterable[str] = (), checkout: str | None = None) -> list[str]:
        """Gives the words that go before sup's own git, which has the real repository, and perhaps a checkout."""
        layout = self._layout(())
        layout.set(self.common, Access.WRITE)
        for name in _NOT_FOR_HOOKS:
            layout.set(self.common / name, Access.READ)
        for top in (self.worktree, *([_real(checkout)] if checkout else [])):
            layout.set(top, Access.WRITE)
            if (own := _real(own_directory_of(str(top)))) == self.common:
                for name in ("HEAD", "index"):
                    layout.drop(own / name)
            else:
                layout.set(own, Access.WRITE)
                for path in (
                    top / ".git",
                    *(own / name for name in ("commondir", "gitdir", "config.worktree")),
                ):
                    layout.set(path, Access.READ)
        if checkout and self.worktree.is_relative_to(_real(checkout)):
            # The other worktrees lie there too.
            layout.set(_real(checkout) / self.worktree.relative_to(_real(checkout)).parts[0], Access.READ)
        layout.set(self.folder, Access.HIDDEN)
        for folder in writable:
            layout.set(_real(folder), Access.WRITE)
        return self._command(layout, [])

    def _command(self, layout: Layout, options: Sequence[str]) -> list[str]:
        # A sup that does not know the first variable would start a second supervisor, which nobody sees.
        variables = {
            SANDBOX_VARIABLE: str(self.main),
            "SUP_HOME": f"{os.devnull}/sandbox",
            "TMPDIR": "/var/tmp",
        }
        return [
            *bubblewrap(),
            *layout.arguments(),
            *(word for name in _UNSET for word in ("--unsetenv", name)),
            *(word for name, value in variables.items() for word in ("--setenv", name, value)),
            *options,
            "--",
        ]

    def _paths(self, patterns: Iterable[str], homes: set[str] | None = None) -> list[Path]:
        """Gives each path for the account's home too, since a task may have been given another."""
        if homes is None:
            homes = {self._home}
            with contextlib.suppress(KeyError):
                homes.add(pwd.getpwuid(os.getuid()).pw_dir)
        paths = {_expanded(pattern, home) for pattern in patterns for home in homes}
        return [_real(path) for path in paths if path]

    def _layout(self, command: Sequence[str]) -> Layout:
        layout, rules = Layout(self.folder / "files"), self.settings.sandbox or SandboxRules()
        # Codex's own sandbox cannot start if /tmp is a folder that is mounted from a hidden one.
        layout.set(_real("/tmp"), Access.SCRATCH)
        layout.set(_real("/run"), Access.SCRATCH)
        layout.set(_real("/var/tmp"), Access.PRIVATE)
        if (home := _real(self._home)) not in map(Path, ("/", "/tmp", "/var/tmp")):
            layout.set(home, Access.FILLED)
        agents = (each.sandbox for each in self.settings.definitions.values() if each.sandbox)
        for path in self._paths(
            [*_CACHES, *(each for files in agents for each in files.folders + files.copies)]
        ):
            layout.set(path, Access.PRIVATE)
        keys = self._paths(_KEYS)
        for path in (*keys, *_linked_files(keys)):
            layout.set(path, Access.HIDDEN)
        for path in self._paths(rules.writable, homes={self._home}):
            if not path.exists():
                path.mkdir(
                    parents=True, exist_ok=True
                )  # The task would otherwise make it among its own files.
            layout.set(path, Access.WRITE)
        for path in (*self._paths(rules.hidden), Path(Home().path)):
            layout.set(path, Access.HIDDEN)
        self._reveal_what_runs(layout, command)
        layout.set(self.worktree, Access.WRITE)
        layout.set(self.worktree / ".git", Access.READ)
        return layout

    def _reveal_what_runs(self, layout: Layout, command: Sequence[str]) -> None:
        """Shows programs and their files where those lie in a folder such as /tmp or `~/.cache`."""
        package = Path(protocol.__file__).parent.parent
        ours = (sys.prefix, sys.base_prefix, _real(protocol.__file__).parent.parent, package)
        for path in (*ours, self.main, self.common, "/etc/resolv.conf"):
            layout.reveal(_real(path), even_hidden=True)
        lists = (os.environ.get(name, "") for name in ("PATH", "PYTHONPATH"))
        for folder in (
            Path(each) for words in lists for each in words.split(os.pathsep) if os.path.isabs(each)
        ):
            for path in {_entry(folder), _real(folder)} if folder.is_dir() else ():
                if not (path.name == "bin" and layout.reveal(path.parent)):
                    layout.reveal(path)
        values = (value for name, value in os.environ.items() if name not in _UNSET)
        for word in (*command, *values):
            if os.path.isabs(word) and os.path.isfile(word):
                layout.reveal(_real(word))

    def _add_agent(self, layout: Layout, files: AgentFiles) -> list[str]:
        """Gives an agent the user's settings and login, and returns the options that tell it where that is."""

        def own(patterns: Iterable[str]) -> list[Path]:
            return [_entry(path) for pattern in patterns if (path := _expanded(pattern, self._home))]

        for path in own(files.folders):
            if not layout.is_stored(_real(path).parent):
                path.mkdir(0o700, parents=True, exist_ok=True)  # Only a folder that exists can be covered.
        for patterns, access in ((files.settings, Access.READ), (files.shared, Access.WRITE)):
            for pattern in own(patterns):
                for place in layout.stored(pattern).parent.glob(pattern.name):
                    if place.is_file() and not (
                        place.stat().st_size or pattern.with_name(place.name).exists()
                    ):
                        place.unlink()  # It was the mount point of a file that the user has deleted since.
                for path in filter(Path.exists, pattern.parent.glob(pattern.name)):
                    layout.set(path, access, _real(path))
        for path in filter(Path.is_file, own(files.copies)):
            replace_file(str(layout.stored(_real(path))), path.read_bytes())
        if not ((logins := own(files.login[:1])) and logins[0].is_file()):
            return []
        # An agent renames a refreshed login into place, which takes its folder. The rest there is covered.
        if (login := _real(logins[0])).parent not in map(_real, own(files.folders)):
            cause = f"the login {login} is in none of the agent's own folders, and {login.parent} cannot be shared"
            raise SupError(
                Code.UNSUPPORTED,
                f"{cause}; move it there, or list it under `shared` if it is written in place",
            )
        (nothing := self.folder / "nothing").mkdir(exist_ok=True)
        layout.set(_LOGIN, Access.WRITE, login.parent)
        for entry in login.parent.iterdir():
            if entry.name not in (login.name, *files.login[1:]) and not entry.is_symlink():
                layout.set(_LOGIN / entry.name, Access.READ, nothing if entry.is_dir() else Path(os.devnull))
        if files.login_variable:
            return ["--setenv", files.login_variable, str(_LOGIN)]
        for name in files.login[1:]:
            layout.link(logins[0].with_name(name), _LOGIN / name)
        layout.link(logins[0], _LOGIN / login.name)
        return []


def _linked_files(folders: Iterable[Path]) -> list[Path]:
    """Finds the keys that lie elsewhere, as in a repository of dotfiles."""
    entries = [entry for folder in folders if os.access(folder, os.R_OK) for entry in folder.glob("*")]
    return [_real(entry) for entry in entries if entry.is_symlink() and os.path.isfile(entry)]
