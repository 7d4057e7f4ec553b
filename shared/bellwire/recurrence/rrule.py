"""Parser for RFC 5545 recurrence rules."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from reprlib import repr as abbreviate

from bellwire.common.dates import MAX_YEAR, MIN_YEAR, parse_weekday
from bellwire.errors import Invalid
from bellwire.recurrence.calendar import MIN_INTERVAL_SECONDS, SECONDS_PER_DAY, DateFilter
from bellwire.recurrence.rule_sets import RRULE_FIELD, parse_rule_set

MAX_COUNT = 10_000
MAX_INTERVAL = 100_000_000

SECONDS_PER_FREQUENCY = {"SECONDLY": 1, "MINUTELY": 60, "HOURLY": 3600, "DAILY": SECONDS_PER_DAY}
_FREQUENCIES = (*SECONDS_PER_FREQUENCY, "WEEKLY", "MONTHLY", "YEARLY")
_RANGES = {
    "BYSECOND": (0, 59),
    "BYMINUTE": (0, 59),
    "BYHOUR": (0, 23),
    "BYMONTH": (1, 12),
    "BYMONTHDAY": (-31, 31),
    "BYYEARDAY": (-366, 366),
    "BYWEEKNO": (-53, 53),
    "BYSETPOS": (-366, 366),
    "COUNT": (1, MAX_COUNT),
    "INTERVAL": (1, MAX_INTERVAL),
}
_PART_NAMES = {"FREQ", "UNTIL", "WKST", "BYDAY", *_RANGES}
_INCOMPATIBLE_FREQUENCIES = {
    "BYMONTHDAY": {"WEEKLY"},
    "BYYEARDAY": {"DAILY", "WEEKLY", "MONTHLY"},
    "BYWEEKNO": set(_FREQUENCIES) - {"YEARLY"},
}


@dataclass(frozen=True, eq=False)  # Hashed by identity, which makes it a cheap cache key.
class ParsedRule:
    frequency: str
    interval: int
    count: int | None
    until: datetime | None  # Naive for a local time.
    date_filter: DateFilter
    hours: tuple[int, ...]
    minutes: tuple[int, ...]
    seconds: tuple[int, ...]
    positions: tuple[int, ...]

    @property
    def is_subdaily(self) -> bool:
        return SECONDS_PER_FREQUENCY.get(self.frequency, SECONDS_PER_DAY) < SECONDS_PER_DAY


@lru_cache(maxsize=4096)
def parse_rule(text: str) -> ParsedRule:
    """Parse the RRULE in `text`, which the `RRule` model has normalized, or raise `Invalid`."""
    rule_set = parse_rule_set(text)
    # With RDATE and no RRULE, the start is the only other occurrence.
    parts = _split_parts(rule_set.rule or ("FREQ=DAILY;COUNT=1" if rule_set.added else ""))
    frequency = parts.get("FREQ", "")
    if frequency not in _FREQUENCIES:
        raise Invalid(
            RRULE_FIELD, f"FREQ must be one of {', '.join(_FREQUENCIES)}, not {abbreviate(frequency)}"
        )
    numbers = {name: _parse_numbers(name, parts[name]) if name in parts else () for name in _RANGES}
    weekdays = {_parse_nth_weekday(term) for term in parts["BYDAY"].split(",")} if "BYDAY" in parts else set()
    rule = ParsedRule(
        frequency=frequency,
        interval=max(numbers["INTERVAL"], default=1),
        count=max(numbers["COUNT"], default=None),
        until=_parse_until(parts["UNTIL"]) if "UNTIL" in parts else None,
        date_filter=DateFilter(
            months=numbers["BYMONTH"],
            month_days=numbers["BYMONTHDAY"],
            year_days=numbers["BYYEARDAY"],
            weeks=numbers["BYWEEKNO"],
            weekdays=tuple(sorted(weekdays)),
            is_nth_of_year=frequency == "YEARLY" and "BYMONTH" not in parts,
            week_start=_parse_part_weekday("WKST", parts.get("WKST", "MO")),
        ),
        hours=numbers["BYHOUR"],
        minutes=numbers["BYMINUTE"],
        seconds=numbers["BYSECOND"],
        positions=numbers["BYSETPOS"],
    )
    _validate_rule(rule, set(parts))
    return rule


def _split_parts(text: str) -> dict[str, str]:
    if "RRULE:" in text:
        raise Invalid(RRULE_FIELD, "specify one RRULE; create a separate entry for each rule")
    parts: dict[str, str] = {}
    for part in filter(None, text.split(";")):
        name, _, value = part.partition("=")
        if name not in _PART_NAMES:
            raise Invalid(
                RRULE_FIELD,
                f"{abbreviate(name)} is not a supported rule part; use a rule such as FREQ=WEEKLY;BYDAY=MO",
            )
        if name in parts:
            raise Invalid(RRULE_FIELD, f"{name} is specified twice")
        parts[name] = value
    return parts


def _validate_rule(rule: ParsedRule, part_names: set[str]) -> None:
    if {"COUNT", "UNTIL"} <= part_names:
        raise Invalid(RRULE_FIELD, "specify COUNT or UNTIL, not both")
    for name, frequencies in _INCOMPATIBLE_FREQUENCIES.items():
        if name in part_names and rule.frequency in frequencies:
            raise Invalid(RRULE_FIELD, f"{name} cannot be used with FREQ={rule.frequency}")
    has_numbered_weekday = any(nth for nth, _ in rule.date_filter.weekdays)
    if has_numbered_weekday and (rule.frequency not in ("MONTHLY", "YEARLY") or rule.date_filter.weeks):
        raise Invalid(
            RRULE_FIELD, "a numbered BYDAY such as 1MO needs FREQ=MONTHLY or YEARLY, and no BYWEEKNO"
        )
    if {name for name in part_names if name.startswith("BY")} == {"BYSETPOS"}:
        raise Invalid(RRULE_FIELD, "BYSETPOS needs another BY part to choose from")
    # These two checks bound the cost of expanding one day, before any expansion runs.
    if rule.frequency == "SECONDLY" and rule.interval < MIN_INTERVAL_SECONDS:
        raise Invalid(
            RRULE_FIELD, f"FREQ=SECONDLY needs an INTERVAL of at least {MIN_INTERVAL_SECONDS} (5 minutes)"
        )
    if len(rule.seconds) > 1 and rule.frequency != "SECONDLY":
        raise Invalid(RRULE_FIELD, "BYSECOND takes one value: occurrences must be at least 5 minutes apart")


def _parse_numbers(name: str, text: str) -> tuple[int, ...]:
    low, high = _RANGES[name]
    terms = text.split(",") if name.startswith("BY") else [text]
    for term in terms:
        in_range = re.fullmatch(r"[+-]?\d{1,12}", term) and low <= int(term) <= high
        if not in_range or (low < 0 and int(term) == 0):
            allowed = f"1 to {high:,} or -1 to {low}" if low < 0 else f"{low} to {high:,}"
            raise Invalid(RRULE_FIELD, f"{name} must be {allowed}, not {abbreviate(term)}")
    return tuple(sorted(set(map(int, terms))))


def _parse_nth_weekday(term: str) -> tuple[int, int]:
    match = re.fullmatch(r"([+-]?\d{1,2})?([A-Z]+)", term)
    if not match or (match[1] and not 1 <= abs(int(match[1])) <= 53):
        raise Invalid(RRULE_FIELD, f"BYDAY takes days like MO, 2TU or -1FR, not {abbreviate(term)}")
    return int(match[1] or 0), _parse_part_weekday("BYDAY", match[2])


def _parse_part_weekday(name: str, word: str) -> int:
    if (weekday := parse_weekday(word)) is None:
        raise Invalid(RRULE_FIELD, f"{name} takes MO, TU, WE, TH, FR, SA or SU, not {abbreviate(word)}")
    return weekday


def _parse_until(text: str) -> datetime:
    """Parse an UNTIL value. A date without a time includes that whole local day."""
    try:
        until = datetime.fromisoformat(text if re.search("[T ]", text) else f"{text}T23:59:59")
    except ValueError:
        raise Invalid(
            RRULE_FIELD, f"UNTIL must be like 20301231 or 20301231T090000Z, not {abbreviate(text)}"
        ) from None
    if until.year < MIN_YEAR:
        raise Invalid(RRULE_FIELD, f"UNTIL must be in {MIN_YEAR} or later, not {abbreviate(text)}")
    if until.year > MAX_YEAR:  # 99991231 conventionally means no end.
        return datetime(MAX_YEAR, 12, 31, 23, 59, 59)
    return until.astimezone(UTC) if until.tzinfo else until
