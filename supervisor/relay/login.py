"""Works out the variables that a login on this host would have now, for the tasks that are handed over."""

import os
from typing import NamedTuple

import psutil

from sup.protocol.home import Home, without_ours
from sup.protocol.shell_variables import PRINT_VARIABLES, NoVariables, variables_after
from sup.supervisor.client.submit import own_environment

_PATIENCE = 20.0
# bash reads .bashrc for an ssh command, but for a login only if the profile tells it to.
_READ_BASHRC = (
    'for sup_file in ~/.bash_profile ~/.bash_login ~/.profile; do [ -r "$sup_file" ] && break; done\n'
    "grep -qs '^[^#]*bashrc' \"$sup_file\" || { [ -f ~/.bashrc ] && . ~/.bashrc; }\n"
)


class Surroundings(NamedTuple):
    variables: dict[str, str]
    notices: list[str]


class Login:
    """Reads the start-up files anew each time, so that a change to them needs no new link."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._from_sshd = _variables_from_sshd()

    def without_profile(self) -> Surroundings:
        """Gives what the link's own command got."""
        return Surroundings(own_environment(), [])

    def surroundings(self) -> Surroundings:
        shell = self._from_sshd.get("SHELL") or "/bin/sh"
        start = self._from_sshd.get("HOME", "/")
        try:
            found = variables_after(_as_login(shell), self._from_sshd | {"PWD": start}, _PATIENCE, start)
        except (NoVariables, OSError) as error:
            notice = (
                f"its login shell {error if isinstance(error, NoVariables) else 'cannot be run'}, so the task lacks "
                "what the profile sets; have the profile start another program only in an interactive shell"
            )
            return self.without_profile()._replace(notices=[notice])
        found["PATH"] = _with_dropped(found.get("PATH", os.defpath), self._from_sshd.get("PATH", ""))
        return Surroundings({"PYTHONUNBUFFERED": "1"} | for_tasks(found, self._home), [])


def for_tasks(variables: dict[str, str], home: Home) -> dict[str, str]:
    """Adds sup's own command, and leaves out the link, which tasks will outlive."""
    # With any of ssh's variables, `bash -c` would also run .bashrc again, into the task's output.
    kept = {name: value for name, value in without_ours(variables).items() if not name.startswith("SSH_")}
    return kept | {
        "PATH": os.pathsep.join([os.path.join(home.path, "commands"), kept.get("PATH", os.defpath)])
    }


def _variables_from_sshd() -> dict[str, str]:
    """Gives those with which the shell above the relay began. The relay's own have what .bashrc once set."""
    try:
        variables = psutil.Process(os.getppid()).environ()
    except psutil.Error:
        variables = {}
    return variables if "HOME" in variables else dict(os.environ)


def _as_login(shell: str) -> list[str]:
    name = os.path.basename(shell)
    if name in ("csh", "tcsh"):
        return [shell, "-c", PRINT_VARIABLES]  # These take -l only as their sole option.
    return [shell, "-l", "-c", (_READ_BASHRC if name == "bash" else "") + PRINT_VARIABLES]


def _with_dropped(path: str, earlier: str) -> str:
    """Puts back the folders that /etc/profile has dropped, each in front of those that it stood before."""
    folders = path.split(os.pathsep)
    place = len(folders)
    for folder in filter(None, reversed(earlier.split(os.pathsep))):
        if folder in folders:
            place = folders.index(folder)
        else:
            folders.insert(place, folder)
    return os.pathsep.join(folders)
