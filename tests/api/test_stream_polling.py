"""The feed and the broker behind the event stream."""

import asyncio
from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import create_engine, event, text

import bellwire
from bellwire.config.settings import Settings
from bellwire.operations.retention import prune_expired_rows
from bellwire.stream import cursor
from bellwire.stream.feed import BATCH_SIZE, Feed
from bellwire_functions.api.stream_broker import MAX_BUFFER_BYTES, Listener, StreamBroker

BROADCAST = "select bellwire.notify('user-' || mod(n, :users), 'message') from generate_series(1, :rows) n"
STEPS = st.tuples(st.sampled_from(["write", "write", "commit", "rollback", "poll"]), st.integers(0, 2))


@pytest.fixture
def app_engine(shared_engine, sql):
    engine = create_engine(shared_engine.url)
    yield engine
    engine.dispose()


@pytest.fixture
def poll(shared_engine):
    def poll_feed(feed, users=("alice",)):
        with shared_engine.begin() as db:
            return feed.poll(db, users, ())

    return poll_feed


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(STEPS, min_size=8, max_size=30))
def test_feed_delivers_each_item_once_in_any_commit_order(app_engine, poll, steps):
    feed, delivered, committed = Feed(), [], []
    poll(feed)
    with ExitStack() as exit_stack:
        writers = [(exit_stack.enter_context(app_engine.connect()), []) for _ in range(3)]
        for step, index in [*steps, *(("commit", index) for index in range(3)), ("poll", 0)]:
            db, written = writers[index]
            if step == "write":
                written.append(str(bellwire.notify(db, "alice", "message")))
            elif step == "poll":
                delivered += [item.id for item in poll(feed).events.get("alice", [])]
                assert sorted(delivered) == sorted(committed)
            else:
                getattr(db, step)()
                committed += written if step == "commit" else []
                written.clear()


def test_commit_of_transaction_older_than_feed_updates_count(app_engine, poll, notify):
    with app_engine.begin() as late:
        bellwire.notify(late, "alice", "message")
        notify("bob")
        assert poll(feed := Feed()).unread == {}

    assert poll(feed).unread == {"alice": 1}


def test_poll_query_count_is_independent_of_listener_count(shared_engine, sql):
    def count_queries(users):
        feed, names, query_counter = Feed(), [f"user-{n}" for n in range(users)], count()
        with shared_engine.begin() as db:
            feed.poll(db, names, ())
        sql(BROADCAST, users=users, rows=users)
        with shared_engine.begin() as db:
            event.listen(db, "after_execute", lambda *_: next(query_counter))
            assert feed.poll(db, names, ()).unread.keys() == set(names)
        return next(query_counter)

    assert count_queries(1) == count_queries(300)


def test_burst_is_split_across_polls(poll, sql):
    poll(feed := Feed())
    sql(BROADCAST, users=2, rows=2 * BATCH_SIZE + 20)

    assert [len(poll(feed, ["user-0"]).events["user-0"]) for _ in range(2)] == [BATCH_SIZE, 10]


def test_poll_beyond_max_tracked_rows_raises_overflow(poll, sql):
    poll(feed := Feed())
    sql(BROADCAST, users=1, rows=cursor.MAX_TRACKED_ROWS + 1)

    with pytest.raises(cursor.StreamOverflowError):
        poll(feed, ["user-0"])


def test_listener_with_full_buffer_is_closed():
    listener = Listener("alice")
    for _ in range(2):
        listener.enqueue_events(b"x" * (MAX_BUFFER_BYTES // 2), 1)

    assert asyncio.run(listener.read_events()) == b""


def test_poller_stops_after_last_listener(shared_engine):
    async def add_and_remove_listener():
        broker = StreamBroker(SimpleNamespace(engine=shared_engine))
        listener = broker.add_listener("unknown-user")
        assert b'{"count":0}' in await listener.read_events()
        assert shared_engine.pool.checkedout() == 0
        [poller] = asyncio.all_tasks() - {asyncio.current_task()}
        broker.remove_listener(listener)
        await asyncio.wait_for(poller, 10)

    asyncio.run(add_and_remove_listener())


def test_change_log_is_deleted_on_erasure_or_after_one_day(engine, database_url):
    with engine.begin() as db:
        for user in ("old", "forgotten", "kept"):
            bellwire.notify(db, user, "message", subject="chat")
            db.execute(text("select bellwire.mark_read(cast(:user as text), 'chat')"), {"user": user})
        db.execute(text("select bellwire.forget_user('forgotten')"))
        db.execute(text("update bellwire.changes set created_at = '2020-01-01' where user_id = 'old'"))

    prune_expired_rows(engine, Settings(database_url=database_url), 10)

    with engine.begin() as db:
        assert db.scalars(text("select user_id from bellwire.changes")).all() == ["kept"]
