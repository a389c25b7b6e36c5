"""Tasks on another host beside plain `ssh`, through a real sshd in namespaces."""

from collections.abc import Iterator

from benchmarks.bed import measures_of
from benchmarks.report import Measure


def measures(quick: bool) -> Iterator[Measure]:
    return measures_of("benchmarks.hosts.network", "hosts", quick)
