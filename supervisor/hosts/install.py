"""Checks a host, and installs this build of sup there unless it has it.

As a program, it reads an `InstallRequest` from stdin, and prints an `InstallResult` on one line.
"""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import io
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import Distribution
from pathlib import Path

from sup.protocol import VERSION, codec
from sup.protocol.environment import xdg_directory
from sup.protocol.errors import Code, SupError
from sup.protocol.hosts import FAR_ROOT, Destination, Installation
from sup.protocol.text import one_line, shortened
from sup.supervisor.hosts.far_side import HostAnswer, Platform, Survey, this_platform
from sup.supervisor.hosts.ssh import Failure, Ssh, SshEnded, connect_timeout, ssh_argv

# A host has so many seconds for its first answer beyond ssh's ConnectTimeout, and then for each later step.
GREETING_PATIENCE = 30.0
PATIENCE = 180.0
# The host puts this before each answer, which sets those apart from all that a login prints. Its last sign travels
# as an escape, so that a login shell which echoes its command does not print it.
_MARKER = f"sup-{os.urandom(8).hex()}#"
_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(11, 20)), "python")
# This runs the first of its arguments that is a Python of 3.11 or later, and greets with `false` if none is.
_FIND_PYTHON = """
program=$1 marker=$2 place=$3 build=$4
shift 4
PATH=$PATH:$HOME/.local/bin:/usr/local/bin:/opt/homebrew/bin
for python do
    case $python in "~/"*) python=$HOME/${python#??} ;; esac
    if "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 11))' </dev/null >/dev/null 2>&1; then
        exec "$python" -I -S -c "$program" "$marker" "$place" "$build"
    fi
done
echo "$marker"false
"""
# Nothing is sent before this greeting, since the login shell's start-up files may read from stdin.
_GREET_AND_RUN = """
import signal, sys
signal.alarm(900)
print(sys.argv[1] + "true", flush=True)
exec(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))
"""
REQUIRED = ("psutil", "pyzmq", "rich", "typer")
_PIP_PATIENCE = 300


@dataclass(frozen=True)
class InstallRequest:
    destination: Destination
    home_id: str  # This names the far home's directory, and is not the id that a relay greets with.
    control_path: str


@dataclass(frozen=True)
class InstallResult:
    """Holds an installation or a failure, and the sentences that `install` told."""

    installation: Installation | None = None
    failure: Failure | None = None
    told: list[str] = field(default_factory=list)


class LoginNeeded(SupError):
    """Says that the host has refused the login. The failure says how, and leaves the remedy out."""

    def __init__(self, address: str, failure: Failure) -> None:
        super().__init__(
            Code.FORBIDDEN, f"{address} needs a login: {failure.message}; run `sup host login` for it"
        )
        self.failure = failure


def install(
    destination: Destination, far_home: str, control_path: str, tell: Callable[[str], None]
) -> Installation:
    """Makes sure that the host has this build, in the directory for this local home."""
    if not re.fullmatch(r"[\w-]+", far_home, re.ASCII):
        raise SupError(Code.INVALID, f"'{one_line(far_home)}' is not the id of a home")
    address, source = destination.address, read_source()
    build = build_of(source)
    pythons = [destination.python] if destination.python else _PYTHONS
    remote = ["/bin/sh", "-c", _FIND_PYTHON, "sh", _GREET_AND_RUN, _MARKER, f"{FAR_ROOT}/{far_home}", build]
    timeout = connect_timeout(address)
    try:
        with Ssh(ssh_argv(address, control_path, [*remote, *pythons])) as host:
            _await_greeting(host, destination, control_path, timeout + GREETING_PATIENCE)
            survey = _checked(_send(host, source["sup/supervisor/hosts/far_side.py"], address).survey)
            if destination.slurm and not survey.has_slurm:
                remedy = f"name a login node, on which `ssh {address} sbatch --version` works"
                raise SupError(Code.UNSUPPORTED, f"{address} has no sbatch on its PATH; {remedy}")
            if not survey.is_installed:
                _send_build(host, source, survey, address, tell)
    except SshEnded as ended:
        if ended.failure.needs_login:
            raise LoginNeeded(address, ended.failure) from ended
        raise SupError(
            Code.UNAVAILABLE,
            f"cannot install sup on {address}: {ended.failure.message}; check that `ssh {address} true` works",
        ) from ended
    except TimeoutError as error:
        raise SupError(Code.TIMEOUT, f"{address} stopped answering; try again") from error
    except (ValueError, RecursionError) as error:
        raise SupError(
            Code.BAD_MESSAGE,
            f"{address} gave an answer that sup cannot read: {shortened(one_line(str(error)), 200)}; "
            f"check that `ssh {address} true` prints nothing",
        ) from error
    except OSError as error:
        raise SupError(Code.STORAGE, f"cannot gather sup's packages for {address}: {error}") from error
    _describe(survey, address, tell)
    return Installation(
        build=build, python=f"{survey.directory}/bin/python", home=survey.home, connect_timeout=timeout
    )


def _await_greeting(host: Ssh, destination: Destination, control_path: str, patience: float) -> None:
    address = destination.address
    try:
        has_python = codec.decode(bool, json.loads(host.ask(b"", _MARKER.encode(), patience)))
    except TimeoutError as error:
        remedy = (
            f"check that `ssh {address} true` ends by itself, and that no start-up file there waits for input"
        )
        if os.path.exists(control_path):
            remedy = "its login may have died, so run `sup host login` for it again"
        message = f"{address} did not answer within {patience:g} seconds; {remedy}"
        raise SupError(Code.TIMEOUT, message) from error
    if not has_python:
        if destination.python:
            cause = f"{one_line(destination.python)} on {address} is missing, or is not Python 3.11 or later"
        else:
            cause = f"{address} has no Python 3.11 or later on its PATH"
        raise SupError(Code.UNSUPPORTED, f"{cause}; install one there, or give its full path with --python")


def _send_build(
    host: Ssh, source: dict[str, bytes], survey: Survey, address: str, tell: Callable[[str], None]
) -> None:
    """Lets a host of this machine's kind try the packages from here first, which takes no internet at all."""
    here, there = this_platform(), survey.platform
    is_alike = (here.system, here.machine) == (there.system, there.machine)
    for may_copy in (True, False) if is_alike else (False,):
        archive = _zipped(source | read_packages(there, may_copy, tell))
        if not (last_words := _send(host, archive, address).does_not_run or ""):
            return
    raise SupError(
        Code.UNSUPPORTED,
        f"on {address}, sup does not run with {survey.base_python}: {shortened(one_line(last_words), 300)}; "
        "name another Python with --python",
    )


def _send(host: Ssh, data: bytes, address: str) -> HostAnswer:
    line = host.ask(b"%d\n%s" % (len(data), data), _MARKER.encode(), PATIENCE)
    answer = codec.decode(HostAnswer, json.loads(line))
    if answer.problem is not None:
        raise SupError(Code.STORAGE, f"on {address}, {shortened(one_line(answer.problem), 600)}")
    return answer


def _checked(survey: Survey | None) -> Survey:
    """Refuses what could do harm here, since these values are shown, stored, and given to pip."""
    if survey is None:
        raise ValueError("it does not describe the host")
    for path in (survey.base_python, survey.directory, survey.home):
        if not path.startswith("/") or len(path) > 1024 or one_line(path) != path:
            raise ValueError(f"{path[:80]} is not a plain, absolute path")
    platform = survey.platform
    words = (platform.abi, platform.system, platform.machine, *platform.names)
    is_plain = all(re.fullmatch(r"\w{1,40}", word, re.ASCII) for word in words)
    if not (is_plain and 0 <= platform.minor < 100 and 0 < len(platform.names) < 100):
        raise ValueError("it names no platform")
    return survey


def _zipped(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return buffer.getvalue()


def _describe(survey: Survey, address: str, tell: Callable[[str], None]) -> None:
    python = f"Python 3.{survey.platform.minor} ({survey.base_python})"
    if survey.is_installed:
        tell(f"sup {VERSION} is already on {address}, in {survey.directory}, for {python}.")
    else:
        tell(f"Installed sup {VERSION} on {address}, in {survey.directory}, for {python}.")
    tell(f"Its tasks and their output are kept in {survey.home}.")
    if survey.kills_at_logout:
        tell(
            f"Warning: logind on {address} has KillUserProcesses set, so tasks there end when the connection does; "
            "ask its administrator to add you to KillExcludeUsers in logind.conf."
        )


# What is sent


def read_source() -> dict[str, bytes]:
    """Gives sup's files, by their paths below site-packages."""
    files = {}
    for package in ("protocol", "supervisor", "worker"):
        # One that was imported half way through a reinstall has no `__init__.py` on record, but it has its folder.
        root = next(iter(importlib.import_module(f"sup.{package}").__path__))
        for directory, folders, names in os.walk(root):
            folders[:] = [folder for folder in folders if folder != "__pycache__"]
            for name in names:
                # An editor's lock file begins with a dot.
                if name.endswith((".py", ".tcss", ".typed")) and not name.startswith("."):
                    with open(os.path.join(directory, name), "rb") as file:
                        files[f"sup/{package}{directory.removeprefix(root)}/{name}"] = file.read()
    return files


def build_of(source: dict[str, bytes]) -> str:
    digest = hashlib.sha256()
    for path, content in sorted(source.items()):
        digest.update(b"%s\0%d\0%s" % (os.fsencode(path), len(content), content))
    return f"{VERSION}-{digest.hexdigest()[:16]}"


def build_id() -> str:
    """Names the code that is on disk now. It is the same on a host where that code was installed."""
    return build_of(read_source())


def read_packages(platform: Platform, may_copy: bool, tell: Callable[[str], None]) -> dict[str, bytes]:
    """Gives the packages' files, by their paths below site-packages.

    A compiled package comes from a wheel for that platform. Where none is at hand, `may_copy` sends the one from here.
    """
    files: dict[str, bytes] = {}
    for package in _needed():
        name = f"{package.name}-{package.version}-{platform.abi}-{platform.names[0]}"
        cache = Path(xdg_directory("XDG_CACHE_HOME", "~/.cache"), "sup/wheels", name)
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


def main() -> None:
    # Leaving by an exception ends ssh too, which might otherwise wait on a dead master for ever.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    request = codec.decode(InstallRequest, json.load(sys.stdin))
    told: list[str] = []
    try:
        installation = install(request.destination, request.home_id, request.control_path, told.append)
        result = InstallResult(installation=installation, told=told)
    except SupError as error:
        failure = error.failure if isinstance(error, LoginNeeded) else Failure(error.message)
        result = InstallResult(failure=failure, told=told)
    print(codec.encode(result))


if __name__ == "__main__":
    main()
