"""Finds or fetches bubblewrap, and gives a test a pid namespace of its own."""

import fcntl
import pwd
import shutil
import tempfile
from pathlib import Path

from debian import download, run

FETCHED = Path(__file__).resolve().parents[2] / ".cache" / "bubblewrap"
# ssh-keygen refuses a user who has no name.
USER = min(entry.pw_uid for entry in pwd.getpwall() if entry.pw_uid)


def entrance(user):
    namespaces = ["--pid", "--fork", "--kill-child", "--mount-proc"]
    # The shell reaps the orphans.
    return [
        "unshare",
        f"--map-user={user}",
        f"--map-group={user}",
        *namespaces,
        "sh",
        "-c",
        '"$@"; exit',
        "sh",
    ]


def fetch_bubblewrap():
    FETCHED.mkdir(parents=True, exist_ok=True)
    with open(FETCHED / "lock", "w") as lock, tempfile.TemporaryDirectory() as stage:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (FETCHED / "usr/bin/bwrap").exists():
            for package in download(["bubblewrap"], Path(stage)):
                run(f"unpack {package.name}", "dpkg-deb", "--extract", package, FETCHED)
    return FETCHED / "usr/bin/bwrap"


def usable_bubblewrap():
    program = shutil.which("bwrap") or fetch_bubblewrap()
    trial = ["--unshare-user", "--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    run("run bubblewrap in a namespace", *entrance(USER), program, *trial)
    return Path(program)
