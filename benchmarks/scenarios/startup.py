"""Time from starting `bellwire dev` until it writes dev.json, with an existing data directory."""

import statistics
import time
from pathlib import Path

from benchmarks.harness.processes import create_temp_directory
from benchmarks.harness.services import run_dev_stack
from benchmarks.report import Options, Table, format_number, format_samples


def run_scenario(options: Options) -> Table:
    with create_temp_directory() as directory:
        first_seconds, *restart_seconds = [
            _measure_startup_seconds(directory) for _ in range(1 + options.run_count)
        ]
    comparison = options.check_maximum(statistics.median(restart_seconds), 5, " s")
    return Table(
        [
            {"Start": "First", "Seconds": format_number(first_seconds)},
            {"Start": "Second and later", "Seconds": format_samples(restart_seconds), **comparison},
        ]
    )


def _measure_startup_seconds(data_directory: Path) -> float:
    started_at = time.perf_counter()
    with run_dev_stack(data_directory):
        return time.perf_counter() - started_at
