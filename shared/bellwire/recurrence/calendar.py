"""Date filters for recurrence rules. Dates are ordinals, and times of day are seconds since midnight."""

from bisect import bisect_left, bisect_right
from calendar import isleap, monthrange
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from functools import lru_cache
from typing import NamedTuple, Protocol

from bellwire.recurrence.search_limit import count_steps

SECONDS_PER_DAY = 86_400
MIN_INTERVAL_SECONDS = 300

DayIterator = Iterator[tuple[int, Sequence[int]]]


class Pattern(Protocol):
    """A set of local times, without a time zone, a start or an end."""

    def iterate_days(self, first: int, last: int, step: int) -> DayIterator:
        """Yield (date, sorted times) from `first` to `last`, in reverse if `step` is -1."""

    def get_min_interval(self) -> int:
        """Return a lower bound on the seconds between two consecutive times."""


class DateFilter(NamedTuple):
    """Conditions on a date, of which each non-empty one must match. Negative numbers count from the end."""

    months: tuple[int, ...] = ()
    month_days: tuple[int, ...] = ()
    year_days: tuple[int, ...] = ()
    weeks: tuple[int, ...] = ()
    weekdays: tuple[tuple[int, int], ...] = ()  # (n, weekday), where n=0 means every week and Monday is 0.
    is_nth_of_year: bool = False
    week_start: int = 0
    matches_either_day: bool = False  # A date may match either month_days or weekdays.

    def iterate_dates(self, first: int, last: int, step: int = 1) -> Iterator[int]:
        """Yield the matching dates from `first` to `last`, in reverse if `step` is -1."""
        low, high = (first, last) if step > 0 else (last, first)
        first_year = date.fromordinal(first).year
        for year in range(first_year, date.fromordinal(last).year + step, step):
            if year != first_year:  # The cache lookup hashes every condition.
                count_steps(2 + (len(self.weekdays) + len(self.year_days)) // 20)
            year_start, equivalent_year = _get_year_info(year, bool(self.weeks))
            day_offsets = _list_matching_days(self, equivalent_year)
            indexes = range(
                bisect_left(day_offsets, low - year_start), bisect_right(day_offsets, high - year_start)
            )
            for index in indexes[::step]:
                yield year_start + day_offsets[index]


class FixedTimesPattern(NamedTuple):
    """A pattern with the same times of day on every matching date."""

    date_filter: DateFilter
    times: Sequence[int]

    def iterate_days(self, first: int, last: int, step: int) -> DayIterator:
        return ((day, self.times) for day in self.date_filter.iterate_dates(first, last, step))

    def get_min_interval(self) -> int:
        return compute_min_interval(self.times, SECONDS_PER_DAY)


def get_seconds_since_midnight(local: datetime) -> int:
    return local.hour * 3600 + local.minute * 60 + local.second


def compute_min_interval(times: Sequence[int], cycle_seconds: int) -> int:
    return min(
        later - time for time, later in zip(times, [*times[1:], times[0] + cycle_seconds], strict=True)
    )


def _get_calendar_key(year: int, has_weeks: bool) -> tuple[int, ...]:
    key = date(year, 1, 1).weekday(), isleap(year)
    # The lengths of the adjacent years determine the numbers of the weeks that span January 1.
    return (*key, isleap(year - 1), isleap(year + 1)) if has_weeks else key


_YEARS_BY_CALENDAR_KEY = {
    _get_calendar_key(year, has_weeks): year for year in range(2000, 2400) for has_weeks in (False, True)
}


@lru_cache(maxsize=1024)
def _get_year_info(year: int, has_weeks: bool) -> tuple[int, int]:
    """Return the ordinal of January 1 and a year with an identical calendar.

    Only 14 distinct calendars exist, or 35 with week numbers, so caching by the equivalent year keeps a long
    search cheap.
    """
    return date(year, 1, 1).toordinal(), _YEARS_BY_CALENDAR_KEY[_get_calendar_key(year, has_weeks)]


@lru_cache(maxsize=2048)
def _list_matching_days(date_filter: DateFilter, year: int) -> Sequence[int]:
    """List the matching days of `year`, as zero-based offsets from January 1."""
    year_start = date(year, 1, 1).toordinal()
    year_days = range(year_start, year_start + 365 + isleap(year))
    month_starts = {month: date(year, month, 1).toordinal() for month in date_filter.months or range(1, 13)}
    months = [range(first, first + monthrange(year, month)[1]) for month, first in month_starts.items()]

    month_day_matches = {day for month in months for day in select_positions(month, date_filter.month_days)}
    weekday_matches: set[int] = set()
    for span in [year_days] if date_filter.is_nth_of_year else months:
        for nth, weekday in date_filter.weekdays:
            candidates = span[(weekday + 1 - span[0]) % 7 :: 7]
            weekday_matches.update(select_positions(candidates, [nth]) if nth else candidates)

    days = {day for month in months for day in month}
    if date_filter.month_days:
        days &= month_day_matches | weekday_matches if date_filter.matches_either_day else month_day_matches
    if date_filter.weekdays and not date_filter.matches_either_day:
        days &= weekday_matches
    if date_filter.year_days:
        days &= set(select_positions(year_days, date_filter.year_days))
    if date_filter.weeks:
        first_week_starts = [_get_first_week_start(year + n, date_filter.week_start) for n in range(-1, 3)]
        week_starts = [
            start
            for n in range(3)
            for start in select_positions(
                range(first_week_starts[n], first_week_starts[n + 1], 7), date_filter.weeks
            )
        ]
        days &= {start + n for start in week_starts for n in range(7)}
    return sorted(day - year_start for day in days)


def _get_first_week_start(year: int, week_start: int) -> int:
    january_fourth = date(year, 1, 4)
    return january_fourth.toordinal() - (january_fourth.weekday() - week_start) % 7


def select_positions(items: Sequence[int], positions: Sequence[int]) -> list[int]:
    """Select by one-based `positions`, where -1 is the last item. Skip positions that are out of range."""
    size = len(items)
    return [
        items[position - 1 if position > 0 else position]
        for position in positions
        if -size <= position <= size
    ]
