"""The cost of a recurrence search, and the arithmetic that keeps it low."""

from datetime import UTC, date, datetime, timedelta
from itertools import islice

import pytest
from tests.support.recurrence import build_plan

from bellwire.common.timezones import get_timezone
from bellwire.recurrence import expansion, search_limit
from bellwire.recurrence.planner import preview_occurrences
from bellwire.recurrence.rules import RRule
from bellwire.recurrence.search_limit import SearchLimitError
from bellwire.recurrence.series import HEADER_LENGTH, Series, move_stored_series

START = datetime(2031, 1, 31, 9)
SPARSE_RULE = "FREQ=SECONDLY;INTERVAL=86401;BYHOUR=8;BYMINUTE=3;BYSECOND=4"
DATES = ",".join(f"{date(2031, 2, 1) + timedelta(days):%Y%m%d}T120000" for days in range(500))
EXPENSIVE_RULE = f"RRULE:FREQ=MONTHLY;BYMONTHDAY=3;BYSETPOS=2\nRDATE:{DATES}"


def test_sparse_rule_is_solved_without_scanning_dates():
    expansion._list_day_times.cache_clear()
    first = build_plan(START.isoformat(), SPARSE_RULE, "UTC").first
    assert first.local == START + timedelta(seconds=86401) * (23 * 3600 + 3 * 60 + 4)
    assert expansion._list_day_times.cache_info().misses < 10


@pytest.mark.parametrize(
    ("rule", "step_seconds", "is_match"),
    [
        ("SECONDLY;INTERVAL=86401;BYSECOND=4,9", 86401, lambda at: at.second in (4, 9)),
        (
            "SECONDLY;INTERVAL=86390;BYMINUTE=7;BYDAY=MO",
            86390,
            lambda at: (at.minute, at.weekday()) == (7, 0),
        ),
        ("SECONDLY;INTERVAL=7001;BYHOUR=3;BYSECOND=1", 7001, lambda at: (at.hour, at.second) == (3, 1)),
        ("MINUTELY;INTERVAL=1442;BYHOUR=5;BYMONTH=2", 1442 * 60, lambda at: (at.hour, at.month) == (5, 2)),
        ("HOURLY;INTERVAL=1001", 1001 * 3600, lambda at: True),
        ("DAILY;INTERVAL=45;BYMONTHDAY=1,2", 45 * 86400, lambda at: at.day < 3),
    ],
)
def test_sparse_rule_matches_enumeration_in_both_directions(rule, step_seconds, is_match):
    slots = (START + timedelta(seconds=step_seconds * index) for index in range(10**6))
    expected = [at.replace(tzinfo=UTC) for at in islice(filter(is_match, slots), 40)]
    series = build_plan(START.isoformat(), f"FREQ={rule}", "UTC").series
    assert [item.at for item in islice(series, 40)] == expected
    assert [series.get_latest_occurrence(at - timedelta(0, 1)).at for at in expected[1:]] == expected[:-1]


@pytest.mark.parametrize(
    ("zone", "start", "rule"),
    [
        ("Europe/Rome", "2032-03-24 2:30", "FREQ=MINUTELY;INTERVAL=90"),
        ("Europe/Rome", "2032-03-28 2:30", "FREQ=MINUTELY;INTERVAL=25"),
        ("Europe/Rome", "2032-03-24 2:00", "FREQ=HOURLY;BYHOUR=1,2,3"),
        ("Europe/Rome", "2032-10-31T01:30Z", "FREQ=MINUTELY;INTERVAL=20"),
        ("Europe/Rome", "2032-01-01 2:00", "FREQ=YEARLY;BYMONTH=3;BYDAY=-1SU;BYHOUR=2,3"),
        ("America/Nuuk", "2032-03-23 0:30", "FREQ=DAILY;BYHOUR=0,23"),
        ("Pacific/Apia", "2011-12-20 9:00", "FREQ=DAILY"),
    ],
)
def test_count_across_dst_transition_ends_at_enumerated_occurrence(zone, start, rule):
    expected = list(islice(build_plan(start, rule, zone, allow_past=True).series, 90))
    for count in range(1, 91):
        series = build_plan(start, f"{rule};COUNT={count}", zone, allow_past=True).series
        assert series.end == (expected[count - 1].local or expected[count - 1].at)


@pytest.mark.parametrize(
    "repeat",
    [
        "FREQ=MINUTELY;INTERVAL=5;COUNT=10000",
        "FREQ=DAILY;COUNT=10000",
        "FREQ=WEEKLY;INTERVAL=2;COUNT=10000",
        "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1",
        "0 9 29 2 *",
        pytest.param(f"RRULE:FREQ=DAILY;BYHOUR=12\nEXDATE:{DATES}", id="500 EXDATE values"),
    ],
)
def test_largest_preview_of_ordinary_rule_is_within_limit(repeat):
    with search_limit.limit_search_steps():
        assert len(preview_occurrences(build_plan(START.isoformat(), repeat), 1000)[0]) == 1000


@pytest.mark.parametrize("repeat", [pytest.param(EXPENSIVE_RULE, id="500 RDATE values"), "* 2 25-31 3 */7"])
def test_plan_beyond_step_limit_raises(repeat):
    with pytest.raises(SearchLimitError, match="repeat: the search for its occurrences exceeds 60,000 steps"):
        build_plan(START.isoformat(), repeat)


def test_stored_series_is_searched_without_limit(monkeypatch):
    monkeypatch.setattr(search_limit, "MAX_SEARCH_STEPS", 0)
    series = Series.load(Series(START, get_timezone("UTC"), RRule(rule=EXPENSIVE_RULE)).dump())
    assert series.get_first_occurrence().at == datetime(2031, 2, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("at", "repeat"),
    [
        ("9:00", None),
        ("9:00", "daily"),
        ("9:00", {"kind": "interval", "minutes": 30}),
        ("2030-10-27T01:30Z", "daily"),
        ("9:00", "FREQ=DAILY;UNTIL=20400101T000000Z"),
        ("9:00", "RRULE:FREQ=DAILY\nEXDATE:" + ",".join(f"203001{day}T080000Z" for day in range(11, 31))),
        (None, "DTSTART;TZID=Europe/Berlin:20300702T073000\nRRULE:FREQ=WEEKLY"),
        (None, "DTSTART:20300702T073000Z\nRRULE:FREQ=WEEKLY"),
    ],
)
def test_move_stored_series_equals_move_to_timezone(at, repeat):
    series = build_plan(at, repeat).series
    text = series.dump()
    for zone in map(get_timezone, ["Asia/Tokyo", "-03:30", "Europe/Berlin"]):
        series = series.move_to_timezone(zone)
        text = move_stored_series(text[:HEADER_LENGTH], zone) + text[HEADER_LENGTH:]
        assert Series.load(text).dump() == series.dump()
