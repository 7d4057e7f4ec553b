import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import create_model
from sqlalchemy import create_engine, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

import bellwire
from bellwire.errors import Invalid

UUID_ID = "8b1c6c1e-52a3-4f0e-9d7a-0d6f3c0b9a11"


@pytest.fixture
def app_engine(engine):
    """An engine like an app's, without Bellwire's transaction settings."""
    plain_engine = create_engine(engine.url)
    yield plain_engine
    plain_engine.dispose()


def test_notify_inserts_inbox_item_and_outbox_row(db):
    notification_id = db.notify()
    assert db.inbox() == ["Hi"]
    assert db.outbox("notification_id, user_id, type, channel, status, attempts, sent_at") == [
        (notification_id, "u1", "message", "push", "pending", 0, None)
    ]


def test_type_channels_determine_inserted_rows(db):
    db.configure(
        types={"quiet": {"title": "q", "channels": ["inbox"]}, "ping": {"title": "p", "channels": ["push"]}}
    )
    db.notify(title="quiet", type="quiet")
    db.notify(title="ping", type="ping")
    assert (db.inbox(), db.outbox("type")) == (["quiet"], [("ping",)])


@pytest.mark.parametrize(
    ("expression", "user"),
    [
        ("'u1'", "u1"),
        ("cast('u1' as varchar)", "u1"),
        (f"cast('{UUID_ID}' as uuid)", UUID_ID),
        ("42", "42"),
        ("cast(42 as bigint)", "42"),
    ],
)
def test_sql_functions_accept_user_id_of_any_type(db, expression, user):
    db.sql(f"select bellwire.register_device({expression}, 'phone', 'ios')")
    db.sql(f"select bellwire.notify({expression}, 'message', subject => 's')")
    db.sql(f"select bellwire.mark_read({expression}, 's')")
    assert db.sql("select user_id, unread from bellwire.inbox") == [(user, False)]
    db.sql(f"select bellwire.cancel({expression}, 's')")
    assert db.inbox(user) == []
    db.sql(f"select bellwire.forget_user({expression})")
    assert db.sql("select id from bellwire.devices union all select id from bellwire.notifications") == []


@pytest.mark.parametrize("user", ["null", "cast(null as uuid)", "''"])
def test_notify_with_null_or_empty_user_inserts_nothing(db, user):
    assert db.value(f"select bellwire.notify({user}, 'message')") is None
    assert db.outbox() == []


@pytest.mark.parametrize(
    ("data", "expected_error"),
    [
        (json.dumps({"title": "x" * 17000}), "16 KB"),
        ("[1]", "must be a JSON object"),
        ('{"a":' * 33 + "1" + "}" * 33, "32 levels"),
    ],
    ids=["large", "array", "deep"],
)
def test_invalid_data_is_recorded_without_replacing_subject_or_taking_dedupe_key(db, data, expected_error):
    db.notify(title="first", subject="s")
    db.sql("select bellwire.notify('u1', 'message', :data, 'key', 's')", data=data)
    status, error = db.outbox()[1]
    assert status == "failed"
    assert expected_error in error
    db.notify(title="corrected", key="key")
    assert db.inbox() == ["first", "corrected"]


def test_extreme_values_do_not_abort_transaction(db):
    long_text = secrets.token_hex(10_000)
    assert db.notify(key=long_text, subject=long_text) == db.notify(key=long_text)
    db.notify(long_text)
    db.sql("select bellwire.cancel(:long, :long), bellwire.notify('u1', 'message', null)", long=long_text)
    db.sql(
        "select bellwire.notify('u1', 'message', 'null', send_at => '-infinity', expires_at => 'infinity')"
    )
    db.sql("select bellwire.notify('u1', 'message', expires_at => '-infinity')")
    db.sql("select bellwire.notify('u1', 'message', send_at => 'infinity')")
    assert [status for status, _ in db.outbox()] == [
        "pending",
        "failed",
        "pending",
        "pending",
        "pending",
        "failed",
    ]
    assert len(db.get_repository().claim_batch(10)) == 4


@pytest.mark.parametrize("user", ["bob ", " bob", "bob\t", "bob\r\n", " "])
def test_user_id_with_surrounding_whitespace_is_rejected(db, user):
    db.notify(user)
    assert db.outbox() == [("failed", "user_id begins or ends with white space")]
    with pytest.raises(DBAPIError, match="white space"):
        db.register(user, "token")


def test_reserved_subject_is_recorded_as_failed(db):
    db.notify(subject="bellwire:digest")
    assert db.outbox() == [("failed", "subjects that begin with bellwire: are reserved")]


def test_unknown_type_raises_and_lists_known_types(db):
    with pytest.raises(DBAPIError, match=r"unknown notification type .*mesage.*known types are: .*message"):
        db.notify(type="mesage")


def test_dedupe_key_is_scoped_to_user(db):
    assert db.notify("a", key="bc") == db.notify("a", key="bc") != db.notify("ab", key="c")
    db.notify("z", key="bc")
    assert len(db.outbox()) == 3


def test_replaced_notification_keeps_dedupe_key(db):
    db.notify(title="old", key="1", subject="s")
    db.notify(title="new", key="2", subject="s")
    db.notify(title="old again", key="1", subject="s")
    assert db.inbox() == ["new"]


def test_concurrent_calls_with_same_key_insert_one_notification(db):
    with ThreadPoolExecutor(4) as threads:
        ids = list(threads.map(lambda n: db.notify(key=str(n // 4)), range(80)))
    assert len(db.inbox()) == 20
    db.get_repository().claim_batch(100)
    assert len(db.outbox()) == 20
    assert {id for (id,) in db.outbox("notification_id")} <= set(ids)


@pytest.mark.parametrize("exists_before_snapshot", [True, False])
def test_repeatable_read_commits_after_concurrent_change_to_deduplicated_row(
    db, app_engine, exists_before_snapshot
):
    if exists_before_snapshot:
        db.notify(key="k", subject="s")
    with app_engine.execution_options(isolation_level="REPEATABLE READ").begin() as transaction:
        transaction.execute(text("select 1"))
        db.notify(key="k", subject="s")
        db.get_repository().claim_batch(10)
        db.sql("update bellwire.notifications set seen_at = now()")
        transaction.execute(text("select bellwire.mark_read('u1', 's')"))
        bellwire.notify(transaction, "u1", "message", dedupe_key="k")
        bellwire.notify(transaction, "u1", "message", dedupe_key="other", subject="s")
    db.get_repository().claim_batch(10)
    assert len(db.outbox()) == 2


def test_serializable_transactions_with_distinct_keys_both_commit(db, app_engine):
    serializable_engine = app_engine.execution_options(isolation_level="SERIALIZABLE")
    with serializable_engine.begin() as first, serializable_engine.begin() as second:
        for key, transaction in enumerate([first, second, first, second]):
            bellwire.notify(transaction, "u1", "message", dedupe_key=str(key))
    assert len(db.outbox()) == 4


def test_serializable_transactions_with_rejected_input_both_commit(db, app_engine):
    serializable_engine = app_engine.execution_options(isolation_level="SERIALIZABLE")
    with serializable_engine.begin() as first, serializable_engine.begin() as second:
        for transaction in [first, second, first, second]:
            transaction.execute(text("select bellwire.notify('u1', 'message', '[]')"))
    assert db.value("select count(*) from bellwire.outbox where status = 'failed'") == 4


def test_transactions_with_opposite_subject_order_do_not_block(db, app_engine):
    db.notify(subject="a")
    db.notify(subject="b")
    with app_engine.begin() as first, app_engine.begin() as second:
        for transaction, subject in [(first, "a"), (second, "b"), (first, "b"), (second, "a")]:
            transaction.execute(text("set local lock_timeout = '1s'"))
            bellwire.notify(transaction, "u1", "message", {"title": subject}, subject=subject)
            transaction.execute(text("select bellwire.cancel('u1', 'c'), bellwire.mark_read('u1', 'a')"))
    assert db.inbox() == ["b", "a"]


def test_python_notify_uses_session_transaction(db, app_engine):
    data = {"day": date(2030, 1, 2), "price": Decimal("9.90"), "path": "C:\\u0000"}
    with Session(app_engine) as session:
        bellwire.notify(session, "rolled back", "message")
        session.rollback()
        bellwire.notify(session, UUID(UUID_ID), "message", data, expires_at=datetime(2999, 1, 1, tzinfo=UTC))
        session.commit()
    assert db.sql("select user_id, data from bellwire.inbox") == [
        (UUID_ID, {"day": "2030-01-02", "price": 9.9, "path": "C:\\u0000"})
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        {"data": {"a": Decimal("1e-20000")}},
        {"data": {"a": Decimal("1e200000")}},
        {"data": {"a": "\0"}},
        {"data": {"a": "\ud83d"}},
        {"subject": "\0"},
        {"send_at": datetime(2030, 1, 1)},
    ],
)
def test_python_notify_rejects_invalid_argument_without_aborting_transaction(db, app_engine, arguments):
    with app_engine.begin() as transaction:
        with pytest.raises(Invalid, match=next(iter(arguments))):
            bellwire.notify(transaction, "u1", "message", **arguments)
        bellwire.notify(transaction, "u1", "message", {"title": "still fine"})
    assert db.inbox() == ["still fine"]


def test_python_notify_stores_nested_decimals_as_exact_numbers(db, app_engine):
    price = Decimal("19.90")
    data = {
        "a": price,
        "b": ({1: price}, "19.90", 10**30, 0.5, None, 'é"'),
        "c": make_dataclass("Line", ["price"])(price),
        "d": create_model("Line", price=Decimal)(price=price),
        "e": [Decimal("1E+2"), Decimal("NaN"), Decimal("1.000000000000000001")],
    }
    with app_engine.begin() as transaction:
        bellwire.notify(transaction, "u1", "message", data)
    assert db.value("select cast(data as text) from bellwire.inbox") == (
        f'{{"a": 19.90, "b": [{{"1": 19.90}}, "19.90", {10**30}, 0.5, null, "é\\""], '
        '"c": {"price": 19.90}, "d": {"price": 19.90}, "e": [100, null, 1.000000000000000001]}'
    )


@pytest.mark.parametrize("user_ids", [[101, 102], ("a",), {"a"}, [], range(2), {"id": 1}])
def test_python_notify_user_collection_raises(app_engine, user_ids):
    with app_engine.begin() as transaction, pytest.raises(Invalid, match=r"notify_users.*once for each"):
        bellwire.notify(transaction, user_ids, "message")


def test_sql_function_user_collection_raises(db):
    calls = ["notify(X, 'message')", "cancel(X, 's')", "mark_read(X, 's')", "forget_user(X)"]
    for call in [*calls, "register_device(X, 'token', 'ios')"]:
        for user_ids in ["array[101, 102]", "array['a']", "(101, 102)", "jsonb_build_array(1, 2)"]:
            with pytest.raises(DBAPIError, match=r"notify_users.*once for each"):
                db.sql(f"select bellwire.{call.replace('X', user_ids)}")


@pytest.mark.parametrize("user_ids", [[101, 102], ["a", "b"], ["a"], "(101,102)"])
def test_notify_untyped_list_parameter_raises(db, user_ids):
    for arguments in (":ids, 'message'", "type => 'message', user_id => :ids"):
        with pytest.raises(DBAPIError, match="notify_users"):
            db.sql(f"select bellwire.notify({arguments})", ids=user_ids)


def test_notify_text_id_in_braces_is_one_user(db):
    guid = f"{{{UUID_ID.upper()}}}"
    db.notify(guid)
    db.sql("select bellwire.notify(cast(:id as text), 'message')", id="{a,b}")
    db.sql("select bellwire.notify(id, 'message') from (values ('(c)')) as users (id)")
    assert db.outbox("user_id") == [(guid,), ("{a,b}",), ("(c)",)]


def test_register_device_normalizes_input_and_reassigns_token(db):
    db.register("a", " phone\r\n", " iOS ")
    db.register("b", "phone", "ios")
    assert db.sql("select user_id, token, platform from bellwire.devices") == [("b", "phone", "ios")]
    with pytest.raises(DBAPIError, match="ios, android or web"):
        db.register("a", "tablet", "windows")


def test_forget_user_deletes_all_rows_of_only_that_user(db):
    for user in ("deleted_user", "kept_user"):
        db.register(user, f"{user}-phone")
        db.notify(user, key="k", subject="s")
        db.sql("select bellwire.mark_read(:user, 's'), bellwire.cancel(:user, 's')", user=user)
    db.sql("select bellwire.forget_user('deleted_user')")
    tables = db.sql("select tablename from pg_tables where schemaname = 'bellwire'")
    all_rows = str([db.sql(f"select * from bellwire.{table}") for (table,) in tables])
    assert "deleted_user" not in all_rows
    assert "kept_user-phone" in all_rows
    assert db.value("select count(*) from bellwire.deliveries") == 1
    assert db.value("select count(*) from bellwire.read_markers") == 1


def test_forget_user_takes_no_lock_per_user(db):
    with db.engine.begin() as connection:
        connection.execute(text("select count(bellwire.forget_user(n)) from generate_series(1, 50) n"))
        query = "select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()"
        assert connection.scalar(text(query)) == 0
