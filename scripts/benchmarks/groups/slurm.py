"""Slurm jobs beside plain `sbatch --wait`, on a real Slurm in namespaces."""

from collections.abc import Iterator

from benchmarks.bed import measures_of
from benchmarks.report import Measure


def measures(quick: bool) -> Iterator[Measure]:
    return measures_of("benchmarks.hosts.slurm", "Slurm", quick)
