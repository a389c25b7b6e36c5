"""sup beside six other process managers: two tables in Markdown, and then the targets."""

import sys
import time
from collections.abc import Iterator, Sequence

from benchmarks.peers.catalog import PEERS, SUP, NotMeasured, build_stamp
from benchmarks.peers.cell import check_namespaces
from benchmarks.peers.contest import PARTS, QUICK, Contest, Sizes
from benchmarks.peers.tables import markdown
from benchmarks.peers.targets import targets
from benchmarks.report import Measure


def measures(quick: bool, beside: Sequence[str], only: Sequence[str]) -> Iterator[Measure]:
    """No generator: the tables come before the heading of the targets."""
    try:
        check_namespaces()
        build_stamp()
    except NotMeasured as cause:
        sys.exit(f"cannot measure beside the peers: {cause}")
    managers, gaps = [SUP], []
    for peer in (peer for name, peer in PEERS.items() if name in beside):
        try:
            assert peer.package
            peer.package.install()
            managers.append(peer)
        except NotMeasured as cause:
            gaps.append(f"{peer.name}, which could not be installed: {cause}")
    contest = Contest(managers, QUICK if quick else Sizes())
    for name in (name for name in PARTS if name in only):
        began = time.monotonic()
        PARTS[name](contest)
        print(f"measured {name} in {time.monotonic() - began:.0f} s", file=sys.stderr)
    for (contender, probe), failure in contest.failures.items():
        gaps.append(f"{contender.manager.name}'s {contender.interface.upper()} in `{probe}`: {failure}")
    print(*markdown(contest), *(f"\nNot measured: {gap}" for gap in gaps), sep="\n", end="\n\n")
    return targets(contest)
