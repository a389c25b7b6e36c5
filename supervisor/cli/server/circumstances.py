"""Describes what a process inherits and a fork cannot take over. A server serves only callers that are like itself."""

import os
import sys

from sup.protocol.environment import FOR_PYTHON, undo_locale_coercion

FOLDER = "servers"
# Python, the C library or sup reads these once, as a process starts.
READ_AT_START = (
    *FOR_PYTHON,
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "LOCPATH",
    "TZDIR",
    "PYTHONCOERCECLOCALE",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONHASHSEED",
    "PYTHONNOUSERSITE",
    "PYTHONSAFEPATH",
    "PYTHONUTF8",
)
# These shape only the streams, which each caller describes, or what no command uses.
_HARMLESS = ("PYTHON", "PYTHONIOENCODING", "PYTHONUNBUFFERED", "PYTHONSTARTUP", "PYTHONBREAKPOINT")
_STATUS = (b"Uid", b"Gid", b"Groups", b"Cap", b"NoNewPrivs", b"Seccomp", b"Cpus_allowed", b"Mems_allowed")
_FILES = ("limits", "cgroup", "oom_score_adj", "attr/current", "sessionid")
_LARGE_PRIME = 2**61 - 1


def own_circumstances() -> bytes | None:
    """Gives None for a process that no server can stand in for, such as one that is being debugged."""
    undo_locale_coercion()
    status, options = _read("status"), interpreter_options()
    path = sys.path if sys.flags.safe_path else sys.path[1:]  # The first entry is the script's folder.
    is_plain = (
        b"\nTracerPid:\t0\n" in status
        and set("".join(options)) <= set("-EIsP")
        and not any(map(_is_unknown_to_servers, os.environ))
        and all(map(os.path.isabs, os.environ["PYTHONPATH"].split(":") if os.getenv("PYTHONPATH") else ()))
    )
    if not is_plain:
        return None
    facts = (
        [line for line in status.splitlines() if line.startswith(_STATUS)],
        [_read(name) for name in _FILES],
        view_of("self"),
        os.getpriority(os.PRIO_PROCESS, 0),
        os.sched_getscheduler(0),
        tuple(os.uname()),
        (sys.executable, sys.version, path, options),
        [os.environ.get(name) for name in READ_AT_START],
    )
    return ascii(facts).encode()


def interpreter_options() -> list[str]:
    """Gives the options of the script's first line, without the two by which a server starts."""
    return [option for option in sys.orig_argv[1 : -len(sys.argv)] if option not in ("-P", "-m")]


def view_of(pid: int | str) -> list[object]:
    """Gives a process's namespaces and its root.

    The kernel refuses this for a process that is less confined than the one that asks. That alone shows Landlock.
    """
    folder, root = f"/proc/{pid}/ns/", os.stat(f"/proc/{pid}/root")
    return [*(os.readlink(folder + name) for name in sorted(os.listdir(folder))), root.st_dev, root.st_ino]


def name_for(circumstances: bytes) -> str:
    """Names the server's files. A clash does no harm, since the server compares the circumstances in full."""
    return f"{int.from_bytes(circumstances) % _LARGE_PRIME:016x}"


def address_of(folder: int, name: str) -> str:
    """Reaches a server's socket through the open folder, since the home's path may be too long for a socket."""
    return f"/proc/self/fd/{folder}/{name}.socket"


def _is_unknown_to_servers(variable: str) -> bool:
    is_pythons = variable.startswith("PYTHON") and variable.isalpha()
    return is_pythons and variable not in READ_AT_START and variable not in _HARMLESS


def _read(name: str) -> bytes:
    try:
        with open(f"/proc/self/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""  # Not every kernel has each of these files.
