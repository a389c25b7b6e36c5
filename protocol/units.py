"""Parses and formats durations, sizes and signals as people write them."""

import re
import signal

from sup.protocol.errors import Code, SupError

_NUMBER = r"([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_LONGEST = 100 * 365 * 86400
_SIZE_LETTERS = "bkmgt"


def parse_duration(value: str | float) -> float:
    """Gives seconds, from a number or from text such as `90s`, `5m` or `1h30m`."""
    seconds = -1.0
    if not isinstance(value, str):
        seconds = value
    elif re.fullmatch(_NUMBER, text := value.strip().lower()):
        seconds = float(text)
    else:
        part = _NUMBER + r" ?(ms|[smhdw]) ?"
        if re.fullmatch(f"(?:{part})+", text):
            seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, text))
    if not 0 <= seconds <= _LONGEST:
        raise SupError(Code.INVALID, f"{value!r} is not a duration; write it like 90s, 5m, 2h or 7d")
    return seconds


def parse_size(value: str | int) -> int:
    """Gives bytes, from a number or from text such as `10M`. Multiples are binary."""
    match = re.fullmatch(_NUMBER + r" ?(?:([kmgt])i?)?b?", str(value).strip().lower())
    if not match:
        raise SupError(Code.INVALID, f"{value!r} is not a size; write it like 512K, 10M or 4G")
    return int(float(match[1]) * 1024 ** _SIZE_LETTERS.index(match[2] or "b"))


def parse_signal(value: str | int) -> int:
    text = str(value).strip().upper()
    if text.isdecimal() and len(text) < 4 and int(text) in signal.valid_signals():
        return int(text)
    known = signal.Signals.__members__.get("SIG" + text.removeprefix("SIG"))
    if known is None:
        raise SupError(Code.INVALID, f"{value!r} is not a signal; write it like TERM, SIGHUP or 10")
    return int(known)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIGRTMIN+{number - signal.SIGRTMIN}"


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{round(size, 1):g} {unit}"
        size /= 1024
    return f"{round(size, 1):g} TiB"


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}es" if noun.endswith("s") else f"{count} {noun}s"
