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
_OLD_NAMES = {5: "manylinux1", 12: "manylinux2010", 17: "manylinux2014"}


def read_packages(platform: Platform, tell: Callable[[str], None]) -> dict[str, bytes]:
    """Gives the packages' files, by their paths below site-packages."""
    files: dict[str, bytes] = {}
    for package in _needed():
        tags = re.findall(r"^Tag: (\S+)", package.read_text("WHEEL") or "", re.MULTILINE)
        # A system's package manager leaves the record of the files out.
        if package.read_text("RECORD") and any(fits(tag, platform) for tag in tags):
            files |= _installed_files(package)
        else:
            with zipfile.ZipFile(_wheel(package, platform, tell)) as wheel:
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


def _abi(platform: Platform) -> str:
    return f"cp3{platform.minor}{'t' if platform.is_free_threaded else ''}"


def platform_tags(platform: Platform) -> list[str]:
    """Lists the platforms of the wheels that run there, the newest first."""
    (major, minor), machine = platform.release, platform.machine
    if platform.system == "glibc":
        names = [
            name for older in range(minor, 4, -1) for name in (f"manylinux_2_{older}", _OLD_NAMES.get(older))
        ]
        return [f"{name}_{machine}" for name in names if name]
    if platform.system == "musl":
        return [f"musllinux_1_{older}_{machine}" for older in range(minor, 0, -1)]
    if platform.system == "macos":
        releases = [f"{older}_0" for older in range(major, 10, -1)]
        releases += [f"10_{older}" for older in range(minor if major == 10 else 16, 8, -1)]
        return [f"macosx_{release}_{kind}" for release in releases for kind in (machine, "universal2")]
    return []


def fits(tag: str, platform: Platform) -> bool:
    """Says whether a wheel with this tag runs there. One that was compiled here may need this machine's libraries."""
    python, abi, system = tag.split("-")
    if system != "any" and not set(system.split(".")) & set(platform_tags(platform)):
        return False
    if abi == "abi3":
        return not platform.is_free_threaded and int(python.removeprefix("cp3")) <= platform.minor
    return abi in ("none", _abi(platform))


def _wheel(package: Distribution, platform: Platform, tell: Callable[[str], None]) -> Path:
    """Downloads a wheel, and keeps it so that an upgrade of sup needs no internet."""
    target = f"Python 3.{platform.minor} on {platform.system} {platform.machine}"
    if not (tags := platform_tags(platform)):
        raise SupError(
            Code.UNSUPPORTED, f"{package.name} has no wheel for {target}; a host needs Linux or macOS"
        )
    # The supervisor has no XDG_CACHE_HOME, and must find what a command has downloaded.
    cache = Path.home() / ".cache/sup/wheels" / f"{package.name}-{package.version}-{_abi(platform)}-{tags[0]}"
    if kept := next(filter(zipfile.is_zipfile, cache.glob("*.whl")), None):
        return kept
    tell(f"Downloading {package.name} for {target}.")
    options = ["--no-deps", "--only-binary=:all:", "--no-input", "--disable-pip-version-check", "--retries=1"]
    options += ["--implementation=cp", f"--python-version=3.{platform.minor}", f"--abi={_abi(platform)}"]
    options += [f"--platform={tag}" for tag in tags]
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
