"""Writes tests/homes/VERSION.tar.gz: a home as this checkout leaves it, and what sup then said about it.

Run `python3 tests/homes/make.py` for each release that changes what is stored. It refuses to replace an archive, since
that of a released version must stay as it is. Before the release, delete the archive to write it again.

A home stores paths and environments. So sup is installed in a temporary directory, and runs in a bare environment.
"""

import getpass
import os
import re
import runpy
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
# These two name the machine, and hold nothing of the user's.
LEFT_OUT = ("supervisor.lock", "supervisor.log")


def without_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return None if member.name.endswith(LEFT_OUT) else member


def check_neutral(files):
    # A name counts only as a whole string or a part of a path, since a short one occurs in any file by chance.
    names = "|".join(map(re.escape, (getpass.getuser(), os.uname().nodename)))
    traces = re.compile(os.fsencode(rf'{re.escape(str(ROOT))}/|["/@]({names})["/@]'))
    for path in files:
        if path.is_file() and path.name not in LEFT_OUT and (found := traces.search(path.read_bytes())):
            sys.exit(f"{path} has {found[0]!r}, which tells of this machine; keep that out of the home")


def main():
    target = HERE / f"{runpy.run_path(ROOT / 'protocol/__init__.py')['VERSION']}.tar.gz"
    if target.exists():
        sys.exit(f"{target} exists. If that version has not been released, delete it first")
    with tempfile.TemporaryDirectory(prefix="sup-", dir="/tmp") as folder:
        root = Path(folder).resolve()
        install = {
            "PREFIX": folder,
            "PYTHON": sys.executable,
            "PIP_COMPILE": "0",
            "PATH": f"{root}/bin:/usr/bin:/bin",
        }
        subprocess.run([ROOT / "scripts/install"], env=os.environ | install, check=True)
        bare = {"PATH": "/usr/bin:/bin", "SUP_HOME": f"{root}/home", "SUP_CONFIG": "/nonexistent/config.toml"}
        subprocess.run(
            [root / "lib/sup-venv/bin/python", HERE / "fill.py", root], env=bare, cwd="/", check=True
        )
        check_neutral([root / "expected.json", *(root / "home").rglob("*")])
        with tarfile.open(target, "x:gz") as archive:
            for name in ("home", "expected.json"):
                archive.add(root / name, name, filter=without_owner)


main()
