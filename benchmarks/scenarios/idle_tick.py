"""Duration of `tick` when nothing is due, with no entries and with many future entries.

Samples alternate between two warm functions, each with its own Postgres server.
"""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.harness.database import create_database
from benchmarks.harness.entries import add_entries, get_future_wednesday, plan_entries
from benchmarks.harness.services import FunctionInstance, run_emulators, run_function
from benchmarks.report import Options, Table, format_number, format_samples

DISTINCT_ENTRY_COUNT = 1_000
WARMUP_COUNT = 5


def run_scenario(options: Options) -> Table:
    entry_count = options.select_size(1_000_000, quick=10_000)
    with _start_tick(0) as empty_tick, _start_tick(entry_count) as populated_tick:
        rounds = [
            (_measure_tick_ms(empty_tick), _measure_tick_ms(populated_tick))
            for _ in range(WARMUP_COUNT + options.select_size(100, quick=10))
        ]
    empty_ms, populated_ms = zip(*rounds[WARMUP_COUNT:], strict=True)
    growth = statistics.median(populated_ms) / statistics.median(empty_ms)
    row = {
        "No entries, ms": format_samples(empty_ms),
        f"{entry_count:,} entries, ms": format_samples(populated_ms),
        "Growth": f"{format_number(growth)}x",
    }
    return Table([row | options.check_maximum(growth, 2, "x")])


@contextmanager
def _start_tick(entry_count: int) -> Iterator[FunctionInstance]:
    with create_database() as database:
        add_entries(
            database,
            plan_entries(DISTINCT_ENTRY_COUNT, get_future_wednesday()),
            copies=entry_count // DISTINCT_ENTRY_COUNT,
        )
        database.vacuum_and_checkpoint()
        with run_emulators(database) as emulators, run_function("tick", emulators.settings) as tick:
            yield tick


def _measure_tick_ms(tick: FunctionInstance) -> float:
    started_at = time.perf_counter()
    tick.send_wakeup()
    return (time.perf_counter() - started_at) * 1000
