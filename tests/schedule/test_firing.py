"""Firing against the database alone, with no function process running."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import event

from bellwire.config.settings import Settings
from bellwire.db.engine import create_database_engine
from bellwire.db.errors import DATABASE_ERRORS
from bellwire.operations import retention
from bellwire.schedule import entries, firing
from bellwire.wakeups import pending_work

DAY_SECONDS = 86400
DAILY = {"at": "9:00", "time_zone": "Asia/Tokyo", "repeat": {"kind": "daily"}}


def create_entries(db, count=1, **fields):
    with db.engine.begin() as connection:
        created = [entries.create_entry(connection, "u1", entries.NewEntry(**fields)) for _ in range(count)]
    return created[0]


def fire_all(engine, batch_size=firing.BATCH_SIZE):
    while firing.fire_batch(engine, batch_size):
        pass


def count_rows(db):
    tables = ("firings", "notifications", "deliveries")
    return [db.value(f"select count(*) from bellwire.{table}") for table in tables]


def test_concurrent_ticks_fire_each_occurrence_once(db, database_url):
    create_entries(db, 150, **DAILY)
    engine = create_database_engine(database_url, pool_size=8)
    for _ in range(2):
        db.advance(DAY_SECONDS)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: fire_all(engine, batch_size=7), range(8)))
    engine.dispose()
    assert count_rows(db) == [300, 300, 300]


def test_connection_loss_at_any_statement_rolls_back_whole_batch(db, database_url):
    create_entries(db, 3, **DAILY)
    db.advance(DAY_SECONDS)
    for failure_index in itertools.count():
        engine, statement_counter = create_database_engine(database_url), itertools.count()
        engine.connect().close()

        def close_socket(connection, *_, failure_index=failure_index, statement_counter=statement_counter):
            if next(statement_counter) == failure_index:
                connection.connection.driver_connection._usock.shutdown(2)

        event.listen(engine, "before_cursor_execute", close_socket)
        event.listen(engine, "commit", close_socket)
        try:
            firing.fire_batch(engine)
            break
        except DATABASE_ERRORS:
            db.sql("select id from bellwire.entries for update")  # Blocks until Postgres has rolled back.
            assert count_rows(db) == [0, 0, 0]
        finally:
            engine.dispose()
    assert failure_index >= 5
    fire_all(db.engine)
    assert count_rows(db) == [3, 3, 3]


def test_firing_computed_from_stale_version_is_discarded(db):
    create_entries(db, **DAILY)
    db.advance(DAY_SECONDS)

    # The row lock excludes other transactions, so the update is made in the firing's own.
    @event.listens_for(db.engine, "after_execute")
    def increment_version(connection, statement, *_):
        if "skip locked" in str(statement):
            connection.exec_driver_sql("update bellwire.entries set version = version + 1")

    assert firing.fire_batch(db.engine) == 1
    event.remove(db.engine, "after_execute", increment_version)
    assert count_rows(db) == [0, 0, 0]
    fire_all(db.engine)
    assert count_rows(db) == [1, 1, 1]


def test_cancel_concurrent_with_firing_is_atomic(db):
    create_entries(db, 40, **DAILY)
    db.advance(DAY_SECONDS)

    def cancel_entry(entry_id):
        with db.engine.begin() as connection:
            entries.cancel_entry(connection, "u1", str(entry_id))

    with ThreadPoolExecutor(3) as threads:
        futures = [threads.submit(cancel_entry, entry_id) for entry_id in range(1, 20)]
        futures += [
            threads.submit(fire_all, db.engine),
            *(threads.submit(cancel_entry, entry_id) for entry_id in range(20, 41)),
        ]
    assert [future.result() for future in futures] == [None] * 41
    assert db.sql("select distinct status, alert_at, next_run_at from bellwire.entries") == [
        ("cancelled", None, None)
    ]
    assert db.inbox() == []
    assert {delivery.skip_reason for delivery in db.get_repository().claim_batch(99)} <= {"cancelled"}


def test_entry_reset_to_fired_occurrence_advances_without_firing(db):
    entry = create_entries(db, **DAILY)
    db.advance(DAY_SECONDS)
    fire_all(db.engine)
    db.sql("update bellwire.entries set due_at = :at, alert_at = null", at=entry.due_at)
    fire_all(db.engine)
    assert count_rows(db) == [1, 1, 1]
    assert db.sql("select due_at, alert_at from bellwire.entries") == [
        (entry.due_at + timedelta(days=1), None)
    ]


def test_unparsable_series_fires_blocks_no_other_entry_and_resumes_after_repair(db):
    entry = create_entries(db, 3, **DAILY)
    series = db.value("select series from bellwire.entries")
    db.sql("update bellwire.entries set series = 'invalid' where id = 1")
    db.advance((entry.due_at - db.value("select bellwire.now()")).total_seconds())
    fire_all(db.engine)
    assert count_rows(db) == [3, 3, 3]
    db.sql("update bellwire.entries set series = :series", series=series)
    db.advance(601)
    fire_all(db.engine)
    assert count_rows(db) == [3, 3, 3]
    assert db.sql("select distinct due_at from bellwire.entries") == [(entry.due_at + timedelta(days=1),)]


@pytest.mark.parametrize(("tzdata", "is_recomputed"), [("1999a", True), ("9999z", False)])
def test_tzdata_refresh_recomputes_only_outdated_local_times(db, tzdata, is_recomputed):
    local_time_entry, duration_entry = (
        create_entries(db, **DAILY),
        create_entries(db, after="1h", time_zone="Asia/Tokyo"),
    )
    hour = timedelta(hours=1)
    db.sql("update bellwire.entries set tzdata = :tzdata, due_at = due_at + interval '1 hour'", tzdata=tzdata)
    firing.refresh_tzdata_batch(db.engine)
    assert db.sql("select due_at from bellwire.entries order by id") == [
        (local_time_entry.due_at if is_recomputed else local_time_entry.due_at + hour,),
        (duration_entry.due_at + hour,),
    ]
    assert firing.refresh_tzdata_batch(db.engine) == 0


def test_wakeup_times_are_distinct_at_given_resolution(db):
    create_entries(db, 6, after="1h")
    start = db.value("select date_trunc('second', bellwire.now()) + interval '1 minute'")
    for entry_id, offset_ms in enumerate([0, 1, 100, 250, 300], start=1):
        db.sql(
            "update bellwire.entries set due_at = :at where id = :id",
            at=start + timedelta(0, 0, 0, offset_ms),
            id=entry_id,
        )
    with db.engine.begin() as connection:
        times = pending_work.list_entry_times(
            connection, 20, timedelta(minutes=2), timedelta(milliseconds=100)
        )
    assert times == [start + timedelta(milliseconds=offset_ms) for offset_ms in (0, 100, 300)]


def test_retention_deletes_old_firings_and_finished_entries_but_keeps_series(db, database_url):
    create_entries(db, after="1h")
    series = create_entries(db, at="9:00", time_zone="UTC", repeat={"kind": "rrule", "rule": "FREQ=YEARLY"})
    db.advance(DAY_SECONDS)
    fire_all(db.engine)
    db.advance(91 * DAY_SECONDS)
    pruned = retention.prune_expired_rows(db.engine, Settings(database_url=database_url), timeout_seconds=30)
    assert pruned == {"entries": 1, "firings": 1}
    assert db.sql("select id, alert_at from bellwire.entries") == [(int(series.id), None)]


def test_forget_user_deletes_entries_and_firings(db):
    create_entries(db, **DAILY)
    db.advance(DAY_SECONDS)
    fire_all(db.engine)
    db.sql("select bellwire.forget_user('u1')")
    assert [*count_rows(db), db.value("select count(*) from bellwire.entries")] == [0, 0, 0, 0]
