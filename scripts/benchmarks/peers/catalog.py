"""The managers, their pinned versions, and how each gets into .cache without root."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).parents[2]
_CACHE = SCRIPTS.parent / ".cache" / "peers"
STAMP = _CACHE / "stamp"


class NotMeasured(Exception):
    """Its text is the cause."""


def _run(directory: Path, *argv: str | Path) -> None:
    try:
        done = subprocess.run(
            argv, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise NotMeasured(f"`{argv[0]}` is needed; install it and run this again") from None
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).strip().splitlines()[-2:])
        raise NotMeasured(f"`{Path(argv[0]).name}` failed: {said}")


def _from_debian(directory: Path, package: str, version: str) -> None:
    # The pattern leaves the distribution's own revision free.
    _run(directory, "apt-get", "download", f"{package}={version}*")
    _run(directory, "dpkg-deb", "--extract", next(directory.glob("*.deb")), ".")
    (directory / "bin").symlink_to("usr/bin")


def _from_conda_forge(directory: Path, package: str, version: str) -> None:
    channel = ("--override-channels", "--channel", "conda-forge")
    _run(directory, "micromamba", "create", "-y", "-p", directory / "env", *channel, f"{package}=={version}")
    (directory / "bin").symlink_to("env/bin")


def _from_pypi(directory: Path, package: str, version: str) -> None:
    _run(directory, sys.executable, SCRIPTS / "make_venv.py", directory)
    _run(directory, directory / "bin/python", "-m", "pip", "install", "--quiet", f"{package}=={version}")


def _from_npm(directory: Path, package: str, version: str) -> None:
    _run(
        directory, "npm", "install", "--prefix", ".", "--no-audit", "--ignore-scripts", f"{package}@{version}"
    )
    (directory / "bin").symlink_to("node_modules/.bin")


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    fetch: Callable[[Path, str, str], None]

    @property
    def directory(self) -> Path:
        return _CACHE / f"{self.name}-{self.version}"

    def install(self) -> None:
        mark = self.directory / "installed-at"  # environments cannot be moved
        if not (mark.exists() and mark.read_text() == str(self.directory)):
            shutil.rmtree(self.directory, ignore_errors=True)
            self.directory.mkdir(parents=True)
            self.fetch(self.directory, self.name, self.version)
            mark.write_text(str(self.directory))


@dataclass(frozen=True)
class Manager:
    """`name` is its module in `drivers`. `interfaces` are classes there, the fastest last."""

    name: str
    interfaces: tuple[str, ...]
    package: Package | None = None


@dataclass(frozen=True)
class Contender:
    manager: Manager
    interface: str


def all_interfaces(*managers: Manager) -> list[Contender]:
    return [Contender(manager, interface) for manager in managers for interface in manager.interfaces]


def fastest(manager: Manager) -> Contender:
    return Contender(manager, manager.interfaces[-1])


_BOTH = ("Cli", "Api")
NO_MANAGER = Manager("unmanaged", ("Api",))
SUP = Manager("sup", _BOTH)
# It has no daemon to drive, and takes part only in the group `batch`.
PARALLEL = Manager("unmanaged", ("Api",), Package("parallel", "20221122", _from_debian))
PEERS = {
    manager.name: manager
    for manager in (
        Manager("tsp", ("Cli",), Package("task-spooler", "1.0.1", _from_debian)),
        Manager("pueue", ("Cli",), Package("pueue", "4.0.3", _from_conda_forge)),
        Manager("tmux", _BOTH, Package("tmux", "3.6a", _from_conda_forge)),
        Manager("supervisord", _BOTH, Package("supervisor", "4.3.0", _from_pypi)),
        Manager("circus", _BOTH, Package("circus", "0.19.0", _from_pypi)),
        Manager("pm2", _BOTH, Package("pm2", "7.0.4", _from_npm)),
    )
}


def build_stamp() -> None:
    _CACHE.mkdir(parents=True, exist_ok=True)
    _run(_CACHE, "cc", "-O2", "-static", "-o", STAMP, Path(__file__).with_name("stamp.c"))
