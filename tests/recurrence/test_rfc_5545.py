"""The examples of RFC 5545, section 3.8.5.3. All are in New York."""

from datetime import date, datetime
from itertools import islice

import pytest
from tests.support.recurrence import build_plan

# start | rule | occurrences at 09:00, omitting an unchanged year or month ("." ends the series)
EXAMPLES = """
1997-09-02 | DAILY;COUNT=10 | 2 3 4 5 6 7 8 9 10 11 .
1997-09-02 | DAILY;INTERVAL=2 | 2 4 6 8 10 12 14 16 18 20 22 24 26 28 30 10-2
1997-09-02 | DAILY;INTERVAL=10;COUNT=5 | 2 12 22 10-2 12 .
1997-09-02 | WEEKLY;COUNT=10 | 2 9 16 23 30 10-7 14 21 28 11-4 .
1997-09-02 | WEEKLY;UNTIL=19971224T000000Z | 2 9 16 23 30 10-7 14 21 28 11-4 11 18 25 12-2 9 16 23 .
1997-09-02 | WEEKLY;INTERVAL=2;WKST=SU | 2 16 30 10-14 28 11-11 25 12-9 23 1998-1-6 20 2-3 17
1997-09-02 | WEEKLY;UNTIL=19971007T000000Z;WKST=SU;BYDAY=TU,TH | 2 4 9 11 16 18 23 25 30 10-2 .
1997-09-02 | WEEKLY;COUNT=10;WKST=SU;BYDAY=TU,TH | 2 4 9 11 16 18 23 25 30 10-2 .
1997-09-01 | WEEKLY;INTERVAL=2;UNTIL=19971224T000000Z;WKST=SU;BYDAY=MO,WE,FR | 1 3 5 15 17 19 29 10-1 3 13 15 17 27 29 31 11-10 12 14 24 26 28 12-8 10 12 22 .
1997-09-02 | WEEKLY;INTERVAL=2;COUNT=8;WKST=SU;BYDAY=TU,TH | 2 4 16 18 30 10-2 14 16 .
1997-09-05 | MONTHLY;COUNT=10;BYDAY=1FR | 5 10-3 11-7 12-5 1998-1-2 2-6 3-6 4-3 5-1 6-5 .
1997-09-05 | MONTHLY;UNTIL=19971224T000000Z;BYDAY=1FR | 5 10-3 11-7 12-5 .
1997-09-07 | MONTHLY;INTERVAL=2;COUNT=10;BYDAY=1SU,-1SU | 7 28 11-2 30 1998-1-4 25 3-1 29 5-3 31 .
1997-09-22 | MONTHLY;COUNT=6;BYDAY=-2MO | 22 10-20 11-17 12-22 1998-1-19 2-16 .
1997-09-28 | MONTHLY;BYMONTHDAY=-3 | 28 10-29 11-28 12-29 1998-1-29 2-26
1997-09-02 | MONTHLY;COUNT=10;BYMONTHDAY=2,15 | 2 15 10-2 15 11-2 15 12-2 15 1998-1-2 15 .
1997-09-30 | MONTHLY;COUNT=10;BYMONTHDAY=1,-1 | 30 10-1 31 11-1 30 12-1 31 1998-1-1 31 2-1 .
1997-09-10 | MONTHLY;INTERVAL=18;COUNT=10;BYMONTHDAY=10,11,12,13,14,15 | 10 11 12 13 14 15 1999-3-10 11 12 13 .
1997-09-02 | MONTHLY;INTERVAL=2;BYDAY=TU | 2 9 16 23 30 11-4 11 18 25 1998-1-6 13 20 27 3-3 10 17 24 31
1997-06-10 | YEARLY;COUNT=10;BYMONTH=6,7 | 10 7-10 1998-6-10 7-10 1999-6-10 7-10 2000-6-10 7-10 2001-6-10 7-10 .
1997-03-10 | YEARLY;INTERVAL=2;COUNT=10;BYMONTH=1,2,3 | 10 1999-1-10 2-10 3-10 2001-1-10 2-10 3-10 2003-1-10 2-10 3-10 .
1997-01-01 | YEARLY;INTERVAL=3;COUNT=10;BYYEARDAY=1,100,200 | 1 4-10 7-19 2000-1-1 4-9 7-18 2003-1-1 4-10 7-19 2006-1-1 .
1997-05-19 | YEARLY;BYDAY=20MO | 19 1998-5-18 1999-5-17
1997-05-12 | YEARLY;BYWEEKNO=20;BYDAY=MO | 12 1998-5-11 1999-5-17
1997-03-13 | YEARLY;BYMONTH=3;BYDAY=TH | 13 20 27 1998-3-5 12 19 26 1999-3-4 11 18 25
1997-06-05 | YEARLY;BYDAY=TH;BYMONTH=6,7,8 | 5 12 19 26 7-3 10 17 24 31 8-7 14 21 28 1998-6-4
1997-09-02 | MONTHLY;BYDAY=FR;BYMONTHDAY=13 | 1998-2-13 3-13 11-13 1999-8-13 2000-10-13
1997-09-13 | MONTHLY;BYDAY=SA;BYMONTHDAY=7,8,9,10,11,12,13 | 13 10-11 11-8 12-13 1998-1-10 2-7 3-7 4-11 5-9 6-13
1996-11-05 | YEARLY;INTERVAL=4;BYMONTH=11;BYDAY=TU;BYMONTHDAY=2,3,4,5,6,7,8 | 5 2000-11-7 2004-11-2
1997-09-04 | MONTHLY;COUNT=3;BYDAY=TU,WE,TH;BYSETPOS=3 | 4 10-7 11-6 .
1997-09-29 | MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-2 | 29 10-30 11-27 12-30 1998-1-29 2-26 3-30
1997-08-05 | WEEKLY;INTERVAL=2;COUNT=4;BYDAY=TU,SU;WKST=MO | 5 10 19 24 .
1997-08-05 | WEEKLY;INTERVAL=2;COUNT=4;BYDAY=TU,SU;WKST=SU | 5 17 19 31 .
2007-01-15 | MONTHLY;BYMONTHDAY=15,30;COUNT=5 | 15 30 2-15 3-15 30 .
"""  # noqa: E501


def list_local_times(count, rule, start="1997-09-02"):
    series = build_plan(f"{start} 9:00", f"FREQ={rule}", "America/New_York", allow_past=True).series
    return [item.at.astimezone(series.zone).replace(tzinfo=None) for item in islice(series, count)]


@pytest.mark.parametrize(
    ("start", "rule", "days"), [line.split(" | ") for line in EXAMPLES.strip().splitlines()]
)
def test_rrule_example_returns_expected_dates(start, rule, days):
    parts, expected = start.split("-"), []
    for day in days.removesuffix(" .").split():
        parts[2 - day.count("-") :] = day.split("-")
        expected.append(datetime(*map(int, parts), 9))
    assert list_local_times(len(days.split()), rule, start) == expected


def test_rrule_daily_stops_at_until():
    days = range(date(1997, 9, 2).toordinal(), date(1997, 12, 24).toordinal())
    assert list_local_times(200, "DAILY;UNTIL=19971224T000000Z") == [
        datetime.fromordinal(n).replace(hour=9) for n in days
    ]


@pytest.mark.parametrize("rule", ["YEARLY;BYDAY=SU,MO,TU,WE,TH,FR,SA", "DAILY"])
def test_rrule_bymonth_returns_every_day_in_january(rule):
    expected = [datetime(year, 1, day, 9) for year in (1998, 1999, 2000) for day in range(1, 32)]
    assert list_local_times(200, f"{rule};UNTIL=20000131T140000Z;BYMONTH=1", "1998-01-01") == expected


@pytest.mark.parametrize(
    ("rule", "times"),
    [
        # The RFC prints 170000Z for "until 5 PM", but that is 13:00 in New York.
        ("HOURLY;INTERVAL=3;UNTIL=19970902T210000Z", "09:00 12:00 15:00"),
        ("HOURLY;INTERVAL=3;UNTIL=19970902T170000Z", "09:00 12:00"),
        ("MINUTELY;INTERVAL=15;COUNT=6", "09:00 09:15 09:30 09:45 10:00 10:15"),
        ("MINUTELY;INTERVAL=90;COUNT=4", "09:00 10:30 12:00 13:30"),
    ],
)
def test_rrule_subdaily_example_returns_expected_times(rule, times):
    assert [f"{item:%H:%M}" for item in list_local_times(10, rule)] == times.split()


@pytest.mark.parametrize("rule", ["DAILY;BYMINUTE=0,20,40", "MINUTELY;INTERVAL=20"])
def test_rrule_byhour_returns_every_twenty_minutes(rule):
    expected = [datetime(1997, 9, d, h, m) for d in (2, 3) for h in range(9, 17) for m in (0, 20, 40)]
    assert list_local_times(48, f"{rule};BYHOUR=9,10,11,12,13,14,15,16") == expected
