"""APScheduler baseline: fires a batch of due jobs from a SQLAlchemy job store and prints the seconds."""

import sys
import time
from datetime import UTC, datetime
from itertools import count
from threading import Event

from apscheduler.events import EVENT_JOB_SUBMITTED
from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy import create_engine, make_url, text

TIMEZONES = ["Europe/Berlin", "America/New_York", "Asia/Tokyo", "Australia/Sydney", "Asia/Kolkata"]
TRIGGERS = [
    {"trigger": "cron", "hour": 9},
    {"trigger": "cron", "hour": 9, "day_of_week": "mon-fri"},
    {"trigger": "cron", "hour": 9, "day_of_week": "wed,sat"},
    {"trigger": "interval", "minutes": 90},
]


def run_noop_job() -> None:
    pass


def main(database_url: str, job_count: int) -> None:
    # The fastest configuration: a C driver, no BEGIN and COMMIT around each update, and no thread pool.
    engine = create_engine(
        make_url(database_url).set(drivername="postgresql+psycopg2"), isolation_level="AUTOCOMMIT"
    )
    store = SQLAlchemyJobStore(engine=engine)
    scheduler = BackgroundScheduler(
        jobstores={"default": store},
        executors={"default": DebugExecutor()},
        job_defaults={"misfire_grace_time": None, "coalesce": True},
        timezone=UTC,
    )
    scheduler.start(paused=True)
    due_at = datetime.now(UTC)
    for n in range(job_count):
        scheduler.add_job(
            run_noop_job,
            next_run_time=due_at,
            timezone=TIMEZONES[n % len(TIMEZONES)],
            **TRIGGERS[n % len(TRIGGERS)],
        )
    with engine.connect() as db:
        db.execute(text("vacuum analyze apscheduler_jobs"))
        db.execute(text("checkpoint"))

    # APScheduler emits EVENT_JOB_SUBMITTED only after it has stored every next run time.
    submission_counter, all_submitted = count(1), Event()
    scheduler.add_listener(
        lambda _: all_submitted.set() if next(submission_counter) == job_count else None, EVENT_JOB_SUBMITTED
    )
    started_at = time.perf_counter()
    scheduler.resume()
    is_finished = all_submitted.wait(600)
    seconds = time.perf_counter() - started_at
    if not is_finished or store.get_due_jobs(due_at):
        sys.exit("Some jobs did not fire")
    scheduler.shutdown()
    print(seconds)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
