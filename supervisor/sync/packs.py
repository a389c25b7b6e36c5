"""Moves git's objects through a channel."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import IO

from sup.supervisor.git.git import Git
from sup.supervisor.sync.channel import Channel


def objects_of(git: Git, tips: list[str], known: list[str]) -> list[str]:
    """Lists what the tips need beyond the known commits. Each line is an id, perhaps with a path after it."""
    revisions = "".join(f"{each}\n" for each in (*tips, *(f"^{commit}" for commit in known)))
    return git.lines("rev-list", "--objects", "--stdin", input=revisions)


def missing_among(git: Git, ids: list[str]) -> set[str]:
    # A partial clone would ask its remote for each.
    lines = git.with_variables(GIT_NO_LAZY_FETCH="1").lines(
        "cat-file", "--batch-check=%(objectname)", input="".join(f"{id}\n" for id in ids)
    )
    return {line.removesuffix(" missing") for line in lines if line.endswith(" missing")}


@contextlib.contextmanager
def packed(git: Git, objects: list[str]) -> Iterator[IO[bytes]]:
    """Git writes a pack among its objects and then renames it, so it must have scratch objects."""
    base = os.path.join(git.variables["GIT_OBJECT_DIRECTORY"], "sent")
    name = git.with_settings("pack.packSizeLimit=0").run(
        "pack-objects", "--quiet", "--delta-base-offset", base, input="".join(f"{each}\n" for each in objects)
    )
    with open(f"{base}-{name}.pack", "rb") as file:
        yield file


def receive_pack(channel: Channel, git: Git, *options: str) -> None:
    objects = os.path.join(git.common_directory(), "objects")
    # `git gc` deletes what a kill leaves under such a name.
    with tempfile.TemporaryDirectory(prefix="tmp_sup_", dir=objects) as folder:
        with open(f"{folder}/new.pack", "wb") as file:
            channel.receive_file(file)
        name = git.run("index-pack", *options, f"{folder}/new.pack")
        # Git sees a pack once its index is there.
        for suffix in ("pack", "idx"):
            os.replace(f"{folder}/new.{suffix}", f"{objects}/pack/pack-{name}.{suffix}")
