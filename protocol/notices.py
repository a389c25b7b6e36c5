"""Tells the user what is worth knowing but is no error, through whichever front end is listening."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from sup.protocol.text import one_line

LOGGER = "sup"
_collected = ContextVar[list[str] | None]("collected", default=None)


@contextlib.contextmanager
def collected_notices() -> Iterator[list[str]]:
    """Keeps this thread's notices for a reader who does not see this process's stderr."""
    notices: list[str] = []
    token = _collected.set(notices)
    try:
        yield notices
    finally:
        _collected.reset(token)


def tell_user(sentence: str) -> None:
    if (notices := _collected.get()) is not None:
        notices.append(sentence)
        return
    import logging  # Few commands ever get here, and each would pay for the import.

    # Unless the program has set up logging, this goes to stderr as it stands.
    logging.getLogger(LOGGER).warning("sup: %s", one_line(sentence))
