"""The engine's network traffic, observed by a loopback proxy."""

import select
import socket
import struct
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from threading import Thread
from types import SimpleNamespace

import pytest
from sqlalchemy import make_url, text
from tests.support.connections import query_scalar
from tests.support.fakes import RecordingTransport

from bellwire.app.application import Application
from bellwire.app.maintenance import run_tick
from bellwire.config.settings import Settings
from bellwire.db.driver import wait_until_readable
from bellwire.db.engine import create_database_engine


@contextmanager
def run_proxy(url):
    """Forward one connection to `url`. A round trip is a server response that follows client data."""
    target = make_url(url)

    def forward_traffic():
        proxy.client_socket, _ = listener.accept()
        with proxy.client_socket as client, socket.create_connection((target.host, target.port)) as server:
            previous_source = server
            with suppress(ConnectionError):
                while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                    proxy.round_trip_count += source is server and previous_source is client
                    previous_source = source
                    (server if source is client else client).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy_url = target.set(port=listener.getsockname()[1]).render_as_string(hide_password=False)
        proxy = SimpleNamespace(engine=create_database_engine(proxy_url, timeout=10), round_trip_count=0)
        Thread(target=forward_traffic, daemon=True).start()
        proxy.engine.connect().close()
        proxy.round_trip_count = 0
        yield proxy
        proxy.engine.dispose()


@pytest.fixture(params=["direct", "pgbouncer"])
def proxy(request, database_url):
    pooler = request.getfixturevalue("pgbouncer") if request.param == "pgbouncer" else nullcontext
    with ExitStack() as stack:
        yield stack.enter_context(run_proxy(stack.enter_context(pooler(database_url))))


@pytest.mark.parametrize("end_method", ["commit", "rollback"])
def test_transaction_takes_one_round_trip_per_statement_plus_two(proxy, end_method):
    with proxy.engine.connect() as db:
        for user_id in ("ana", "ben"):
            assert db.scalar(text("select bellwire.notify(:user_id, 'message')"), {"user_id": user_id})
        getattr(db, end_method)()
    assert proxy.round_trip_count == 4
    with proxy.engine.begin() as db:
        assert db.scalar(text("select count(*) from bellwire.inbox")) == (2 if end_method == "commit" else 0)


def test_idle_tick_stays_within_documented_round_trips(proxy, database_url):
    run_tick(
        Application(Settings(database_url=database_url), engine=proxy.engine, transport=RecordingTransport())
    )
    assert 0 < proxy.round_trip_count <= 45


def test_checkout_after_pooler_heartbeat_keeps_connection(proxy):
    with proxy.engine.connect() as db:
        driver_connection = db.connection.driver_connection
    parameter_status = b"application_name\0Supavisor\0"
    proxy.client_socket.sendall(b"S" + struct.pack("!i", len(parameter_status) + 4) + parameter_status)
    assert wait_until_readable(driver_connection, 5)
    with proxy.engine.begin() as db:
        assert db.connection.driver_connection is driver_connection
        assert db.scalar(text("select 7")) == 7


def test_checkout_after_backend_termination_reconnects(db, database_url):
    process_id = db.value("select pg_backend_pid()")
    assert query_scalar(database_url, f"select pg_terminate_backend({process_id}, 5000)")
    assert db.value("select pg_backend_pid()") != process_id
