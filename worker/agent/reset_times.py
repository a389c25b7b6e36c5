"""Reads the time at which a rate limit ends from an agent's error, and words it for the user."""

import contextlib
import re
from datetime import datetime, timedelta, tzinfo

_FIELD = re.compile(
    r'resets?_?at"?\s*[:=]\s*"?(\d{10}(?:\d{3})?|\d{4}-[\d\-T:.+Z]+)|\|(\d{10})\b', re.IGNORECASE
)
_SECONDS = re.compile(
    r'(?:retry[-_ ]after|resets_in_seconds)"?\s*[:=]\s*"?(\d{1,9}(?:\.\d+)?)\b', re.IGNORECASE
)
_PART = r"(\d{1,9}(?:\.\d+)?) ?(ms|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)(?![a-z])"
_DELAY = re.compile(rf"(?:again|retry|resets?) (?:in|after) ((?:{_PART}(?:,? and |,? )?)+)", re.IGNORECASE)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = re.compile(
    rf"(?:resets?|again) (?:at |on )?(?:(?P<month>{'|'.join(_MONTHS)})[a-z]* (?P<day>\d\d?)[a-z]*,? "
    r"(?:(?P<year>\d{4}),? )?(?:at )?)?(?P<hour>\d\d?)(?=:| ?[ap]m)(?::(?P<minute>\d\d))?\s?(?P<half>[ap]m)?"
    r"(?: \((?P<zone>[\w/+-]+)\))?",
    re.IGNORECASE,
)
# A time of day that has only just gone by is not tomorrow's, since agents cut off its seconds and clocks differ.
_JUST_PAST = timedelta(minutes=10)


def reset_time(error: str, now: float, zone: str | None) -> float | None:
    """Gives the time by which the limit is over, in seconds since the epoch. `zone` is the agent's `TZ`."""
    with contextlib.suppress(ValueError, OverflowError):
        if found := _FIELD.search(error):
            value = found[1] or found[2]
            return float(value[:10]) if value.isdecimal() else datetime.fromisoformat(value).timestamp()
        if found := _SECONDS.search(error):
            return now + float(found[1])
        if found := _DELAY.search(error):
            return now + sum(_seconds(*part) for part in re.findall(_PART, found[1].lower()))
        if found := _CLOCK.search(error):
            return _on_the_clock(found, now, zone)
    return None


def _seconds(number: str, unit: str) -> float:
    return float(number) * (0.001 if unit.startswith(("ms", "mil")) else _UNITS[unit[0]])


def _on_the_clock(found: re.Match[str], now: float, own_zone: str | None) -> float | None:
    zone = _zone(found["zone"] or own_zone)
    if found["zone"] and not zone:
        return None
    hour, half = int(found["hour"]), (found["half"] or "").lower()
    hour = hour % 12 + 12 * (half == "pm") if half else hour
    present = datetime.fromtimestamp(now, zone)
    named = present.replace(hour=hour, minute=int(found["minute"] or 0), second=59, microsecond=0)
    if month := found["month"]:
        number = _MONTHS.index(month.lower()) + 1
        year = int(found["year"] or present.year + (number < present.month - 1))
        return named.replace(year=year, month=number, day=int(found["day"])).timestamp()
    days = (named + timedelta(days=count) for count in (-1, 0, 1))
    return next(day for day in days if day > present - _JUST_PAST).timestamp()


def _zone(name: str | None) -> tzinfo | None:
    """Gives None, which stands for this machine's zone, unless it knows the name."""
    if name:
        import zoneinfo  # Few workers need it, and it takes much memory.

        with contextlib.suppress(ValueError, OSError, zoneinfo.ZoneInfoNotFoundError):
            return zoneinfo.ZoneInfo(name.removeprefix(":"))
    return None


def clock_words(seconds: float, now: float, zone: str | None) -> str:
    """Words a time as the agent's caller would read it, as exactly as its distance calls for."""
    away = seconds - now
    form = "%H:%M:%S" if away < 600 else "%H:%M" if away < 86400 else "%Y-%m-%d %H:%M"
    return datetime.fromtimestamp(seconds).astimezone(_zone(zone)).strftime(f"{form} %Z")
