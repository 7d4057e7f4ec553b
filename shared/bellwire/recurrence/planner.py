"""Validation of a scheduling request into a series, and formatting of its occurrences."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice, pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from bellwire.common.dates import MAX_YEAR
from bellwire.common.durations import parse_duration
from bellwire.common.time_parser import ParsedTime, parse_time
from bellwire.common.timezones import get_offset_change, to_instant, to_local
from bellwire.errors import Invalid
from bellwire.recurrence import cron, rrule
from bellwire.recurrence.calendar import MIN_INTERVAL_SECONDS, SECONDS_PER_DAY
from bellwire.recurrence.rule_sets import RRULE_FIELD
from bellwire.recurrence.rules import Cron, Interval, Repeat, RRule, get_rule_set
from bellwire.recurrence.search_limit import limit_search_steps
from bellwire.recurrence.series import MICROSECOND, SEARCH_HORIZON, Occurrence, Series, get_rule_zone

MAX_PREVIEW_COUNT = 1000
_SECOND = timedelta(seconds=1)
_MIN_INSTANT = datetime.min.replace(tzinfo=UTC)


class PastTimeError(Invalid):
    code = "past_time"


class SeriesPlan(NamedTuple):
    series: Series
    first: Occurrence


@limit_search_steps()
def plan_series(
    *,
    at: str | None,
    after: str | float | None,
    zone: ZoneInfo | None,
    repeat: Repeat | None,
    now: datetime,
    allow_past: bool = False,
) -> SeriesPlan:
    """Build a series and its first occurrence, or raise `Invalid`. `after` is the API's `in` field."""
    now = now.astimezone(UTC)
    rule = rrule.parse_rule(repeat.rule) if isinstance(repeat, RRule) else None
    rule_set = get_rule_set(repeat)
    rule_zone = rule_set.zone or zone
    if repeat and not isinstance(repeat, Interval):
        _require_timezone(rule_zone)
    if rule_set.start:
        start = _resolve_dtstart(rule_set.start, at, after, zone, repeat)
    elif rule_set.added and not rule_set.rule and at is None and after is None:
        start = _resolve_dtstart(rule_set.added[0], at, after, zone, repeat)
    else:
        start = _resolve_start(at, after, zone, repeat, now)
    if start.year > MAX_YEAR:
        raise Invalid("at" if after is None else "in", f"the year must be {MAX_YEAR} or earlier")
    # A calendar's DTSTART is often past, and its series continues from now.
    if not allow_past and not rule_set.start and (instant := _resolve_instant(start, rule_zone)) < now:
        local, zone_name = now.astimezone(zone or UTC), zone.key if zone else "UTC"
        start_text = format_occurrence(instant, zone, now)
        raise PastTimeError(
            "at",
            f"{start_text} has already passed; it is now {_format_day(local)} {local:%Y %H:%M} "
            f"in {zone_name}",
        )

    start = _normalize_start(start, rule_zone, repeat)
    if get_rule_zone(rule_set, zone):
        start = _resolve_instant(start, rule_zone)
    series = Series(start, zone, repeat, rule.until if rule else None)
    if (first := series.get_next_rule_occurrence(_MIN_INSTANT)) is not None:
        _validate_min_interval(series, first)
        if rule and rule.count:
            series = Series(series.start, zone, repeat, _compute_end_time(series, first, rule.count))
    elif not rule_set.added:
        raise _build_no_match_error(series)
    if rule_set.start or rule_set.added or rule_set.excluded:
        _validate_added_dates(series)
        first = series.get_next_occurrence(_MIN_INSTANT if allow_past else now - MICROSECOND)
    if first is None:
        if last := series.get_latest_occurrence(now):
            last_text = format_occurrence(last.at, zone, now)
            raise PastTimeError(RRULE_FIELD, f"has no future occurrence; the last was {last_text}")
        raise Invalid(RRULE_FIELD, "EXDATE excludes every occurrence")
    return SeriesPlan(series, first)


@limit_search_steps()
def preview_occurrences(plan: SeriesPlan, count: int) -> tuple[list[datetime], list[str]]:
    """Return the first `count` occurrences, and notes on those in a DST gap or fold."""
    if not 1 <= count <= MAX_PREVIEW_COUNT:
        raise Invalid("count", f"must be 1 to {MAX_PREVIEW_COUNT}")
    occurrences = list(islice(plan.series, count))
    return [occurrence.at for occurrence in occurrences], build_transition_notes(plan.series, occurrences)


def build_transition_notes(series: Series, occurrences: Iterable[Occurrence]) -> list[str]:
    """Describe each of `occurrences` whose local time is in a DST gap or fold."""
    zone, notes = series.zone, []
    for at, local in occurrences:
        if zone and local and (change := get_offset_change(local, zone)):
            requested = f"{local:%H:%M} on {_format_day(local)} {local.year}"
            if change > timedelta():
                shifted = to_local(at, zone)
                shifted_text = f"{shifted:%H:%M}" + (
                    "" if shifted.date() == local.date() else f" on {_format_day(shifted)}"
                )
                notes.append(
                    f"The clocks skip {requested} in {zone.key}, so that one moves to {shifted_text}."
                )
            else:
                selection = "both are" if series.is_wildcard else "the first is"
                notes.append(
                    f"{requested} happens twice in {zone.key}, as the clocks go back; {selection} used."
                )
    return notes


def format_occurrence(instant: datetime, zone: ZoneInfo | None, now: datetime) -> str:
    """Format `instant` relative to `now`, such as "tomorrow, Mon 9 Nov 10:00"."""
    local, today = instant.astimezone(zone or UTC), now.astimezone(zone or UTC).date()
    relative_day = {-1: "yesterday, ", 0: "today, ", 1: "tomorrow, "}.get((local.date() - today).days, "")
    year = "" if local.year == today.year else f" {local.year}"
    return f"{relative_day}{_format_day(local)}{year} {local:%H:%M}{'' if zone else ' UTC'}"


def _format_day(local: datetime) -> str:
    return f"{local:%a} {local.day} {local:%b}"


def _resolve_start(
    at: str | None, after: str | float | None, zone: ZoneInfo | None, repeat: Repeat | None, now: datetime
) -> datetime:
    """Resolve `at` or `after` to a naive local time or an aware instant."""
    if at is not None and after is not None:
        raise Invalid("at", "specify `at` or `in`, not both")
    if after is not None:
        return _add_clamped_duration(now, parse_duration(after, "in"))
    if at is None:
        return _compute_default_start(zone, repeat, now)
    parsed = parse_time(at)
    if parsed.time_of_day is not None:
        return _resolve_parsed_time(parsed, parsed.time_of_day, zone, now)
    if not _has_explicit_times(repeat):
        raise Invalid("at", f'needs a time of day as well, such as "{" ".join(at.split())} 9:00"')
    midnight = _resolve_parsed_time(parsed, time(), zone, now)
    if midnight.date() == to_local(now, _require_timezone(zone)).date():
        return _compute_default_start(zone, repeat, now)
    return midnight


def _resolve_dtstart(
    dtstart: date, at: str | None, after: str | float | None, zone: ZoneInfo | None, repeat: Repeat | None
) -> datetime:
    """Return the start that `dtstart` defines, or raise `Invalid` if `at` or `after` contradicts it."""
    if after is not None:
        raise Invalid("in", "cannot be combined with the rule's DTSTART; omit one of them")
    start = dtstart if isinstance(dtstart, datetime) else datetime.combine(dtstart, time())
    has_time = isinstance(dtstart, datetime)
    parsed = ParsedTime(None) if at is None else parse_time(at)
    if not has_time and parsed.time_of_day is None and not _has_explicit_times(repeat):
        raise Invalid("at", 'the rule starts on a date without a time; specify a time of day, such as "9am"')
    if at is None:
        return start

    at_zone = (parsed.time_of_day and parsed.time_of_day.tzinfo) or zone or start.tzinfo
    day = _resolve_instant(start, zone).astimezone(at_zone).date() if has_time else start.date()
    is_consistent = parsed.days_ahead is None and parsed.weekday in (None, day.weekday())
    is_consistent = is_consistent and parsed.calendar_date in (None, day)
    if parsed.time_of_day is not None:
        requested = datetime.combine(day, parsed.time_of_day.replace(microsecond=0))
        if not has_time:
            start = requested
        elif requested.replace(tzinfo=at_zone).astimezone(UTC) != _resolve_instant(start, zone):
            is_consistent = False
    if not is_consistent:
        raise Invalid(
            "at", f"{at!r:.60} contradicts the rule's DTSTART, {dtstart.isoformat()}; omit one of them"
        )
    return start


def _resolve_parsed_time(
    parsed: ParsedTime, time_of_day: time, zone: ZoneInfo | None, now: datetime
) -> datetime:
    today = now.astimezone(time_of_day.tzinfo or _require_timezone(zone)).date()
    if parsed.calendar_date:
        return datetime.combine(parsed.calendar_date, time_of_day)
    if parsed.days_ahead is not None:
        return datetime.combine(today + timedelta(parsed.days_ahead), time_of_day)
    # Start at yesterday, whose 23:30 may have shifted out of a DST gap into the future.
    candidates = (datetime.combine(today + timedelta(days), time_of_day) for days in range(-1, 9))
    return next(
        candidate
        for candidate in candidates
        if parsed.weekday in (None, candidate.weekday()) and _resolve_instant(candidate, zone) > now
    )


def _compute_default_start(zone: ZoneInfo | None, repeat: Repeat | None, now: datetime) -> datetime:
    if isinstance(repeat, Interval):
        return _add_clamped_duration(now, timedelta(minutes=repeat.minutes))
    if isinstance(repeat, Cron):
        return now.replace(microsecond=0) + _SECOND
    if not isinstance(repeat, RRule):
        alternative = "" if repeat else ', or a duration as `in`, such as "10m"'
        raise Invalid("at", f'specify a time, such as "9am"{alternative}')
    rule = rrule.parse_rule(repeat.rule)
    if not rule.hours and not rule.is_subdaily:
        raise Invalid("at", 'specify a time, such as "9am", or put BYHOUR in the rule')
    origin = to_local(now, _require_timezone(zone)).replace(second=0, microsecond=0)
    series = Series(origin.replace(hour=0, minute=0) if rule.hours else origin, zone, repeat, rule.until)
    if (first := series.get_next_rule_occurrence(now)) is None:
        raise _build_no_match_error(series)
    return first.local or first.at


def _add_clamped_duration(now: datetime, duration: timedelta) -> datetime:
    return now + min(duration, datetime(MAX_YEAR + 1, 1, 1, tzinfo=UTC) - now)


def _has_explicit_times(repeat: Repeat | None) -> bool:
    if isinstance(repeat, RRule):
        return bool(rrule.parse_rule(repeat.rule).hours)
    return isinstance(repeat, Cron)


def _normalize_start(start: datetime, zone: ZoneInfo | None, repeat: Repeat | None) -> datetime:
    """Convert `start` to an instant for an interval, and to a local time for any other repeat."""
    if repeat is None:
        return start.astimezone(UTC) if start.tzinfo else start
    if isinstance(repeat, Interval):
        return _resolve_instant(start, zone)
    start = start.replace(microsecond=0)
    if start.tzinfo is None:
        return start
    if start.tzinfo is zone and not start.fold:  # Keep the local time of a DTSTART in a DST gap.
        return start.replace(tzinfo=None)
    local, instant = to_local(start, _require_timezone(zone)), start.astimezone(UTC)
    # The second instant of a DST fold has no local-time representation.
    return local if _resolve_instant(local, zone) == instant else instant


def _resolve_instant(start: datetime, zone: ZoneInfo | None) -> datetime:
    return start.astimezone(UTC) if start.tzinfo else to_instant(start, _require_timezone(zone))


def _require_timezone(zone: ZoneInfo | None) -> ZoneInfo:
    if zone is None:
        raise Invalid("time_zone", "a local time needs a time zone; specify one, such as Europe/Berlin")
    return zone


def _validate_min_interval(series: Series, first: Occurrence) -> None:
    """Raise `Invalid` if two occurrences are less than MIN_INTERVAL_SECONDS apart.

    If the pattern's lower bound is inconclusive, check actual dates: 23:58 and 00:00 conflict only if two
    consecutive days match.
    """
    if series.pattern is None or series.pattern.get_min_interval() >= MIN_INTERVAL_SECONDS:
        return
    first_day = (first.local or first.at.astimezone(series.rule_zone or UTC)).toordinal()
    last_day = min(first_day + SEARCH_HORIZON.days, datetime(MAX_YEAR, 12, 31).toordinal())
    previous, checked = -SECONDS_PER_DAY, set()
    for day, times in islice(series.pattern.iterate_days(min(first_day, last_day), last_day, 1), 3000):
        pairs = [(previous - day * SECONDS_PER_DAY, times[0])]
        if (key := tuple(times)) not in checked:
            checked.add(key)
            pairs += pairwise(times)
        for earlier, later in pairs:
            if later - earlier < MIN_INTERVAL_SECONDS:
                conflicting_times = " and ".join(
                    f"{seconds % SECONDS_PER_DAY // 3600:02}:{seconds % 3600 // 60:02}"
                    for seconds in (earlier, later)
                )
                raise Invalid(
                    _get_repeat_field(series),
                    f"repeats faster than every 5 minutes: it matches {conflicting_times}",
                )
        previous = day * SECONDS_PER_DAY + times[-1]


def _validate_added_dates(series: Series) -> None:
    """Raise `Invalid` if an RDATE is less than MIN_INTERVAL_SECONDS from another occurrence."""
    for added in series.added:
        for other in (
            series.get_latest_occurrence(added.at - MICROSECOND),
            series.get_next_occurrence(added.at),
        ):
            if other and abs(other.at - added.at).total_seconds() < MIN_INTERVAL_SECONDS:
                raise Invalid(
                    RRULE_FIELD,
                    f"the RDATE {added.at:%Y%m%dT%H%M%SZ} is within 5 minutes of another occurrence",
                )


def _compute_end_time(series: Series, first: Occurrence, count: int) -> datetime:
    """Convert COUNT to an end time once, so that later lookups never count from the start.

    As in RFC 5545, an occurrence that EXDATE removes is counted, and an RDATE is not.
    """
    last = series.find_last_counted_occurrence(first, count)
    return last.local or last.at


def _build_no_match_error(series: Series) -> Invalid:
    if series.end:
        return Invalid(_get_repeat_field(series), "never matches between its start and its UNTIL")
    return Invalid(
        _get_repeat_field(series), "never matches; check that its days, months and times can occur together"
    )


def _get_repeat_field(series: Series) -> str:
    if isinstance(series.repeat, Cron):
        return cron.CRON_FIELD
    return RRULE_FIELD if isinstance(series.repeat, RRule) else "repeat"
