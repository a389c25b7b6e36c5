"""Reads the time at which a task is to start, by the caller's wall clock."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from sup.protocol.errors import Code, SupError
from sup.protocol.text import shortened
from sup.protocol.units import parse_duration

_FORMS = "write it like 02:00, '2027-01-05 09:00' or +3h"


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
        return now + parse_duration(text[1:])
    if found := re.fullmatch(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?", text):
        hour, minute, second = (int(part or 0) for part in found.groups())
        today = datetime.fromtimestamp(now).replace(hour=hour, minute=minute, second=second, microsecond=0)
        # A day is added on the calendar, since one on which the clocks change has 23 or 25 hours.
        return (today if today.timestamp() > now else today + timedelta(days=1)).timestamp()
    if not re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
        raise ValueError(text)
    return datetime.fromisoformat(re.sub(r"\s+([0-9]):", r" 0\1:", text.upper())).timestamp()
