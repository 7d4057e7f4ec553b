"""The parser of dates and times, for the schedule, the API, the command line and templates.

dateutil's parser is not used: it inverts the sign of JavaScript's GMT+0200, guesses the order of 03/04/2030,
and fills in missing fields from the current date.
"""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from reprlib import repr as abbreviate
from typing import NamedTuple

from bellwire.common.dates import MAX_YEAR, MIN_YEAR, parse_month, parse_weekday
from bellwire.common.timezones import get_timezone, get_utc_offset, list_abbreviation_offsets
from bellwire.errors import Invalid

MAX_TEXT_LENGTH = 200

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WEEKDAY = r"(?:(?P<weekday>(?:mo|tu|we|th|fr|sa|su)[a-z]*)\.? )?"
_DATE_PATTERNS = [
    re.compile(rf"(?:^| ){_WEEKDAY}{form}(?:$| ?t ?(?=\d)| )")
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[ -](?P<month>[a-z]+)\.?[ -](?P<year>\d{4})",
        r"(?P<month>[a-z]+)\.? (?P<day>\d\d?)(?:st|nd|rd|th)? (?P<year>\d{4})",
    )
]
_AMBIGUOUS_DATE = re.compile(r"(?:^| )\d\d?(?:([-/.])\d\d?\1\d{2,4}|/\d\d?)\b")
_OFFSET = r"(?: ?(?P<utc>z|utc?|gmt))?(?: ?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?)?"
_FRACTION = r"(?:[.,](?P<fraction>\d+))?"
_TIME = re.compile(
    rf"(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d)(?::(?P<second>\d\d){_FRACTION})?)?"
    rf"(?: ?(?P<meridiem>[ap])\.? ?m\.?)?{_OFFSET}"
)
_COMPACT_TIME = re.compile(rf"(?P<hour>\d\d)(?P<minute>\d\d)(?:(?P<second>\d\d){_FRACTION})?{_OFFSET}")
_END_OF_DAY = re.compile(r"24[:.]00(?::00)?(?![\d:.])")
# The range "9:00-10:00" also parses as 9:00 at UTC-10. It counts as an offset only if a space precedes
# the sign and none follows it, or if it has the ISO 8601 form.
_RANGE = re.compile(r"\d\d?(?:[:.]\d\d)?(?: ?[ap]m)? ?- ?\d\d?(?:[:.]\d\d)?(?: ?[ap]m)?")
_SPACED_OFFSET = re.compile(r".* -\d\d?(?::\d\d)?")
_ISO_OFFSET = re.compile(r"\d\d:\d\d-(?:0\d|1[0-2])(?::\d\d)?")
_DAYS_AHEAD = {"today": 0, "tomorrow": 1}
_IGNORED_WORDS = {"at", "@", "on", "of", "the"}

_NUMBER = re.compile(r"-?\d{1,30}(?:\.\d{1,30})?(?:[eE]\+?\d\d?)?", re.ASCII)
_DOTNET_JSON_DATE = re.compile(r"\\?/Date\((-?\d{1,14})(?:[+-]\d{4})?\)\\?/")
# Other lengths are more likely a duration, a date such as 20300702, or .NET ticks.
_UNIX_MICROSECONDS_BY_DIGIT_COUNT = {
    **dict.fromkeys((9, 10), Decimal(1_000_000)),
    **dict.fromkeys((12, 13), Decimal(1000)),
    16: Decimal(1),
    19: Decimal("0.001"),
}
_CLOCK = r"\d\d?:\d\d:\d\d(?:\.\d+)?(?: [ap]m)?"
_NUMERIC_OFFSET = r"[+-]\d\d(?::?\d\d)?"
_ABBREVIATION = r"(?![ap]m\b|utc?\b|gmt\b)[a-z]{3,5}"
# Substitutions that reduce the output of common libraries to a date, a time and one zone designator.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r" m=[+-][\d.]+$", ""),  # Go's monotonic clock reading.
        (r"\[!?[a-z_][\w-]*=[\w-]+\]", ""),  # An RFC 9557 annotation, such as [u-ca=iso8601].
        (rf"({_NUMERIC_OFFSET}|gmt|utc) \(.*\)$", r"\1"),  # The comment of JavaScript and RFC 2822.
        (r"^(\d\d)/([a-z]{3})/(\d{4}):", r"\1 \2 \3 "),  # Common Log Format.
        # The year follows the time in C's asctime, Java's Date, date(1) and git.
        (rf"^([a-z]+ (?:[a-z]+ \d\d?|\d\d? [a-z]+)) ({_CLOCK}(?: \S+)?) (\d{{4}})\b", r"\1 \3 \2"),
        # Go prints the abbreviation after the offset, and Rails before it.
        (rf"({_CLOCK} [+-]\d{{4}}) (?:[a-z]{{3,5}}|{_NUMERIC_OFFSET})$", r"\1"),
        (rf"({_CLOCK}) (?:{_ABBREVIATION}|{_NUMERIC_OFFSET}) ({_NUMERIC_OFFSET})$", r"\1 \2"),
    )
]
_ZONE_NAME_SUFFIX = re.compile(r" ?\[!?([^\[\]]+)\]$| ([a-z]+/[a-z][\w/+-]+)$")
# Seconds are required, because a person who types "9:00 EST" in July usually means EDT.
# RFC 2822 makes them optional.
_ABBREVIATION_SUFFIX = re.compile(
    rf"({_CLOCK}|^[a-z]{{3}}, \d\d? [a-z]{{3}} \d{{4}} \d\d:\d\d) ({_ABBREVIATION})$"
)
_RFC_2822_DATE = re.compile(r"(?:[a-z]{3}, )?\d\d? [a-z]{3} \d{4} ")
# The Philippines and Cuba also use these two abbreviations.
_NORTH_AMERICAN_OFFSETS = {"pst": timedelta(hours=-8), "cdt": timedelta(hours=-5)}


class TimeSyntaxError(Invalid):
    """Text that matches no known format, as opposed to an ambiguous or out-of-range value."""


class ParsedTime(NamedTuple):
    """The components of an `at` value. At most one of the last three fields is set."""

    time_of_day: time | None  # Aware if the input has a UTC offset.
    calendar_date: date | None = None
    days_ahead: int | None = None
    weekday: int | None = None


def parse_time(value: str) -> ParsedTime:
    """Parse an absolute or relative date and time, or raise `Invalid` for the field `at`."""
    if len(text := " ".join(value.lower().split())) > MAX_TEXT_LENGTH:
        raise _build_syntax_error(value)
    if instant := parse_unix_time(value):
        return ParsedTime(instant.timetz(), instant.date())
    text = text.replace("\N{MINUS SIGN}", "-")
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    zone_name = abbreviation = ""
    if match := _ZONE_NAME_SUFFIX.search(text):
        text, zone_name = text[: match.start()], match[1] or match[2]
    elif match := _ABBREVIATION_SUFFIX.search(text):
        text, abbreviation = text[: match.end(1)], match[2]
    else:
        return _parse_components(text, value)

    parsed = _parse_components(text, value)
    if parsed.calendar_date is None or parsed.time_of_day is None:
        raise _build_syntax_error(value)
    if parsed.time_of_day.tzinfo:  # The offset also selects one of the two instants in a DST fold.
        return parsed
    local = datetime.combine(parsed.calendar_date, parsed.time_of_day)
    if zone_name:
        offset = get_utc_offset(local, get_timezone(zone_name, "at"))
    else:
        offset = _resolve_abbreviation(abbreviation, text, local.year)
    return parsed._replace(time_of_day=parsed.time_of_day.replace(tzinfo=timezone(offset)))


def parse_unix_time(value: str) -> datetime | None:
    """Parse Unix time, whose digit count determines its unit. Return None for any other `value`."""
    if match := _DOTNET_JSON_DATE.fullmatch(text := value.strip()):
        return _EPOCH + timedelta(milliseconds=int(match[1])) if abs(int(match[1])) < 5e13 else None
    if not _NUMBER.fullmatch(text):
        return None
    unit = _UNIX_MICROSECONDS_BY_DIGIT_COUNT.get(Decimal(text).adjusted() + 1)
    return _EPOCH + timedelta(microseconds=int(Decimal(text) * unit)) if unit else None


def _resolve_abbreviation(abbreviation: str, text: str, year: int) -> timedelta:
    """Return the UTC offset of `abbreviation`, which followed the date and time `text`."""
    if abbreviation == "cst" and _RFC_2822_DATE.match(text):
        return timedelta(hours=-6)
    if abbreviation in _NORTH_AMERICAN_OFFSETS:
        return _NORTH_AMERICAN_OFFSETS[abbreviation]
    offsets = list_abbreviation_offsets(year).get(abbreviation, set())
    if len(offsets) != 1:
        problem = "is ambiguous" if offsets else "is unknown"
        raise Invalid(
            "at", f"the zone abbreviation {abbreviation.upper()!r} {problem}; use an offset such as +02:00"
        )
    return next(iter(offsets))


def _parse_components(text: str, value: str) -> ParsedTime:
    """Parse `text`, which is the normalized form of the input `value`."""
    # A comma separates words, except in a fraction of a second.
    words = re.sub(r"(?<!:\d\d:\d\d)(?<!\d{6}),|,(?!\d)", " ", text).split()
    text = " ".join(word for word in words if word not in _IGNORED_WORDS)
    if not text or len(text) > 100:
        raise _build_syntax_error(value)
    if _AMBIGUOUS_DATE.search(text):
        raise _build_ambiguity_error(value, "day and month order varies; write it like 2030-04-03")
    try:
        parsed = _parse_with_date(text) or _parse_without_date(text)
    except ValueError as error:
        raise Invalid("at", f"{abbreviate(value)} is not a valid date and time: {error}") from None
    if parsed is None:
        raise _build_syntax_error(value)
    if "midnight" in words and parsed != ParsedTime(parsed.time_of_day):
        raise _build_ambiguity_error(value, "write 0:00 for the start of that day, or 24:00 for its end")
    return parsed


def _parse_with_date(text: str) -> ParsedTime | None:
    for pattern in _DATE_PATTERNS:
        if (match := pattern.search(text)) and (calendar_date := _build_date(match)):
            time_text = f"{text[: match.start()]} {text[match.end() :]}".strip()
            if not time_text:
                return ParsedTime(None, calendar_date)
            time_of_day, day_offset = _parse_time_of_day(time_text, has_date=True)
            return ParsedTime(time_of_day, calendar_date + timedelta(day_offset)) if time_of_day else None
    return None


def _parse_without_date(text: str) -> ParsedTime | None:
    words = text.split()
    for word, other_words in (words[0], words[1:]), (words[-1], words[:-1]):
        days_ahead, weekday = _DAYS_AHEAD.get(word), parse_weekday(word)
        if days_ahead is None and weekday is None:
            continue
        time_of_day, day_offset = _parse_time_of_day(" ".join(other_words))
        if other_words and not time_of_day:
            return None
        if weekday is not None:
            return ParsedTime(time_of_day, weekday=(weekday + day_offset) % 7)
        return ParsedTime(time_of_day, days_ahead=_DAYS_AHEAD[word] + day_offset)
    time_of_day, _ = _parse_time_of_day(text)
    return ParsedTime(time_of_day) if time_of_day else None


def _build_date(match: re.Match[str]) -> date | None:
    month = int(match["month"]) if match["month"].isdigit() else parse_month(match["month"])
    if month is None:
        return None
    if not MIN_YEAR <= int(match["year"]) <= MAX_YEAR:
        raise Invalid("at", f"the year must be {MIN_YEAR} to {MAX_YEAR}, not {match['year']}")
    calendar_date = date(int(match["year"]), month, int(match["day"]))
    if match["weekday"] and parse_weekday(match["weekday"]) != calendar_date.weekday():
        raise Invalid("at", f"{calendar_date} is a {calendar_date:%A}, not {abbreviate(match['weekday'])}")
    return calendar_date


def _parse_time_of_day(text: str, has_date: bool = False) -> tuple[time | None, int]:
    """Return the time of day and a day offset, which is 1 for 24:00 and otherwise 0."""
    text = re.sub(r"(?:12(?::00)? ?)?(?:noon|midday)", "12:00", text)
    text = re.sub(r"(?:12(?::00)? ?)?midnight", "0:00", text)
    has_offset = _SPACED_OFFSET.fullmatch(text) or (has_date and _ISO_OFFSET.fullmatch(text))
    if _RANGE.fullmatch(text) and not has_offset:
        raise _build_ambiguity_error(
            text, 'specify one time, not a range, or write its offset like "9:00 UTC-5"'
        )
    day_offset = 0
    if _END_OF_DAY.match(text):
        text, day_offset = f"00{text[2:]}", 1
    match = _TIME.fullmatch(text) or (_COMPACT_TIME.fullmatch(text) if has_date else None)
    return _build_time(match) if match else None, day_offset


def _build_time(match: re.Match[str]) -> time:
    parts = match.groupdict()
    hour, meridiem = int(parts["hour"]), parts.get("meridiem")
    if not meridiem and not parts["minute"]:
        raise _build_ambiguity_error(match[0], "write a time like 9am or 21:00, or specify seconds as `in`")
    if meridiem:
        if not 1 <= hour <= 12:
            raise ValueError("with am or pm the hour must be 1 to 12")
        hour = hour % 12 + (12 if meridiem == "p" else 0)
    offset = None
    if parts["sign"] or parts["utc"]:
        if int(parts["hours"] or 0) > 23:
            raise ValueError("an offset must be less than 24 hours")
        magnitude = timedelta(hours=int(parts["hours"] or 0), minutes=int(parts["minutes"] or 0))
        offset = timezone(-magnitude if parts["sign"] == "-" else magnitude)
    microsecond = int((parts["fraction"] or "")[:6].ljust(6, "0"))
    return time(hour, int(parts["minute"] or 0), int(parts["second"] or 0), microsecond, offset)


def _build_ambiguity_error(value: str, fix: str) -> Invalid:
    return Invalid("at", f"{abbreviate(value)} is ambiguous: {fix}")


def _build_syntax_error(value: str) -> Invalid:
    text = value.lower()
    if any(map(parse_month, re.findall("[a-z]+", text))) and not re.search(r"\d{4}", text):
        fix = 'a date needs its year, as in "8 March 2030 9am"'
    elif re.search(r"\b(?:next|this|last)\b", text):
        fix = 'specify a date, or a weekday alone, as in "Mon 9am"'
    elif re.search(r"[a-z]/[a-z]|\b(?:[a-z][sde]t|[a-z]e[sd]t)\b", text):  # Such as EST or CEST.
        fix = "specify the zone in `time_zone`, as a name such as Europe/Berlin"
    else:
        fix = 'write it like "2030-03-08 9:00", "2030-03-08T09:00:00Z", "9am" or "21:30"'
        fix += ", or specify a duration as `in`"
    return TimeSyntaxError("at", f"cannot parse {abbreviate(value)} as a time; {fix}")
