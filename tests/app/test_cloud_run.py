"""The Cloud Run entry points, called in this process."""

import socket
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from flask import Request
from google import pubsub_v1
from google.cloud import tasks_v2
from tests.support.concurrency import call_concurrently, create_slow_factory
from tests.support.connections import query_scalar
from tests.support.fakes import FakeClock, RecordingTransport

from bellwire.app.application import Application
from bellwire.config.settings import Settings
from bellwire.wakeups import relay
from bellwire.wakeups.google_cloud import GoogleCloudTransport
from bellwire_functions import cloud_run


def build_request(**attributes):
    return Request.from_values(method="POST", json={"message": {"attributes": attributes}})


@pytest.fixture
def unreachable_port():
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield reserved_socket.getsockname()[1]


@pytest.fixture
def transport(monkeypatch, unreachable_port):
    """The transport of an application whose database refuses connections."""
    settings = Settings(database_url=f"postgresql://app@127.0.0.1:{unreachable_port}/app")
    application = Application(settings, transport=RecordingTransport())
    monkeypatch.setattr(cloud_run, "_get_application", lambda: application)
    monkeypatch.setattr(cloud_run, "_load_workers", lambda: None)
    return application.transport


@pytest.fixture
def cold_instance(monkeypatch, database_url):
    monkeypatch.delenv("BELLWIRE_EMULATOR_URL", raising=False)
    monkeypatch.setenv("BELLWIRE_DATABASE_URL", database_url)
    cloud_run._get_application.cache_clear()
    yield
    cloud_run._get_application.cache_clear()


def test_cold_instance_concurrent_requests_share_one_pool(cold_instance, database_url):
    def run_query():
        engine = cloud_run._get_application().engine
        with engine.begin() as db:
            db.exec_driver_sql("select 1")
        return engine

    [engine] = set(call_concurrently(run_query, 40))
    connection_count = query_scalar(
        database_url,
        "select count(*) from pg_stat_activity where datname = current_database()"
        " and application_name = 'bellwire' and pid <> pg_backend_pid()",
    )
    engine.dispose()
    assert 1 <= connection_count <= 4


def test_cold_instance_concurrent_requests_create_one_application(cold_instance, monkeypatch):
    factory = create_slow_factory()
    monkeypatch.setattr(cloud_run, "Application", factory)
    assert len(set(call_concurrently(cloud_run._get_application))) == factory.call_count == 1


def test_transport_concurrent_first_calls_create_one_client_each(monkeypatch, unreachable_port):
    publisher_factory, tasks_factory = create_slow_factory(), create_slow_factory()
    monkeypatch.setattr(pubsub_v1, "PublisherClient", publisher_factory)
    monkeypatch.setattr(tasks_v2, "CloudTasksClient", tasks_factory)
    transport = GoogleCloudTransport(Mock(), f"http://127.0.0.1:{unreachable_port}")
    call_concurrently(transport.prepare_connection)
    assert (publisher_factory.call_count, tasks_factory.call_count) == (1, 1)


@pytest.mark.parametrize("is_task", [False, True])
@pytest.mark.parametrize(
    ("function", "lane", "expected_queue"),
    [(cloud_run.deliver, "push.bulk", "push.bulk"), (cloud_run.tick, "schedule", None)],
)
def test_failed_wakeup_is_acknowledged_and_rescheduled(transport, function, lane, expected_queue, is_task):
    started_at = datetime.now(UTC)
    assert function(build_request(lane=lane, at=started_at.isoformat() if is_task else None))[1] == 202
    [(queue_name, run_at)] = transport.wakeups
    assert queue_name == expected_queue
    assert started_at + timedelta(seconds=2) <= run_at <= datetime.now(UTC) + timedelta(seconds=5)


@pytest.mark.parametrize(("error", "expected_status"), [(ConnectionError(), 503), (ValueError(), 500)])
def test_failed_wakeup_with_failing_transport_keeps_error_status(
    transport, monkeypatch, error, expected_status
):
    monkeypatch.setattr(cloud_run, "_load_workers", Mock(side_effect=error))
    transport.on_wakeup = Mock(side_effect=TimeoutError)
    assert cloud_run.deliver(build_request(lane="push.bulk"))[1] == expected_status
    transport.on_wakeup.assert_called_once()


def test_failed_task_ahead_of_system_clock_keeps_error_status(transport):
    run_at = datetime.now(UTC) + timedelta(minutes=1)
    assert cloud_run.deliver(build_request(lane="push.bulk", at=run_at.isoformat()))[1] == 503
    assert transport.wakeups == []


@pytest.mark.parametrize("function", [cloud_run.tick, cloud_run.relay])
def test_failed_scheduler_request_keeps_error_status(transport, function):
    assert function(Request.from_values(method="POST"))[1] == 503
    assert transport.wakeups == []


def test_relay_duration_excludes_start_up_time(monkeypatch):
    clock, run_relay = FakeClock(), Mock()
    application = Mock(settings=SimpleNamespace(relay_shift_seconds=330))
    application.transport.prepare_connection = lambda: clock.sleep(20)
    monkeypatch.setattr(cloud_run, "_get_application", lambda: application)
    monkeypatch.setattr(cloud_run, "time", clock)
    monkeypatch.setattr(relay, "run_relay", run_relay)
    assert cloud_run.relay(build_request())[1] == 200
    assert 300 < run_relay.call_args.args[2] <= 310
