"""Edge cases that schedulers commonly get wrong: DST transitions, sparse rules and invalid rules."""

from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from tests.support.recurrence import build_plan

from bellwire.common.timezones import get_timezone, to_instant
from bellwire.errors import Invalid
from bellwire.recurrence import series as series_module
from bellwire.recurrence.planner import format_occurrence, preview_occurrences

# id | time zone | start | repeat | local time and UTC offset of each occurrence ("." ends the series)
EDGE_CASES = """
a skipped time moves that day only | America/Denver | 2032-03-13 2:10 | daily | 03-13T02:10-07 03-14T03:10-06 03-15T02:10-06
a start in a gap keeps its time | Europe/Rome | 2032-03-28 2:45 | daily | 03-28T03:45+02 03-29T02:45+02
an evening after a fold | Europe/Lisbon | 2032-10-30 20:00 | daily | 10-30T20:00+01 10-31T20:00+00 11-01T20:00+00
a 23-hour Sunday | Europe/Oslo | 2032-03-21 12:00 | sun | 03-21T12:00+01 03-28T12:00+02 04-04T12:00+02
a half-hour fold | Australia/Lord_Howe | 2032-04-04 1:50 | daily | 04-04T01:50+11 04-05T01:50+1030
a gap at midnight | America/Havana | 2032-03-13 0:00 | daily | 03-13T00:00-05 03-14T01:00-04 03-15T00:00-04
a gap that crosses the date | America/Nuuk | 2032-03-27 23:40 | sat | 03-28T00:40-01 04-03T23:40-01
a whole day skipped | Pacific/Apia | 2011-12-29 9:00 | daily | 12-29T09:00-10 12-31T09:00+14 01-01T09:00+14
24 hours are not a day | Europe/Rome | 2032-03-27 8:00 | 1440 | 03-27T08:00+01 03-28T09:00+02 03-29T09:00+02
weekdays from a Saturday | UTC | 2032-01-03 9:00 | weekdays | 01-05T09:00+00 01-06T09:00+00
fixed cron in a fold | Europe/Rome | 2032-10-31 0:00 | 5 2 * * * | 10-31T02:05+02 11-01T02:05+01
fixed cron in a gap | America/Denver | 2032-03-14 0:00 | 5 2 * * * | 03-14T03:05-06 03-15T02:05-06
a shifted time fires after a later one | Europe/Rome | 2032-03-28 0:00 | 10,40 2,3 * * * | 03-28T03:10+02 03-28T03:40+02 03-29T02:10+02
hourly cron in a fold | Europe/Athens | 2032-10-31 3:00 | 5 * * * * | 10-31T03:05+03 10-31T03:05+02 10-31T04:05+02
half-hourly cron in a fold | Australia/Sydney | 2032-04-04 2:10 | */30 * * * * | 04-04T02:30+11 04-04T02:00+10 04-04T02:30+10 04-04T03:00+10
two-hourly cron in a fold | Europe/Rome | 2032-10-31 1:00 | 0 */2 * * * | 10-31T02:00+02 10-31T02:00+01 10-31T04:00+01
wildcard cron in a gap | America/Denver | 2032-03-14 1:40 | */15 * * * * | 03-14T01:45-07 03-14T03:00-06 03-14T03:15-06
hourly cron in a half-hour gap | Australia/Lord_Howe | 2032-10-03 1:00 | 10 * * * * | 10-03T01:10+1030 10-03T03:10+11
the first of a month after a gap | Europe/Rome | 2041-03-02 0:00 | @monthly | 04-01T00:00+02 05-01T00:00+02
the 31st | UTC | 2032-02-01 0:00 | 0 7 31 * * | 03-31T07:00+00 05-31T07:00+00
either day field | UTC | 2032-01-01 0:00 | 0 7 10 * tue | 01-06T07:00+00 01-10T07:00+00 01-13T07:00+00
an impossible day or a weekday | UTC | 2032-01-01 0:00 | 0 7 31 apr 5 | 04-02T07:00+00 04-09T07:00+00
a starred day and a weekday | UTC | 2032-01-01 0:00 | 0 7 */2 * 2 | 01-13T07:00+00 01-27T07:00+00 02-03T07:00+00
7 ends a range | UTC | 2032-01-01 0:00 | 0 7 * * 6-7 | 01-03T07:00+00 01-04T07:00+00 01-10T07:00+00
sun ends a range | UTC | 2032-01-01 0:00 | 0 7 ? * SAT-SUN | 01-03T07:00+00 01-04T07:00+00 01-10T07:00+00
last and nth days | UTC | 2032-02-01 0:00 | 0 7 L * 5L,mon#2 | 02-09T07:00+00 02-27T07:00+00 02-29T07:00+00
close across midnight, never on consecutive days | UTC | 2032-01-05 23:30 | 0,58 0,23 * * 1 | 01-05T23:58+00 01-12T00:00+00
a moved time counts | America/Denver | 2032-03-13 2:30 | FREQ=DAILY;COUNT=2 | 03-13T02:30-07 03-14T03:30-06 .
an hourly rule in a gap | Europe/Dublin | 2032-03-28 0:00 | FREQ=HOURLY;COUNT=3 | 03-28T00:00+00 03-28T02:00+01 03-28T03:00+01 .
a Sunday after a fold at midnight | America/Santiago | 2032-03-07 8:00 | FREQ=MONTHLY;BYDAY=1SU | 03-07T08:00-03 04-04T08:00-04
UNTIL is included | Europe/Rome | 2032-01-01 9:00 | FREQ=WEEKLY;UNTIL=20320108T080000Z | 01-01T09:00+01 01-08T09:00+01 .
UNTIL as a date | America/Denver | 2032-01-01 22:00 | rrule: freq=daily; until=20320102; | 01-01T22:00-07 01-02T22:00-07 .
BYSETPOS counts the whole week | UTC | 2032-01-01 9:00 | FREQ=WEEKLY;BYDAY=TU,TH,SA;BYSETPOS=2 | 01-01T09:00+00 01-08T09:00+00
plain and numbered days together | UTC | 2032-01-01 9:00 | FREQ=MONTHLY;BYDAY=MO,1FR | 01-02T09:00+00 01-05T09:00+00 01-12T09:00+00
a legacy zone | Asia/Katmandu | 2032-01-01 9:00 | daily | 01-01T09:00+0545
summer time abolished | America/Monterrey | 2032-07-01 9:00 | daily | 07-01T09:00-06
winter time abolished | America/Vancouver | 2032-12-01 9:00 | daily | 12-01T09:00-07
"""  # noqa: E501
ROWS = [line.split(" | ") for line in EDGE_CASES.strip().splitlines()]


@pytest.mark.parametrize(
    ("name", "start", "repeat", "expected"), [row[1:] for row in ROWS], ids=[row[0] for row in ROWS]
)
def test_series_edge_case_returns_expected_occurrences(name, start, repeat, expected):
    if repeat in ("sat", "sun"):
        repeat = {"kind": "weekly", "days": [repeat]}
    elif repeat.isdigit():
        repeat = {"kind": "interval", "minutes": int(repeat)}
    instants, _ = preview_occurrences(build_plan(start, repeat, name, allow_past=True), len(expected.split()))
    actual = [f"{at.astimezone(get_timezone(name)):%m-%dT%H:%M%z}".removesuffix("00") for at in instants]
    assert actual == expected.removesuffix(" .").split()


@pytest.mark.parametrize(
    ("repeat", "reason"),
    [
        ("0 0 31 apr *", "never matches"),
        ("*/10 2 25-31 3 */7", "never matches"),  # Always inside Berlin's gap.
        ("FREQ=YEARLY;BYMONTH=9", "never matches"),
        ("FREQ=DAILY;BYMONTH=4;BYMONTHDAY=31", "never matches"),
        ("FREQ=MONTHLY;BYMONTHDAY=3;BYSETPOS=2", "never matches"),
        ("FREQ=WEEKLY;BYDAY=MO,TU;BYSETPOS=3", "never matches"),
        ("FREQ=HOURLY;INTERVAL=4;BYHOUR=6,18", "never matches"),
        ("FREQ=DAILY;INTERVAL=7;BYDAY=MO", "never matches"),
        ("FREQ=YEARLY;INTERVAL=4;BYMONTH=2;BYMONTHDAY=29", "never matches"),
        ("FREQ=DAILY;UNTIL=20310101", "its UNTIL"),
        ("FREQ=DAILY;COUNT=2;UNTIL=20400101", "not both"),
        ("FREQ=DAILY;COUNT=10001", "COUNT must be 1 to 10,000"),
        ("FREQ=DAILY;INTERVAL=0", "INTERVAL must be"),
        ("FREQ=MONTHLY;BYMONTHDAY=0", "BYMONTHDAY must be"),
        ("FREQ=WEEKLY;BYDAY=1MO", "numbered BYDAY"),
        ("FREQ=MONTHLY;BYWEEKNO=1", "cannot be used"),
        ("FREQ=DAILY;FREQ=WEEKLY", "twice"),
        ("FREQ=DAILY;EXDATE=20320101", "not a supported rule part"),
        ("RRULE:FREQ=DAILY\nRRULE:FREQ=WEEKLY", "specify one RRULE"),
        ("FREQ=MONTHLY;BYMONTHDAY=1 5", "not '1 5'"),
        ("* * * * *", "5 minutes"),
        ("*/7 * * * *", "00:56 and 01:00"),
        ("0,58 0,23 * * *", "23:58 and 00:00"),
        ("0,58 0,23 1,31 * *", "23:58 and 00:00"),
        ("FREQ=MINUTELY;INTERVAL=4", "5 minutes"),
        ("FREQ=SECONDLY", "5 minutes"),
        ("FREQ=DAILY;BYSECOND=0,30", "5 minutes"),
        ("FREQ=WEEKLY;BYDAY=SU,MO;BYHOUR=0,23;BYMINUTE=1,59", "23:59 and 00:01"),
        ("0 0 9 * * *", "five fields"),
        ("0 24 * * *", "hour must be 0 to 23"),
        ("0 22-2 * * *", "is descending"),
        ("*/90 * * * *", "use an interval"),
    ],
)
def test_plan_invalid_rule_raises_with_reason(repeat, reason):
    with pytest.raises(Invalid, match=reason) as raised:
        build_plan("2031-01-31 9:00", repeat)
    assert raised.value.field == ("repeat.rule" if "=" in repeat else "repeat.expression")


@pytest.mark.parametrize("repeat", ["FREQ=DAILY;BYMONTH=2;BYMONTHDAY=29;BYDAY=SU", "0 9 29 2 */7"])
def test_series_sparse_rule_finds_occurrences_decades_apart(repeat):
    series = build_plan("2030-02-01 9:00", repeat).series
    assert [item.at.year for item in islice(series, 4)] == [2032, 2060, 2088, 2128]
    assert series.get_latest_occurrence(datetime(2127, 1, 1, tzinfo=UTC)).at.year == 2088


@pytest.mark.parametrize(
    "repeat", ["*/5 * * * *", "FREQ=MINUTELY;INTERVAL=5", {"kind": "interval", "minutes": 5}]
)
def test_series_lookup_cost_is_independent_of_age(monkeypatch, repeat):
    series, conversions = build_plan("2030-02-01 9:00", repeat).series, []
    monkeypatch.setattr(
        series_module, "to_instant", lambda *args: conversions.append(args) or to_instant(*args)
    )
    now = datetime(7030, 6, 1, 12, 2, tzinfo=UTC)
    assert (series.get_latest_occurrence(now).at, series.get_next_occurrence(now).at) == (
        now.replace(minute=0),
        now.replace(minute=5),
    )
    assert len(conversions) <= 2


def test_move_to_timezone_moves_count_end():
    series = build_plan("2030-02-01 9:00", "FREQ=DAILY;COUNT=1000").series.move_to_timezone(
        get_timezone("America/Denver")
    )
    last = series.get_latest_occurrence(datetime(2099, 1, 1, tzinfo=UTC))
    assert last.local == datetime(2030, 2, 1, 9) + timedelta(999)
    assert (last.at.hour, series.get_next_occurrence(last.at)) == (15, None)


def test_move_to_timezone_keeps_intervals_and_absolute_times():
    for item in (
        build_plan("9am", {"kind": "interval", "minutes": 30}),
        build_plan(after=60),
        build_plan("9:00Z"),
    ):
        assert item.series.move_to_timezone(get_timezone("Asia/Tokyo")).get_first_occurrence() == (
            item.first.at,
            None,
        )


def test_preview_dst_gap_or_fold_adds_note():
    assert preview_occurrences(build_plan("2030-03-31 2:30"), 1)[1] == [
        "The clocks skip 02:30 on Sun 31 Mar 2030 in Europe/Berlin, so that one moves to 03:30."
    ]
    [note] = preview_occurrences(build_plan("2030-10-25 2:30", "daily"), 5)[1]
    assert note.startswith("02:30 on Sun 27 Oct 2030 happens twice")
    assert preview_occurrences(build_plan("2030-03-31 3:30"), 1)[1] == []


def test_plan_start_in_second_instant_of_fold_is_preserved():
    plan = build_plan(after="10m", repeat="daily", now="2030-10-27T01:20Z")
    assert [f"{at:%d %H:%M}" for at in preview_occurrences(plan, 2)[0]] == ["27 01:30", "28 01:30"]
    assert build_plan(None, "45 2 * * *", now="2030-10-27T01:20Z").first.at.day == 28
    assert build_plan("2:45", now="2030-10-27T01:20Z").first.at.day == 28


def test_format_occurrence_uses_timezone_and_relative_day():
    now, tokyo = datetime(2026, 11, 8, 3, tzinfo=UTC), get_timezone("Asia/Tokyo")
    assert format_occurrence(now + timedelta(hours=22), tokyo, now) == "tomorrow, Mon 9 Nov 10:00"
    assert format_occurrence(now, None, now) == "today, Sun 8 Nov 03:00 UTC"
    assert format_occurrence(now + timedelta(60), tokyo, now) == "Thu 7 Jan 2027 12:00"
