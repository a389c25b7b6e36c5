"""Keeps a Python with an editable install of another checkout from running that in place of the worktree's code.

`python_path.sitecustomize` does the work. A check's line can keep Python from loading that, and only then are its
Pythons asked whether they have such an install.
"""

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
from sup.protocol.git import common_directory_of, own_directory_of
from sup.protocol.sandbox import SANDBOX_VARIABLE
from sup.supervisor.git.git import is_within, project_roots, refusal
from sup.supervisor.git.python_path import sitecustomize

ADDING_TO_PATH = "add to the variable, as in `PYTHONPATH=$PYTHONPATH:.`, with `$(PYTHONPATH)` in a Makefile"
_PATIENCE = 30.0
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_IGNORING_PATH = re.compile(
    rf"\b{_PYTHON.pattern}(\s+-[bBdOqsSuvP]+)*\s+-[bBdOqsSuvP]*[IE]|\b(unset|-u) PYTHONPATH|\benv -i\b"
)
_WRITING_NO_CACHE = re.compile(
    rf"PYTHONDONTWRITEBYTECODE|(\b{_PYTHON.pattern}|\(PYTHON\))(\s+-\w+)*\s+-[a-z]*B"
)
_RULE = re.compile(r"(?m)^([\w./ -]+):(?!:?=).*(?:\n+\t.*)*")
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
for name, module in list(sys.modules.items()):
    for key, place in getattr(module, "MAPPING", {}).items() if name.startswith("__editable__") else ():
        if "." in key and is_ours(place):
            places[key] = os.path.realpath(place)
print("\\n" + json.dumps({"entries": entries, "places": places}))
"""


@dataclass(frozen=True)
class _Imports:
    """Says what one Python takes from the checkouts of a repository."""

    entries: list[str] = field(default_factory=list)  # These folders are on its path.
    # It finds each name at this file or folder. Dotted ones are read from setuptools' map, which runs no parent's code.
    places: dict[str, str] = field(default_factory=dict)


class _Worktree:
    def __init__(self, path: str, sandbox: Sequence[str]) -> None:
        self._sandbox = sandbox
        self.path = os.path.realpath(path)
        # Without git, as on a Slurm node, the main checkout is known by where sup makes worktrees.
        roots = {self.path, self.path.partition("/.sup/worktrees/")[0], *project_roots(path)}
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
        places = imports.places.items()
        folders = [*imports.entries, *(_folder_for(name, place) for name, place in places)]
        return list(filter(None, map(self.copy_of, folders)))


def _folder_for(name: str, place: str) -> str:
    """Gives the folder that finds a module at this place. No folder does if the place has another name."""
    stem, tail = place.removesuffix("/__init__.py").removesuffix(".py"), "/" + name.replace(".", "/")
    return stem.removesuffix(tail) if stem.endswith(tail) else place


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


def environment_in(path: str, environment: dict[str, str]) -> dict[str, str]:
    # In a sandbox the worktree's `.git` leads to the sandbox's own repository.
    main = os.environ.get(SANDBOX_VARIABLE)
    own = own_directory_of(main or path)
    common = main if main and not os.path.exists(own) else common_directory_of(own)
    first = os.path.dirname(sitecustomize.__file__)
    rest = environment["PYTHONPATH"].split(os.pathsep) if environment.get("PYTHONPATH") else []
    return environment | {
        "PYTHONPATH": os.pathsep.join(dict.fromkeys([first, *rest])),
        sitecustomize.VARIABLE: f"{os.path.realpath(path)}\n{os.path.realpath(common)}",
    }


def check_tests_worktree(
    path: str, environment: dict[str, str], line: str, sandbox: Sequence[str] = ()
) -> None:
    """Raises if the line, or a script of it, does away with PYTHONPATH, and so would test another checkout."""
    for name, text in {"it": line, **_unseen_scripts(path, line)}.items():
        _check_text(path, environment, name, text, line, sandbox)


def _unseen_scripts(path: str, line: str) -> dict[str, str]:
    """Reads the line's scripts whose Pythons leave no compiled files, by which `stray_imports` would know them."""
    words, scripts = _WORD.findall(line), {}
    for name in [*words, *(["Makefile"] if "make" in words else [])]:
        if os.path.isfile(name) and is_within(os.path.realpath(name), os.path.realpath(path)):
            with contextlib.suppress(OSError), open(name, errors="replace") as file:
                text = file.read(1 << 16)
                is_script = name.endswith((".sh", "Makefile")) or re.match(r"#!.*sh\b", text)
                text = re.sub(r"(?m)^\s*#.*", "", text)
                if name.endswith("Makefile"):
                    text = _without_unused_rules(text, set(words))
                text = re.sub(r"PYTHONPATH( *:=| +=) *", "PYTHONPATH=", text)  # Make allows these forms.
                if is_script and (_WRITING_NO_CACHE.search(text) or _IGNORING_PATH.search(text)):
                    scripts[name] = text
    return scripts


def _without_unused_rules(makefile: str, words: set[str]) -> str:
    """Keeps the rules that the words of a line lead to, or else those of the first target."""
    rules = {rule[0]: set(rule[1].split()) for rule in _RULE.finditer(makefile) if rule[1][0] != "."}
    if not any(targets & words for targets in rules.values()):
        words = words.union(*list(rules.values())[:1])
    words = words.union(_WORD.findall(_RULE.sub("", makefile)))
    while used := [rule for rule, targets in rules.items() if targets & words]:
        for rule in used:
            del rules[rule]
            words.update(_WORD.findall(rule))
    return _RULE.sub(lambda rule: "" if rule[0] in rules else rule[0], makefile)


def _check_text(
    path: str, environment: dict[str, str], name: str, text: str, line: str, sandbox: Sequence[str]
) -> None:
    is_ignoring = _IGNORING_PATH.search(text)
    values = [value for value in re.findall(r"\bPYTHONPATH=(\S*)", text) if "PYTHONPATH" not in value]
    if not (is_ignoring or values):
        return
    if not (folders := _folders_needed(path, environment, f"{line}\n{text}", sandbox)):
        return
    cause = "it would test the main checkout's code"
    if is_ignoring:
        raise refusal(f"{cause}, since {name} has Python ignore PYTHONPATH; leave that out")
    for value in values:
        entries = re.sub(r"\$+[{(]?(PWD|pwd|CURDIR)[})]?", ".", value.strip("\"';")).split(os.pathsep)
        if not folders.issubset(map(os.path.abspath, entries)):
            raise refusal(f"{cause}, since {name} replaces PYTHONPATH; {ADDING_TO_PATH}")


def _folders_needed(path: str, environment: dict[str, str], line: str, sandbox: Sequence[str]) -> set[str]:
    """Lists the worktree's folders that would have to be on the path of the Pythons that the line may use."""
    worktree = _Worktree(path, sandbox)
    plain = {name: value for name, value in environment.items() if name != sitecustomize.VARIABLE}
    try:
        pythons = _others(_pythons_of(line, worktree, plain), worktree)
        return {folder for python in pythons for folder in worktree.folders_for(worktree.ask(python, plain))}
    except subprocess.TimeoutExpired as error:
        cause = f"{error.cmd[len(sandbox)]} did not say within {_PATIENCE:g} s where it finds its packages"
        raise refusal(f"{cause}; see whether it starts") from error
