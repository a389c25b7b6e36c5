"""Takes a snapshot of a checkout, and stores it in a repository that the host keeps for that project."""

import hashlib
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from sup.protocol.hosts import Progress
from sup.protocol.jobspec import Snapshot
from sup.supervisor.git.changes import seeing_all, stage_new_files
from sup.supervisor.git.generated import Untracked
from sup.supervisor.git.git import SUBMODULE_MODE, Git, folder_lock, refusal
from sup.supervisor.git.marker import markers_of
from sup.supervisor.git.notes import Note
from sup.supervisor.git.results import base_for, commit_of_tree
from sup.supervisor.sync.channel import Channel, Peer, open_channel
from sup.supervisor.sync.packs import missing_among, objects_of, packed, receive_pack

_SHARED_SETTINGS = ("user.name", "user.email", "sup.check", "sup.worktreeSetup")
# These references hold the states of a worktree that have gone to the user.
SENT = "refs/sup/sent"
_KEPT_UNUSED = 30 * 24 * 3600
_INSTEAD = "or put the code on the host yourself, and use --cwd without --sync"


@dataclass(frozen=True, kw_only=True)
class _Offer:
    repository: str
    commit: str
    head: str
    prefix: str
    object_format: str
    shallow: str
    settings: dict[str, str | None]
    ignore_rules: str


def _edits(memory: str, commit: str) -> Note[dict[str, str]]:
    return Note(memory, f"edits-{commit}", dict[str, str])


def versions_in(snapshot: Snapshot, memory: str) -> dict[str, str]:
    """Gives git's id for each file of a snapshot, as far as this machine still knows them."""
    git, edits = Git(snapshot.checkout), _edits(memory, snapshot.commit).read()
    if edits is None or not git.commit_of(snapshot.head):
        return {}
    listed = (entry.partition("\t") for entry in git.names("ls-tree", "-r", snapshot.head))
    return {name: facts.split()[2] for facts, _, name in listed} | edits


def send_snapshot(
    directory: str, peer: Peer, projects: str, memory: str, progress: Progress
) -> tuple[Snapshot, str]:
    """Gives the snapshot, and the directory in the host's repository that matches the caller's."""
    if not os.path.isdir(directory) or not (top := Git(directory).top()):
        raise refusal(
            f"--sync needs a git checkout, and {directory} is in none; run `git init` there, {_INSTEAD}"
        )
    plain = Git(top).without_hooks().with_variables(GIT_NO_REPLACE_OBJECTS="1")
    if not (head := plain.commit_of("HEAD")):
        raise refusal("--sync needs a first commit; `git commit --allow-empty -m start` makes one")
    prefix = Git(directory).run("rev-parse", "--show-prefix").rstrip("/")
    with plain.with_scratch_objects() as git:
        commit = _commit_checkout(git, head)
        if prefix and not git.ask("rev-parse", "--verify", "--quiet", f"{commit}:{prefix}"):
            raise refusal(
                f"git ignores {prefix}, or it has no file, so the host would lack it; run this elsewhere"
            )
        words = git.names("diff-tree", "-r", "--raw", "--no-renames", head, commit, "--")
        edits = {name: facts.split()[3] for facts, name in zip(words[::2], words[1::2], strict=True)}
        with folder_lock(memory):
            _edits(memory, commit).write(edits)
        offer = _offer(git, projects, commit, head, prefix)
        with open_channel(peer, "store") as channel:
            channel.send(offer)
            known = set(channel.receive(list[str]))
            known = {id for id in known if re.fullmatch("[0-9a-f]+", id)}
            objects = objects_of(git, [commit], sorted(known - missing_among(git, sorted(known))))
            # The host may have much of it from an earlier snapshot, of which this repository keeps nothing.
            channel.send([line.partition(" ")[0] for line in objects])
            if wanted := set(channel.receive(list[str])):
                lacking = [line for line in objects if line.partition(" ")[0] in wanted]
                with packed(git, lacking) as pack, progress(os.fstat(pack.fileno()).st_size) as advance:
                    channel.send_file(pack, advance)
            channel.receive(bool)
    snapshot = Snapshot(commit=commit, head=head, branch=plain.branch_name(), checkout=top, prefix=prefix)
    return snapshot, os.path.join(offer.repository, prefix).rstrip("/")


def _commit_checkout(scratch: Git, head: str) -> str:
    found = Untracked(scratch)
    if found.unreadable:
        raise refusal("--sync cannot read these folders; `chmod u+rx` them, or ignore them", found.unreadable)
    # With this threshold git writes the new files into one pack, and not each into a file of its own.
    with seeing_all(scratch.with_settings("core.safecrlf=false", "core.bigFileThreshold=1")) as git:
        entries = [entry.partition("\t") for entry in git.names("ls-files", "--stage")]
        nested = [name for facts, _, name in entries if facts.startswith(SUBMODULE_MODE)]
        if nested := nested + [name for name in found.names if name.endswith("/")]:
            cause = "--sync cannot send the files of a submodule, or of another repository in this one"
            raise refusal(f"{cause}; ignore one that the task does not need, {_INSTEAD}", nested)
        _check_no_filter(git, [*(name for _, _, name in entries), *found.names])
        git.run("add", "--update")
        stage_new_files(git, found.names)
        return commit_of_tree(
            git, git.run("write-tree"), head, "Edits that were not committed at `sup run --sync`"
        )


def _check_no_filter(git: Git, names: list[str]) -> None:
    """Refuses the files of which git stores only a stand-in, as for Git LFS or git-crypt."""
    words = git.run("check-attr", "-z", "--stdin", "filter", input="\0".join(names)).split("\0")
    filters = dict(zip(words[::3], words[2::3], strict=False))
    for name in set(filters.values()) - {"unspecified", "unset", "set"}:
        commands = (git.ask("config", f"filter.{name}.{key}") for key in ("smudge", "process"))
        if name == "lfs" or any(command not in (None, "", "cat") for command in commands):
            cause = f"--sync would send only what git stores of these files, which need the filter {name}"
            remedy = "put the code on the host yourself, and use --cwd without --sync"
            raise refusal(f"{cause}; {remedy}", [file for file in filters if filters[file] == name])


def _text_of(path: str) -> str:
    return os.fsdecode(Path(path).read_bytes()) if os.path.isfile(path) else ""


def _offer(git: Git, projects: str, commit: str, head: str, prefix: str) -> _Offer:
    common = git.common_directory()
    shallow, object_format = _text_of(f"{common}/shallow"), git.run("rev-parse", "--show-object-format")
    # A history that is cut elsewhere would not fit the one that the host has.
    tag = hashlib.sha256(os.fsencode(common + shallow + object_format)).hexdigest()[:8]
    name = re.sub(r"[^\w.-]", "_", os.path.basename(common.removesuffix("/.git")), flags=re.ASCII)[:60]
    usual = os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git/ignore")
    rules = (git.ask("config", "--type=path", "core.excludesFile") or usual, f"{common}/info/exclude")
    return _Offer(
        repository=f"{projects}/{name}-{tag}",
        commit=commit,
        head=head,
        prefix=prefix,
        object_format=object_format,
        shallow=shallow,
        settings={
            key: git.setting(key) if key.startswith("sup.") else git.ask("config", key)
            for key in _SHARED_SETTINGS
        },
        ignore_rules="\n".join(map(_text_of, rules)),
    )


# On the host


def store_snapshot(channel: Channel) -> None:
    offer = channel.receive(_Offer)
    os.makedirs(os.path.dirname(offer.repository), 0o700, exist_ok=True)
    os.makedirs(os.path.join(offer.repository, offer.prefix), exist_ok=True)
    git, common = Git(offer.repository).without_hooks(), f"{offer.repository}/.git"
    with folder_lock(offer.repository):
        _prepare(git, common, offer)
        tips = git.lines("for-each-ref", "--format=%(objectname) %(parent)", f"refs/heads/{base_for('')}")
        channel.send([id for line in tips for id in line.split()])
        channel.send(lacking := sorted(missing_among(git, channel.receive(list[str]))))
        if lacking:
            receive_pack(channel, git)
        git.run("rev-list", "--objects", "--quiet", offer.commit, "--not", "--branches")
        git.run("update-ref", f"refs/heads/{base_for(offer.commit)}", offer.commit)
        # The repository has no files of its own. Only its worktrees do.
        git.run("update-ref", "--no-deref", "HEAD", offer.commit)
        _drop_unused(git, common, base_for(offer.commit))
    channel.send(True)


def _prepare(git: Git, common: str, offer: _Offer) -> None:
    rules = f"{common}/sup-ignore"
    if not os.path.exists(rules):
        git.run("init", "--quiet", "--template=", f"--object-format={offer.object_format}")
    if offer.shallow:
        Path(common, "shallow").write_text(offer.shallow)
    Path(rules).write_bytes(os.fsencode(offer.ignore_rules))
    wanted = offer.settings | {"core.excludesFile": rules, "core.autocrlf": "false"}
    present = dict(entry.partition("\n")[::2] for entry in git.names("config", "--local", "--list"))
    for key, value in wanted.items():
        if present.get(key.lower()) != value:
            git.run("config", "--local", *(("--unset", key) if value is None else ("--", key, value)))


def _drop_unused(git: Git, common: str, latest: str) -> None:
    """A task that is still queued on the other machine needs its snapshot, and has no worktree yet."""
    note = Note(common, "sup-snapshots", dict[str, float])
    used = (note.read() or {}) | {latest: time.time()}
    old = {base for base, when in used.items() if when < time.time() - _KEPT_UNUSED}
    for base in old - {marker.base_branch for marker in markers_of(common).values()} if old else ():
        git.run("update-ref", "-d", f"refs/heads/{base}")
        del used[base]
    note.write(used)
    sent = git.lines("for-each-ref", "--format=%(refname)", SENT)
    gone = [name for name in sent if not os.path.isdir(f"{common}/worktrees/{name.split('/')[-2]}")]
    git.run("update-ref", "--stdin", input="".join(f"delete {name}\n" for name in gone))
    git.with_settings("gc.autoDetach=false").attempt("gc", "--auto", "--quiet")
