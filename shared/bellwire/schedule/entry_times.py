"""Conversion of a request's time fields to an entry's time columns."""

from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, Row

from bellwire.common.timezones import TZDATA_VERSION, find_timezone, get_timezone, to_instant, to_local
from bellwire.errors import Invalid
from bellwire.recurrence.planner import SeriesPlan, plan_series
from bellwire.recurrence.rrule import parse_rule
from bellwire.recurrence.rules import Cron, Interval, Repeat, RRule, get_rule_set
from bellwire.recurrence.search_limit import limit_search_steps
from bellwire.recurrence.series import MICROSECOND, Occurrence, Series
from bellwire.schedule.models import Timing
from bellwire.users.repository import get_profile

MAX_TIMER_DURATION = timedelta(days=7)


def resolve_timezone(db: Connection, user_id: str | None, name: str | None) -> ZoneInfo | None:
    """Return the time zone `name`, or the user's time zone if `name` is None."""
    if name is None and user_id is not None:
        return find_timezone(get_profile(db, user_id).time_zone)
    return None if name is None else get_timezone(name)


def plan_timing(
    timing: Timing, timezone: ZoneInfo | None, now: datetime, allow_past: bool = False
) -> SeriesPlan:
    start_zone = get_rule_set(timing.repeat).zone
    if start_zone and start_zone.key != "UTC" and timing.time_zone is None:
        timezone = start_zone  # The TZID of DTSTART takes precedence over the user's time zone.
    return plan_series(
        at=timing.at, after=timing.after, zone=timezone, repeat=timing.repeat, now=now, allow_past=allow_past
    )


def compute_initial_columns(
    kind: str, timing: Timing, timezone: ZoneInfo | None, now: datetime
) -> dict[str, Any]:
    _check_repeat(kind, timing.repeat)
    series, first_occurrence = plan_timing(timing, timezone, now)
    if kind == "timer" and first_occurrence.at - now > MAX_TIMER_DURATION:
        field, value = ("in", timing.after) if timing.at is None else ("at", timing.at)
        raise Invalid(field, f"{value!r:.60} exceeds the timer limit of 7 days; use a reminder")
    return _build_scheduled_columns(series, first_occurrence)


@limit_search_steps()
def compute_changed_columns(
    row: Row[Any], changes: Timing, timezone: ZoneInfo | None, now: datetime
) -> dict[str, Any]:
    """Return only the time columns of `row` that `changes` and `timezone` modify."""
    old_series = Series.load_with_fallback_zone(row.series)
    repeat = changes.repeat if "repeat" in changes.model_fields_set else old_series.repeat
    is_same_repeat = repeat == old_series.repeat
    if is_same_repeat and timezone and timezone != old_series.zone:
        repeat = old_series.move_to_timezone(timezone).repeat
    rule_set = get_rule_set(repeat)
    has_new_time = changes.at is not None or changes.after is not None
    if has_new_time and isinstance(repeat, RRule) and "repeat" not in changes.model_fields_set:
        repeat = _restart_rule(old_series, repeat, changes, timezone, now)
    if has_new_time or (isinstance(rule_set.start, datetime) and not is_same_repeat):
        return compute_initial_columns(row.kind, changes.model_copy(update={"repeat": repeat}), timezone, now)
    if is_same_repeat and timezone == old_series.zone:
        return {}
    _check_repeat(row.kind, repeat)

    pending_time = row.due_local or row.due_at
    if row.status != "scheduled" and (repeat is None or is_same_repeat):
        # The update requests no further occurrence, so the entry stays finished.
        series = (
            Series(old_series.start, timezone, repeat, old_series.end)
            if repeat
            else Series(pending_time, timezone)
        )
        return {"series": series.dump()}
    if repeat is None:
        # An occurrence that is due but has not fired yet must not be rejected as a past time.
        return compute_initial_columns(
            row.kind, Timing(at=pending_time.isoformat()), timezone, min(now, row.due_at)
        )

    if is_same_repeat and timezone and rule_set.start:
        series = old_series.move_to_timezone(timezone)
    else:
        start = _resolve_series_start(
            old_series, _get_rule_time(row, old_series), repeat, is_same_repeat, now
        )
        if start and rule_set.start:  # A DTSTART without a time keeps the entry's time of day.
            start = datetime.combine(rule_set.start, start.timetz())
        timing = Timing(at=start and start.isoformat(), repeat=repeat)
        series = plan_timing(timing, timezone, now, allow_past=True).series
    search_from = now
    if is_same_repeat and timezone and not series.is_wildcard:
        # Only the time zone changed. Moving west repeats no local time, and moving east drops those
        # that are now in the past.
        due = max(to_instant(row.due_local, timezone), now) if row.due_local else row.due_at
        search_from = due - MICROSECOND
    if (next_occurrence := series.get_next_occurrence(search_from)) is None:
        raise Invalid("repeat", "has no remaining occurrence from the entry's start; set a new `at`")
    return _build_scheduled_columns(series, next_occurrence)


def _restart_rule(
    old_series: Series, repeat: RRule, changes: Timing, timezone: ZoneInfo | None, now: datetime
) -> RRule:
    """Adapt `repeat` to the new start in `changes`: remove DTSTART, and keep the excluded days excluded."""
    rule_set, rule = get_rule_set(repeat)._replace(start=None), parse_rule(repeat.rule)
    if (
        rule_set.excluded
        and timezone
        and not rule.is_subdaily
        and len(rule.hours) < 2
        and len(rule.minutes) < 2
    ):
        timing = changes.model_copy(
            update={"repeat": RRule(rule=rule_set._replace(excluded=()).format_text())}
        )
        series = plan_timing(timing, timezone, now).series
        if first := series.get_next_rule_occurrence(now - MICROSECOND):
            time_of_day = (first.local or to_local(first.at, timezone)).time()
            day_zone = timezone if old_series.rule_zone else old_series.zone or timezone
            excluded = tuple(
                datetime.combine(to_local(occurrence.at, day_zone), time_of_day)
                if (occurrence := old_series.find_rule_occurrence(value))
                else value
                for value in get_rule_set(old_series.repeat).excluded
            )
            rule_set = rule_set._replace(excluded=excluded)
    return RRule(rule=rule_set.format_text())


def _get_rule_time(row: Row[Any], series: Series) -> datetime | None:
    """Return the local time of the entry's due occurrence, or of the rule's next one if an RDATE is due."""
    due: Occurrence | None = Occurrence(row.due_at, row.due_local)
    if series.added:
        due = series.get_next_rule_occurrence(row.due_at - MICROSECOND)
    if due and series.rule_zone:
        return to_local(due.at, series.zone or series.rule_zone)
    return due.local if due else None


def _resolve_series_start(
    old_series: Series, due_local: datetime | None, repeat: Repeat, is_same_repeat: bool, now: datetime
) -> datetime | None:
    """Return the start of the series for an update that sets no time. None means the current time."""
    if isinstance(repeat, Cron):
        # Keep only a future start. A past start, reinterpreted in a new time zone, could be hours ahead.
        starts_at = (
            to_instant(old_series.start, old_series.zone)
            if old_series.zone and not old_series.start.tzinfo
            else old_series.start
        )
        return old_series.start if starts_at > now + timedelta(seconds=1) else None
    if due_local and not is_same_repeat and isinstance(old_series.repeat, Cron | RRule):
        # The old rule defined the time of day, and its start may be only the entry's creation time.
        return datetime.combine(old_series.start.date(), due_local.time())
    if old_series.start.tzinfo and old_series.zone and not isinstance(repeat, Interval):
        return to_local(old_series.start, old_series.zone)
    return old_series.start


def _check_repeat(kind: str, repeat: Repeat | None) -> None:
    if kind == "timer" and repeat:
        raise Invalid("repeat", "a timer cannot repeat; use a reminder")


def _build_scheduled_columns(series: Series, due: Occurrence) -> dict[str, Any]:
    return {
        "status": "scheduled",
        "series": series.dump(),
        "due_at": due.at,
        "due_local": due.local,
        "tzdata": TZDATA_VERSION,
        "retry_at": None,
    }
