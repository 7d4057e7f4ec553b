"""Peak resident memory of `deliver` while it drains a large backlog, with 50 ms of FCM latency.

The value covers the whole instance: the worker's peak plus the unshared memory of the gunicorn master.
"""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness.database import create_database
from benchmarks.harness.fcm import run_nginx_fcm
from benchmarks.harness.processes import get_peak_memory_mb, wait_until
from benchmarks.harness.services import run_emulators, run_function
from benchmarks.report import Options, Table, format_number

LOADER_COUNT = 2


def run_scenario(options: Options) -> Table:
    pending_count = options.select_size(1_000_000, quick=10_000)
    user_count = options.select_size(50_000, quick=1_000)
    min_sent_count = pending_count // 10  # The measurement ends earlier if the invocation returns.
    with (
        create_database() as database,
        run_nginx_fcm(50) as fcm,
        ThreadPoolExecutor(LOADER_COUNT) as executor,
    ):
        database.add_users(user_count)
        list(
            executor.map(
                lambda count: database.insert_notifications(count, user_count=user_count),
                [pending_count // LOADER_COUNT] * LOADER_COUNT,
            )
        )
        database.execute_sql("analyze")
        with (
            run_emulators(database) as emulators,
            run_function("deliver", emulators.settings | fcm.get_settings()) as deliver,
        ):
            idle_mb = get_peak_memory_mb(deliver.process)
            invocation = executor.submit(deliver.send_wakeup)
            wait_until(
                lambda: invocation.done() or fcm.count_accepted() >= min_sent_count,
                "`deliver` to send",
                interval_seconds=0.2,
            )
            if invocation.done():
                invocation.result()
            sent_count, peak_mb = fcm.count_accepted(), get_peak_memory_mb(deliver.process)
    if not sent_count:
        raise RuntimeError("`deliver` sent nothing")
    row = {
        "Pending rows": f"{pending_count:,}",
        "Sent during measurement": f"{sent_count:,}",
        "Idle, MB": format_number(idle_mb),
        "Peak, MB": format_number(peak_mb),
    }
    return Table([row | options.check_maximum(peak_mb, 200, " MB")])
