import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest
from sqlalchemy import text

from bellwire.db.clock import get_database_time
from bellwire.errors import BellwireError
from bellwire_emulators import clock, topology
from bellwire_emulators.local_resources import create_local_client
from bellwire_emulators.server import serve_emulators

DAY_SECONDS = 24 * 3600


@pytest.fixture
def stall_timeout_seconds():
    return clock.STALL_TIMEOUT_SECONDS


@pytest.fixture
def emulators(emulated_engine, keys_dir, function_factory, stall_timeout_seconds):
    """New emulators whose topology targets mock functions."""
    deliver, tick, relay = function_factory(), function_factory(), function_factory()
    with (
        serve_emulators(emulated_engine, 0, keys_dir, stall_timeout_seconds=stall_timeout_seconds) as url,
        create_local_client(base_url=url, timeout=60) as http_client,
    ):
        topology.create_cloud_resources(url, deliver_url=deliver.url, tick_url=tick.url, relay_url=relay.url)
        http_client.post(f"/v1/{topology.TICK_JOB}:pause").raise_for_status()

        def create_task(schedule_time):
            task = {"httpRequest": {"url": deliver.url}, "scheduleTime": schedule_time.isoformat()}
            http_client.post(f"/v2/{topology.QUEUE}/tasks", json={"task": task}).raise_for_status()

        yield SimpleNamespace(
            url=url,
            http_client=http_client,
            deliver=deliver,
            tick=tick,
            relay=relay,
            create_task=create_task,
            advance_clock=lambda **body: http_client.post("/clock", json=body),
            publish_message=lambda: http_client.post(
                f"/v1/{topology.TOPIC}:publish", json={"messages": [{"data": "eA=="}]}
            ),
        )


def get_business_time(engine):
    with engine.begin() as db:
        return get_database_time(db)


def get_offset_seconds(engine):
    with engine.begin() as db:
        return db.scalar(text("select extract(epoch from bellwire.now() - statement_timestamp())"))


def record_times(function, engine):
    times = []
    function.get_status = lambda: times.append(get_business_time(engine)) or 204
    return times


def test_jump_sets_offset_then_ticks(emulators, engine):
    start, tick_times = get_business_time(engine), record_times(emulators.tick, engine)
    response = emulators.advance_clock(jump_seconds=DAY_SECONDS).json()
    assert get_offset_seconds(engine) == DAY_SECONDS
    assert [(time - start).days for time in tick_times] == [1]
    assert tick_times[0] <= datetime.fromisoformat(response["now"]) <= get_business_time(engine)


def test_run_stops_at_each_due_time_and_ticks_at_end(emulators, engine):
    start = get_business_time(engine)
    tick_times, delivery_times = record_times(emulators.tick, engine), record_times(emulators.deliver, engine)
    for days in (5, 2, 9):
        emulators.create_task(start + timedelta(days=days))
    assert emulators.advance_clock(run_seconds=7 * DAY_SECONDS).is_success
    assert [(time - start).days for time in delivery_times] == [2, 5]
    assert [(time - start).days for time in tick_times] == [0, 2, 5, 7]
    assert get_offset_seconds(engine) == 7 * DAY_SECONDS


@pytest.mark.parametrize("stall_timeout_seconds", [0.1])
def test_run_with_unprocessed_due_work_returns_503(emulators, engine):
    with engine.begin() as db:
        db.execute(text("select bellwire.notify('ann', 'message', send_at => now() + interval '36 hours')"))
    response = emulators.advance_clock(run_seconds=7 * DAY_SECONDS)
    assert response.status_code == 503
    assert "work is due" in response.text
    assert get_offset_seconds(engine) // DAY_SECONDS == 1


def test_run_waits_for_message_redelivery(emulators):
    emulators.deliver.statuses = [None, 500]
    emulators.publish_message()
    assert emulators.advance_clock(run_seconds=0).is_success
    assert emulators.deliver.requests.qsize() == 3


@pytest.mark.parametrize("name", ["deliver", "tick"])
@pytest.mark.parametrize("stall_timeout_seconds", [0.1])
def test_run_with_failing_function_reports_its_url(emulators, name):
    failing_function = getattr(emulators, name)
    failing_function.get_status = lambda: None
    emulators.publish_message()
    response = emulators.advance_clock(run_seconds=60)
    assert response.status_code == 503
    assert f"{failing_function.url} fail repeatedly" in response.json()["error"]["message"]


def test_concurrent_advances_accumulate(emulators, engine):
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda field: emulators.advance_clock(**{field: 100.25}), ["run_seconds", "jump_seconds"] * 4
            )
        )
    assert get_offset_seconds(engine) == 802


def test_offset_persists_across_restart(emulators, engine, keys_dir):
    emulators.advance_clock(jump_seconds=3 * DAY_SECONDS)
    with engine.begin() as db:
        clock.mark_emulated(db)
    start = datetime.now(UTC)
    with serve_emulators(engine, 0, keys_dir) as url:
        reported_time = datetime.fromisoformat(httpx.get(f"{url}/clock", trust_env=False).json()["now"])
    assert (reported_time - start).days == 3
    assert get_offset_seconds(engine) == 3 * DAY_SECONDS


def test_now_function_with_offset_is_inlined(emulators, engine):
    emulators.advance_clock(jump_seconds=60)
    with engine.begin() as db:
        plan = " ".join(db.scalars(text("explain verbose select bellwire.now()")))
    assert "statement_timestamp() + '00:01:00'::interval" in plan


def test_advance_beyond_max_offset_returns_422(emulators):
    responses = [emulators.advance_clock(jump_seconds=10 * clock.YEAR_SECONDS) for _ in range(11)]
    assert [response.status_code for response in responses] == [200] * 10 + [422]


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ({"jump_seconds": -1}, "jump_seconds"),
        ({"run_seconds": float("nan")}, "run_seconds"),
        ({"run_seconds": float("inf")}, "run_seconds"),
        ({"run_seconds": 1e300}, "run_seconds"),
        ({"run_seconds": 10**400}, "run_seconds"),
        ({"run_seconds": True}, "run_seconds"),
        ({"run_seconds": 1, "jump_seconds": 1}, "either"),
        ({}, "either"),
        ({"seconds": 1}, "seconds: Extra"),
    ],
)
def test_advance_with_invalid_body_names_field(http_client, body, expected_message):
    response = http_client.post("/clock", content=json.dumps(body))
    assert response.status_code == 422
    assert expected_message in response.json()["error"]["message"]


def test_serve_emulators_rejects_unmarked_database(engine, keys_dir):
    with (
        pytest.raises(BellwireError, match=r"no bellwire\.emulated marker table"),
        serve_emulators(engine, 0, keys_dir),
    ):
        pass


def test_start_job_retries_relay_after_dropped_connection(emulators):
    emulators.relay.statuses = [None]
    emulators.relay.block_responses()
    topology.start_job(emulators.url, "relay")
    requests = [emulators.relay.wait_for_request() for _ in range(2)]
    assert all(
        request.headers["X-CloudScheduler-JobName"].startswith("bellwire-relay") for request in requests
    )


def test_start_job_while_running_adds_no_execution(emulators):
    emulators.tick.block_responses()
    topology.start_job(emulators.url, "tick")
    emulators.tick.wait_for_request()
    topology.start_job(emulators.url, "tick")
    emulators.tick.released.set()
    emulators.advance_clock(jump_seconds=0)
    assert emulators.tick.requests.qsize() == 1
