"""One warm `tick` fires simultaneously due recurring entries: one per user, in many zones, of all six kinds.

One warm `deliver` then sends the pushes, with 50 ms of FCM latency. It starts after `tick` finishes, so
"All pushed" is the sum of both durations. In each run, APScheduler 3.11 then uses the same Postgres server.
"""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from benchmarks.harness.database import Database, create_database
from benchmarks.harness.entries import PlannedEntry, add_entries, get_future_wednesday, plan_entries
from benchmarks.harness.fcm import run_nginx_fcm
from benchmarks.harness.processes import create_http_client, get_peak_memory_mb, run_command, wait_until
from benchmarks.harness.services import Emulators, run_emulators, run_function
from benchmarks.harness.workers import BASELINES_DIRECTORY
from benchmarks.report import Options, Row, Table, format_samples

NOTE = (
    "APScheduler fires {job_count:,} jobs against Bellwire's {entries:,}, to keep the run short. It does "
    "less: its job is a no-op, while Bellwire writes a firing, an inbox item and an outbox row for each."
)


@dataclass(frozen=True)
class FiringResult:
    firings_per_second: float
    total_seconds: float
    tick_peak_mb: float


def run_scenario(options: Options) -> Table:
    due_at, job_count = get_future_wednesday(), options.select_size(10_000, quick=500)
    entries = plan_entries(options.select_size(100_000, quick=2_500), due_at)
    results, baseline_rates = [], []
    for _ in range(options.run_count):
        with create_database() as database:
            results.append(_measure_firing(database, entries, due_at))
            if not options.skip_baselines:
                output = run_command(
                    [
                        sys.executable,
                        BASELINES_DIRECTORY / "apscheduler_firing.py",
                        database.url,
                        str(job_count),
                    ]
                )
                baseline_rates.append(job_count / float(output.split()[0]))

    rates = [result.firings_per_second for result in results]
    rows = [
        _format_bounded_row(options, "All pushed, s", [result.total_seconds for result in results], 60, " s"),
        _format_bounded_row(
            options, "`tick`'s peak, MB", [result.tick_peak_mb for result in results], 200, " MB"
        ),
        {"Metric": "Bellwire, firings/s", "Result": format_samples(rates)},
    ]
    if options.skip_baselines:
        return Table(rows)
    rows.append(
        {"Metric": "APScheduler, firings/s", "Result": format_samples(baseline_rates)}
        | options.compare_rates(rates, baseline_rates, target=20)
    )
    return Table(rows, NOTE.format(job_count=job_count, entries=len(entries)))


def _format_bounded_row(options: Options, name: str, samples: list[float], maximum: float, unit: str) -> Row:
    return {
        "Metric": name,
        "Result": format_samples(samples),
        **options.check_maximum(statistics.median(samples), maximum, unit),
    }


def _measure_firing(database: Database, entries: list[PlannedEntry], due_at: datetime) -> FiringResult:
    entry_count = len(entries)
    database.add_users(entry_count)
    add_entries(database, entries)
    database.vacuum_and_checkpoint()
    with (
        run_nginx_fcm(50) as fcm,
        run_emulators(database) as emulators,
        create_http_client(emulators.url) as emulator_client,
        run_function("tick", emulators.settings) as tick,
        run_function("deliver", emulators.settings | fcm.get_settings()) as deliver,
    ):
        tick.send_wakeup()
        jump_seconds = (due_at - datetime.now(UTC)).total_seconds()
        emulator_client.post("/clock", json={"jump_seconds": jump_seconds}).raise_for_status()
        firing_seconds = _time_invocations(
            tick.send_wakeup,
            lambda: database.execute_sql("select count(*) from bellwire.firings") == entry_count,
        )
        wakeup = _wait_for_deliver_wakeup(emulators)
        push_seconds = _time_invocations(
            lambda: deliver.client.post("/", content=wakeup).raise_for_status(),
            lambda: database.count_deliveries("sent") == entry_count,
        )
        wait_until(
            lambda: fcm.count_accepted() >= entry_count, "FCM's log to show every push", timeout_seconds=10
        )
        count_advanced_sql = (
            "select count(*) from bellwire.entries where due_at > :due_at and retry_at is null"
        )
        if (advanced_count := database.execute_sql(count_advanced_sql, due_at=due_at)) != entry_count:
            raise RuntimeError(
                f"Of {entry_count:,} entries, {advanced_count:,} advanced to their next occurrence"
            )
        return FiringResult(
            entry_count / firing_seconds, firing_seconds + push_seconds, get_peak_memory_mb(tick.process)
        )


def _time_invocations(invoke: Callable[[], object], is_finished: Callable[[], bool]) -> float:
    """Return the total seconds of `invoke` calls until `is_finished`. One call stops at its time budget."""
    seconds = 0.0
    for _ in range(10):
        started_at = time.perf_counter()
        invoke()
        seconds += time.perf_counter() - started_at
        if is_finished():
            return seconds
    raise RuntimeError("The backlog is not finished after 10 invocations")


def _wait_for_deliver_wakeup(emulators: Emulators) -> bytes:
    """Return the body of the wake-up that `tick` published for `deliver`."""
    while (request := emulators.wakeup_sink.requests.get(timeout=30)).path != "/deliver":
        pass
    return request.body
