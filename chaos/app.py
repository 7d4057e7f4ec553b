"""The simulated app, which executes the workload and retries each step until its commit is confirmed."""

import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

import httpx
import orjson
from benchmarks.harness.entries import REPEAT_ADAPTER
from sqlalchemy import Connection

from bellwire.common.timezones import TZDATA_VERSION, get_timezone
from bellwire.db.queries import load_queries
from bellwire.recurrence.planner import plan_series
from chaos.environment import ChaosEnvironment, retry_until
from chaos.workload import Item, Step, WorkloadSize

SQL = load_queries(__file__)
DAILY = REPEAT_ADAPTER.validate_python({"kind": "daily"})
# The mock FCM server shares the machine. If it gets more requests than it can serve within the send timeout,
# every send times out and is retried. The broadcast needs no limit, because its queue has a circuit breaker.
MAX_PENDING_DELIVERIES = 500


def register_devices(environment: ChaosEnvironment, owners: dict[str, str]) -> None:
    with environment.database.engine.begin() as db:
        db.execute(SQL["create_steps_table"])
        db.execute(SQL["register_devices"], {"owners": orjson.dumps(owners).decode()})


def execute_steps(
    environment: ChaosEnvironment,
    steps: Iterator[Step],
    size: WorkloadSize,
    are_faults_done: Callable[[], bool],
) -> list[Step]:
    """Execute `size.step_count` steps, then continue at half rate so that all faults occur under load."""

    def has_capacity() -> bool:
        return bool(environment.database.execute_sql(SQL["count_backlog"].text) < MAX_PENDING_DELIVERIES)

    executed: list[Step] = []
    while (index := len(executed)) < size.step_count or not are_faults_done():
        step = next(steps)
        try:
            retry_until(has_capacity, "the backlog to shrink")
        except TimeoutError as error:
            print(f"The workload stopped at step {index} of {size.step_count}: {error}", flush=True)
            break
        step.started_at = time.time()
        retry_until(partial(_run_transactions, environment, index, step), "the app's transaction to commit")
        step.ended_at = time.time()
        retry_until(partial(_send_notification, environment.api, step.api_notification), "the API to respond")
        executed.append(step)
        interval_seconds = size.duration_seconds / size.step_count * (1 if index < size.step_count else 2)
        if not are_faults_done():
            time.sleep(max(0, step.started_at + interval_seconds - time.time()))
    return executed


def _run_transactions(environment: ChaosEnvironment, index: int, step: Step) -> bool:
    with environment.database.engine.connect() as db:
        db.execute(SQL["insert_notifications"], {"items": _serialize_items(step.rolled_back)})
        db.rollback()
        if db.scalar(SQL["begin_step"], {"index": index}):
            db.execute(SQL["transfer_token"], step.transfer._asdict())
            db.execute(
                SQL["insert_notifications"], {"items": _serialize_items(step.notifications + step.duplicates)}
            )
            _insert_entries(db, step.entries, is_daily=index % 2 == 0)
        db.commit()
    return True


def _insert_entries(db: Connection, entries: list[Item], is_daily: bool) -> None:
    now = datetime.now(UTC)
    due_at, repeat = (now + timedelta(seconds=2)).replace(microsecond=0), DAILY if is_daily else None
    series = plan_series(
        at=due_at.isoformat(), after=None, zone=get_timezone("UTC"), repeat=repeat, now=now
    ).series
    db.execute(
        SQL["insert_entries"],
        {
            "items": _serialize_items(entries),
            "series": series.dump(),
            "due_at": due_at,
            "tzdata": TZDATA_VERSION,
        },
    )


def _send_notification(api: httpx.Client, item: Item) -> httpx.Response:
    body = {
        "user_ids": [item.user_id],
        "type": "note",
        "data": {"label": item.label},
        "dedupe_key": item.label,
    }
    return api.post("/v1/send", json=body).raise_for_status()


def _serialize_items(items: list[Item]) -> str:
    return orjson.dumps([item._asdict() for item in items]).decode()
