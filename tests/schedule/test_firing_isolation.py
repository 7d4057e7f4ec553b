"""One user's entries neither delay nor fail another user's."""

from datetime import timedelta

import pytest
from sqlalchemy import text
from tests.support.fakes import FakeClock, RecordingTransport

from bellwire.app import maintenance
from bellwire.app.application import Application
from bellwire.config.settings import Settings
from bellwire.schedule import entries, firing
from bellwire.wakeups import pending_work


@pytest.fixture
def application(engine, database_url):
    return Application(Settings(database_url=database_url), engine=engine, transport=RecordingTransport())


def create_timers(db, user_id, count=1, after="1m"):
    with db.engine.begin() as connection:
        entry = entries.create_entry(connection, user_id, entries.NewEntry(kind="timer", after=after))
    columns = "user_id, kind, title, source, series, due_at, tzdata"
    db.sql(
        f"""insert into bellwire.entries ({columns})
            select {columns} from bellwire.entries, generate_series(2, :count) where id = :id""",
        count=count,
        id=int(entry.id),
    )


def list_fired_users(db):
    return [user_id for (user_id,) in db.sql("select user_id from bellwire.notifications order by id")]


def test_backlog_of_one_user_delays_another_by_one_batch(db, application, monkeypatch):
    monkeypatch.setattr(maintenance, "FIRING_THREAD_COUNT", 1)
    create_timers(db, "heavy", 2500)
    create_timers(db, "bystander", after="2m")
    db.advance(180)
    assert maintenance.fire_due_entries(application) == 2501
    assert list_fired_users(db).index("bystander") <= firing.BATCH_SIZE


@pytest.mark.parametrize(("slow_user_count", "expected_count"), [(1, 2), (20, 3)])
def test_slow_entries_end_batch_at_budget(db, application, monkeypatch, slow_user_count, expected_count):
    clock, compute_update = FakeClock(), firing._compute_entry_update
    clock.monotonic = lambda: clock.offset
    monkeypatch.setattr(firing, "time", clock)
    monkeypatch.setattr(
        firing, "_compute_entry_update", lambda *row: clock.sleep(0.1) or compute_update(*row)
    )
    for index in range(slow_user_count):
        create_timers(db, f"slow{index}", 20 // slow_user_count)
    create_timers(db, "bystander", after="2m")
    db.advance(180)
    assert firing.fire_batch(db.engine) == len(set(list_fired_users(db))) == expected_count
    maintenance.fire_due_entries(application)
    assert len(list_fired_users(db)) == 21


@pytest.mark.parametrize("corruption", ["version = 2147483647", "due_at = '-infinity'"])
def test_entry_that_raises_is_postponed_and_others_fire(db, caplog, corruption):
    create_timers(db, "u1", 9)
    db.sql(f"update bellwire.entries set {corruption} where id = 4")
    db.advance(180)
    while firing.fire_batch(db.engine):
        pass
    assert len(list_fired_users(db)) == 8
    assert db.sql("select id from bellwire.entries where next_run_at > bellwire.now()") == [(4,)]
    assert "Could not fire entry 4" in caplog.text


def test_entry_deleted_by_open_forget_user_is_not_pending_until_rollback(db, application):
    create_timers(db, "erased")
    create_timers(db, "bystander", after="2m")
    db.advance(180)
    with db.engine.connect() as app_connection:
        app_connection.execute(text("select bellwire.forget_user('erased')"))
        assert maintenance.fire_due_entries(application) == 1
        assert None not in dict(application.transport.wakeups)
        with db.engine.begin() as connection:
            assert pending_work.get_backlog_age(connection) < timedelta(minutes=1)
    assert maintenance.fire_due_entries(application) == 1
    assert list_fired_users(db) == ["bystander", "erased"]
