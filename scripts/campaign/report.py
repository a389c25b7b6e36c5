"""What a campaign prints: how much was tried, how often each allowance was used, and every violation."""

from collections import Counter

from campaign.checks import Violation
from campaign.evidence import Case, Evidence

_SHOWN_OF_A_KIND = 20


def _tally(title: str, counts: Counter[str]) -> None:
    listed = ", ".join(f"{name} {count}" for name, count in counts.most_common())
    print(f"{title}: {counts.total()}" + (f" ({listed})" if listed else ""))


def _kind_of(case: Case) -> str:
    return "sub-agent" if case.parent and case.job.kind == "agent" else case.job.kind


def show(
    seed: int, seconds: float, injected: Counter[str], evidence: Evidence, violations: list[Violation]
) -> None:
    cases = evidence.cases.values()
    rows = [row for case in cases for row in case.rows]
    print(f"seed {seed}, {seconds:.0f} s")
    _tally("tasks", Counter(_kind_of(case) for case in cases if case.rows))
    _tally("far tasks", Counter(_kind_of(case) for case in cases if case.rows and case.job.host))
    _tally("faults", injected)
    _tally("endings", Counter(str(row.reason) for row in rows))
    _tally(
        "waits", Counter(note.what for case in cases for note in case.noted("answer", "followed", "status"))
    )
    _tally("refusals", Counter(note.words[0] for case in cases for note in case.noted("error")))
    workers = [note.text for case in cases for note in case.noted("worker") if note.words[0] != "1"]
    print(f"runs on a reused worker: {len(workers) - len(set(workers))}")
    print(f"restarts on request: {sum(len(case.noted('restarted')) for case in cases)}")
    print(f"replacements: {sum(bool(row.replaced_by) for row in rows)}")
    cut_short = [
        row for case in cases if case.job.client == "fail-fast" for row in case.rows if row.status == "killed"
    ]
    print(f"killed by --fail-fast: {len(cut_short)}")
    print(f"kills stored for the host: {sum(len(case.noted('stored')) for case in cases)}")
    kept = sum(case.output.size for case in cases if case.output)
    print(f"output: {kept} bytes kept, {sum(row.dropped_bytes for row in rows)} dropped")
    print(f"processes that outlived their task: {len(evidence.strays)}")
    for moment, footprint in zip(("before", "after"), evidence.footprints[1:], strict=False):
        print(
            f"{moment} the last act: {footprint.descriptors} descriptors, {footprint.memory / 2**20:.1f} MiB"
        )
    counts: Counter[str] = Counter()
    for kind, text in violations:
        counts[kind] += 1
        if counts[kind] <= _SHOWN_OF_A_KIND:
            print(f"VIOLATION {kind}: {text}")
    _tally("violations", counts)
