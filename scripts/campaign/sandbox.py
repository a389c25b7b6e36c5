"""The campaign's private files: an installation of sup, a home on a disk of its own, and the ledger.

All its processes work in the sandbox's root, to which these paths are relative.
"""

import compileall
import contextlib
import ctypes
import errno
import json
import os
import shutil
import site
import sysconfig
import tempfile
import venv
from collections.abc import Iterator
from pathlib import Path

from campaign.jobs import GPUS

FOLDERS = ("protocol", "worker", "supervisor")
HOME = "home"
HOSTS = "hosts"
PYTHON = "venv/bin/python"
SUP = [PYTHON, "-P", "-c", "from sup.supervisor.cli.main import main; main()"]
_SITE = Path(sysconfig.get_path("purelib", "venv", {"base": "venv"}))
_PRISTINE = Path("pristine")
_STAND_IN = ("far_hosts.py", "harness.py", "stand_in_ssh.py")
_ROOMY = "size=50%"
_MS_REMOUNT, _MNT_DETACH = 32, 2
_libc = ctypes.CDLL(None, use_errno=True)


def program(module: str) -> list[str]:
    """The argv of one of this package's light programs."""
    return [os.path.abspath(PYTHON), "-S", "-c", f"from campaign.{module} import main; main()"]


def _mount(path: str, options: str, flags: int = 0) -> None:
    # Not mount(8), which on a remount repeats a uid that a user namespace refuses.
    if _libc.mount(b"chaos", os.fsencode(path), b"tmpfs", ctypes.c_ulong(flags), options.encode()):
        raise OSError(ctypes.get_errno(), f"cannot mount {path}: {os.strerror(ctypes.get_errno())}")


@contextlib.contextmanager
def entered(source: Path) -> Iterator[dict[str, str]]:
    """Yields the environment for the campaign's processes, which has nothing of the caller's but PATH."""
    root = os.path.realpath(tempfile.mkdtemp(prefix="chaos-"))
    try:
        _mount(root, "mode=700")
        os.chdir(root)
        for name in (HOME, "ledger"):
            os.mkdir(name)
        _mount(HOME, f"mode=700,{_ROOMY}")
        _install(source)
        Path("config.toml").write_text(
            f"gpus = {list(range(GPUS))}\n[agents.actor]\ncommand = {json.dumps(program('agent'))}\nhas_shell = false\n"
        )
        places = {"HOME": root, "SUP_HOME": f"{root}/{HOME}", "SUP_CONFIG": f"{root}/config.toml"}
        yield places | {"PATH": os.environ["PATH"]}
    finally:
        os.chdir("/")
        _libc.umount2(os.fsencode(root), _MNT_DETACH)
        os.rmdir(root)


def _install(source: Path) -> None:
    venv.create("venv", symlinks=True)
    # This lends the dependencies, but not the editable sup, which a .pth file of its own provides.
    (_SITE / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    for folder in FOLDERS:
        shutil.copytree(source / folder, _PRISTINE / folder, ignore=shutil.ignore_patterns("ui"))
    shutil.copytree(Path(__file__).parent, "campaign")
    # The clients are forks of the conductor and cannot be upgraded, so every version takes their messages.
    with (_PRISTINE / "protocol" / "wire.py").open("a") as file:
        file.write('WIRE_VERSION = "campaign"\n')
    for name in _STAND_IN:
        shutil.copy(Path(__file__).parents[2] / "tests" / "support" / name, name)
    for directory in (_PRISTINE, "campaign"):
        compileall.compile_dir(directory, quiet=1)
    for folder in FOLDERS:
        install(folder)


def uninstall() -> None:
    # Moved aside first, because a program that is starting may write bytecode into it.
    shutil.rmtree((_SITE / "sup").rename(tempfile.mkdtemp(dir=".")), ignore_errors=True)


def install(folder: str) -> None:
    shutil.copytree(_PRISTINE / folder, _SITE / "sup" / folder, dirs_exist_ok=True)


def raise_version() -> None:
    """Of what is installed next."""
    with (_PRISTINE / "protocol" / "__init__.py").open("a") as file:
        file.write('VERSION += ".1"\n')


def fill_disk(room: int) -> None:
    """Shrinks the home's disk to what is in use, and `room` bytes."""
    while True:
        disk = os.statvfs(HOME)
        try:
            return _mount(HOME, f"size={(disk.f_blocks - disk.f_bfree) * disk.f_frsize + room}", _MS_REMOUNT)
        except OSError as error:
            if error.errno != errno.EINVAL:  # more was written meanwhile
                raise


def free_disk() -> None:
    _mount(HOME, _ROOMY, _MS_REMOUNT)
