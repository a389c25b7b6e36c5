"""Installs sup on each Python that can be had, and runs the smoke test there. Arguments go to pytest.

It uses the Pythons on PATH and pyenv's, and has micromamba fetch the rest from conda-forge.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache" / "pythons"
OLDEST_MINOR = 11
# A newer release is tested too, once it is installed or conda-forge has it.
NEWEST_KNOWN_MINOR = 15
CHANNEL = ["--override-channels", "--channel", "conda-forge"]
DESCRIBE = """
import json, platform, sys, sysconfig
is_free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
print(json.dumps([sys.version_info[1], is_free_threaded, platform.python_version(), sys.executable]))
"""


class Series(NamedTuple):
    """A release series, such as 3.14 or 3.14t."""

    minor: int
    is_free_threaded: bool = False

    def __str__(self):
        return f"3.{self.minor}{'t' if self.is_free_threaded else ''}"


class Python(NamedTuple):
    series: Series
    version: str
    path: str


class Unavailable(Exception):
    """Says why a Python could not be had."""


def describe(program):
    """None if the program does not run, as a pyenv shim for another version does not."""
    try:
        answer = subprocess.run([program, "-c", DESCRIBE], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    minor, is_free_threaded, version, path = json.loads(answer)
    return Python(Series(minor, is_free_threaded), version, path)


def installed():
    """The first Python of each series on PATH or among pyenv's."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    found = {}
    for folder in [*map(Path, os.get_exec_path()), *sorted(pyenv.glob("versions/3*/bin"), reverse=True)]:
        for program in sorted(folder.glob("python3.*")):
            name = re.fullmatch(r"python3\.(\d+)t?", program.name)
            if name and int(name[1]) >= OLDEST_MINOR and (python := describe(program)):
                found.setdefault(python.series, python)
    return found


def micromamba(*arguments):
    if not shutil.which("micromamba"):
        raise Unavailable("there is no micromamba to fetch it")
    done = subprocess.run(["micromamba", *arguments, *CHANNEL], capture_output=True, text=True)
    if done.returncode:
        last_words = (done.stderr.strip() or "no reason given").splitlines()[-1]
        raise Unavailable(f"micromamba failed: {last_words}")
    return done.stdout


def released():
    """The series of which conda-forge has a final release, and those fetched from it before."""
    cached = (describe(program) for program in CACHE.glob("*/python/bin/python3"))
    found = {python.series for python in cached if python}
    try:
        packages = json.loads(micromamba("search", "--json", f"python>=3.{OLDEST_MINOR}"))["result"]["pkgs"]
    except Unavailable:
        return found
    for package in packages:
        if version := re.fullmatch(r"3\.(\d+)\.\d+", package["version"]):
            found.add(Series(int(version[1]), bool(re.search(r"cp\d+t$", package["build"]))))
    return found


def fetch(series):
    prefix = CACHE / f"conda-forge-{series}" / "python"
    if python := describe(prefix / "bin" / "python3"):
        return python
    shutil.rmtree(prefix, ignore_errors=True)
    build = f"*cp3{series.minor}t" if series.is_free_threaded else f"*cp3{series.minor}"
    # Builds before 3.13 are of one kind only, and are named otherwise.
    package = f"python=3.{series.minor}.*" + (f"={build}" if series.minor >= 13 else "")
    micromamba("create", "--quiet", "--yes", "--prefix", str(prefix), package)
    if not (python := describe(prefix / "bin" / "python3")):
        raise Unavailable("what micromamba fetched does not run")
    return python


def plan(local, offered):
    """Pairs each series to test with the installed Python to use, or with None for conda-forge's."""
    known = {*local, *offered}
    newest = max(NEWEST_KNOWN_MINOR, *(series.minor for series in known), OLDEST_MINOR)
    wanted = {Series(minor) for minor in range(OLDEST_MINOR, newest + 1)} | set(local)
    wanted.add(max((series for series in known if series.is_free_threaded), default=Series(newest, True)))
    pairs = [(series, local.get(series)) for series in sorted(wanted)]
    # conda-forge builds against an old libc, so its Python lacks calls that others have.
    if not any(python is None and series in offered for series, python in pairs):
        pairs.append((max(offered - {Series(newest, True)}, default=Series(newest)), None))
    return list(dict.fromkeys(pairs))


def smoke_test(python, prefix):
    """Installs sup as a user would, and says how the test went."""
    environment = os.environ | {"PYTHON": python.path, "PREFIX": str(prefix), "SUP_TEST_PYTHONS": "1"}
    environment["PATH"] = f"{prefix / 'bin'}:{environment['PATH']}"
    interpreter = prefix / "lib" / "sup-venv" / "bin" / "python"
    pip = [interpreter, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    pytest = [interpreter, "-P", "-m", "pytest", "--quiet", "-p", "no:cacheprovider"]
    for command, failure in (
        ([ROOT / "scripts" / "install"], "FAILED to install sup"),
        ([*pip, "pytest", "hypothesis"], "FAILED to install pytest"),
        ([*pytest, "-o", "testpaths=tests/pythons", *sys.argv[1:]], "FAILED"),
    ):
        if subprocess.run(command, env=environment, cwd=ROOT).returncode:
            return failure
    return "passed"


def main():
    outcomes = []
    for series, python in plan(installed(), released()):
        source = "installed" if python else "conda-forge"
        print(f"== Python {series}, {source}", flush=True)
        try:
            python = python or fetch(series)
        except Unavailable as cause:
            outcomes.append((series, "", source, f"not run: {cause}"))
        else:
            folder = CACHE / f"{source}-{series}" / python.version
            outcomes.append((series, python.version, source, smoke_test(python, folder)))
    print()
    for series, version, source, outcome in outcomes:
        print(f"{series!s:<7}{version:<10}{source:<13}{outcome}")
    results = [outcome for *_, outcome in outcomes]
    return int("passed" not in results or any(outcome.startswith("FAILED") for outcome in results))


if __name__ == "__main__":
    sys.exit(main())
