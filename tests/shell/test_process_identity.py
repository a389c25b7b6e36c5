"""psutil's reader, which macOS uses, gives a process one identity for life."""

import os

import psutil
import pytest
from probes import needs_proc

from sup.worker.system.processes import ProcFiles, Psutil


@pytest.mark.parametrize("step", [2, -3600, 86400 * 365])
def test_a_step_of_the_clock_changes_no_start_time(monkeypatch, step):
    reader, create_time = Psutil(), psutil.Process.create_time
    before = reader.start_of(os.getpid())
    monkeypatch.setattr(psutil.Process, "create_time", lambda process: create_time(process) + step)
    assert reader.process(os.getpid()).start == reader.start_of(os.getpid()) == before


@needs_proc
def test_both_readers_agree_exactly_so_that_either_can_adopt_the_others_workers():
    files, library = ProcFiles(), Psutil()
    pairs = [(files.start_of(pid), library.start_of(pid)) for pid in files.pids()]
    assert {ours == theirs for ours, theirs in pairs if None not in (ours, theirs)} == {True}
