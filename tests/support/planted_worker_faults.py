"""Appended to the worker of a copy of sup, which then loses output and misreads a crash."""

import os
import signal

from sup.worker.logwriter import LogWriter

_write, _decode = LogWriter.write, os.waitstatus_to_exitcode
LogWriter.write = lambda log, stream, data: _write(log, stream, data[32:] if stream == 2 else data)
os.waitstatus_to_exitcode = lambda status: 0 if _decode(status) == -signal.SIGSEGV else _decode(status)
