"""Spells lines of input as a task would get them from a person."""


def as_typed(data: bytes) -> bytes:
    """Ends each line with what the Enter key sends, as a terminal does for pasted text."""
    return data.replace(b"\r\n", b"\r").replace(b"\n", b"\r")
