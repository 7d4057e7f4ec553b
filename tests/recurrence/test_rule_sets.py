"""Rules with DTSTART, RDATE and EXDATE lines."""

import subprocess
import sys
from contextlib import suppress
from datetime import timedelta
from itertools import islice

import pytest
from hypothesis import given
from pydantic import ValidationError
from tests.support.recurrence import build_plan, build_text_strategy

from bellwire.errors import Invalid
from bellwire.recurrence.series import Series

UTC_WEEKLY = "DTSTART:20300702T073000Z\nRRULE:FREQ=WEEKLY"
CALENDAR_FILE = """\ufeffBEGIN:VCALENDAR
BEGIN:VTIMEZONE
TZID:W. Europe Standard Time
BEGIN:STANDARD
DTSTART:16010101T030000
RRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=10
END:STANDARD
END:VTIMEZONE
BEGIN:VEVENT
SUMMARY:Stand-up\\, weekly
DTSTART;TZID="W. Europe Standard Time":20300702T093000
RRULE:FREQ=WEE
 KLY;COUNT=3
EXDATE;TZID=/mozilla.org/20070129_1/Europe/Berlin:20300709T093000
END:VEVENT
END:VCALENDAR
""".replace("\n", "\r\n")


def build_rule_plan(rule, at=None, **options):
    return build_plan(at, {"kind": "rrule", "rule": rule}, **options)


@pytest.mark.parametrize(
    ("rule", "at", "expected"),
    [
        (f"{UTC_WEEKLY};COUNT=2", "2030-07-02 9:30", "07-02T07:30 07-09T07:30"),
        (f"{UTC_WEEKLY};COUNT=2", "9:30", "07-02T07:30 07-09T07:30"),
        (f"{UTC_WEEKLY};COUNT=3\nEXDATE:20300702T073000Z,20300709T073000Z", None, "07-16T07:30"),
        (f"{UTC_WEEKLY};COUNT=1\nRDATE:20300601T100000Z,20300702T073000Z", None, "06-01T10:00 07-02T07:30"),
        (f"{UTC_WEEKLY};COUNT=1\nRDATE;VALUE=PERIOD:20300801T100000Z/PT1H", None, "07-02T07:30 08-01T10:00"),
        (f"{UTC_WEEKLY};COUNT=1\nRDATE:20300801,20300802\nEXDATE:20300802", None, "07-02T07:30 08-01T07:30"),
        ("DTSTART:20300701T230000Z\nRRULE:FREQ=WEEKLY;BYDAY=MO;COUNT=1", None, "07-01T23:00"),
        ("DTSTART;TZID=America/New_York:20300702T090000\nRRULE:FREQ=DAILY;COUNT=1", None, "07-02T13:00"),
        ("DTSTART;TZID=Europe/Berlin:20300331T023000\nFREQ=DAILY;COUNT=2", None, "03-31T01:30 04-01T00:30"),
        ('DTSTART;TZID="+05:30":20300702T130000\nRRULE:FREQ=DAILY;COUNT=1', None, "07-02T07:30"),
        ("DTSTART;VALUE=DATE:20300702\nRRULE:FREQ=DAILY;COUNT=1", "9:30", "07-02T07:30"),
        ("FREQ=DAILY;BYHOUR=0,12;COUNT=5\nEXDATE:20300702,20300703", "2030-07-02 0:00", "07-03T22:00"),
        ("FREQ=WEEKLY;DTSTART=20300702T073000Z;COUNT=1", None, "07-02T07:30"),
        ("dtstart:20300702t073000z rrule:freq=weekly;count=1", None, "07-02T07:30"),
        ("DTSTART:20300702T073000ZRRULE:FREQ=WEEKLY;COUNT=1", None, "07-02T07:30"),
        ("RDATE:20300704T073000Z,20300702T073000Z", None, "07-02T07:30 07-04T07:30"),
        (CALENDAR_FILE, None, "07-02T07:30 07-16T07:30"),
    ],
)
def test_series_calendar_lines_define_occurrences(rule, at, expected):
    series = Series.load(build_rule_plan(rule, at).series.dump())
    occurrences = list(islice(series, 10))
    assert [f"{item.at:%m-%dT%H:%M}" for item in occurrences] == expected.split()
    preceding = [series.get_latest_occurrence(item.at - timedelta(seconds=1)) for item in occurrences]
    assert preceding == [None, *occurrences[:-1]]
    assert series.get_latest_occurrence(occurrences[-1].at + timedelta(days=99)) == occurrences[-1]


def test_plan_past_dtstart_is_due_at_next_occurrence():
    plan = build_rule_plan("DTSTART:20300101T073000Z\nRRULE:FREQ=WEEKLY;COUNT=3", zone=None)
    assert f"{plan.first.at:%F %R}" == "2030-01-15 07:30"
    assert plan.series.get_next_occurrence(plan.first.at) is None


@pytest.mark.parametrize(
    ("rule", "at", "reason"),
    [
        (UTC_WEEKLY, "2030-07-02 7:30", "contradicts"),
        (UTC_WEEKLY, "2030-07-09T07:30Z", "contradicts"),
        ("DTSTART:20300702\nRRULE:FREQ=DAILY", None, "specify a time of day"),
        ("DTSTART:20200702T073000Z\nRRULE:FREQ=DAILY;COUNT=2", None, "no future occurrence"),
        (f"{UTC_WEEKLY};COUNT=1\nEXDATE:20300702", None, "excludes every occurrence"),
        (f"{UTC_WEEKLY}\nRDATE:20300709T073100Z", None, "within 5 minutes"),
        (f"{UTC_WEEKLY}\nEXDATE:20300230", None, "EXDATE must be like"),
        (f"{UTC_WEEKLY}\nEXDATES:20300709", None, "'EXDATES' is not supported"),
        (f"{UTC_WEEKLY}\nEXRULE:FREQ=MONTHLY", None, "EXRULE was removed"),
        (f"{UTC_WEEKLY}\nEXDATE:{'20300709,' * 501}", None, "the maximum is 500"),
        (CALENDAR_FILE + CALENDAR_FILE[1:], None, "specify one RRULE"),
        ("DTSTART;TZID=Mars:20300702T073000\nRRULE:FREQ=DAILY", None, "not an IANA time zone"),
        ("DTSTART:20300702T073000Z", None, "no RRULE or RDATE"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_plan_invalid_calendar_rule_raises_with_reason(rule, at, reason):
    with pytest.raises((Invalid, ValidationError), match=reason):
        build_rule_plan(rule, at)


@given(build_text_strategy(f'{UTC_WEEKLY}|\n|\r|EXDATE|RDATE|BEGIN:|END:|;TZID=|:|;|"|\\|20300709|T073000'))
def test_plan_arbitrary_calendar_text_round_trips_or_raises(suffix):
    series = None
    with suppress(Invalid, ValidationError):
        series = build_rule_plan(UTC_WEEKLY + suffix).series
    assert series is None or Series.load(series.dump()).dump() == series.dump()


def test_series_load_does_not_import_icalendar():
    script = f"""
import sys
from bellwire.recurrence.series import Series
assert len(list(Series.load({build_rule_plan(CALENDAR_FILE).series.dump()!r}))) == 2
sys.exit("icalendar" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
