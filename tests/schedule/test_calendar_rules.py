"""Editing and firing entries whose rule has DTSTART, RDATE or EXDATE lines."""

from datetime import UTC, datetime

import pytest

from bellwire.common.timezones import get_timezone
from bellwire.schedule import entries, firing
from bellwire.schedule.models import EntryChanges, NewEntry
from bellwire.schedule.timezone_changes import move_entries_to_timezone

DATE_LINES = "RRULE:FREQ=DAILY;COUNT=3\nEXDATE:20900703T073000Z\nRDATE:20900710T100000Z"
BERLIN_RULE = f"DTSTART;TZID=Europe/Berlin:20900702T093000\n{DATE_LINES}"
UTC_RULE = f"DTSTART:20900702T073000Z\n{DATE_LINES}"
ORIGINAL_TIMES = "02T07:30 04T07:30 10T10:00"


def build_repeat(rule):
    return {"kind": "rrule", "rule": rule}


def create_entry(db, rule, **fields):
    with db.engine.begin() as connection:
        return entries.create_entry(connection, "u1", NewEntry(repeat=build_repeat(rule), **fields))


def fire_occurrences(db):
    """Fire up to four occurrences, each on time, and return their UTC days and times."""
    for _ in range(4):
        delay = db.value("select due_at from bellwire.entries") - db.value("select bellwire.now()")
        db.advance(max(delay.total_seconds(), 0) + 1)
        firing.fire_batch(db.engine)
    rows = db.sql("select occurrence_at from bellwire.firings order by 1")
    return " ".join(f"{at.astimezone(UTC):%dT%R}" for (at,) in rows)


def test_create_entry_with_tzid_uses_its_zone_and_fires_listed_dates(db):
    entry = create_entry(db, BERLIN_RULE)
    assert entry.time_zone == "Europe/Berlin"
    assert entry.summary == (
        "Sun 2 Jul 2090 09:30, by the rule FREQ=DAILY;COUNT=3, with 1 added date and 1 excluded date"
    )
    assert fire_occurrences(db) == ORIGINAL_TIMES
    assert db.value("select status from bellwire.entries") == "fired"


@pytest.mark.parametrize(
    ("rule", "changes", "expected"),
    [
        (BERLIN_RULE, {"title": "Tea", "repeat": build_repeat(BERLIN_RULE)}, ORIGINAL_TIMES),
        (BERLIN_RULE, {"time_zone": "+05:30"}, "02T04:00 04T04:00 10T06:30"),
        (UTC_RULE, {"time_zone": "Asia/Tokyo"}, ORIGINAL_TIMES),
        (UTC_RULE, {"at": "2090-07-03 9:30"}, "04T07:30 05T07:30 10T10:00"),
        (UTC_RULE, {"repeat": {"kind": "daily"}}, "02T07:30 03T07:30 04T07:30 05T07:30"),
        (BERLIN_RULE, {"at": "2090-07-02 11:00"}, "02T09:00 04T09:00 10T10:00"),
        (UTC_RULE, {"repeat": None}, "02T07:30"),
        (BERLIN_RULE, {"repeat": build_repeat(f"{BERLIN_RULE}\nEXDATE:20900702")}, "04T07:30 10T10:00"),
        (BERLIN_RULE, {"repeat": build_repeat("DTSTART:20900720\nFREQ=DAILY;COUNT=1")}, "20T07:30"),
        (
            f"{BERLIN_RULE},20900701T120000Z",
            {"repeat": build_repeat("FREQ=DAILY;COUNT=2")},
            "02T07:30 03T07:30",
        ),
    ],
)
def test_update_entry_with_calendar_rule_fires_expected_times(db, rule, changes, expected):
    entry = create_entry(db, rule, time_zone="Europe/Berlin")
    with db.engine.begin() as connection:
        entries.update_entry(connection, "u1", entry.id, EntryChanges(**changes))
    assert fire_occurrences(db) == expected


@pytest.mark.parametrize(
    ("rule", "expected"), [(BERLIN_RULE, "02T00:30 04T00:30 10T03:00"), (UTC_RULE, ORIGINAL_TIMES)]
)
def test_user_timezone_change_moves_listed_dates_with_rule(db, rule, expected):
    create_entry(db, rule, time_zone="Europe/Berlin", follow_user=True)
    with db.engine.begin() as connection:
        move_entries_to_timezone(connection, "u1", get_timezone("Asia/Tokyo"))
    assert fire_occurrences(db) == expected


def test_fire_batch_after_outage_skips_excluded_occurrence(db):
    create_entry(db, BERLIN_RULE)
    db.advance((datetime(2090, 7, 3, 12, tzinfo=UTC) - db.value("select bellwire.now()")).total_seconds())
    assert fire_occurrences(db) == ORIGINAL_TIMES
