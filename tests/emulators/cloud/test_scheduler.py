import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from google.api_core import exceptions
from google.cloud.scheduler_v1 import CloudSchedulerClient, Job
from hypothesis import given
from hypothesis import strategies as st

from bellwire_emulators import scheduler, topology
from bellwire_emulators.http_dispatcher import HttpDispatcher
from bellwire_emulators.virtual_clock import VirtualClock


@pytest.fixture
def scheduler_client(client_factory):
    return client_factory(CloudSchedulerClient)


@pytest.fixture
def job_factory(scheduler_client, location, function):
    job = {"name": f"{location}/jobs/tick", "schedule": "0 0 29 2 *", "http_target": {"uri": function.url}}
    return lambda **fields: scheduler_client.create_job(parent=location, job=job | fields).name


def test_run_job_retries_with_same_schedule_time(job_factory, scheduler_client, function):
    function.statuses = [500, None]
    scheduler_client.run_job(
        name=job_factory(retry_config={"retry_count": 2, "min_backoff_duration": timedelta(seconds=0.01)})
    )
    headers = [function.wait_for_request().headers for _ in range(3)]
    assert {item["X-CloudScheduler-JobName"] for item in headers} == {"tick"}
    assert len({item["X-CloudScheduler-ScheduleTime"] for item in headers}) == 1


def test_job_supports_pause_update_resume_and_delete(job_factory, scheduler_client, location):
    name = job_factory(time_zone="Europe/Paris")
    assert scheduler_client.pause_job(name=name).state == Job.State.PAUSED
    job = scheduler_client.update_job(
        job={"name": name, "schedule": "0 0 1 1 *"}, update_mask={"paths": ["schedule"]}
    )
    assert (job.schedule, job.time_zone, job.state) == ("0 0 1 1 *", "Europe/Paris", Job.State.PAUSED)
    assert scheduler_client.resume_job(name=name).state == Job.State.ENABLED
    scheduler_client.delete_job(name=name)
    assert not list(scheduler_client.list_jobs(parent=location))


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"schedule": "61 * * * *"}, "schedule"),
        ({"schedule": "* * * * * *"}, "five fields"),
        ({"time_zone": "Mars/Olympus"}, "timeZone"),
    ],
)
def test_create_job_with_invalid_field_names_field(job_factory, fields, expected_message):
    with pytest.raises(exceptions.BadRequest, match=expected_message):
        job_factory(**fields)


async def check_schedule_times(function):
    dispatcher, clock = HttpDispatcher(), VirtualClock()

    def set_time(minute, second=0):
        clock.set_offset(datetime(2030, 1, 1, 0, minute, second, tzinfo=UTC) - datetime.now(UTC))

    async def wait_for_schedule_time():
        return (await asyncio.to_thread(function.wait_for_request)).headers["X-CloudScheduler-ScheduleTime"]

    set_time(0, 1)
    job = {"name": "jobs/tick", "schedule": "* * * * *", "httpTarget": {"uri": function.url}}
    scheduler.SchedulerEmulator(dispatcher, clock).jobs.create("jobs", job)
    function.block_responses()
    set_time(1)
    assert await wait_for_schedule_time() == "2030-01-01T00:01:00Z"
    set_time(5, 1)
    await asyncio.to_thread(lambda: None)
    assert dispatcher.request_count == 1
    function.released.set()
    assert await wait_for_schedule_time() == "2030-01-01T00:02:00Z"
    set_time(6)
    assert await wait_for_schedule_time() == "2030-01-01T00:06:00Z"
    await dispatcher.close()


def test_slow_execution_delays_next_and_coalesces_missed_runs(function):
    asyncio.run(check_schedule_times(function))


@given(st.integers(1_800_000_000, 1_900_000_000))
def test_other_relay_job_starts_within_300_seconds(timestamp):
    started_at = datetime.fromtimestamp(timestamp, UTC)
    (next_job_name,) = topology.RELAY_JOBS.keys() - {topology.get_current_relay_job(timestamp)}
    job = scheduler.Job(
        name=next_job_name,
        schedule=topology.RELAY_JOBS[next_job_name],
        httpTarget={"uri": "http://localhost"},
    )
    assert job.get_next_run_time(started_at) - started_at <= timedelta(seconds=300)
