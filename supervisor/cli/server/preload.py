"""Does ahead of time what every command would repeat, and tells when the code on disk is no longer that code."""

import contextlib
import importlib
import io
import os
import sys
from typing import TypeVar

from sup.protocol import codec, wire
from sup.protocol.messages import Request
from sup.supervisor.cli.names import ALIASES, COMMANDS
from sup.supervisor.cli.program import parser_for

# The commands import these only where they need them.
_MODULES = (
    "sup.protocol.agent.summary",
    "sup.protocol.messages.agents",
    "sup.protocol.messages.groups",
    "sup.protocol.messages.hosts",
    "sup.supervisor.client.log.conversation",
)


def preload() -> None:
    for module in _MODULES:
        importlib.import_module(module)
    for name in (*COMMANDS, *ALIASES):
        parser_for(name)
    with contextlib.redirect_stdout(io.StringIO()):
        parser_for(None)(["--help"], prog_name="sup", standalone_mode=False)
    for kind in (wire.ReplyEnvelope, *(request.reply_type for request in Request.__subclasses__())):
        if not isinstance(kind, TypeVar):
            codec.reader(kind)


class Build:
    """Notes the state of the files that this process has loaded."""

    def __init__(self) -> None:
        # An installer replaces a package as a whole, while sup's own files may be edited in place.
        loaded = (
            getattr(module, "__file__", None)
            for name, module in sys.modules.items()
            if name.startswith("sup.") or ("." not in name and name not in sys.stdlib_module_names)
        )
        self._paths = [sys.executable, *filter(None, loaded)]
        self._changes = self._last_changes()

    def is_current(self) -> bool:
        try:
            return self._last_changes() == self._changes
        except OSError:
            return False

    def has_changed_between(self, start: int, end: int) -> bool:
        return any(start <= change <= end for change in self._changes)

    def _last_changes(self) -> list[int]:
        return [os.stat(path).st_ctime_ns for path in self._paths]
