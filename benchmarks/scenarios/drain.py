"""One warm worker process drains a backlog of pushes, half to Android and half to iOS.

Each run is timed from the wake-up until the worker responds, with every push marked as sent. Runs alternate
between the workers, which share one Postgres server and one nginx mock of FCM over TLS. None is throttled.
"""

import math
import statistics
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from benchmarks.chart import render_bar_chart
from benchmarks.harness import workers
from benchmarks.harness.database import create_database
from benchmarks.harness.drains import DrainResult, format_results, get_rates, run_interleaved_drains
from benchmarks.harness.fcm import run_nginx_fcm
from benchmarks.report import Options, Row, Table, format_samples, log_progress

CHART_PATH = Path(__file__).parents[2] / "docs/images/drain.svg"
SMALL_BACKLOG, LARGE_BACKLOG, PGQUEUER_BACKLOG = 20_000, 200_000, 5_000
RATE_TARGETS = {workers.GRAPHILE: 2, workers.PGQUEUER: 15}
CPU_TARGET = 0.5

NOTE = (
    "A push is one message to one device. The large backlogs run once. The baselines do less: they "
    "compute no badge count and store no per-device outcome. pgqueuer's jobs also contain the token, and it "
    "drains a smaller backlog, to keep the run short."
)

ResultsByWorker = dict[str, list[DrainResult]]  # Keyed by worker name, Bellwire first.


@dataclass(frozen=True)
class Case:
    push_count: int
    devices_per_user: int
    delay_ms: int


def run_scenario(options: Options) -> Table:
    cases = [Case(*parameters) for parameters in product((SMALL_BACKLOG, LARGE_BACKLOG), (1, 3), (0, 50))]
    results = {case: _run_case(options, case) for case in cases}
    rows = [row for case in cases for row in _format_rows(options, case, results[case])]
    if options.skip_baselines:
        return Table(rows)
    chart = _render_chart(
        {
            case: results[case]
            for case in cases
            if case.push_count == SMALL_BACKLOG and case.devices_per_user == 1
        }
    )
    if not options.quick:
        CHART_PATH.write_text(chart, encoding="utf-8")
        log_progress(f"Wrote {CHART_PATH}")
    return Table(rows, NOTE)


def _run_case(options: Options, case: Case) -> ResultsByWorker:
    log_progress(str(case))
    user_count = math.ceil(
        options.select_size(case.push_count, quick=case.push_count // 40) / case.devices_per_user
    )
    with create_database() as database, run_nginx_fcm(case.delay_ms) as fcm, ExitStack() as stack:
        database.add_users(user_count, case.devices_per_user)
        user_counts = {stack.enter_context(workers.run_bellwire(database, fcm)): user_count}
        if not options.skip_baselines:
            # The fastest setting for each delay. Higher concurrency helps only while jobs wait for FCM.
            concurrency = 1_000 if case.delay_ms else 100
            user_counts[stack.enter_context(workers.run_graphile(database, fcm, concurrency))] = user_count
            if case.push_count == SMALL_BACKLOG and case.devices_per_user == 1:
                user_counts[stack.enter_context(workers.run_pgqueuer(database, fcm))] = min(
                    user_count, PGQUEUER_BACKLOG
                )
        runs = run_interleaved_drains(
            user_counts,
            fcm,
            options.run_count if case.push_count == SMALL_BACKLOG else 1,
            devices_per_user=case.devices_per_user,
        )
    return {worker.name: worker_runs for worker, worker_runs in zip(user_counts, runs, strict=True)}


def _format_rows(options: Options, case: Case, results: ResultsByWorker) -> list[Row]:
    bellwire_runs, rows = results[workers.BELLWIRE], []
    for name, runs in results.items():
        row = {
            "FCM latency": f"{case.delay_ms} ms",
            "Devices per user": str(case.devices_per_user),
            "Worker": name,
        }
        row |= format_results(runs)
        if name in RATE_TARGETS:
            row |= options.compare_rates(get_rates(bellwire_runs), get_rates(runs), target=RATE_TARGETS[name])
        if name == workers.GRAPHILE:
            cpu_ratios = [
                result.total_cpu_us / baseline.total_cpu_us
                for result, baseline in zip(bellwire_runs, runs, strict=True)
            ]
            target, met = options.check_maximum(statistics.median(cpu_ratios), CPU_TARGET, "x").values()
            row |= {"Bellwire's CPU": format_samples(cpu_ratios), "CPU target": target, "CPU met": met}
        rows.append(row)
    return rows


def _render_chart(results_by_case: dict[Case, ResultsByWorker]) -> str:
    groups = {
        f"Mock FCM latency: {case.delay_ms} ms": {
            name: statistics.median(get_rates(runs)) for name, runs in results.items()
        }
        for case, results in results_by_case.items()
    }
    return render_bar_chart("Pushes per second from one worker process", groups, highlighted=workers.BELLWIRE)
