"""Parses and formats durations, times of day, sizes and signals as people write them."""

import re
import signal
from dataclasses import dataclass
from datetime import datetime, timedelta

from sup.protocol.errors import Code, SupError
from sup.protocol.text import shortened

_NUMBER = r"([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)"
_SECONDS = {
    unit: seconds
    for seconds, units in {
        0.001: "ms msec msecs millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w wk wks week weeks",
    }.items()
    for unit in units.split()
}
_DURATION_PART = _NUMBER + r" ?([a-z]+),? ?(?:and )?"
# The days in front are written as Slurm and ps write them.
_CLOCK = r"(?:([0-9]{1,9})-)?([0-9]{1,9}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)"
# Python alone would read 09.30 as nine o'clock and a fraction of a second, and 09-15 as nine o'clock in a zone.
_DATE_AND_TIME = (
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
    r"(?:[T _](?:[0-9]{2}Z?|[0-9]{2}:?[0-9]{2}(?::?[0-9]{2}(?:[.,][0-9]+)?)? ?(?:Z|[+-][0-9:]+)?))?"
)
_LONGEST = 100 * 365 * 86400
_SIZE = _NUMBER + r" ?(?:([kmgt])i?b?|(kilo|kibi|mega|mebi|giga|gibi|tera|tebi)bytes?|(meg|gig)s?|b|bytes?)?"
_SIZE_LETTERS = "bkmgt"
_LONGEST_TEXT = 100
_FORMS = "write it like 02:00, '2027-01-05 09:00' or +3h"


def _refusal(value: object, problem: str) -> SupError:
    return SupError(Code.INVALID, f"{shortened(repr(value), _LONGEST_TEXT)} {problem}")


def _normal_form(value: object) -> str:
    """Gives the text in lower case with single spaces, or nothing if it is too long to be a quantity."""
    text = str(value).strip()
    return " ".join(text.lower().split()) if len(text) <= _LONGEST_TEXT else ""


def parse_duration(value: str | float) -> float:
    """Gives seconds, from a number or from text such as `90s`, `1h30m`, `2 hours` or `1:30:00`."""
    seconds = _seconds_in(_normal_form(value)) if isinstance(value, str) else value
    if seconds is None or not seconds >= 0:
        raise _refusal(value, _fault_in_duration(_normal_form(value)))
    if seconds > _LONGEST:
        raise _refusal(value, "is too long a duration; give at most 36500d")
    return seconds


def _seconds_in(text: str) -> float | None:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if clock := re.fullmatch(_CLOCK, text):
        days, hours, minutes, seconds = map(float, clock.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    parts = re.findall(_DURATION_PART, text)
    if re.fullmatch(f"(?:{_DURATION_PART})+", text) and all(unit in _SECONDS for _, unit in parts):
        return sum(float(count) * _SECONDS[unit] for count, unit in parts)
    return None


def _fault_in_duration(text: str) -> str:
    if clock := re.fullmatch(r"([0-9]+):([0-9]{2})", text):
        first, second = map(int, clock.groups())
        return f"is ambiguous; write {first}h{second}m for hours, or {first}m{second}s for minutes"
    if re.search(r"[0-9] ?(mos?|mons?|months?|y|yrs?|years?)(?![a-z])", text):
        return "has no fixed length; write months and years in days, like 30d or 365d"
    if re.search(r"[0-9],[0-9]", text):
        return "is ambiguous; write a fraction with a point, like 1.5h, and thousands with no comma"
    if re.fullmatch(f"(?:{_DURATION_PART})+[0-9]+", text) and not re.search("[0-9]e[0-9]", text):
        return "is not a duration; give every number a unit, like 1h30m"
    return "is not a duration; write it like 90s, 5m, 2h or 7d"


def parse_age(value: str | float) -> float:
    """Does what `parse_duration` does for a distance from now, where a capital M may well mean months."""
    seconds = parse_duration(value)
    # After another unit, or before seconds, it can only be minutes.
    if months := re.fullmatch(_NUMBER + r"\s*M(?![A-Za-z])(?!.*[0-9]\s*[sS]).*", str(value).strip()):
        count = float(months[1])
        raise _refusal(value, f"is ambiguous; write {count:g}m for minutes, or {30 * count:g}d for months")
    return seconds


def parse_size(value: str | int) -> int:
    """Gives bytes, from a number or from text such as `10M` or `2 gigabytes`. Multiples are binary."""
    text = _normal_form(value)
    match = re.fullmatch(_SIZE, text)
    if not match and re.search(r"[0-9],[0-9]", text):
        raise _refusal(
            value, "is ambiguous; write a fraction with a point, like 1.5G, and thousands with no comma"
        )
    if not match:
        raise _refusal(value, "is not a size; write it like 512K, 10M or 4G")
    unit = match[2] or match[3] or match[4] or "b"
    size = float(match[1]) * 1024 ** _SIZE_LETTERS.index(unit[0])
    if 0 < size < 1:  # Rounded down to 0, it would mean no limit.
        raise _refusal(value, "is less than a byte; write it with a unit, like 512K, 0.5M or 4G")
    return int(size)


def parse_signal(value: str | int) -> int:
    text = str(value).strip().upper()
    if text.isdecimal() and len(text) < 4 and int(text) in signal.valid_signals():
        return int(text)
    known = signal.Signals.__members__.get("SIG" + text.removeprefix("SIG"))
    if known is None:
        raise _refusal(value, "is not a signal; write it like TERM, SIGHUP or 10")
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


def format_exact_duration(seconds: float) -> str:
    """Writes a duration that somebody chose, such as a limit, with no part of it left out."""
    minutes, rest = divmod(round(seconds, 6), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = zip((days, hours, minutes, round(rest, 6)), "dhms", strict=True)
    return "".join(f"{count:g}{unit}" for count, unit in parts if count) or "0s"


Duration = str | float


def optional_duration(duration: Duration | None) -> float | None:
    return None if duration is None else parse_duration(duration)


@dataclass(frozen=True)
class Moment:
    """Holds a time in seconds since the epoch, and as the caller's clock shows it, whatever the supervisor's zone."""

    seconds: float
    words: str


def parse_moment(value: str | datetime | timedelta, now: float) -> Moment:
    """Reads a time of day, which means the next one, a date with a time, or a delay from now."""
    try:
        seconds = _seconds_of(value, now)
        local = datetime.fromtimestamp(seconds).astimezone()
    except (ValueError, OverflowError, OSError) as error:
        raise SupError(Code.INVALID, f"{shortened(str(value), 60)!r} is not a time; {_FORMS}") from error
    words = local.strftime("%Y-%m-%d %H:%M:%S %Z").replace(":00 ", " ")
    if seconds < now:
        raise SupError(Code.INVALID, f"{words} has passed; give a later time, or leave --at out to start now")
    return Moment(seconds, words)


def _seconds_of(value: str | datetime | timedelta, now: float) -> float:
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, timedelta):  # As text, an hour's delay would be taken for one o'clock.
        return now + value.total_seconds()
    text = str(value).strip()
    if text.startswith("+"):
        return now + parse_age(text[1:])
    if found := re.fullmatch(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?", text):
        hour, minute, second = (int(part or 0) for part in found.groups())
        today = datetime.fromtimestamp(now).replace(hour=hour, minute=minute, second=second, microsecond=0)
        # A day is added on the calendar, since one on which the clocks change has 23 or 25 hours.
        return (today if today.timestamp() > now else today + timedelta(days=1)).timestamp()
    text = re.sub(r"\s+([0-9]):", r" 0\1:", text.upper())
    if not re.fullmatch(_DATE_AND_TIME, text):
        raise ValueError(text)
    return datetime.fromisoformat(text).timestamp()


def format_dollars(amount: float) -> str:
    """Writes cents, and as many more places as the amount needs."""
    whole, _, places = f"{amount:.6f}".partition(".")
    return f"{whole}.{places.rstrip('0'):0<2} USD"
