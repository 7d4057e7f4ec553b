"""Each SQL function, route, tool and command, at a base size and at 10x. Samples alternate between the two.

Calls act for a user who owns 1% of all notifications and entries. No worker runs. SQL functions and routes
are timed from a warm client, including the commit. Commands are timed from start to exit.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import httpx

from benchmarks.harness import calls
from benchmarks.harness.calls import SERVICE_KEY, UNSUBSCRIBE_SECRET, USER_ID, Call
from benchmarks.harness.database import DATA_SQL, Database, connect_database, create_database
from benchmarks.harness.entries import add_entries, get_future_wednesday, plan_entries
from benchmarks.harness.processes import (
    MemoryReader,
    create_http_client,
    create_temp_directory,
    track_backend_memory,
    track_command_memory,
    track_function_memory,
)
from benchmarks.harness.services import run_emulators, run_function
from benchmarks.report import Options, Row, Table, format_number, format_samples, log_progress

SCALE = 10
MAX_CONSTANT_GROWTH = 2  # The growth factor that noise and deeper indexes can explain.
NOISE_FLOOR_MB = 1
SEEN_ROUTE = "POST /v1/notifications/seen"
HELP_COMMAND, HELP_TARGET_MS = "bellwire --help", 300

# The calls whose work is proportional to the size, and the quantity that scales.
SCALING_DIMENSIONS = {
    "POST /v1/send": "Recipients, from 100",
    "GET /v1/notifications": "Items per page, from 20",
    "GET /v1/schedule": "Entries per page, from 20",
    "POST /v1/schedule/preview": "Occurrences, from 50",
    "PATCH /v1/me": "Muted subjects, from 50",
    "GET /v1/notifications/unread": "Unread items",
    "GET /v1/stream": "Unread items",
    SEEN_ROUTE: "Items marked",
    **dict.fromkeys(
        ["GET /v1/ops/status", "GET /v1/ops/activity", "GET /metrics", "bellwire status"], "Rows counted"
    ),
    **dict.fromkeys(["POST /v1/ops/replay", "bellwire replay --dry-run"], "Dead letters"),
}

NOTE = (
    "The base database has {base_size:,} notifications, as many entries, and 1% as many dead letters. Time "
    "and memory may grow {scale}x where the work scales, and otherwise {constant}x. Memory is the peak of a "
    "command, the increase in the peak of `api` for a route or tool, and the increase in the peak of the "
    "backend, excluding shared buffers, for a SQL function. Its floor is {noise_mb} MB. Each call runs once "
    "before it is timed, so `migrate` has no changes to apply. `seen_at` is cleared before each `seen`. "
    "`forget_user` erases ordinary users with 20 notifications each. The stream is timed to its first event. "
    "Of the long-running commands, `startup` and `cold_start` time `dev` and the relay; `demo` is not timed."
)


@dataclass(frozen=True)
class Deployment:
    database: Database
    calls: dict[str, Call]
    memory_trackers: dict[str, Callable[[], MemoryReader]]  # Per call, for the process that executes it.


def run_scenario(options: Options) -> Table:
    base_size, sample_count = options.select_size(20_000, quick=1_000), options.select_size(20, quick=2)
    with (
        _start_deployment(base_size, 1, sample_count) as small,
        _start_deployment(base_size, SCALE, sample_count) as large,
    ):
        rows = [
            _compare_sizes(
                options,
                name,
                [small, large],
                options.run_count if name.startswith("bellwire ") else sample_count,
            )
            for name in small.calls
        ]
    return Table(
        rows,
        NOTE.format(base_size=base_size, scale=SCALE, constant=MAX_CONSTANT_GROWTH, noise_mb=NOISE_FLOOR_MB),
    )


def _compare_sizes(options: Options, name: str, deployments: list[Deployment], sample_count: int) -> Row:
    memory_readers = [deployment.memory_trackers[name]() for deployment in deployments]
    rounds = [
        [_measure_call_ms(deployment, name, n) for deployment in deployments] for n in range(1 + sample_count)
    ]
    small, large = zip(*rounds[1:], strict=True)
    memory = [read() for read in memory_readers]

    growth = statistics.median(large) / statistics.median(small)
    row = {
        "Call": f"`{name}`",
        "Scales with": SCALING_DIMENSIONS.get(name, ""),
        "Base, ms": format_samples(small),
        "10x, ms": format_samples(large),
        "Growth": f"{format_number(growth)}x",
        "Memory, MB": " and ".join(map(format_number, memory)),
    }
    if name == HELP_COMMAND:
        return row | options.check_maximum(statistics.median(small + large), HELP_TARGET_MS, " ms")
    growth = max(growth, memory[1] / max(memory[0], NOISE_FLOOR_MB))
    return row | options.check_maximum(
        growth, SCALE if name in SCALING_DIMENSIONS else MAX_CONSTANT_GROWTH, "x"
    )


def _measure_call_ms(deployment: Deployment, name: str, n: int) -> float:
    if name == SEEN_ROUTE:
        calls.reset_seen(deployment.database)
    started_at = time.perf_counter()
    deployment.calls[name](n)
    return (time.perf_counter() - started_at) * 1000


@contextmanager
def _start_deployment(base_size: int, scale: int, sample_count: int) -> Iterator[Deployment]:
    with (
        create_database() as database,
        run_emulators(database) as emulators,
        create_temp_directory() as directory,
    ):
        _seed_database(database, base_size * scale)
        settings = emulators.settings | {
            "BELLWIRE_SERVICE_KEY": SERVICE_KEY,
            "BELLWIRE_UNSUBSCRIBE_SECRET": UNSUBSCRIBE_SECRET,
            "BELLWIRE_OIDC_ISSUER": emulators.url,
            "BELLWIRE_OIDC_AUDIENCE": "bellwire",
        }
        with (
            create_http_client(emulators.url) as emulator_client,
            run_function("api", settings) as api,
            connect_database(database.url) as app_database,
        ):
            token = (
                emulator_client.post("/tokens", json={"user_id": USER_ID}).raise_for_status().json()["token"]
            )
            api.client.headers["Authorization"] = f"Bearer {token}"
            http_calls = calls.build_route_calls(api.client, scale) | calls.build_tool_calls(api.client)
            http_calls |= calls.build_schedule_calls(api.client, database, sample_count, scale)
            _report_untimed(api.client, http_calls)
            sql_calls, memory_log = calls.build_sql_calls(app_database), directory / "peaks"
            command_calls = calls.build_command_calls(database, settings, directory, memory_log)
            memory_trackers: dict[str, Callable[[], MemoryReader]] = {
                **dict.fromkeys(
                    sql_calls,
                    partial(track_backend_memory, app_database.execute_sql("select pg_backend_pid()")),
                ),
                **dict.fromkeys(http_calls, partial(track_function_memory, api.process)),
                **dict.fromkeys(command_calls, partial(track_command_memory, memory_log)),
            }
            yield Deployment(database, sql_calls | http_calls | command_calls, memory_trackers)


def _seed_database(database: Database, notification_count: int) -> None:
    user_count = notification_count // 20
    database.add_users(user_count)
    database.insert_notifications(notification_count - notification_count // 100, user_count=user_count)
    database.execute_sql(
        f"select count(bellwire.notify('{USER_ID}', 'import_ready', {DATA_SQL})) "
        "from generate_series(1, :count) n",
        count=notification_count // 100,
    )
    add_entries(database, plan_entries(1_000, get_future_wednesday()), copies=notification_count // 1_000)
    database.execute_sql(f"update bellwire.entries set user_id = '{USER_ID}' where mod(id, 100) = 0")
    database.execute_sql(
        "update bellwire.deliveries set status = 'failed', error = 'rejected', finished_at = next_attempt_at "
        "where mod(notification_id, 100) = 0"
    )
    database.vacuum_and_checkpoint()


def _report_untimed(api: httpx.Client, timed_calls: dict[str, Call]) -> None:
    for path, methods in api.get("/openapi.json").raise_for_status().json()["paths"].items():
        for name in {f"{method.upper()} {path}" for method in methods} - set(timed_calls):
            log_progress(f"{name} is not timed: add it to {calls.__name__}")
