"""Parser for five-field cron expressions: Debian's syntax, plus `L` and `#` in the day fields.

cronsim 2.9 is not used: it rejects `sat-sun`, `monday` and `@daily`, treats `*/90` minutes as hourly, and
reports errors only as "Bad hour". Date matching is shared with RRULE, in `calendar`.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from reprlib import repr as abbreviate
from typing import NamedTuple

from bellwire.common.dates import parse_month, parse_weekday
from bellwire.errors import Invalid
from bellwire.recurrence.calendar import DateFilter, FixedTimesPattern

CRON_FIELD = "repeat.expression"

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_TERM = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/(\d{1,4}))?", re.ASCII)


class CronSchedule(NamedTuple):
    pattern: FixedTimesPattern
    is_wildcard: bool  # The minute or hour starts with *: skip DST gaps and fire twice in folds.


class _FieldSpec(NamedTuple):
    name: str
    low: int
    high: int
    parse_name: Callable[[str], int | None] = lambda word: None

    def parse_values(self, text: str) -> tuple[int, ...]:
        return tuple(sorted({value for term in text.split(",") for value in self._parse_term(term)}))

    def _parse_term(self, term: str) -> range:
        if not (match := _TERM.fullmatch(term)):
            raise Invalid(
                CRON_FIELD, f"cannot parse the {self.name} {abbreviate(term)}; use forms like 5, 1-5 or */5"
            )
        first, last, step = match.groups()
        low = self._parse_value(first) if first else self.low
        high = self._parse_value(last) if last else self.high
        if first and not last and not step:
            high = low
        if self is _WEEKDAY and high == 0 and low > 0:  # Sunday is both 0 and 7.
            high = 7
        if low > high:
            raise Invalid(
                CRON_FIELD,
                f"the {self.name} range {abbreviate(term)} is descending; split it into two ranges",
            )
        if step and not 1 <= int(step) <= (size := self.high - self.low + 1):
            raise Invalid(
                CRON_FIELD,
                f"the {self.name} step in {abbreviate(term)} must be 1 to {size}; or use an interval",
            )
        return range(low, high + 1, int(step or 1))

    def _parse_value(self, word: str) -> int:
        value = int(word) if word.isdigit() and len(word) < 5 else self.parse_name(word)
        if value is None or not self.low <= value <= self.high:
            raise Invalid(
                CRON_FIELD, f"the {self.name} must be {self.low} to {self.high}, not {abbreviate(word)}"
            )
        return value


def _parse_cron_weekday(word: str) -> int | None:
    weekday = parse_weekday(word)
    return None if weekday is None else (weekday + 1) % 7


_MINUTE = _FieldSpec("minute", 0, 59)
_HOUR = _FieldSpec("hour", 0, 23)
_DAY = _FieldSpec("day of the month", 1, 31)
_MONTH = _FieldSpec("month", 1, 12, parse_month)
_WEEKDAY = _FieldSpec("day of the week", 0, 7, _parse_cron_weekday)


@lru_cache(maxsize=4096)
def parse_cron(expression: str) -> CronSchedule:
    text = re.sub(r" ?([,-]) ?", r"\1", " ".join(expression.lower().split()))
    fields = ["*" if field == "?" else field for field in _MACROS.get(text, text).split()]
    if len(fields) != 5:
        raise Invalid(
            CRON_FIELD,
            f"{abbreviate(expression)} needs five fields (minute, hour, day, month, weekday), "
            "such as 0 9 * * 1-5",
        )
    minute, hour, day, month, weekday = fields
    minutes = _MINUTE.parse_values(minute)
    times = [h * 3600 + m * 60 for h in _HOUR.parse_values(hour) for m in minutes]
    date_filter = DateFilter(
        months=_MONTH.parse_values(month),
        month_days=tuple(sorted({n for term in day.split(",") for n in _parse_month_days(term)})),
        weekdays=tuple(sorted({pair for term in weekday.split(",") for pair in _parse_weekdays(term)})),
        matches_either_day=not day.startswith("*") and not weekday.startswith("*"),
    )
    return CronSchedule(
        FixedTimesPattern(date_filter, times), is_wildcard=minute.startswith("*") or hour.startswith("*")
    )


def _parse_month_days(term: str) -> tuple[int, ...]:
    return (-1,) if term == "l" else _DAY.parse_values(term)


def _parse_weekdays(term: str) -> list[tuple[int, int]]:
    nth = 0
    if match := re.fullmatch(r"(\w+)(?:#([1-5])|l)", term):
        term, nth = match[1], int(match[2] or -1)
    return [(nth, (value - 1) % 7) for value in _WEEKDAY.parse_values(term)]
