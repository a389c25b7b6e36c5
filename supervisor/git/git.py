"""Runs git to its end, whatever its hooks and filters do, and asks it what every part needs to know."""

import contextlib
import fcntl
import os
import re
import selectors
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, ClassVar, NamedTuple, Self

from sup.protocol.errors import Code, SupError, tell_user
from sup.protocol.files import take_lock
from sup.protocol.git import WITHOUT_HOOKS, common_directory_of, git_environment, own_directory_of
from sup.protocol.sandbox import check_started, path_outside, sandboxed_worktree
from sup.protocol.screen import plain
from sup.protocol.text import one_line
from sup.protocol.units import format_exact_duration

# These are seconds. A big checkout or a hook may rightly be silent for many minutes.
TELL_AFTER = 5.0
TIME_LIMIT = 3600.0
LOCK_LIMIT = 600.0
_GRACE = 2.0
_TICK = 0.1

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
SUBMODULE_MODE = "160000"
USUAL_TRUNKS = ("main", "master")
_PIPE_SIZE = 1 << 20
_LONGEST_COMPLAINT = 8000
_MOST_NAMED = 50
# Git keeps these files or references during an operation. They may be the only way back to stashed edits.
_OPERATIONS = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "MERGE_HEAD": "a merge",
    "sequencer": "a cherry-pick or revert",
    "BISECT_LOG": "a bisection",
}
_OPERATION_REFERENCES = {"CHERRY_PICK_HEAD": "a cherry-pick", "REVERT_HEAD": "a revert"}
_OBJECT_ID = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
_WITH_HOOKS = ("commit", "merge", "checkout")
_RAN_INSIDE = (
    "(Hooks run in the worktree's sandbox. `writable` under [sandbox] in the settings gives them a path.)"
)
# Git names its own process group to the guard, since the caller could be killed before it did so.
_NAMED_TO_GUARD = ("/bin/sh", "-c", 'echo $$ >&0 && exec "$@" </dev/null', "sh")


def project_roots(directory: str) -> list[str]:
    """Lists the main checkout and then its worktrees, or only the directory if it is in no repository."""
    try:
        return [entry["worktree"] for entry in Git(directory).worktrees()]
    except SupError:
        return [directory]


def refusal(cause: str, files: Iterable[str] = ()) -> SupError:
    return SupError(Code.WORKTREE, with_files(cause, files))


def with_files(sentence: str, files: Iterable[str]) -> str:
    names = sorted(files)
    lines = [one_line(name) for name in names[:_MOST_NAMED]]
    if len(names) > _MOST_NAMED:
        lines.append(f"and {len(names) - _MOST_NAMED} more")
    return "\n  ".join([f"{sentence}:", *lines]) if lines else sentence


class GitResult(NamedTuple):
    code: int
    output: str
    complaint: str  # Only its end is kept.


@dataclass(frozen=True)
class Git:
    """Runs git in one directory.

    Git gets a session of its own, where a hook that asks on the terminal fails and does not wait. That session
    is ended when the time is up or the caller is interrupted.
    """

    # Git that is a part of a task stays in the caller's process group, and runs until that task is stopped.
    is_part_of_task: ClassVar[bool] = False

    directory: str
    options: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    # The directory is taking this sandboxed worktree's files, so git runs in its sandbox as it does for that.
    taking_from: str | None = None

    def with_options(self, *options: str) -> Self:
        return replace(self, options=(*self.options, *options))

    def with_settings(self, *settings: str) -> Self:
        return self.with_options(*(word for setting in settings for word in ("-c", setting)))

    def with_variables(self, **variables: str) -> Self:
        return replace(self, variables={**self.variables, **variables})

    def without_hooks(self) -> Self:
        """Serves the steps that are sup's own business, which no hook may refuse."""
        return self.with_settings(*WITHOUT_HOOKS)

    @contextlib.contextmanager
    def with_scratch_objects(self) -> Iterator[Self]:
        """Gives a git whose new objects, those of Git LFS too, go to a temporary store."""
        with tempfile.TemporaryDirectory(prefix="sup-objects-") as objects:
            os.mkdir(os.path.join(objects, "info"))
            with open(os.path.join(objects, "info", "alternates"), "wb") as file:
                file.write(os.fsencode(os.path.join(self.common_directory(), "objects")) + b"\n")
            yield self.with_settings(f"lfs.storage={objects}/lfs").with_variables(
                GIT_OBJECT_DIRECTORY=objects
            )

    @contextlib.contextmanager
    def draft_index(self) -> Iterator[Self]:
        """Gives a git that works on a copy of the index, so that neither a failure nor a kill changes the real one."""
        index = os.path.join(self._present_directory(), "index")
        with tempfile.TemporaryDirectory(prefix="sup-index-") as folder:
            draft = os.path.join(folder, "index")
            # The copy keeps the index's time, by which git knows the files that it must read again.
            with contextlib.suppress(FileNotFoundError):
                shutil.copy2(index, draft)
            yield self.with_variables(GIT_INDEX_FILE=draft)

    # Running

    def attempt(self, *arguments: str, input: str = "", dies_with_caller: bool = False) -> GitResult:
        """Gives the result even if git fails. With `dies_with_caller`, not even SIGKILL leaves git running."""
        try:
            sandbox, git = self._confined(arguments)
            command = [*sandbox, "git", "-C", self.directory, *git.options, *arguments]
            with (
                _guard() if dies_with_caller else _file_with(input) as stdin,
                subprocess.Popen(
                    [*_NAMED_TO_GUARD, *command] if dies_with_caller else command,
                    env={**git_environment(os.environ), **git.variables},
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    start_new_session=not self.is_part_of_task,
                ) as process,
            ):
                try:
                    done = self._collect(process, f"git {arguments[0]}")
                finally:
                    if sandbox and (process.returncode is None or process.returncode < 0):
                        _stop_inside(process)
                    if process.returncode is None:
                        self._stop(process)
        except (OSError, ValueError) as error:
            raise refusal(f"cannot run git: {error}") from error
        check_started(done.code, done.complaint if sandbox else "")
        is_denied = sandbox and done.code and arguments[0] in _WITH_HOOKS
        return done._replace(complaint=f"{done.complaint}\n{_RAN_INSIDE}".strip()) if is_denied else done

    def _confined(self, arguments: Sequence[str]) -> tuple[list[str], Self]:
        """Keeps git from running outside what a sandboxed task has written. It gives the words to put first."""
        if not (worktree := sandboxed_worktree(self.directory) or self.taking_from):
            return [], self
        from sup.supervisor.sandbox.programs import before_git  # Few commands need it.

        if words := before_git(worktree, self.directory, self.options, arguments, self.variables):
            # The keys are hidden in a sandbox. Its commits are signed when they leave it.
            return words, self.with_settings("commit.gpgSign=false")
        # Any command that reads the index would start the monitor.
        return [], self.with_settings("core.fsmonitor=false").with_variables(**path_outside(os.environ))

    def _collect(self, process: subprocess.Popen[bytes], title: str) -> GitResult:
        """Reads until git has ended, and not until its pipes close, since a hook's daemon may hold them."""
        assert process.stdout and process.stderr
        stdout, stderr = bytearray(), bytearray()
        began, has_told = time.monotonic(), False
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ, stdout)
            selector.register(process.stderr, selectors.EVENT_READ, stderr)
            while True:
                # Git holds its stderr until it exits, and a wait with a time limit would poll.
                code = process.poll() if selector.get_map() else process.wait()
                # One read empties a pipe, so the read after the end gets all that git wrote.
                for key, _ in selector.select(_TICK if code is None else 0):
                    if data := os.read(key.fd, _PIPE_SIZE):
                        key.data.extend(data)
                    else:
                        selector.unregister(key.fileobj)
                del stderr[:-_LONGEST_COMPLAINT]
                if code is not None:
                    return GitResult(
                        code, os.fsdecode(bytes(stdout)), plain(stderr.decode(errors="replace")).strip()
                    )
                if (waited := time.monotonic() - began) > TELL_AFTER and not has_told:
                    has_told = True
                    tell_user(f"{title}, or a hook or filter that it runs, is taking a while; still waiting")
                if waited > TIME_LIMIT and not self.is_part_of_task:
                    cause = f"{title} did not end within {format_exact_duration(TIME_LIMIT)}, and was stopped"
                    raise refusal(f"{cause}; look for a hook or filter of the repository that hangs")

    def _stop(self, process: subprocess.Popen[bytes]) -> None:
        """Ends git and its hooks. SIGTERM comes first, since it lets git delete its lock files."""
        if self.is_part_of_task:
            process.terminate()
        else:
            import psutil  # Few commands need it, and it is slow to import.

            # The group may be empty by the second signal, and macOS refuses to signal one that has only zombies.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                try:
                    os.killpg(process.pid, signal.SIGTERM)
                    # The group's id is safe from reuse only while its leader is not reaped.
                    deadline = time.monotonic() + _GRACE
                    while (
                        time.monotonic() < deadline
                        and psutil.Process(process.pid).status() != psutil.STATUS_ZOMBIE
                    ):
                        time.sleep(_TICK / 10)
                finally:
                    os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def checked(self, *arguments: str, input: str = "", dies_with_caller: bool = False) -> GitResult:
        """Raises git's complaint if it fails."""
        done = self.attempt(*arguments, input=input, dies_with_caller=dies_with_caller)
        if done.code:
            complaint = done.complaint or f"it failed with code {done.code}, and said nothing"
            raise refusal(f"git {arguments[0]} in {self.directory}: {complaint}")
        return done

    def run(self, *arguments: str, input: str = "", dies_with_caller: bool = False) -> str:
        """Returns git's output, or raises its complaint."""
        return self.checked(*arguments, input=input, dies_with_caller=dies_with_caller).output.removesuffix(
            "\n"
        )

    def ask(self, *arguments: str) -> str | None:
        """Returns git's output, or None if it fails."""
        done = self.attempt(*arguments)
        return None if done.code else done.output.removesuffix("\n")

    def lines(self, *arguments: str, input: str = "") -> list[str]:
        # `splitlines` would also split at characters that a name may have.
        return [line for line in self.run(*arguments, input=input).split("\n") if line]

    def log(self, *arguments: str, input: str = "") -> list[str]:
        return self.lines("log", "--no-show-signature", "--no-follow", *arguments, "--", input=input)

    def names(self, command: str, *arguments: str) -> list[str]:
        """Splits the output of a command that takes `-z`."""
        return [name for name in self.run(command, "-z", *arguments).split("\0") if name]

    # Asking

    def commit_of(self, revision: str) -> str | None:
        """Gives the commit that a revision names, if it names one."""
        verifying = ("rev-parse", "--verify", "--quiet", "--end-of-options")
        # A revision such as `:/text` would take the suffix for a part of itself.
        named = self.ask(*verifying, revision) if ":" in revision else revision
        if not named or named.startswith("^"):
            return None
        return self.ask(*verifying, f"{named}^{{commit}}")

    def commit_under_way(self, name: str) -> str | None:
        """Gives the commit of a reference such as MERGE_HEAD, which git keeps only during an operation."""
        directory = self._present_directory()
        # In a reftable some of these are no files.
        places = (os.path.join(directory, each) for each in (name, "reftable"))
        return self.commit_of(name) if any(map(os.path.lexists, places)) else None

    def head(self) -> str:
        return self.run("rev-parse", "--verify", "HEAD")

    def tip(self, branch: str) -> str | None:
        return self.about_branch(branch, "%(objectname)")

    def about_branch(self, branch: str, fields: str) -> str | None:
        """Fills in a format of `git for-each-ref` for the local branch with exactly this name, if there is one."""
        reference = f"refs/heads/{branch}"
        found = self.run("for-each-ref", "--count=1", f"--format=%(refname) {fields}", reference)
        name, _, facts = found.partition(" ")
        return facts if name == reference else None

    def branch_name(self) -> str:
        """Names the branch that is checked out. It is empty on a detached HEAD."""
        return self.run("branch", "--show-current")

    def reference(self) -> str | None:
        """Gives the full name of the branch that is checked out."""
        return self.ask("symbolic-ref", "--quiet", "HEAD")

    def tree_of(self, commit: str) -> str:
        return self.run("rev-parse", "--verify", f"{commit}^{{tree}}")

    def have_same_files(self, one: str, other: str) -> bool:
        return len(set(self.lines("rev-parse", f"{one}^{{tree}}", f"{other}^{{tree}}"))) == 1

    def merged_tree(self, one: str, other: str) -> str | None:
        """Merges two commits without a checkout. It gives None for a conflict, and in a git older than 2.38."""
        return self.ask("merge-tree", "--write-tree", "--no-messages", one, other)

    def changed(self, old: str, new: str, *options: str) -> set[str]:
        """Lists the files, but not the submodules, that differ between two trees."""
        if _is_one_object(old, new):
            return set()
        words = self.names("diff-tree", "-r", "--raw", "--no-renames", *options, old, new, "--")
        modes = (facts.lstrip(":").split()[:2] for facts in words[::2])
        return {name for name, pair in zip(words[1::2], modes, strict=True) if SUBMODULE_MODE not in pair}

    def unmerged(self) -> set[str]:
        return {entry.partition("\t")[2] for entry in self.names("ls-files", "--unmerged")}

    def contains(self, commit: str, ancestor: str) -> bool:
        return (
            _is_one_object(commit, ancestor)
            or self.attempt("merge-base", "--is-ancestor", ancestor, commit).code == 0
        )

    def status(self, *options: str) -> list[str]:
        """Lists the entries of `git status`, whatever the user's settings hide, and takes no lock for that."""
        usual = ("--porcelain", "--no-renames", "--untracked-files=normal", "--ignore-submodules=none")
        return self.with_options("--no-optional-locks").names("status", *usual, *options)

    def setting(self, name: str, *options: str) -> str | None:
        """Reads one of sup's own settings."""
        # An included file may be a tracked one, whose text comes from whoever can push.
        value = self.run("config", "--no-includes", "--default=", *options, "--get", name)
        return value if value.strip() else None

    def is_set(self, name: str) -> bool:
        return self.ask("config", "--type=bool", name) == "true"

    def operation(self) -> str | None:
        """Names what git has begun in this checkout and not finished."""
        directory = self._present_directory()
        begun = (noun for name, noun in _OPERATIONS.items() if os.path.exists(os.path.join(directory, name)))
        referred = (noun for name, noun in _OPERATION_REFERENCES.items() if self.commit_under_way(name))
        return next(begun, None) or next(referred, None)

    def check_no_operation(self) -> None:
        if operation := self.operation():
            raise refusal(f"{operation} is under way in {self.directory}; finish or abort it first")

    def worktrees(self) -> list[dict[str, str]]:
        """Lists the repository's worktrees, the main one first."""
        entries = self.run("worktree", "list", "--porcelain").split("\n\n")
        return [dict(line.partition(" ")[::2] for line in entry.split("\n")) for entry in entries if entry]

    def top(self) -> str | None:
        """Finds the top of the checkout that the directory lies in."""
        return self.ask("rev-parse", "--show-toplevel")

    def own_directory(self) -> str:
        """Finds git's own directory for the checkout whose top this is.

        It raises where a worktree's `.git` is gone, since git would then answer for the repository around it.
        """
        found = own_directory_of(self.directory)  # A merge needs this some fifty times, so git is not asked.
        if not os.path.isfile(os.path.join(found, "HEAD")):
            raise refusal(
                "git no longer knows it as a worktree; if it has moved, run `git worktree repair` in it"
            )
        return os.path.realpath(found)

    def _present_directory(self) -> str:
        """Gives git's own directory for reading its files, which must first have what a sandbox has done."""
        if worktree := sandboxed_worktree(self.directory):
            from sup.supervisor.sandbox.programs import take_news  # Few commands need it.

            try:
                take_news(worktree)
            except OSError as error:
                raise refusal(f"cannot exchange commits with the sandbox: {error}") from error
        return self.own_directory()

    def common_directory(self) -> str:
        """Finds the git directory that all the worktrees of a repository share."""
        found = common_directory_of(own := own_directory_of(self.directory))
        # Git is asked only below the top of a checkout, and about a repository that is not whole.
        if not all(map(os.path.exists, (f"{own}/HEAD", f"{found}/objects", f"{found}/refs"))):
            found = self.run("rev-parse", "--path-format=absolute", "--git-common-dir")
        return os.path.realpath(found)


def _is_one_object(one: str, other: str) -> bool:
    return one == other and _OBJECT_ID.fullmatch(one) is not None


def _stop_inside(process: subprocess.Popen[bytes]) -> None:
    """Lets git delete its lock files before the caller goes on. Bubblewrap dies of a signal, and passes none on."""
    import psutil  # Few commands need it, and it is slow to import.

    with contextlib.suppress(psutil.Error):
        for each in (
            psutil.Process(process.pid).children(recursive=True) if process.returncode is None else ()
        ):
            each.terminate()
    assert process.stdout
    deadline = time.monotonic() + _GRACE
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while selector.select(deadline - time.monotonic()) and os.read(process.stdout.fileno(), _PIPE_SIZE):
            if time.monotonic() > deadline:
                break


@contextlib.contextmanager
def _file_with(text: str) -> Iterator[IO[bytes]]:
    """Gives git's input. Unlike a pipe, a file takes all of it before git reads any."""
    with tempfile.TemporaryFile() if text else open(os.devnull, "r+b") as file:
        file.write(os.fsencode(text))
        file.seek(0)
        yield file


@contextlib.contextmanager
def _guard() -> Iterator[IO[bytes]]:
    """Gives a pipe to a guard, which ends the process group that is named on it if this process dies.

    The guard is a shell, and sees that death as the end of its input.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r group || exit; read -r _; kill -s TERM -- "-$group"'],
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as guard:
        assert guard.stdin
        try:
            yield guard.stdin
        finally:
            guard.kill()


def find_checkout(listed: str, *nearby: str) -> str | None:
    """Finds a checkout that git has listed, from there or from a directory that may lie in it.

    For a submodule or a separate git directory, git lists that directory in place of the main checkout.
    """
    for place in (listed, *nearby):
        top = Git(place).top()
        if top and os.path.realpath(listed) in (top, os.path.realpath(Git(top).own_directory())):
            return top
    return None


@contextlib.contextmanager
def folder_lock(folder: str) -> Iterator[None]:
    """Locks a folder of a repository. Git fails, rather than waits, when two worktrees are added at once."""
    cause = f"another sup command is at work on the worktrees of {folder}"
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if not take_lock(descriptor, min(TELL_AFTER, LOCK_LIMIT)):
            tell_user(f"{cause}; still waiting")
            if not take_lock(descriptor, LOCK_LIMIT - TELL_AFTER):
                remedy = "let that end, or resume it if it was stopped, and try again"
                raise refusal(f"after {format_exact_duration(LOCK_LIMIT)}, {cause}; {remedy}")
        yield
    finally:
        # Closing is not enough if another thread has forked meanwhile.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


@contextlib.contextmanager
def shielded() -> Iterator[None]:
    """Holds back the signals that stop a task, from this thread and from the programs that it starts.

    To ignore them would not do, since git sets handlers of its own, which delete its lock files.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def folders_above(name: str) -> list[str]:
    """Lists the folders that lead to a file or a branch, the outermost first."""
    return [name[:index] for index, letter in enumerate(name) if letter == "/"]


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")
