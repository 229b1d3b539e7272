"""The hours of each day in which the ranges of large loads may be read."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from difflib import get_close_matches
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

_DAY = 24 * 60
_TIME = r"(\d{1,2})(?:[:.]?(\d\d)(?::00)?)?(?:\s*([ap])\.?m\b\.?)?"
_WINDOW = re.compile(rf"{_TIME}\s*(?:[-\u2010-\u2015\u2212]|to)\s*{_TIME}(?:[\s,]+\(?([^()]+?)\)?)?", re.IGNORECASE)
_OFFSET = re.compile(r"(?:UTC|GMT)?\s*([+-])(0?\d|1[0-4])(?::?([0-5]\d))?", re.IGNORECASE)
_EXAMPLE = "22:00-06:00 Europe/Oslo"


@dataclass(frozen=True)
class LoadWindow:
    """A window that is open while the zone's clocks show a time from `start` up to `end`, in minutes after midnight.

    So it is an hour shorter or longer on a night when the clocks change.
    """

    start: int
    end: int
    zone: tzinfo

    def __str__(self) -> str:
        return "-".join(f"{minutes // 60:02}:{minutes % 60:02}" for minutes in (self.start, self.end)) + f" {self.zone}"

    def is_open(self, at: datetime) -> bool:
        local = at.astimezone(self.zone)
        minute = local.hour * 60 + local.minute
        return self.start <= minute < self.end if self.start < self.end else not self.end <= minute < self.start

    def next_opening(self, at: datetime) -> datetime:
        """Returns the first whole minute, from that of `at` on, in which the window is open."""
        moment = _minute_of(at)
        while not self.is_open(moment):
            moment += timedelta(minutes=1)
        return moment

    def open_since(self, at: datetime) -> datetime | None:
        """Returns when the window opened, or None if it is closed or never closes."""
        if not self.is_open(at) or self.end - self.start == _DAY:
            return None
        moment = _minute_of(at)
        while self.is_open(earlier := moment - timedelta(minutes=1)):
            moment = earlier
        return moment


def _minute_of(at: datetime) -> datetime:
    # Arithmetic in UTC meets no skipped or repeated hour.
    return at.astimezone(UTC).replace(second=0, microsecond=0)


@lru_cache(maxsize=256)
def parse_window(text: str) -> LoadWindow:
    """Returns the window that a text such as "22:00-06:00 Europe/Oslo" or "10pm to 6am UTC" names."""
    if not (found := _WINDOW.fullmatch(text.strip())):
        raise ValueError(f"{text!r} must be two times of day and a time zone, such as {_EXAMPLE!r}")
    start, end = _minutes(text, *found.group(1, 2, 3)) % _DAY, _minutes(text, *found.group(4, 5, 6))
    if bool(found[3]) != bool(found[6]):
        raise ValueError(f"{text!r} must have am or pm after both times, or after neither")
    if start == end:
        raise ValueError(f"{text!r} begins when it ends. To load at any hour, leave load_window out")
    if not found[7]:
        raise ValueError(f"{text!r} must end with a time zone, such as UTC or Europe/Oslo")
    return LoadWindow(start, end, _zone(found[7].strip()))


def _minutes(text: str, hour: str, minute: str | None, half: str | None) -> int:
    hours, minutes = int(hour), int(minute or 0)
    if minutes > 59 or hours * 60 + minutes > _DAY or (half and not 1 <= hours <= 12):
        raise ValueError(f"{text!r} has {hour}:{minutes:02}{f' {half}m' if half else ''}, which is no time of day")
    return (hours % 12 + 12 * (half.lower() == "p") if half else hours) * 60 + minutes


def _zone(name: str) -> tzinfo:
    if name.upper() in ("UTC", "Z"):
        return UTC
    if offset := _OFFSET.fullmatch(name):
        return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        # Listing the zones opens hundreds of files, so a name that is spelt right does without it.
        known = {zone.casefold(): zone for zone in sorted(available_timezones())}
    typed = name.casefold().replace(" ", "_")
    if typed in known:
        return ZoneInfo(known[typed])
    close = [zone for zone in known if zone.endswith(f"/{typed}")] or get_close_matches(typed, known, 1, 0.8)
    hint = f"Did you mean {known[close[0]]}?" if close else "Use a name such as Europe/Oslo, or UTC"
    raise ValueError(f"{name!r} is not a time zone. {hint}")
