"""Accepted formats, error messages and fuzz tests for times and repeats."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from tests.support.recurrence import REPEAT_ADAPTER, build_plan, build_text_strategy

from bellwire.errors import Invalid
from bellwire.recurrence.planner import PastTimeError, format_occurrence, preview_occurrences
from bellwire.recurrence.series import Series

HALF_HOURLY = {"kind": "interval", "minutes": 30}


@pytest.mark.parametrize(
    ("formats", "instant"),
    [
        ("2030-03-08 9:00|2030-03-08T09:00:00| 2030-3-8  9 AM\r\n|2030/03/08 at 9am", "2030-03-08T08:00Z"),
        ("8 March 2030 9:00|Fri, Mar 8th, 2030 at 9 a.m.|20300308T090000", "2030-03-08T08:00Z"),
        (
            "9am 2030-03-08|9:00 on the 8th of March,2030|8-Mar-2030 9.00|9 am Fri 8 Mar 2030",
            "2030-03-08T08:00Z",
        ),
        ("2030-03-08 03:00-05:00|2030-03-08 3am UTC-5|2030-03-08T08:00:00,000Z", "2030-03-08T08:00Z"),
        ("2030-03-08t08:00:00.000z|2030-03-08 03:00 -0500|2030-03-08T13:30+05:30", "2030-03-08T08:00Z"),
        ("9:30 PM|21:30|at 9.30pm|21:30:00|today 21:30|20:30 UTC|wed 21:30", "2030-01-09T20:30Z"),
        ("9am|09:00|Tomorrow at 9am|9am tomorrow|thursday 9:00|Thu,9am|tomorrow @ 9am", "2030-01-10T08:00Z"),
        (
            "12am|midnight|12 midnight|0:00|24:00|today 24:00|wed 24:00|2030-01-09T24:00:00",
            "2030-01-09T23:00Z",
        ),
        ("12pm|noon|12 noon|midday", "2030-01-10T11:00Z"),
        ("13:00", "2030-01-10T12:00Z"),
    ],
)
def test_plan_equivalent_time_formats_return_same_instant(formats, instant):
    assert {build_plan(at).first.at for at in formats.split("|")} == {datetime.fromisoformat(instant)}


@pytest.mark.parametrize(
    ("at", "reason"),
    [
        ("03/04/2030", "ambiguous"),
        ("3.4.2030 9:00", "ambiguous"),
        ("9", "ambiguous"),
        ("9:00-10:00", "not a range"),
        ("tomorrow 9am-5", "not a range"),
        ("2030-03-08 14:00-15:00", "not a range"),
        ("tomorrow at midnight", "0:00 for the start of that day, or 24:00 for its end"),
        ("2030-03-08 midnight", "0:00 for the start of that day, or 24:00 for its end"),
        ("24:30", "hour must be"),
        ("March 8 9am", "needs its year"),
        ("next Monday 9am", "a weekday alone"),
        ("9am Europe/Berlin", "specify the zone in `time_zone`"),
        ("2030-03-08", "needs a time of day"),
        ("2030-02-30 9:00", "not a valid date"),
        ("13pm", "1 to 12"),
        ("Mon 2030-03-08 9:00", "is a Friday"),
        ("9999-12-31T23:59:59-12:00", "year must be"),
        ("0001-01-01T00:00+12:00", "year must be"),
        ("10m", "specify a duration as `in`"),
        ("9am EST", "cannot parse.*specify the zone in `time_zone`"),
        ("", "cannot parse"),
    ],
)
def test_plan_invalid_time_raises_with_reason(at, reason):
    with pytest.raises(Invalid, match=f"^at: .*{reason}"):
        build_plan(at)


@pytest.mark.parametrize("repeat", [None, "daily", HALF_HOURLY, "0 9 * * *"])
def test_plan_past_time_raises_with_current_local_time(repeat):
    with pytest.raises(PastTimeError, match="it is now Wed 9 Jan 2030 13:00 in Europe/Berlin"):
        build_plan("2030-01-09 9:00", repeat)
    assert build_plan("2030-01-09 9:00", repeat, allow_past=True).first.at.hour == 8


@pytest.mark.parametrize(
    ("repeat", "first"),
    [
        (HALF_HOURLY, "2030-01-09T12:30Z"),
        ("0 * * * *", "2030-01-09T13:00Z"),
        ("FREQ=HOURLY;INTERVAL=2", "2030-01-09T14:00Z"),
        ("FREQ=DAILY;BYHOUR=9,18;COUNT=1", "2030-01-09T17:00Z"),
    ],
)
def test_plan_repeat_without_start_begins_now(repeat, first):
    assert build_plan(None, repeat).first.at == datetime.fromisoformat(first)


@pytest.mark.parametrize(
    "arguments", [{}, {"repeat": "daily"}, {"repeat": "FREQ=DAILY"}, {"at": "9am", "after": 5}]
)
def test_plan_missing_or_duplicate_start_raises(arguments):
    with pytest.raises(Invalid, match=r"^at: specify"):
        build_plan(**arguments)


def test_plan_requires_timezone_only_for_local_times():
    for at, repeat, after in (
        ("2030-03-08T09:00Z", HALF_HOURLY, None),
        (None, None, 5),
        (None, HALF_HOURLY, None),
    ):
        assert build_plan(at, repeat, None, after=after).first.local is None
    for at, repeat in ("9am", None), ("2030-03-08T09:00Z", "daily"), (None, "0 9 * * *"):
        with pytest.raises(Invalid, match=r"^time_zone: "):
            build_plan(at, repeat, None)


def test_plan_repeat_with_utc_offset_keeps_local_time():
    assert [at.hour for at in preview_occurrences(build_plan("2030-03-30T08:00Z", "daily"), 2)[0]] == [8, 7]


def test_weekly_repeat_normalizes_and_describes_days():
    series = build_plan("9am", {"kind": " Weekly", "days": ["FRIDAY", " Mon", "tues", "mo"]}).series
    assert series.repeat.days == ("mon", "tue", "fri")
    assert series.repeat.format_description() == "every Monday, Tuesday and Friday"


@pytest.mark.parametrize("days", ["Sun,Mon,Tue", ["Sun, Mon", "Tue"], "sun - tue", "Mon/Tue and Sunday"])
def test_weekly_repeat_equivalent_formats_return_same_days(days):
    assert REPEAT_ADAPTER.validate_python({"kind": "weekly", "days": days}).days == ("mon", "tue", "sun")


@pytest.mark.parametrize(
    "repeat",
    [
        "RRULE:FREQ=WEEKLY;BYDAY=MO,TU\r\n",
        "rrule: freq = weekly; byday = mon, tue;",
        "FREQ=WEEKLY\nBYDAY=MO,TU",
        "FREQ=WEEK\r\n LY;BYDAY=MO,TU",
        "FREQ=WEEKLY;BYDAY=MO,TU;UNTIL=2030-01-15 09:00",
        "0 9 * * Mon, Tue\r\n",
        "00 09 * * mon - tue",
    ],
)
def test_plan_equivalent_rule_formats_return_same_occurrences(repeat):
    assert preview_occurrences(build_plan("9am", repeat), 2)[0] == [
        datetime(2030, 1, day, 8, tzinfo=UTC) for day in (14, 15)
    ]


@pytest.mark.parametrize(
    "repeat",
    [
        {"kind": "daily", "days": ["mon"]},
        {"kind": "weekly", "days": []},
        {"kind": "weekly", "days": ["t"]},
        {"kind": "weekly", "days": "mon-"},
        {"kind": "interval", "minutes": 4},
        {"kind": "interval", "minutes": 10**30},
        {"kind": "monthly"},
    ],
)
def test_repeat_malformed_value_raises(repeat):
    with pytest.raises(ValidationError):
        REPEAT_ADAPTER.validate_python(repeat)


NUMBERS = st.sampled_from(
    ["1", "2", "-1", "7", "23", "53", "300", "366", "86399", "99999999", "1,2", "0", "²"]
)
PARTS = "INTERVAL COUNT BYSECOND BYMINUTE BYHOUR BYMONTH BYMONTHDAY BYYEARDAY BYWEEKNO BYSETPOS"
RULES = st.builds(
    lambda frequency, parts, extra: f"FREQ={frequency};{';'.join(map('='.join, parts.items()))};{extra}",
    st.sampled_from(["SECONDLY", "MINUTELY", "HOURLY", "DAILY", "WEEKLY", "MONTHLY", "YEARLY"]),
    st.dictionaries(st.sampled_from(PARTS.split()), NUMBERS, max_size=3),
    st.sampled_from(["", "BYDAY=SU", "UNTIL=99991231T235959Z", "UNTIL=00010101"])
    | build_text_strategy("BYDAY=|UNTIL=|MO|T|Z"),
)
CRON_FIELDS = st.sampled_from(["*", "1", "*/5", "1-5", "7"]) | build_text_strategy("*|/|L|#|mon|dec")
STARTS = st.sampled_from(
    [None, "9am", "1900-01-01T00:00+23:59", "9998-12-31T23:59:59-23:59", "9998-12-30 23:59"]
)
EXTREME_ZONES = st.sampled_from([None, "Pacific/Kiritimati", "Etc/GMT+12", "Europe/Berlin"])
fuzz_settings = settings(max_examples=200)


def assert_valid_plan_or_invalid(*args, **extra):
    try:
        plan = build_plan(*args, allow_past=True, **extra)
    except Invalid as error:
        assert str(error).isprintable()
        return
    series = Series.load(plan.series.dump())
    instants, _ = preview_occurrences(plan, 3)
    assert instants == sorted(set(instants))
    assert (
        series.get_next_occurrence(datetime.min.replace(tzinfo=UTC))
        == series.get_latest_occurrence(instants[0])
        == plan.first
    )
    assert series.get_next_occurrence(datetime.max.replace(tzinfo=UTC)) is None
    last = series.get_latest_occurrence(datetime.max.replace(tzinfo=UTC))
    assert last is None or series.get_next_occurrence(last.at) is None
    assert format_occurrence(instants[-1], series.zone, instants[0])


@fuzz_settings
@given(
    build_text_strategy("2030-03-08|9998-12-31|T|:|:00|9:30|pm|Z|+|.|/|mon|tomorrow|mar|2030|at|noon|24:00"),
    EXTREME_ZONES,
)
def test_plan_arbitrary_time_succeeds_or_raises_invalid(at, name):
    assert_valid_plan_or_invalid(at, None, name)


@fuzz_settings
@given(build_text_strategy("P|T|h|m|s|d|w|.|and|e") | st.floats() | st.integers())
def test_plan_arbitrary_duration_succeeds_or_raises_invalid(after):
    assert_valid_plan_or_invalid(after=after)


@fuzz_settings
@given(STARTS, RULES, EXTREME_ZONES)
def test_plan_arbitrary_rrule_succeeds_or_raises_invalid(at, rule, name):
    assert_valid_plan_or_invalid(at, {"kind": "rrule", "rule": rule}, name)


@fuzz_settings
@given(STARTS, st.lists(CRON_FIELDS, min_size=5, max_size=5), EXTREME_ZONES)
def test_plan_arbitrary_cron_succeeds_or_raises_invalid(at, fields, name):
    assert_valid_plan_or_invalid(at, {"kind": "cron", "expression": " ".join(fields)[:1000]}, name)
