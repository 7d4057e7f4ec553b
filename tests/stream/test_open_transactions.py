"""Transactions that are already open at a feed's first poll."""

import pytest
from sqlalchemy import create_engine, text

import bellwire
from bellwire.stream.feed import Feed


@pytest.fixture
def app_engine(engine):
    app_engine = create_engine(engine.url)
    yield app_engine
    app_engine.dispose()


@pytest.fixture
def poller(engine):
    feed = Feed()

    def poll_feed(*users, new_users=()):
        with engine.begin() as db:
            batch = feed.poll(db, users, new_users)
        return {user: [int(item.id) for item in items] for user, items in batch.events.items()}

    return poll_feed


def test_commit_is_reported_once_after_large_sequence_jump(app_engine, poller):
    with app_engine.begin() as db:
        bellwire.notify(db, "ana", "message")
    with app_engine.connect() as first, app_engine.connect() as second:
        ids = [bellwire.notify(db, "ana", "message") for db in (first, second)]
        first.execute(text("select setval('bellwire.notifications_id_seq', 10000000)"))
        assert poller(new_users=["ana"]) == {}
        second.commit()
        assert poller("ana") == {"ana": [ids[1]]}
        first.commit()
    assert [poller("ana"), poller("ana")] == [{"ana": [ids[0]]}, {}]


def test_new_user_receives_only_later_commits(app_engine, poller):
    with app_engine.connect() as before, app_engine.connect() as after, app_engine.connect() as rolled_back:
        _, expected_id, _ = [bellwire.notify(db, "ben", "message") for db in (before, after, rolled_back)]
        poller(new_users=["ana"])
        before.commit()
        assert poller("ana", new_users=["ben"]) == {}
        rolled_back.rollback()
        assert poller("ana", "ben") == {}
        after.commit()
    assert poller("ana", "ben") == {"ben": [expected_id]}


def test_mark_read_is_reported_as_change(app_engine, poller):
    with app_engine.begin() as db:
        bellwire.notify(db, "ana", "message", subject="chat")
    with app_engine.begin() as db:
        db.execute(text("select bellwire.mark_read('ana', 'chat')"))
        assert poller(new_users=["ana"]) == {}
    assert poller("ana") == {"ana": []}
