from datetime import UTC, datetime

from bellwire.common.timezones import get_timezone
from bellwire.schedule import entries, firing
from bellwire.schedule.timezone_changes import move_entries_to_timezone


def advance_and_fire(db, *utc_fields):
    db.advance((datetime(*utc_fields, tzinfo=UTC) - db.value("select bellwire.now()")).total_seconds())
    while firing.fire_batch(db.engine):
        pass


def test_eastward_change_fires_every_skipped_occurrence_even_at_already_fired_instant(db):
    advance_and_fire(db, 2090, 1, 10, 12)
    repeat = {"kind": "cron", "expression": "0 8,11,14,20 * * *"}
    with db.engine.begin() as connection:
        entries.create_entry(
            connection, "u1", entries.NewEntry(repeat=repeat, time_zone="America/New_York", follow_user=True)
        )
    # 08:00 in New York has fired. It is now 14:30 in Berlin, where 14:00 was the same instant.
    advance_and_fire(db, 2090, 1, 10, 13, 30)
    with db.engine.begin() as connection:
        move_entries_to_timezone(connection, "u1", get_timezone("Europe/Berlin"))
    advance_and_fire(db, 2090, 1, 10, 13, 31)
    firings = db.sql("select occurrence_at from bellwire.firings order by 1")
    assert [f"{at:%T}" for (at,) in firings] == ["10:00:00", "13:00:00", "13:00:01"]
    assert db.value("select due_at from bellwire.entries") == datetime(2090, 1, 10, 19, tzinfo=UTC)
