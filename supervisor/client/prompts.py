"""Turns text, files and images into the parts of a prompt."""

import base64
import codecs
import re
from collections.abc import Iterable
from pathlib import Path

from sup.protocol.codec import Json
from sup.protocol.errors import Code, SupError
from sup.protocol.job_checks import check_unicode
from sup.protocol.jobspec import INPUT_LIMIT
from sup.protocol.text import Word
from sup.protocol.units import format_size
from sup.protocol.wire import text_size
from sup.supervisor.client.paths import absolute

_IMAGES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


def as_prompt(text: str) -> str:
    """Checks a prompt's size and its encoding."""
    if text_size(text) > INPUT_LIMIT:
        raise SupError(
            Code.TOO_LARGE, f"a prompt may have at most {format_size(INPUT_LIMIT)}; put the rest in a file"
        )
    return check_unicode(text)


def attach(files: Iterable[Word], room: int) -> list[Json]:
    """Reads the files into content blocks now, so that the agent gets each as it was when the prompt was sent."""
    blocks: list[Json] = []
    for path in map(Path, map(absolute, files)):
        try:
            if not path.is_file():
                raise OSError(0, "not a file" if path.exists() else "no such file")
            with path.open("rb") as file:
                data = file.read(max(room, 0) + 1)
        except OSError as error:
            raise SupError(Code.NOT_FOUND, f"cannot attach {path}: {error.strerror}") from error
        if (room := room - len(data)) < 0:
            break
        if image := _IMAGES.get(path.suffix.lower()):
            encoded = base64.b64encode(data).decode()
            blocks.append(
                {"type": "image", "mimeType": f"image/{image}", "data": encoded, "uri": path.as_uri()}
            )
        elif re.search("[\0\udc80-\udcff]", text := data.decode("utf-8-sig", "surrogateescape")):
            blocks.append({"type": "resource_link", "uri": path.as_uri()})
        else:
            blocks.append({"type": "resource", "resource": {"uri": path.as_uri(), "text": text}})
    if room < 0:
        raise SupError(
            Code.TOO_LARGE,
            f"a prompt with its files may have at most {format_size(INPUT_LIMIT)}; name the file in it instead",
        )
    return blocks


def decode_prompt(data: bytes) -> str:
    """Reads a prompt that was piped in, so that it is the same whichever editor saved it."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise SupError(Code.INVALID, "the prompt is UTF-16 text; save it as UTF-8")
    return check_unicode(data.decode("utf-8-sig", "surrogateescape")).replace("\r\n", "\n")
