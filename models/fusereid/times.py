"""Reading a moment in time, without guessing."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

_NUMBER = re.compile(r"\d+(\.\d+)?", re.ASCII)
# Outside 1973 to 2286, a number is more likely a date such as 20260301, a frame number or milliseconds.
_EPOCH_SECONDS = (1e8, 1e10)
_CALENDAR = (-62_135_596_800, 253_402_300_799)
_TIME_OF_DAY = re.compile(r"\d[Tt ]\d")
_OFFSET = re.compile(r"(?:utc|gmt|\(z(?=\))|\((?=[+-]))\s*(?:([+-])\s*([01]?\d)(?::?([0-5]\d))?)?", re.IGNORECASE)


def parse_time(text: str, zone: tzinfo | None = None) -> datetime:
    """Read ISO 8601, or seconds since 1970. Anything else is a ValueError that says why.

    `zone` is for a time that gives none of its own.
    """
    text = text.strip()
    if _NUMBER.fullmatch(text):
        if not _EPOCH_SECONDS[0] <= float(text) < _EPOCH_SECONDS[1]:
            raise ValueError(
                f"{text[:40]!r} is not plausible as seconds since 1970; "
                "divide milliseconds by 1000, or write 2026-03-01T14:30:00Z"
            )
        return datetime.fromtimestamp(float(text), UTC)
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo is not None:
            return moment.astimezone(UTC)
        zoned = zone is not None and _TIME_OF_DAY.search(text)
        readings = {moment.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1) if zoned}
    except ValueError, OverflowError:
        raise ValueError(
            f"{text[:40]!r} is neither ISO 8601, such as 2026-03-01T14:30:00Z, nor seconds since 1970 "
            "(in a URL, write + as %2B)"
        ) from None
    if len(readings) > 1:
        raise ValueError(f"{text!r} is ambiguous: the clocks of {zone} changed then, so add an offset such as +01:00")
    if not readings:
        raise ValueError(f"{text!r} is ambiguous: give a time of day and a zone, such as T14:30:00Z or +01:00")
    return readings.pop()


def split_zone(heading: str) -> tuple[str, tzinfo | None]:
    """Take the zone out of a heading such as `Time (UTC+1)`. Abbreviations such as CST name several, and stay."""
    if (place := re.search(r"[A-Z]\w+(/[\w+-]+)+", heading)) and place[0] in available_timezones():
        return heading.replace(place[0], ""), ZoneInfo(place[0])
    if (offset := _OFFSET.search(heading)) and not re.search(r"\d", rest := heading.replace(offset[0], " ")):
        sign, hours, minutes = offset.groups("0")
        return rest, timezone(timedelta(hours=int(hours), minutes=int(minutes)) * (-1 if sign == "-" else 1))
    return heading, None


def moment(seconds: float) -> datetime:
    """From seconds since 1970. Rounding can carry the first and last instants of the calendar off it."""
    return datetime.fromtimestamp(min(max(seconds, _CALENDAR[0]), _CALENDAR[1]), UTC)
