"""Bellwire's SQL functions do not abort or block the app's transaction."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.exc import DBAPIError
from tests.support.fakes import drain_queue

from bellwire.config.settings import Settings
from bellwire.delivery.hooks import DeliveryHooks
from bellwire.operations.retention import prune_expired_rows
from bellwire_emulators.testing import until

LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
USER_TABLES = """select attrelid::regclass::text from pg_attribute join pg_class on pg_class.oid = attrelid
    where relnamespace = 'bellwire'::regnamespace and relkind = 'r'
      and attname in ('user_id', 'notification_id')"""


@pytest.fixture
def connect(db):
    """`connect(level)` opens an app's connection, in a transaction that has taken its snapshot."""
    engine = create_engine(db.engine.url)

    def open_transaction(level):
        connection = engine.connect().execution_options(isolation_level=level)
        connection.execute(text("set local lock_timeout = '10s'; select 1"))
        return connection

    yield open_transaction
    engine.dispose()


@pytest.fixture
def prune(db, database_url):
    return lambda: prune_expired_rows(db.engine, Settings(database_url=database_url), 30)


def list_nonempty_tables(db):
    return [name for (name,) in db.sql(USER_TABLES) if db.value(f"select count(*) from {name}")]


@pytest.mark.parametrize("level", LEVELS)
def test_transactions_that_share_users_keys_and_subjects_never_wait_or_fail(db, connect, level):
    for user in "ab":
        db.register(user, user, "ios")
        db.notify(user, subject="s")
    drain_queue(db.get_repository())
    with connect(level) as first, connect(level) as second:
        for connection, user in [(first, "a"), (second, "b"), (first, "b"), (second, "a")]:
            connection.execute(text("set local lock_timeout = '1ms'"))
            for call in (
                "mark_read({}, 's')",
                "cancel({}, 's')",
                "notify({}, 'message', '{{}}', 'key', 't')",
            ):
                connection.execute(text("select bellwire." + call.format(repr(user))))
        first.commit()
        second.commit()
    assert db.sql("select user_id, subject from bellwire.inbox order by 1") == [("a", "t"), ("b", "t")]


def test_serializable_mark_read_covers_earlier_items_only_and_leaves_no_stray_marker(db, connect, prune):
    db.notify(subject="read")
    db.notify(subject="renewed")
    with connect("SERIALIZABLE") as connection:
        connection.execute(
            text("select bellwire.mark_read('u1', s) from unnest('{read,renewed,none}'::text[]) s")
        )
        connection.commit()
    db.notify(subject="renewed")
    for _ in range(2):
        assert db.sql("select subject, unread from bellwire.inbox order by 1") == [
            ("read", False),
            ("renewed", True),
        ]
        db.advance(2 * 86400)
        prune()
    assert db.value("select count(*) from bellwire.read_markers") == 2


@pytest.mark.parametrize("number", ["1e131071", "1e-16383", "0e-16383"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_data_that_would_print_as_gigabytes_is_rejected_without_printing_it(db, number, is_stored):
    data = f"""cast('{{"n": [' || repeat('{number},', 70000) || '1]}}' as jsonb)"""
    if is_stored:
        db.sql(f"create table app_rows as select {data} as data")
        data = "(select data from app_rows)"
    db.sql(f"select bellwire.notify('u1', 'message', {data})")
    assert db.outbox() == [("failed", "data is far too large, and the limit is 16 KB (16384 bytes)")]


@pytest.mark.parametrize("level", LEVELS[1:])
def test_forget_user_on_an_old_snapshot_commits_and_the_next_tick_completes_it(db, connect, prune, level):
    db.configure(types={"digested": {"title": "t", "digest": {"window": "1m"}}})
    db.register("u1", "phone")
    db.notify(type="digested")
    with connect(level) as connection:
        drain_queue(db.get_repository())
        connection.execute(text("select bellwire.forget_user('u1')"))
        connection.commit()
    assert db.value("select count(*) from bellwire.devices") == 0
    prune()
    assert list_nonempty_tables(db) == []


def test_pending_erasure_keeps_what_the_user_has_created_since(db, connect, prune):
    db.notify(title="old")
    with connect("REPEATABLE READ") as connection:
        drain_queue(db.get_repository())
        connection.execute(text("select bellwire.forget_user('u1')"))
        connection.commit()
    db.register("u1", "new phone")
    db.notify(title="new")
    prune()
    assert (db.inbox(), drain_queue(db.get_repository()).addresses) == (["new"], ["new phone"])


def test_forget_user_during_a_digests_creation_leaves_nothing(db, connect):
    db.configure(types={"digested": {"title": "t", "digest": {"window": "1m"}}})
    db.notify(type="digested")
    waiting = "select 1 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"

    def forget_user():
        with connect("READ COMMITTED") as connection:
            connection.execute(text("select bellwire.forget_user('u1')"))
            connection.commit()

    class ForgetBeforeCommit(DeliveryHooks):
        def after_save(self, connection, saved):
            futures.append(executor.submit(forget_user))
            until(lambda: db.sql(waiting))

    with ThreadPoolExecutor() as executor:
        futures = []
        drain_queue(db.get_repository(extra_hooks=[ForgetBeforeCommit()]))
        assert [future.result() for future in futures] == [None]
    assert list_nonempty_tables(db) == []


def test_retention_skips_a_rule_whose_dependent_row_is_locked(db, connect, prune):
    db.register("u1", "phone")
    db.notify(subject="s")
    db.sql("select bellwire.mark_read('u1', 's')")
    drain_queue(db.get_repository())
    db.advance(300 * 86400)
    with connect("READ COMMITTED") as connection:
        connection.execute(text("delete from bellwire.read_markers"))
        assert "devices" in prune()
    assert list_nonempty_tables(db) == ["bellwire.notifications", "bellwire.read_markers"]
    prune()
    assert list_nonempty_tables(db) == []


def test_locked_erasure_moves_behind_the_others(db, connect, prune):
    for user in ("locked", "other"):
        db.register(user, user)
        db.sql("insert into bellwire.pending_erasures (user_id) values (:user)", user=user)
    with connect("READ COMMITTED") as connection:
        connection.execute(text("select bellwire.unregister_devices('locked')"))
        prune()
        prune()
        assert db.sql("select user_id from bellwire.pending_erasures") == [("locked",)]
        assert db.sql("select user_id from bellwire.devices") == [("locked",)]
    prune()
    assert list_nonempty_tables(db) == []


def run_transaction(connection, *statements):
    with connection:
        for statement in statements:
            connection.execute(text(statement))
        connection.commit()


def test_pending_erasure_keeps_what_the_same_statement_creates_afterwards(db, connect, prune):
    db.notify(title="old")
    run_transaction(
        connect("REPEATABLE READ"),
        """do $$ begin
            perform bellwire.forget_user('u1');
            perform bellwire.register_device('u1', 'new phone', 'web');
            perform bellwire.notify('u1', 'message', '{"title": "new"}');
        end $$""",
    )
    prune()
    assert (db.inbox(), drain_queue(db.get_repository()).addresses) == (["new"], ["new phone"])


def test_pending_erasure_keeps_the_read_state_of_a_later_item_on_the_same_subject(db, connect, prune):
    connection = connect("REPEATABLE READ")
    db.notify(title="old", subject="s")
    db.sql("select bellwire.mark_read('u1', 's')")
    run_transaction(connection, "select bellwire.forget_user('u1')")
    id = db.notify(title="new", subject="s")
    db.sql("select bellwire.mark_read('u1', 's')")
    prune()
    assert db.sql("select id, unread from bellwire.inbox") == [(id, False)]
    assert db.sql("select notification_id from bellwire.read_markers") == [(id,)]


def test_pending_erasure_keeps_an_earlier_digest_that_a_later_item_has_joined(db, connect, prune):
    db.configure(types={"digested": {"title": "{{ title }}", "digest": {"window": "1m"}}})
    db.notify(title="old", type="digested")
    connection = connect("REPEATABLE READ")
    drain_queue(db.get_repository())
    run_transaction(connection, "select bellwire.forget_user('u1')")
    db.register("u1", "new phone")
    db.notify(title="new", type="digested")
    drain_queue(db.get_repository())
    prune()
    db.advance(61)
    assert [message.title for message in drain_queue(db.get_repository()).messages] == ["new"]


def test_pending_erasure_deletes_an_idempotency_key_that_the_snapshot_missed(db, connect, prune):
    connection = connect("REPEATABLE READ")
    db.sql("insert into bellwire.idempotency_keys values ('u1', false, 'key', '')")
    run_transaction(connection, "select bellwire.forget_user('u1')")
    prune()
    assert list_nonempty_tables(db) == []


@pytest.mark.parametrize("level", LEVELS[1:])
def test_forget_user_with_settings_created_after_the_snapshot_raises_until_retried(db, connect, prune, level):
    connection = connect(level)
    db.sql("insert into bellwire.users (user_id, email) values ('u1', 'u1@example.com')")
    with pytest.raises(DBAPIError, match="40001"):
        run_transaction(connection, "select bellwire.forget_user('u1')")
    run_transaction(connect(level), "select bellwire.forget_user('u1')")
    prune()
    assert list_nonempty_tables(db) == []


def test_keyed_broadcast_under_repeatable_read_uses_no_subtransaction(db, connect):
    broadcast = "select bellwire.notify(n, 'message', '{}', 'key') from generate_series(1, 100) n"
    run_transaction(connect("REPEATABLE READ"), broadcast)
    assert db.sql("select count(*), count(distinct xmin::text) from bellwire.notifications") == [(100, 1)]


def test_hidden_duplicate_is_pruned_with_the_item_that_hid_it(db, connect, prune):
    db.configure(types={"quiet": {"title": "t", "channels": ["inbox"]}})
    db.notify(type="quiet", key="key")
    db.sql("update bellwire.notifications set seen_at = bellwire.now()")
    db.advance(86400)
    run_transaction(connect("SERIALIZABLE"), "select bellwire.notify('u1', 'quiet', '{}', 'key')")
    db.advance(29.5 * 86400)
    prune()
    assert db.inbox() == []
