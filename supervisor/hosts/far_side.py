"""Does an installation's work on the host. Its text is sent there, so it may import only the standard library.

It describes the host, and if the build is not there it reads that as a zip file and puts it in place.
"""

import contextlib
import errno
import hashlib
import io
import json
import os
import platform
import pwd
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path

# sshd does not notice a connection that was cut, so this program gives up by itself.
_LONGEST_SILENCE = 900
_MANIFEST = "files.json"
UNFINISHED = ".unfinished-"
_IMPORTS = "import psutil, rich.console, typer, zmq, sup.supervisor.cli.program; zmq.Context().term()"
# Python runs this line of a .pth file at each start. The file that it locks is `sup.protocol.files.BUILD_LOCK`.
_HOLD_BUILD = "import sup.protocol.files; sup.protocol.files.hold_build()\n"
_SUP = "from sup.supervisor.cli.main import main; main()"


@dataclass(frozen=True, kw_only=True)
class Platform:
    """Describes a Python as pip's options do."""

    minor: int
    abi: str
    system: str
    machine: str
    names: list[str]  # These are for `--platform`, the most exact one first.


@dataclass(frozen=True, kw_only=True)
class Survey:
    """Holds what the host says about itself."""

    platform: Platform
    base_python: str
    directory: str
    home: str
    is_installed: bool
    kills_at_logout: bool
    has_slurm: bool = False


@dataclass(frozen=True, kw_only=True)
class HostAnswer:
    """Holds one of its fields, or none once the build is in place."""

    survey: Survey | None = None
    problem: str | None = None
    does_not_run: str | None = None  # These are Python's last words. Another archive may follow.


def this_platform() -> Platform:
    machine, (library, version) = platform.machine(), platform.libc_ver()
    if sys.platform == "darwin":
        major, minor, *_ = f"{platform.mac_ver()[0]}.0".split(".")
        names = [f"macosx_{major}_{minor}"]
    elif library == "glibc":
        # pip knows that macOS runs what an older one does, but must be told so of Linux.
        names = [f"manylinux_2_{older}" for older in range(int(version.split(".")[1]), 16, -1)]
        names.append("manylinux2014")
    else:
        names = ["musllinux_1_2", "musllinux_1_1"] if sys.platform == "linux" else [sys.platform]
    return Platform(
        minor=sys.version_info.minor,
        abi=_series().replace("python3.", "cp3"),
        system=sys.platform,
        machine=machine,
        names=[f"{name}_{machine}" for name in names],
    )


def _series() -> str:
    return f"python3.{sys.version_info.minor}{'t' if sysconfig.get_config_var('Py_GIL_DISABLED') else ''}"


def _base_python() -> Path:
    """Finds the interpreter itself, should this one be a link or a virtual environment's copy."""
    python = Path(sys.executable).resolve()
    if (python.parent.parent / "pyvenv.cfg").exists():
        return Path(sys.base_exec_prefix, "bin", _series()).resolve()
    return python


def _kills_at_logout() -> bool:
    try:
        shown = subprocess.run(
            ["loginctl", "show-session"], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=3
        ).stdout
        user = pwd.getpwuid(os.getuid()).pw_name
    except (OSError, KeyError, subprocess.TimeoutExpired):
        return False
    settings = {line.partition("=")[0]: line.partition("=")[2].split() for line in shown.splitlines()}
    if user in settings.get("KillExcludeUsers", ["root"]):
        return False
    if only := settings.get("KillOnlyUsers"):
        return user in only
    return settings.get("KillUserProcesses") == ["yes"]


def _is_whole(directory: Path) -> bool:
    """Checks each file's size, since a power cut can empty files, and some sites delete old ones."""
    try:
        sizes = json.loads((directory / _MANIFEST).read_bytes())
        has_files = all(os.path.getsize(f"{directory}/{name}") == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False
    return has_files and (directory / "bin" / "python").exists()


def _unpack(archive: bytes, stage: Path, directory: Path) -> None:
    """Makes a virtual environment by hand, since a host need not have the venv module."""
    python, packages = _base_python(), stage / "lib" / _series() / "site-packages"
    zipfile.ZipFile(io.BytesIO(archive)).extractall(packages)
    (packages / "sup.pth").write_text(_HOLD_BUILD)
    (stage / "in-use.lock").touch()
    (stage / "pyvenv.cfg").write_bytes(
        b"home = %s\ninclude-system-site-packages = false\n" % bytes(python.parent)
    )
    for folder in ("bin", "commands"):
        (stage / folder).mkdir()
        script = f'#!/bin/sh\nexec {shlex.quote(f"{directory}/bin/python")} -P -c {shlex.quote(_SUP)} "$@"\n'
        (stage / folder / "sup").write_bytes(os.fsencode(script))
        (stage / folder / "sup").chmod(0o700)
    sizes = {str(path.relative_to(stage)): path.stat().st_size for path in stage.rglob("*") if path.is_file()}
    (stage / _MANIFEST).write_text(json.dumps(sizes))
    (stage / "bin" / "python").symlink_to(python)


def _try_out(stage: Path) -> str | None:
    """Says why the build does not run, unless it does."""
    argv = [f"{stage}/bin/python", "-I", "-c", _IMPORTS]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    last_words = done.stderr.strip().rpartition("\n")[2] or f"it exits with code {done.returncode}"
    return last_words if done.returncode else None


def discard(directory: Path) -> None:
    """Takes the directory's name away first, so that nobody finds half of it."""
    with contextlib.suppress(FileNotFoundError):
        aside = directory.with_name(UNFINISHED + os.urandom(6).hex())
        directory.rename(aside)
        shutil.rmtree(aside, ignore_errors=True)


def _install(archive: bytes, directory: Path) -> HostAnswer:
    stage = Path(tempfile.mkdtemp(prefix=UNFINISHED, dir=directory.parent))
    try:
        _unpack(archive, stage, directory)
        if last_words := _try_out(stage):
            return HostAnswer(does_not_run=last_words)
        if directory.exists() and not _is_whole(directory):
            discard(directory)
        try:
            stage.rename(directory)
        except OSError:
            if not _is_whole(directory):  # If it is whole, another installation was quicker.
                raise
        return HostAnswer()
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _receive() -> bytes:
    signal.alarm(_LONGEST_SILENCE)
    left = int(sys.stdin.buffer.readline() or sys.exit())
    pieces = []
    while left:
        signal.alarm(_LONGEST_SILENCE)
        pieces.append(sys.stdin.buffer.read(min(left, 65536)) or sys.exit())
        left -= len(pieces[-1])
    return b"".join(pieces)


def _problem(error: OSError, root: Path) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"there is no room in {root}: {error.strerror}; free 50 MB there"
    return f"cannot write to {root}: {error.strerror}; make it a directory that you can write to"


def main(marker: str, place: str, build: str) -> None:
    def say(answer: HostAnswer) -> None:
        print(marker + json.dumps(asdict(answer)), flush=True)

    os.umask(0o077)
    root = Path.home() / place
    builds, home = root / "builds", root / "home"
    here = this_platform()
    # Each Python has a directory of its own, as has each kind of machine that shares the home.
    interpreter = hashlib.sha256(ascii((_base_python(), _series(), here.machine)).encode()).hexdigest()[:6]
    directory = builds / f"{build}-{interpreter}"
    try:
        builds.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError):
            os.utime(directory)  # A relay spares a build that has just been asked for.
        survey = Survey(
            platform=here,
            base_python=str(_base_python()),
            directory=str(directory),
            home=str(home),
            is_installed=_is_whole(directory),
            kills_at_logout=_kills_at_logout(),
            has_slurm=shutil.which("sbatch") is not None,
        )
        say(HostAnswer(survey=survey))
        if not survey.is_installed:
            while (answer := _install(_receive(), directory)).does_not_run:
                say(answer)
            say(answer)
    except OSError as error:
        say(HostAnswer(problem=_problem(error, root)))


if __name__ == "__main__":
    main(*sys.argv[1:])
