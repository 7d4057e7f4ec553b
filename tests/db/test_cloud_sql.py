"""Cloud SQL connections. A fake connector passes a local Postgres socket to Google's pg8000 adapter."""

import socket
import subprocess
import sys
from threading import Event
from unittest.mock import Mock

import pytest
from google.cloud.sql import connector
from google.cloud.sql.connector import pg8000 as adapter
from sqlalchemy import make_url
from tests.support.concurrency import call_concurrently, create_slow_factory
from tests.support.connections import query_scalar

import bellwire
from bellwire.config.loader import Config
from bellwire.db import cloud_sql
from bellwire.db.engine import check_connection, create_database_engine
from bellwire.errors import BellwireError
from bellwire.schema.migrate import migrate_database
from bellwire_emulators.stack import run_stack
from bellwire_emulators.testing import until

INSTANCE = "p:europe-west1:main"


@pytest.fixture
def connector_calls(monkeypatch, postgres_url, tmp_path_factory):
    recorded_calls = []

    class FakeConnector:
        def __init__(self, **options):
            recorded_calls.append(options)

        def connect(self, instance, driver, **login):
            recorded_calls.append((instance, driver))
            if instance != INSTANCE:
                raise LookupError("no such\ninstance")
            server_socket = socket.create_connection(("127.0.0.1", make_url(postgres_url).port))
            return adapter.connect("127.0.0.1", server_socket, **login)

    monkeypatch.setattr(connector, "Connector", FakeConnector)
    monkeypatch.setattr(cloud_sql, "SOCKET_DIRECTORY", tmp_path_factory.mktemp("m"))
    cloud_sql._get_connector.cache_clear()
    yield recorded_calls
    cloud_sql._get_connector.cache_clear()


@pytest.fixture
def url(connector_calls, empty_database_url):
    local_url = make_url(empty_database_url)
    return f"postgresql://postgres:{local_url.password}@/{local_url.database}?host={cloud_sql.SOCKET_DIRECTORY}/{INSTANCE}"


def test_engine_unmounted_socket_uses_one_lazy_connector(url, connector_calls):
    engine = create_database_engine(url, timeout=7)
    assert connector_calls == []
    migrate_database(engine, Config())
    with engine.begin() as db, engine.connect() as second_connection:
        assert bellwire.notify(db, "ana", "message", {"title": "100%"})
        assert second_connection.connection.driver_connection._usock.gettimeout() == 7
    engine.dispose()
    assert connector_calls == [{"refresh_strategy": "lazy"}, (INSTANCE, "pg8000"), (INSTANCE, "pg8000")]


def test_engine_mounted_socket_skips_connector(debian, connector_calls):
    instance_directory = cloud_sql.SOCKET_DIRECTORY / INSTANCE
    instance_directory.mkdir()
    (instance_directory / ".s.PGSQL.5432").symlink_to(debian.directory / f".s.PGSQL.{debian.port}")
    assert query_scalar(f"postgresql://postgres:{debian.password}@/postgres?host={instance_directory}") == 1
    assert connector_calls == []


def test_check_connection_connector_failure_reports_cause_and_fix(url):
    with pytest.raises(BellwireError, match=r"no such instance.*roles/cloudsql.client"):
        check_connection(create_database_engine(f"{url}-2"))
    with pytest.raises(BellwireError, match=r'authentication failed for user "postgres"$'):
        check_connection(create_database_engine(url.replace("postgres:", "postgres:wrong")))


def test_engine_local_run_never_uses_connector(url, connector_calls, tmp_path, monkeypatch):
    with pytest.raises(BellwireError, match="never calls Google"), run_stack(tmp_path, database_url=url):
        pass
    monkeypatch.setenv("BELLWIRE_EMULATOR_URL", "http://127.0.0.1:1")
    with pytest.raises(BellwireError, match="never calls Google"):
        check_connection(create_database_engine(url))
    assert connector_calls == []


def test_engine_tcp_url_does_not_import_connector(postgres_url):
    script = (
        "import sys; from bellwire.db.engine import check_connection, create_database_engine;"
        "check_connection(create_database_engine(sys.argv[1]));"
        "print('google.cloud.sql.connector' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, postgres_url], text=True) == "False\n"


def test_connector_concurrent_first_calls_create_one_instance(connector_calls, monkeypatch):
    factory = create_slow_factory()
    monkeypatch.setattr(connector, "Connector", factory)
    assert len(set(call_concurrently(cloud_sql._get_connector))) == factory.call_count == 1


def test_connect_blocked_connector_times_out_and_closes_late_connection(url, monkeypatch):
    unblocked, late_connection = Event(), Mock()
    monkeypatch.setattr(
        connector.Connector, "connect", lambda *_, **__: unblocked.wait(30) and late_connection
    )
    attempt_count = cloud_sql.MAX_PENDING_CONNECTS + 2
    for _ in range(attempt_count):
        with pytest.raises(BellwireError, match=r"timed out.*port 3307"):
            check_connection(create_database_engine(url, timeout=0.02))
    unblocked.set()
    until(lambda: len(late_connection.close.call_args_list) == cloud_sql.MAX_PENDING_CONNECTS)
