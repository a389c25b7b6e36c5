"""Keeps a sandbox's private repository and the worktree's real one in step.

With git's directory read-only nothing could be committed, and with it writable an accident could take the whole
history. So git inside has a repository that borrows the real one's objects. Its settings are the task's, so git
runs on it only in the sandbox.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import IO

from sup.protocol.errors import Code, SupError, tell_user
from sup.protocol.files import replace_file
from sup.protocol.git import LEFT_DETACHED, WITHOUT_HOOKS, git_environment
from sup.protocol.sandbox import check_started, note_sandboxed_branch, path_outside
from sup.protocol.text import one_line
from sup.supervisor.git.notes import Note
from sup.supervisor.sandbox.box import INNER_REPOSITORY, Sandbox

# Git keeps these while a merge or the like is under way, which may be begun on one side and ended on the other.
_OPERATION = (
    *("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD"),
    *("rebase-merge", "rebase-apply", "sequencer", "BISECT_LOG", "BISECT_START"),
)
_INDEX_COPY = "sup-index"
_CONFIG = """[core]
\trepositoryFormatVersion = {version}
{extensions}[include]
\tpath = given-config
"""
# The keys are hidden, so a merge or a push signs. A split index would not be one file.
_OVERRULED = """[core]
\tbare = false
\tlogAllRefUpdates = true
\tsplitIndex = false
\tfsmonitor = false
[commit]
\tgpgSign = false
[tag]
\tgpgSign = false
[gc]
\tauto = 0
[maintenance]
\tauto = false
"""


@dataclass(frozen=True)
class _State:
    """Holds what the two repositories are to agree on."""

    reference: str | None
    head: str | None
    tip: str | None  # The worktree's branch is here, though HEAD may have left it.
    index: str  # This is a digest of the entries, since any `git status` may rewrite the file.
    operation: str


@dataclass(frozen=True)
class _Exchange:
    """Says how both sides stood after the last exchange."""

    branch: str | None
    outer: _State
    inner: _State
    stamp: str | None = None  # While the private repository's files have this, nothing has happened there.
    reflog: list[tuple[str, str]] = field(
        default_factory=list
    )  # This is HEAD's inside, as commit and action.


class _Side:
    """Runs git on one of the two repositories."""

    def __init__(self, sandbox: Sandbox, directory: Path, prefix: Callable[[], list[str]]) -> None:
        self.directory = directory
        self._sandbox, self._prefix = sandbox, prefix
        self._index = INNER_REPOSITORY / _INDEX_COPY if directory == sandbox.repository else None

    def attempt(
        self, *arguments: str, input: bytes | IO[bytes] = b"", output: IO[bytes] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        settings = (word for setting in WITHOUT_HOOKS for word in ("-c", setting))
        own = {"GIT_INDEX_FILE": str(self._index)} if self._index else path_outside(os.environ)
        done = subprocess.run(
            [*self._prefix(), "git", "-C", self._sandbox.worktree, *settings, *arguments],
            env=git_environment(os.environ) | own,
            input=input if isinstance(input, bytes) else None,
            stdin=None if isinstance(input, bytes) else input,
            stdout=output or subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        check_started(done.returncode, done.stderr.decode(errors="replace"))
        return done

    def run(self, *arguments: str, input: bytes | IO[bytes] = b"", output: IO[bytes] | None = None) -> bytes:
        if (done := self.attempt(*arguments, input=input, output=output)).returncode:
            cause = f"cannot exchange commits with the sandbox of {self._sandbox.worktree}"
            complaint = one_line(done.stderr.decode(errors="replace").strip())
            remedy = f"if its repository is damaged, delete {self._sandbox.repository}, which keeps the files"
            raise SupError(Code.WORKTREE, f"{cause}: git {arguments[0]}: {complaint}; {remedy}")
        return done.stdout

    def lines(self, *arguments: str) -> list[str]:
        return os.fsdecode(self.run(*arguments)).split("\n")[:-1]

    def ask(self, *arguments: str) -> str | None:
        done = self.attempt(*arguments)
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def references(self, *patterns: str) -> dict[str, str]:
        lines = self.lines("for-each-ref", "--format=%(refname) %(objectname)", *patterns)
        return dict(line.split(" ") for line in lines)

    def state(self, branch: str | None, references: dict[str, str]) -> _State:
        reference = self.ask("symbolic-ref", "--quiet", "HEAD")
        head = references.get(reference) if reference else self.ask("rev-parse", "--verify", "HEAD")
        index = hashlib.sha256(self.run("ls-files", "--stage", "-v", "-z")).hexdigest()
        return _State(
            reference, head, references.get(branch or ""), index, _stamp(self.directory, *_OPERATION)
        )

    def contains(self, commit: str, ancestor: str) -> bool:
        return self.ask("merge-base", "--is-ancestor", ancestor, commit) is not None

    def move(self, branch: str | None, tip: str | None, head: str, is_attached: bool) -> None:
        reason = ("-m", "sup: exchange with the sandbox")
        if branch and is_attached:
            if self.ask("symbolic-ref", "--quiet", "HEAD") != branch:
                self.run("symbolic-ref", "HEAD", branch)
            self.run("update-ref", *reason, "HEAD", head)
            return
        self.run("update-ref", *reason, "--no-deref", "HEAD", head)
        if branch and tip:
            self.run("update-ref", *reason, branch, tip)


def _stamp(folder: Path, *names: str) -> str:
    facts = []
    for name in names:
        for path in (folder / name, *sorted((folder / name).rglob("*"))):
            with contextlib.suppress(OSError):
                if path.is_file():
                    facts.append(
                        (str(path.relative_to(folder)), path.stat().st_size, path.stat().st_mtime_ns)
                    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _copy(source: Path, target: Path) -> None:
    """Keeps the time, by which git knows which files it must read again, and sup which conflicts are untouched."""
    if target.is_dir():
        shutil.rmtree(target)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True)
    elif source.is_file():
        (draft := target.with_name(f"{target.name}.new")).unlink(missing_ok=True)
        shutil.copy2(source, draft)
        draft.replace(target)
    else:
        target.unlink(missing_ok=True)


def _quoted(value: str | Path) -> str:
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _rewrite(path: Path, text: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if path.read_bytes() == os.fsencode(text):
            return
    replace_file(str(path), os.fsencode(text))


class PrivateRepository:
    """Stands for the repository that git has inside one sandbox."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._path = sandbox.repository
        self._note = Note(str(sandbox.folder), "exchange", _Exchange)
        self._given = Note(str(sandbox.folder), "references", dict[str, str])
        self._outer = _Side(sandbox, sandbox.own, list)

    @cached_property
    def _inner(self) -> _Side:
        return _Side(self._sandbox, self._path, cache(self._sandbox.for_task))

    @cached_property
    def kept(self) -> str:
        """Names the folder of references in which the user's repository holds the sandbox's other commits.

        It outlasts a `git worktree remove`, and a later worktree of the same name gets another.
        """
        note = Note(str(self._sandbox.folder), "kept", str)
        if (name := note.read()) is None:
            note.write(name := f"refs/sup/{os.urandom(4).hex()}")
        return name

    def reflog(self) -> list[tuple[str, str]]:
        return last.reflog if (last := self._note.read()) else []

    def note_made(self, commits: list[str]) -> None:
        """Records commits that were made outside, in place of some from inside."""
        with self._locked():
            if last := self._note.read():
                self._note.write(
                    replace(last, reflog=[*((each, "commit") for each in commits), *last.reflog])
                )

    def take_news(self) -> None:
        """Exchanges if anything has happened inside, and otherwise runs no git."""
        if (last := self._note.read()) and last.stamp != self._stamp():
            self.exchange()

    def exchange(self) -> None:
        """Gives each side what the other has done. If both have committed, the user's side stands."""
        with self._locked():
            last = self._note.read()
            if not all((self._path / name).exists() for name in ("HEAD", "config", "objects/info", "refs")):
                self._create()
                last = None
            references = self._outer.references("refs/heads", "refs/remotes", "refs/tags")
            branch = self._outer.ask("symbolic-ref", "--quiet", "HEAD") or (last.branch if last else None)
            outer = self._outer.state(branch, references)
            self._write_settings()
            if branch and not (last and last.branch == branch):
                note_sandboxed_branch(str(self._sandbox.common), branch.removeprefix("refs/heads/"))
            if last:
                self._exchange(last, branch, outer, references)
            else:
                self._give_references(references, {})
                self._note.write(_Exchange(branch, outer, self._give(branch, outer), None, self.reflog()))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with open(self._sandbox.folder / "lock", "ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def _stamp(self) -> str:
        return _stamp(self._path, "HEAD", "index", "packed-refs", "refs", "logs", *_OPERATION)

    def _create(self) -> None:
        """Makes the repository anew within its folder, which a running task may have mounted."""
        self._note.clear()
        self._given.clear()
        self._path.mkdir(exist_ok=True)
        for entry in self._path.iterdir():
            shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
        for name in ("objects/info", "objects/pack", "refs", "info"):
            (self._path / name).mkdir(parents=True)
        _rewrite(self._sandbox.folder / "link", f"gitdir: {INNER_REPOSITORY}\n")
        hashing = self._outer.ask("rev-parse", "--show-object-format")
        extensions = "" if hashing == "sha1" else f"[extensions]\n\tobjectFormat = {hashing}\n"
        _rewrite(self._path / "config", _CONFIG.format(version=int(bool(extensions)), extensions=extensions))
        _rewrite(self._path / "HEAD", "ref: refs/heads/unborn\n")

    def _write_settings(self) -> None:
        own, common = self._sandbox.own, self._sandbox.common
        # These are written each time, since the project may have moved.
        _rewrite(self._path / "objects/info/alternates", f"{common}/objects\n")
        links = {name: common / name for name in ("hooks", "shallow", "info/exclude", "info/attributes")}
        for name, target in (
            links | {name: own / name for name in ("modules", "info/sparse-checkout")}
        ).items():
            if (link := self._path / name).is_symlink() and link.readlink() != target:
                link.unlink()
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                link.symlink_to(target)
        if (self._sandbox.worktree / ".gitmodules").exists():
            (own / "modules").mkdir(exist_ok=True)
        text = "".join(
            f"[include]\n\tpath = {_quoted(path)}\n" for path in (common / "config", own / "config.worktree")
        )
        # An identity that the user has set for one folder's repositories would not hold for this one.
        for entry in (self._outer.ask("config", "-z", "--get-regexp", r"^user\.(name|email)$") or "").split(
            "\0"
        )[:-1]:
            key, _, value = entry.partition("\n")
            text += f"[user]\n\t{key.removeprefix('user.')} = {_quoted(value)}\n"
        _rewrite(self._path / "given-config", text + _OVERRULED)

    def _exchange(
        self, last: _Exchange, branch: str | None, outer: _State, references: dict[str, str]
    ) -> None:
        stamp: str | None = self._stamp()
        inner, reflog = last.inner, last.reflog
        # The task may be at work, so all that follows goes by one copy of its index.
        _copy(self._path / "index", self._path / _INDEX_COPY)
        theirs, given = self._inner.references(), self._given.read() or {}
        private = {
            name: commit for name, commit in theirs.items() if given.get(name) != commit and name != branch
        }
        if stamp != last.stamp:
            inner = self._inner.state(branch, theirs)
            reflog = self._take_commits(outer, inner, private, last.reflog)
        # A branch that moved under its checkout would look like the task's work, and the files like an undoing of it.
        in_use = {name: commit for name, commit in theirs.items() if name in (branch, inner.reference)}
        if self._give_references(references, private | in_use):
            stamp = None
        if inner.head and inner != last.inner and self._is_inner_newer(last, outer, inner):
            self._take(branch, outer, inner)
            outer = self._outer.state(branch, self._outer.references("refs/heads"))
        elif outer != last.outer:
            inner, stamp = self._give(branch, outer), None
        self._note.write(_Exchange(branch, outer, inner, stamp, reflog))

    def _is_inner_newer(self, last: _Exchange, outer: _State, inner: _State) -> bool:
        if (outer.reference, outer.head) == (last.outer.reference, last.outer.head):
            return True
        if not (inner.head and outer.head) or inner.head == last.inner.head:
            return False
        if self._outer.contains(inner.head, outer.head):
            return True
        if not self._outer.contains(outer.head, inner.head):
            self._outer.run("update-ref", kept := f"{self.kept}/displaced/{inner.head[:12]}", inner.head)
            tell_user(
                f"{self._sandbox.worktree} has new commits from both outside and inside its sandbox; the files have "
                f"all the work, the branch has those from outside, and {kept} has the others"
            )
        return False

    def _take_commits(
        self, outer: _State, inner: _State, private: dict[str, str], known: list[tuple[str, str]]
    ) -> list[tuple[str, str]]:
        """Copies the objects that were made inside, holds on to side branches and stashes, and gives the reflog."""
        walk = ("log", "--no-show-signature", "--walk-reflogs", "--ignore-missing", "--format=%H %gs")
        reflog = (
            [line.partition(" ")[::2] for line in self._inner.lines(*walk, "HEAD", "--")]
            if inner.head
            else []
        )
        aside = {commit for name, commit in private.items() if name.startswith("refs/heads/")}
        aside.update(found[1] for _, action in reflog if (found := LEFT_DETACHED.match(action)))
        if "refs/stash" in private:
            aside.update(line.partition(" ")[0] for line in self._inner.lines(*walk, "refs/stash", "--"))
        merging = (
            (self._path / "MERGE_HEAD").read_text().split() if (self._path / "MERGE_HEAD").is_file() else []
        )
        tips = [
            *filter(None, (inner.head, inner.tip)),
            *aside,
            *merging,
            *([f"^{outer.head}"] if outer.head else []),
        ]
        self._take_objects(tips)
        kept = self._outer.references(f"{self.kept}/aside")
        wanted = {
            f"{self.kept}/aside/{commit}": commit
            for commit in aside
            if not (inner.head and self._outer.contains(inner.head, commit))
        }
        if kept != wanted:
            orders = [f"delete {name}\n" for name in kept.keys() - wanted.keys()]
            orders += [f"update {name} {commit}\n" for name, commit in wanted.items()]
            self._outer.run("update-ref", "--stdin", input="".join(orders).encode())
        return list(dict.fromkeys(reflog + known))

    def _take_objects(self, tips: list[str]) -> None:
        """Has git outside read a pack, so that it checks each object."""
        if not any((self._path / "objects").glob("[0-9a-fp]*/*")):
            return
        listing = ("rev-list", "--objects", "--indexed-objects", "--reflog", "--missing=allow-any", "--stdin")
        objects = self._inner.run(*listing, input="".join(f"{tip}\n" for tip in tips).encode())
        with tempfile.TemporaryFile(dir=self._sandbox.folder) as pack:
            self._inner.run("pack-objects", "--quiet", "--local", "--stdout", input=objects, output=pack)
            pack.seek(0)
            self._outer.run("unpack-objects", "-q", input=pack)
        for large in (self._path / "lfs/objects").glob("*/*/*"):
            if not (target := self._sandbox.common / large.relative_to(self._path)).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                _copy(large, target)

    def _give_references(self, references: dict[str, str], theirs: dict[str, str]) -> bool:
        """Shows the user's branches and tags inside, except in the place of `theirs`, and says if any has changed.

        They are packed, so that a reference which the task moves, and which git then writes as a file, hides them.
        """
        given = self._given.read() or {}
        showing = {name: commit for name, commit in references.items() if name not in theirs}
        showing |= {name: given[name] for name in theirs if name in given}
        if showing == given and (self._path / "packed-refs").exists():
            return False
        lines = (f"{commit} {name}\n" for name, commit in sorted((showing | theirs).items()))
        _rewrite(self._path / "packed-refs", "".join(lines))
        self._given.write(showing)
        return True

    # HEAD moves last in both directions. After a kill, the side whose HEAD is new then still counts as the newer.

    def _take(self, branch: str | None, outer: _State, inner: _State) -> None:
        assert inner.head
        _copy(self._path / _INDEX_COPY, self._sandbox.own / "index")
        if inner.operation != outer.operation:
            for name in _OPERATION:
                _copy(self._path / name, self._sandbox.own / name)
        # A task that goes on in a new branch does the worktree's work there.
        is_attached = inner.reference == branch or bool(
            inner.reference and self._outer.contains(inner.head, inner.tip or outer.tip or inner.head)
        )
        if (inner.reference, inner.head, inner.tip) != (outer.reference, outer.head, outer.tip):
            self._outer.move(branch, inner.tip, inner.head, is_attached)

    def _give(self, branch: str | None, outer: _State) -> _State:
        own = self._sandbox.own
        for name in (*(each.name for each in own.glob("sharedindex.*")), "index", *_OPERATION):
            _copy(own / name, self._path / name)
        if outer.head:
            self._inner.move(branch, outer.tip, outer.head, outer.reference is not None)
        return outer
