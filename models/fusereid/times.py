"""Reading a moment in time, without guessing."""

import re
from datetime import UTC, datetime

_NUMBER = re.compile(r"\d+(\.\d+)?", re.ASCII)
# Outside 1973 to 2286, a number is more likely a date such as 20260301, a frame number or milliseconds.
_EPOCH_SECONDS = (1e8, 1e10)
_CALENDAR = (-62_135_596_800, 253_402_300_799)


def parse_time(text: str) -> datetime:
    """Read ISO 8601 with a zone, or seconds since 1970. Anything else is a ValueError that says why."""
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
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text[:40]!r} is neither ISO 8601, such as 2026-03-01T14:30:00Z, nor seconds since 1970 "
            "(in a URL, write + as %2B)"
        ) from None
    raise ValueError(f"{text!r} is ambiguous: give a time of day and a zone, such as T14:30:00Z or +01:00")


def moment(seconds: float) -> datetime:
    """From seconds since 1970. Rounding can carry the first and last instants of the calendar off it."""
    return datetime.fromtimestamp(min(max(seconds, _CALENDAR[0]), _CALENDAR[1]), UTC)
