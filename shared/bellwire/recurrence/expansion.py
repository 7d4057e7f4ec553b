"""Expansion of a recurrence rule into local times. Each period is located in constant time.

dateutil 4.0 iterates from the start instead. It takes 0.2 s to advance a year-old five-minute rule, and 3 s
to find that February 30 never occurs. It also miscounts BYSETPOS in a rule's first week, and finds no match
for BYDAY=MO,1FR.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from functools import lru_cache
from itertools import groupby
from math import gcd

from bellwire.recurrence.calendar import (
    SECONDS_PER_DAY,
    DateFilter,
    DayIterator,
    Pattern,
    compute_min_interval,
    get_seconds_since_midnight,
    select_positions,
)
from bellwire.recurrence.rrule import SECONDS_PER_FREQUENCY, ParsedRule
from bellwire.recurrence.search_limit import count_steps

# Up to this INTERVAL, filtering a weekly rule's dates is faster than locating each of its weeks.
_MAX_FILTERED_WEEK_INTERVAL = 4
_MAX_SCANNED_DAYS = 16  # After this many consecutive dates without a slot, the next one is computed.


def expand_rule(rule: ParsedRule, start: datetime) -> Pattern:
    return (
        _SlotPattern(rule, start) if rule.frequency in SECONDS_PER_FREQUENCY else _PeriodPattern(rule, start)
    )


class _PeriodPattern:
    """The pattern of a weekly, monthly or yearly rule, whose periods consist of whole days."""

    def __init__(self, rule: ParsedRule, start: datetime) -> None:
        self.rule = rule
        self.date_filter = _build_date_filter(rule, start)
        self.times = _list_slot_offsets(rule, SECONDS_PER_DAY, start)
        self.origin = self._get_period_index(start.toordinal())
        self._selections_by_day_count: dict[int, list[tuple[int, list[int]]]] = {}

    def iterate_days(self, first: int, last: int, step: int) -> DayIterator:
        rule = self.rule
        if self._has_unreachable_positions():
            return
        max_filtered_interval = _MAX_FILTERED_WEEK_INTERVAL if rule.frequency == "WEEKLY" else 1
        if not rule.positions and rule.interval <= max_filtered_interval:
            for day in self.date_filter.iterate_dates(first, last, step):
                if rule.interval == 1 or (self._get_period_index(day) - self.origin) % rule.interval == 0:
                    yield day, self.times
            return
        period = self._get_period_index(first)
        skipped = step * (self.origin - period) % rule.interval  # To the next period that INTERVAL selects.
        period += step * skipped
        low, high = sorted((first, last))
        period_steps = 5 + (len(self.date_filter.weekdays) + len(self.date_filter.year_days)) // 20
        for number in range(period, self._get_period_index(last) + step, step * rule.interval):
            count_steps(period_steps)
            period_start, period_end = self._get_period_start(number), self._get_period_start(number + 1) - 1
            if rule.positions:
                yield from [
                    item
                    for item in self._iterate_selected_days(period_start, period_end)
                    if low <= item[0] <= high
                ][::step]
            else:
                period_start, period_end = (max(period_start, low), min(period_end, high))[::step]
                yield from (
                    (day, self.times)
                    for day in self.date_filter.iterate_dates(period_start, period_end, step)
                )

    def get_min_interval(self) -> int:
        return compute_min_interval(self.times, SECONDS_PER_DAY)

    def _has_unreachable_positions(self) -> bool:
        """Detect a BYSETPOS that no week can satisfy, which avoids a search through 400 years."""
        max_position = len(self.date_filter.weekdays) * len(self.times)
        return (
            self.rule.frequency == "WEEKLY" and min(map(abs, self.rule.positions), default=0) > max_position
        )

    def _iterate_selected_days(self, period_start: int, period_end: int) -> DayIterator:
        """Yield the days and times that BYSETPOS selects in one period."""
        days = list(self.date_filter.iterate_dates(period_start, period_end))
        if (selection := self._selections_by_day_count.get(len(days))) is None:
            size = len(self.times)
            indexes = sorted(set(select_positions(range(len(days) * size), self.rule.positions)))
            selection = self._selections_by_day_count[len(days)] = [
                (day_index, [self.times[index % size] for index in group])
                for day_index, group in groupby(indexes, lambda index: index // size)
            ]
        for day_index, times in selection:
            yield days[day_index], times

    def _get_period_index(self, day: int) -> int:
        if self.rule.frequency == "WEEKLY":
            return (day - 1 - self.date_filter.week_start) // 7
        calendar_date = date.fromordinal(day)
        return (
            calendar_date.year
            if self.rule.frequency == "YEARLY"
            else calendar_date.year * 12 + calendar_date.month - 1
        )

    def _get_period_start(self, period: int) -> int:
        if self.rule.frequency == "WEEKLY":
            return period * 7 + 1 + self.date_filter.week_start
        year, month = (period, 0) if self.rule.frequency == "YEARLY" else divmod(period, 12)
        return date(year, month + 1, 1).toordinal()


class _SlotPattern:
    """The pattern of a daily or more frequent rule. It divides each day into slots of one FREQ unit."""

    def __init__(self, rule: ParsedRule, start: datetime) -> None:
        self.rule = rule
        self.unit_seconds = SECONDS_PER_FREQUENCY[rule.frequency]
        offsets = _list_slot_offsets(rule, self.unit_seconds, start)
        self.offsets = (
            tuple(sorted(set(select_positions(offsets, rule.positions)))) if rule.positions else offsets
        )
        self.origin = (
            start.toordinal() * SECONDS_PER_DAY + get_seconds_since_midnight(start)
        ) // self.unit_seconds

    def iterate_days(self, first: int, last: int, step: int) -> DayIterator:
        rule, origin, slots_per_day, interval = (
            self.rule,
            self.origin,
            SECONDS_PER_DAY // self.unit_seconds,
            self.rule.interval,
        )
        if not self.offsets or not _is_reachable(rule, origin % gcd(interval, 7 * slots_per_day)):
            return
        miss_count = 0
        while (last - first) * step >= 0:
            for day in rule.date_filter.iterate_dates(first, last, step):
                slot = (origin - day * slots_per_day) % interval
                if slot < slots_per_day and (times := _list_day_times(rule, slot, self.offsets)):
                    miss_count = 0
                    yield day, times
                    continue
                miss_count += 1 if slot >= slots_per_day else 8  # Listing a date's times is that much slower.
                if miss_count > _MAX_SCANNED_DAYS:
                    count_steps(8)
                    first = self._find_slot_day(day + step, step)
                    break
            else:
                return

    def _find_slot_day(self, day: int, step: int) -> int:
        """Return the nearest date from `day`, in the direction of `step`, that has an allowed slot."""
        rule, slots_per_day = self.rule, SECONDS_PER_DAY // self.unit_seconds
        if not (rule.is_subdaily and (rule.hours or rule.minutes or rule.seconds)):
            slot = day * slots_per_day + (0 if step > 0 else slots_per_day - 1)
            return (slot + step * (step * (self.origin - slot) % rule.interval)) // slots_per_day
        cycle_days, residues = _compute_day_residues(rule, self.origin % rule.interval)
        cycle, residue = divmod(day, cycle_days)
        index = bisect_left(residues, residue) if step > 0 else bisect_right(residues, residue) - 1
        carry, index = divmod(index, len(residues))
        return (cycle + carry) * cycle_days + residues[index]

    def get_min_interval(self) -> int:
        return compute_min_interval(self.offsets or (0,), self.unit_seconds * self.rule.interval)


def _build_date_filter(rule: ParsedRule, start: datetime) -> DateFilter:
    """Build the rule's date filter, with unspecified parts taken from `start`."""
    date_filter = rule.date_filter
    if date_filter.weekdays or date_filter.month_days or date_filter.year_days:
        return date_filter
    if rule.frequency == "WEEKLY" or date_filter.weeks:
        return date_filter._replace(weekdays=((0, start.weekday()),))
    months = date_filter.months or ((start.month,) if rule.frequency == "YEARLY" else ())
    return date_filter._replace(months=months, month_days=(start.day,))


def _list_slot_offsets(rule: ParsedRule, unit_seconds: int, start: datetime) -> tuple[int, ...]:
    """List the offsets, in seconds, at which the rule fires within a slot of `unit_seconds`."""
    hours = (rule.hours or (start.hour,)) if unit_seconds > 3600 else (0,)
    minutes = (rule.minutes or (start.minute,)) if unit_seconds > 60 else (0,)
    second = (rule.seconds or (start.second,))[0] if unit_seconds > 1 else 0
    return tuple([hour * 3600 + minute * 60 + second for hour in hours for minute in minutes])


@lru_cache(maxsize=2048)
def _list_day_times(rule: ParsedRule, first_slot: int, offsets: tuple[int, ...]) -> Sequence[int]:
    return [
        slot_start + offset
        for slot_start in _list_slot_starts(rule, first_slot, rule.interval)
        for offset in offsets
    ]


@lru_cache(maxsize=4096)
def _is_reachable(rule: ParsedRule, origin: int) -> bool:
    """Return whether the rule ever reaches an allowed time. For example, even steps miss odd hours."""
    slots_per_day = SECONDS_PER_DAY // SECONDS_PER_FREQUENCY[rule.frequency]
    stride = gcd(rule.interval, 7 * slots_per_day)
    weekdays = [weekday for _, weekday in rule.date_filter.weekdays] or range(7)
    first_slots = {(origin - (weekday + 1) * slots_per_day) % stride for weekday in weekdays}
    return any(slot % stride in first_slots for slot in _iterate_allowed_slots(rule))


@lru_cache(maxsize=64)  # A result takes up to 350 KB.
def _compute_day_residues(rule: ParsedRule, origin: int) -> tuple[int, Sequence[int]]:
    """Return a cycle length in days, and the sorted residues of the dates that have an allowed slot.

    Each slot solves the congruence date * slots_per_day + slot = origin (mod INTERVAL) for the date.
    """
    slots_per_day = SECONDS_PER_DAY // SECONDS_PER_FREQUENCY[rule.frequency]
    divisor = gcd(rule.interval, slots_per_day)
    cycle_days = rule.interval // divisor
    inverse = pow(slots_per_day // divisor, -1, cycle_days)
    residues = [
        (origin - slot) // divisor * inverse % cycle_days
        for slot in _iterate_allowed_slots(rule)
        if (origin - slot) % divisor == 0
    ]
    return cycle_days, array("i", sorted(residues))


def _iterate_allowed_slots(rule: ParsedRule) -> Iterator[int]:
    """Yield the indexes of a day's slots that match BYHOUR, BYMINUTE and BYSECOND, whatever INTERVAL is."""
    unit_seconds = SECONDS_PER_FREQUENCY[rule.frequency]
    hours = (rule.hours or range(24)) if unit_seconds <= 3600 else (0,)
    minutes = (rule.minutes or range(60)) if unit_seconds <= 60 else (0,)
    seconds = (rule.seconds or range(60)) if unit_seconds == 1 else (0,)
    for hour in hours:
        for minute in minutes:
            first_slot = (hour * 3600 + minute * 60) // unit_seconds
            yield from map(first_slot.__add__, seconds)


def _list_slot_starts(rule: ParsedRule, first: int, stride: int) -> Sequence[int]:
    """List the start times of a day's slots that match BYHOUR, BYMINUTE and BYSECOND."""
    unit_seconds = SECONDS_PER_FREQUENCY[rule.frequency]
    times: Sequence[int] = range(first * unit_seconds, SECONDS_PER_DAY, stride * unit_seconds)
    for allowed, length in (rule.hours, 3600), (rule.minutes, 60), (rule.seconds, 1):
        if allowed and times and unit_seconds <= length:
            times = [time for time in times if time // length % 60 in allowed]
    return times
