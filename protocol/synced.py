"""Names the files in which a home remembers what `--sync` has sent."""

import hashlib
import os

from sup.protocol.home import Home
from sup.protocol.jobspec import Snapshot


def sync_folder(home: Home) -> str:
    return os.path.join(home.path, "sync")


def mark_of_snapshot(home: Home, host: str, snapshot: Snapshot) -> str:
    """Names an empty file, which proves that the snapshot was sent to that host, even when its task has no row."""
    facts = [host, snapshot.commit, snapshot.head, snapshot.branch, snapshot.checkout, snapshot.prefix]
    return os.path.join(sync_folder(home), f"sent-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]}")
