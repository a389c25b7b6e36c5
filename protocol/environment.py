"""Reads what the environment says about sup itself. Every command loads this first, so it imports next to nothing."""

import os

from sup.protocol import USES_LINUX

# Without these variables this Python might not start, or might not find this sup.
FOR_PYTHON = (
    "LD_LIBRARY_PATH",
    "PYTHONHOME",
    "PYTHONPATH",
    "PYTHONUSERBASE",
    "PYTHONPYCACHEPREFIX",
    "SUP_PORTABLE",
)


def xdg_directory(variable: str, fallback: str) -> str:
    value = os.environ.get(variable, "")
    return value if os.path.isabs(value) else os.path.expanduser(fallback)


def named_home() -> str:
    """Gives the path of the caller's home, which may be relative and may lead through links."""
    default = os.path.join(xdg_directory("XDG_STATE_HOME", "~/.local/state"), "sup")
    return os.path.expanduser(os.environ.get("SUP_HOME") or default)


def undo_locale_coercion() -> None:
    """Takes back the LC_CTYPE that Python sets in the C locale, so that a task gets the caller's environment."""
    if "LC_CTYPE" in os.environ and USES_LINUX:
        with open("/proc/self/environ", "rb") as file:
            original = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0"))
        del os.environ["LC_CTYPE"]
        if b"LC_CTYPE" in original:
            os.environb[b"LC_CTYPE"] = original[b"LC_CTYPE"]
