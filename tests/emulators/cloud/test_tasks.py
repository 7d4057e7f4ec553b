from datetime import UTC, datetime, timedelta

import pytest
from google.api_core import exceptions
from google.cloud.tasks_v2 import CloudTasksClient, HttpMethod

from bellwire_emulators.tasks import RetryConfig
from bellwire_emulators.testing import until


@pytest.fixture
def tasks_client(client_factory):
    return client_factory(CloudTasksClient)


@pytest.fixture
def queue(tasks_client, location):
    retry = {"max_attempts": 4, "min_backoff": timedelta(milliseconds=1)}
    return tasks_client.create_queue(
        parent=location, queue={"name": f"{location}/queues/q", "retry_config": retry}
    ).name


@pytest.fixture
def task_factory(tasks_client, queue, function):
    def create_task(http_request=None, **task):
        return tasks_client.create_task(
            parent=queue, task={"http_request": {"url": function.url, **(http_request or {})}} | task
        )

    return create_task


def test_dispatch_sends_request_with_cloud_tasks_headers(task_factory, queue, function):
    http_request = {
        "http_method": HttpMethod.PUT,
        "body": b"\xff{}",
        "headers": {"Content-Type": "text/plain"},
    }
    task = task_factory(http_request, name=f"{queue}/tasks/one")
    request = function.wait_for_request()
    assert (request.method, request.body, request.headers["Content-Type"]) == ("PUT", b"\xff{}", "text/plain")
    assert request.headers["User-Agent"] == "Google-Cloud-Tasks"
    assert (request.headers["X-CloudTasks-QueueName"], request.headers["X-CloudTasks-TaskName"]) == (
        "q",
        "one",
    )
    assert request.headers["X-CloudTasks-TaskETA"] == f"{task.schedule_time.timestamp():.6f}"


def test_dispatch_never_precedes_schedule_time(task_factory, function):
    start = datetime.now(UTC) + timedelta(seconds=0.1)
    schedule_times = [start + timedelta(microseconds=17_321 * step) for step in range(10)]
    for schedule_time in schedule_times:
        task_factory({"body": schedule_time.isoformat().encode()}, schedule_time=schedule_time)
    for _ in schedule_times:
        request = function.wait_for_request()
        assert request.received_at >= datetime.fromisoformat(request.body.decode())


def test_create_task_rejects_pending_completed_or_deleted_name(task_factory, tasks_client, queue, function):
    future_time = datetime.now(UTC) + timedelta(days=1)
    task_factory(name=f"{queue}/tasks/ran")
    task_factory(name=f"{queue}/tasks/pending", schedule_time=future_time)
    tasks_client.delete_task(name=task_factory(name=f"{queue}/tasks/deleted", schedule_time=future_time).name)
    until(lambda: len(list(tasks_client.list_tasks(parent=queue))) == 1)
    for name in ("ran", "pending", "deleted"):
        with pytest.raises(exceptions.Conflict):
            task_factory(name=f"{queue}/tasks/{name}")
    assert function.requests.qsize() == 1


def test_failing_task_is_retried_until_max_attempts(task_factory, tasks_client, queue, function):
    function.statuses = [500, 429, None, 500]
    task_factory()
    until(lambda: not list(tasks_client.list_tasks(parent=queue)))
    header_names = ("TaskRetryCount", "TaskExecutionCount")
    counts = [
        [int(request.headers[f"X-CloudTasks-{name}"]) for name in header_names]
        for request in function.requests.queue
    ]
    assert counts == [[0, 0], [1, 0], [2, 1], [3, 1]]


def test_backoff_doubles_then_grows_linearly_to_maximum():
    retry = RetryConfig(maxDoublings=3)
    assert [retry.compute_delay(n, 10, 300) for n in range(1, 9)] == [10, 20, 40, 80, 160, 240, 300, 300]


def test_paused_queue_dispatches_only_after_resume(task_factory, tasks_client, queue, function):
    tasks_client.pause_queue(name=queue)
    assert tasks_client.get_task(name=task_factory().name).dispatch_count == 0
    tasks_client.resume_queue(name=queue)
    assert function.wait_for_request().method == "POST"


def test_create_task_with_invalid_field_names_field(task_factory, tasks_client, queue):
    with pytest.raises(exceptions.BadRequest, match=r"name: .*12:00"):
        task_factory(name=f"{queue}/tasks/12:00")
    with pytest.raises(exceptions.BadRequest, match=r"scheduleTime: .* more than 30 days"):
        task_factory(schedule_time=datetime.now(UTC) + timedelta(days=31))
    with pytest.raises(exceptions.BadRequest, match="dispatchDeadline"):
        task_factory(dispatch_deadline=timedelta(seconds=14))
    tasks_client.delete_queue(name=queue)
    with pytest.raises(exceptions.NotFound):
        task_factory()


def test_patch_updates_only_masked_fields_and_accepts_nulls(http_client, queue):
    body = {
        "retryConfig": {"maxBackoff": "2.5s", "maxAttempts": 9, "maxDoublings": None},
        "rateLimits": {"a": 1},
    }
    http_client.patch(f"/v2/{queue}", params={"updateMask": "retry_config.max_backoff,rateLimits"}, json=body)
    stored = http_client.get(f"/v2/{queue}").json()
    assert stored["retryConfig"].items() >= {"maxBackoff": "2.5s", "maxAttempts": 4}.items()
    assert (stored["rateLimits"], stored["state"]) == ({"a": 1}, "RUNNING")


@pytest.mark.parametrize("status", [429, 503])
def test_dispatch_after_throttling_status_of_another_task_is_delayed(
    task_factory, tasks_client, queue, function, status
):
    function.statuses = [status] * 4
    task_factory()
    last_failure = [function.wait_for_request() for _ in range(4)][-1]
    until(lambda: not list(tasks_client.list_tasks(parent=queue)))  # The last failure has been recorded.
    task_factory({"body": b"other"})
    request = function.wait_for_request()
    assert (request.received_at - last_failure.received_at).total_seconds() >= 0.8
