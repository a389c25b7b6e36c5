"""Puts a worktree's code first on the path of a Python that has an editable install of another of its checkouts."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sup.protocol import codec
from sup.protocol.sandbox import SANDBOX_VARIABLE
from sup.supervisor.git.git import is_within, project_roots, refusal

_PATIENCE = 30.0
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_IGNORING_PATH = re.compile(
    rf"\b{_PYTHON.pattern}(\s+-[bBdOqsSuvP]+)*\s+-[bBdOqsSuvP]*[IE]|\b(unset|-u) PYTHONPATH|\benv -i\b"
)
_WORD = re.compile(r"""[^\s;&|()<>'"`=]+""")
# The task's Python runs this, so it keeps to what Python 3.6 has. It takes the checkouts, and prints `_Imports`.
_QUESTION = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import os
def is_ours(path):
    path = os.path.realpath(path) + "/"
    is_installed = "/site-packages/" in path or path.startswith(os.path.dirname(os.path.realpath(os.__file__)) + "/")
    return not is_installed and any(path.startswith(root + "/") for root in sys.argv[1:])
def listed(folder):
    return os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
def text_of(*parts):
    try:
        with open(os.path.join(*parts), encoding="utf-8") as file:
            return file.read()
    except (OSError, ValueError):
        return ""
import json
entries = [os.path.realpath(entry) for entry in sys.path if os.path.isdir(entry) and is_ours(entry)]
folders, names, places = list(entries), set(), {}
for entry in sys.path:
    for name in listed(entry):
        origin = text_of(entry, name, "direct_url.json") if name.endswith(".dist-info") else ""
        if '"editable"' in origin:
            from urllib.parse import unquote, urlsplit
            source = unquote(urlsplit(json.loads(origin)["url"]).path)
            if is_ours(source):
                folders += [source] + [os.path.join(source, each) for each in listed(source) if each[0] != "."]
                names.update(text_of(entry, name, "top_level.txt").split(), [name.split("-")[0].lower()])
names.update(name.split(".")[0] for folder in folders for name in listed(folder))
for name in filter(str.isidentifier, names):
    import importlib.util
    try:
        spec = importlib.util.find_spec(name)
        place = spec.origin if spec.has_location else list(spec.submodule_search_locations)[0]
    except Exception:
        continue
    if os.path.isabs(place) and is_ours(place):
        places[name] = os.path.realpath(place)
mapped = {}
for name, module in list(sys.modules.items()):
    for key, place in getattr(module, "MAPPING", {}).items() if name.startswith("__editable__") else ():
        if "." in key and is_ours(place):
            mapped[key] = os.path.realpath(place)
print("\\n" + json.dumps({"entries": entries, "places": places, "mapped": mapped}))
"""


@dataclass(frozen=True)
class _Imports:
    """Says what one Python takes from the checkouts of a repository."""

    entries: list[str] = field(default_factory=list)  # These folders are on its path.
    places: dict[str, str] = field(
        default_factory=dict
    )  # It finds each top-level name at this file or folder.
    # Setuptools maps these dotted names. Python is not asked for them, since that would run their parents' code.
    mapped: dict[str, str] = field(default_factory=dict)


class _Worktree:
    def __init__(self, path: str, sandbox: Sequence[str] = ()) -> None:
        self._sandbox = sandbox
        self.path = os.path.realpath(path)
        # Without git, as on a Slurm node, the main checkout is known by where sup makes worktrees.
        roots = {self.path, self.path.partition("/.sup/worktrees/")[0], *project_roots(path)}
        roots.update(filter(None, [os.environ.get(SANDBOX_VARIABLE)]))
        self._roots = sorted(map(os.path.realpath, roots), key=len, reverse=True)

    def has(self, program: str) -> bool:
        return is_within(os.path.realpath(os.path.dirname(program)), self.path)

    def copy_of(self, path: str) -> str | None:
        """Gives the worktree's own copy of what lies in another checkout, if it has one."""
        root = next((root for root in self._roots if is_within(path, root)), self.path)
        copy = self.path + path.removeprefix(root)
        return copy if root != self.path and os.path.exists(copy) else None

    def ask(self, python: str, environment: dict[str, str]) -> _Imports:
        """Raises if the Python hangs. One that cannot answer, such as Python 2, has no editable install to find."""
        try:
            answer = subprocess.run(
                [*self._sandbox, python, "-B", "-c", _QUESTION, *self._roots],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PATIENCE,
            )
            return codec.decode(_Imports, json.loads(answer.stdout.splitlines()[-1]))
        except (OSError, ValueError, IndexError):
            return _Imports()

    def folders_for(self, imports: _Imports) -> list[str]:
        """Lists the worktree's folders through which a path finds the same names."""
        places = (imports.places | imports.mapped).items()
        folders = [*imports.entries, *filter(None, (_folder_for(name, place) for name, place in places))]
        return list(filter(None, map(self.copy_of, folders)))


def _folder_for(name: str, place: str) -> str | None:
    """Gives the folder that finds a module at this place, unless the place has another name."""
    stem, tail = place.removesuffix("/__init__.py").removesuffix(".py"), "/" + name.replace(".", "/")
    return stem.removesuffix(tail) if stem.endswith(tail) else None


def _found(word: str, environment: dict[str, str]) -> str | None:
    path = shutil.which(word, path=environment.get("PATH", os.defpath))
    return path and os.path.abspath(path)


def _usual_pythons(environment: dict[str, str]) -> list[str]:
    prefixes = filter(None, map(environment.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    words = [*(f"{prefix}/bin/python" for prefix in prefixes), "python", "python3"]
    found = filter(None, (_found(word, environment) for word in words))
    # Each question takes time, and two names in one folder hardly ever stand for two environments.
    return list({os.path.dirname(python): python for python in found}.values())


def _python_behind(word: str, environment: dict[str, str]) -> str | None:
    """Finds the Python that a word of a line stands for: itself, that of a script, or that of an `activate`."""
    if word.endswith("/activate"):
        return _found(f"{os.path.dirname(word)}/python", environment)
    program = _found(word, environment)
    if not program or _PYTHON.fullmatch(os.path.basename(program)):
        return program
    with contextlib.suppress(OSError), open(program, "rb") as file:
        # Installers name a long path on a second line, which both the shell and Python can read.
        if start := re.match(r"#!.*(\n'''exec' .*)?", os.fsdecode(file.read(4096))):
            words = re.findall(
                r"""["']([^"'\n]*/[^"'\n]*)["']|([^\s"'!]+)""", start[0].replace("'''exec'", "")
            )
            names = (quoted or bare for quoted, bare in words)
            named = next((name for name in names if _PYTHON.fullmatch(os.path.basename(name))), None)
            return named and _found(named, environment)
    return None


def _pythons_of(line: str, worktree: _Worktree, environment: dict[str, str]) -> list[str]:
    spelled = _WORD.findall(line)
    with contextlib.suppress(ValueError):
        spelled += shlex.split(line)  # This finds a path with spaces, and the pattern a line inside quotes.
    words = [os.path.expanduser(os.path.expandvars(word)) for word in spelled]
    named = {word: python for word in words if (python := _python_behind(word, environment))}
    if any(word.endswith("/activate") and worktree.has(python) for word, python in named.items()):
        return [python for word, python in named.items() if "/" in word]
    if any(map(worktree.has, named.values())):
        return list(named.values())
    return [*named.values(), *_usual_pythons(environment)]


def _others(pythons: list[str], worktree: _Worktree) -> Iterator[str]:
    """Leaves out the worktree's own Pythons, and second names for one Python."""
    distinct = {(os.path.dirname(each), os.path.realpath(each)): each for each in pythons}
    return (python for python in distinct.values() if not worktree.has(python))


def _with_first(folders: list[str], environment: dict[str, str]) -> dict[str, str]:
    if not folders:
        return environment
    rest = environment["PYTHONPATH"].split(os.pathsep) if environment.get("PYTHONPATH") else []
    usable = (folder for folder in folders if os.pathsep not in folder)
    return environment | {"PYTHONPATH": os.pathsep.join(dict.fromkeys([*usable, *rest]))}


def environment_for_agent(path: str, environment: dict[str, str]) -> dict[str, str]:
    """Arranges what it can. It runs none of the worktree's code, which nobody has allowed yet."""
    worktree, folders = _Worktree(path), list[str]()
    for python in _others(_usual_pythons(environment), worktree):
        with contextlib.suppress(subprocess.TimeoutExpired):
            folders += worktree.folders_for(worktree.ask(python, environment))
    return _with_first(folders, environment)


def environment_for_check(
    path: str, environment: dict[str, str], line: str, sandbox: Sequence[str] = ()
) -> dict[str, str]:
    """Raises unless each Python that the line may use then says that it finds the worktree's code."""
    worktree = _Worktree(path, sandbox)
    try:
        pythons = _others(_pythons_of(line, worktree, environment), worktree)
        before = {python: worktree.ask(python, environment) for python in pythons}
        folders = [folder for imports in before.values() for folder in worktree.folders_for(imports)]
        arranged = _with_first(folders, environment)
        if folders:
            _check_keeps_path(line, folders)
        for python, imports in before.items():
            if imports != _Imports():
                _check_finds_copies(python, worktree.ask(python, arranged), worktree)
    except subprocess.TimeoutExpired as error:
        cause = f"{error.cmd[len(sandbox)]} did not say within {_PATIENCE:g} s where it finds its packages"
        raise refusal(f"{cause}; see whether it starts") from error
    return arranged


def _check_keeps_path(line: str, folders: list[str]) -> None:
    """Raises if the line itself keeps Python from these folders, so that the install would be found after all."""
    if _IGNORING_PATH.search(line):
        raise refusal(
            "it would test the main checkout's code, since it has Python ignore PYTHONPATH; leave that out"
        )
    for value in re.findall(r"\bPYTHONPATH=(\S*)", line):
        given = {
            os.path.abspath(re.sub(r"\$\{?PWD\}?", ".", each))
            for each in value.strip("\"';").split(os.pathsep)
        }
        if "PYTHONPATH" not in value and not given >= set(folders):
            cause = "it would test the main checkout's code, since it replaces PYTHONPATH"
            raise refusal(f"{cause}; add to that instead, as in `PYTHONPATH=$PYTHONPATH:.`")


def _check_finds_copies(python: str, imports: _Imports, worktree: _Worktree) -> None:
    unreachable = {name: place for name, place in imports.mapped.items() if not _folder_for(name, place)}
    for name, place in (imports.places | unreachable).items():
        if worktree.copy_of(place):
            raise refusal(
                f"it would not test the worktree's code, since {python} imports {name} from {place}, whatever "
                "its path says; give the worktree an environment of its own with `git config sup.worktreeSetup`, "
                "and name that in the check, as in `.venv/bin/pytest`"
            )
