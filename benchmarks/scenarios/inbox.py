"""Latency of the requests that a page makes on load, through `api`, on a large and a small database.

In the large database the user has 10,000 unread items and 10,000 entries, spread evenly among 1,000,000 of
each. In the small one the user has 100 among 1,000. Samples alternate between the two.
"""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from benchmarks.harness.database import DATA_SQL, create_database
from benchmarks.harness.entries import add_entries, get_future_wednesday, plan_entries
from benchmarks.harness.services import run_emulators, run_function
from benchmarks.report import Options, Table, format_number

SERVICE_KEY = "a-service-key-for-this-benchmark"
# Each request as (path, user id). Every item of the user "subjects" has a distinct subject.
CALLS = {
    "Inbox page": ("/v1/notifications", "plain"),
    "Unread count": ("/v1/notifications/unread", "plain"),
    "Unread count, distinct subjects": ("/v1/notifications/unread", "subjects"),
    "Upcoming list": ("/v1/schedule", "plain"),
}


def run_scenario(options: Options) -> Table:
    rows = []
    with (
        _start_api(1_000, stride=10) as small,
        _start_api(options.select_size(1_000_000, quick=10_000), stride=100) as large,
    ):
        for name, call in CALLS.items():
            rounds = [
                (_measure_request_ms(small, *call), _measure_request_ms(large, *call))
                for _ in range(options.select_size(210, quick=15))
            ]
            small_p95, large_p95 = (
                statistics.quantiles(times, n=20)[-1] for times in zip(*rounds[10:], strict=True)
            )
            met = options.check_maximum(max(large_p95 / 15, large_p95 / small_p95 / 2), 1, "")["Met"]
            cells = {"Small, p95 ms": format_number(small_p95), "Large, p95 ms": format_number(large_p95)}
            rows.append({"Call": name, **cells, "Target": "≤ 15 ms and ≤ 2x", "Met": met})
    return Table(rows)


@contextmanager
def _start_api(row_count: int, stride: int) -> Iterator[httpx.Client]:
    with create_database() as database:
        database.execute_sql(
            f"""select count(bellwire.notify(
                    case mod(n, {stride}) when 0 then 'plain' when 1 then 'subjects' else 'u' || n / 20 end,
                    'import_ready', {DATA_SQL}, subject => case when mod(n, {stride}) = 1 then 's' || n end))
                from generate_series(1, {row_count}) n"""
        )
        add_entries(database, plan_entries(1_000, get_future_wednesday()), copies=row_count // 1_000)
        database.execute_sql(f"update bellwire.entries set user_id = 'plain' where mod(id, {stride}) = 0")
        database.vacuum_and_checkpoint()
        with (
            run_emulators(database) as emulators,
            run_function("api", emulators.settings | {"BELLWIRE_SERVICE_KEY": SERVICE_KEY}) as api,
        ):
            api.client.headers["Authorization"] = f"Bearer {SERVICE_KEY}"
            yield api.client


def _measure_request_ms(client: httpx.Client, path: str, user_id: str) -> float:
    started_at = time.perf_counter()
    client.get(path, headers={"Bellwire-User": user_id}).raise_for_status()
    return (time.perf_counter() - started_at) * 1000
