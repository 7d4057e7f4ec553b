"""A Cloud Scheduler REST emulator. Executions of a job never overlap: a slow one delays the next."""

import asyncio
import itertools
import time
from collections import defaultdict
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from fastapi import APIRouter
from pydantic import Field, field_validator

from bellwire.common.timestamps import format_timestamp
from bellwire_emulators.http_dispatcher import (
    SUCCESS_STATUSES,
    BackoffConfig,
    Deadline,
    HttpCall,
    HttpDispatcher,
    Url,
)
from bellwire_emulators.resources import Resource, ResourceCollection
from bellwire_emulators.rest import Duration, Json, add_route
from bellwire_emulators.virtual_clock import VirtualClock

JOBS_PATH = "/v1/projects/{project}/locations/{location}/jobs"


class RetryConfig(BackoffConfig):
    retry_count: int = Field(0, ge=0, le=5)
    min_backoff_duration: Duration = 5
    max_backoff_duration: Duration = 3600
    max_doublings: int = Field(5, ge=0)

    def is_exhausted(self, attempt_count: int, elapsed_seconds: float) -> bool:
        return attempt_count > self.retry_count and elapsed_seconds >= self.max_retry_duration


class HttpTarget(HttpCall):
    uri: Url


class Job(Resource):
    schedule: str
    time_zone: ZoneInfo = ZoneInfo("UTC")
    http_target: HttpTarget
    attempt_deadline: Deadline = 180
    retry_config: RetryConfig | None = None
    state: str = "ENABLED"

    @field_validator("schedule")
    @classmethod
    def _validate_schedule(cls, schedule: str) -> str:
        if len(schedule.split()) != 5:
            raise ValueError("a cron expression must have five fields")
        try:
            CronSim(schedule, datetime(2000, 1, 1))
        except CronSimError as error:
            raise ValueError(str(error)) from None
        return schedule

    def get_next_run_time(self, after: datetime) -> datetime | None:
        return next(CronSim(self.schedule, after.astimezone(self.time_zone)), None)


class SchedulerEmulator:
    def __init__(self, dispatcher: HttpDispatcher, clock: VirtualClock) -> None:
        self._dispatcher = dispatcher
        self._clock = clock
        self._timers: dict[str, asyncio.Task[None]] = {}
        self._execution_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.jobs = ResourceCollection(Job, JOBS_PATH, "[-_A-Za-z0-9]{1,500}", on_change=self._restart_timer)

    def add_routes(self, router: APIRouter) -> None:
        add_route(router, "POST", JOBS_PATH + "/{id}:run", self._handle_run)
        self.jobs.add_routes(router, "POST")
        self.jobs.add_pause_routes(router, "ENABLED")

    async def execute_job(self, job: Job, schedule_time: datetime) -> bool:
        """Run `job` with retries, after any execution in progress. Return whether it succeeded."""
        target, retry = job.http_target, job.retry_config or RetryConfig()
        headers = {"Content-Type": "application/octet-stream"} if target.body else {}
        headers |= {key.title(): value for key, value in target.headers.items()} | {
            "User-Agent": "Google-Cloud-Scheduler",
            "X-CloudScheduler": "true",
            "X-CloudScheduler-JobName": job.name.rpartition("/")[2],
            "X-CloudScheduler-ScheduleTime": format_timestamp(schedule_time),
        }
        async with self._execution_locks[job.name]:
            started_at = time.monotonic()
            for attempt_count in itertools.count(1):
                status = await self._dispatcher.send_request(
                    target.http_method, target.uri, headers, target.body, job.attempt_deadline
                )
                if status in SUCCESS_STATUSES or retry.is_exhausted(
                    attempt_count, time.monotonic() - started_at
                ):
                    break
                await asyncio.sleep(
                    retry.compute_delay(attempt_count, retry.min_backoff_duration, retry.max_backoff_duration)
                )
        return status in SUCCESS_STATUSES

    async def _handle_run(self, name: str, _: Json) -> Json:
        """Start the job unless it is running. A queued execution would delay its scheduled ones."""
        job = self.jobs.get(name)
        if not self._execution_locks[name].locked():
            self._dispatcher.start_task(self.execute_job(job, self._clock.now()))
        return job.to_json()

    def _restart_timer(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
        if (job := self.jobs.items.get(name)) and job.state == "ENABLED":
            self._timers[name] = self._dispatcher.start_task(self._run_on_schedule(job, self._clock.now()))

    async def _run_on_schedule(self, job: Job, since: datetime) -> None:
        while schedule_time := job.get_next_run_time(since):
            await self._clock.sleep_until(schedule_time)
            async with self._execution_locks[job.name]:
                since = self._clock.now()  # This execution covers all missed run times.
            # Shielded, so that updating or pausing the job does not cancel an execution in progress.
            await asyncio.shield(self._dispatcher.start_task(self.execute_job(job, schedule_time)))
