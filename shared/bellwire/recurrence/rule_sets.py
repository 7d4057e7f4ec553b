"""An RRULE together with its iCalendar DTSTART, RDATE and EXDATE lines.

Importing icalendar takes about half a second. Stored rules are in the canonical form that `format_text`
writes, so loading and firing them never imports it.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from reprlib import repr as abbreviate
from typing import NamedTuple
from zoneinfo import ZoneInfo

from bellwire.common.dates import MAX_YEAR, MIN_YEAR
from bellwire.common.timezones import get_timezone, to_local
from bellwire.errors import Invalid

RRULE_FIELD = "repeat.rule"
MAX_RULE_LENGTH = 1000
MAX_DATE_COUNT = 500
MAX_CALENDAR_LENGTH = 50_000  # Fits MAX_DATE_COUNT lines that each have a TZID.

_CALENDAR_PROPERTY = re.compile(r"DTSTART ?[:;=]|(?:BEGIN|RDATE|EXDATE|EXRULE) ?[:;]", re.IGNORECASE)
_CANONICAL_LINE = re.compile(
    r'(DTSTART|RDATE|EXDATE)(?:;VALUE=DATE|;TZID=("[^"]+"|[\w/+-]+))?:([0-9TZ,]+)|(RRULE)():([A-Z0-9=;,+-]+)'
)
# A single-line text input replaces line breaks with spaces, or removes them.
_PROPERTY_START = re.compile(r"(?=(?:DTSTART|RRULE|RDATE|EXDATE|EXRULE)[:;])", re.IGNORECASE)
_DTSTART_PART = re.compile(r"\b(DTSTART|TZID)=([\w/+-]+)(?:;|$)", re.IGNORECASE)
_DATE_VALUE = re.compile(r"\d{4}-?\d\d-?\d\d(T\d\d:?\d\d:?\d\d(?:\.0+)?(Z)?)?")
_EVENT_COMPONENTS = ("VEVENT", "VTODO")


class _Property(NamedTuple):
    name: str
    zone_id: str | None
    value: str


class RuleSet(NamedTuple):
    """Each date is a whole day, a naive local time, or an aware time whose `tzinfo` is a `ZoneInfo`."""

    rule: str  # Empty if only `start` and `added` define the occurrences.
    start: date | None = None
    added: tuple[date, ...] = ()
    excluded: tuple[date, ...] = ()

    @property
    def zone(self) -> ZoneInfo | None:
        """The time zone of DTSTART, in which the rule is evaluated."""
        return _get_value_zone(self.start)

    def convert_to_local_times(self, zone: ZoneInfo) -> "RuleSet":
        """Replace each aware time with its naive local time in `zone`."""

        def convert_value(value: date) -> date:
            return to_local(value, zone) if isinstance(value, datetime) and value.tzinfo else value

        return RuleSet(
            self.rule,
            self.start and convert_value(self.start),
            tuple(map(convert_value, self.added)),
            tuple(map(convert_value, self.excluded)),
        )

    def format_text(self) -> str:
        if not (self.start or self.added or self.excluded):
            return self.rule
        lines = [
            *_format_lines("DTSTART", (self.start,) if self.start else ()),
            *([f"RRULE:{self.rule}"] if self.rule else []),
            *_format_lines("RDATE", self.added),
            *_format_lines("EXDATE", self.excluded),
        ]
        return "\n".join(lines)


@lru_cache(maxsize=4096)
def parse_rule_set(text: str) -> RuleSet:
    """Parse a bare RRULE, iCalendar lines or a calendar file with one event, or raise `Invalid`."""
    if not _CALENDAR_PROPERTY.search(text):
        return RuleSet(_normalize_rule(text))
    rules: list[str] = []
    dates: dict[str, list[date]] = {"DTSTART": [], "RDATE": [], "EXDATE": []}
    for name, zone_id, value in _match_canonical_lines(text) or _parse_calendar_lines(text):
        if name == "RRULE":
            rules.append(_normalize_rule(value))
        elif name == "EXRULE":
            raise Invalid(RRULE_FIELD, "EXRULE was removed in RFC 5545; list the dates in EXDATE")
        elif name in dates:
            dates[name] += [_parse_date(name, zone_id, item) for item in value.split(",") if item.strip()]
    starts, added, excluded = dates.values()
    if len(rules) > 1 or len(starts) > 1:
        name = "RRULE" if len(rules) > 1 else "DTSTART"
        raise Invalid(RRULE_FIELD, f"specify one {name}; create a separate entry for each event")
    if not any(rules) and not added:
        raise Invalid(
            RRULE_FIELD, "has no RRULE or RDATE; for a single occurrence, omit `repeat` and set `at`"
        )
    if (date_count := len(added) + len(excluded)) > MAX_DATE_COUNT:
        raise Invalid(
            RRULE_FIELD, f"has {date_count:,} RDATE and EXDATE values; the maximum is {MAX_DATE_COUNT}"
        )
    return RuleSet("".join(rules), next(iter(starts), None), tuple(added), tuple(excluded))


def _normalize_rule(rule: str) -> str:
    """Normalize case and separators. Keep a space within a value, so that BYHOUR=1 2 is rejected."""
    rule = re.sub(r"\r?\n[ \t](?!\s)", "", rule)  # Unfold iCalendar continuation lines.
    rule = re.sub(r" ?([;,=:]) ?", r"\1", " ".join(rule.upper().split()))
    rule = re.sub(r" (?=[A-Z]+[=:])", ";", rule).removeprefix("RRULE:").strip(";")
    if len(rule) > MAX_RULE_LENGTH:
        raise Invalid(
            RRULE_FIELD, f"the RRULE has {len(rule):,} characters; the maximum is {MAX_RULE_LENGTH:,}"
        )
    return rule


def _match_canonical_lines(text: str) -> list[_Property] | None:
    properties = []
    for line in text.split("\n"):
        if not (match := _CANONICAL_LINE.fullmatch(line)):
            return None
        name, zone_id, value = match.groups()[3:] if match[4] else match.groups()[:3]
        properties.append(_Property(name, zone_id and zone_id.strip('"'), value))
    return properties


def _parse_calendar_lines(text: str) -> Iterator[_Property]:
    """Yield the properties of the event, but not those of a VTIMEZONE or a VALARM."""
    from icalendar.parser import Contentlines

    text = text.lstrip("\ufeff").strip()
    if "BEGIN:" not in text.upper():
        text = _restore_lines(text)
    components: list[str] = []
    lines = Contentlines.from_ical(text)  # type: ignore[no-untyped-call]
    for line in (line for line in lines if line.strip()):
        try:
            name, parameters, value = line.parts()
        except ValueError:
            raise Invalid(RRULE_FIELD, f"{abbreviate(str(line))} is not an iCalendar line") from None
        name, zone_id = name.upper(), parameters.get("TZID")
        if name == "BEGIN":
            components.append(value.strip().upper())
        elif name == "END":
            del components[-1:]
        elif not components or components[-1] in _EVENT_COMPONENTS:
            if not components and name.startswith(("R", "EX")) and not _PROPERTY_START.match(f"{name}:"):
                raise Invalid(RRULE_FIELD, f"{abbreviate(name)} is not supported; use RRULE, RDATE or EXDATE")
            yield _Property(name, zone_id and str(zone_id), value)


def _restore_lines(text: str) -> str:
    """Put each property on its own line, and give a bare rule its RRULE name."""
    text = re.sub(r"\r?\n[ \t](?!\s)", "", text).replace("\\n", "\n")
    # Older versions of rrule.js print the start as a rule part: FREQ=DAILY;DTSTART=20300702T073000Z.
    if "DTSTART=" in text.upper():
        parts = {name.upper(): value for name, value in _DTSTART_PART.findall(text)}
        parameter = f";TZID={parts['TZID']}" if "TZID" in parts else ""
        text = f"DTSTART{parameter}:{parts.get('DTSTART', '')}\n{_DTSTART_PART.sub('', text)}"
    lines = (line.strip().rstrip(";") for line in _PROPERTY_START.sub("\n", text).splitlines())
    return "\n".join(f"RRULE:{line}" if re.match(r"\w+ ?=", line) else line for line in lines)


def _parse_date(name: str, zone_id: str | None, text: str) -> date:
    text = text.partition("/")[0].strip().upper()  # An occurrence is at the start of a PERIOD value.
    if (match := _DATE_VALUE.fullmatch(text)) and MIN_YEAR <= int(text[:4]) <= MAX_YEAR:
        with suppress(ValueError):
            if not match[1]:
                return date.fromisoformat(text)
            zone_id = "UTC" if match[2] else zone_id
            return datetime.fromisoformat(text).replace(tzinfo=_resolve_zone_id(zone_id) if zone_id else None)
    raise Invalid(
        RRULE_FIELD,
        f"{name} must be like 20300702T073000Z or 20300702, in the years {MIN_YEAR} to {MAX_YEAR}, "
        f"not {abbreviate(text)}",
    )


def _resolve_zone_id(zone_id: str) -> ZoneInfo:
    """Resolve an IANA name, one with a prefix such as /mozilla.org/20070129_1/, or a Windows name."""
    segments = zone_id.split("/")
    for name in zone_id, *("/".join(segments[-count:]) for count in (3, 2) if len(segments) > count):
        with suppress(Invalid):
            return get_timezone(name)
    from icalendar.timezone.windows_to_olson import WINDOWS_TO_OLSON

    return get_timezone(WINDOWS_TO_OLSON.get(zone_id, zone_id), RRULE_FIELD)


def _get_value_zone(value: date | None) -> ZoneInfo | None:
    return value.tzinfo if isinstance(value, datetime) and isinstance(value.tzinfo, ZoneInfo) else None


def _format_lines(name: str, values: tuple[date, ...]) -> list[str]:
    texts_by_parameter: dict[str, list[str]] = {}
    for value in values:
        parameter, text = "", f"{value:%Y%m%dT%H%M%S}"
        if not isinstance(value, datetime):
            parameter, text = ";VALUE=DATE", f"{value:%Y%m%d}"
        elif (zone := _get_value_zone(value)) and zone.key == "UTC":
            text += "Z"
        elif zone:
            parameter = f';TZID="{zone.key}"' if ":" in zone.key else f";TZID={zone.key}"
        texts_by_parameter.setdefault(parameter, []).append(text)
    return [f"{name}{parameter}:{','.join(texts)}" for parameter, texts in texts_by_parameter.items()]
