"""Finds the files that a check has passed with, and that a merge or a push would leave behind.

The files stay where they are, since to move them could lose them. Their access times tell which the check has read.
"""

import contextlib
import filecmp
import functools
import glob
import os
import re
import stat
from typing import NamedTuple

from sup.supervisor.git.generated import SPARE, Source, Untracked, unchanged_among
from sup.supervisor.git.git import Git, folders_above

# Nobody expects these in git: what is hidden, as a `.env` or a tool's state, dependencies, logs and compiled files.
_ORDINARY = re.compile(
    r"(^|/)(\.|(node_modules|bower_components|site-packages|[^/]+\.(egg|dist)-info)/)"
    r"|(\.(log|lock|pyc|[ado]|gc(da|no|h)|so|dylib|class|jar|tsbuildinfo)|(^|/)_version\.py|-lock\.\w+)$"
)
# Such a folder is a build's only at the top of a project. Further down, it may be a package that a pattern has caught.
_OUTPUT = re.compile(r"_?build([-_].*)?|cmake-build.*|dist|out|target|bin|obj|vendor|deps|coverage|logs?|tmp")
_PROJECT = re.compile(
    r"(package|composer)\.json|(pyproject|Cargo)\.toml|setup\.py|go\.mod|pom\.xml|build\.gradle.*|Makefile"
    r"|CMakeLists\.txt|Gemfile|.*\.csproj"
)
# A tracked file with the first ending is built into files of the same name with the second.
_BUILT = {
    r"\.([cm]?tsx?|jsx)": r"(\.[cm]?js|\.d\.[cm]?ts)(\.map)?",
    r"\.(s[ac]ss|less)": r"\.css(\.map)?",
    r"\.proto": r"[._](pb|grpc).*",
    r"\.(y|l|pyx)": r"(\.tab|\.yy)?\.(c|cpp|h)",
    r"\.in": "",
}
_CODE = re.compile(r"\.(py|[ch](pp)?|cc|rs|go|java|kt|scala|cs|swift|exs?|[cm]?[jt]sx?)$")
_READ_EACH_TIME = re.compile(r"\.(py|[cm]?[jt]sx?)$")
_PROGRAM_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe")


class _Before(NamedTuple):
    written: int
    read: dict[str, int | None]  # These are the access times of the file and of its `.pyc` files.
    shows_reads: bool  # A file system that is mounted with `noatime` does not.


class NeededFiles:
    """Watches one run of a check. It begins when it is made."""

    def __init__(self, git: Git, line: str) -> None:
        self._git = git.without_hooks()
        self._line = line
        self.main = self._git.worktrees()[0]["worktree"]
        self._is_output = functools.cache(self._look_at)
        self._before: dict[str, _Before] = {}
        self._last_reads: dict[str, int] = {}  # These are the true access times of the files that are marked.
        for name in self._unexplained():
            with contextlib.suppress(OSError):
                self._watch(name)

    def _path(self, name: str) -> str:
        return os.path.join(self._git.directory, name)

    def _unexplained(self) -> set[str]:
        git = self._git
        names = {
            name
            for name in Untracked(git, with_ignored=True).names
            if not (_ORDINARY.search(name) or any(map(self._is_output, folders_above(name))))
        }
        if names:
            # A check that fails may write what lets the next one pass, as a test does with its snapshot.
            names -= unchanged_among(git, names, *SPARE) - unchanged_among(git, names, Source.FAILED_CHECK)
        return names - self._built(names) if names else names

    def _look_at(self, folder: str) -> bool:
        """Knows a Python environment, and a folder for a build's output."""
        if any(os.path.exists(self._path(f"{folder}/{sign}")) for sign in ("pyvenv.cfg", "conda-meta")):
            return True
        parent, name = os.path.split(folder)
        return bool(_OUTPUT.fullmatch(name)) and (
            not parent or any(map(_PROJECT.fullmatch, os.listdir(self._path(parent))))
        )

    def _built(self, names: set[str]) -> set[str]:
        tracked, found = [os.path.basename(name) for name in self._git.names("ls-files")], set[str]()
        for source, result in _BUILT.items():
            stems = {match[1] for name in tracked if (match := re.fullmatch(f"(.+){source}", name))}
            matches = ((name, re.fullmatch(f"(.+?){result}", os.path.basename(name))) for name in names)
            found.update(name for name, match in matches if match and match[1] in stems)
        return found

    def _watch(self, name: str) -> None:
        facts = os.lstat(path := self._path(name))
        if not stat.S_ISREG(facts.st_mode):
            return
        unread = self._mark_unread(path)
        with open(path, "rb") as file:
            if file.read(4) in _PROGRAM_STARTS:
                return
        shows_reads = _last_read(path) != unread
        folder, module = os.path.split(path.removesuffix(".py"))
        compiled = (
            glob.glob(glob.escape(f"{folder}/__pycache__/{module}") + ".*.pyc")
            if name.endswith(".py")
            else []
        )
        read = {each: self._mark_unread(each) for each in (path, *compiled)}
        self._before[name] = _Before(facts.st_mtime_ns, read, shows_reads and facts.st_size > 0)

    def _mark_unread(self, path: str) -> int | None:
        """Gives the new access time. Most file systems note a read only if the last one was before the last write."""
        facts = os.lstat(path)
        self._last_reads.setdefault(path, facts.st_atime_ns)
        with contextlib.suppress(OSError):
            os.utime(path, ns=(facts.st_mtime_ns - 2 * 10**9, facts.st_mtime_ns), follow_symlinks=False)
        return _last_read(path)

    def close(self) -> None:
        """Puts the access times back, since scratch file systems delete what seems long unused."""
        for path, last_read in self._last_reads.items():
            with contextlib.suppress(OSError):
                if (facts := os.lstat(path)).st_atime_ns < last_read:
                    os.utime(path, ns=(last_read, facts.st_mtime_ns), follow_symlinks=False)

    def found(self) -> set[str]:
        """Is called once the check has passed."""
        names = set()
        for name, before in self._before.items():
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                if self._was_used(name, before) and not self._is_in_main(name):
                    names.add(name)
        return names

    def _was_used(self, name: str, before: _Before) -> bool:
        if os.lstat(self._path(name)).st_mtime_ns != before.written:
            return False  # The check writes it.
        if any(_last_read(path) not in (time, None) for path, time in before.read.items()):
            return True
        if name in map(os.path.normpath, re.findall(r"[\w./-]+", self._line)):
            return True
        is_compiled_elsewhere = name.endswith(".py") and os.environ.get("PYTHONPYCACHEPREFIX")
        if before.shows_reads and _READ_EACH_TIME.search(name) and not is_compiled_elsewhere:
            return False
        # A build does not read code that it has compiled before.
        if _CODE.search(name):
            module = os.path.splitext(name)[0].removesuffix("/__init__").removesuffix("/mod")
            return os.path.basename(module) in self._words_of_code
        return not before.shows_reads and os.path.basename(name) in self._file_names_in_text

    @functools.cached_property
    def _words_of_code(self) -> set[str]:
        lines = r"^[[:space:]]*(#[[:space:]]*include|import|from|(pub )?(use|mod))[^[:alnum:]_]|require\(|\.[co]( |$)"
        return set(re.findall(r"[\w-]+", self._tracked_text("-E", lines)))

    @functools.cached_property
    def _file_names_in_text(self) -> set[str]:
        return set(self._tracked_text("-oE", r"[[:alnum:]_.-]+\.[[:alnum:]]+").split())

    def _tracked_text(self, *search: str) -> str:
        plain = ("-I", "-h", "--no-line-number", "--no-column", "--no-color")
        return self._git.attempt("grep", *plain, *search, "--", ":!*.gitignore", ":!*.md").output

    def _is_in_main(self, name: str) -> bool:
        """Knows the user's own files, such as local settings, which the base has beside it already."""
        original = os.path.join(self.main, name)
        return os.path.isfile(original) and filecmp.cmp(original, self._path(name), shallow=False)


def _last_read(path: str) -> int | None:
    with contextlib.suppress(OSError):
        return os.lstat(path).st_atime_ns
    return None
