"""Reads the end of a log as plain text."""

from sup.protocol.errors import SupError
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import Frame, StoredLog, tail_reader
from sup.protocol.screen import plain


def last_output(log: StoredLog, lines: int, size: int) -> str:
    """Gives the last lines of both streams, or says why they cannot be read."""
    streams = [Stream.STDOUT, Stream.STDERR]
    try:
        parts = list(tail_reader(log, streams, lines, size).read(streams))
    except (OSError, SupError) as error:
        return f"[the output cannot be read: {error}]"
    data = b"".join(
        part.data if isinstance(part, Frame) else b"\n[output is missing here]\n" for part in parts
    )
    return plain(data.decode(errors="replace"))
