"""Finds bubblewrap, and says why it cannot be used."""

import os
import shutil
import subprocess

from sup.protocol import USES_LINUX
from sup.protocol.errors import Code, SupError
from sup.protocol.sandbox import explain_no_sandbox, path_outside

# Without `--cap-drop`, root's command would keep its capabilities. `--die-with-parent` would take the grace period
# away, and with `--new-session` no interrupt would arrive.
_ISOLATION = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")
_ROOT = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")


def bubblewrap() -> list[str]:
    """Gives the start of every sandbox's command."""
    if not USES_LINUX:
        raise SupError(Code.UNSUPPORTED, "a sandbox needs Linux; run the task on a Linux host with --on")
    if not (found := shutil.which("bwrap", path=path_outside(os.environ)["PATH"])):
        remedy = "install it, as with `apt install bubblewrap` or `dnf install bubblewrap`"
        raise SupError(
            Code.UNSUPPORTED, f"a sandbox needs bubblewrap, and there is no `bwrap` on PATH; {remedy}"
        )
    # An AppArmor profile allows namespaces to the system's own copy, and not to one from conda.
    if os.path.isdir(os.path.join(os.path.dirname(found), os.pardir, "conda-meta")):
        found = shutil.which("bwrap", path=os.defpath) or found
    # Without this one capability root cannot map itself into a namespace, so an agent's own sandbox cannot start.
    nesting = ["--cap-add", "CAP_SETFCAP"] if os.geteuid() == 0 else []
    return [found, *_ISOLATION, *nesting, *_ROOT]


def check_usable() -> None:
    command = [*bubblewrap(), "--", "/bin/sh", "-c", ":"]
    tried = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if tried.returncode:
        raise SupError(Code.UNSUPPORTED, explain_no_sandbox(tried.stderr.decode(errors="replace")))
