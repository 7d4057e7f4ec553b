"""A Cloud Tasks REST emulator. Schedule times use the business clock; deadlines and backoff, real time."""

import asyncio
import itertools
import time
import uuid
from collections import defaultdict
from datetime import datetime, timedelta

from fastapi import APIRouter
from pydantic import AwareDatetime, Field

from bellwire.common.timestamps import format_timestamp
from bellwire_emulators.http_dispatcher import (
    SUCCESS_STATUSES,
    BackoffConfig,
    Deadline,
    HttpCall,
    HttpDispatcher,
    SharedBackoff,
    Url,
)
from bellwire_emulators.resources import Resource, ResourceCollection
from bellwire_emulators.rest import ApiError, Duration, Json, RestModel, add_route, parse_body
from bellwire_emulators.virtual_clock import VirtualClock

QUEUES_PATH = "/v2/projects/{project}/locations/{location}/queues"
MAX_SCHEDULE_DELAY = timedelta(days=30)
NAME_RETENTION_SECONDS = 24 * 3600
THROTTLING_STATUSES = (429, 503)  # These slow the whole queue, and not only the failed task.


class RetryConfig(BackoffConfig):
    max_attempts: int = Field(100, ge=-1)
    min_backoff: Duration = 0.1
    max_backoff: Duration = 3600

    def is_exhausted(self, attempt_count: int, elapsed_seconds: float) -> bool:
        return 0 <= self.max_attempts <= attempt_count and elapsed_seconds >= self.max_retry_duration


class Queue(Resource):
    state: str = "RUNNING"
    retry_config: RetryConfig = Field(default_factory=RetryConfig)


class HttpRequest(HttpCall):
    url: Url


class Task(Resource):
    http_request: HttpRequest
    schedule_time: AwareDatetime
    dispatch_deadline: Deadline = 600
    dispatch_count: int = 0


class CreateTaskRequest(RestModel):
    task: Json


class TasksEmulator:
    def __init__(self, dispatcher: HttpDispatcher, clock: VirtualClock) -> None:
        self._dispatcher = dispatcher
        self._clock = clock
        self._dispatch_tasks: dict[str, asyncio.Task[None]] = {}
        self._backoffs: defaultdict[str, SharedBackoff] = defaultdict(SharedBackoff)
        self._tombstones: dict[str, float] = {}  # Deletion time by reserved name, oldest first.
        self.queues = ResourceCollection(
            Queue, QUEUES_PATH, "[-A-Za-z0-9]{1,100}", on_change=self._handle_queue_change
        )
        self.tasks = ResourceCollection(
            Task,
            QUEUES_PATH + "/{queue}/tasks",
            "[-_A-Za-z0-9]{1,500}",
            validate=self._validate_task,
            on_change=self._restart_dispatch,
        )

    def add_routes(self, router: APIRouter) -> None:
        add_route(router, "POST", self.tasks.path, self._handle_create)
        add_route(router, "POST", QUEUES_PATH + "/{id}:purge", self._handle_purge)
        self.tasks.add_routes(router, None)
        self.queues.add_routes(router, "POST")
        self.queues.add_pause_routes(router, "RUNNING")

    def get_next_schedule_time(self) -> datetime | None:
        """Return the earliest schedule time of the pending and running tasks."""
        return min((self.tasks.get(name).schedule_time for name in self._dispatch_tasks), default=None)

    def is_busy(self) -> bool:
        schedule_time = self.get_next_schedule_time()
        return schedule_time is not None and schedule_time <= self._clock.now()

    async def _handle_create(self, parent: str, body: Json) -> Json:
        self.queues.get(parent.removesuffix("/tasks"))
        defaults = {"name": f"{parent}/{uuid.uuid4().hex}", "scheduleTime": self._clock.now()}
        fields = {
            key: value for key, value in parse_body(CreateTaskRequest, body).task.items() if value != ""
        }
        return self.tasks.create(parent, defaults | fields).to_json()

    def _validate_task(self, task: Task) -> None:
        now = self._clock.now()
        if task.schedule_time > now + MAX_SCHEDULE_DELAY:
            requested_time = task.schedule_time.isoformat()
            message = f"scheduleTime: {requested_time} is more than 30 days after {format_timestamp(now)}"
            raise ApiError("INVALID_ARGUMENT", message)
        task.schedule_time = max(task.schedule_time, now)
        cutoff = time.monotonic() - NAME_RETENTION_SECONDS
        for name in list(itertools.takewhile(lambda name: self._tombstones[name] < cutoff, self._tombstones)):
            del self._tombstones[name]
        if task.name in self._tombstones:
            raise ApiError(
                "ALREADY_EXISTS", f"A task named {task.name} ran or was deleted in the last 24 hours"
            )

    async def _handle_purge(self, queue: str, _: Json) -> Json:
        for name in self._list_task_names(queue):
            self.tasks.delete(name)
        return self.queues.get(queue).to_json()

    def _list_task_names(self, queue: str) -> list[str]:
        return [name for name in self.tasks.items if name.startswith(queue + "/")]

    def _handle_queue_change(self, queue: str) -> None:
        self._backoffs.pop(queue, None)
        for name in self._list_task_names(queue):
            if queue in self.queues.items:
                self._restart_dispatch(name)
            else:
                self.tasks.delete(name)

    def _restart_dispatch(self, name: str) -> None:
        if dispatch := self._dispatch_tasks.pop(name, None):
            dispatch.cancel()
        if name not in self.tasks.items:
            self._tombstones[name] = time.monotonic()
        elif (queue := self.queues.get(name.rsplit("/", 2)[0])).state == "RUNNING":
            self._dispatch_tasks[name] = self._dispatcher.start_task(
                self._dispatch_task(queue, self.tasks.get(name))
            )

    async def _dispatch_task(self, queue: Queue, task: Task) -> None:
        await self._clock.sleep_until(task.schedule_time)
        request, retry, started_at = task.http_request, queue.retry_config, time.monotonic()
        headers = request.headers | {
            "User-Agent": "Google-Cloud-Tasks",
            "X-CloudTasks-QueueName": queue.name.rpartition("/")[2],
            "X-CloudTasks-TaskName": task.name.rpartition("/")[2],
            "X-CloudTasks-TaskETA": f"{task.schedule_time.timestamp():.6f}",
        }
        execution_count, backoff = 0, self._backoffs[queue.name]
        while True:
            dispatched_at = await backoff.wait_until_resumed()
            headers["X-CloudTasks-TaskRetryCount"] = str(task.dispatch_count)
            headers["X-CloudTasks-TaskExecutionCount"] = str(execution_count)
            task.dispatch_count += 1
            status = await self._dispatcher.send_request(
                request.http_method, request.url, headers, request.body, task.dispatch_deadline
            )
            if status in SUCCESS_STATUSES:
                backoff.record_success()
            elif status in THROTTLING_STATUSES:
                backoff.record_failure(dispatched_at)
            if status in SUCCESS_STATUSES or retry.is_exhausted(
                task.dispatch_count, time.monotonic() - started_at
            ):
                break
            if status:
                headers["X-CloudTasks-TaskPreviousResponse"] = str(status)
                execution_count += status < 500
            await asyncio.sleep(
                retry.compute_delay(task.dispatch_count, retry.min_backoff, retry.max_backoff)
            )
        del self._dispatch_tasks[task.name]
        self.tasks.delete(task.name)
