"""The occurrences of a start time, a time zone and a repeat rule."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence, Set
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple, Never
from zoneinfo import ZoneInfo

from pydantic import TypeAdapter

from bellwire.common import timezones
from bellwire.common.dates import MAX_YEAR, MIN_YEAR
from bellwire.common.timezones import get_offset_change, get_utc_offset, to_instant, to_local
from bellwire.recurrence.calendar import (
    SECONDS_PER_DAY,
    DateFilter,
    FixedTimesPattern,
    Pattern,
    get_seconds_since_midnight,
)
from bellwire.recurrence.cron import parse_cron
from bellwire.recurrence.expansion import expand_rule
from bellwire.recurrence.rrule import parse_rule
from bellwire.recurrence.rule_sets import RuleSet
from bellwire.recurrence.rules import DAY_CODES, Interval, Repeat, RRule, get_rule_set
from bellwire.recurrence.search_limit import count_steps

# The Gregorian calendar repeats every 400 years, so no search goes further.
SEARCH_HORIZON = timedelta(days=146_097)
MICROSECOND = timedelta(microseconds=1)
HEADER_LENGTH = 200  # Of a serialized series: its start, zone and end, and the beginning of its repeat.

_MOVED_FROM = "<"
_DATE_LINES = re.compile("DTSTART|RRULE|RDATE|EXDATE")  # A rule with dates begins with one of these.
_TRANSITION_MARGIN = timedelta(days=2)
_MIN_ORDINAL, _MAX_ORDINAL = date(MIN_YEAR - 1, 12, 1).toordinal(), date(MAX_YEAR, 12, 31).toordinal()
_MAX_INSTANT = datetime(MAX_YEAR + 1, 1, 2, tzinfo=UTC)
_EPOCH = datetime(2000, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_REPEAT_ADAPTER: TypeAdapter[Repeat] = TypeAdapter(Repeat)
_EMPTY_SET: frozenset[Never] = frozenset()
_get_instant = attrgetter("at")


class Occurrence(NamedTuple):
    at: datetime
    # The requested local time, such that to_instant(local) equals `at`. None for an interval or an
    # absolute time, which includes the second instant of a DST fold.
    local: datetime | None


class Series:
    """A sequence of occurrences. `start` and `end` are inclusive: local times if naive, instants if aware.

    `start` and `end` bound only the repeat rule, so an RDATE can be outside them. A DTSTART in UTC, or in a
    zone other than `zone`, sets `rule_zone`: the rule is evaluated there, and its occurrences are absolute.
    """

    __slots__ = (
        "_end_instant",
        "_excluded_days",
        "_excluded_instants",
        "_local_start",
        "_start_instant",
        "added",
        "end",
        "is_wildcard",
        "pattern",
        "repeat",
        "rule_zone",
        "start",
        "zone",
    )

    def __init__(
        self,
        start: datetime,
        zone: ZoneInfo | None,
        repeat: Repeat | None = None,
        end: datetime | None = None,
    ) -> None:
        self.start, self.zone, self.repeat, self.end = start, zone, repeat, end
        rule_set = get_rule_set(repeat)
        self.rule_zone = get_rule_zone(rule_set, zone)
        self._start_instant = self._resolve_instant(start)
        self._end_instant = self._resolve_instant(end) if end else _MAX_INSTANT
        self._local_start = to_local(start, self._effective_zone) if start.tzinfo else start
        self.pattern, self.is_wildcard = _build_pattern(repeat, self._local_start)
        self.added: Sequence[Occurrence] = ()
        self._excluded_days: Set[date] = _EMPTY_SET
        self._excluded_instants: Set[datetime] = _EMPTY_SET
        if rule_set.added or rule_set.excluded:
            self._resolve_listed_dates(rule_set)

    def get_first_occurrence(self) -> Occurrence | None:
        start = min(self._start_instant, self.added[0].at) if self.added else self._start_instant
        return self.get_next_occurrence(start - MICROSECOND)

    def get_next_occurrence(self, instant: datetime) -> Occurrence | None:
        """Return the first occurrence strictly after `instant`."""
        occurrence = self.get_next_rule_occurrence(instant)
        while occurrence and (excluded := self._get_excluded_range(occurrence.at)):
            occurrence = self.get_next_rule_occurrence(excluded[1])
        if self.added and (index := bisect_right(self.added, instant, key=_get_instant)) < len(self.added):
            return min(occurrence or self.added[index], self.added[index], key=_get_instant)
        return occurrence

    def get_latest_occurrence(self, instant: datetime) -> Occurrence | None:
        """Return the last occurrence at or before `instant`."""
        occurrence = self._get_latest_rule_occurrence(instant)
        while occurrence and (excluded := self._get_excluded_range(occurrence.at)):
            occurrence = self._get_latest_rule_occurrence(excluded[0] - MICROSECOND)
        if index := bisect_right(self.added, instant, key=_get_instant):
            return max(occurrence or self.added[index - 1], self.added[index - 1], key=_get_instant)
        return occurrence

    def get_next_rule_occurrence(self, instant: datetime) -> Occurrence | None:
        """Return the first occurrence strictly after `instant`, ignoring RDATE and EXDATE."""
        if instant >= self._end_instant:
            return None
        if self.pattern:
            since = (
                self._start_instant
                if instant < self._start_instant
                else instant.astimezone(UTC) + MICROSECOND
            )
            occurrence = self._search_pattern(self.pattern, since, 1)
        elif instant < self._start_instant:
            occurrence = self._compute_fixed_occurrence(self._start_instant)
        else:
            occurrence = self._compute_fixed_occurrence(instant, 1) if self.repeat else None
        return occurrence if occurrence and occurrence.at <= self._end_instant else None

    def find_rule_occurrence(self, value: date) -> Occurrence | None:
        """Return the rule's occurrence at exactly the time `value`, even if EXDATE removes it."""
        if not isinstance(value, datetime):
            return None
        instant = self._resolve_instant(value)
        occurrence = self._get_latest_rule_occurrence(instant)
        return occurrence if occurrence and occurrence.at == instant else None

    def find_last_counted_occurrence(self, first: Occurrence, count: int) -> Occurrence:
        """Return the rule's occurrence number `count`, or its last one within SEARCH_HORIZON of `first`."""
        horizon = first.at + min(SEARCH_HORIZON, _MAX_INSTANT - first.at)
        occurrence = self._skip_occurrences(first, count - 1) if count > 1 else first
        if occurrence is None or occurrence.at > horizon:
            return self._get_latest_rule_occurrence(horizon) or first
        return Occurrence(occurrence.at, None) if self.rule_zone else occurrence

    def _skip_occurrences(self, first: Occurrence, count: int) -> Occurrence | None:
        """Return the occurrence that is `count` after `first`, by counting whole days.

        Only the times near `first` or a DST gap are converted to instants, because two of them may coincide.
        """
        assert self.pattern
        zone = self._effective_zone
        first_day = min(to_local(first.at, zone).toordinal(), _MAX_ORDINAL)
        last_day = min(first_day + SEARCH_HORIZON.days + 1, _MAX_ORDINAL)
        converted: dict[datetime, Occurrence] = {}
        previous_day = 0
        for day, times in self.pattern.iterate_days(first_day - 1, last_day, 1):
            count_steps(2)
            is_regular = day > first_day + 1 and not _is_near_gap(day, zone)
            if converted and (is_regular or day > previous_day + 1):
                if count <= len(converted):
                    break
                count -= len(converted)
                converted.clear()
            previous_day = day
            if not is_regular:
                count_steps(4 * len(times))
                for time in times:
                    for item in self._resolve_local_time(
                        datetime.fromordinal(day) + timedelta(0, time), zone
                    ):
                        if item.at > first.at:
                            converted[item.at] = item
            elif count <= len(times):
                local = datetime.fromordinal(day) + timedelta(0, times[count - 1])
                return Occurrence(to_instant(local, zone), local)
            else:
                count -= len(times)
        return converted[sorted(converted)[count - 1]] if count <= len(converted) else None

    def _get_latest_rule_occurrence(self, instant: datetime) -> Occurrence | None:
        instant = min(instant, self._end_instant)
        if instant < self._start_instant:
            return None
        occurrence = (
            self._search_pattern(self.pattern, instant, -1)
            if self.pattern
            else self._compute_fixed_occurrence(instant)
        )
        return occurrence if occurrence and occurrence.at >= self._start_instant else None

    def __iter__(self) -> Iterator[Occurrence]:
        occurrence = self.get_first_occurrence()
        while occurrence:
            yield occurrence
            occurrence = self.get_next_occurrence(occurrence.at)

    def move_to_timezone(self, zone: ZoneInfo) -> "Series":
        """Return a series with the same local times in `zone`. Intervals and absolute times do not move."""
        if self.rule_zone or not self.pattern:
            return Series(self.start, zone, self.repeat, self.end)
        repeat = self.repeat
        if isinstance(repeat, RRule):
            repeat = RRule(
                rule=get_rule_set(repeat).convert_to_local_times(self._effective_zone).format_text()
            )
        return Series(self._local_start, zone, repeat, self.end)

    def dump(self) -> str:
        """Serialize to the format of the `entries.series` column, which `load` parses."""
        zone = self.zone.key if self.zone else "-"
        end = self.end.isoformat() if self.end else "-"
        repeat = self.repeat.model_dump_json() if self.repeat else "-"
        return f"{self.start.isoformat()} {zone} {end} {repeat}"

    @staticmethod
    @lru_cache(maxsize=4096)
    def load(text: str) -> "Series":
        start, zone, end, repeat = text.split(" ", 3)
        key, _, original_key = zone.partition(_MOVED_FROM)
        until = None if end == "-" else datetime.fromisoformat(end)
        series = Series(
            datetime.fromisoformat(start),
            _parse_stored_zone(original_key or key),
            _parse_stored_repeat(repeat),
            until,
        )
        return series.move_to_timezone(timezones.get_timezone(key)) if original_key else series

    @staticmethod
    def load_with_fallback_zone(text: str) -> "Series":
        """Like `load`, but read a zone that this tzdata lacks as Etc/UTC, so that its user can replace it."""
        start, zone, remainder = text.split(" ", 2)
        keys = (
            key if key == "-" or timezones.find_timezone(key) else "Etc/UTC"
            for key in zone.split(_MOVED_FROM)
        )
        return Series.load(f"{start} {_MOVED_FROM.join(keys)} {remainder}")

    def __repr__(self) -> str:
        return f"Series.load({self.dump()!r})"

    @property
    def _effective_zone(self) -> ZoneInfo:
        return self.rule_zone or self.zone or timezones.get_timezone("UTC")

    def _resolve_instant(self, time: datetime) -> datetime:
        return time.astimezone(UTC) if time.tzinfo else to_instant(time, self._effective_zone)

    def _resolve_listed_dates(self, rule_set: RuleSet) -> None:
        excluded, zone = rule_set.excluded, self._effective_zone
        self._excluded_days = {day for day in excluded if not isinstance(day, datetime)}
        self._excluded_instants = {self._resolve_instant(at) for at in excluded if isinstance(at, datetime)}
        instants = {
            self._resolve_instant(
                at if isinstance(at, datetime) else datetime.combine(at, self._local_start.time())
            )
            for at in rule_set.added
        }
        added = []
        for at in sorted(instants):
            if not self._get_excluded_range(at):
                local = to_local(at, zone)
                is_absolute = self.rule_zone or to_instant(local, zone) != at
                added.append(Occurrence(at, None if is_absolute else local))
        self.added = added

    def _get_excluded_range(self, instant: datetime) -> tuple[datetime, datetime] | None:
        """Return the first and last instant of the EXDATE that covers `instant`, or None."""
        if (
            self._excluded_days
            and (day := instant.astimezone(self._effective_zone).date()) in self._excluded_days
        ):
            midnight = datetime(day.year, day.month, day.day)
            first, after = (
                self._resolve_instant(midnight),
                self._resolve_instant(midnight + timedelta(days=1)),
            )
            return min(first, instant), max(after - MICROSECOND, instant)
        return (instant, instant) if self._excluded_instants and instant in self._excluded_instants else None

    def _compute_fixed_occurrence(self, instant: datetime, extra_steps: int = 0) -> Occurrence | None:
        """Return a one-off's occurrence, or an interval's latest one at `instant` plus `extra_steps`."""
        if not isinstance(self.repeat, Interval):
            return Occurrence(self._start_instant, None if self.start.tzinfo else self.start)
        step = timedelta(minutes=self.repeat.minutes)
        elapsed = ((instant - self._start_instant) // step + extra_steps) * step
        return (
            Occurrence(self._start_instant + elapsed, None)
            if elapsed <= self._end_instant - self._start_instant
            else None
        )

    def _search_pattern(self, pattern: Pattern, instant: datetime, step: int) -> Occurrence | None:
        """Return the nearest occurrence at or after `instant`, or at or before it if `step` is -1.

        Near a DST transition, local order differs from UTC order: 02:30 in a gap fires after 03:00. The
        search therefore starts at the outermost local time that can qualify, and stops when no remaining time
        can be nearer.
        """
        count_steps(25)
        zone, is_forward = self._effective_zone, step > 0
        earliest, latest = _get_local_bounds(instant, zone)
        best, search_limit = None, None
        for local in _iterate_local_times(pattern, earliest if is_forward else latest, step):
            if not is_forward and local < self._local_start - _TRANSITION_MARGIN:
                break
            for candidate in self._resolve_local_time(local, zone):
                if candidate.at < instant if is_forward else candidate.at > instant:
                    continue
                # If a time shifted out of a gap equals a regular one, both directions return the regular one.
                if best is None or (candidate.at <= best.at if is_forward else candidate.at > best.at):
                    low, high = _get_local_bounds(candidate.at, zone)
                    best, search_limit = candidate, high if is_forward else low
            if search_limit and (local >= search_limit if is_forward else local <= search_limit):
                break
        return Occurrence(best.at, None) if best and self.rule_zone else best

    def _resolve_local_time(self, local: datetime, zone: ZoneInfo) -> tuple[Occurrence, ...]:
        if self.is_wildcard:
            change, at = get_offset_change(local, zone), to_instant(local, zone)
            if not change:
                return (Occurrence(at, local),)
            if change > timedelta():  # In a DST gap.
                count_steps(8)
                return ()
            return Occurrence(at, local), Occurrence(at - change, None)
        if local < self._local_start:
            return ()
        if local == self._local_start and self.start.tzinfo:
            return (Occurrence(self._start_instant, None),)
        return (Occurrence(to_instant(local, zone), local),)


def parse_stored_timezone(text: str) -> ZoneInfo | None:
    """Return the zone of the serialized series `text`, without parsing its rule."""
    return _parse_stored_zone(text.split(" ", 2)[1].partition(_MOVED_FROM)[0])


def move_stored_series(header: str, zone: ZoneInfo) -> str:
    """Apply `move_to_timezone` to the first HEADER_LENGTH characters of a serialized series.

    If the start or the rule may contain an instant to convert, the zone field becomes "NEW<ORIGINAL", and
    `Series.load` converts it.
    """
    start, zone_field, end, repeat = header.split(" ", 3)
    key, _, original_key = zone_field.partition(_MOVED_FROM)
    if key == zone.key:
        return header
    has_pattern = repeat != "-" and '"interval"' not in repeat
    needs_conversion = has_pattern and (datetime.fromisoformat(start).tzinfo or _DATE_LINES.search(repeat))
    original_key = original_key or key
    if original_key != "-" and not timezones.find_timezone(original_key):
        original_key = "Etc/UTC"  # As in `load_with_fallback_zone`.
    zone_field = f"{zone.key}{_MOVED_FROM}{original_key}" if needs_conversion else zone.key
    return f"{start} {zone_field} {end} {repeat}"


def get_rule_zone(rule_set: RuleSet, zone: ZoneInfo | None) -> ZoneInfo | None:
    """Return the zone of DTSTART if the rule is independent of the entry's `zone`, or else None."""
    start_zone = rule_set.zone
    return start_zone if start_zone and (start_zone != zone or start_zone.key == "UTC") else None


def _build_pattern(repeat: Repeat | None, start: datetime) -> tuple[Pattern | None, bool]:
    """Return the local-time pattern, if `repeat` has one, and whether it is a wildcard cron schedule."""
    if repeat is None:
        return None, False
    match repeat.kind:
        case "cron":
            return parse_cron(repeat.expression)
        case "rrule":
            return expand_rule(parse_rule(repeat.rule), start), False
        case "interval":
            return None, False
        case "weekly":
            date_filter = _build_weekday_filter(repeat.days)
        case kind:
            date_filter = _build_weekday_filter(DAY_CODES if kind == "daily" else DAY_CODES[:5])
    return FixedTimesPattern(date_filter, (get_seconds_since_midnight(start),)), False


@lru_cache(maxsize=128)
def _build_weekday_filter(days: tuple[str, ...]) -> DateFilter:
    return DateFilter(weekdays=tuple((0, number) for number, day in enumerate(DAY_CODES) if day in days))


def _iterate_local_times(pattern: Pattern, origin: datetime, step: int) -> Iterator[datetime]:
    """Yield the pattern's local times from `origin`, in reverse if `step` is -1."""
    first, second = origin.toordinal(), get_seconds_since_midnight(origin)
    if step > 0 and origin.microsecond:
        second += 1
    if first > _MAX_ORDINAL:
        if step > 0:
            return
        first, second = _MAX_ORDINAL, SECONDS_PER_DAY
    last = (
        min(first + SEARCH_HORIZON.days, _MAX_ORDINAL)
        if step > 0
        else max(first - SEARCH_HORIZON.days, _MIN_ORDINAL)
    )
    for day, times in pattern.iterate_days(first, last, step):
        if day == first:
            times = times[bisect_left(times, second) :] if step > 0 else times[: bisect_right(times, second)]
        for time in times if step > 0 else reversed(times):
            yield datetime.fromordinal(day) + timedelta(0, time)


def _is_near_gap(day: int, zone: ZoneInfo) -> bool:
    """Return whether the UTC offset increases on `day` or on the day before."""
    before, after = datetime.fromordinal(day - 1), datetime.fromordinal(day + 1)
    return get_utc_offset(after, zone) > get_utc_offset(before, zone)


def _get_local_bounds(instant: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """Convert `instant` to local time with the UTC offsets before and after it, in ascending order."""
    utc = _EPOCH + (instant - _UTC_EPOCH)  # Naive UTC; faster than astimezone() and replace().
    before, after = (
        utc + get_utc_offset(utc - _TRANSITION_MARGIN, zone),
        utc + get_utc_offset(utc + _TRANSITION_MARGIN, zone),
    )
    return (before, after) if before <= after else (after, before)


@lru_cache(maxsize=1024)
def _parse_stored_zone(key: str) -> ZoneInfo | None:
    return None if key == "-" else timezones.get_timezone(key)


@lru_cache(maxsize=4096)
def _parse_stored_repeat(text: str) -> Repeat | None:
    return None if text == "-" else _REPEAT_ADAPTER.validate_json(text)
