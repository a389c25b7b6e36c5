"""Makes a Python import from the worktree what an editable install has in another checkout of its repository.

Every Python runs a module of this name as it starts, be it through a Makefile, poetry or a script. Those are the
task's Pythons, so this keeps to what Python 3.6 has, and imports nothing of sup's.
"""

import os
import sys

# This has the worktree's path and, on a second line, the git directory that the repository's checkouts share.
VARIABLE = "SUP_WORKTREE_CODE"
# This has the user's PYTHONDONTWRITEBYTECODE and PYTHONPYCACHEPREFIX, a line each, where `stray_imports` has set those.
CACHE_VARIABLE = "SUP_WORKTREE_CACHE"
# This folder of a worktree is that prefix. A check that tidies up would delete a `__pycache__`.
CACHE_FOLDER = ".sup-pycache"
_STANDARD_LIBRARY = os.path.dirname(os.path.realpath(os.__file__))


def _is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder + "/")


def _git_directory_of(top: str) -> str:
    try:
        with open(os.path.join(top, ".git"), "rb") as file:
            name = os.fsdecode(file.readline()[len("gitdir: ") :].rstrip(b"\r\n"))
    except OSError:
        name = ".git"
    return os.path.realpath(os.path.join(top, name))


def _has_files(folder: str) -> bool:
    return os.path.isdir(folder) and bool(os.listdir(folder))


class Worktree:
    """Is a finder that comes before the others, since some installs use a finder in place of a folder on the path."""

    def __init__(self, path: str, common: str) -> None:
        self._path = path
        self._common = common
        self.lacking: set[str] = set()  # These folders of the path have no copy in the worktree.

    def copy_of(self, path: str) -> str:
        """Gives the worktree's place for what lies in another checkout, and else an empty word."""
        if "/site-packages/" in path + "/" or _is_within(path, _STANDARD_LIBRARY):
            return ""
        top = path = os.path.realpath(path)
        submodule = ""
        while top not in ("/", self._path, _STANDARD_LIBRARY) and os.path.basename(top) != "site-packages":
            if os.path.exists(os.path.join(top, ".git")):
                own = _git_directory_of(top)
                if own == self._common or os.path.dirname(own) == self._common + "/worktrees":
                    # The work cannot have changed a submodule that is empty in the worktree.
                    is_empty = submodule and not _has_files(self._path + submodule[len(top) :])
                    return "" if is_empty else self._path + path[len(top) :]
                if not _is_within(own, self._common):
                    break
                submodule = submodule or top
            top = os.path.dirname(top)
        return ""

    def find_spec(self, name: str, path: "list[str] | None" = None, target: object = None) -> object:
        # A finder that has been put before this one may be the caller.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else []  # type: ignore
        found = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))  # type: ignore
        spec = next(filter(None, found), None)
        origin = spec.origin if spec and spec.has_location else None
        copy = origin and self.copy_of(origin)
        if not (origin and copy) or self._is_wanted(origin):
            return spec
        if not os.path.exists(copy):
            cause = f"the worktree has no {copy}, and sup keeps Python from taking {origin} in its place"
            raise ModuleNotFoundError(f"{cause}; `git config sup.worktreeSetup` can build it", name=name)
        import importlib.util  # Few imports need it, and each Python would pay for it.

        return importlib.util.spec_from_file_location(name, copy)

    def _is_wanted(self, origin: str) -> bool:
        """Knows a file that the program itself has asked for, as the neighbour of a script in the main checkout."""
        folders = (os.path.realpath(entry) for entry in sys.path if isinstance(entry, str))
        folders = (folder for folder in folders if folder not in self.lacking)
        return any(_is_within(os.path.realpath(origin), each) and self.copy_of(each) for each in folders)


def _working_directory() -> str:
    try:
        return os.getcwd()
    except OSError:
        return "/"


def _arrange(path: str, common: str) -> None:
    worktree = Worktree(path, common)
    if worktree.copy_of(_working_directory()):
        return  # A program that was started in another checkout is meant to run that one's code.
    copies = [(entry, worktree.copy_of(entry) if os.path.isabs(entry) else "") for entry in sys.path]
    sys.path[:] = [copy if os.path.isdir(copy) else entry for entry, copy in copies]
    lacking = {os.path.realpath(entry) for entry, copy in copies if copy and not os.path.isdir(copy)}
    # The user may name a folder that git does not track. One that an install has added must not stand in for the work.
    worktree.lacking = lacking - set(
        map(os.path.realpath, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    )
    sys.meta_path.insert(0, worktree)  # type: ignore[arg-type]


def _restore_cache(writes_none: str, prefix: str) -> None:
    if os.environ.get("PYTHONPYCACHEPREFIX", "").endswith("/" + CACHE_FOLDER):
        sys.pycache_prefix = prefix or None
    sys.dont_write_bytecode = sys.dont_write_bytecode or writes_none not in ("", "0")


def _run_the_hidden_one() -> None:
    """Runs the `sitecustomize` that Python would have run without this one."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    if "\n" in os.environ.get(VARIABLE, ""):
        _arrange(*os.environ[VARIABLE].rsplit("\n", 1))
    if "\n" in os.environ.get(CACHE_VARIABLE, ""):
        _restore_cache(*os.environ[CACHE_VARIABLE].split("\n", 1))
    _run_the_hidden_one()
