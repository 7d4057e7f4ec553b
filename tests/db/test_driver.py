import socket

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from bellwire.db.errors import DATABASE_ERRORS, get_sqlstate


def test_connection_closed_during_setup_raises_database_error(engine):
    db = engine.connect()
    db.connection.driver_connection._usock.shutdown(socket.SHUT_RDWR)
    with pytest.raises(DATABASE_ERRORS):
        db.execution_options(isolation_level="REPEATABLE READ")
    db.invalidate()


SPECIAL_TOKENS = ["null", "Null", "NULL", "a", "é", " ", "\n", "\\", '"', "'", ",", "{", "}"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.none() | st.lists(st.sampled_from(SPECIAL_TOKENS), max_size=3).map("".join)))
def test_text_array_parameter_round_trips(engine, texts):
    query = text("select texts, to_json(texts) from cast(:texts as text[]) texts")
    with engine.begin() as db:
        assert db.execute(query, {"texts": texts}).one() == (texts, texts)


@pytest.mark.parametrize(
    ("query", "value", "sqlstate"),
    [
        ("selec :value", 1, "42601"),
        ("select cast(:value as integer)", "one", "22P02"),
        ("select 1 / (n - :value) from generate_series(1, 5) n", 3, "22012"),
    ],
    ids=["parse", "bind", "execute"],
)
def test_statement_error_in_any_phase_leaves_connection_usable(engine, query, value, sqlstate):
    with engine.begin() as db:
        with pytest.raises(DBAPIError) as raised, db.begin_nested():
            db.execute(text(query), {"value": value})
        assert get_sqlstate(raised.value) == sqlstate
        assert db.scalar(text("select cast(:value as integer)"), {"value": 7}) == 7


def test_statement_with_unencodable_parameter_sends_nothing(engine):
    with engine.begin() as db:
        with pytest.raises(UnicodeEncodeError):
            db.execute(text("selec :value"), {"value": "\ud800"})
        assert db.scalar(text("select 7")) == 7


def test_statement_with_large_parameter_and_result_round_trips(engine):
    value = "é" * 4_000_000
    with engine.begin() as db:
        assert db.scalar(text("select cast(:value as text)"), {"value": value}) == value


def test_commit_of_aborted_transaction_raises(engine):
    with engine.connect() as db:
        with pytest.raises(DBAPIError):
            db.execute(text("select 1 / 0"))
        with pytest.raises(DBAPIError, match="in failed transaction block"):
            db.commit()
