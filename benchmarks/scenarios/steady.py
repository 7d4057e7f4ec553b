"""Steady load on `deliver` and `tick` over simulated months, then a drain compared with a fresh database.

Each second an app notifies users, the business clock advances, `tick` fires recurring entries and prunes old
rows, and `deliver` sends. There is no manual vacuum. FCM responds immediately.
"""

import time
from dataclasses import dataclass

from bellwire.notifications.queues import QUEUES
from benchmarks.harness import workers
from benchmarks.harness.database import DATA_SQL, Database, create_database
from benchmarks.harness.drains import compare_with_fresh, run_interleaved_drains
from benchmarks.harness.entries import add_entries, get_future_wednesday, plan_entries
from benchmarks.harness.fcm import NginxFcm, run_nginx_fcm
from benchmarks.harness.processes import create_http_client
from benchmarks.harness.services import run_emulators, run_function
from benchmarks.report import Options, Row, Table, format_number, log_progress

# The second half is past the longest retention period (90 days, for firings). Devices expire at 270 days.
SIMULATED_DAYS = 250
TABLES = ("notifications", "deliveries", "firings", "entries")
REPORTED_SAMPLE_COUNT = 12
MAX_GROWTH = 1.1

# One notification in four has a subject.
NOTIFY_SQL = f"""
    select count(bellwire.notify('user-' || mod(n, :user_count), 'import_ready', {DATA_SQL}, 'import/' || n,
                                 case when mod(n, 4) = 0 then 'trip' end))
    from generate_series(cast(:first as integer), :last) n"""


@dataclass(frozen=True)
class Sample:
    seconds: float
    day: float
    row_counts: dict[str, int]
    sizes_mb: dict[str, float]


def run_scenario(options: Options) -> Table:
    step_count = options.select_size(600, quick=REPORTED_SAMPLE_COUNT)
    batch_size = options.select_size(2_000, quick=200)
    user_count = options.select_size(100_000, quick=1_000)
    push_count = options.select_size(20_000, quick=1_000)
    with create_database() as aged, run_nginx_fcm(0) as fcm:
        aged.add_users(user_count)
        add_entries(aged, plan_entries(batch_size // 4, get_future_wednesday()))
        samples = _apply_load(aged, fcm, step_count, batch_size, user_count)
        sent_count = fcm.count_accepted()
        with (
            create_database() as fresh,
            workers.run_bellwire(aged, fcm) as aged_worker,
            workers.run_bellwire(fresh, fcm) as fresh_worker,
        ):
            fresh.add_users(push_count)
            fresh.vacuum_and_checkpoint()
            results = run_interleaved_drains(
                {aged_worker: push_count, fresh_worker: push_count}, fcm, options.run_count, vacuum=False
            )

    seconds, stride = samples[-1].seconds, step_count // REPORTED_SAMPLE_COUNT
    sections = [
        f"The load sent {sent_count:,} pushes to {user_count:,} users, "
        f"{format_number(sent_count / seconds)} per second, "
        f"over {SIMULATED_DAYS} simulated days. Sizes include indexes.",
        Table([_format_sizes(sample) for sample in samples[stride - 1 :: stride]]).to_markdown(),
        "A --quick run ends before autovacuum runs, so it cannot show whether table sizes stabilize."
        if options.quick
        else Table([_format_growth(options, table, samples) for table in TABLES]).to_markdown(),
    ]
    return Table(
        compare_with_fresh(options, f"After {seconds:.0f} s of load", *results), "\n\n".join(sections)
    )


def _apply_load(
    database: Database, fcm: NginxFcm, step_count: int, batch_size: int, user_count: int
) -> list[Sample]:
    samples = []
    with (
        run_emulators(database) as emulators,
        create_http_client(emulators.url) as emulator_client,
        run_function("tick", emulators.settings) as tick,
        run_function("deliver", emulators.settings | fcm.get_settings()) as deliver,
    ):
        started_at = time.monotonic()
        for step in range(1, step_count + 1):
            emulator_client.post(
                "/clock", json={"jump_seconds": SIMULATED_DAYS * 86400 / step_count}
            ).raise_for_status()
            database.execute_sql(
                NOTIFY_SQL, user_count=user_count, first=(step - 1) * batch_size, last=step * batch_size - 1
            )
            tick.send_wakeup()
            for queue in QUEUES:
                if queue.startswith("push."):
                    deliver.send_wakeup(queue)
            if unsent_count := database.count_deliveries("pending") + database.count_deliveries("failed"):
                raise RuntimeError(f"Step {step} left {unsent_count:,} rows pending or failed")
            time.sleep(max(started_at + step - time.monotonic(), 0))
            should_count_rows = step % (step_count // REPORTED_SAMPLE_COUNT) == 0
            samples.append(
                _take_sample(
                    database,
                    time.monotonic() - started_at,
                    SIMULATED_DAYS * step / step_count,
                    should_count_rows,
                )
            )
            if should_count_rows:
                log_progress(f"steady: step {step} of {step_count}")
    return samples


def _take_sample(database: Database, seconds: float, day: float, should_count_rows: bool) -> Sample:
    row_counts = {
        table: database.execute_sql(f"select count(*) from bellwire.{table}")
        for table in TABLES
        if should_count_rows
    }
    sizes_mb = {
        table: database.execute_sql(f"select pg_total_relation_size('bellwire.{table}')") / 1e6
        for table in TABLES
    }
    return Sample(seconds, day, row_counts, sizes_mb)


def _format_sizes(sample: Sample) -> Row:
    sizes = {
        f"`{table}`": f"{sample.row_counts[table]:,} rows, {format_number(sample.sizes_mb[table])} MB"
        for table in TABLES
    }
    return {"Second": f"{sample.seconds:.0f}", "Day": f"{sample.day:.0f}", **sizes}


def _format_growth(options: Options, table: str, samples: list[Sample]) -> Row:
    """Compare peak sizes, because size oscillates between vacuums. Linear growth would show as 1.33x."""
    quarter = len(samples) // 4
    third, last = (
        max(sample.sizes_mb[table] for sample in samples[n * quarter : (n + 1) * quarter]) for n in (2, 3)
    )
    return {
        "Table": f"`{table}`",
        "Peak in the third quarter, MB": format_number(third),
        "Peak in the last quarter, MB": format_number(last),
        "Growth": f"{format_number(last / third)}x",
        **options.check_maximum(last / third, MAX_GROWTH, "x"),
    }
