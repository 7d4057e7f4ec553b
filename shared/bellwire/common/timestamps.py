"""Parsing and formatting of timestamps."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated

from pydantic import PlainSerializer, WithJsonSchema

from bellwire.common.time_parser import MAX_TEXT_LENGTH, TimeSyntaxError, parse_time, parse_unix_time
from bellwire.errors import Invalid

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# A query string decodes the + of an offset as a space.
_SPACE_BEFORE_OFFSET = re.compile(r"^(\d{4}\S+ ?\S*:\d\d(?:\.\d+)?) {1,2}(\d\d(?::?\d\d)?)$")


class TimestampSyntaxError(ValueError):
    """The text is not a date or a time in any accepted form."""


def parse_timestamp(text: str) -> datetime:
    """Parse `text` like `parse_date_or_timestamp`, but return a date as its naive midnight."""
    parsed = parse_date_or_timestamp(text)
    return parsed if isinstance(parsed, datetime) else datetime.combine(parsed, time())


def parse_instant(text: str) -> datetime:
    """Parse `text`, which must have a time zone, to UTC. Raise TimestampSyntaxError or another ValueError."""
    timestamp = parse_timestamp(text)
    if timestamp.tzinfo is None:
        raise ValueError(f"{text!r:.60} has no time zone; end it with Z or an offset such as +02:00")
    try:
        return timestamp.astimezone(UTC)
    except OverflowError:
        raise ValueError(f"{text!r:.60} is outside the years 1 to 9999 in UTC") from None


def parse_date_or_timestamp(text: str) -> date | datetime:
    """Parse any absolute form that `parse_time` accepts, or raise ValueError. Without a zone it is naive."""
    text = text.strip()
    # This comes first, because fromisoformat() reads 1909101800000 as a time in the year 1909.
    if instant := parse_unix_time(text):
        return instant
    if len(text) <= MAX_TEXT_LENGTH and not text[:9].isdigit():
        text = _SPACE_BEFORE_OFFSET.sub(r"\1+\2", text)
        with suppress(ValueError):  # The fast path.
            return (date if len(text) <= len("2030-01-31") else datetime).fromisoformat(text.upper())
    try:
        time_of_day, calendar_date, *_ = parse_time(text)
    except TimeSyntaxError:
        time_of_day = calendar_date = None
    except Invalid as error:
        if not text.isdigit():
            raise TimestampSyntaxError(error.message) from None
        time_of_day = calendar_date = None
    if calendar_date is None:
        raise TimestampSyntaxError(
            f"{text!r:.60} is not a date and time; use the form 2030-01-31T09:00:00Z, or Unix time"
        )
    return calendar_date if time_of_day is None else datetime.combine(calendar_date, time_of_day)


def extend_to_millisecond_end(instant: datetime) -> datetime:
    """Return the latest stored instant that `instant` can denote.

    Postgres stores microseconds and a JavaScript Date truncates them, so an instant on a millisecond
    boundary denotes that whole millisecond. Any other instant is exact.
    """
    return instant if instant.microsecond % 1000 else instant + timedelta(microseconds=999)


def format_timestamp(instant: datetime) -> str:
    """Format `instant` in UTC with a Z suffix, omitting the fraction on a whole second."""
    return instant.astimezone(UTC).isoformat().replace("+00:00", "Z")


Timestamp = Annotated[
    datetime, PlainSerializer(format_timestamp), WithJsonSchema({"type": "string", "format": "date-time"})
]
