"""The checker. It has no I/O, and believes a row only as far as the ledger bears it out."""

import itertools
import math
import re
import signal
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from campaign.clients import outcome_of
from campaign.evidence import Case, Evidence
from campaign.jobs import BATCH_SLOTS, HOST, OUTPUT_CAP, QUEUES, RESTARTS, TIME_LIMIT
from campaign.ledger import Note
from sup.supervisor import Task

# SQLite's page cache fills up to 2 MB, and the heap keeps some of its peak.
MEMORY_SLACK = 4 * 1024 * 1024
_ENDINGS = ("exit", "signal")
_WAITS = ("wait", "follow")
# These calls are not stored for a host that is away.
_NEED_THE_LINK = ("send", "pause", "resume", "restart")
# A new link may come this many seconds after the fault that ended the last one.
_LONGEST_OUTAGE = 30
_FRAME = re.compile(r'^  File "(.*)", line \d+(?:, in (.*))?$', re.M)


class Violation(NamedTuple):
    kind: str
    text: str


class Checker:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._cases = evidence.cases
        # When each task first lost a worker.
        self._bereft = {note.words[0]: note.time for note in evidence.faults[::-1] if note.what == "killed"}
        self._periods = {
            name: [(float(note.text), note.time) for note in evidence.faults if note.what == name]
            for name in ("full", "install", "away")
        }

    def violations(self) -> list[Violation]:
        found = [Violation("row", f"{row.id} belongs to no job") for row in self._evidence.unknown_rows]
        for case in self._cases.values():
            name = " ".join([case.job.key, f"({case.job.kind})", *(row.id for row in case.rows)])
            found += [Violation(kind, f"{name}: {text}") for kind, text in self._of_case(case)]
        found += [Violation("mirror", text) for text in self._differences()]
        found += [Violation("queue", text) for text in self._queues()]
        found += [Violation("gpu", text) for text in self._gpus()]
        found += [Violation("process", text) for text in self._strays()]
        found += [Violation("bystander", text) for text in self._evidence.harmed]
        found += [Violation("waiter", text) for text in self._evidence.hangs]
        found += self._footprints()
        if tracebacks := self._tracebacks():
            found.append(Violation("error", f"supervisor.log has {tracebacks} tracebacks"))
        return found

    def _differences(self) -> Iterator[str]:
        """Between the two tables. The host need not know of a task that never started."""
        if (far_rows := self._evidence.far_rows) is None:
            return
        yield from (f"{row.id} is still {row.status} on the host" for row in far_rows.values() if row.live)
        for case in self._cases.values():
            for row in case.rows:
                theirs = far_rows.get(row.id)
                if row.host != case.job.host or (theirs and not row.host):
                    yield f"{row.id} is on the wrong machine"
                elif theirs and _summary(theirs) != _summary(row):
                    yield f"{row.id} is {_summary(row)} here, and {_summary(theirs)} on the host"
                elif row.host and not theirs and case.noted("start"):
                    yield f"{row.id} ran, and the host has no row for it"

    def _tracebacks(self) -> int:
        """Those that sup logs itself follow a pid. Any other is excused if it is of an import in a reinstall."""
        log = self._evidence.supervisor_log
        uncaught = re.split(r"(?<!\] )Traceback \(most", log)[1:]
        excused = sum(map(_is_of_an_import, uncaught)) if self._periods["install"] else 0
        return log.count("] Traceback") + len(uncaught) - excused

    def _of_case(self, case: Case) -> Iterator[tuple[str, str]]:
        checks = {"row": self._identity(case), "twice": self._repeats(case), "error": self._errors(case)}
        if len(case.rows) == 1:
            (row,) = case.rows
            checks |= {
                "outcome": self._outcome(case, row),
                "queue": self._order(case),
                "set": self._set(case, row),
                "output": self._output(case, row),
                "process": self._survivors(case, row),
                "waiter": self._answers(case, row),
            }
        return ((kind, text) for kind, texts in checks.items() for text in texts)

    def _overlaps(self, period: str, first: float, last: float) -> bool:
        return any(began <= last and first <= ended for began, ended in self._periods[period])

    def _met_full_disk(self, case: Case) -> bool:
        """The host's disk is never full, and the copy of a log must wait for room here."""
        return not case.job.host and self._overlaps("full", case.began_at, case.over_at)

    def _met_reboot(self, case: Case) -> bool:
        reboots = (note.time for note in self._evidence.faults if note.what == "reboot")
        return any(case.began_at <= moment <= case.over_at for moment in reboots)

    def _met_outage(self, first: float, last: float) -> bool:
        """A link ends by a fault of its own, or with the local supervisor."""
        first -= _LONGEST_OUTAGE
        return any(self._overlaps(period, first, last) for period in ("away", "install")) or any(
            first <= note.time <= last and (note.what == "daemon-stop" or "sup-supervisor" in note.words)
            for note in self._evidence.faults
        )

    def _was_asked_to_stop(self, case: Case) -> bool:
        if case.parent and case.job.kind == "check":  # It is stopped however its agent ends.
            return self._was_cut_short(case.parent, math.inf)
        if case.job.client == "fail-fast" and any(row.status == "failed" for row in self._batch_of(case)):
            return True
        return bool(case.noted("kill") or case.parent and case.parent.noted("kill"))

    def _batch_of(self, case: Case) -> list[Task]:
        first = self._cases[case.job.key.partition("-")[0]]
        return [row for member in first.job.members for row in self._cases[member.key].rows]

    def _check_of(self, case: Case) -> Case:
        return self._cases[case.job.family[1].key]

    def _was_cut_short(self, case: Case, before: float) -> bool:
        notes = case.noted("kill", "struck") + (case.parent.noted("kill") if case.parent else [])
        bereavements = [self._bereft[row.id] for row in case.rows if row.id in self._bereft]
        return any(moment < before for moment in [*bereavements, *(note.time for note in notes)])

    def _identity(self, case: Case) -> Iterator[str]:
        ids = [row.id for row in case.rows]
        if len(ids) > 1:
            yield "one request made several rows"
        for printed in case.noted("id"):
            if printed.text not in ids:
                yield f"{printed.text} was printed, and has no row of this job"
        if case.noted("start") and not ids:
            yield "it ran without a row"
        if ids and any(error.words[0] == "storage" for error in case.noted("error")) and not case.noted("id"):
            yield "it was refused, and has a row"
        if (
            case.job.kind == "batch"
            and len({bool(self._cases[member.key].rows) for member in case.job.members}) > 1
        ):
            yield "only a part of its batch has rows"
        if case.parent and {row.parent for row in case.rows} - {row.id for row in case.parent.rows}:
            yield "its row does not name the agent that started it"

    def _repeats(self, case: Case) -> Iterator[str]:
        starts = case.noted("start")
        attempts = max((row.attempt for row in case.rows), default=1)
        if len(starts) > attempts:
            yield f"it started {len(starts)} times in {attempts} attempts"
        asked = sum(note.text == "restart" for note in case.noted("calling"))
        if attempts > 1 + asked + RESTARTS * (case.job.kind == "flaky"):
            yield f"it had {attempts} attempts"
        for child, count in Counter(word for note in case.noted("told") for word in note.words).items():
            if count > 1:
                yield f"it was told {count} times that {child} had ended"

    def _outcome(self, case: Case, row: Task) -> Iterator[str]:
        if row.live:
            yield f"it is still {row.status}"
        elif row.attempt <= len(case.noted("restarted")):
            yield "it was restarted, and had no further attempt"
        elif not self._is_true(case, row):
            truth = [f"{note.what} {note.text}" for note in case.noted("start", "term", "kill", *_ENDINGS)]
            yield f"its row says {outcome_of(row)} ({row.detail}), and the ledger says {truth}"

    def _is_true(self, case: Case, row: Task) -> bool:
        # A far row has no pid.
        pid = next((start.pid for start in case.noted("start")[::-1]), None) if row.host else row.pid
        last_run = [note for note in case.notes if note.pid == pid and note.what in ("term", *_ENDINGS)]
        endings = {note.text for note in last_run if note.what in _ENDINGS}
        if any(note.text == str(pid) for note in case.noted("struck")):
            endings.add("SIGKILL")
        is_agent, was_termed = case.job.kind == "agent", any(note.what == "term" for note in last_run)
        # A stop signal or SIGKILL may find a task before it has a handler, or after its last note.
        is_stop_status = str(row.signal or row.exit_code) in {*endings, "SIGTERM", "SIGKILL"}
        has_no_status = row.exit_code is None and row.signal is None
        has_not_run = has_no_status and len(case.noted("start")) < row.attempt
        match row.status, row.reason:
            case "failed", "check":
                checks = self._check_of(case).rows if case.job.has_check else []
                return any(check.status != "completed" for check in checks)
            case "completed", "exit":
                if case.job.has_check and [check.status for check in self._check_of(case).rows] != [
                    "completed"
                ]:
                    return False
                return "0" in endings and not was_termed and row.exit_code in (0, None if is_agent else 0)
            case "failed", "exit":
                return bool(row.exit_code) and str(row.exit_code) in endings and not was_termed
            case "failed", "signal":
                return row.signal in endings and not was_termed
            case "killed", "requested":
                # An agent's end takes a moment more than its process's, and a restart is a live state.
                was_over = case.job.kind not in ("agent", "flaky") and any(
                    note.text == "late" for note in case.noted("kill")[:1]
                )
                had_no_process = has_not_run or (has_no_status and case.job.kind == "flaky")
                return self._was_asked_to_stop(case) and not was_over and (is_stop_status or had_no_process)
            case "failed", "time_limit":
                is_due = case.job.kind == "overtime" and case.over_at >= case.began_at + TIME_LIMIT
                return is_due and is_stop_status
            case "failed", "lost":
                # After a reboot, a start that has left no trace cannot be told from one whose trace was lost.
                was_starting = bool(row.host) and has_not_run and self._met_reboot(case)
                return (row.id in self._bereft or was_starting) and has_no_status
            case "failed", "dependency":
                before = [self._cases[note.text] for note in case.noted("after")]
                return has_not_run and any(other.rows[0].status != "completed" for other in before)
            case "failed", "start_failed":
                return has_not_run and (case.job.kind == "missing" or self._met_full_disk(case))
        return False

    def _order(self, case: Case) -> Iterator[str]:
        for after in case.noted("after"):
            successes = [note.time for note in self._cases[after.text].noted("exit") if note.text == "0"]
            if any(start.time < min(successes, default=float("inf")) for start in case.noted("start")):
                yield f"it started before {after.text} had completed"

    def _set(self, case: Case, row: Task) -> Iterator[str]:
        """A replacement takes the place of its task, and no task of a batch starts after the first failure."""
        members = [self._cases[member.key] for member in case.job.members]
        if case.job.client == "replace" and (starts := members[1].noted("start")):
            if row.replaced_by != members[1].rows[0].id:
                yield f"its row says that {row.replaced_by} has replaced it"
            if any(note.time > starts[0].time for note in case.noted("start", "term", *_ENDINGS)):
                yield "it still ran when its replacement started"
        started = sum(bool(member.noted("start")) for member in members)
        if case.job.client == "fail-fast" and case.job.code and started > BATCH_SLOTS:
            yield f"{started} tasks of its batch started, though each fails"

    def _queues(self) -> Iterator[str]:
        batches = {key: BATCH_SLOTS for key, case in self._cases.items() if case.job.kind == "batch"}
        for (queue, slots), host in itertools.product((QUEUES | batches).items(), (None, HOST)):
            changes = []
            for case in self._cases.values():
                for start in case.noted("start") if (case.job.queue, case.job.host) == (queue, host) else ():
                    last = max(note.time for note in case.notes if _is_by(note, start))
                    changes += [(start.time, 1), (last, -1)]
            running = 0
            for moment, change in sorted(changes):
                if (running := running + change) > slots:
                    yield f"{running} tasks ran at once in {queue} at {moment:.3f}"

    def _gpus(self) -> Iterator[str]:
        changes = []
        for case in self._cases.values():
            for start in case.noted("start") if (amount := case.job.gpus) else ():
                given = start.text.split(",") if start.text else []
                if len(set(given)) != math.ceil(amount):
                    yield f"{case.job.key} asked for {amount:g} GPUs, and got {start.text or 'none'}"
                last = max(note.time for note in case.notes if _is_by(note, start))
                changes += [
                    (moment, sign * min(amount, 1), gpu)
                    for gpu in given
                    for moment, sign in ((start.time, 1), (last, -1))
                ]
        taken: dict[str, float] = {}
        for moment, change, gpu in sorted(changes):
            taken[gpu] = taken.get(gpu, 0) + change
            if taken[gpu] > 1:
                yield f"GPU {gpu} was given out {taken[gpu]:g} times at {moment:.3f}"

    def _output(self, case: Case, row: Task) -> Iterator[str]:
        assert case.output
        kept, dropped = case.output, row.dropped_bytes
        begun, finished = _total(case.noted("writing")), _total(case.noted("wrote"))
        # The pipes die with a worker, and so does its count of what it had dropped. A restart hides a loss.
        is_whole = row.id not in self._bereft or (row.reason != "lost" and not case.job.may_restart)
        if kept.disorder:
            yield kept.disorder
        if (dropped or kept.gaps) and not self._met_full_disk(case):
            if case.job.kind != "flood" or begun <= OUTPUT_CAP:
                yield f"{dropped or kept.gaps} bytes were dropped, with room on the disk and under the cap"
            elif kept.size < OUTPUT_CAP // 2:
                yield f"only {kept.size} bytes are kept under a cap of {OUTPUT_CAP}"
        if case.job.kind == "flood" and kept.size > OUTPUT_CAP:
            yield f"{kept.size} bytes are kept under a cap of {OUTPUT_CAP}"
        if is_whole and kept.gaps > dropped:
            yield f"its log lacks {kept.gaps} bytes, and its row says {dropped}"
        # What is dropped of an agent is counted in bytes of events, which are more than those of their text.
        most = kept.size + dropped * (case.job.kind != "agent")
        if most > begun or (is_whole and kept.size + dropped < finished):
            yield f"it printed {finished} to {begun} bytes; {kept.size} are kept and {dropped} dropped"
        sent = max((int(note.text) for note in case.noted("sent")), default=0)
        if row.reason == "exit" and finished < sent:
            yield f"it was sent {sent} bytes, and read {finished}"
        for copy in case.noted("copied"):
            if tuple(map(int, copy.words[:3])) != kept[:3]:
                yield f"its end was shown with {copy.words[0]} of its {kept.size} bytes here"
        for seen in case.noted("followed"):
            size, gaps, checksum = map(int, seen.words[:3])
            if seen.words[3:]:
                yield f"for its follower, {' '.join(seen.words[3:])}"
            elif not (gaps or kept.gaps) and (size, checksum) != (kept.size, kept.checksum):
                yield f"its follower got {size} bytes, which are not the {kept.size} of its log"
            elif case.job.kind != "agent" and size + gaps != kept.size + kept.gaps:
                yield f"its follower got to byte {size + gaps} of {kept.size + kept.gaps}"

    def _may_survive(self, case: Case, tie: str) -> bool:
        """The design's one exception: no parent, session or token, and no worker left to be its subreaper."""
        return tie == "nothing" and any(row.id in self._bereft for row in case.rows)

    def _survivors(self, case: Case, row: Task) -> Iterator[str]:
        for survivor in case.noted("survivor"):
            if not self._may_survive(case, survivor.words[-1]):
                yield f"process {survivor.text} was alive when `kill` returned"
        if row.leftovers:
            yield f"its row still counts {row.leftovers} leftovers"

    def _strays(self) -> Iterator[str]:
        known = {
            (note.pid, note.birth): (case, note.text)
            for case in self._cases.values()
            for note in case.noted("start", "child")
        }
        for stray in self._evidence.strays:
            case, tie = known.get((stray.pid, stray.birth), (None, ""))
            if not case or not self._may_survive(case, tie):
                yield f"process {stray.pid} is left: {stray.command}" + (
                    f" ({case.job.key} {tie})" if case else ""
                )

    def _answers(self, case: Case, row: Task) -> Iterator[str]:
        for answer in case.noted("answer"):
            if answer.text != outcome_of(row):
                yield f"its client was told {answer.text}, and its row says {outcome_of(row)}"
        by_signal = 128 + signal.Signals[row.signal] if row.signal else 1
        for status in case.noted("status"):
            if int(status.text) != (0 if row.status == "completed" else row.exit_code or by_signal):
                yield f"`sup wait` exited {status.text}, and its row says {outcome_of(row)}"
        for stored in case.noted("stored"):
            if not (case.job.host and self._met_outage(stored.time, stored.time)):
                yield "its kill was not confirmed, with no fault in the link"
        for early in case.noted("early"):
            yield f"a wait returned while process {early.text} ran"

    def _errors(self, case: Case) -> Iterator[str]:
        for error in case.noted("error"):
            call = [note for note in case.noted("calling") if _is_by(note, error)][-1]
            if not self._is_excused(case, call, error):
                yield f"{call.text} failed: {error.text[-300:]}"

    def _is_excused(self, case: Case, call: Note, error: Note) -> bool:
        code = error.words[0]
        if code == "start_failed" or "failed to start" in error.text:
            return any(row.reason in ("start_failed", "dependency") for row in case.rows)
        if code == "wrong_state":  # the task ended before its client was done with it
            has_ended = any(ending.time < error.time for ending in case.noted(*_ENDINGS))
            # A reboot of its host may have ended it before it had started, and so without a note.
            was_lost = any(row.host and row.reason == "lost" for row in case.rows) and self._met_reboot(case)
            is_over = (
                has_ended or self._was_cut_short(case, error.time) or (was_lost and case.over_at < error.time)
            )
            return call.text in ("send", "pause", "resume") and is_over
        needs_link = case.job.host and call.text in _NEED_THE_LINK
        if code == "unavailable" and needs_link and self._met_outage(call.time, error.time):
            return True
        if code == "storage" or "space" in error.text:
            return call.text in ("run", "restart") and self._overlaps("full", call.time, error.time)
        if case.parent and self._was_cut_short(case.parent, error.time):
            return True  # its tool server went with the agent
        # No new program can load a package that is not there, but a wait outlasts that.
        lacks_package = code == "unavailable" or any(
            words in error.text
            for words in (
                "Traceback",
                "No module named",
                "ImportError",
                "/site-packages/sup/",
                "died while it started",
            )
        )
        return lacks_package and call.text not in _WAITS and self._overlaps("install", call.time, error.time)

    def _footprints(self) -> Iterator[Violation]:
        if len(self._evidence.footprints) < 2:
            return
        before, after = self._evidence.footprints[-2:]
        if before.pid != after.pid:
            yield Violation("error", "the supervisor was replaced though no fault had touched it")
        if after.descriptors != before.descriptors:
            yield Violation("descriptors", f"there were {before.descriptors}, and are {after.descriptors}")
        if after.memory > before.memory + MEMORY_SLACK:
            yield Violation("memory", f"the supervisor grew from {before.memory} to {after.memory} bytes")


def _summary(row: Task) -> str:
    return f"{outcome_of(row)} in attempt {row.attempt}"


def _is_of_an_import(traceback: str) -> bool:
    """A file is missing, or is half copied and fails at its top level."""
    own = traceback.partition("] Traceback")[0]
    file, function = ([("", "")] + _FRAME.findall(own))[-1]
    is_loading = file.startswith("<frozen") or function in ("", "<module>")
    return is_loading or bool(re.search(r"^(Import|ModuleNotFound)Error", own, re.M))


def _is_by(note: Note, other: Note) -> bool:
    return (note.pid, note.birth) == (other.pid, other.birth)


def _total(counts: list[Note]) -> int:
    """Each run counts from nothing."""
    return sum({(note.pid, note.birth): int(note.text) for note in counts}.values())
