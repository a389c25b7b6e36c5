"""Gathers the packages that sup needs, in a form that a host's Python can load."""

import contextlib
import importlib.metadata
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from importlib.metadata import Distribution
from pathlib import Path

from sup.protocol.errors import Code, SupError
from sup.protocol.text import one_line, shortened
from sup.supervisor.hosts.ssh.far_side import Platform

REQUIRED = ("psutil", "pyzmq", "rich", "typer")
_PIP_PATIENCE = 300


def read_packages(platform: Platform, may_copy: bool, tell: Callable[[str], None]) -> dict[str, bytes]:
    """Gives the packages' files, by their paths below site-packages.

    A compiled package comes from a wheel for that platform. Where none is at hand, `may_copy` sends the one from here.
    """
    files: dict[str, bytes] = {}
    for package in _needed():
        # The supervisor has no XDG_CACHE_HOME, and must find what a command has downloaded.
        name = f"{package.name}-{package.version}-{platform.abi}-{platform.names[0]}"
        cache = Path.home() / ".cache/sup/wheels" / name
        kept = next(filter(zipfile.is_zipfile, cache.glob("*.whl")), None)
        is_pure = "Root-Is-Purelib: true" in (package.read_text("WHEEL") or "")
        # A system's package manager leaves the record of the files out.
        if not kept and (is_pure or may_copy) and package.read_text("RECORD"):
            files |= _installed_files(package)
        else:
            with zipfile.ZipFile(kept or _download(package, platform, cache, tell)) as wheel:
                files |= {name: wheel.read(name) for name in wheel.namelist() if not name.endswith("/")}
    return files


def _needed() -> list[Distribution]:
    found: dict[str, Distribution] = {}
    names = list(REQUIRED)
    while names:
        # A requirement that is not installed is one for another system, such as Windows.
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            package = importlib.metadata.distribution(names.pop())
            if package.name not in found:
                found[package.name] = package
                lines = [line for line in package.requires or [] if not re.search(r"\bextra *==|pypy", line)]
                names += [re.split(r"[^\w.-]", line)[0] for line in lines]
    return list(found.values())


def _installed_files(package: Distribution) -> dict[str, bytes]:
    paths = [path for path in package.files or [] if not {"..", "__pycache__"} & set(path.parts)]
    try:
        return {str(path): path.read_binary() for path in paths}
    except OSError as error:
        raise SupError(
            Code.STORAGE, f"cannot read {error.filename}: {error.strerror}; install sup here again"
        ) from error


def _download(package: Distribution, platform: Platform, cache: Path, tell: Callable[[str], None]) -> Path:
    """Has pip pick a wheel, which is kept so that an upgrade of sup needs no internet."""
    target = f"Python 3.{platform.minor} on {platform.system} {platform.machine}"
    tell(f"Downloading {package.name} for {target}.")
    options = ["--no-deps", "--only-binary=:all:", "--no-input", "--disable-pip-version-check", "--retries=1"]
    options += ["--implementation=cp", f"--python-version=3.{platform.minor}", f"--abi={platform.abi}"]
    options += [f"--platform={name}" for name in platform.names]
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as stage:
        pip = [_python_with_pip(stage, target), "-P", "-m", "pip", "download", *options, "--dest", stage]
        # The version that is used here may be too old for that Python, or too new for that system.
        if _complaint([*pip, f"{package.name}=={package.version}"]) and (
            complaint := _complaint([*pip, package.name])
        ):
            raise SupError(
                Code.UNAVAILABLE,
                f"cannot download {package.name} for {target}: {complaint}; check that pip reaches its index "
                f"from this machine, or name a Python 3.{sys.version_info.minor} of the host's with --python",
            )
        wheel = next(Path(stage).glob("*.whl"))
        return wheel.replace(cache / wheel.name)


def _python_with_pip(stage: str, target: str) -> str:
    if importlib.util.find_spec("pip"):
        return sys.executable
    # pipx and uv make environments without pip.
    environment = os.path.join(stage, "pip")
    if _complaint([sys.executable, "-P", "-m", "venv", environment]):
        raise SupError(
            Code.UNAVAILABLE,
            f"sup needs pip here to download packages for {target}; install pip for {sys.executable}, "
            f"or name a Python 3.{sys.version_info.minor} of the host's with --python",
        )
    return os.path.join(environment, "bin", "python")


def _complaint(argv: list[str]) -> str | None:
    """Runs the command, and gives its last words if it fails."""
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PIP_PATIENCE)
    except subprocess.TimeoutExpired:
        return f"it took over {_PIP_PATIENCE} seconds"
    last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("ERROR: ")
    return (shortened(one_line(last_line), 200) or "it failed") if done.returncode else None
